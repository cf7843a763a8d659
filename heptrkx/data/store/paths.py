"""Where each array is in the HDF5 file. docs/data.md says what they hold."""

KINDS = ("nodes", "edges", "particles")

DIGESTS = "events/digest"

NODE_FEATURES = "nodes/features"
INCOMING = "nodes/incoming"
OUTGOING = "nodes/outgoing"
SENDERS = "edges/senders"
RECEIVERS = "edges/receivers"
INPUT_ROW = "edges/input_row"
BY_SENDER = "edges/by_sender"
RECEIVERS_BY_SENDER = "edges/receivers_by_sender"
LABELS = "edges/labels"
EDGE_FEATURES = "edges/features"


def column(kind: str, name: str) -> str:
    """Of a named column of the nodes, edges or particles."""
    return f"{kind}/columns/{name}"


def kind_of(path: str) -> str:
    return path.partition("/")[0]


def column_name(path: str) -> str:
    """Empty where `path` is not that of a named column."""
    return path.partition("/columns/")[2]


EDGE_WEIGHT = column("edges", "weight")
HIT_ID = column("nodes", "hit_id")
PARTICLE_ID = column("nodes", "particle_id")
NODE_LABEL = column("nodes", "label")
NODE_SPLIT = column("nodes", "split")
