"""Heat maps from a run's or an export's networks. Torch is imported when the first is asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from distlesion.ensemble.predictions import Predictions
from distlesion.inference.heat_maps import CANVAS, Cam
from distlesion.inference.model import SavedNetwork
from distlesion.inference.prediction import KEPT_BYTES, Predictor
from distlesion.runs.folder import RunFolder

BATCH = 16  # on one thread, PyTorch takes a slower path for a smaller one


@dataclass(frozen=True)
class Question:
    """Asks where in an image a network finds the class `target`."""

    read: Callable[[], bytes]
    target: int
    fields: Mapping[str, str] = field(default_factory=dict)
    outline: bytes | None = None

    @classmethod
    def about(
        cls, predictions: Predictions, row: int, read: Callable[[], bytes], fields: Mapping[str, str]
    ) -> "Question":
        """Asks for the class that was predicted."""
        return cls(read, int(predictions.probabilities[row].argmax()), fields, predictions.outlines.get(row))


class NetworkExplainer:
    def __init__(self, folder: RunFolder, saved: SavedNetwork, device: str) -> None:
        from distlesion.inference.gradcam import GradCam
        from distlesion.inference.torch_engine import load_network
        from distlesion.training.devices import local_device

        network = load_network(folder, saved, local_device(device))
        self._saved, self.gradcam = saved, GradCam(network)
        self.size = sum(parameter.nbytes for parameter in network.parameters())

    def __call__(self, questions: Sequence[Question]) -> list[Cam]:
        saved, cams = self._saved, list[Cam]()
        encoder = saved.field_encoder
        for start in range(0, len(questions), BATCH):
            batch = questions[start : start + BATCH]
            located = [saved.preparation.locate(each.read(), each.outline) for each in batch]
            maps = self.gradcam(
                np.stack([square for square, _ in located]),
                [each.target for each in batch],
                encoder.values([each.fields for each in batch]) if encoder else None,
            )
            share = saved.architecture.size / saved.side
            cams += [Cam(own, window.centre(share)) for own, (_, window) in zip(maps, located, strict=True)]
        return cams


class Explainer:
    """The weighted ensemble's heat maps, for one thread. Up to KEPT_BYTES of networks stay loaded."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._kept = predictor, dict[str, NetworkExplainer]()

    def __call__(self, questions: Sequence[Question]) -> np.ndarray:
        """(questions, 2, CANVAS, CANVAS), as in `Cam.laid`."""
        planes = np.zeros((len(questions), 2, CANVAS, CANVAS), np.float32)
        for saved in self._predictor.model.networks:
            for own, cam in zip(planes, self._network(saved)(questions), strict=True):
                own += sum(weight * cam.laid(head) for head, weight in enumerate(saved.weights))
        return planes

    def _network(self, saved: SavedNetwork) -> NetworkExplainer:
        if saved.name in self._kept:
            return self._kept[saved.name]
        network = NetworkExplainer(self._predictor.folder, saved, self._predictor.settings.device)
        if network.size + sum(kept.size for kept in self._kept.values()) <= KEPT_BYTES:
            self._kept[saved.name] = network
        return network
