"""The task that the loop trains for: its loss, and what is measured after each epoch."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from distlesion.ensemble.scores import balanced_accuracy, confusion
from distlesion.schema import TrainConfig


class Classification:
    """Cross-entropy, logit-adjusted (Menon et al. 2021) for how often each class is drawn.

    At `logit_adjust` 1 the trained network's probabilities are those of equally common classes.
    """

    def __init__(self, train: TrainConfig, shares: np.ndarray, device: torch.device) -> None:
        prior = train.logit_adjust * np.log(np.maximum(shares, 1e-6))
        self._prior = torch.tensor(prior, dtype=torch.float32, device=device)
        self._smoothing = train.label_smoothing

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The mean over images and heads."""
        targets = labels[:, None].expand(-1, logits.shape[1])
        return functional.cross_entropy(
            (logits + self._prior).flatten(0, 1), targets.flatten(), label_smoothing=self._smoothing
        )

    def validate(self, probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Scores (images, heads, classes) probabilities. Each class counts equally in the loss."""
        mean = probabilities.mean(1)
        losses = -np.log(np.maximum(mean[np.arange(len(labels)), labels], 1e-12))
        return {
            "validation_loss": float(
                np.mean([losses[labels == label].mean() for label in np.unique(labels)])
            ),
            "validation_balanced_accuracy": float(balanced_accuracy(confusion(mean, labels))),
        }
