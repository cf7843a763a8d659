"""PyTorch Geometric files, without torch: a zip of one pickle and the raw bytes of tensors."""

import functools
import math
from collections.abc import Callable, Iterator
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
    "torch_geometric.data.batch.Batch",
    "torch_geometric.data.batch.DataBatch",
)
# Modules with Lightning's AttributeDict, in which acorn keeps its settings.
_LIGHTNING = (
    "lightning.fabric.utilities.data",
    "lightning.pytorch.utilities.parsing",
    "lightning_fabric.utilities.data",
    "pytorch_lightning.utilities.parsing",
)


def recognises(archive: Zip) -> bool:
    return _folder(archive) is not None


def read(archive: Zip) -> Iterator[Arrays]:
    """The attributes of the file's `Data` or dict, or of each in a list or batch of them."""
    folder = _folder(archive)
    order = f"{folder}/byteorder"
    if order in archive.sizes and archive.read(order) != b"little":
        raise InputError("was written on a big-endian machine")
    allowed: dict[str, Any] = {name: pickles.stand_in(name.rpartition(".")[2]) for name in _CLASSES}
    allowed |= {f"torch.{name}Storage": code for name, code in _STORAGES.items()}
    allowed |= {f"torch.{name}": code for name, code in _DTYPES.items()}
    allowed |= {f"{module}.AttributeDict": type("dict", (dict,), {}) for module in _LIGHTNING}
    # A pickled batch is made by calling an instance of this class.
    batch = {"__call__": lambda *_: pickles.stand_in("DataBatch")()}
    allowed["torch_geometric.data.batch.DynamicInheritanceGetter"] = type("getter", (), batch)
    allowed["torch.storage.UntypedStorage"] = "u1"
    content = pickles.load(bytes(archive.read(f"{folder}/data.pkl")), allowed, lambda key: key)

    def convert(value: Any, name: str) -> Any:
        if type(value).__name__.startswith("_rebuild_tensor"):
            return _tensor(archive, f"{folder}/data", value.arguments, name)
        return pickles.unwrap(value, name)

    for item in content if isinstance(content, list | tuple) else [content]:
        store = _store(item)
        graphs = store.get("_num_graphs")
        if isinstance(graphs, int) and graphs > 1:
            yield from _unbatched(store, graphs, convert)
        else:  # acorn changes a batch of one after it is made, so its slices are out of date
            yield Arrays.of(store["_mapping"], convert)


def _folder(archive: Zip) -> str | None:
    names = (name for name in archive.sizes if name.endswith("/data.pkl"))
    return next((name.removesuffix("/data.pkl") for name in names), None)


def _store(item: Any) -> dict[Any, Any]:
    """The state of its storage, with the attributes under `_mapping`."""
    state = item.state if type(item).__name__ in ("Data", "Batch", "DataBatch") else item
    store = {"_mapping": state}
    if isinstance(state, dict) and isinstance(state.get("_store"), pickles.Recorded):  # PyG 2
        store = state["_store"].state
    if not (isinstance(store, dict) and isinstance(store.get("_mapping"), dict)):
        raise InputError(f"holds a {type(item).__name__}, not a PyG Data or a dict of tensors")
    return store


def _unbatched(
    store: dict[Any, Any], graphs: int, convert: Callable[[Any, str], Any]
) -> Iterator[Arrays]:
    """PyG joins each attribute along one axis, shifts node indices, and keeps a record of both."""
    if not all(isinstance(store.get(key), dict) for key in ("_slice_dict", "_inc_dict")):
        raise InputError("is a batch that does not say where its graphs start")
    joined, slices, shifts = (
        Arrays.of(store[key], convert) for key in ("_mapping", "_slice_dict", "_inc_dict")
    )

    def part(name: str, at: int) -> np.ndarray:
        array, axis = joined[name], -1 if "index" in name else 0
        # One that was added after batching goes with the edges or the nodes, by its length.
        known = [slices[name]] if name in slices else [slices["edge_index"], joined["ptr"]]
        fitting = [
            x for x in known if x.shape == (graphs + 1,) and array.shape[axis:][:1] == (x[-1],)
        ]
        if not fitting:
            raise InputError(
                f"{name} has changed since its batch was made, so it cannot be divided"
            )
        own = slice(*fitting[0][at : at + 2].astype(int))
        array = array[..., own] if axis else array[own]
        shift = shifts.column(name, graphs, "graphs")[at] if name in shifts else 0
        return array - shift if shift else array

    names = [name for name in joined.names() if name not in ("ptr", "batch")]
    for at in range(graphs):
        yield Arrays({name: functools.partial(part, name, at) for name in names})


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
