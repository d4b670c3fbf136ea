"""Decides where each source's labels come from, and in which folders its images lie."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from distlesion.data.manifest import Problem
from distlesion.data.names import column_key, fold, is_container, split_in
from distlesion.data.reading import layouts, refusals
from distlesion.data.reading.folders import (
    Folder,
    class_levels,
    folder_split,
    has_classes,
    name_at,
    scan_unpacking,
)
from distlesion.data.reading.lookup import ImageIndex, imagined_files
from distlesion.data.reading.rows import Row, folder_rows, id_column, table_rows
from distlesion.data.reading.sources import Source, names_diagnoses
from distlesion.data.reading.tables import Table
from distlesion.settings.sources import ReaderSettings

Folders = tuple[Folder, ...]


class Matcher:
    """Turns sources into rows with image files, and records which tables and folders it used."""

    def __init__(self, sources: list[Source], settings: ReaderSettings, images: Path | None) -> None:
        self.sources, self.settings = sources, settings
        self.scan = cache(scan_unpacking)
        self.given = [self.scan(images)] if images else []  # the folder in data.images
        self.folders: dict[Folder, None] = {}  # those whose images belong to the data, as an ordered set
        self.class_folders: set[Folder] = set()  # those whose subfolders gave labels
        self.imagined: dict[Source, Folder] = {}
        self.indexes: dict[tuple[Folders, Path | None], ImageIndex] = {}
        self.used: dict[Table, str] = {}  # each table that was read, with its column of ids
        self.found: dict[Table, list[Row]] = {}
        self.notes: list[str] = []
        self.doubts: list[str] = []

    @property
    def images(self) -> set[Path]:
        return {path for folder in self.folders for path in folder.images}

    def imagine_absent_images(self) -> None:
        """If there is no image anywhere, pretend that each source has the files that its tables name."""
        if self.given or any(home.images or home.faults for home in map(self.home, self.sources)):
            return
        imagined = {source: Folder(self.home(source).root) for source in self.sources if source.labels}
        for source, folder in imagined.items():
            for table in source.labels:
                names = layouts.candidates(table, "id", self.settings) + layouts.file_columns(table)
                if any(ImageIndex({}).count(table.columns[name], table.home) for name in names):
                    return  # the cells are paths of files in another folder
                for name in names[:1]:
                    folder.images |= imagined_files(folder.root, table.columns[name])
        self.imagined = {source: folder for source, folder in imagined.items() if folder.images}

    def rows(self) -> list[Row]:
        """The rows of all sources. Those with tables of labels are read first, as the rest may serve them."""
        rows = {source: self._with_labels(source) for source in self.sources if source.labels}
        taken = {row.path for found in rows.values() for row in found}
        for source in sorted(self.sources, key=_reading_order):
            if source not in rows:
                rows[source] = self._without_labels(source, taken)
        self._doubt_lone_splits()
        return [row for source in self.sources for row in rows[source]]

    def _doubt_lone_splits(self) -> None:
        """A table's name gives a split only if another is named for training, or the user gave this one."""
        if any(table.split == "train" for table in self.found):
            return
        given = {source.path for source in self.sources}
        for table, rows in self.found.items():
            if table.split and (table.sheet or table.path not in given):
                if self.settings.keep_split and not any(row.split or row.folder_split for row in rows):
                    self.doubts.append(
                        f"{table.name} is named like a {table.split} set, but none is named for training, "
                        "so it sets no image aside; if it should, put train in the other table's name."
                    )
                for row in rows:
                    row.table_split = None

    def unread_labels(self) -> list[Problem]:
        """Tables that are the only ones to name their images, and may label them in a column of their own."""
        labelled = {row.path for rows in self.found.values() for row in rows if row.label is not None}
        labelled.update(path for folder in self.class_folders for path in folder.images)
        left = [t for t, rows in self.found.items() if labelled.isdisjoint(r.path for r in rows if r.path)]
        understood = {column_key(name) for t in self.found if t not in left for name in t.columns}
        return [
            Problem(table.location, str(layouts.no_label_error(table, self.settings)))
            for table in left
            if set(map(column_key, layouts.possible_labels(table, self.settings))) - understood
        ]

    def _with_labels(self, source: Source) -> list[Row]:
        """The rows of a source's tables, from the first place that has any of their images."""
        if not source.folder and {t.location for t in source.labels} <= {t.location for t in self.used}:
            return []  # it was joined to a table that was given before it
        searched: list[Folder] = []
        for folders in self._places(source):
            searched += folders
            found = {table: self._read(source, table, folders) for table in source.labels}
            if any(found.values()):
                refusals.check_agreement(found)
                return [row for rows in found.values() for row in rows] + self._extras(source, folders)
        if (
            source.folder
            and has_classes(source.folder)
            and self._only_describes_classes(source, source.folder)
        ):
            source.tables = [table for table in source.tables if table not in source.labels]
            source.ignored += [table.location for table in source.labels]
            source.labels = {}
            return self._without_labels(source, set())
        raise refusals.no_images(source, searched, self.settings)

    def _only_describes_classes(self, source: Source, folder: Folder) -> bool:
        """Whether tables of labels that name no image only explain or count the class folders."""
        if self.settings.class_level:
            return True
        folders = {fold(name) for names in class_levels(folder).values() for name in names}
        for table, columns in source.labels.items():
            labels, _ = layouts.read_labels(table, columns, self.settings)
            names = [name for name in layouts.candidates(table, "id", self.settings) if fold(name) != "id"]
            is_key = names_diagnoses(folder) or not folders.isdisjoint(map(fold, labels))
            if names or layouts.file_columns(table) or not is_key:
                return False
        return True

    def _without_labels(self, source: Source, taken: set[Path | None]) -> list[Row]:
        """The rows of class folders, or the extra rows of a source that serves another one."""
        folder = source.folder
        if folder and not taken.isdisjoint(folder.images):
            return self._extras(source, (folder,))
        if not folder and any(table.path == source.path for table in self.used):
            return []
        if folder and has_classes(folder):
            extras = self._extras(source, (folder,))
            tables = {table: self.found[table] for table in source.tables if table in self.found}
            refusals.check_class_folders(source, folder, tables, self.settings)
            rows, note = folder_rows(folder, self.settings)
            self.notes.append(note)
            self.class_folders.add(folder)
            if extras:
                self.notes.append("If the labels are in a table instead, set data.label_column.")
            return self._placed(rows, folder.root, (folder,)) + extras
        if self._serves_others(source) and (extras := self._extras(source, tuple(self.folders))):
            return extras
        raise refusals.no_labels(source, self.settings)

    def home(self, source: Source) -> Folder:
        return source.folder or self.scan(source.path.parent)

    def _serves_others(self, source: Source) -> bool:
        """Whether its tables may describe other sources' images. With images of their own, they do not."""
        if not self.folders or not source.tables:
            return False
        images = self.home(source).images
        if source.folder:
            return not images
        own = {path: images[path] for path in images.keys() - self.images}
        return not (own and any(self._id_column(table, [], ImageIndex(own)) for table in source.tables))

    def _places(self, source: Source) -> Iterator[Folders]:
        """Where a source's images may be, likeliest first. Numbered files fit any table, so order matters."""
        if source in self.imagined:
            yield (self.imagined[source],)
        unlabelled = [other.folder for other in self.sources if other.folder and not other.labels]
        bare = [folder for folder in unlabelled if folder.images and not has_classes(folder)]
        if sum(bool(other.labels) for other in self.sources) == 1 and (self.given or bare):
            yield (*self.given, *bare, *([source.folder] if source.folder and not self.given else []))
            return
        yield (self.home(source),)
        yield from (tuple(folders) for folders in (self.given + bare, unlabelled) if folders)
        if all(layouts.has_public_ids(table, self.settings) for table in source.labels):
            yield tuple(dict.fromkeys(self.home(other) for other in self.sources))

    def _index(self, folders: Folders, within: Path | None) -> ImageIndex:
        if (folders, within) not in self.indexes:
            images = {path: levels for folder in folders for path, levels in folder.images.items()}
            if within:
                images = {path: images[path] for path in self.scan(within).images if path in images}
            self.indexes[folders, within] = ImageIndex(images)
        return self.indexes[folders, within]

    def _id_column(self, table: Table, labels: list[str], index: ImageIndex) -> str | None:
        return id_column(table, index, self.settings, None if labels else self.used.values())

    def _read(self, source: Source, table: Table, folders: Folders) -> list[Row]:
        """A table's rows, or none if it names no image here. A table in a subfolder looks there first."""
        home = table.path.parent
        nested = any(folder.root in home.parents for folder in folders) and not any(
            f.unpacked for f in folders
        )
        labels = source.labels.get(table, [])
        for within in (home, None) if nested else (None,):
            index = self._index(folders, within)
            if ids := self._id_column(table, labels, index):
                rows, note, doubts = table_rows(table, ids, labels, index, self.settings)
                self.notes.append(note)
                self.doubts += doubts
                self.used[table], self.found[table] = ids, rows
                return self._placed(rows, home if within and source.folder else source.path, folders)
        return []

    def _extras(self, source: Source, folders: Folders) -> list[Row]:
        """The rows of tables that add patients, lesions, a split or fields, but no labels."""
        tables = [table for table in source.tables if table not in source.labels]
        return [row for table in tables for row in self._read(source, table, folders)]

    def _placed(self, rows: list[Row], origin: Path, folders: Folders) -> list[Row]:
        """Give the rows their origin, and the split and patient that their folders name."""
        self.folders.update(dict.fromkeys(folders))
        for row in rows:
            row.origin = origin
        split = cache(folder_split)
        for folder in folders:
            root = (folder.root.name,) if self._may_name_split(folder) else ()
            named = {} if folder in self.class_folders else class_levels(folder)
            for row in rows:
                if row.label is not None and row.path and (levels := folder.images.get(row.path)) is not None:
                    # The last folder may be a class such as "patch test".
                    is_class = levels and fold(levels[-1]) == fold(row.label)
                    row.folder_split = split(root + (levels[:-1] if is_class else levels))
                    row.patient = row.patient or name_at(named.get(levels, ()), self.settings.patient_level)
        return rows

    def _may_name_split(self, folder: Folder) -> bool:
        """A folder called `skin_test` is the test split if `skin_train` is given too, but not on its own."""
        names = [source.folder.root.name for source in self.sources if source.folder]
        return is_container(folder.root.name) or (len(names) > 1 and all(map(split_in, names)))


def _reading_order(source: Source) -> int:
    """Class folders, then tables, which may describe them, then bare images, whose error says least."""
    if source.folder and has_classes(source.folder):
        return 0
    return 1 if source.tables or source.unreadable else 2
