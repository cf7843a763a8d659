"""The values of `build.method`: the ways in which hits become a graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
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
    prefers: Mapping[str, Any] = field(default_factory=dict)  # for other keys that are left out
    is_trained: bool = True  # whether it has small models to train before the network
    trains_with_faults: bool = False  # whether some events are put out of place, or lose modules


METHODS = {  # `auto` takes the first that suits the hits
    "following": MethodSpec(
        f"{_PACKAGE}.following.builder:FollowingBuilder",
        (*_OF_FILTERS, *_OF_LAYERS, "filter_cut"),
        {"tracks.builder": "claims", "model.directed": True},
        {
            "build.detector": "full",
            "build.filter_cut": 0.03,
            "model.steps": 3,
            "tracks.overlap": 25.0,
        },
        trains_with_faults=True,
    ),
    "triplets": MethodSpec(
        f"{_PACKAGE}.triplets.builder:TripletBuilder",
        (*_OF_FILTERS, *_OF_LAYERS, *_OF_WINDOWS, "filter_cut"),
        {"tracks.builder": "layers", "model.directed": True, "build.pt_target": 0.9},
    ),
    "learned": MethodSpec(
        f"{_PACKAGE}.learned.following:FollowedBuilder",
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
