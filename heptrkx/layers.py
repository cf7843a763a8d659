"""Sonnet modules over `graph_nets.graphs.GraphsTuple`, from which the default model can be built.

They run on the fused engine where it serves, and on plain TensorFlow ops elsewhere.
"""

from heptrkx.system.mpi_setup import prepare_mpi as _prepare_mpi
from heptrkx.system.tensorflow_setup import import_tensorflow as _import_tensorflow

# A loop of the user's own gets the defaults that `train` has. Without them TensorFlow's allocator
# is slower, and Open MPI's wheel cannot start outside a launcher.
_prepare_mpi()
_import_tensorflow()

from heptrkx.models.coupling_layer import GraphCoupling  # noqa: E402
from heptrkx.models.sonnet_layers import (  # noqa: E402
    EdgeScorer,
    Encoder,
    GeometricFeatures,
    InteractionStep,
)

__all__ = ["EdgeScorer", "Encoder", "GeometricFeatures", "GraphCoupling", "InteractionStep"]
