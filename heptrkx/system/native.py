"""Calling the functions of native/include/heptrkx.h, with the types that it declares."""

import functools
import logging
import re
from typing import Any

import numpy as np

from heptrkx.errors import InputError
from heptrkx.system.cache import NATIVE
from heptrkx.system.compiler import load_target

log = logging.getLogger(__name__)

_NUMPY_NAMES = {"float": "float32", "double": "float64", "_Bool": "bool"}


@functools.cache
def interface() -> Any:
    """Parse the header, which needs no compiler."""
    import cffi

    ffi, text = cffi.FFI(), (NATIVE / "include/heptrkx.h").read_text()
    ffi.cdef(re.sub(r"(?s)#ifdef.*?#endif|#[^\n]*", "", text))
    return ffi


@functools.cache
def library() -> Any:
    return load_target("heptrkx", "the native library", interface().dlopen, {})


@functools.cache
def is_available() -> bool:
    """Load the library for work that NumPy can also do, and warn if that fails."""
    try:
        return bool(library())
    except InputError as error:
        log.warning("%s, so a slower way is taken", error)
        return False


def call(name: str, *arguments: Any, within: Any = None) -> Any:
    """Call `heptrkx_<name>` of the library, or of the one that it is `within`. Other threads run.

    A pointer takes None, a contiguous array of exactly its type, or a dict of its struct's fields.

    Example:
        call("mark_sure_hits", triplets, len(triplets), len(is_sure), is_sure)
    """
    function, held = getattr(within or library(), f"heptrkx_{name}"), list[Any]()
    ctypes = interface().typeof(function).args
    return function(*(_as_c(*pair, held) for pair in zip(arguments, ctypes, strict=True)))


def struct(name: str) -> np.dtype:
    """Return the NumPy type of the struct `heptrkx_<name>`."""
    return _dtype(interface().typeof(f"heptrkx_{name}"))


def names(enum: str) -> list[str]:
    """List the members of the enum `heptrkx_<enum>`, in lower case and without their prefix."""
    members = interface().typeof(f"enum heptrkx_{enum}").elements
    return [members[at].lower().partition("_")[2] for at in range(len(members))]


def _as_c(value: Any, ctype: Any, held: list[Any]) -> Any:
    """Convert an argument. `held` keeps the structs alive until the call has returned."""
    ffi = interface()
    if isinstance(value, np.ndarray):
        is_right = ctype.item.kind == "void" or value.dtype == _dtype(ctype.item)
        if not (is_right and value.flags.c_contiguous):
            raise TypeError(f"an array of {value.dtype} is not a contiguous {ctype.cname}")
        return ffi.cast(ctype, value.ctypes.data)
    if isinstance(value, dict):
        fields = dict(ctype.item.fields)
        held.append(ffi.new(ctype, {k: _as_c(v, fields[k].type, held) for k, v in value.items()}))
        return held[-1]
    return ffi.NULL if value is None else value


@functools.cache
def _dtype(ctype: Any) -> np.dtype:
    if ctype.kind == "struct":
        return np.dtype([(name, _dtype(field.type)) for name, field in ctype.fields], align=True)
    if ctype.kind == "array":
        return np.dtype((_dtype(ctype.item), (ctype.length,)))
    return np.dtype(_NUMPY_NAMES.get(ctype.cname, ctype.cname.removesuffix("_t")))
