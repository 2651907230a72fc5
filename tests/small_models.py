"""Models for `portable-gemm port small_models:NAME`."""

import torch
from torch import nn


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.depthwise = nn.Conv2d(8, 8, 3, groups=8)
        self.activation = nn.ReLU()
        self.blocks = nn.Sequential(
            *(x for _ in range(3) for x in (nn.Linear(16, 16), nn.LayerNorm(16)))
        )
        self.head = nn.Linear(8, 5)

    def forward(self, x):
        x = self.activation(self.depthwise(self.activation(self.stem(x))))
        x = self.blocks(x.flatten(2))
        return self.head(x @ x.mT)


def mixer():
    return Mixer(), torch.randn(2, 3, 6, 6)
