"""A saved model's networks in PyTorch. An export's weights load here as a run's do."""

import numpy as np
import torch

from distlesion.core.errors import UserError
from distlesion.data.outlines import to_outline
from distlesion.inference.engine import Classify, Embed, Outline
from distlesion.inference.model import SavedNetwork, SavedSegmenter
from distlesion.models.network import Network, inference_batch, place
from distlesion.models.r2unet import R2UNet
from distlesion.runs.folder import RunFolder
from distlesion.training.checkpoints import load_tensors
from distlesion.training.devices import local_device


class TorchEngine:
    def __init__(self, run: RunFolder, device: str) -> None:
        self._run, self._device = run, local_device(device)
        self.batch, self.threads = inference_batch(self._device), torch.get_num_threads()

    def classifier(self, saved: SavedNetwork) -> Classify:
        network = load_network(self._run, saved, self._device)

        def classify(squares: np.ndarray, fields: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
            values = None if fields is None else torch.from_numpy(fields)
            heads, scores = network.answer(torch.from_numpy(squares).to(self._device), saved.views, values)
            return heads.cpu().numpy(), None if scores is None else scores.cpu().numpy()

        return classify

    def embedder(self, saved: SavedNetwork) -> tuple[Embed, int]:
        network = load_network(self._run, saved, self._device)

        def embed(squares: np.ndarray) -> np.ndarray:
            frozen = network.frozen(torch.from_numpy(squares).to(self._device))
            return frozen[:, : network.features].cpu().numpy()

        return embed, network.features

    def segmenter(self, saved: SavedSegmenter) -> Outline:
        network = load_weights(R2UNet(saved.width, saved.depth), self._run, saved.name, self._device)

        def outline(squares: np.ndarray) -> list[bytes | None]:
            planes = network.exact_logits(torch.from_numpy(squares).to(self._device))[..., 0].cpu()
            return [to_outline(own.sigmoid().numpy()) if own.isfinite().all() else None for own in planes]

        return outline


def load_network(run: RunFolder, saved: SavedNetwork, device: torch.device) -> Network:
    return load_weights(Network(saved.architecture), run, saved.name, device)


def load_weights[Module: torch.nn.Module](
    network: Module, run: RunFolder, name: str, device: torch.device
) -> Module:
    try:
        network.load_state_dict(load_tensors(weights := run.network(name).weights)[0])
    except RuntimeError as error:
        raise UserError(f"{weights} does not fit {run.model}; restore both from a copy.") from error
    return place(network, device).eval()
