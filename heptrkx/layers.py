"""Sonnet modules over `graph_nets.graphs.GraphsTuple`, from which the default model can be built.

They run on the fused engine where it serves, and on plain TensorFlow ops elsewhere.
"""

from heptrkx.system.tensorflow_setup import import_tensorflow as _import_tensorflow

_import_tensorflow()  # with our settings, before the layers import it

from heptrkx.models.coupling_layer import GraphCoupling  # noqa: E402
from heptrkx.models.sonnet_layers import (  # noqa: E402
    EdgeScorer,
    Encoder,
    GeometricFeatures,
    InteractionStep,
)

__all__ = ["EdgeScorer", "Encoder", "GeometricFeatures", "GraphCoupling", "InteractionStep"]
