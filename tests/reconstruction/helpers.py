import numpy as np

from heptrkx.event.graph import EventGraph, Signature
from heptrkx.reconstruction.chain import make_tracks
from heptrkx.reconstruction.findings import Findings


def track_rows(nodes, edges, settings, signature=None, logits=None, **columns):
    """Return each node's track from 0, or -1. Without `logits`, `edges` come best first."""
    ends = np.array(edges, int).reshape(-1, 2).T
    graph = EventGraph(np.array(nodes, np.float32), *ends, node_columns=columns)
    logits = 99.0 - np.arange(len(edges)) if logits is None else logits
    findings = Findings.of_graph(graph, signature or Signature(1, 0, None), logits)
    return (make_tracks(findings, settings).tracks.track_id - 1).tolist()
