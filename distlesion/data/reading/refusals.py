"""Why a source's images and labels cannot be matched, and the checks that keep them from being guessed."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from distlesion.core.errors import UserError
from distlesion.core.words import some, tally
from distlesion.data.diagnoses import is_diagnosis
from distlesion.data.giveaways import is_id_field
from distlesion.data.in_memory import FRAME
from distlesion.data.names import as_text, fold, id_key
from distlesion.data.published import PUBLIC_ID
from distlesion.data.reading import layouts
from distlesion.data.reading.folders import Folder, Levels, class_levels
from distlesion.data.reading.ids import rounded
from distlesion.data.reading.rows import Row
from distlesion.data.reading.sources import Source, names_diagnoses
from distlesion.data.reading.tables import Table
from distlesion.data.reading.unread import describing, remedies
from distlesion.settings.sources import ReaderSettings


def not_utf8(unmatched: Iterable[Path]) -> str | None:
    """A note if some file's name is not UTF-8. Its encoding is unknown, so no table can match its accents."""
    name = next((as_text(path.name) for path in unmatched if as_text(path.name) != path.name), None)
    return name and f"Some files' names are not UTF-8, such as {name}; rename them, or list them spelt so."


def _with_unread(message: str, source: Source, folders: Iterable[Folder | None]) -> UserError:
    """The refusal, followed by what was passed over and may hold what is missing."""
    homes = list(dict.fromkeys(filter(None, folders)))
    faults = [fault for home in homes for fault in home.faults[:3]]
    others = remedies(file for home in homes for file in home.others)
    return UserError(" ".join([message, *faults, *source.hidden_notes, *others]))


def no_images(source: Source, searched: list[Folder], settings: ReaderSettings) -> UserError:
    table = next(iter(source.labels))
    where = some([str(folder.root) for folder in dict.fromkeys(searched)])
    cut = (rounded(table, name) for name in layouts.candidates(table, "id", settings))
    if not (images := [path for folder in searched for path in folder.images]):
        classes = tally(filter(None, layouts.read_labels(table, source.labels[table], settings)[0]))
        message = (
            f"{table.name} labels {classes}, but {where} has no images; set data.images to their folder."
        )
        if table.path.name == FRAME:
            message = f"No row of the DataFrame has the path of an image in or from {Path.cwd()}; "
            message += "set data.images to their folder."
        elif table.path.suffix.lower() == ".parquet":
            message += " Pictures inside a Parquet file are not read; save them as files."
    elif cause := not_utf8(images) or next(filter(None, cut), None):
        message = f"No row of {table.name} names an image in {where}. {cause}"
    elif cause := _repeated_key(table, source):
        message = cause
    elif column := _names_folders(table, images):
        message = (
            f"The {column} of {table.name} names folders, and no table lists their images; "
            f"add one with the columns image and {column}."
        )
    else:
        message = (
            f"No row of {table.name} names an image in {where} (such as {images[0].name}); set data.images "
            f"to their folder, or data.id_column to one of {some(list(table.columns), 12)}."
        )
        if counters := [name for name, cells in table.columns.items() if layouts.is_counter(cells)]:
            message += f" {counters[0]} only counts the rows, so it is not used unless you name it."
    return _with_unread(message, source, searched)


def _repeated_key(table: Table, source: Source) -> str | None:
    """Why a table about lesions or patients could not be joined to the one that lists the images."""
    for other in source.tables:
        for name in filter(is_id_field, table.find(*other.columns) if other not in source.labels else ()):
            if twice := [id for id, count in Counter(table.columns[name]).items() if id and count > 1]:
                return (
                    f"{table.name} has several rows for the {name} {some(twice, 3)}, "
                    f"so it cannot be joined to {other.name}; keep one row for each."
                )
    return None


def _names_folders(table: Table, images: list[Path]) -> str | None:
    folders = {id_key(path.parent.name) for path in images}
    keys = {name: set(map(id_key, cells)) for name, cells in table.columns.items()}
    unique = (name for name, own in keys.items() if len(own) == len(table.rows))
    return next((name for name in unique if len(keys[name] & folders) > len(folders) / 2 > 0.5), None)


def no_labels(source: Source, settings: ReaderSettings) -> UserError:
    folder = source.folder
    if source.tables and not (folder and source.unreadable):
        likeliest = max(source.tables, key=lambda table: bool(layouts.possible_labels(table, settings)))
        message = str(layouts.no_label_error(likeliest, settings))
    elif source.unreadable:
        message = str(next(iter(source.unreadable.values())))
    elif folder and folder.images:
        message = (
            f"Nothing labels the images in {source.path}; give their table as data too, "
            "or sort them into one folder per class."
        )
    elif folder and folder.masks:
        message = (
            f"By their names or folders, all images in {source.path} are masks, "
            f"such as {folder.masks[0]}; give the folder of the photographs."
        )
    else:
        message = f"{source.path} holds no images or tables that can be read; give the folder that does."
    return _with_unread(message, source, [folder])


def check_class_folders(
    source: Source, folder: Folder, tables: dict[Table, list[Row]], settings: ReaderSettings
) -> None:
    """Refuse to take folders for classes if they are named after ids, or if other files may be the labels."""
    named = class_levels(folder)
    levels = {path: named[own] for path, own in folder.images.items()}
    level = (settings.class_level or 1) - 1
    names = {path: id_key(own[level]) for path, own in levels.items() if len(own) > level}
    if not settings.class_level:
        _check_no_rival(source, folder, levels, tables, settings)
    if settings.class_level or max(map(len, named.values())) == 1:
        _check_not_ids(folder, names, [row for rows in tables.values() for row in rows])


def _check_no_rival(
    source: Source,
    folder: Folder,
    levels: dict[Path, Levels],
    tables: dict[Table, list[Row]],
    settings: ReaderSettings,
) -> None:
    sure = names_diagnoses(folder)
    remedy = (
        f"If the folders ({some(sorted({own[0] for own in levels.values() if own}), 3)}) are the classes, "
    )
    remedy += "set data.class_level=1."
    for table, rows in tables.items():
        # A column that repeats the folders' names says nothing new.
        pairs = {
            name: {
                (levels[row.path], table.columns[name][n]) for n, row in enumerate(rows) if row.path in levels
            }
            for name in layouts.possible_labels(table, settings)
        }
        rivals = [name for name, own in pairs.items() if not _is_one_to_one(own)]
        if any(table.headerless or not sure or _are_other_diagnoses(pairs[name]) for name in rivals):
            raise UserError(f"{layouts.no_label_error(table, settings)} {remedy}")
    if sure:
        return
    for table in source.tables:  # its ids fit no file for certain, but it is long enough to be about them
        if (
            table not in tables
            and len(table.rows) > len(levels) / 2
            and layouts.possible_labels(table, settings)
        ):
            raise UserError(f"{layouts.no_label_error(table, settings)} {remedy}")
    if source.unreadable:
        raise UserError(f"{next(iter(source.unreadable.values()))} {remedy}")
    if files := describing(folder.others, folder.images):
        how = " ".join(remedies(files)) or "Save the labels as one CSV table."
        raise UserError(f"{files[0].name} names the images, so it may label them. {how} {remedy}")
    if source.hidden and not tables:
        raise UserError(f"{source.hidden_notes[0]} {remedy}")


def _is_one_to_one(pairs: set[tuple[Levels, str]]) -> bool:
    levels = [
        {(own[n : n + 1], cell) for own, cell in pairs}
        for n in range(max((len(own) for own, _ in pairs), default=0))
    ]
    return any(len(own) == len(dict(own)) == len({cell for _, cell in own}) for own in levels)


def _are_other_diagnoses(pairs: set[tuple[Levels, str]]) -> bool:
    """Whether the cells are diagnoses, and neither finer nor coarser than the folders."""
    pairs = {(own, fold(cell)) for own, cell in pairs if is_diagnosis(cell)}
    return len(pairs) > max(len(dict(pairs)), len({cell for _, cell in pairs}))


def _check_not_ids(folder: Folder, names: dict[Path, str], rows: list[Row]) -> None:
    rows = [row for row in rows if row.path in names]
    roles = [
        f"{role}s"
        for role in ("lesion", "patient")
        if sum(id_key(getattr(row, role) or "") == names[row.path] for row in rows if row.path)
        > len(rows) / 2
    ]
    if roles or (names and all(map(PUBLIC_ID.fullmatch, names.values()))):
        raise UserError(
            f"The folders in {folder.root} are named after {[*roles, 'ids'][0]}, and no table labels their "
            "images; add a column of labels to the table that names the images, or set data.label_column."
        )


def check_agreement(tables: dict[Table, list[Row]]) -> None:
    """Refuse two tables in one source that give most of their shared images different labels."""
    first: dict[Path, tuple[Table, str]] = {}
    for table, rows in tables.items():
        labels = {row.path: fold(row.label) for row in rows if row.path and row.label}
        shared = [path for path in labels if path in first]
        differing = [first[path][0] for path in shared if first[path][1] != labels[path]]
        if len(differing) > len(shared) / 2:
            remedy = "choose one with data.sheet" if table.sheet else "give the right one as the data"
            raise UserError(
                f"{differing[0].name} and {table.name} label the same images differently; {remedy}."
            )
        first.update((path, (table, label)) for path, label in labels.items())
