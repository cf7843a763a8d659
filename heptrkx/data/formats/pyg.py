"""PyTorch Geometric files, without torch: a zip of one pickle and the raw bytes of tensors."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from heptrkx.data.formats import pickles
from heptrkx.data.formats.arrays import Arrays
from heptrkx.data.formats.containers import Zip, check_shape
from heptrkx.errors import InputError

_STORAGES = {
    "Double": "f8",
    "Float": "f4",
    "Half": "f2",
    "Long": "i8",
    "Int": "i4",
    "Short": "i2",
    "Char": "i1",
    "Byte": "u1",
    "Bool": "?",
    "BFloat16": "bfloat16",
}
_DTYPES = {"uint16": "u2", "uint32": "u4", "uint64": "u8"}  # these have no storage class
_CLASSES = (
    "torch_geometric.data.data.Data",
    "torch_geometric.data.data.DataEdgeAttr",
    "torch_geometric.data.data.DataTensorAttr",
    "torch_geometric.data.storage.GlobalStorage",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch.Size",
)


def recognises(archive: Zip) -> bool:
    return _folder(archive) is not None


def read(archive: Zip) -> Iterator[Arrays]:
    """The attributes of the file's `Data` or dict, or of each in a list of them."""
    folder = _folder(archive)
    order = f"{folder}/byteorder"
    if order in archive.sizes and archive.read(order) != b"little":
        raise InputError("was written on a big-endian machine")
    allowed: dict[str, Any] = {name: pickles.stand_in(name.rpartition(".")[2]) for name in _CLASSES}
    allowed |= {f"torch.{name}Storage": code for name, code in _STORAGES.items()}
    allowed |= {f"torch.{name}": code for name, code in _DTYPES.items()}
    allowed["torch.storage.UntypedStorage"] = "u1"
    content = pickles.load(bytes(archive.read(f"{folder}/data.pkl")), allowed, lambda key: key)

    def convert(value: Any, name: str) -> Any:
        if type(value).__name__.startswith("_rebuild_tensor"):
            return _tensor(archive, f"{folder}/data", value.arguments, name)
        return pickles.unwrap(value, name)

    for item in content if isinstance(content, list | tuple) else [content]:
        yield Arrays.of(_attributes(item), convert)


def _folder(archive: Zip) -> str | None:
    names = (name for name in archive.sizes if name.endswith("/data.pkl"))
    return next((name.removesuffix("/data.pkl") for name in names), None)


def _attributes(item: Any) -> dict[Any, Any]:
    state = item.state if type(item).__name__ == "Data" else item
    if isinstance(state, dict) and isinstance(state.get("_store"), pickles.Recorded):  # PyG 2
        inner = state["_store"].state
        state = inner.get("_mapping") if isinstance(inner, dict) else None
    if not isinstance(state, dict):
        raise InputError(f"holds a {type(item).__name__}, not a PyG Data or a dict of tensors")
    return state


def _tensor(archive: Zip, folder: str, arguments: tuple[Any, ...], name: str) -> np.ndarray:
    try:
        (_, code, key, *_), offset, shape, strides = arguments[:4]
        if len(arguments) > 6 and isinstance(arguments[6], str):
            code = arguments[6]
        if code not in (*_STORAGES.values(), *_DTYPES.values()):
            raise ValueError("its type is unknown")
        numbers = (offset, *shape, *strides)
        if not all(isinstance(n, int) and n >= 0 for n in numbers) or len(shape) != len(strides):
            raise ValueError("its layout is not valid")
        dtype = np.dtype("u2" if code == "bfloat16" else code)
        check_shape(name, shape, dtype.itemsize)
        data = archive.read(f"{folder}/{key}")
        if not math.prod(shape):
            return np.empty(shape, np.float32 if code == "bfloat16" else dtype)
        # This constructor checks that the view stays inside the buffer.
        steps = [stride * dtype.itemsize for stride in strides]
        array = np.ndarray(shape, dtype, data, offset * dtype.itemsize, steps).copy()
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{name} is a truncated or damaged tensor ({error})") from None
    if code == "bfloat16":
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array.view(np.uint8) != 0 if code == "?" else array
