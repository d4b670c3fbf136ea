"""What one table, or one tree of class folders, says about each image."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from distlesion.core.errors import UserError
from distlesion.core.words import listed, some
from distlesion.data.discover import image_id
from distlesion.data.field_values import columns_of
from distlesion.data.names import column_key, fold
from distlesion.data.reading import layouts
from distlesion.data.reading.folders import Folder, folder_labels
from distlesion.data.reading.ids import group_ids
from distlesion.data.reading.lookup import ImageIndex
from distlesion.data.reading.tables import Table
from distlesion.settings.sources import ReaderSettings

_AS_GOOD = 0.9  # the share of the best column's matches that makes another its equal


@dataclass(slots=True)
class Row:
    image: str
    path: Path | None
    where: str  # for messages
    label: str | None  # empty where it is missing; None in a table that only adds fields
    fault: str = ""  # why it has no path or, if it has one, no label
    lesion: str | None = None
    patient: str | None = None
    split: str | None = None
    table_split: str | None = None  # what the table's name suggests
    folder_split: str | None = None  # what the image's folders suggest
    fields: dict[str, str] = field(default_factory=dict)
    origin: Path = Path()  # the table or folder within which its ids are unique
    cells: dict[str, str] = field(default_factory=dict)  # those that are no fields, if data.where is set
    inferred: bool = False  # an id was filled in from the row above


def id_column(
    table: Table, index: ImageIndex, settings: ReaderSettings, used: Iterable[str] | None = None
) -> str | None:
    """The column whose values name most of the images in `index`. Its name only settles doubts.

    `used`, the id columns of other tables, is given for a table without labels. The numbers in such a table
    may be patients', so they need one of those names.
    """
    beside, possible = table.home, min(len(table.rows), len(index.images))
    if chosen := table.find(settings.id_column):
        return chosen[0] if index.count(table.columns[chosen[0]], beside) else None
    usual = list(dict.fromkeys(layouts.candidates(table, "id", settings) + table.find(*(used or ()))))
    roles = {name for role in layouts.COLUMNS for name in layouts.candidates(table, role, settings)}
    words: dict[str, int] = {}
    numbers: dict[str, int] = {}
    for name in dict.fromkeys([*usual, *table.columns]):
        found = index.naming(table.columns[name], beside)
        if len(found) <= (0 if name in usual else possible / 2):
            continue
        if not "".join(found).isdigit():
            if name in usual and len(found) >= _AS_GOOD * possible:
                return name
            words[name] = len(found)
        elif (used is None or _is_sure(name, usual)) and _may_number_files(
            table, name, usual, len(found), index
        ):
            numbers[name] = len(found)
    # Numbered files fit ages and the numbers of patients too, so words are the better evidence.
    if not (counts := words or numbers):
        return None
    share = _AS_GOOD if words else 0.5
    best = [name for name in counts if counts[name] >= share * max(counts.values())]
    if named := [name for name in best if name in usual and column_key(name) != "id"]:
        return named[0]
    best = [name for name in best if counts[name] >= _AS_GOOD * max(counts.values())]
    best = [name for name in best if not layouts.is_counter(table.columns[name], gaps=True)] or best
    best = [name for name in best if name in usual] or [name for name in best if name not in roles] or best
    if len(best) > 1 and used is None and len({tuple(table.columns[name]) for name in best}) > 1:
        raise UserError(
            f"Several columns of {table.name} name images ({some(best)}); choose one with data.id_column."
        )
    return best[0]


def _is_sure(name: str, usual: list[str]) -> bool:
    return name == next(iter(usual), None) and column_key(name) != "id"


def _may_number_files(table: Table, name: str, usual: list[str], matches: int, index: ImageIndex) -> bool:
    """Whether a column of numbers can be the files' names, and does not merely happen to fit them."""
    cells, files = table.columns[name], layouts.file_columns(table)
    if (name in usual and column_key(name) != "id") or name in files:
        return True
    if files or columns_of("age", [name]):
        return False
    if layouts.is_counter(cells):
        return usual == [name] and matches == min(len(cells), len(index.images))
    if name not in usual and layouts.is_counter(cells, gaps=True) and matches < len(index.images):
        return False  # the files do not have its gaps
    if layouts.is_index(name) and not table.headerless:
        return False
    return name in usual or len(set(cells)) >= _AS_GOOD * len(cells)


def table_rows(
    table: Table, ids: str, labels: list[str], index: ImageIndex, settings: ReaderSettings
) -> tuple[list[Row], str, list[str]]:
    """A table's rows with their files, a note on the columns used, and warnings. `labels` may be empty."""
    lesion, patient = (layouts.group_column(table, role, labels, settings) for role in ("lesion", "patient"))
    split = layouts.split_column(table, settings)
    guessed = None
    if settings.infer_ids and not (patient or settings.patient_level or settings.name_pattern):
        patient = guessed = layouts.other_patient_column(table, [ids, lesion, split, *labels])
    classes, remarks = layouts.read_labels(table, labels, settings) if labels else ([], [])
    constant = [table.columns[name] for name in (*columns_of("sex", table.columns), split) if name]
    lesions, of_lesions = group_ids(table, lesion, [*constant, *filter(None, [classes])], settings.infer_ids)
    patients, of_patients = group_ids(table, patient, constant, settings.infer_ids)
    doubts = list(filter(None, [of_lesions, of_patients]))
    if patient and (unknown := patients.count(None)):
        doubts.append(
            f"{unknown:,} of {len(patients):,} rows of {table.name} have no {patient}, so their patients may "
            "be on both sides of the split; fill in those that are known."
        )
    splits = layouts.read_splits(table, split if settings.keep_split else None)
    others = {
        re.sub(r"\s+", "_", fold(name)): cells
        for name, cells in table.columns.items()
        if name == guessed or not (name in (ids, lesion, patient, split, *labels) or layouts.is_index(name))
    }
    asked = {name: table.columns[name] for name in (ids, split, *labels) if name and settings.where}
    written = list(zip(table.cells(lesion), table.cells(None if guessed else patient), strict=True))
    suggested = table.split
    no_label = "has no label"
    if len(labels) > 1:
        no_label = (
            "does not mark exactly one class "
            f"('data.label_map={{{layouts.UNMARKED}: NAME}}' makes a class of the rows with no mark)"
        )
    rows = [
        Row(
            image=image,
            path=None,
            where=f"row {table.rows[n]} of {table.name}",
            label=classes[n] if labels else None,
            fault=no_label,
            lesion=lesions[n],
            patient=patients[n],
            split=splits[n],
            table_split=suggested,
            fields={name: cells[n] for name, cells in others.items() if cells[n]},
            cells={name: cells[n] for name, cells in asked.items()},
            inferred=(lesions[n] or written[n][0], patients[n] or written[n][1]) != written[n],
        )
        for n, image in enumerate(table.columns[ids])
    ]
    for row in rows if settings.where else ():
        row.cells |= {name: id or "" for name, id in ((lesion, row.lesion), (patient, row.patient)) if name}
        if split:
            row.cells["split"] = row.cells[split]
    hints = [(row.patient, row.lesion, row.split or suggested, row.label) for row in rows]
    for row, found in zip(rows, index.find(table.columns[ids], table.home, hints), strict=True):
        if len(found) == 1:
            row.path = found[0]
        elif found:
            row.fault = f"fits {len(found):,} files, such as {found[0]} and {found[1]}"
        else:
            row.fault = "has no image file" if row.image else "names no image"
    roles = {"image": ids, "label": ", ".join(labels), "lesion": lesion, "patient": patient, "split": split}
    used = [f"{role} from {name}" for role, name in roles.items() if name]
    for key in dict.fromkeys(table.joined.values()):
        used.append(f"{listed([own.name for own, by in table.joined.items() if by == key])} joined by {key}")
    if table.code_page:
        texts = (text for name, cells in table.columns.items() for text in (*cells, name))
        if example := next((text for text in texts if not text.isascii()), None):
            remarks.append(f"read as {table.code_page} (if '{example[:40]}' is garbled, set data.encoding)")
    size = f"{len(rows):,} rows{' and no header' if table.headerless else ''}"
    return rows, f"{table.location}: {size}; {'; '.join(used + remarks)}.", doubts


def folder_rows(folder: Folder, settings: ReaderSettings) -> tuple[list[Row], str]:
    """A row for each image in class folders, and a note."""
    labels = folder_labels(folder, settings)
    rows = []
    for path, levels in folder.images.items():
        label, patient = labels[levels]
        rows.append(Row(image_id(path), path, str(path), label, "is in no class folder", patient=patient))
    roles = "label and patient" if any(row.patient for row in rows) else "label"
    return rows, f"{folder.root}: {len(rows):,} images; {roles} from the folders' names."
