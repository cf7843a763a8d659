"""The report: gather what is known of a run, draw it, and write the page."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from heptrkx.inference.trained_run import TrainedRun
from heptrkx.reporting import event_display, fit_plots, run_plots, score_plots, track_plots
from heptrkx.reporting.definitions import TRUE_LABELS, definitions
from heptrkx.reporting.headline import four_digits, headline, of_the_fit, targets_of, truth_notice
from heptrkx.reporting.measuring import Measured, facts_of, measure, names_of, truth_cut, weights_of
from heptrkx.reporting.page import Page
from heptrkx.reporting.plot import Plot, style
from heptrkx.settings.values import DataSource
from heptrkx.tasks.scores import LabelledEvent

EVERY_PLOT = (
    *run_plots.NAMES,
    *score_plots.NAMES,
    *track_plots.NAMES,
    *fit_plots.NAMES,
    event_display.NAME,
)
_MATCHINGS = {
    "double majority": None,
    "ATLAS": "atlas",
    "LHC": "lhc",
    "perfect": "perfect",
    "LHCb": "lhcb",
}
_ELSEWHERE = ("particles", "truth pT cut", "left after")  # on the page


def report(run: TrainedRun, data: DataSource | None, target: Path) -> dict[str, Any]:
    page, displays = Page(f"heptrkx run {run.folder.path.resolve().name}"), list[Plot]()

    vertices = list[Plot]()

    def display(event: LabelledEvent) -> None:
        if not displays and run.signature.coordinates and len(event.labels):
            settings = run.config.tracks.at_cut(run.task.score_cut)
            displays.append(event_display.event_display(event, settings))
        if not vertices and run.fitter and event.tracks:
            plot = fit_plots.vertices(event.tracks, event.truth, event.findings.hits.name)
            vertices.extend([plot] if plot else [])

    with style():
        measured, sizes = measure(run, data, page.note, display)
        if measured:
            _add_tables(page, run, measured)
            _add_plots(page, run, measured, displays)
            _add_the_fit(page, run, measured, vertices)
        page.table("Run", facts_of(run))
        plots = list(run_plots.of_one_run(run_plots.History.of(run.folder)))
        if sizes:
            plots.append(run_plots.event_sizes(*sizes, run.manifest.config.data))
        if (summary := run.folder.summary()) and sum(summary["time"].values()):
            plots.append(run_plots.time_spent(summary))
        profile, trained_on = run.manifest.contract.profile, run.manifest.config.data.train
        source = "simulation" if run.folder.is_pretrained else names_of(trained_on)
        cut = truth_cut(profile.truth_pt_cut if profile else None)
        page.section("Training", plots, [f"Training on {source}.", *cut])
    return page.write(target / "report.html", EVERY_PLOT)


def _add_tables(page: Page, run: TrainedRun, measured: Measured) -> None:
    metrics = measured.result.metrics
    page.table("What is shown", _head(run, measured))
    kind = "node" if run.task.on_nodes else "edge"
    names = {"auc": "AUC", "efficiency": f"{kind} efficiency", "purity": f"{kind} purity"}
    rows = [(names.get(k, k), v) for k, v in headline(metrics) if not k.startswith(_ELSEWHERE)]
    page.table("Results", rows)
    if meanings := list(definitions(metrics, run.task.on_nodes)):
        page.table("Definitions", [*meanings, TRUE_LABELS] if metrics.get("tracks") else meanings)
    if stages := (metrics.get("tracks") or {}).get("stages"):
        columns = {"efficiency": "all", "prompt_efficiency": "born near the beam"}
        known = [key for key in columns if stages[0][key] is not None]
        left = [(x["stage"].replace("_", " "), *(four_digits(x[k]) for k in known)) for x in stages]
        page.table("Particles left after each stage", left, ("", *map(columns.__getitem__, known)))
    if tracks := metrics.get("tracks"):
        header = "", "efficiency", "fakes", "duplicates"
        page.table("Tracks by matching", _matchings(tracks), header)


def _head(run: TrainedRun, measured: Measured) -> Iterator[tuple[str, str]]:
    metrics = measured.result.metrics
    yield "data", measured.data
    yield "weights", f"the {weights_of(run)}"
    yield "truth cut on the hits", truth_notice(metrics) or "none is known"
    if tracks := metrics.get("tracks"):
        counted = f"{tracks['particles']:,} with {targets_of(tracks)}"
        yield "particles that count", f"{counted}, from {tracks['denominator']}"
        yield "score cut for tracks", f"{tracks['score_cut']}"
        yield "track builder", f"{tracks['builder']}, for {run.config.tracks.min_hits} or more hits"
    if kind := run.task.fitted.get("kind"):
        pt = run.task.fitted["pt_cut"]
        meanings = {"noise": "1 is noise", "low_pt": f"1 is noise, or pT below {pt} GeV"}
        yield "classes", meanings.get(kind, "the files' labels")


def _matchings(tracks: Mapping[str, Any]) -> Iterator[tuple[Any, ...]]:
    for name, key in _MATCHINGS.items():
        for label, own in ((name, tracks), ("\N{EM SPACE}true labels", tracks["ceiling"])):
            rates = own[key] if key else own
            values = (rates[rate] for rate in ("efficiency", "fake_rate", "duplicate_rate"))
            yield label, *map(four_digits, values)


def _add_plots(page: Page, run: TrainedRun, measured: Measured, displays: list[Plot]) -> None:
    metrics, details, histogram, _ = measured.result
    task, source, step = run.task, f"Data: {measured.data}.", f"Step {run.checkpoint.step:,}"
    label = [source, " ".join([f"{step}.", *truth_cut(metrics.get("truth_pt_cut"))])]
    of_tracks = [source, " ".join([f"{step}, score above {task.score_cut}.", *measured.cuts()])]
    if (tracks := metrics.get("tracks")) and (bins := details["track_bins"]):
        page.section("Tracks", track_plots.rates({"": bins}), of_tracks)
        displays = [*displays, *track_plots.stages({"": tracks["stages"]})]
        for axis, name in (("pt", "pT"), ("eta", "eta")):
            if not bins[axis]:
                page.note(f"These events have no {name}, so nothing is plotted against it.")
        if not tracks["stages"]:
            page.note("These graphs do not list their lost particles, so no stages are shown.")
    elif task.spec.makes_tracks:
        page.note("These events have no particle ids, so tracks are not measured.")
    page.section("Where tracks are lost", displays, of_tracks)
    if task.spec.makes_tracks and not run.signature.coordinates:
        page.note("The run has no data.coordinates, so there is no event display.")
    if histogram:
        cut = task.score_cut if task.spec.makes_tracks else None
        plots = [*score_plots.of_one_run(histogram, task.on_nodes, cut)]
        page.section("Nodes" if task.on_nodes else "Edges", plots, label)


def _add_the_fit(page: Page, run: TrainedRun, measured: Measured, vertices: list[Plot]) -> None:
    if not (run.fitter and (fit := measured.result.details.get("track_fit"))):
        return
    remark = (
        "Of the counted particles' matched tracks. A resolution is half the width of the central "
        "68% of the fitted less the true values, and a bias is their median. A pull is that "
        "difference over the fit's own error, and for pT is that of q/p."
    )
    page.table("Track fit", of_the_fit(fit), remark=remark)
    label = [
        f"Data: {measured.data}. Field: {run.fitter.calibration.field}.",
        " ".join(measured.cuts()),
    ]
    page.section("Fitted tracks", [*fit_plots.of_the_fit(fit), *vertices], label)
