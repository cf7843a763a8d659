"""Scores the next graphs of a store for each line on its input, and prints the seconds a graph.

It is run as a file and uses public names alone, so that it can be given any release's package.
"""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import heptrkx


def by_heptrkx(run: Path, store: Path) -> Iterator[np.ndarray]:
    return (scores for _, scores in heptrkx.score_edges(run, store))


def by_onnxruntime(model: Path, store: Path) -> Iterator[np.ndarray]:
    """From arrays that are in memory already."""
    import onnxruntime
    from scipy.special import expit

    options = onnxruntime.SessionOptions()
    threads = os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0))
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, options)
    inputs = [
        {
            "node_features": graph.nodes,
            "edge_index": np.array([graph.senders, graph.receivers], int),
        }
        for graph in heptrkx.read_graphs(store)
    ]
    return (expit(session.run(None, arrays)[0]) for arrays in inputs)


def main(model: Path, store: Path, first_scores: Path, untimed: int, timed: int) -> None:
    scores = (by_onnxruntime if model.suffix == ".onnx" else by_heptrkx)(model, store)
    np.save(first_scores, next(scores))
    for _ in sys.stdin:
        for _ in range(untimed):
            next(scores)
        began = time.perf_counter()
        for _ in range(timed):
            next(scores)
        print((time.perf_counter() - began) / timed, flush=True)


if __name__ == "__main__":
    model, store, first_scores = map(Path, sys.argv[1:4])
    main(model, store, first_scores, *map(int, sys.argv[4:]))
