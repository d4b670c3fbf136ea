"""A page's tables on narrow paper and in LaTeX.

Both are read from the rendered HTML, so that neither can differ from the page. All user's text in it is
escaped, which leaves only the templates' own tags. A table may use colspan, and no rowspan.
"""

import re
import textwrap
from dataclasses import dataclass

from markupsafe import Markup, escape

_CELL = re.compile(r"<t([hd])\b([^>]*)>(.*?)</t[hd]>", re.DOTALL)
_ROW = re.compile(r"<tr\b.*?</tr>", re.DOTALL)
_LATEX = str.maketrans(
    {letter: rf"\{letter}" for letter in "&%$#_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*"}  # they would be options of the \\ before them
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': "''",
        "\N{EN DASH}": "--",
        "\N{MINUS SIGN}": "$-$",
        "\N{GREATER-THAN OR EQUAL TO}": r"$\geq$",
        "\N{BLACK DOWN-POINTING TRIANGLE}": r"$\downarrow$",
    }
)


@dataclass(frozen=True)
class Cell:
    text: str
    span: int
    left: bool


def fit_tables(page: str) -> str:
    """Gives each table its number of columns and each cell its heading, for `.fit` in style.css."""

    def fit(found: re.Match[str]) -> str:
        head, end, body = found[1].rpartition("</thead>")
        headings = _headings(head)

        def label(row: re.Match[str]) -> str:
            columns = iter(headings)

            def cell(own: re.Match[str]) -> str:
                heading, *_ = (next(columns, "") for _ in range(_span(own[2])))
                return f'<t{own[1]}{own[2]} data-label="{escape(heading)}">{own[3]}</t{own[1]}>'

            return _CELL.sub(cell, row[0])

        return f'<div class="fit" style="--columns: {len(headings)}">{head}{end}{_ROW.sub(label, body)}'

    return re.sub(r'<div class="fit">\s*(<table.*?</table>)', fit, page, flags=re.DOTALL)


def latex_tables(page: str, synthetic: bool) -> dict[str, str]:
    """Each table that begins <table data-name="NAME" aria-label="CAPTION">, by its name."""
    tables = re.findall(r'<table data-name="(\w+)" aria-label="([^"]*)"(.*?)</table>', page, re.DOTALL)
    note = " Synthetic data." if synthetic else ""
    return {name: _latex(name, f"{_text(caption)}.{note}", table) for name, caption, table in tables}


def _latex(name: str, caption: str, table: str) -> str:
    head, body = map(_rows, table.rpartition("</thead>")[::2])
    columns = "".join(("l" if own.left else "r") * own.span for own in max(body or head, key=len))
    title = rf"\caption{{{caption.translate(_LATEX)}}}\label{{tab:{name}}}"
    top = [r"\toprule", *(_latex_row(row, heading=True) for row in head), *([r"\midrule"] if head else [])]
    rows = [*map(_latex_row, body), r"\bottomrule"]
    if len(body) > 45 and len(columns) < 7:  # too long for a page; a wider one is shrunk anyway
        lines = [rf"{{\footnotesize\begin{{longtable}}{{{columns}}}", rf"{title} \\", *top, r"\endfirsthead"]
        lines += [*top, r"\endhead", *rows, r"\end{longtable}}"]
    else:
        shrunk = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        lines = [r"\begin{table}", r"\centering", title, shrunk, rf"\begin{{tabular}}{{{columns}}}"]
        lines += [*top, *rows, r"\end{tabular}}", r"\end{table}"]
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx,longtable}", *lines, ""])


def _latex_row(row: list[Cell], heading: bool = False) -> str:
    def cell(own: Cell) -> str:
        text, side = own.text.translate(_LATEX), "l" if own.left else "r"
        if own.span > 1:
            content = text if heading or len(row) > 1 else rf"\textbf{{{text}}}"
            return rf"\multicolumn{{{own.span}}}{{{'c' if heading else side}}}{{{content}}}"
        lines = textwrap.wrap(own.text, 14 if heading else 40, break_long_words=False)  # to keep it narrow
        stacked = r"\\".join(line.translate(_LATEX) for line in lines)
        return rf"\shortstack[{side}]{{{stacked}}}" if len(lines) > 1 else text

    return " & ".join(map(cell, row)) + r" \\"


def _rows(html: str) -> list[list[Cell]]:
    return [
        [
            Cell(_text(content), _span(attributes), bool(re.search("left|text", attributes)) or not index)
            for index, (_, attributes, content) in enumerate(_CELL.findall(row))
        ]
        for row in _ROW.findall(html)
    ]


def _headings(head: str) -> list[str]:
    """For each column, its headings from the top down."""
    rows = [[own.text for own in row for _ in range(own.span)] for row in _rows(head)]
    return [": ".join(filter(None, column)) for column in zip(*rows, strict=False)]


def _span(attributes: str) -> int:
    return int(found[1]) if (found := re.search(r'colspan="(\d+)"', attributes)) else 1


def _text(html: str) -> str:
    return Markup(html.replace("<br>", " ")).striptags()
