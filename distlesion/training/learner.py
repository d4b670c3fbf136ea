"""One unit's network, optimiser and history while it trains."""

import math
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from distlesion.models.network import Architecture, Network
from distlesion.models.weights import find_weights
from distlesion.runs.folder import NetworkFolder
from distlesion.seeds import derive_seed
from distlesion.training import checkpoints, ranks
from distlesion.training.classification import Classification
from distlesion.training.depthwise import FastDepthwise
from distlesion.training.devices import Tuning, choose_tuning
from distlesion.training.graphs import GraphedStep
from distlesion.training.schedules import lr_factor
from distlesion.training.units import Unit


class Learner:
    """Continues from the unit's checkpoint if there is one. Shares no state with other learners."""

    def __init__(
        self,
        unit: Unit,
        folder: NetworkFolder,
        shares: np.ndarray,
        steps: int,
        device: torch.device,
        compile: bool,
    ) -> None:
        self.unit, self.folder, self.steps, self.device = unit, folder, steps, device
        self.train = unit.config.train
        self.task = Classification(self.train, shares, device)
        self.network = self._create_network(len(shares))
        self.tuning: Tuning = choose_tuning(unit.config, self.network, device, compile)
        self.optimizer = self._create_optimizer()
        self.history: list[dict[str, Any]] = []
        self._best: checkpoints.Tensors = {}
        self._loss = torch.zeros((), device=device)
        self._factor = math.nan
        if folder.checkpoint.is_file():
            self._restore()

        self._forward: Any = self.network
        if ranks.count() > 1:
            self._forward = DistributedDataParallel(self.network, gradient_as_bucket_view=True)
        if self.tuning.compile:
            self._forward = torch.compile(self._forward, dynamic=False)
        self._graphed = GraphedStep(self._update, device) if self.tuning.cuda_graph else None

    @property
    def epoch(self) -> int:
        """How many epochs are done."""
        return len(self.history)

    def autocast(self) -> torch.autocast:
        return torch.autocast(
            self.device.type, torch.bfloat16, self.tuning.precision == "bf16", cache_enabled=False
        )

    def step(self, images: Tensor, labels: Tensor, step: int) -> None:
        """Learn from batch `step` of the current epoch, without waiting for the device."""
        step += self.epoch * self.steps
        seed = derive_seed(self.unit.config.seed, self.unit.name, step, ranks.rank())
        if not self.network.training:
            self.network.train()
        if self._graphed:
            self._graphed.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._graphed.stream):
                self._set_lr(step)
                self._graphed(images, labels, seed)
        else:
            self._set_lr(step)
            on_gpu = self.device.type == "cuda"
            (torch.cuda.manual_seed if on_gpu else torch.default_generator.manual_seed)(seed)
            self._update(images, labels)

    def end_epoch(self, measured: dict[str, float]) -> dict[str, Any]:
        """Record the epoch, given what the validation rows measured."""
        loss = float(np.mean(ranks.gather(self._loss.item()))) / self.steps
        self._loss.zero_()
        score = "validation_balanced_accuracy"
        if self.train.keep == "best" and all(measured[score] >= past[score] for past in self.history):
            self._best = checkpoints.to_host(self.network.state_dict())
        lr = self.train.lr * self._factor
        self.history.append({"epoch": self.epoch + 1, "train_loss": loss, **measured, "lr": lr})
        return self.history[-1]

    def save_checkpoint(self) -> None:
        state = checkpoints.join(
            network=self.network.state_dict(), optimizer=checkpoints.optimizer_tensors(self.optimizer)
        )
        tensors = checkpoints.to_host(state) | checkpoints.join(best=self._best)
        checkpoints.save_tensors(self.folder.checkpoint, tensors, self.history)

    def load_kept_weights(self) -> None:
        if self._best:
            self.network.load_state_dict(self._best)

    def _update(self, images: Tensor, labels: Tensor) -> None:
        eager_on_cpu = self.device.type == "cpu" and not self.tuning.compile
        with self.autocast(), FastDepthwise() if eager_on_cpu else nullcontext():
            logits = self._forward(images)
        loss = self.task.loss(logits, labels)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self._loss += loss.detach()

    def _set_lr(self, step: int) -> None:
        losses = [past["validation_loss"] for past in self.history]
        factor = lr_factor(self.train, step, self.steps * self.train.epochs, losses)
        if factor != self._factor:
            self._factor = factor
            torch.mul(self._full_rates, factor, out=self._rates)

    def _create_network(self, classes: int) -> Network:
        config = self.unit.config
        weights = find_weights(self.unit.backbone, config.grid.weights) if config.grid.pretrained else None
        torch.default_generator.manual_seed(derive_seed(config.seed, self.unit.name))
        network = Network(Architecture.of(config, classes), weights)
        network.freeze(self.train.freeze)
        return network.place(self.device).train()

    def _create_optimizer(self) -> torch.optim.Optimizer:
        """AdamW, which is the paper's Adam at no weight decay. Biases and norms never decay."""
        parts: list[nn.Module] = [self.network.trunk, self.network.heads]
        self._full_rates = torch.tensor(
            [self.train.lr * self.train.trunk_lr, self.train.lr], device=self.device
        )
        self._rates = self._full_rates.clone()  # tensors, so that a CUDA graph sees the schedule
        groups = [
            {"params": parameters, "lr": rate, "weight_decay": self.train.weight_decay * decays}
            for part, rate in zip(parts, self._rates, strict=True)
            for decays in (True, False)
            if (parameters := [p for p in part.parameters() if p.requires_grad and (p.ndim > 1) == decays])
        ]
        return torch.optim.AdamW(groups, fused=True, capturable=self.device.type == "cuda")

    def _restore(self) -> None:
        tensors, self.history = checkpoints.load_tensors(self.folder.checkpoint)
        self.network.load_state_dict(checkpoints.section(tensors, "network"))
        checkpoints.restore_optimizer(self.optimizer, checkpoints.section(tensors, "optimizer"))
        self._best = checkpoints.to_host(checkpoints.section(tensors, "best"))
