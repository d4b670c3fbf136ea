"""Draws masks over a scan."""

import cv2
import numpy as np
from PIL import Image

from distlesion.data.pictures import data_uri
from distlesion.methods.oct.features import Pitch
from distlesion.methods.oct.masks import Masks
from distlesion.methods.oct.settings import OctConfig

OVERLAY_SIDE = 640
COLOURS = ("#ffd400", "#00d2ff", "#ff5fa2", "#4be35b", "#ff8a1f", "#a98bff", "#ff3b30", "#ffffff")


def colours(oct: OctConfig) -> dict[str, str]:
    """A colour for each structure that a feature is measured from."""
    shown = dict.fromkeys(oct.definition(feature)[0] for feature in oct.features)
    return {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(shown) if name}


def overlay(pixels: np.ndarray | None, masks: Masks, pitch: Pitch, oct: OctConfig) -> str:
    """A data URI of the scan in true proportions, with its structures outlined."""
    if pixels is None:
        pixels = np.zeros(next(iter(masks.values())).shape, np.uint8)
    extent = np.multiply(pixels.shape, pitch)
    size = [max(1, round(side)) for side in extent[::-1] * OVERLAY_SIDE / extent.max()]
    picture = cv2.cvtColor(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), cv2.COLOR_GRAY2RGB)
    for name, colour in colours(oct).items():
        if name in masks:
            inside = (cv2.resize((masks[name] > 0).astype(np.float32), size) > 0.5).view(np.uint8)
            paint = np.array(list(bytes.fromhex(colour[1:])))
            tinted = (0.85 * np.arange(256)[:, None, None] + 0.15 * paint).astype(np.uint8)
            cv2.copyTo(cv2.LUT(picture, tinted), inside, picture)
            picture[np.nonzero(inside > cv2.erode(inside, np.ones((3, 3), np.uint8)))] = paint
    return data_uri(Image.fromarray(picture))
