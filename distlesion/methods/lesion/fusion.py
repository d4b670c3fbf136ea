"""The metadata stage: the CNN's features are computed once, and the same loop trains a network on them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distlesion.data.batches import Batches
from distlesion.data.field_encoder import FieldEncoder
from distlesion.methods.lesion.losses import class_loss, class_scores
from distlesion.models.fusion import Fusion
from distlesion.models.network import Network
from distlesion.training import ranks
from distlesion.training.learner import Learner
from distlesion.training.loop import train_epochs
from distlesion.training.specs import NetworkSpec
from distlesion.training.task import BaseTask, FusionDiverged, Loss


def train_fusion(
    trained: Learner,
    encoder: FieldEncoder,
    frozen: Mapping[str, np.ndarray],
    fields: Mapping[str, Sequence[Mapping[str, str]]],
    labels: Mapping[str, np.ndarray],
) -> list[dict[str, Any]]:
    """Trains a metadata network, attaches it to the CNN as its `fusion`, and returns its history.

    `frozen` has the CNN's outputs for the training and the validation rows.
    """
    network, config, device = trained.network, trained.spec.config, trained.device
    own = config.metadata

    def inputs(part: str) -> np.ndarray:
        return np.column_stack([frozen[part], encoder.values(fields[part])])

    train = dataclasses.replace(
        config.train,
        **{name: getattr(own, name) for name in ("epochs", "batch_size", "lr", "schedule")},
        epoch_size=None,
        min_epoch_size=0,
        max_epoch_size=None,
        step_epochs=10,
    )
    spec = dataclasses.replace(trained.spec, config=dataclasses.replace(config, train=train))
    classes, place = network.architecture.classes, (ranks.rank(), ranks.count())
    batches = _Vectors(inputs("train"), labels["train"], classes, spec.batch_settings, *place)
    task = _Fusing(network, encoder.width, batches, inputs("validation"), labels["validation"], device)
    learner = Learner(spec, task)
    for _ in train_epochs([learner], task):
        if not learner.history:
            raise FusionDiverged(f"the loss of its metadata network was not finite at metadata.lr={own.lr:g}")
    learner.load_kept_weights()
    network.fusion = learner.network
    return learner.history


class _Vectors(Batches):
    def example(self, row: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return self.inputs[row], self.labels[row]


@dataclasses.dataclass
class _Fusing(BaseTask):
    network: Network
    width: int
    batches: Batches
    validation: np.ndarray
    labels: np.ndarray
    device: torch.device

    def create_network(self, spec: NetworkSpec) -> Fusion:
        return self.network.create_fusion(self.width, spec.config.metadata.shortcut)

    def create_loss(self, spec: NetworkSpec) -> Loss:
        return class_loss(spec.config.train, self.batches.shares, self.device)

    @torch.inference_mode()
    def validate(self, network: Fusion) -> dict[str, float]:
        logits: Tensor = network(torch.from_numpy(self.validation).to(self.device))
        return class_scores(logits.softmax(2).cpu().numpy(), self.labels)
