"""Reads data that has no scans: a table of features, or a table that labels masks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from distlesion.core.errors import UserError
from distlesion.core.mirror import absolute
from distlesion.core.words import some
from distlesion.data.manifest import SYNTHETIC_MARKER, Manifest
from distlesion.data.names import column_key
from distlesion.data.reading import layouts
from distlesion.data.reading.lookup import ImageIndex, imagined_files
from distlesion.data.reading.merge import merge
from distlesion.data.reading.rows import table_rows
from distlesion.data.reading.sources import find_labels, open_source
from distlesion.data.reading.tables import Table, is_table, read_tables
from distlesion.methods.oct.scans import read_number
from distlesion.methods.oct.settings import OctConfig
from distlesion.settings.sources import ReaderSettings

SYNTHETIC = "synthetic"  # the column of features.csv that marks synthetic scans


def holds_features(data: Sequence[str | Path], settings: ReaderSettings, oct: OctConfig) -> bool:
    """Whether the data is nothing but tables that have a column for each feature."""
    expected = layouts.expected_columns(settings)
    return bool(data) and all(
        path.is_file()
        and is_table(path.name)
        and any(all(map(t.find, oct.features)) for t in read_tables(path, expected, settings.encoding))
        for path in map(absolute, data)
    )


def row_ids(table: Table, id_column: str | None) -> list[str]:
    """Each row's id. If the table has no column of ids, rows are named by their number."""
    names = layouts.candidates(table, "id", ReaderSettings(id_column=id_column))
    ids = table.columns[names[0]] if names else [f"{table.path.stem} row {row}" for row in table.rows]
    if repeated := [image for image, count in Counter(ids).items() if count > 1 and image]:
        raise UserError(f"{table.name} has several rows for {some(repeated, 3)}; give each scan its own id.")
    return ids


def read_rows(data: Sequence[str | Path], settings: ReaderSettings) -> Manifest:
    """The labelled rows, as samples whose files need not exist."""
    sources = [open_source(path, settings) for path in dict.fromkeys(map(absolute, data))]
    layouts.check_columns([table for source in sources for table in source.tables], settings)
    rows, notes, doubts = [], [], []
    for source in sources:
        find_labels(source, settings)
        if not source.labels:
            missing = UserError(
                f"{source.path} has no table; give one with a diagnosis and patient for each scan."
            )
            unlabelled = (layouts.no_label_error(table, settings) for table in source.tables)
            raise [*source.unreadable.values(), *unlabelled, missing][0]
        for table, labels in source.labels.items():
            ids = row_ids(table, settings.id_column)
            column = next(iter(layouts.candidates(table, "id", settings)), "row number")
            index = ImageIndex(imagined_files(table.path, ids))
            found, note, own = table_rows(
                replace(table, columns=table.columns | {column: ids}), column, labels, index, settings
            )
            rows += [replace(row, origin=source.path) for row in found]
            notes += [note, *source.hidden_notes]
            doubts += own
    manifest = merge(rows, settings)
    manifest.notes[:0], manifest.doubts[:0] = notes, doubts
    homes = (source.path if source.folder else source.path.parent for source in sources)
    manifest.synthetic = any((home / SYNTHETIC_MARKER).is_file() for home in homes) or any(
        row.fields.get(SYNTHETIC, "").lower() == "true" for row in rows
    )
    return manifest


def feature_values(image: str, fields: Mapping[str, str], oct: OctConfig) -> list[float]:
    """One row's features. An empty cell is a missing value."""
    cells = {column_key(name): cell for name, cell in fields.items()}
    if cells.get("unit") in {"pixel", "micrometre"} - {oct.unit}:
        raise UserError(f"{image} is measured in {cells['unit']}s but oct.unit is {oct.unit}; use one unit.")
    return [read_number(cells.get(column_key(name), ""), f"The {name} of {image}") for name in oct.features]
