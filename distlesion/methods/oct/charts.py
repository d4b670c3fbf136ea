"""The charts of SHAP values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xgboost
from scipy import stats

from distlesion.data.titles import Titles
from distlesion.methods.oct.classifier import LabelledFeatures
from distlesion.methods.oct.explain import effects
from distlesion.reporting.charts import bar_chart
from distlesion.reporting.figures import GREY, RED, Chart, file_stem, wrapped
from distlesion.reporting.wording import decimal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_DOTS = 200  # the most scans that a chart shows
DEPENDENCE = 3  # how many features get a dependence plot
SHADES = ("#1767c4", "#5f7fd0", "#9a6bb8", "#d05a82", "#d92b32", GREY)  # from low to high, and then missing
ROW = 0.29  # inches, for a feature's swarm
DOT: dict[str, Any] = {"markersize": 3, "markeredgewidth": 0}


def importance_chart(shap: Mapping[str, Any], titles: Titles) -> Chart | None:
    means = {name: own["importance"] for name, own in shap["features"].items()}
    return bar_chart(
        "shap",
        "How much the model for all classes relies on each measurement.",
        "Mean |SHAP|",
        {titles.name(name): (mean, decimal(mean, 2)) for name, mean in means.items()},
        [{"feature": name, "mean_absolute_shap": mean} for name, mean in means.items()],
    )


def shap_chart(
    number: int,
    booster: xgboost.Booster,
    labelled: LabelledFeatures,
    name: str,
    units: Mapping[str, str],
    titles: Titles,
    rival: str | None = None,
) -> Chart:
    """A beeswarm for the class `name`, over the dependence plots of its leading features."""
    shown = labelled.where(np.random.default_rng(0).permutation(len(labelled.rows)) < MAX_DOTS)
    index, features = labelled.classes.index(name), labelled.features
    values, found, own = shown.values, effects(booster, shown.values)[:, index], shown.labels == index
    order = np.argsort(-np.abs(found).mean(0), kind="stable")
    leading = [n for n in order[:DEPENDENCE] if np.isfinite(values[:, n]).any()]
    heights = [ROW * len(order) + 0.75, 1.65 if leading else 0.01]

    def paint(figure: Figure) -> None:
        top, bottom = figure.subfigures(2, squeeze=False, height_ratios=heights)[:, 0]
        swarm = top.subplots()
        _beeswarm(swarm, values[:, order], found[:, order])
        swarm.set_yticks(range(len(order)), [wrapped(titles.name(features[n]), 24, 2) for n in order])
        swarm.set_xlabel(wrapped(f"SHAP value, towards {titles.name(name)}", 36, 2))
        grid = bottom.subplots(1, len(leading), sharey=True, squeeze=False)[0] if leading else []
        for axes, n in zip(grid, leading, strict=True):
            for rows, colour in ((~own, GREY), (own, RED)):
                _plot_dots(axes, values[rows, n], found[rows, n], colour)
            axes.locator_params(nbins=3)
            axes.set_xlabel(wrapped(titles.measurement(features[n], units[features[n]]), 19), size=7.5)
            axes.set_ylabel("SHAP value" if n == leading[0] else "")

    rows = [
        {"dot": row + 1, "label": shown.classes[shown.labels[row]], "feature": features[n]}
        | {"value": None if np.isnan(values[row, n]) else float(values[row, n]), "shap": float(found[row, n])}
        for n in order
        for row in range(len(values))
    ]
    # Names may differ only in case or punctuation, so the number keeps their files apart.
    stem = file_stem(f"{'shap_versus' if rival else 'shap'} {number} {name[:40]}")
    against = f"against {titles.label(rival)} alone" if rival else "in the model for all classes"
    caption = f"{titles.label(name)}, {against}. Below, its own scans are red."
    return Chart(stem, caption, rows, paint, sum(heights), 4.2)


def _plot_dots(axes: Axes, xs: np.ndarray, ys: np.ndarray, colour: str) -> Any:
    """From left to right. In the order of the scans, an SVG would show which dots are one patient's."""
    order = np.lexsort((ys, xs))
    return axes.plot(xs[order], ys[order], "o", color=colour, **DOT)[0]


def _beeswarm(axes: Axes, values: np.ndarray, effects: np.ndarray) -> None:
    """A row for each column, with a dot for each scan at its SHAP value, shaded by the rank of its value."""
    bins = np.digitize(effects, np.linspace(effects.min(), effects.max(), 60))
    ys, shades = np.zeros(values.shape), np.full(values.shape, len(SHADES) - 1)
    for column, (own, placed) in enumerate(zip(values.T, bins.T, strict=True)):
        for crowd in (np.flatnonzero(placed == each) for each in np.unique(placed)):
            # In order of value, so that no shade hides another where many scans have one SHAP value.
            ys[crowd[np.argsort(-own[crowd])], column] = np.arange(len(crowd)) - (len(crowd) - 1) / 2
        ys[:, column] = column + ys[:, column] * min(0.09, 0.36 / max(1.0, ys[:, column].max()))
        known = np.isfinite(own)
        shades[known, column] = (stats.rankdata(own[known], "min") - 1) * 5 // max(1, known.sum())
    axes.axvline(0, color=GREY, linewidth=0.6)
    dots = [_plot_dots(axes, effects[shades == n], ys[shades == n], own) for n, own in enumerate(SHADES)]
    key = {"Low value": dots[0], "High": dots[4]} | (
        {} if np.isfinite(values).all() else {"Missing": dots[5]}
    )
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    axes.legend(
        key.values(), key.keys(), ncols=3, handletextpad=0, columnspacing=0.5, markerscale=1.6, **place
    )
    axes.set_ylim(values.shape[1] - 0.5, -0.5)
    axes.locator_params("x", nbins=4)
    axes.tick_params("y", length=0)
    axes.spines["left"].set_visible(False)
