"""How sampled training spends the memory that its steps leave: on reading ahead, and on a cache."""

import math
from typing import NamedTuple

from heptrkx.errors import InputError
from heptrkx.planning.memory import Host
from heptrkx.planning.subgraphs import Subgraphs

_MOST_SAMPLES = 64
_BUFFER_BYTES = 100_000_000  # of the reads that are under way
_NODE_BYTES, _EDGE_BYTES = 32, 40  # of a waiting sample, over all its hops, beside its features
_USUAL = 0.9  # of the size that is planned for a sample, which has a margin for the largest
_USED = 0.9  # of the room, where the budget is all the memory that there is


class OnDisk(NamedTuple):
    """What samples are drawn from, where that stays on disk."""

    size: int = 0  # bytes in all
    node_bytes: int = 0  # of a node's features
    edge_bytes: int = 0  # of an edge's


class ReadAhead(NamedTuple):
    samples: int = 0  # that share each pass over a table; with none, each is read on its own
    cache_bytes: int = 0  # for node features
    is_direct: bool = False  # whether to read past the page cache
    size: int = 0  # bytes that all this takes
    tables_fit: bool = False  # in the room, so that their pages may stay mapped


def plan_read_ahead(
    setting: int | str, disk: OnDisk, samples: Subgraphs, host: Host, used: int
) -> ReadAhead:
    """`setting` is sampling.read_ahead, and `used` the bytes that each rank needs otherwise."""
    room, host_room, is_given = host.budget - used, host.memory - used * host.ranks, host.is_given
    fits = disk.size <= (room if is_given else host_room)
    if not (disk.size and setting) or (setting == "auto" and fits):
        return ReadAhead(tables_fit=fits)
    nodes, edges = (math.ceil(_USUAL * x.max()) for x in (samples.n_nodes, samples.n_edges))
    features = nodes * disk.node_bytes + edges * disk.edge_bytes
    # A waiting sample has, on average, half of its features.
    each = features // 2 + nodes * _NODE_BYTES + edges * _EDGE_BYTES
    fixed, usable = _BUFFER_BYTES + features // 2, room if is_given else int(room * _USED)
    if isinstance(setting, int):
        if (needed := fixed + setting * each) > room:
            raise InputError(
                f"sampling.read_ahead={setting} needs {needed / 1e6:,.0f} MB, but a step leaves "
                f"{max(room, 0) / 1e6:,.0f} MB of runtime.memory_budget"
            )
        count = setting
    else:  # more are of no use once a turn reads little more than one sample holds
        count = min(_MOST_SAMPLES, math.ceil(disk.size / (2 * each)), (usable - fixed) // each)
    if count < 1:
        return ReadAhead()
    left = max(0, usable - fixed - count * each) // (1 if is_given else 2)
    cache = min(left, int(samples.dataset.n_nodes.sum()) * (disk.node_bytes + 4))
    cache = cache if disk.node_bytes else 0
    size = fixed + count * each + cache
    return ReadAhead(count, cache, disk.size > host_room - size * host.ranks, size)
