"""Small files of each format, written as their own tools write them."""

import io
import pickle
import sys
import types
import zipfile
from collections import OrderedDict
from unittest import mock

import numpy as np


def incidence(graph, path, **more):
    """Nonzeros of [nodes, edges] matrices, so listed by node and not by edge."""
    arrays = {}
    for side, ends in (("Ri", graph.receivers), ("Ro", graph.senders)):
        matrix = np.arange(graph.n_nodes)[:, None] == ends
        arrays[f"{side}_rows"], arrays[f"{side}_cols"] = matrix.nonzero()
    arrays |= {"X": graph.nodes, "y": graph.labels.astype("f4"), "Ra": graph.edge_features.T}
    savez(path, arrays | more)


def index_arrays(graph):
    index = np.stack([graph.senders, graph.receivers]).astype(np.int64)
    return {
        "x": graph.nodes,
        "edge_index": index,
        "y": graph.labels,
        "edge_attr": graph.edge_features,
    }


def edge_index(graph, path, **more):
    savez(path, index_arrays(graph) | more)


def data_dict(graph):
    ends = {"senders": graph.senders, "receivers": graph.receivers}
    return {"nodes": graph.nodes, "edges": graph.edge_features, **ends, "y": graph.labels}


def dict_npz(graph, path):
    with open(path, "wb") as file:
        np.savez(file, **data_dict(graph), globals=None, n_node=graph.n_nodes)


def pickled_dict_npz(graph, path):
    with open(path, "wb") as file:
        np.savez(file, data_dict(graph))


def savez(path, arrays):
    with open(path, "wb") as file:
        np.savez_compressed(file, **{k: v for k, v in arrays.items() if v is not None})


def tfrecord(graph, path, padding=(0, 0), copies=1):
    import tensorflow as tf

    def padded(array, extra):
        return np.concatenate([array, np.zeros((extra, *array.shape[1:]), array.dtype)])

    graphs = 2 if any(padding) else 1
    fields = {
        "nodes": padded(graph.nodes, padding[0]),
        "senders": padded(graph.senders, padding[1]),
        "receivers": padded(graph.receivers, padding[1]),
        "globals": np.zeros((graphs, 1), "f4"),
        "n_node": np.array([graph.n_nodes, padding[0]][:graphs], "i4"),
        "n_edge": np.array([graph.n_edges, padding[1]][:graphs], "i4"),
    }
    tensors = {f"{name}_{side}": value for name, value in fields.items() for side in ("IN", "OUT")}
    tensors["edges_IN"] = padded(graph.edge_features, padding[1])
    tensors["edges_OUT"] = padded(graph.labels.astype("f4")[:, None], padding[1])
    features = {
        name: {"bytes_list": {"value": [tf.io.serialize_tensor(value).numpy()]}}
        for name, value in tensors.items()
    }
    with tf.io.TFRecordWriter(str(path)) as writer:
        for _ in range(copies):
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())


def pyg(graph, path):
    torch_save(index_arrays(graph), path)


def torch_save(attributes, path):
    """What `torch.save(Data(**attributes), path)` writes, from placeholders for torch's classes."""
    modules, storages = {}, []

    def placeholder(module, name):
        for depth in range(module.count(".") + 1):
            package = module.rsplit(".", depth)[0]
            modules.setdefault(package, types.ModuleType(package))
        if not hasattr(modules[module], name):
            setattr(modules[module], name, type(name, (), {"__module__": module}))
        return getattr(modules[module], name)

    class Tensor:
        def __init__(self, array):
            kind = {"f4": "Float", "f8": "Double", "i8": "Long", "b1": "Bool"}[array.dtype.str[1:]]
            self.key = (
                "storage",
                placeholder("torch", f"{kind}Storage"),
                str(len(storages)),
                "cpu",
                array.size,
            )
            self.array = array
            storages.append(array.tobytes("A"))

        def __reduce__(self):
            strides = tuple(step // self.array.itemsize for step in self.array.copy("A").strides)
            return rebuild, (
                types.SimpleNamespace(key=self.key),
                0,
                self.array.shape,
                strides,
                False,
                OrderedDict(),
            )

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return value.key if isinstance(value, types.SimpleNamespace) else None

    rebuild = placeholder("torch._utils", "_rebuild_tensor_v2")
    data = placeholder("torch_geometric.data.data", "Data")()
    data._store = placeholder("torch_geometric.data.storage", "GlobalStorage")()
    data._store._parent = data
    data._store._mapping = {
        k: Tensor(v) if isinstance(v, np.ndarray) else v for k, v in attributes.items()
    }
    pickled = io.BytesIO()
    with mock.patch.dict(sys.modules, modules):
        Pickler(pickled, 2).dump(data)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickled.getvalue())
        for key, content in enumerate(storages):
            archive.writestr(f"archive/data/{key}", content)


WRITERS = {
    "incidence.npz": incidence,
    "edge_index.npz": edge_index,
    "dict.npz": dict_npz,
    "pickled_dict.npz": pickled_dict_npz,
    "plain.tfrec": tfrecord,
    "padded.tfrec": lambda graph, path: tfrecord(graph, path, padding=(3, 11)),
    "graph.pt": pyg,
}
