"""Names each image's lesion, for `data.per=lesion`. An image of no known lesion is one of its own."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from distlesion.core.errors import UserError
from distlesion.core.mirror import absolute
from distlesion.core.words import counted
from distlesion.data.discover import image_id
from distlesion.data.fields import rows_about
from distlesion.data.manifest import Sample
from distlesion.settings.sources import TableSettings

MOST_IN_FOLDER = 20  # a folder with more images is taken to hold several lesions
_BY_IMAGE = "or set data.per=image."


class NoLesionIds(UserError):
    """A model that merely defaults to lesions can then answer by image."""


def lesions_of_samples(samples: Sequence[Sample]) -> tuple[dict[str, str], list[str]]:
    """Each sample's lesion by its image id, and notes for the user."""
    if not any(sample.lesion for sample in samples):
        raise NoLesionIds(
            "data.per=lesion needs lesion ids, and the data has none; name their column with "
            f"data.lesion_column, find them in the files' names with data.name_pattern, {_BY_IMAGE}"
        )
    ids = [sample.lesion for sample in samples]
    names = _named(ids, [sample.patient for sample in samples], [sample.image for sample in samples])
    labels = [sample.label for sample in samples]
    notes, torn = _without_id(ids), _with_several(names, labels)
    if torn:
        notes.append(
            f"Scored once for each label, as their images' labels differ: {counted(len(torn), 'lesion')}."
        )
    named = zip(samples, names, strict=True)
    return {own.image: f"{name} ({own.label})" if name in torn else name for own, name in named}, notes


def lesions_of_files(
    files: Sequence[Path], table: Path | None, settings: TableSettings
) -> tuple[list[str], list[str]]:
    """Each file's lesion by its row or, without a table, by its folder; and notes for the user."""
    files = [absolute(file) for file in files]
    if not table:
        return _by_folder(files), ["Without --metadata, each folder counts as one lesion."]
    known: dict[Path | None, tuple[str | None, str | None]] = {}
    for row in rows_about(files, absolute(table), settings)[0]:
        if row.lesion and (earlier := known.setdefault(row.path, (row.lesion, row.patient))[0]) != row.lesion:
            raise UserError(
                f"The lesion of {row.image} is {earlier}, but {row.lesion} in {row.where}; keep one row for "
                "each image."
            )
    if not known:
        raise NoLesionIds(
            f"{table.name} gives these images no lesion ids; name their column with data.lesion_column, "
            + _BY_IMAGE
        )
    ids, patients = zip(*(known.get(file, (None, None)) for file in files), strict=True)
    return _named(ids, patients, list(map(image_id, files))), _without_id(ids)


def _by_folder(files: Sequence[Path]) -> list[str]:
    [(fullest, count)] = Counter(file.parent for file in files).most_common(1)
    if count > MOST_IN_FOLDER:
        raise UserError(
            f"{fullest} has {count:,} images, too many to take for one lesion; give a table of lesion ids as "
            f"--metadata, put each lesion in a folder of its own, {_BY_IMAGE}"
        )
    folders = {file.parent for file in files}
    if len({folder.name for folder in folders}) == len(folders):
        return [file.parent.name for file in files]
    root = os.path.commonpath(list(folders))
    return [file.parent.relative_to(root).as_posix() for file in files]


def _named(ids: Sequence[str | None], patients: Sequence[str | None], images: Sequence[str]) -> list[str]:
    """An id that several patients have, as when it starts again at 1 for each, gets the patient's too."""
    shared = _with_several(ids, patients)
    names = [
        f"{who}/{id}" if id and who and id in shared else id for id, who in zip(ids, patients, strict=True)
    ]
    taken = set(names)

    def alone(name: str) -> str:
        while name in taken:  # image 7 is not lesion 7
            name = f"image {name}"
        taken.add(name)
        return name

    return [name or alone(image) for name, image in zip(names, images, strict=True)]


def _with_several(names: Sequence[str | None], values: Sequence[str | None]) -> set[str]:
    found = defaultdict(set)
    for name, value in zip(names, values, strict=True):
        if name and value:
            found[name].add(value)
    return {name for name, own in found.items() if len(own) > 1}


def _without_id(ids: Sequence[str | None]) -> list[str]:
    count = sum(not id for id in ids)
    return [f"Without a lesion id, each counts as a lesion: {counted(count, 'image')}."] if count else []
