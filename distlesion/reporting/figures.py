"""Draws a chart with matplotlib: once, for the page and for its files."""

from __future__ import annotations

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH = 3.5  # inches: one column of a journal, and legible on a phone
LINE = 0.135  # inches, for a line of text
DPI = 300
BLUE, ORANGE, GREEN, RED, GREY = "#14609e", "#e69f00", "#009e73", "#c8372d", "#9aa4b0"
COLOURS = (BLUE, ORANGE, GREEN, RED, "#56b4e9", "#cc79a7", "#222222", "#8c6d31")
# Tried in turn, where they are installed, for letters that matplotlib's own font lacks.
FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI")
STYLE = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "text.parse_math": False,  # a $ in a user's name is no formula
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e3e7ec",
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.labelspacing": 0.3,
    "svg.fonttype": "none",  # text stays text, which a reader can search and an author can edit
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}
# No date, so that the same numbers give the same file.
FORMATS: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "pdf": {"CreationDate": None},
    "png": {},
}


@dataclass(frozen=True)
class Chart:
    """`write_report` makes figures/NAME.svg, .pdf and .png of it, and tables/NAME.csv of its rows."""

    name: str
    caption: str
    rows: Sequence[Mapping[str, Any]]
    paint: Callable[[Figure], None]
    height: float  # inches
    width: float = WIDTH


def draw(chart: Chart, synthetic: bool) -> dict[str, bytes]:
    """The chart in each format. The user's own matplotlib settings neither apply nor change."""
    from matplotlib import font_manager, style
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    installed = {font.name for font in font_manager.fontManager.ttflist}
    fonts = ["sans-serif", *(name for name in FALLBACK_FONTS if name in installed)]
    own = {"font.family": fonts, "svg.hashsalt": chart.name}
    with style.context(["default", STYLE | own]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((chart.width, chart.height + synthetic * LINE), DPI, layout="constrained")
        chart.paint(figure)
        if synthetic:  # a figure travels without its page
            figure.suptitle("Synthetic data", x=0.99, ha="right", size=7, color=RED)
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)  # or each format would lay it out again
        files = {}
        for suffix, metadata in FORMATS.items():
            figure.savefig(file := io.BytesIO(), format=suffix, metadata=metadata)
            files[suffix] = file.getvalue()
        return files


def file_stem(text: str) -> str:
    """A chart's name that any file system, and LaTeX, can take."""
    return re.sub(r"\W+", "_", text.lower(), flags=re.ASCII).strip("_")


def wrapped(text: str, width: int, lines: int = 3) -> str:
    """A label of any length, made to fit."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(printable, width, max_lines=lines, placeholder="\N{HORIZONTAL ELLIPSIS}")


def height_of(labels: Sequence[str]) -> float:
    """The inches that these labels take, one under another."""
    return sum(LINE * (label.count("\n") + 1.15) for label in labels)


def add_legend(figure: Figure, entries: Mapping[str, Any], columns: int = 1) -> None:
    """Under the axes, where it hides nothing. `entries` has each label's line."""
    if entries:
        figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)


def as_percent(axes: Axes, which: str = "xy") -> None:
    for name in which:
        getattr(axes, f"{name}axis").set_major_formatter(lambda value, _: f"{round(100 * value, 6):g}%")


def plain_log(axes: Axes, which: str) -> None:
    """A logarithmic axis with plain numbers, as the usual powers of ten are formulas."""
    from matplotlib import ticker

    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_data_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())
