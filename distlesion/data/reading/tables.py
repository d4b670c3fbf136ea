"""Read CSV, TSV, Excel and Parquet files, as people save them, into columns of tidy text."""

import codecs
import csv
import io
import json
import re
import subprocess
import sys
from collections.abc import Set
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from distlesion.core.errors import UserError
from distlesion.core.files import unshielded
from distlesion.data.discover import is_image
from distlesion.data.in_memory import FRAME
from distlesion.data.names import column_key, shape, split_in, without_split
from distlesion.data.published import PUBLIC_ID
from distlesion.data.reading import workbooks

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# What the name of a list such as train_ids.txt has besides its split.
_LIST = re.compile(r"([\W\d_]|list|file|image|name|id|row|indexe?|indices|idx|set|split|s)*")
_HEADER_WITHIN = 30  # rows
_DASHES = ("-", "\u2013", "\u2014", "\u2212")
_EMPTY = {"na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", ".", *_DASHES}
_EMPTY |= {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
# Three digits after the mark may be thousands, so such numbers stay as they are.
_DECIMAL = re.compile(r"(-?\d+)[.,](\d{1,2}|\d{4,})")

Grid = list[list[str]]


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    sheet: str | None  # None unless the workbook has several
    columns: dict[str, list[str]]  # a column without a header is called "column N"
    rows: list[int]  # each row's number, as a spreadsheet shows it
    headerless: bool = False
    hidden: bool = False  # a sheet that the workbook hides
    code_page: str | None = None  # of a text file that is not Unicode
    joined: dict["Table", str] = field(default_factory=dict)  # tables that added columns, and by which key

    @property
    def name(self) -> str:
        return self.path.name + (f" (sheet {self.sheet})" if self.sheet else "")

    @property
    def location(self) -> str:
        return str(self.path.parent / self.name)

    @property
    def home(self) -> Path:
        """Where the relative paths in its cells start."""
        return Path() if self.path.name == FRAME else self.path.parent

    @property
    def split(self) -> str | None:
        """The split that its name suggests."""
        return split_in(self.sheet or "") or split_in(self.path.stem)

    def cells(self, column: str | None) -> list[str]:
        """A column's cells. With no column, they are all empty."""
        return self.columns[column] if column else [""] * len(self.rows)

    def find(self, *names: str | None) -> list[str]:
        """The columns that have these names, in the order asked for, however they are spelled."""
        headers = {column_key(header): header for header in self.columns}
        return [headers[column_key(name)] for name in names if name and column_key(name) in headers]


def is_table(name: str) -> bool:
    """Whether a file in a data folder is worth opening as a table."""
    path = Path(name.lower())
    if path.suffix in ("", ".txt"):
        is_list = path.suffix and split_in(path.stem) and _LIST.fullmatch(without_split(path.stem))
        return name == FRAME or bool(
            is_list or re.search("metadata|label|truth|diagnos|patient|lesion", path.stem)
        )
    return path.suffix in (".csv", ".tsv", ".tab", ".parquet", *_WORKBOOKS)


def tidy(cell: str) -> str:
    """Remove stray spaces. `NA` and the like become empty, `45,5` becomes `45.5`, and `45.0` becomes `45`."""
    cell = " ".join(cell.replace("\u200b", "").replace("\ufeff", "").rstrip("\0 ").split())
    if number := _DECIMAL.fullmatch(cell):
        return f"{number[1]}.{number[2]}" if number[2].strip("0") else number[1]
    return "" if cell.lower() in _EMPTY else cell


def read_tables(path: Path, expected: Set[str], encoding: str = "cp1252") -> list[Table]:
    """The table in a file, or one for each sheet. Its header is the row with most `expected` column keys."""
    hidden: list[str] = []
    code_page = None
    try:
        if path.suffix.lower() in _WORKBOOKS:
            grids, hidden = _sheets(path)
        elif path.suffix.lower() == ".parquet":
            grids = {"": _parquet(path)}
        else:
            text, code_page = _decoded(path, encoding)
            grids = {"": _delimited(path, text, expected)}
    except OSError as error:
        raise UserError(f"Cannot read {path} ({error.strerror or error}); check the file.") from error
    grids = {sheet: grid for sheet, grid in grids.items() if any(map(any, grid))}
    named = len(grids) > 1 or hidden
    return [
        replace(
            _table(path, sheet if named else None, grid, expected),
            hidden=sheet in hidden,
            code_page=code_page,
        )
        for sheet, grid in grids.items()
    ]


def _decoded(path: Path, encoding: str) -> tuple[str, str | None]:
    """The text and any code page. A short table cannot tell those apart, so only one is offered."""
    from charset_normalizer import from_bytes

    try:
        offered = ["utf_8", "utf_16", codecs.lookup(encoding).name]
    except LookupError as error:
        raise UserError(f"data.encoding={encoding} is no encoding; use one such as cp1252.") from error
    matches = from_bytes(path.read_bytes(), cp_isolation=offered, threshold=10, preemptive_behaviour=False)
    # The library's ranking may put a code page above valid UTF-8 that has signs such as € or °.
    text = min(matches, key=lambda match: ("\0" in str(match)[:4], match.encoding != "utf_8"), default=None)
    if text is None:
        raise UserError(
            f"{path} is not UTF-8, UTF-16 or {encoding} text; save it as CSV UTF-8, or set data.encoding."
        )
    return str(text), None if text.encoding.startswith("utf") else encoding


def _delimited(path: Path, text: str, expected: Set[str]) -> Grid:
    # csv.Sniffer takes the commas of "a;1,0;0,0" for separators, so the header's names decide instead.
    def fit(separator: str) -> tuple[int, bool, int]:
        lines = list(filter(None, csv.reader(head, delimiter=separator, skipinitialspace=True)))
        known, words = max((_header_score(row, expected) for row in lines), default=(0, 0))
        return known, all(len(row) > 1 for row in lines), words

    text = text.replace("\r\n", "\n").replace("\r", "\n")
    head = [line[:10_000] for line in islice(io.StringIO(text), _HEADER_WITHIN)]
    separator = max(",;\t|", key=fit)
    if path.suffix.lower() == ".txt" and not any(separator in line for line in head) and fit(" ")[1]:
        separator = " "
    grid: Grid = []
    try:
        for row in csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True):
            grid.append(row)
    except csv.Error as error:
        raise UserError(f"Row {len(grid) + 1} of {path} is broken ({error}); check its quotes.") from error
    return grid


def _sheets(path: Path) -> tuple[dict[str, Grid], list[str]]:
    command = [sys.executable, "-P", workbooks.__file__, path.suffix.lower()]
    with path.open("rb") as file:
        done = subprocess.run(command, stdin=file, capture_output=True, check=False)
    if b"memory allocation" in done.stderr or b"MemoryError" in done.stderr:
        raise UserError(f"{path} {workbooks.too_large()}")
    if done.returncode:
        raise UserError(f"{path} cannot be read as a workbook; save it again as .xlsx.")
    if isinstance(sheets := json.loads(done.stdout), str):
        raise UserError(f"{path} {sheets}")
    return sheets[0], sheets[1]


def _parquet(path: Path) -> Grid:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as opened, pq.ParquetFile(opened) as file:
            bulky = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary)
            names = [field.name for field in file.schema_arrow if not any(test(field.type) for test in bulky)]
            columns = file.read(names).to_pydict()
    except pa.ArrowException as error:
        raise UserError(f"Cannot read {path} as Parquet ({error}); save it again.") from error
    rows = zip(*columns.values(), strict=True)
    return [list(columns), *(["" if cell is None else str(cell) for cell in row] for row in rows)]


def _header_score(row: list[str], expected: Set[str]) -> tuple[int, int]:
    """How much a row looks like a header: its number of known names, and then of words."""
    keys = {column_key(cell) for cell in row}
    return len(keys & expected), sum(key[:1].isalpha() for key in keys)


def _header_row(head: Grid, expected: Set[str]) -> tuple[int, bool]:
    """The header's row, or the first row of a table that has none, and whether it is a header."""
    naming = [n for n, row in enumerate(head) if any(map(_names_image, row))]
    scores = {n: _header_score(row, expected) for n, row in enumerate(head) if n not in naming}
    end = min(naming, default=len(head))
    # Below the first image, one known name is more likely a label such as "lesion".
    scores = {n: score for n, score in scores.items() if n < end or score[0] > 1}
    top = max(scores, key=scores.__getitem__, default=0)
    if scores and scores[top][0]:
        return top, True
    widths = [sum(map(bool, row)) for row in head]
    first = next(n for n, width in enumerate(widths) if width >= min(2, max(widths)))
    if first >= end:
        return end, False
    if _is_like_the_rest(head[first], head[first + 1 :]):
        return first, False
    return top, True


def _names_image(cell: str) -> bool:
    return (is_image(cell) and len(cell.split()) < 3) or bool(PUBLIC_ID.fullmatch(cell))


def _is_like_the_rest(row: list[str], rest: Grid) -> bool:
    """Whether a row has numbers, or numbered ids, in just those columns in which the rest have them."""
    if row == list(map(str, range(len(row)))) and len(row) > 1:  # pandas' names for unnamed columns
        return False
    below = [{shape(own[n]) for own in rest if n < len(own) and own[n]} for n in range(len(row))]
    numbered = [n for n, shapes in enumerate(below) if shapes and all("0" in own for own in shapes)]
    return any(row[n] for n in numbered) and all(shape(row[n]) in below[n] | {""} for n in numbered)


def _tidied(grid: Grid) -> Grid:
    """A dash is an empty cell, except in a column of signs."""
    tidied = {cell: tidy(unshielded(cell)) for cell in {cell for row in grid for cell in row}}
    rows = [[tidied[cell] for cell in row] for row in grid]
    if "+" in tidied.values():
        signed = {n for row in rows for n, cell in enumerate(row) if cell == "+"}
        for row, raw in zip(rows, grid, strict=True):
            for n in signed:
                if n < len(raw) and raw[n].strip() in _DASHES:
                    row[n] = "-"
    return rows


def _table(path: Path, sheet: str | None, grid: Grid, expected: Set[str]) -> Table:
    grid = _tidied(grid)
    is_frame = path.name == FRAME  # its header is certain, and its rows count from 0
    top, has_header = (0, True) if is_frame else _header_row(grid[:_HEADER_WITHIN], expected)
    header = grid[top] if has_header else [""] * max(map(len, grid[top : top + _HEADER_WITHIN]))
    start = top + has_header
    numbered = enumerate(grid[start:], 0 if is_frame else start + 1)
    body = {number: row for number, row in numbered if any(row) and row != header}
    if all(row[0] == str(n) and any(row[len(header) :]) for n, row in enumerate(body.values(), 1)):
        header.insert(0, "")  # R gives its row numbers no header cell
    if sum(max(len(header) - len(row), 0) for row in body.values()) > workbooks.MAX_CELLS:
        raise UserError(
            f"The header of {path} has {len(header):,} cells, far more than its rows; "
            "delete any stray cell far from the table."
        )
    for number, row in body.items():
        if any(row[len(header) :]):
            raise UserError(
                f"Row {number} of {path} has more cells than its header; "
                "put quotes around cells that contain the separator."
            )
        row += [""] * (len(header) - len(row))
    return Table(
        path, sheet, _columns(path, header, list(body.values()), expected), list(body), not has_header
    )


def _columns(path: Path, header: list[str], rows: Grid, expected: Set[str]) -> dict[str, list[str]]:
    """The cells by column. A repeated column is dropped, and a repeated name gets its column's number."""
    columns: dict[str, list[str]] = {}
    seen: dict[str, list[str]] = {}
    for position, name in enumerate(header):
        cells, key = [row[position] for row in rows], column_key(name)
        if key in expected and seen.get(key, cells) != cells:
            raise UserError(f"{path} has two different columns called {name}; rename one.")
        if key and key not in seen:
            seen[key] = columns[name] = cells
        elif any(cells) and seen.get(key) != cells:
            columns[f"{name} column {position + 1}".strip()] = cells
    return columns
