"""Classifying the nodes of a graph of any size exactly, one layer of a convolution at a time.

Each layer is computed for just the nodes that the next needs, and goes to a temporary file. For a
block of those nodes, the messages are sorted by their source, so its inputs are read in one pass.
"""

import itertools
import pkgutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import NamedTuple, cast

import numpy as np
import tensorflow as tf

from heptrkx.data.dataset import Dataset, is_moderate
from heptrkx.data.store import paths
from heptrkx.data.store.regions import Region
from heptrkx.errors import InputError, about, cause_of
from heptrkx.event.graph import as_features
from heptrkx.inference.runtime import Runtime
from heptrkx.large_graphs.message_sums import MessageSums
from heptrkx.large_graphs.neighbours import PIECE, Neighbours
from heptrkx.models.architecture import BuiltInModel
from heptrkx.models.convolutions import Convolution, Layer
from heptrkx.system import native
from heptrkx.system.progress import progress
from heptrkx.system.scratch import lack_of_room

_CHUNK_BYTES = 1 << 24  # of the rows that are read or computed at a time
_CHUNKS_BYTES = 12 * _CHUNK_BYTES  # that those take, with a window of a file and all copies
_LEAST_ROOM, _MOST_ROOM = 1 << 24, 1 << 32  # bytes for a block's sums and messages


class _Inputs(NamedTuple):
    read: Callable[[np.ndarray], np.ndarray]  # the rows of these nodes
    width: int


class Layerwise:
    def __init__(
        self, runtime: Runtime, dataset: Dataset, graph_id: int, targets: np.ndarray | None
    ) -> None:
        """`targets` are the sorted nodes to classify, or None for all."""
        self._runtime, self._dataset, self._graph_id = runtime, dataset, graph_id
        self._neighbours, self._targets = Neighbours(*dataset.locate(graph_id)), targets
        self._n_nodes, settings = int(dataset.n_nodes[graph_id]), runtime.model
        self._layers, self._width, self._heads = (
            x or 1 for x in (settings.steps, settings.hidden, settings.heads)
        )
        self._model = BuiltInModel(settings, runtime.memory.footprint.signature)
        self._parts = cast(Convolution, self._model.architecture)

    def problem(self) -> str | None:
        """Why it cannot be done here, if it cannot."""
        try:
            native.library()
        except InputError as error:
            return str(error)
        if not lack_of_room(self._file_bytes([self._n_nodes] * self._layers)):
            return None
        return lack_of_room(self._file_bytes([len(nodes) for nodes in self._needed()]))

    def logits(self, room: int) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
        """Some of the targets at a time, with their logits. It may use `room` bytes."""
        execution, needed = self._runtime.execution, self._needed()
        engine = pkgutil.resolve_name(execution.engine.implementation).of(execution, False)
        weights = {k: tf.convert_to_tensor(v) for k, v in self._runtime.network.variables.items()}
        room -= sum({id(nodes): nodes.nbytes for nodes in needed}.values()) + _CHUNKS_BYTES
        room = min(max(room, _LEAST_ROOM), _MOST_ROOM)

        def features(nodes: np.ndarray) -> np.ndarray:
            return self._model.node_inputs(self._features(nodes), engine).numpy()

        inputs = _Inputs(features, features(needed[0][:1]).shape[1])
        total = sum(map(len, needed))
        with (
            ExitStack() as stack,
            progress(None, "scoring layer by layer", "node", total=total, unit_scale=True) as bar,
        ):
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(2)]
            for index, nodes in enumerate(needed):
                layer, start = Layer.of(weights, index, engine), 0
                region = Region(files[index % 2].fileno(), 0, (len(nodes), self._width), np.float32)
                for values in self._outputs(layer, nodes, inputs, room):
                    if index + 1 < len(needed):
                        _write(region, start, values.numpy())
                    else:
                        logits = self._parts.classify(weights, values, engine)
                        yield nodes[start : start + len(values)], logits.numpy()
                    start += len(values)
                    bar.update(len(values))
                inputs = _stored(region, nodes)

    def _needed(self) -> list[np.ndarray]:
        """The nodes that each layer computes."""
        if self._targets is None:
            return [np.arange(self._n_nodes, dtype=np.int32)] * self._layers
        needed: list[np.ndarray] = [self._targets.astype(np.int32)]
        for _ in range(self._layers - 1):
            needed.insert(0, self._neighbours.around(needed[0]))
            self._runtime.backend.still_working()
        return needed

    def _file_bytes(self, counts: list[int]) -> int:
        return 4 * self._width * sum(counts[:-1][:2])  # two files, in which the first are largest

    def _features(self, nodes: np.ndarray) -> np.ndarray:
        store, local = self._neighbours
        if not is_moderate(features := store.gather(paths.NODE_FEATURES, local, nodes)):
            with about(store.describe(local)):
                as_features("node features", features, None)
            self._dataset.check_magnitude(self._graph_id, features)
        return features

    def _outputs(
        self, layer: Layer, nodes: np.ndarray, inputs: _Inputs, room: int
    ) -> Iterator[tf.Tensor]:
        """Those of `nodes`, in order."""
        block = max(1, room * 3 // 4 // (4 * self._heads * (inputs.width + 3)))
        for start in range(0, len(nodes), block):
            yield from self._of_block(layer, nodes[start : start + block], inputs, room // 4 // 8)

    def _of_block(
        self, layer: Layer, nodes: np.ndarray, inputs: _Inputs, most_messages: int
    ) -> Iterator[tf.Tensor]:
        stride = max(1, _CHUNK_BYTES // (4 * max(self._heads * inputs.width, self._width)))
        chunks = [slice(at, at + stride) for at in range(0, len(nodes), stride)]
        receiving = None
        if self._parts.attends:
            scores = (self._parts.receiving(layer, inputs.read(nodes[rows])) for rows in chunks)
            receiving = np.concatenate([each.numpy() for each in scores])
        sums = MessageSums(len(nodes), self._heads, inputs.width, receiving)
        for packed in self._sorted_messages(nodes, most_messages):
            step = max(1, _CHUNK_BYTES // (4 * max(inputs.width, 16)))
            for start in range(0, len(packed), step):
                self._add(layer, sums, packed[start : start + step], inputs)
        for rows in chunks:
            own = inputs.read(nodes[rows]), self._degrees(nodes[rows])
            yield self._parts.finish(
                layer, *tf.nest.map_structure(tf.constant, (sums.of(rows), *own))
            )
            self._runtime.backend.still_working()

    def _sorted_messages(self, nodes: np.ndarray, most: int) -> Iterator[np.ndarray]:
        """Each is its source, shifted by 32 bits, plus its target's place in `nodes`."""
        pieces = self._neighbours.of(nodes)
        if self._parts.attends:
            own = (np.arange(at, min(at + PIECE, len(nodes))) for at in range(0, len(nodes), PIECE))
            pieces = itertools.chain(((places, nodes[places]) for places in own), pieces)
        packed, filled = np.empty(max(most, PIECE), np.int64), 0
        for places, sources in pieces:
            if filled + len(places) > len(packed):
                packed[:filled].sort()
                yield packed[:filled]
                filled = 0
            packed[filled : (filled := filled + len(places))] = np.int64(sources) << 32 | places
        packed[:filled].sort()
        yield packed[:filled]

    def _add(self, layer: Layer, sums: MessageSums, packed: np.ndarray, inputs: _Inputs) -> None:
        sources = (packed >> 32).astype(np.int32)
        is_new = np.diff(sources, prepend=-1) > 0
        values = inputs.read(distinct := sources[is_new])
        if self._runtime.model.spec.reads_degrees:
            degrees = self._degrees(distinct)
        else:
            degrees = np.zeros((len(distinct), 1), np.float32)
        sending = self._parts.sending(layer, tf.convert_to_tensor(values), tf.constant(degrees))
        sums.add(packed & 0xFFFFFFFF, np.cumsum(is_new) - 1, values, sending.numpy())
        self._runtime.backend.still_working()

    def _degrees(self, nodes: np.ndarray) -> np.ndarray:
        return self._neighbours.degrees(nodes).astype(np.float32)[:, None]


def _stored(region: Region, nodes: np.ndarray) -> _Inputs:
    return _Inputs(lambda some: region.gather(np.searchsorted(nodes, some)), region.shape[1])


def _write(region: Region, start: int, values: np.ndarray) -> None:
    try:
        region.write(start, values)
    except OSError as error:
        raise InputError(
            f"{tempfile.gettempdir()}: cannot write a layer's outputs: {cause_of(error)}. Name "
            "another folder in TMPDIR, or set sampling.evaluation=sampled."
        ) from None
