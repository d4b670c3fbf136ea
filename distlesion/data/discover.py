"""Find image files. Imports nothing heavy, so that prediction starts fast."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from distlesion.core.errors import UserError
from distlesion.core.mirror import absolute
from distlesion.data.names import as_text

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".bmp", ".webp")
PACKED = (".h5", ".hdf5", ".hdf", ".npz")  # files of many pictures, which packed.py unpacks
MAX_ROUTES = 20  # paths to one folder. A mesh of links has more paths than could ever be walked
# These count as images so that they are refused by name, and not passed over in silence.
_UNSUPPORTED = (
    *(".heic", ".heif", ".hif", ".avif", ".gif", ".jp2", ".jxl", ".dcm", ".dicom", ".ppm", ".pgm", ".psd"),
    *(".dng", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".sr2", ".orf", ".raf", ".rw2", ".rwl", ".pef"),  # RAW
    *(".srw", ".3fr", ".fff", ".iiq", ".erf", ".mef", ".mos", ".dcr", ".kdc", ".x3f"),
)
_NO_PICTURES = (".csv", ".json", ".txt", ".xml", ".xmp", ".thm")  # common, and not worth opening
SIGNATURE = re.compile(  # JPEG, PNG, TIFF, BMP, WebP, GIF, HEIF and AVIF, DICOM
    rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|BM.{4}\0{4}|RIFF.{4}WEBP|GIF8[79]a"
    rb"|.{4}ftyp(hei[cx]|mif1|avif)|.{128}DICM",
    re.DOTALL,
)
_SYSTEM_NAMES = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_SYSTEM_NAMES |= {"thumbs.db", "desktop.ini", "dicomdir"}


def is_unsupported(name: str) -> bool:
    return name.lower().endswith(_UNSUPPORTED)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) or is_unsupported(name)


def unpacked(path: Path) -> Path:
    """The folder of the pictures in an HDF5 or npz file. Any other path is returned as it is."""
    if path.suffix.lower() not in PACKED or not path.is_file():
        return path
    from distlesion.data.packed import unpack

    return unpack(path)


def without_suffix(name: str) -> str:
    """Remove an image's extension, and no other, so that `1.2.840.7` stays whole."""
    return name.rpartition(".")[0] if is_image(name) else name


def image_id(path: Path) -> str:
    """The id by which tables and pages refer to this file."""
    return as_text(without_suffix(path.name))


def images_among(folder: Path, names: list[str]) -> list[str]:
    """Those of a folder's files that are images. With an unknown extension, the first bytes decide.

    A RAW file or a backup beside a JPEG of its name is not a second image.
    """
    plain = {name for name in names if name.lower().endswith(IMAGE_SUFFIXES)}
    taken = plain | set(map(without_suffix, plain))
    return [
        name
        for name in names
        if name in plain
        or (name.rpartition(".")[0] not in taken and (is_unsupported(name) or _is_picture(folder / name)))
    ]


def _is_picture(path: Path) -> bool:
    if path.name.lower().endswith(_NO_PICTURES) or not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as file:
            return bool(SIGNATURE.match(file.read(132)))
    except OSError:
        return False


def _visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in _SYSTEM_NAMES


def _refuse(error: OSError) -> None:
    raise UserError(f"Cannot list {error.filename} ({error.strerror}); make it readable or move it away.")


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under `root` with its files' names, sorted, without hidden and system files, or charts.

    Links are followed, except back into a folder that they lie in.
    """
    # For each folder still to visit, the real paths from the root down to it.
    above: dict[str, tuple[str, ...]] = {str(root): (os.path.realpath(root),)}
    routes: Counter[str] = Counter()
    for folder, children, names in os.walk(root, onerror=_refuse, followlinks=True):
        trail = above.pop(folder)
        if "report.html" in names and "figures" in children:
            children.remove("figures")  # a report's charts, which are no data
        real = {name: os.path.realpath(os.path.join(trail[-1], name)) for name in children if _visible(name)}
        children[:] = sorted(name for name in real if real[name] not in trail)
        routes.update(real[name] for name in children)
        if meshed := [real[name] for name in children if routes[real[name]] > MAX_ROUTES]:
            raise UserError(
                f"Symbolic links in {root} lead to {meshed[0]} by more than {MAX_ROUTES} routes; "
                "remove the links between its folders, or give a folder without them."
            )
        above.update({os.path.join(folder, name): (*trail, real[name]) for name in children})
        yield Path(folder), sorted(filter(_visible, names))


def some_images(paths: Sequence[str | Path], passed_over: list[Path]) -> list[Path]:
    """As `find_images`, but at least one must exist."""
    files = find_images(paths, passed_over)
    if not any(file.exists() for file in files):
        where = ", ".join(map(str, paths)) or "the command"
        raise UserError(
            f"There are no images in {where}; name JPEG, PNG, TIFF, BMP or WebP files, or their folder."
        )
    return files


def find_images(paths: Iterable[str | Path], passed_over: list[Path] | None = None) -> list[Path]:
    """The images in files and folders, as absolute paths in the order given. A folder's are sorted.

    A file is returned as often as it is named, even if it is missing, so that the result lines up with the
    caller's list. A file of a folder that is also given comes only once.

    `passed_over` collects the folders' other files.
    """
    found: list[Path] = []
    named: set[Path] = set()
    listed: set[Path] = set()
    others: set[Path] = set()
    for path in map(unpacked, map(absolute, paths)):
        if path.is_dir():
            images: set[Path] = set()
            for folder, names in walk(path):
                own = images_among(folder, names)
                images.update(folder / name for name in own)
                others.update(folder / name for name in set(names).difference(own))
            found += sorted(images := images - named - listed, key=str)
            listed |= images
        elif path not in listed:
            found.append(path)
            named.add(path)
    if passed_over is not None:
        passed_over += sorted(others - named, key=str)
    return found
