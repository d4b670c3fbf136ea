"""The paper's member as a researcher would write it: full kernels, float32, default layout and Adam."""

import math

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from distlesion.models.attention import ChannelAttention, SoftAttention, SqueezeExcitation


class PlainMember(nn.Module):
    def __init__(self, backbone: str, head: str, classes: int) -> None:
        super().__init__()
        self.trunk = timm.create_model(backbone, num_classes=0)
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

    def forward(self, images: Tensor) -> Tensor:
        vector = self.trunk(images)
        padded = functional.pad(vector, (0, 16 * self.channels - vector.shape[1]))
        return self.head(padded.view(-1, self.channels, 4, 4))


class PlainTrainer:
    """`tuned` adds channels-last, fused Adam and, on a GPU, bf16. `mode` is that of torch.compile."""

    def __init__(
        self, backbone: str, head: str, device: torch.device, tuned: bool, mode: str | None = None
    ) -> None:
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        model = PlainMember(backbone, head, 7).to(device, memory_format=self.layout)
        self.optimizer = torch.optim.Adam(model.parameters(), fused=tuned or None)
        self.model = torch.compile(model, mode=mode) if mode else model
        self.autocast = torch.autocast(device.type, torch.bfloat16, enabled=tuned and device.type == "cuda")

    def step(self, images: Tensor, labels: Tensor, step: int) -> None:
        with self.autocast:
            pixels = (images.permute(0, 3, 1, 2) / 255).contiguous(memory_format=self.layout)
            loss = functional.cross_entropy(self.model(pixels), labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
