"""Symmetries of a solenoid detector, drawn afresh each time that an event is trained on."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from heptrkx.construction.pairing import wrap
from heptrkx.errors import InputError
from heptrkx.graph import Inputs
from heptrkx.loading.reader import Item
from heptrkx.settings.sections import Config


def symmetries(config: Config, inputs: Inputs) -> Sequence[str]:
    """Those of `train.augment`. Only r, phi and z are changed, so no feature may depend on them."""
    asked = config.train.augment
    if asked == "auto":
        bare = inputs.coordinates and (inputs.node_features, inputs.edge_features) == (3, 0)
        return ("flip_z", "flip_phi") if bare else ()
    if asked and not inputs.coordinates:
        raise InputError("train.augment needs r, phi and z; data.coordinates says where they are")
    if asked and inputs.edge_features:
        raise InputError(
            "train.augment would leave the files' edge features, such as dz, at odds with the "
            "hits; set data.edge_features=false"
        )
    return asked


def augmented(item: Item, config: Config, inputs: Inputs, step: int) -> Item:
    """The draw depends on the step and the event, so all its pieces agree, on any rank."""
    chosen, where = symmetries(config, inputs), inputs.coordinates
    if not chosen or where is None:
        return item
    z_sign, phi_sign, turn = np.random.default_rng(
        [config.train.seed, step, item.event, 4]
    ).uniform(-1, 1, 3)
    nodes = item.graph.nodes.copy()
    if "flip_z" in chosen and z_sign < 0:
        nodes[:, where.z] *= -1
    if "flip_phi" in chosen and phi_sign < 0:  # the same tracks, of the opposite charge
        nodes[:, where.phi] *= -1
    if "rotate_phi" in chosen:
        phi = nodes[:, where.phi] * np.float64(where.phi_scale)
        nodes[:, where.phi] = wrap(phi + turn * np.pi) / where.phi_scale
    return item._replace(graph=dataclasses.replace(item.graph, nodes=nodes))
