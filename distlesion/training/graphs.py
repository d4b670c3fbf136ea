"""Replays a training step as one CUDA graph, on a stream of its own.

At the batch sizes used here an eager step is bound by kernel launches, and one network fills only part of
the GPU. A graph removes the launches, and the streams let a cohort's networks overlap.
"""

from collections.abc import Callable

import torch
from torch import Tensor

# Real steps that run eagerly first: cuDNN and the optimiser allocate their state in them.
EAGER_STEPS = 2


class GraphedStep:
    """Runs `step(images, labels)` for batches of one shape. Call it with `stream` current."""

    def __init__(self, step: Callable[[Tensor, Tensor], None], device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self._step, self._calls = step, 0
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: tuple[Tensor, ...] = ()
        self._default = torch.cuda.default_generators[self.stream.device_index]
        # Graphs that shared a generator would race for its seed.
        self._generator = self._default.clone_state()

    def __call__(self, images: Tensor, labels: Tensor, seed: int) -> None:
        self._inputs = self._inputs or (torch.empty_like(images), torch.empty_like(labels))
        for static, batch in zip(self._inputs, (images, labels), strict=True):
            static.copy_(batch)
            batch.record_stream(self.stream)
        self._generator.manual_seed(seed)
        self._calls += 1
        if self._calls <= EAGER_STEPS + 1:
            shared = self._default.graphsafe_get_state()
            self._default.graphsafe_set_state(self._generator)
            try:
                if self._calls <= EAGER_STEPS:
                    return self._step(*self._inputs)
                # thread_local: the loader's thread may pin memory during the capture.
                with torch.cuda.graph(self._graph, stream=self.stream, capture_error_mode="thread_local"):
                    self._step(*self._inputs)
            finally:
                self._default.graphsafe_set_state(shared)
        self._graph.replay()
