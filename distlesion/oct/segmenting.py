"""Draws masks on whole scans with a run's trained U-Nets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import special
from skimage import measure

from distlesion.inference.folder import ExportFolder
from distlesion.inference.onnx_engine import check_device, load_graph
from distlesion.oct.features import Pitch
from distlesion.oct.masks import Masks
from distlesion.oct.units import ScanSegmenter, resample, zoom_to
from distlesion.runs.folder import RunFolder

Network = Callable[[np.ndarray], np.ndarray]  # uint8 (1, H, W, 1) to logits (1, H, W, outputs)


def load_network(run: RunFolder, unit: ScanSegmenter, device: str) -> Network:
    """The one place where measuring needs torch, unless the run is an export."""
    if isinstance(run, ExportFolder):
        check_device(device)
        graph = load_graph(run.graph(unit.name))
        return lambda scan: graph(scan)[0]

    import torch

    from distlesion.inference.torch_engine import load_weights
    from distlesion.training.devices import local_device

    target = local_device(device)
    network = load_weights(unit.create_network(), run, unit.name, target)

    def logits(scan: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return network(torch.from_numpy(scan).to(target)).cpu().numpy()

    return logits


@dataclass(frozen=True)
class Segmenting:
    networks: Mapping[ScanSegmenter, Network]
    working: Pitch
    min_pixels: int

    def __call__(self, pixels: np.ndarray, pitch: Pitch, fold: int | None = None) -> Masks:
        """Masks at the scan's own size, from the networks that held `fold` out, or else the mean of all."""
        scan = resample(pixels, zoom_to(self.working, pitch))[None, ..., None]
        found: dict[str, list[np.ndarray]] = {}
        for unit, network in self.networks.items():
            if fold in (None, unit.fold):
                planes = special.expit(network(scan)[0]).transpose(2, 0, 1)
                for name, plane in zip(unit.structures, planes, strict=False):
                    found.setdefault(name, []).append(plane)
        return {
            name: self._without_specks(cv2.resize(np.mean(planes, 0), pixels.shape[::-1]) > 0.5)
            for name, planes in found.items()
        }

    def _without_specks(self, mask: np.ndarray) -> np.ndarray:
        pieces = measure.label(mask, connectivity=1)
        return mask & (np.bincount(pieces.ravel()) >= self.min_pixels)[pieces]
