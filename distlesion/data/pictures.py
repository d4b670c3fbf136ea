"""Heat maps as pictures."""

import base64
import io

import cv2
import numpy as np
from PIL import Image

from distlesion.data.images import decode

OPACITY = 0.6
UNSEEN = 0.45  # parts that no network saw are dimmed to this brightness


def photo(data: bytes, side: int, enlarge: bool = True) -> Image.Image:
    """The upright picture, with `side` px along its longer edge and none of the file's metadata."""
    image = decode(data, side)
    side = side if enlarge else min(side, max(image.size))
    width, height = (max(1, round(edge * side / max(image.size))) for edge in image.size)
    return Image.fromarray(np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)))


def paint(picture: Image.Image, planes: np.ndarray) -> Image.Image:
    """Paint heat, from purple to yellow, on the picture in grey, so that only the heat has colour."""
    heat, seen = (cv2.resize(plane, picture.size) for plane in planes)
    grey = np.asarray(picture.convert("L"), np.float32)
    if not heat.max() > 0:
        return picture.convert("L")
    heat = heat / heat.max()
    colours = cv2.split(cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_PLASMA))[::-1]
    opacity = OPACITY * np.minimum(1, 3 * heat)
    mixed = (np.where(seen > 0, grey + opacity * (colour - grey), UNSEEN * grey) for colour in colours)
    return Image.merge("RGB", [Image.fromarray(channel.round().astype(np.uint8)) for channel in mixed])


def data_uri(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
