"""Draws masks on whole scans with a run's trained U-Nets."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from skimage import measure

from distlesion.models.multitask_unet import MultitaskUNet
from distlesion.oct.features import Pitch
from distlesion.oct.masks import Masks
from distlesion.oct.units import ScanSegmenter, resample, zoom_to
from distlesion.runs.folder import RunFolder
from distlesion.training import checkpoints
from distlesion.training.devices import local_device


class Segmenting:
    def __init__(self, run: RunFolder, units: Sequence[ScanSegmenter], working: Pitch, device: str) -> None:
        self._working, self._device, self._networks = working, local_device(device), {}
        for unit in units:
            unet = unit.config.oct.unet
            network = MultitaskUNet(len(unit.structures), len(unit.half_size), unet.width, unet.depth)
            network.load_state_dict(checkpoints.load_tensors(run.network(unit.name).weights)[0])
            self._networks[unit] = network.eval().to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __call__(self, pixels: np.ndarray, pitch: Pitch, min_pixels: int, fold: int | None = None) -> Masks:
        """Masks at the scan's own size, from the networks that held `fold` out, or else the mean of all."""
        scan = torch.from_numpy(resample(pixels, zoom_to(self._working, pitch)))[None, ..., None]
        found: dict[str, list[np.ndarray]] = {}
        with torch.inference_mode():
            for unit, network in self._networks.items():
                if fold in (None, unit.fold):
                    planes = network(scan.to(self._device))[0].sigmoid().permute(2, 0, 1).cpu().numpy()
                    for name, plane in zip(unit.structures, planes, strict=False):
                        found.setdefault(name, []).append(plane)
        return {
            name: _without_specks(cv2.resize(np.mean(planes, 0), pixels.shape[::-1]) > 0.5, min_pixels)
            for name, planes in found.items()
        }


def _without_specks(mask: np.ndarray, min_pixels: int) -> np.ndarray:
    pieces = measure.label(mask, connectivity=1)
    return mask & (np.bincount(pieces.ravel()) >= min_pixels)[pieces]
