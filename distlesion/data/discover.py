"""Find image files. Imports nothing heavy, so that prediction starts fast."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from distlesion.data.mirror import mirror_of
from distlesion.errors import UserError
from distlesion.storage import is_uri

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp")
# These count as images so that they are refused by name, and not passed over in silence.
_UNSUPPORTED = (".heic", ".heif", ".avif", ".gif", ".jp2", ".jxl", ".dcm", ".dicom", ".ppm", ".pgm", ".psd")
_CAMERA_RAW = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2")
_SYSTEM_NAMES = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_SYSTEM_NAMES |= {"thumbs.db", "desktop.ini"}


def is_unsupported(name: str) -> bool:
    return name.lower().endswith(_UNSUPPORTED + _CAMERA_RAW)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) or is_unsupported(name)


def images_among(names: list[str]) -> list[str]:
    """The images in one folder. A RAW or HEIC file beside a JPEG of its name is not a second image."""
    stems = {name.rpartition(".")[0] for name in names if name.lower().endswith(IMAGE_SUFFIXES)}
    return [n for n in names if is_image(n) and not (is_unsupported(n) and n.rpartition(".")[0] in stems)]


def _visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in _SYSTEM_NAMES


def _refuse(error: OSError) -> None:
    raise UserError(f"Cannot list {error.filename} ({error.strerror}); make it readable or move it away.")


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under `root` with its files' names, sorted, without hidden and system files.

    Links are followed, except back into a folder that they lie in.
    """
    above: dict[str, tuple[str, ...]] = {str(root): (os.path.realpath(root),)}
    for folder, children, names in os.walk(root, onerror=_refuse, followlinks=True):
        trail = above.pop(folder)
        real = {name: os.path.realpath(os.path.join(folder, name)) for name in children if _visible(name)}
        children[:] = sorted(name for name in real if real[name] not in trail)
        above.update({os.path.join(folder, name): (*trail, real[name]) for name in children})
        yield Path(folder), sorted(filter(_visible, names))


def absolute(path: str | Path) -> Path:
    """`path` from the root, or a URI's mirror. Links stay, since a link's name may be an image's id."""
    return mirror_of(path) if is_uri(path) else Path(os.path.abspath(os.path.expanduser(path)))


def find_images(paths: Iterable[str | Path]) -> list[Path]:
    """The images in files and folders, as sorted absolute paths.

    A file that is named outright is returned even if it is missing, so that the caller can report it.
    """
    found: set[Path] = set()
    for path in map(absolute, paths):
        if path.is_dir():
            found.update(folder / name for folder, names in walk(path) for name in images_among(names))
        else:
            found.add(path)
    return sorted(found, key=str)
