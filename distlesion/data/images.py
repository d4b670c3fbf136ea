"""The one decoder, for the audit, training and prediction."""

import hashlib
import io
import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from PIL.ImageSequence import Iterator as Frames

from distlesion.data.discover import is_unsupported
from distlesion.data.mirror import read_original

DECODER_VERSION = 2  # part of cache keys: raise it whenever a file would give other pixels
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
MAX_PIXELS = 120_000_000
MAX_BYTES = 500_000_000

_TOO_MANY_PIXELS = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns from 89 megapixels on; MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BadImage(Exception):
    """A file that cannot be used as an image. The message is a short reason."""


def load_image(path: Path, side: int, fit: str = "squash") -> np.ndarray:
    """Upright uint8 RGB pixels, (side, side, 3): the whole picture (squash) or its central square (crop)."""
    return to_square(read_file(path), side, fit)


def to_square(data: bytes, side: int, fit: str) -> np.ndarray:
    """`load_image` for a file that has been read already."""
    return fit_square(decode(data, side), side, fit)


def fit_square(image: Image.Image, side: int, fit: str) -> np.ndarray:
    if fit not in ("squash", "crop"):
        raise ValueError(f"fit is 'squash' or 'crop', not {fit!r}")
    width, height = image.size
    left, top = ((width - min(image.size)) / 2, (height - min(image.size)) / 2) if fit == "crop" else (0, 0)
    box = (left, top, width - left, height - top)
    return np.array(image.resize((side, side), Image.Resampling.BICUBIC, box))


def read_file(path: Path) -> bytes:
    """The bytes of a file that could be an image."""
    if (data := read_original(path)) is not None:
        return data
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise BadImage("not a regular file")
        if is_unsupported(path.name):  # many RAW files would open, as their TIFF thumbnail
            raise BadImage(f"{path.suffix[1:].upper()} files are not read; convert it to JPEG or PNG")
        if status.st_size == 0:
            raise BadImage("empty file")
        if status.st_size > MAX_BYTES:
            raise BadImage(f"larger than the limit of {MAX_BYTES // 10**6} MB")
        return path.read_bytes()
    except FileNotFoundError:
        raise BadImage("missing file") from None
    except OSError as error:
        raise BadImage(f"cannot be read ({error.strerror})") from None


def read_unchanged(path: Path, digest: str) -> bytes:
    """The bytes of a file that had this SHA-256 earlier."""
    if hashlib.sha256(data := read_file(path)).hexdigest() != digest:
        raise BadImage("other content")
    return data


def decode(data: bytes, side: int) -> Image.Image:
    """The upright RGB picture. One far larger than `side`, the size it is wanted at, comes back reduced."""
    with _explained():
        return _decode(data, side)


def list_pages(file: Path | bytes) -> list[int]:
    """The pages of a TIFF, without its thumbnails. Any other image has one."""
    data = file if isinstance(file, bytes) else read_file(file)
    with _explained(), Image.open(io.BytesIO(data), formats=FORMATS) as image:
        if image.format != "TIFF":
            return [0]
        reduced = [page.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1 for page in Frames(image)]
        return [page for page, thumbnail in enumerate(reduced) if not thumbnail]


def read_page(file: Path | bytes, page: int) -> Image.Image:
    """One upright page, with its pixel values as they are in the file."""
    file = file if isinstance(file, bytes) else read_original(file) or file
    with (
        _explained(),
        Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=FORMATS) as image,
    ):
        image.seek(page)
        if image.width * image.height > MAX_PIXELS:
            raise BadImage(_TOO_MANY_PIXELS)
        image.load()
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        return image.copy() if turn is None else image.transpose(turn)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (BadImage, MemoryError):
        raise
    except UnidentifiedImageError:
        raise BadImage("not a readable JPEG, PNG, TIFF, BMP or WebP image") from None
    except Image.DecompressionBombError:
        raise BadImage(_TOO_MANY_PIXELS) from None
    except Exception as error:  # on damaged files, Pillow's decoders raise many unrelated types
        raise BadImage(f"truncated or damaged ({error})") from None


def _decode(data: bytes, side: int) -> Image.Image:
    image: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise BadImage(_TOO_MANY_PIXELS)
    # JPEG can decode at 1/2, 1/4 or 1/8 scale for less work. Other formats are averaged down by the same
    # factor, and enough pixels are kept that the two ways differ only by rounding.
    factors = (f for f in (8, 4, 2) if width % f == height % f == 0 and min(width, height) >= 3 * side * f)
    factor = next(factors, 1)
    if factor > 1 and image.draft(None, (width // factor, height // factor)):
        factor = 1
    image.load()
    turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    image = _to_rgb(image)
    if factor > 1:
        image = image.reduce(factor)
    return image if turn is None else image.transpose(turn)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F"):
        raise BadImage("signed, 32-bit or floating-point pixels have no fixed range; save as 8 or 16 bits")
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255
        pixels = np.asarray(image)
        bits = int(pixels.max()).bit_length()
        shift = 8 if bits > 12 else max(0, bits - 8)  # a scanner may use only the lowest 8 to 12 bits
        return Image.fromarray((pixels >> shift).astype(np.uint8)).convert("RGB")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if inks.profile.xcolor_space == "CMYK":
            return ImageCms.buildTransform(inks, ImageCms.createProfile("sRGB"), "CMYK", "RGB").apply(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
