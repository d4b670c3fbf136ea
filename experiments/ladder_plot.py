"""Draws docs/ladder.png from the first table under "The ladder" in docs/results.md.

python experiments/ladder_plot.py
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

from distlesion.reporting.figures import BLUE, GREY, ORANGE, STYLE

DOCS = Path(__file__).parents[1] / "docs"
# A row's name, its minutes, and its score on HAM10000 with any interval. A ~ marks a time that was scaled.
ROW = re.compile(
    r"^\| (.+?) \| (~?)([\d.]+) \| \**([\d.]+)\**(?: \(([\d.]+) to ([\d.]+)\))? \|", re.MULTILINE
)


def main() -> None:
    table = (DOCS / "results.md").read_text().partition("| Way | Minutes |")[2].partition("\n\n")[0]
    plt.rcParams.update(STYLE)
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for name, scaled, *numbers in ROW.findall(table):
        minutes, score, *ends = (float(number) for number in numbers if number)
        colour = GREY if "0.4.0" in name else BLUE if name.startswith("`") else ORANGE
        axes.plot([minutes] * len(ends), ends, color=colour, alpha=0.35)
        axes.plot(
            minutes, score, "o", color=colour, markersize=5, markerfacecolor="white" if scaled else colour
        )
        label = name.replace("`", "").replace(", ", ",\n")
        away, side = (-5, "right") if colour == GREY else (5, "left")  # the grey point is close to another
        axes.annotate(label, (minutes, score), (away, 0), textcoords="offset points", ha=side, va="center")
    axes.set_xscale("log")
    axes.set_xticks(ticks := [10, 15, 20, 30, 45, 60], list(map(str, ticks)))
    axes.minorticks_off()
    axes.set(xlim=(8, 85), xlabel="Minutes on two cores", ylabel="Balanced accuracy on HAM10000")
    axes.grid(axis="y")
    figure.savefig(DOCS / "ladder.png", dpi=130)


if __name__ == "__main__":
    main()
