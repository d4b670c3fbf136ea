"""A run's lesions.csv, by which it combines its saved predictions when the data is not at hand."""

from collections.abc import Mapping, Sequence

from distlesion.core.errors import UserError
from distlesion.core.files import read_csv, write_rows
from distlesion.runs.folder import RunFolder


def write_lesions(run: RunFolder, lesions: Mapping[str, str]) -> None:
    """`lesions` is by image. If it is empty, there is no file."""
    write_rows(run.lesions, [{"image": image, "lesion_id": lesion} for image, lesion in lesions.items()])


def read_lesions(run: RunFolder, images: Sequence[str]) -> list[str]:
    try:
        known = {row["image"]: row["lesion_id"] for row in read_csv(run.lesions)}
        return [known[image] for image in images]
    except (FileNotFoundError, KeyError, ValueError):
        raise UserError(f"{run.lesions} is missing or damaged; delete it, and {run.remedy}.") from None
