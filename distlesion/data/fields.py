"""The patient fields that a model may see: from the training data, or from a table given to `predict`."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from distlesion.core.errors import UserError, nearest
from distlesion.core.mirror import absolute
from distlesion.core.words import some
from distlesion.data.field_values import USUAL_COLUMNS, columns_of, pick, unusable
from distlesion.data.giveaways import Giveaway, find_giveaways, is_id_field
from distlesion.data.manifest import Sample
from distlesion.data.names import column_key
from distlesion.data.reading import layouts
from distlesion.data.reading.lookup import ImageIndex
from distlesion.data.reading.rows import Row, id_column, table_rows
from distlesion.data.reading.sources import named_tables
from distlesion.data.reading.where import matching
from distlesion.settings.sources import TableSettings

# Columns that are filled in after the diagnosis. In a small table the audit may not notice them.
_AFTER_DIAGNOSIS = re.compile(
    r"dx(type)?|diagnosis(\d|confirmtype|full)?|(benign)?malignant|melanocytic|concomitantbiopsy|biopsed"
    r"|iddx(\d|full)|mel(mitoticindex|thickmm)|invasionthicknessinterval|histologicaldiagnosis"
)


def patient_fields(
    samples: Sequence[Sample], names: Sequence[str], giveaways: Iterable[Giveaway]
) -> dict[str, dict[str, str]]:
    """Each image's named fields, by image id. Ids, and fields that reveal the label, are refused."""
    available = {column for sample in samples for column in sample.fields}
    columns = {name: columns_of(name, available) for name in names}
    fields = {sample.image: pick(sample.fields, columns) for sample in samples}
    telling = {giveaway.field: giveaway.example for giveaway in giveaways}
    for name in columns:
        key, values = column_key(name), [row[name] for row in fields.values() if name in row]
        examples = [telling[column] for column in columns[name] if column in telling]
        if examples and key in USUAL_COLUMNS:
            examples = _still_telling(name, samples, fields)
        if examples or _AFTER_DIAGNOSIS.fullmatch(key) or key in layouts.usual_keys("label"):
            why = examples[0] if examples else "it comes with the diagnosis"
            raise UserError(
                f"metadata.fields names {name}, which gives the label away ({why}); leave it out."
            )
        if key in USUAL_COLUMNS:
            continue
        if is_id_field(name) or key in layouts.usual_keys("id", "lesion", "patient") or _is_free_text(values):
            raise UserError(f"metadata.fields names {name}, which is an id or free text; leave it out.")
        if not values:
            others = sorted({*available, *USUAL_COLUMNS} - {*columns[name]})
            raise UserError(f"metadata.fields names {name}, which no image has; {nearest(name, others)}")
    return fields


def absent_fields(rows: Iterable[Mapping[str, str]], names: Sequence[str]) -> list[str]:
    """The names that no row has a value for."""
    present = {name for row in rows for name in row}
    return [name for name in names if name not in present]


def _is_free_text(values: list[str]) -> bool:
    words = [value for value in values if not re.fullmatch(r"[-+.\de]+", value)]
    return len(set(words)) > max(50, len(values) / 4)


def _still_telling(name: str, samples: Sequence[Sample], fields: dict[str, dict[str, str]]) -> list[str]:
    """Check the combined field: in merged data, one of its columns may reveal only the source."""
    joined = [replace(sample, fields=fields[sample.image]) for sample in samples]
    groups = [sample.patient or sample.lesion or sample.image for sample in samples]
    return [giveaway.example for giveaway in find_giveaways(joined, groups) if giveaway.field == name]


def read_fields(
    table: Path, files: Sequence[Path], names: Sequence[str] | None, settings: TableSettings
) -> tuple[list[dict[str, str]], list[str]]:
    """Each file's named fields (all its cells if `names` is None), and notes for the user."""
    table, files = absolute(table), [absolute(file) for file in files]
    rows, headers = rows_about(files, table, settings)
    available = {column for row in rows for column in row.fields}
    columns = {name: columns_of(name, available) for name in names or ()}
    found: dict[Path | None, dict[str, str]] = {}
    first: dict[tuple[Path | None, str], Row] = {}
    for row in rows:
        known = found.setdefault(row.path, {})
        for name, value in (row.fields if names is None else pick(row.fields, columns)).items():
            earlier = first.setdefault((row.path, name), row)
            if known.setdefault(name, value) != value:
                raise UserError(
                    f"The {name} of {row.image} is {known[name]} in {earlier.where} but {value} in "
                    f"{row.where}; keep one row for each image."
                )
    fields = [dict(found.get(file, {})) for file in files]
    absent = absent_fields(fields, names or ())
    if names and len(absent) == len(names):
        raise UserError(
            f"{table.name} gives these images none of the model's fields ({', '.join(names)}); "
            f"its columns are {some(headers, 12)}. Add or rename a column, or leave --metadata out."
        )
    notes = [f"{table.name} gives no image its {' or '.join(absent)}."] if absent else []
    if odd := [f"{cell} in {row.where}" for row in rows for cell in unusable(row.fields, columns)]:
        notes.append(f"These are no possible ages, and count as missing: {some(odd, 3)}.")
    if unlisted := [file.name for file in files if file not in found]:
        notes.append(
            f"No row of {table.name} is about {len(unlisted):,} of {len(files):,} images: {some(unlisted)}."
        )
    return fields, notes


def wanted_files(table: Path | None, files: list[Path], settings: TableSettings) -> tuple[list[Path], str]:
    """The files whose rows have the values in data.where, and a note."""
    if not table:
        raise UserError("data.where chooses images by their rows; give the table as --metadata.")
    rows, _ = rows_about(files, absolute(table), settings)
    cells = [*((row.path, row.fields | row.cells) for row in rows), *((file, {}) for file in files)]
    kept, note = matching(cells, settings.where)
    return [file for file in files if file in kept], note


def rows_about(files: list[Path], path: Path, given: TableSettings) -> tuple[list[Row], list[str]]:
    """The rows that name exactly one of the files, and the table's headers."""
    settings = given.for_reader(keep_split=False, infer_ids=False)
    tables = named_tables(path, settings)
    layouts.check_columns(tables, settings)
    root = Path(os.path.commonpath([file.parent for file in files]))
    index = ImageIndex({file: file.parent.relative_to(root).parts for file in files})
    rows = []
    for table in tables:
        if ids := id_column(table, index, settings):
            found, *_ = table_rows(table, ids, [], index, settings)
            rows += [row for row in found if row.path in index.images]
    headers = list(dict.fromkeys(header for table in tables for header in table.columns))
    if not rows:
        raise UserError(
            f"No row of {path.name} names one of the images (such as {files[0].name}); give their table, "
            f"or set data.id_column to one of {some(headers, 12)}."
        )
    by_name = {row.path.name.casefold(): row for row in rows if row.path}
    copies = [copy for copy in index.copies if copy.name.casefold() in by_name]
    return rows + [replace(by_name[copy.name.casefold()], path=copy) for copy in copies], headers
