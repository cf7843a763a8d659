"""`build-graphs`: a store of raw events' graphs, by cuts or as a trained run builds them."""

from pathlib import Path
from typing import Any

from heptrkx.data.hits.reading import require_raw
from heptrkx.data.inspection import report_written
from heptrkx.data.store.writer import check_output
from heptrkx.errors import InputError
from heptrkx.reconstruction.graphs.builder import GraphBuilder
from heptrkx.reconstruction.graphs.cuts.builder import CutBuilder, warn_of_losses
from heptrkx.reconstruction.labelled_graphs import recipe_for
from heptrkx.runs.folder import RunFolder
from heptrkx.runs.graph_builders import builder_of
from heptrkx.settings.loading import load_config, with_defaults
from heptrkx.settings.sections import BuildSettings, Config
from heptrkx.settings.values import DataSource, PathLike
from heptrkx.system.team import launched_team


def build_graphs(
    data: DataSource,
    config: Config,
    model: PathLike | None,
    workers: int | None,
    overwrite: bool,
    path: Path,
) -> dict[str, Any]:
    build, reading, team = config.build, config.data, launched_team(workers)
    if model is not None and build != BuildSettings():
        raise InputError(f"{model} says how to build the graphs, so no build.* can be set")
    if build.method not in ("auto", "cuts") or "cuts" not in build.possible_methods:
        raise InputError(
            f"build.method={build.possible_methods[0] if build.method == 'auto' else build.method} "
            "has to be trained, by `heptrkx train --set data.train=RAW`. To build graphs as such "
            "a run does: --model RUN_DIR"
        )

    def fit() -> GraphBuilder:
        if model is None:
            cuts = with_defaults(load_config(config, {"build.method": "cuts"})).build
            return CutBuilder.for_files(raw, reading, cuts)
        folder = RunFolder(model)
        return builder_of(folder, folder.manifest().config, lambda: raw.first_events(reading), 1)

    raw = team.together(lambda: require_raw(data, reading))
    team.from_first(lambda: check_output(path, overwrite))
    builder = team.from_first(fit)
    recipe_for(builder).write(builder.needed(raw), reading, team, path)
    result = team.from_first(lambda: report_written(path))
    warn_of_losses(result)
    return result
