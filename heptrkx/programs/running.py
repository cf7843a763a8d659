"""Running a program on NumPy's arrays, with no TensorFlow."""

from collections.abc import Sequence

import numpy as np

from heptrkx.errors import InputError
from heptrkx.programs.encoding import Program
from heptrkx.system import native


class LoadedProgram:
    """A program with its weights. Several threads may call it at once."""

    def __init__(self, program: Program, weights: Sequence[np.ndarray]) -> None:
        self.program, self._weights = program, [np.ascontiguousarray(x, "f4") for x in weights]
        self._of_weights = _described(self._weights)
        problem = np.zeros(1, native.struct("problem"))
        handle = native.call("load_program", program.words, len(program.words), problem)
        if not handle:
            raise ValueError(_text_of(problem))
        self._handle = native.interface().gc(handle, native.library().heptrkx_free_program)

    def __call__(
        self,
        inputs: Sequence[np.ndarray],
        nodes: int,
        ends: tuple[np.ndarray, np.ndarray],
        graph_nodes: np.ndarray,
        threads: int,
    ) -> list[np.ndarray]:
        """Return the outputs and then the gradient. `ends` are the receivers and the senders."""
        program, edges = self.program, len(ends[0])
        results: list[np.ndarray] = [
            np.empty((edges if x.on_edges else nodes, x.stride), "f4") for x in program.outputs
        ]
        results.append(np.empty(program.gradient_size, np.float32))
        arrays = [np.ascontiguousarray(each, np.float32) for each in inputs] + results
        addresses, sizes = zip(*self._of_weights, *_described(arrays), strict=True)
        arguments = {
            **{"nodes": nodes, "edges": edges, "receivers": ends[0], "senders": ends[1]},
            **{"graph_nodes": graph_nodes, "graphs": len(graph_nodes), "n_arrays": len(sizes)},
            **{"arrays": np.array(addresses, np.uintp), "sizes": np.array(sizes, np.int64)},
        }
        problem = np.zeros(1, native.struct("problem"))
        status = native.call("run_program", self._handle, arguments, threads, problem)
        if status == native.library().HEPTRKX_NO_MEMORY:
            raise MemoryError
        if status:
            raise ValueError(_text_of(problem))
        return results


def bfloat16_method() -> str:
    """What multiplies in that type here: AMX, AVX512-BF16 or emulation."""
    if not (name := native.call("bfloat16_method")):
        raise InputError("the native library's products in bfloat16 fail their check on this CPU")
    return native.interface().string(name).decode()


def _described(arrays: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    return [(array.ctypes.data, array.size) for array in arrays]


def _text_of(problem: np.ndarray) -> str:
    return problem.tobytes().partition(b"\0")[0].decode()
