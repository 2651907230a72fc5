"""Four well-known networks in plain PyTorch, with random weights, for ci/model_speed.py."""

import math

import torch
from torch import nn
from torch.nn import functional


def convolution(
    inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False)
    return [layer, nn.BatchNorm2d(outputs)]


class Residual(nn.Module):
    def __init__(self, body: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.shortcut(x)


def classifier(layers: list[nn.Module], width: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))


def resnet50() -> nn.Module:
    layers, width = [*convolution(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for inner, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and inner > 64 else 1
            body = [*convolution(width, inner, 1), nn.ReLU(True)]
            body += [*convolution(inner, inner, 3, stride), nn.ReLU(True)]
            body += convolution(inner, 4 * inner, 1)
            shortcut = convolution(width, 4 * inner, 1, stride) if block == 0 else []
            layers, width = [*layers, Residual(body, shortcut), nn.ReLU(True)], 4 * inner
    return classifier(layers, width)


def mobilenet_v2() -> nn.Module:
    layers, width = [*convolution(3, 32, 3, 2), nn.ReLU6(True)], 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, blocks, first_stride in stages:
        for block in range(blocks):
            inner, stride = width if outputs == 16 else 6 * width, 1 if block else first_stride
            body = [*convolution(width, inner, 1), nn.ReLU6(True)] if inner != width else []
            body += [*convolution(inner, inner, 3, stride, groups=inner), nn.ReLU6(True)]
            body += convolution(inner, outputs, 1)
            layers, width = layers + ([Residual(body, [])] if block else body), outputs
    return classifier([*layers, *convolution(width, 1280, 1), nn.ReLU6(True)], 1280)


WIDTH, HEADS, DEPTH = 768, 12, 12


def attention(*sides: torch.Tensor, causal: bool) -> torch.Tensor:
    query, key, value = (x.unflatten(-1, (HEADS, -1)).transpose(1, 2) for x in sides)
    mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=causal)
    return mixed.transpose(1, 2).flatten(2)


class BertLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        attended = attention(self.query(x), self.key(x), self.value(x), causal=False)
        x = self.first_norm(self.mix(attended) + x)
        return self.second_norm(self.down(functional.gelu(self.up(x))) + x)


class Gpt2Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.sides, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.mix(attention(*self.sides(self.first_norm(x)).split(WIDTH, 2), causal=True))
        h = self.up(self.second_norm(x))
        # Spelled out, as GPT-2's published code has it.
        h = 0.5 * h * (1 + torch.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * torch.pow(h, 3.0))))
        return x + self.down(h)


class Transformer(nn.Module):
    def __init__(self, vocabulary: int, layers: list[nn.Module]) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, WIDTH), nn.Embedding(1024, WIDTH)
        self.layers = nn.Sequential(*layers)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.layers(self.tokens(tokens) + self.positions.weight[: tokens.shape[1]])


def bert_base() -> nn.Module:
    return Transformer(30522, [nn.LayerNorm(WIDTH), *(BertLayer() for _ in range(DEPTH))])


def gpt2() -> nn.Module:
    head = [nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 50257, bias=False)]
    return Transformer(50257, [*(Gpt2Layer() for _ in range(DEPTH)), *head])
