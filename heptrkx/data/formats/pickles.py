"""Reading pickles without running them.

Each name on the allow-list maps to a stand-in of ours that only records its arguments. Neither
NumPy's nor torch's own reconstruction code is ever called, and any other name is refused.
"""

import io
import math
import pickle
import pickletools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from heptrkx.errors import InputError

_MAX_OPCODES = 5_000_000  # a graph takes a few hundred
_MAX_DEPTH = 1000  # Python hashes nested tuples by recursion, with no limit of its own


_BUILTINS = ("set", "bytes", "slice", "dict", "list")  # the last two as a defaultdict's factory


class Recorded:
    """An object of a class that is never imported: how it was called, and its state."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def stand_in(name: str) -> type[Recorded]:
    """A fresh class, so that a pickle which sets attributes on it changes nothing else."""
    return type(name, (Recorded,), {})


def _builtins() -> dict[str, Any]:
    allowed: dict[str, Any] = {"numpy.dtype": stand_in("dtype"), "numpy.ndarray": stand_in("kind")}
    for core in ("numpy.core", "numpy._core"):
        allowed[f"{core}.multiarray._reconstruct"] = stand_in("ndarray")
        allowed[f"{core}.multiarray.scalar"] = stand_in("scalar")
    for kind in ("OrderedDict", "defaultdict"):
        allowed[f"collections.{kind}"] = lambda *_: {}
    allowed["_codecs.encode"] = lambda text, _: str.encode(text, "latin-1")  # bytes in protocol 2
    for module in ("builtins", "__builtin__"):
        allowed |= {f"{module}.{name}": stand_in(name) for name in _BUILTINS}
    return allowed


class _Depths:
    """Follows a pickle's stack, to refuse tuples that are nested too deeply."""

    def __init__(self) -> None:
        self._stack: list[int] = []  # how deep each object is
        self._marks: list[int] = []
        self._memo: dict[int, int] = {}

    def follow(self, opcode: pickletools.OpcodeInfo, value: Any) -> None:
        stack, name, before = self._stack, opcode.name, opcode.stack_before
        if name == "MARK":
            self._marks.append(len(stack))
        elif name.endswith("PUT") or name == "MEMOIZE":
            self._memo[len(self._memo) if name == "MEMOIZE" else value] = stack[-1]
        elif name.endswith("GET") or name == "DUP":
            stack.append(stack[-1] if name == "DUP" else self._memo[value])
        else:
            start = len(stack) - len(before)
            if pickletools.markobject in before:
                start = self._marks.pop() - before.index(pickletools.markobject)
            if (depth := max(stack[start:], default=0) + ("TUPLE" in name)) > _MAX_DEPTH:
                raise ValueError(f"it nests more than {_MAX_DEPTH:,} deep")
            stack[start:] = [depth] * len(opcode.stack_after)


def load(
    data: bytes, more: Mapping[str, Any] | None = None, storage: Callable[[Any], Any] | None = None
) -> Any:
    allowed = _builtins() | dict(more or {})

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if f"{module}.{name}" not in allowed:
                raise InputError(
                    f"its pickle asks for {module}.{name}, which is not on the allow-list; "
                    "nothing in the file was run"
                )
            return allowed[f"{module}.{name}"]

        def persistent_load(self, key: Any) -> Any:
            if storage is None:
                raise ValueError("it refers to outside storage")
            return storage(key)

    try:
        # The unpickler would allocate whatever a length or memo index asks for, so look first.
        depths = _Depths()
        for count, (opcode, value, _) in enumerate(pickletools.genops(data)):
            if count > _MAX_OPCODES or (opcode.name.endswith("PUT") and value > _MAX_OPCODES):  # type: ignore[operator]
                raise ValueError(f"it has more than {_MAX_OPCODES:,} instructions")
            depths.follow(opcode, value)
            if opcode.name == "FRAME" and value > len(data):  # type: ignore[operator]
                raise ValueError("it is truncated")
        return Unpickler(io.BytesIO(data)).load()
    except InputError:
        raise
    except Exception as error:  # the pickle module documents no complete list
        raise InputError(f"its pickle is damaged ({type(error).__name__}: {error})") from None


def unwrap(value: Any, what: str) -> Any:
    """A pickled NumPy array or scalar as a real one, or its objects as a list. Else unchanged."""
    kind = type(value).__name__ if isinstance(value, Recorded) else None
    if kind not in ("ndarray", "scalar"):
        return value
    try:
        if kind == "scalar":
            (described, content), shape, fortran = value.arguments, (), False
        else:
            _, shape, described, fortran, content = value.state
        if isinstance(content, list):
            return content
        dtype = np.dtype(described.state[1] + described.arguments[0])
        if dtype.kind not in "biufUS" or math.prod(shape) * dtype.itemsize != len(content):
            raise ValueError(f"{len(content)} bytes are not a {dtype} array of shape {shape}")
        return np.frombuffer(content, dtype).reshape(shape, order="F" if fortran else "C")
    except (ValueError, TypeError, AttributeError, IndexError, SyntaxError) as error:
        raise InputError(f"{what} is a damaged array ({error})") from None
