"""Draws masks on whole scans with a run's trained U-Nets."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import cv2
import numpy as np
from scipy import special
from skimage import morphology

from distlesion.data.images import BadImage
from distlesion.ensemble.predictions import NOT_FINITE
from distlesion.inference.onnx_engine import check_device, load_graph
from distlesion.methods.oct.masks import Masks
from distlesion.methods.oct.specs import ScanSegmenterSpec
from distlesion.runs.exports import ExportFolder
from distlesion.runs.folder import RunFolder

Network = Callable[[np.ndarray], np.ndarray]  # uint8 (1, H, W, 1) to logits (1, H, W, outputs)


def load_network(run: RunFolder, spec: ScanSegmenterSpec, device: str) -> Network:
    """Loads a U-Net: with ONNX Runtime from an export, and with PyTorch from a run."""
    return run.keep((spec.name, device), lambda: _load(run, spec, device))


def _load(run: RunFolder, spec: ScanSegmenterSpec, device: str) -> Network:
    if isinstance(run, ExportFolder):
        check_device(device)
        graph = load_graph(run.graph(spec.name))
        return lambda scan: graph(scan)[0]

    import torch

    from distlesion.inference.torch_engine import load_weights
    from distlesion.training.devices import local_device

    target = local_device(device)
    network = load_weights(spec.create_network(), run, spec.name, target)

    def logits(scan: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return network(torch.from_numpy(scan).to(target)).cpu().numpy()

    return logits


def segment(
    networks: Mapping[ScanSegmenterSpec, Network], scan: np.ndarray, shape: tuple[int, ...], min_pixels: int
) -> Masks:
    """Averages the networks' outputs, and resizes the masks to `shape`. `scan` is at the working pitch."""
    planes = defaultdict(list)
    for spec, network in networks.items():
        if not np.isfinite(logits := network(scan[None, ..., None])[0]).all():
            raise BadImage(NOT_FINITE)  # NaN would otherwise give empty masks
        for name, plane in zip(spec.structures, special.expit(logits).transpose(2, 0, 1), strict=False):
            planes[name].append(plane)
    masks = {name: cv2.resize(np.mean(own, 0), shape[::-1]) > 0.5 for name, own in planes.items()}
    return {name: morphology.remove_small_objects(masks[name], max_size=min_pixels - 1) for name in masks}
