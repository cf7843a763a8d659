"""An ONNX graph as it is being written."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class OnnxGraph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def int64(self, x: str) -> str:
        return self.add("Cast", x, to=TensorProto.INT64)

    def unsqueeze(self, x: str, axes: Sequence[int]) -> str:
        return self.add("Unsqueeze", x, self.constant(axes)) if axes else x

    def squeeze(self, x: str, axes: Sequence[int]) -> str:
        return self.add("Squeeze", x, self.constant(axes)) if axes else x

    def slice(self, x: str, start: int, end: int, axis: int) -> str:
        return self.add("Slice", x, *(self.constant([value]) for value in (start, end, axis)))


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
