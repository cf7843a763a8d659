"""A loss of your own, and a callback that watches the run: python examples/own_loss.py"""

from collections.abc import Mapping
from typing import Any

import heptrkx


def smoothed(logits: Any, labels: Any) -> Any:
    """[E] from [E] and [E]. The trainer weights these and takes their mean over all ranks."""
    import tensorflow as tf

    return tf.nn.sigmoid_cross_entropy_with_logits(labels=0.98 * labels + 0.01, logits=logits)


class Watch(heptrkx.Callback):
    def __init__(self) -> None:
        self.losses: list[float] = []

    def on_step(self, step: int, loss: float) -> None:
        self.losses.append(loss)

    def on_validation(self, step: int, metrics: Mapping[str, Any]) -> None:
        print(f"after {step} steps the validation AUC is {metrics['auc']:.4f}")


if __name__ == "__main__":
    train = {"loss": "own_loss:smoothed", "optimiser": "adamw", "weight_decay": 0.01}
    train |= {"schedule": "cosine", "epochs": 3}
    heptrkx.train({"data": {"train": "data/sample.h5"}, "train": train}, callbacks=[Watch()])
