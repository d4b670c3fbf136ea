"""A classifier: a backbone with one or more heads."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from distlesion.core.errors import UserError
from distlesion.models.architecture import Architecture
from distlesion.models.backbones import create_backbone
from distlesion.models.familiarity import Familiarity
from distlesion.models.fusion import Fusion
from distlesion.models.heads import create_head
from distlesion.models.views import take_view


def inference_batch(device: torch.device) -> int:
    """A batch size large enough to fill a GPU, or small enough to stay in a CPU's cache."""
    return 128 if device.type == "cuda" else 16


def place[Module: nn.Module](network: Module, device: torch.device) -> Module:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@contextmanager
def exact_inference(network: nn.Module) -> Iterator[None]:
    """Inference in full float32. With cuDNN's default, TF32, a CPU could not reproduce a GPU's results."""
    network.eval()
    with (
        torch.inference_mode(),
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
    ):
        yield


class Network(nn.Module):
    """Maps uint8 images (batch, size, size, 3) to logits (batch, heads, classes)."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, weights: Path | None = None) -> None:
        super().__init__()
        self.architecture = architecture
        self.trunk = create_backbone(architecture.backbone, architecture.size, weights, architecture.layout)
        self.features = features = getattr(self.trunk, "head_hidden_size", None) or self.trunk.num_features
        self.heads = nn.ModuleList(
            create_head(kind, features, architecture.classes, architecture.head_width, architecture.shortcut)
            for kind in architecture.heads
        )
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.trunk.pretrained_cfg[name]))
        self._frozen: list[nn.Module] = []
        fields = architecture.fields
        self.fusion = self.create_fusion(fields, architecture.fields_shortcut) if fields else None
        self.familiarity = Familiarity(features, architecture.classes) if architecture.familiarity else None

    def create_fusion(self, fields: int, shortcut: bool) -> Fusion:
        return Fusion(self.features, len(self.heads), self.architecture.classes, fields, shortcut)

    def forward(self, images: Tensor) -> Tensor:
        return self._logits(self._vector(images))

    def _vector(self, images: Tensor) -> Tensor:
        # Normalises whole rows of pixels, since broadcasting over three channels does not vectorise.
        mean, std = (each.repeat(images.shape[2]) for each in (self.mean, self.std))
        rows = (images.flatten(2) - mean) / std
        return self.trunk(rows.reshape(images.shape).permute(0, 3, 1, 2))

    def _logits(self, vector: Tensor) -> Tensor:
        return torch.stack([head(vector) for head in self.heads], 1).float()

    def stages(self) -> list[list[nn.Parameter]]:
        """The trunk's parameters, from its stem to its last stage."""
        groups = timm.models.group_parameters(self.trunk, self.trunk.group_matcher(coarse=True), True)
        return [groups[stage] for stage in sorted(groups)]

    def freeze(self, stages: int) -> None:
        """Fix the trunk's first stages, counting the stem as one, and their batch-norm statistics."""
        if not stages:
            return
        groups = self.stages()
        if stages > len(groups):
            raise UserError(
                f"train.freeze={stages} exceeds this backbone's stages; give at most {len(groups)}."
            )
        for stage in groups[:stages]:
            for parameter in stage:
                parameter.requires_grad_(False)
        self._frozen = [
            module
            for module in self.trunk.modules()
            if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad
        ]

    def drop_patches(self, share: float) -> None:
        """In training, the trunk sees a random part of each image's patches. It predicts from all."""
        if not share:
            return
        if not isinstance(self.trunk, timm.models.VisionTransformer):
            raise UserError(
                f"train.drop_patches needs a plain vision transformer, which {self.architecture.backbone} "
                "is not; set it under per_backbone."
            )
        self.trunk.patch_drop = timm.layers.PatchDropout(share, self.trunk.num_prefix_tokens)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen:
            module.eval()
        return self

    def keep_heads(self, kept: list[int]) -> None:
        """Remove all heads but those at these indices, whose predictions do not change."""
        kinds = self.architecture.heads
        self.architecture = replace(self.architecture, heads=tuple(kinds[index] for index in kept))
        self.heads = nn.ModuleList(self.heads[index] for index in kept)
        if self.fusion:
            state = self.fusion.state_dict()
            for name in ("classifier.weight", "classifier.bias"):
                state[name] = state[name].unflatten(0, (len(kinds), -1))[kept].flatten(0, 1)
            self.fusion = self.create_fusion(self.architecture.fields, self.architecture.fields_shortcut)
            self.fusion.train(self.training).load_state_dict(state)

    def features_and_logits(self, images: Tensor) -> Tensor:
        """The trunk's features and, beside them, the heads' logits."""
        vector = self._vector(images)
        return torch.cat([vector.float(), self._logits(vector).flatten(1)], 1)

    def head_probabilities(self, frozen: Tensor, fields: Tensor | None = None) -> Tensor:
        """Probabilities (batch, heads, classes) from `features_and_logits` and any patient fields."""
        if fields is None or self.fusion is None:
            return frozen[:, self.features :].reshape(frozen.shape[0], len(self.heads), -1).softmax(2)
        return self.fusion(torch.cat([frozen, fields.to(frozen.device)], 1)).softmax(2)

    def frozen(self, squares: Tensor, view: int = 0) -> Tensor:
        """`features_and_logits` for one view of the images, in evaluation mode and without gradients."""
        with exact_inference(self):
            return self.features_and_logits(take_view(squares, self.architecture.size, view))

    def views(self, squares: Tensor, count: int) -> Tensor:
        """`frozen` for each view: (views, batch, features + logits)."""
        return torch.stack([self.frozen(squares, view) for view in range(count)])

    @torch.inference_mode()
    def view_probabilities(self, frozen: Tensor, fields: Tensor | None = None) -> Tensor:
        """`head_probabilities` for each of `views`."""
        return torch.stack([self.head_probabilities(view, fields) for view in frozen])

    @torch.inference_mode()
    def answer(
        self, squares: Tensor, views: int = 1, fields: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Each head's probabilities, as the mean over views, and the unfamiliarity of the first view."""
        frozen = self.views(squares, views)
        unfamiliarity = self.familiarity(frozen[0, :, : self.features]) if self.familiarity else None
        return self.view_probabilities(frozen, fields).mean(0), unfamiliarity

    def probabilities(self, squares: Tensor, views: int = 1) -> Tensor:
        return self.answer(squares, views)[0]


@contextmanager
def without_values() -> Iterator[None]:
    """Parameters made here go to the meta device: shapes without values, whatever their size."""

    # Other tensors keep their values, since some timm models compute their layout from them.
    def to_meta(_module: nn.Module, _name: str, parameter: nn.Parameter) -> Any:
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        yield


def empty_network(architecture: Architecture) -> Network:
    with without_values():
        return Network(architecture).to("meta")
