"""The report of a sweep."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from distlesion.reporting import figures
from distlesion.reporting.charts import bar_chart, curves_chart, finite
from distlesion.reporting.figures import Chart
from distlesion.reporting.files import write_report
from distlesion.reporting.pages import render_page
from distlesion.reporting.sharing import shareable_yaml
from distlesion.reporting.wording import percent
from distlesion.sweep.outcome import OPTIMISTIC, Sweep
from distlesion.sweep.space import Choice, written
from distlesion.sweep.trials import Trial, ranked, rungs
from distlesion.workflow.trials import TrialPlan

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCORE = "Validation balanced accuracy"
KINDS = {  # of trial, each with its colour and marker
    "Stopped early": (figures.GREY, "x"),
    "Complete": (figures.BLUE, "o"),
    "The recipe": (figures.ORANGE, "s"),
    "Best": (figures.GREEN, "D"),
}


def write_sweep_report(page: Path, sweep: Sweep, recipe: str, planned: TrialPlan) -> None:
    sweep = replace(sweep, trials=list(map(_without_error, sweep.trials)))
    order, counts = ranked(sweep.trials), Counter(row.label for row in planned.scored)
    shares = {key: (share, percent(share)) for key, share in sweep.importances.items()}
    caption = "Each setting's share in the order of the trials, by fANOVA."
    rows = [{"setting": key, "share": share} for key, share in sweep.importances.items()]
    values = {
        "synthetic": sweep.synthetic,
        "sweep": sweep,
        "recipe": recipe,
        "trained": planned.trained,
        "rows": counts.total(),
        "one_image": 1 / (min(counts.values()) * len(counts)),
        "untried": planned.untried,
        "optimistic": OPTIMISTIC,
        "order": order + [trial for trial in sweep.trials if trial.score is None],
        "rungs": rungs(sweep.config.tune),
        "importances": bar_chart("importances", caption, "Share", shares, rows),
        "learning": _learning(sweep, order[::-1]),
        "scatters": [_scatter(sweep, key, order) for key in sweep.importances or sweep.space],
        "best_yaml": shareable_yaml(sweep.best_config),
    }
    write_report(page, partial(render_page, "sweep.html"), values)


def _without_error(trial: Trial) -> Trial:
    """Replaces the text of an error, which can name a file."""
    reason = "its loss was not finite" if trial.state == "diverged" else "trials.csv has the reason"
    return replace(trial, failure=trial.failure and reason)


def _kind(trial: Trial, sweep: Sweep) -> str:
    if trial is sweep.best or trial.number == 1:
        return "Best" if trial is sweep.best else "The recipe"
    return "Complete" if trial.state == "complete" else "Stopped early"


def _learning(sweep: Sweep, trials: Sequence[Trial]) -> Chart | None:
    """Curves over the share of training, as trials may differ in epochs."""
    kinds = [(trial, _kind(trial, sweep)) for trial in trials]
    panels = {
        title: [
            line
            for trial, kind in kinds
            for line in finite(
                kind,
                [(100 * own["progress"], own.get(key)) for own in trial.steps],
                {"color": KINDS[kind][0]},
            )
        ]
        for key, title in (("score", SCORE), ("validation_loss", "Validation loss"))
    }
    rows = [
        {"trial": trial.number, "progress": own["progress"], "validation_balanced_accuracy": own["score"]}
        | {"validation_loss": own.get("validation_loss")}
        for trial in trials
        for own in trial.steps
    ]
    return curves_chart("learning", "Each trial as it trained.", "Per cent of its training", panels, rows)


def _scatter(sweep: Sweep, key: str, trials: Sequence[Trial]) -> Chart:
    """The trials' scores against one setting, with the recipe's own value if the axis can show it."""
    dimension = sweep.space[key]
    tried = [(trial, own[key]) for trial in trials if key in (own := sweep.own | trial.values)]

    def paint(figure: Figure) -> None:
        axes, legend = figure.subplots(), {}
        if isinstance(dimension, Choice):
            choices = list(dict.fromkeys([*dimension.values, *(value for _, value in tried)]))
            dots = [(trial, choices.index(value)) for trial, value in tried]
            names = [figures.wrapped(written(own), max(4, 40 // len(choices))) for own in choices]
            axes.set(xlim=(-0.5, len(choices) - 0.5), xticks=range(len(choices)), xticklabels=names)
        else:
            dots = [(trial, x) for trial, x in tried if x is not None and (x or not dimension.log)]
            axes.update_datalim([(end, 0) for end in dimension.values], updatey=False)
            axes.locator_params("x", nbins=5, integer=isinstance(dimension.low, int))
        for kind, (colour, marker) in KINDS.items():
            if own := [(x, trial.score) for trial, x in dots if _kind(trial, sweep) == kind]:
                [legend[kind]] = axes.plot(*zip(*own, strict=True), marker, color=colour, markersize=5)
        if not isinstance(dimension, Choice) and dimension.log:
            figures.plain_log(axes, "x")
        axes.set(xlabel=key, ylabel=figures.wrapped(SCORE, 20))
        axes.locator_params("y", nbins=5)
        axes.grid(axis="y")
        figures.as_percent(axes, "y")
        figures.add_legend(figure, legend, 2)

    rows = [
        {"trial": t.number, "state": t.state, key: written(value), "validation_balanced_accuracy": t.score}
        for t, value in tried
    ]
    return Chart(key.replace(".", "_"), f"The trials' scores against {key}.", rows, paint, 2.6)
