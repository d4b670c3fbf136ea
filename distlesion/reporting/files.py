"""Writes a report: its page, each chart in `figures`, and the charts' numbers and the tables in `tables`."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from markupsafe import Markup

from distlesion.core.files import atomic, write_text
from distlesion.reporting import figures
from distlesion.reporting.page_tables import latex_tables
from distlesion.reporting.tables import write_tables

_FIGURE = Markup(
    '<figure class="chart" style="--width: {width:.1f}rem">{svg}<figcaption>{caption} '
    '<span class="files">{links}</span></figcaption></figure>'
)


def write_report(page: Path, render: Callable[[dict[str, Any]], str], values: Mapping[str, Any]) -> None:
    """`render` fills in a template from the values, in which {{ figure(chart) }} shows and saves a `Chart`.

        write_report(out / "report.html", partial(render_page, "x.html"), {"synthetic": False, "roc": chart})

    A table becomes tables/NAME.tex if it begins <table data-name="NAME" aria-label="CAPTION">.
    """
    folder, synthetic = page.parent, values["synthetic"]

    def figure(chart: figures.Chart | None) -> str:
        if chart is None:
            return ""
        drawn = figures.draw(chart, synthetic)
        for suffix, content in drawn.items():
            with atomic(folder / "figures" / f"{chart.name}.{suffix}") as partial:
                partial.write_bytes(content)
        write_tables(folder / "tables", {chart.name: map(dict, chart.rows)}, synthetic)
        files = {own: f"figures/{chart.name}.{own}" for own in drawn} | {"csv": f"tables/{chart.name}.csv"}
        links = Markup(" ").join(Markup('<a href="{}">{}</a>').format(files[n], n.upper()) for n in files)
        svg = _inline(drawn["svg"].decode(), chart.caption)
        return _FIGURE.format(width=7.5 * chart.width, svg=svg, caption=chart.caption, links=links)

    html = render({**values, "figure": figure})
    for name, text in latex_tables(html, synthetic).items():
        write_text(folder / "tables" / f"{name}.tex", text)
    earlier = page.read_bytes().decode(errors="replace") if page.is_file() else ""
    for stale in _files_of(earlier) - _files_of(html):
        (folder / stale).unlink(missing_ok=True)
    write_text(page, html)


def _inline(svg: str, label: str) -> Markup:
    """Without the file's prologue, and without the ids that every chart has."""
    body = re.sub(r'<g id="[^"]*"', "<g", svg.partition("<svg")[2])
    return Markup('<svg role="img" aria-label="{}"').format(label) + Markup(body)


def _files_of(html: str) -> set[str]:
    """The files that were written with a page. Any others in those folders are the user's."""
    linked = re.findall(r'<a href="((?:figures|tables)/\w+\.\w+)">', html)
    return {*linked, *(f"tables/{name}.tex" for name in re.findall(r'<table data-name="(\w+)"', html))}
