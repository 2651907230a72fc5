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


def u_net():
    """With each kind of convolution that a real one has."""

    def block(channels, outputs, **settings):
        layer = nn.Conv2d(channels, outputs, 3, padding=1, **settings)
        return nn.Sequential(layer, nn.GroupNorm(2, outputs), nn.SiLU())

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = block(3, 8)
            up = nn.ConvTranspose2d(16, 8, 2, stride=2)
            self.lower = nn.Sequential(block(8, 16, stride=2), block(16, 16, groups=16), up)
            self.last = nn.Sequential(block(16, 8), nn.Conv2d(8, 2, 1))

        def forward(self, x):
            skipped = self.first(x)
            return self.last(torch.cat([skipped, self.lower(skipped)], 1))

    return UNet()
