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
_DTYPES |= {"int32": "i4", "int64": "i8"}  # and these are named by an EdgeIndex
_CLASSES = (
    "torch_geometric.data.data.Data",
    "torch_geometric.data.data.DataEdgeAttr",
    "torch_geometric.data.data.DataTensorAttr",
    "torch_geometric.data.storage.GlobalStorage",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch._tensor._rebuild_from_type_v2",  # this and the next six are for subclasses of tensors
    "torch._utils._rebuild_wrapper_subclass",
    "torch.serialization._get_layout",
    "torch.device",
    "torch_geometric.edge_index.EdgeIndex",
    "torch_geometric.edge_index.SortOrder",
    "torch_geometric.index.Index",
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
        if type(value).__name__ == "_rebuild_from_type_v2":
            value = _within_subclass(value.arguments, name)
        if type(value).__name__.startswith("_rebuild_tensor"):
            return _tensor(archive, f"{folder}/data", value.arguments, name)
        return pickles.unwrap(value, name)

    if _is_collated(content):
        yield from _uncollated(content[0], content[1], convert)
        return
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


def _within_subclass(arguments: tuple[Any, ...], name: str) -> Any:
    """The plain tensor of an EdgeIndex or an Index, which PyG 2.6 and later keep in its state."""
    if len(arguments) != 4 or not isinstance(arguments[2], tuple):
        raise InputError(f"{name} is a damaged tensor")
    rebuild, _, own, state = arguments
    if isinstance(state, dict) and "_data" in state:
        return state["_data"]
    if getattr(rebuild, "__name__", "").startswith("_rebuild_tensor"):
        return rebuild(*own)
    raise InputError(f"{name} is a kind of tensor that cannot be read")


def _is_collated(content: Any) -> bool:
    """Whether it is an InMemoryDataset's data and slices, which may be followed by a class."""
    if not (isinstance(content, tuple | list) and len(content) in (2, 3)):
        return False
    if content[2:]:
        return isinstance(content[2], type)
    return content[1] is None or (isinstance(content, tuple) and _are_slices(content[1]))


def _are_slices(item: Any) -> bool:
    """Slices have one dimension, even for `edge_index`, where any graph has two."""
    ends = item.get("edge_index") if isinstance(item, dict) else None
    shape = (*getattr(ends, "arguments", ()), None, None, None)[2]
    return isinstance(shape, tuple) and len(shape) == 1


def _uncollated(data: Any, slices: Any, convert: Callable[[Any, str], Any]) -> Iterator[Arrays]:
    """These are joined as a batch is, but with no shift of the node indices."""
    store = _store(data)
    if slices is None:  # of a single graph
        yield Arrays.of(store["_mapping"], convert)
        return
    if not (isinstance(slices, dict) and slices):
        raise InputError("is a data set that does not say where its graphs start")
    starts = Arrays.of(slices, convert)
    mapping = {name: value for name, value in store["_mapping"].items() if name in slices}
    batch = {"_mapping": mapping, "_slice_dict": slices, "_inc_dict": {}}
    yield from _unbatched(batch, len(starts[starts.names()[0]]) - 1, convert)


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
