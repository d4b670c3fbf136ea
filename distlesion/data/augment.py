"""Random changes to training images."""

import os
import warnings

import cv2
import numpy as np

from distlesion.schema import AugmentConfig

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks PyPI for a newer release
with warnings.catch_warnings(action="ignore"):
    import albumentations


class Augmenter:
    """Turns a stored square into a `size` px training image that depends on the seed alone."""

    def __init__(self, settings: AugmentConfig, size: int) -> None:
        steps: list[albumentations.BasicTransform] = []
        if settings.rotate or settings.shift or settings.zoom:
            steps.append(
                albumentations.Affine(
                    rotate=(-settings.rotate, settings.rotate),
                    translate_percent=(-settings.shift, settings.shift),
                    scale=(1 - settings.zoom, 1 + settings.zoom),
                    keep_ratio=True,
                    border_mode=cv2.BORDER_REPLICATE,
                    p=1,
                )
            )
        steps.append(albumentations.RandomCrop(size, size))
        if settings.flips:
            steps.append(albumentations.D4())
        if settings.brightness or settings.contrast:
            steps.append(albumentations.RandomBrightnessContrast(settings.brightness, settings.contrast, p=1))
        if settings.tint:
            gain = (1 - settings.tint, 1 + settings.tint)
            steps.append(albumentations.MultiplicativeNoise(gain, per_channel=True, p=1))
        self._pipeline = albumentations.Compose(steps)

    def __call__(self, image: np.ndarray, seed: int) -> np.ndarray:
        self._pipeline.set_random_seed(seed)
        return self._pipeline(image=image)["image"]
