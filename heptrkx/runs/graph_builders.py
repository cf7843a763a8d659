"""The graph builder of a trained run, which makes graphs as its training graphs were made."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from heptrkx.data.geometric_features import FeatureLayout
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.errors import InputError
from heptrkx.event.graph import Coordinates
from heptrkx.reconstruction.graphs.builder import GraphBuilder
from heptrkx.reconstruction.graphs.cuts.builder import CutBuilder
from heptrkx.runs.contract import Contract
from heptrkx.runs.detector_file import read_detector
from heptrkx.runs.folder import RunFolder
from heptrkx.runs.stages import Stages
from heptrkx.settings.sections import BuildSettings, Config

_WHOLE = {"phi_sectors": 1, "eta_sectors": 1, "pt_min": None}


def builder_of(
    folder: RunFolder, config: Config, first_events: Callable[[], Sequence[RawEvent]], threads: int
) -> GraphBuilder:
    """It makes one graph of each event and uses no truth, whatever training did."""
    if folder.construction.exists():
        fitted, saved = Stages(folder).fitted(), read_detector(folder)
        fitted = replace(fitted, settings=fitted.settings.model_copy(update=_WHOLE))
        return replace(fitted, threads=threads, layers=saved.calibration if saved else None)
    contract, settings = folder.manifest().contract, config.build
    if contract.profile and contract.profile.build:
        settings = BuildSettings.from_saved(contract.profile.build)
    elif settings.method == "auto" and config.data.train is None:  # the simulator's own cuts
        settings = BuildSettings.from_saved({})
    if settings.method == "auto":
        raise InputError(
            f"{folder.name}: does not know how its training graphs were built, so it cannot take "
            "raw hits. If they were made by cuts, give those as build.phi_slope_max, build.z0_max "
            "and build.layer_pairs. For the usual ones: --set build.method=cuts"
        )
    if settings.method != "cuts":
        raise InputError(
            f"{folder.name}: was trained on graphs that another run built by "
            f"build.method={settings.method}, so it cannot take raw hits. Build their graphs with "
            "that run: heptrkx build-graphs RAW --model RUN_DIR -o graphs.h5"
        )
    layout, events = _layout(contract, folder.name), [RawEvent(x.hits) for x in first_events()]
    return replace(CutBuilder.fitted(events, settings.model_copy(update=_WHOLE)), layout=layout)


def _layout(contract: Contract, name: str) -> FeatureLayout | None:
    """Say how to compute the model's features, unless they are those that `cuts` gives."""
    n_nodes, n_edges, frame, *_ = contract.signature
    if (n_nodes, n_edges, frame) == (3, 0, Coordinates()):
        return None
    nodes = contract.profile.node_formulas if contract.profile else []
    edges = contract.profile.edge_formulas if contract.profile and n_edges else []
    if not frame or len(nodes) + 3 < n_nodes or len(edges) < n_edges:
        raise InputError(
            f"{name}: some of its model's features follow no known formula of the hits' positions, "
            "so it cannot take raw hits. Give it graphs, or train on raw hits."
        )
    return FeatureLayout(frame, nodes, edges)
