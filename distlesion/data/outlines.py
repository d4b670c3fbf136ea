"""Lesion masks: reading those that users supply, and cutting a picture to one that was predicted."""

import io

import cv2
import numpy as np
from PIL import Image, ImageOps

from distlesion.data.images import FORMATS, BadImage

SIDE = 64  # of a saved outline: fine enough for a box with a margin, and only 512 bytes
SMALLEST = 0.25  # share of the picture's shorter side that a cut keeps, so that a speck is not blown up


def decode_mask(data: bytes) -> Image.Image:
    """An upright picture that is 255 in the brighter of the file's two values, and 0 in the darker."""
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=FORMATS))
        values = np.asarray(image if image.mode[0] in "1IF" or image.mode == "L" else image.convert("RGB"))
    except Exception as error:  # on damaged files, Pillow's decoders raise many unrelated types
        raise BadImage("not a readable image") from error
    values = values.max(2) if values.ndim == 3 else values
    return Image.fromarray((values > values.max() / 2).astype(np.uint8) * 255)


def to_outline(probabilities: np.ndarray) -> bytes:
    small = cv2.resize(probabilities, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return np.packbits(small > 0.5).tobytes()


def cut_to_lesion(image: Image.Image, outline: bytes, margin: float, blank: bool) -> Image.Image:
    """The square around the lesion, as far as the picture reaches. An empty outline keeps it whole."""
    mask = np.unpackbits(np.frombuffer(outline, np.uint8)).reshape(SIDE, SIDE)
    if not mask.any():
        return image
    if blank:
        inside = Image.fromarray(mask * 255).resize(image.size, Image.Resampling.BILINEAR)
        image = Image.composite(image, Image.new("RGB", image.size), inside)
    whole = np.array(image.size)
    corner, extent = np.reshape(cv2.boundingRect(mask), (2, 2)) * whole / SIDE
    sides = np.minimum(max(extent.max() * (1 + 2 * margin), SMALLEST * whole.min(), 1), whole)
    start = np.clip(corner + (extent - sides) / 2, 0, whole - sides)
    left, top, right, bottom = *np.floor(start).astype(int), *np.ceil(start + sides - 1e-6).astype(int)
    return image.crop((left, top, right, bottom))
