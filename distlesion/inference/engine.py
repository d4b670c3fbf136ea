"""What prediction asks of whatever runs the networks: PyTorch for a run, ONNX Runtime for an export."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from distlesion.inference.model import SavedNetwork, SavedSegmenter
from distlesion.runs.exports import ExportFolder
from distlesion.runs.folder import RunFolder

# From square images and their encoded fields to (images, heads, classes) probabilities and unfamiliarity.
Classify = Callable[[np.ndarray, np.ndarray | None], tuple[np.ndarray, np.ndarray | None]]
# From square images to the backbone's features of their first view.
Embed = Callable[[np.ndarray], np.ndarray]
# From square images to their outlines, with None where the network's output is not finite.
Outline = Callable[[np.ndarray], list[bytes | None]]


class Engine(Protocol):
    batch: int
    threads: int

    def classifier(self, saved: SavedNetwork) -> Classify: ...

    def embedder(self, saved: SavedNetwork) -> tuple[Embed, int]:
        """The function, and its number of features."""

    def segmenter(self, saved: SavedSegmenter) -> Outline: ...


def engine_for(folder: RunFolder, device: str) -> Engine:
    if isinstance(folder, ExportFolder):
        from distlesion.inference.onnx_engine import OnnxEngine

        return OnnxEngine(folder, device)

    from distlesion.inference.torch_engine import TorchEngine

    return TorchEngine(folder, device)
