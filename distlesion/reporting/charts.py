"""The kinds of chart that reports share. Each is a `Chart`, which costs nothing until it is drawn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from distlesion.data.titles import Titles
from distlesion.reporting.figures import (
    BLUE,
    COLOURS,
    GREY,
    LINE,
    ORANGE,
    RED,
    WIDTH,
    Chart,
    add_legend,
    as_percent,
    height_of,
    plain_log,
    wrapped,
)
from distlesion.reporting.metrics import roc_curve
from distlesion.reporting.wording import decimal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Row = dict[str, Any]
CHANCE: Row = {"color": GREY, "linewidth": 0.8, "linestyle": "--"}
DASHES = ("-", "--", ":", "-.")  # for lines beyond the colours


@dataclass(frozen=True)
class Estimate:
    """A row of an interval chart."""

    score: Mapping[str, float] | None  # its value, low and high
    mark: float | None = None  # what it is compared with
    flagged: bool = False


def interval_chart(
    name: str,
    caption: str,
    labels: Sequence[str],
    panels: Mapping[str, Sequence[Estimate]],
    rows: Sequence[Row] | None = None,
    differences: bool = False,
) -> Chart:
    """A forest plot of shares, or of their `differences` in points.

    Each panel has its axis's title, and an estimate for each label. `rows` replace the plain table of those.
    """
    shown, scale = [wrapped(label, 26) for label in labels], 100 if differences else 1
    x_titles = {title: wrapped(title, max(12, 32 // len(panels))) for title in panels}
    heights = np.array([height_of([label]) + 0.06 for label in shown])
    places = np.cumsum(heights) - heights / 2

    def paint(figure: Figure) -> None:
        grid = figure.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, estimates) in zip(grid, panels.items(), strict=True):
            for y, own in zip(places, estimates, strict=True):
                if own.score:
                    value, low, high = (scale * own.score[key] for key in ("value", "low", "high"))
                    colour, marker = (RED, "v") if own.flagged else (BLUE, "o")
                    style = {"color": colour, "marker": marker, "markevery": [1], "clip_on": False}
                    axes.plot([low, value, high], [y] * 3, **style)
                if own.score and own.mark is not None:
                    axes.plot(scale * own.mark, y, "|", color="black", markersize=8, clip_on=False)
            if differences:
                axes.axvline(0, color="black", linewidth=0.8)
                axes.locator_params("x", nbins=4)
            else:
                axes.set(xlim=(0, 1), xticks=np.linspace(0, 1, 5 if len(panels) == 1 else 3))
                as_percent(axes, "x")
            axes.set(ylim=(heights.sum(), 0), yticks=[], xlabel=x_titles[title])
            axes.spines["left"].set_visible(False)
            axes.grid(axis="x")
        grid[0].set_yticks(places, shown)
        grid[0].tick_params("y", length=0)

    plain = [
        {"measure": title, "name": label}
        | {key: own.score and own.score[key] for key in ("value", "low", "high")}
        for title, estimates in panels.items()
        for label, own in zip(labels, estimates, strict=True)
    ]
    height = heights.sum() + 0.35 + max(height_of([title]) for title in x_titles.values())
    return Chart(name, caption, plain if rows is None else rows, paint, height, 3.2 + 0.6 * len(panels))


def bar_chart(
    name: str, caption: str, x_title: str, bars: Mapping[str, tuple[float, str]], rows: Sequence[Row]
) -> Chart | None:
    """`bars` has each label's length, and that length in words."""
    labels = [wrapped(label, 26, 2) for label in bars]

    def paint(figure: Figure) -> None:
        axes, (lengths, words) = figure.subplots(), zip(*bars.values(), strict=True)
        axes.bar_label(axes.barh(range(len(bars)), lengths, 0.6, color=BLUE), words, padding=2)
        axes.set(xlim=(0, 1.3 * max(lengths) or 1), xticks=[], xlabel=x_title, ylim=(len(bars) - 0.5, -0.5))
        axes.set_yticks(range(len(bars)), labels)
        axes.spines["bottom"].set_visible(False)

    return Chart(name, caption, rows, paint, 0.3 * len(bars) + 0.35) if bars else None


@dataclass(frozen=True)
class Ranking:
    """What one ROC curve is made of."""

    label: str
    scores: np.ndarray
    positive: np.ndarray
    key: Row  # the columns that name it in the table


def roc_chart(name: str, caption: str, rankings: Sequence[Ranking]) -> Chart | None:
    """The table has each corner of each curve, with the least score that counts as positive there."""
    curves, rows = {}, []
    for own in rankings:
        if curve := roc_curve(own.scores, own.positive):
            xs, ys = curve
            straight = ((xs[:-2] == xs[2:]) | (ys[:-2] == ys[2:])).tolist()
            corners = ~np.array([False, *straight, False])
            thresholds = np.r_[np.inf, np.unique(own.scores)[::-1]]
            points = np.stack([thresholds, xs, ys])[:, corners]
            curves[f"{wrapped(own.label, 44, 2)}, AUC {decimal(float(np.trapezoid(ys, xs)))}"] = points[1:]
            columns = ("threshold", "false_positive_rate", "true_positive_rate")
            rows += [own.key | dict(zip(columns, point, strict=True)) for point in points.T.tolist()]

    def paint(figure: Figure) -> None:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], **CHANCE)
        lines = {label: axes.plot(*own, **nth_style(n))[0] for n, (label, own) in enumerate(curves.items())}
        axes.set(xlim=(-0.01, 1), ylim=(0, 1.01))
        axes.set(xlabel="False positive rate (1 \N{MINUS SIGN} specificity)", ylabel="Sensitivity")
        as_percent(axes)
        add_legend(figure, lines)

    return Chart(name, caption, rows, paint, 3.4 + height_of(list(curves)), 3.8) if curves else None


def nth_style(index: int) -> Row:
    turn, place = divmod(index, len(COLOURS))
    return {"color": COLOURS[place], "linestyle": DASHES[turn % len(DASHES)]}


def confusion_chart(table: Sequence[Sequence[int]], classes: Sequence[str], titles: Titles) -> Chart:
    counts, count = np.array(table), len(classes)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    sides = [wrapped(titles.label(name), 26) for name in classes]
    tops = [wrapped(titles.code(name) or titles.name(name), 20, 2) for name in classes]
    # In inches: a cell holds its count and its label's lines.
    cell = max(
        2 / count, 0.075 * len(str(counts.max())), 0.28, *(0.12 * len(own.split("\n")) for own in sides)
    )
    side, top = (0.068 * max(map(len, "\n".join(labels).split("\n"))) for labels in (sides, tops))
    upright = top > cell

    def paint(figure: Figure) -> None:
        axes, middles = figure.subplots(), np.arange(count) + 0.5
        axes.pcolormesh(shares, cmap="Blues", vmin=-0.03, vmax=1, edgecolors="white", linewidth=0.5)
        for (row, column), own in np.ndenumerate(counts):
            if own:
                style: Row = {"ha": "center", "va": "center", "size": 7.5, "in_layout": False}
                colour = "white" if shares[row, column] > 0.6 else "black"
                axes.text(column + 0.5, row + 0.5, str(own), color=colour, **style)
        axes.set_xticks(middles, tops, rotation=90 * upright)
        axes.set_yticks(middles, sides)
        axes.set(ylim=(count, 0), xlabel="Predicted class", ylabel="True class")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)

    rows = [
        {"label": classes[row], "prediction": classes[column], "images": int(own)}
        for (row, column), own in np.ndenumerate(counts)
    ]
    caption = "Confusion matrix. Darker is a greater share of the row, and an empty cell is 0."
    height = count * cell + 0.35 + (top if upright else 2 * LINE)
    return Chart("confusion", caption, rows, paint, height, count * cell + side + 0.35)


def calibration_chart(calibration: Row) -> Chart:
    """Accuracy against confidence, from `calibration` in metrics.json."""
    stages = {"before": calibration["before"], "after": calibration}
    rescaled = not np.array_equal(stages["before"]["confidence"], calibration["confidence"])

    def paint(figure: Figure) -> None:
        axes, lines = figure.subplots(), {}
        axes.plot([0, 1], [0, 1], **CHANCE)
        for (stage, own), style in zip(stages.items(), ((ORANGE, "s"), (BLUE, "o")), strict=True):
            if rescaled or own is calibration:
                look: Row = {"color": style[0], "marker": style[1], "clip_on": False}
                [lines[f"{stage.title()} rescaling"]] = axes.plot(own["confidence"], own["accuracy"], **look)
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Probability given to the answer", ylabel="Right answers")
        as_percent(axes)
        add_legend(figure, lines if rescaled else {}, 2)

    rows = [
        {"stage": stage, "confidence": confidence, "accuracy": accuracy}
        for stage, own in stages.items()
        for confidence, accuracy in zip(own["confidence"], own["accuracy"], strict=True)
    ]
    caption = "The share of right answers, by confidence. Exact probabilities lie on the dashed line."
    return Chart("calibration", caption, rows, paint, 3.2)


@dataclass(frozen=True)
class Series:
    """A line or a set of dots. Those with one label share an entry in the legend."""

    label: str
    xs: Sequence[float]
    ys: Sequence[float]
    style: Row


def curves_chart(
    name: str, caption: str, x_title: str, panels: Mapping[str, Sequence[Series]], rows: Sequence[Row]
) -> Chart | None:
    """Panels one under another, each under the title of its y axis. Empty ones are left out."""
    drawn = {title: lines for title, lines in panels.items() if lines}
    labels = {own.label: wrapped(own.label, 48, 2) for lines in drawn.values() for own in lines}

    def paint(figure: Figure) -> None:
        grid, legend = figure.subplots(len(drawn), sharex=True, squeeze=False)[:, 0], {}
        for axes, (title, lines) in zip(grid, drawn.items(), strict=True):
            for own in lines:
                marker = "o" if len(own.xs) == 1 else ""
                [legend[labels[own.label]]] = axes.plot(own.xs, own.ys, marker=marker, **own.style)
            ys = np.concatenate([own.ys for own in lines])
            if "loss" in title and ys.max() > 30 * ys.min() > 0:  # one spike would flatten the rest
                plain_log(axes, "y")
            else:
                axes.locator_params("y", nbins=4)
            as_percent(axes, "y" if "accuracy" in title else "")
            axes.set_ylabel(wrapped(title, 20))
            axes.grid(axis="y")
        grid[-1].locator_params("x", integer=True, nbins=5, min_n_ticks=1)
        grid[-1].set_xlabel(x_title)
        add_legend(figure, legend)

    height = 1.35 * len(drawn) + 0.6 + height_of(list(labels.values()))
    return Chart(name, caption, rows, paint, height, WIDTH) if drawn else None


def learning_chart(histories: Mapping[str, Sequence[Row]]) -> Chart | None:
    """A line for each network. A few get colours; many are drawn faintly, under their median."""
    titles = {
        "train_loss": "Training loss",
        "validation_loss": "Validation loss",
        "validation_balanced_accuracy": "Validation balanced accuracy",
        "validation_dice": "Validation Dice",
    }
    names, many = sorted(histories), len(histories) > len(COLOURS)
    faint = f"Each of {len(names):,} networks", {"color": GREY, "linewidth": 0.5}
    panels: dict[str, list[Series]] = {title: [] for title in titles.values()}
    for key, lines in zip(titles, panels.values(), strict=True):
        for index, name in enumerate(names):
            label, style = faint if many else (name, nth_style(index))
            lines += finite(label, [(row["epoch"], row.get(key)) for row in histories[name]], style)
        if many and lines:
            xs, ys = np.concatenate([(own.xs, own.ys) for own in lines], axis=1)
            lines += finite(
                "Their median", [(x, np.median(ys[xs == x])) for x in np.unique(xs)], nth_style(0)
            )
    used = [key for key, title in titles.items() if panels[title]]
    rows = [
        {"network": name, "epoch": row["epoch"]} | {key: row.get(key) for key in used}
        for name in names
        for row in histories[name]
    ]
    return curves_chart("learning", "Learning curves.", "Epoch", panels, rows)


def finite(label: str, points: Sequence[tuple[float, float | None]], style: Row) -> list[Series]:
    """The points that have a value, as one series or none."""
    known = [(x, y) for x, y in points if y is not None and np.isfinite(y)]
    return [Series(label, [x for x, _ in known], [y for _, y in known], style)] if known else []
