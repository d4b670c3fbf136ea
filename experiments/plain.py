"""The paper's member as a researcher would write it: full kernels, float32, default layout and Adam."""

import math

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from distlesion.models.attention import ChannelAttention, SoftAttention, SqueezeExcitation


class PlainMember(nn.Module):
    """Takes normalised images (batch, 3, size, size)."""

    def __init__(self, backbone: str, head: str, classes: int, pretrained: bool = False) -> None:
        super().__init__()
        self.trunk = timm.create_model(backbone, pretrained=pretrained, num_classes=0)
        self.channels = inputs = math.ceil(self.trunk.num_features / 16)
        layers: list[nn.Module] = []
        for width in (128, 256):
            for kernel in (7, 5, 3, 1):
                layers += [
                    nn.Conv2d(inputs, width, kernel, padding="same", bias=False),
                    nn.BatchNorm2d(width),
                    nn.ReLU(),
                ]
                layers += [ChannelAttention(width)] if head == "channel" else []
                inputs = width
            layers += {"se": [SqueezeExcitation(width)], "soft": [SoftAttention(width)]}.get(head, [])
            layers.append(nn.MaxPool2d(2))
        dense = [nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 512), nn.ReLU(), nn.Linear(512, classes)]
        self.head = nn.Sequential(*layers, nn.Flatten(), *dense)
        for layer in self.head:
            if isinstance(layer, nn.Conv2d | nn.Linear):  # He's start values, as distlesion has
                nn.init.kaiming_normal_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor) -> Tensor:
        vector = self.trunk(images)
        padded = functional.pad(vector, (0, 16 * self.channels - vector.shape[1]))
        return self.head(padded.view(-1, self.channels, 4, 4))


class PlainTrainer:
    """`tuned` adds channels-last, fused Adam and, where the hardware has it, bf16."""

    def __init__(
        self,
        model: nn.Module,
        device: torch.device,
        tuned: bool,
        compile: bool,
        loss=functional.cross_entropy,
    ) -> None:
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        self.model, self.loss = model.to(device, memory_format=self.layout), loss
        self.optimizer = torch.optim.Adam(model.parameters(), fused=tuned or None)
        on_gpu = device.type == "cuda"
        self.forward = torch.compile(model, mode="reduce-overhead" if on_gpu else None) if compile else model
        has_bf16 = on_gpu or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        self.autocast = torch.autocast(device.type, torch.bfloat16, enabled=tuned and has_bf16)

    def step(self, inputs: Tensor, targets: Tensor) -> None:
        with self.autocast:
            loss = self.loss(self.forward(inputs), targets)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
