"""The default architecture, from its public layers. Change it, and train it:

heptrkx train configs/gnn.yaml --set model.name=examples.own_model:Net
"""

import sonnet as snt
import tensorflow as tf
from graph_nets.graphs import GraphsTuple

import heptrkx
from heptrkx import layers


class Net(snt.Module):
    def __init__(self, hidden: int = 32, steps: int = 4) -> None:
        super().__init__()
        hops = [layers.InteractionStep(hidden) for _ in range(steps)]
        self.body = snt.Sequential([layers.GeometricFeatures(), layers.Encoder(hidden), *hops])
        self.score = layers.EdgeScorer(hidden)

    def __call__(self, graph: GraphsTuple) -> tf.Tensor:
        return self.score(self.body(graph))  # a logit for each edge


if __name__ == "__main__":
    settings = {"model.name": "own_model:Net", "train.learning_rate": 6e-3, "train.epochs": 3}
    summary = heptrkx.train({"data": {"train": "data/sample.h5"}}, settings)
    print(heptrkx.export(summary["dir"], f"{summary['dir']}/model.onnx", overwrite=True)["path"])
