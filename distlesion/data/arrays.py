"""Turns a picture in memory into a file's bytes, so that the one decoder reads it like any other."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from distlesion.core.errors import UserError
from distlesion.data.profiles import profile_of

SUFFIX = ".tif"
_KEPT_MODES = ("RGB", "L", "CMYK", "I", "I;16", "I;16B", "F")


def is_picture(value: object) -> bool:
    """Whether it is a PIL image, a file's bytes, or an array or tensor with rows and columns."""
    return isinstance(value, bytes | Image.Image) or getattr(value, "ndim", 0) >= 2


def as_bytes(picture: Any) -> bytes:
    """An uncompressed TIFF, which is quick to write and loses nothing. Bytes are returned as they are."""
    if isinstance(picture, bytes):
        return picture
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(_pixels(picture))
    try:
        profile, upright = profile_of(image), ImageOps.exif_transpose(image)
        if upright.has_transparency_data or upright.mode not in _KEPT_MODES:
            upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
        upright.info = {}  # a TIFF's compression would otherwise be applied again
        upright.save(file := io.BytesIO(), "TIFF", icc_profile=profile)
    except Exception as error:  # on damaged files, Pillow's decoders raise many unrelated types
        cause = str(error) or "its file is closed"
        raise UserError(f"A PIL image cannot be read ({cause}); open it again, or give its path.") from None
    return file.getvalue()


def _pixels(array: Any) -> np.ndarray:
    """Floats from 0 to 1 become 8 bits. Only grey pixels may have a wider range, as an OCT scan's do."""
    pixels = np.asarray(array)
    if pixels.shape[2:] not in ((), (1,), (3,), (4,)) or pixels.ndim < 2 or not pixels.size:
        raise UserError(
            f"An array of shape {pixels.shape} is no picture; give (height, width, 3) in RGB order, or "
            "(height, width) for grey, and a list for several."
        )
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.dtype.kind not in "buif" or not np.isfinite(pixels).all():
        raise UserError("An array has pixels that are not numbers; give uint8 from 0 to 255.")
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind in "bf" and low >= 0 and high <= 1:
        return (pixels * 255.0).round().astype(np.uint8)
    if pixels.ndim == 2 and pixels.dtype == np.uint16:
        return pixels
    if pixels.ndim == 2 and (low < 0 or high > 255 or (pixels % 1).any()):
        return pixels.astype(np.float32)
    if low < 0 or high > 255:
        raise UserError(
            f"An array has colours from {low:g} to {high:g}; give 0 to 255, or floats from 0 to 1, "
            "without any normalisation."
        )
    return pixels.round().astype(np.uint8)
