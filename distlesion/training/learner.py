"""One network in training, with its optimiser, history and checkpoint."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from distlesion.core.seeds import derive_seed
from distlesion.models.network import place
from distlesion.runs.folder import NetworkFolder
from distlesion.training import checkpoints, ranks
from distlesion.training.devices import Tuning, choose_tuning
from distlesion.training.graphs import GraphedStep
from distlesion.training.schedules import lr_factor
from distlesion.training.specs import NetworkSpec
from distlesion.training.task import BaseTask


class Learner:
    """Continues from the network's checkpoint if there is one. Shares no state with other learners."""

    def __init__(
        self,
        spec: NetworkSpec,
        task: BaseTask,
        folder: NetworkFolder | None = None,
        compile: bool = False,
        parts: int = 1,
    ) -> None:
        self._parts = parts
        self.spec, self._folder, self.train = spec, folder, spec.train
        self.steps, self.device = task.batches.steps, (device := task.device)
        torch.default_generator.manual_seed(derive_seed(spec.config.seed, spec.name))
        self.network: Any = place(task.create_network(spec), device).train()
        self._loss_of = task.create_loss(spec)
        self.tuning: Tuning = choose_tuning(spec.train, spec.config.compute, device, compile)
        self.optimizer = self._create_optimizer()
        self.history: list[dict[str, Any]] = []  # a record for each epoch with a finite loss and scores
        self.diverged = False  # set by an epoch with NaN or infinity, which ends the training
        self._best: checkpoints.Tensors = {}
        self._best_epoch = 0
        self._loss = torch.zeros((), device=device)
        self._factor = math.nan
        if folder and folder.checkpoint.is_file():
            self._restore()
        elif spec.adapted and folder:
            self.network.load_state_dict(checkpoints.load_tensors(folder.start)[0])

        self._functions: Callable[[], AbstractContextManager] = nullcontext
        if device.type == "cpu" and not self.tuning.compile:
            from distlesion.training.cpu.layers import speed_up  # imports Numba, which is slow

            self._functions = speed_up(self.network)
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

    @property
    def done(self) -> bool:
        return self.epoch >= self.train.epochs

    @property
    def kept_epoch(self) -> int:
        """The epoch whose weights are used. A network that has diverged falls back to its best one."""
        return self._best_epoch if self.train.keep == "best" or self.diverged else self.epoch

    @property
    def folder(self) -> NetworkFolder:
        assert self._folder, "this learner saves nothing"
        return self._folder

    def autocast(self) -> torch.autocast:
        """Mixed precision. Cast weights are cached on a CPU only, since CUDA graphs forbid that cache."""
        kind, bf16 = self.device.type, self.tuning.precision == "bf16"
        return torch.autocast(kind, torch.bfloat16, bf16, cache_enabled=kind == "cpu")

    def step(self, images: Tensor, labels: Tensor, step: int) -> None:
        """Learn from batch `step` of the current epoch, without waiting for the device."""
        step += self.epoch * self.steps
        seed = derive_seed(self.spec.config.seed, self.spec.name, step, ranks.rank())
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

    def end_epoch(self, measured: dict[str, float]) -> None:
        """Add the epoch to the history. `measured` has its validation loss and scores."""
        loss = float(np.mean(ranks.gather(self._loss.item()))) / self.steps
        self._loss.zero_()
        if not all(map(math.isfinite, (loss, *measured.values()))):
            self.diverged = True
            return
        score = self.spec.score
        if not self.history or measured[score] >= self.history[self._best_epoch - 1][score]:
            self._best, self._best_epoch = checkpoints.to_host(self.network.state_dict()), self.epoch + 1
        lr = self.train.lr * self._factor
        self.history.append({"epoch": self.epoch + 1, "train_loss": loss, **measured, "lr": lr})
        if self._parts > 1:
            self.history[-1]["batch_parts"] = self._parts

    def save_checkpoint(self) -> None:
        state = checkpoints.join(
            network=self.network.state_dict(), optimizer=checkpoints.optimizer_tensors(self.optimizer)
        )
        tensors = checkpoints.to_host(state)
        if self._best_epoch < self.epoch:
            tensors |= checkpoints.join(best=self._best) | {"best_epoch": torch.tensor(self._best_epoch)}
        checkpoints.save_tensors(self.folder.checkpoint, tensors, self.history)

    def load_kept_weights(self) -> None:
        if self.diverged or self.kept_epoch < self.epoch:
            self.network.load_state_dict(self._best)

    def _update(self, images: Tensor, labels: Tensor) -> None:
        for inputs, targets in zip(
            images.tensor_split(self._parts), labels.tensor_split(self._parts), strict=True
        ):
            with self.autocast(), self._functions():
                logits = self._forward(inputs)
            loss = self._loss_of(logits, targets)
            if self._parts > 1:
                loss = loss * (len(inputs) / len(images))
            loss.backward()
            self._loss += loss.detach()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _set_lr(self, step: int) -> None:
        losses = [past["validation_loss"] for past in self.history]
        factor = lr_factor(self.train, step, self.steps * self.train.epochs, losses)
        if factor != self._factor:
            self._factor = factor
            torch.mul(self._full_rates, factor, out=self._rates)

    def _create_optimizer(self) -> torch.optim.Optimizer:
        """Adam, with decoupled weight decay or an L2 penalty. Biases and norms get neither."""
        train = self.train
        learning = [
            (name.startswith("trunk."), p) for name, p in self.network.named_parameters() if p.requires_grad
        ]
        trunk_lr = 1 if train.trunk_lr is None else train.trunk_lr
        self._full_rates = torch.tensor([train.lr * trunk_lr, train.lr], device=self.device)
        self._rates = self._full_rates.clone()  # tensors, so that a CUDA graph sees the schedule
        groups = [
            {"params": parameters, "lr": rate, "weight_decay": (2 * train.l2 or train.weight_decay) * decays}
            for trunk, rate in zip((True, False), self._rates, strict=True)
            for decays in (True, False)
            if (parameters := [p for part, p in learning if part == trunk and (p.ndim > 1) == decays])
        ]
        on_gpu = self.device.type == "cuda"
        return torch.optim.Adam(groups, fused=True, capturable=on_gpu, decoupled_weight_decay=not train.l2)

    def _restore(self) -> None:
        tensors, self.history = checkpoints.load_tensors(self.folder.checkpoint)
        self.network.load_state_dict(checkpoints.section(tensors, "network"))
        checkpoints.restore_optimizer(self.optimizer, checkpoints.section(tensors, "optimizer"))
        best, self._best_epoch = checkpoints.section(tensors, "best"), self.epoch
        self._best = checkpoints.to_host(best or self.network.state_dict())
        if best:  # version 0.4.0 saved the best weights without `best_epoch`
            _, top = max((past[self.spec.score], past["epoch"]) for past in self.history)
            self._best_epoch = int(tensors.get("best_epoch", top))
