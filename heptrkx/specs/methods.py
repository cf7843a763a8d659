"""The values of `build.method`: the ways in which hits become a graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_PACKAGE = "heptrkx.reconstruction.graphs"
_OF_ALL = ("phi_sectors", "eta_sectors")
_OF_LAYERS = ("detector", "layer_pairs")
_OF_FILTERS = (*_OF_ALL, "pt_target", "filter_hidden", "filter_steps")
_OF_WINDOWS = ("window_efficiency", "windows_by_layer", "second_pass", "second_efficiency")

# What `auto` and null stand for in these keys, unless the method or the hits say otherwise.
USUAL = {
    "build.pt_target": None,
    "model.directed": False,
    "train.validate_epochs": 1,
    "tracks.builder": "walk",
}


@dataclass(frozen=True)
class MethodSpec:
    implementation: str  # a reconstruction.graphs.builder.GraphBuilder, as `package.module:Class`
    keys: tuple[str, ...]  # of the `build` section, which have an effect on it
    implies: Mapping[str, Any]  # in place of USUAL
    is_trained: bool = True  # whether it has small models to train before the network


METHODS = {  # `auto` takes the first that suits the hits
    "triplets": MethodSpec(
        f"{_PACKAGE}.triplets.builder:TripletBuilder",
        (*_OF_FILTERS, *_OF_LAYERS, *_OF_WINDOWS, "filter_cut"),
        {"tracks.builder": "layers", "model.directed": True, "build.pt_target": 0.9},
    ),
    "learned": MethodSpec(
        f"{_PACKAGE}.learned.builder:LearnedBuilder",
        (*_OF_FILTERS, "segment_efficiency", "max_edges_per_hit"),
        {"tracks.builder": "chains", "model.directed": True},
    ),
    "cuts": MethodSpec(
        f"{_PACKAGE}.cuts.builder:CutBuilder",
        (*_OF_ALL, *_OF_LAYERS, "phi_slope_max", "z0_max", "max_length", "pt_min", "field_tesla"),
        {},
        is_trained=False,
    ),
}
