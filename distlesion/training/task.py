"""What the one loop needs to know of a kind of network: its data, its loss, its score and its results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from distlesion.data.batches import Batches
from distlesion.data.dataset import Dataset
from distlesion.data.store import Pixels
from distlesion.models.network import Network, inference_batch
from distlesion.training import ranks
from distlesion.training.sizes import Size
from distlesion.training.specs import NetworkSpec

if TYPE_CHECKING:
    from distlesion.training.learner import Learner

Loss = Callable[[Tensor, Tensor], Tensor]
MANY_ROWS = 200  # fewer would not repay the setting up of `faster_predictions`


class Diverged(Exception):
    """A network's numbers are no longer finite."""


class FusionDiverged(Diverged):
    """A metadata network has diverged, while its CNN has not."""


class BaseTask[Spec: NetworkSpec](ABC):
    """All that the loop needs to train a kind of network. The networks of a cohort share one."""

    batches: Batches
    device: torch.device

    @abstractmethod
    def create_network(self, spec: Spec) -> nn.Module:
        """Builds it on the CPU. Parameters named trunk.* learn at `train.trunk_lr` times the rate."""

    @abstractmethod
    def create_loss(self, spec: Spec) -> Loss:
        """A function of outputs and targets. A CUDA graph may hold it, so it must not wait for the device."""

    @abstractmethod
    def validate(self, network: Any) -> dict[str, float]:
        """Returns validation_loss and the network's score."""

    def measure(self, learner: "Learner") -> dict[str, float]:
        """Validates after an epoch's steps, in the precision of those."""
        with learner.autocast():
            return self.validate(learner.network.eval())


class Task[Spec: NetworkSpec](BaseTask[Spec]):
    """A task on a run's images, whose results are saved."""

    def __init__(self, spec: Spec, dataset: Dataset, device: torch.device) -> None:
        self.dataset, self.device = dataset, device

    @classmethod
    @abstractmethod
    def sizes(cls, spec: Spec) -> list[Size]:
        """Measures the network's parts for the planner. Raises UserError if its settings cannot work."""

    @abstractmethod
    def finish(self, learner: "Learner") -> dict[str, Any]:
        """Predict with the kept weights into `folder.predictions`. Returns facts for result.json."""


@contextmanager
def faster_predictions(network: Network, pixels: Pixels, device: torch.device) -> Iterator[None]:
    """For a learner's network, while it predicts these rows. Its outputs change only by rounding."""
    if device.type != "cpu" or len(pixels) < MANY_ROWS:
        yield
        return
    from distlesion.training.cpu.folding import folded  # imports Numba, which is slow
    from distlesion.training.cpu.layers import FastFunctions

    image = torch.from_numpy(pixels.stack(range(1)))
    with (
        folded(network, lambda: network.frozen(image), inference_batch(device)),
        FastFunctions() if torch.is_autocast_enabled("cpu") else nullcontext(),
    ):
        yield


def map_rows(
    function: Callable[[Tensor, range], Tensor], pixels: Pixels, device: torch.device
) -> list[np.ndarray]:
    """Calls `function(images, their rows)` on each batch. The ranks share the work and the results."""
    size = inference_batch(device)
    runs = list(pixels.runs(size, size * 256**2))
    with torch.inference_mode():
        mine = [
            function(torch.from_numpy(pixels.stack(rows)).to(device), rows)
            for rows in runs[ranks.rank() :: ranks.count()]
        ]
    parts = ranks.gather([part.cpu().numpy() for part in mine])
    return [parts[index % len(parts)][index // len(parts)] for index in range(len(runs))]
