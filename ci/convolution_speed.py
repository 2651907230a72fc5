"""Times convolutions against cuDNN's, channels last, and ResNet-50's training step against stock.

The argument is the seed of the batch sizes.
"""

import copy
import functools
import random
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import torch
from model_speed import check, error_of, seconds_of
from models import prepared

from portable_gemm.ops.parallel import started
from portable_gemm.profiler.timing import median_seconds
from portable_gemm.profiler.workloads import Effort
from portable_gemm.runtime.selection import current_choice, locate
from portable_gemm.torch import ported

MOST_ERROR = 1e-3  # Against f32.


class Layer(NamedTuple):
    network: str
    side: int
    channels: int
    outputs: int
    taps: int
    stride: int = 1
    groups: int = 1
    is_transposed: bool = False


LAYERS = (
    Layer("ResNet", 224, 3, 64, 7, 2),
    *(Layer("ResNet", 56 >> i, 64 << i, 64 << i, 3) for i in range(4)),
    Layer("ResNet", 28, 256, 256, 3, 2),
    Layer("ResNet", 28, 512, 128, 1),
    Layer("ResNet", 28, 512, 1024, 1, 2),
    Layer("ResNeXt", 56, 128, 128, 3, groups=32),
    Layer("ResNeXt", 14, 512, 512, 3, groups=32),
    Layer("MobileNet", 112, 96, 96, 3, 2, 96),
    Layer("MobileNet", 14, 384, 384, 3, 1, 384),
    Layer("MobileNet", 56, 24, 144, 1),
    Layer("ConvNeXt", 56, 96, 96, 7, 1, 96),
    Layer("ConvNeXt", 28, 192, 384, 2, 2),
    Layer("U-Net", 128, 128, 64, 3),
    Layer("U-Net", 32, 512, 256, 2, 2, is_transposed=True),
)


class Trial:
    """Both contenders are PyTorch's operators, and ours is what `ported()` makes of them."""

    def __init__(self, layer: Layer, images: int) -> None:
        self.layer, self.images = layer, images
        _, side, channels, outputs, taps, stride, groups, is_transposed = layer
        first, second = (channels, outputs) if is_transposed else (outputs, channels)
        self.w = self._draw(first, second // groups, taps) / taps
        self.window = [stride] * 2, [(taps - 1) // 2] * 2, [1, 1], is_transposed, [0, 0], groups
        x = self._draw(images, channels, side)
        _, _, result_side, _ = self.forward((x,), self.w).shape
        pair_bytes = x.nbytes + 2 * images * outputs * result_side**2
        copies = min(8, 1 + 2 * locate(current_choice()).target.l2_bytes // pair_bytes)
        self.sets = [
            (self._draw(images, channels, side), self._draw(images, outputs, result_side) / 16)
            for _ in range(copies)
        ]

    @staticmethod
    def _draw(count: int, channels: int, side: int) -> Any:
        return torch.randn(count, side, side, channels, device="cuda").half().movedim(-1, 1)

    def forward(self, tensors: Any, w: Any) -> Any:
        return torch.convolution(tensors[0], w, None, *self.window)

    def backward(self, tensors: Any, w: Any) -> Any:
        x, of_output = tensors
        wanted = [True, True, False]
        return torch.ops.aten.convolution_backward(of_output, x, w, None, *self.window, wanted)[:2]

    def run_once(self) -> None:
        with ported(strict=True):
            self.found = self.forward(self.sets[0], self.w), *self.backward(self.sets[0], self.w)

    def check(self) -> None:
        wide = [each.float() for each in self.sets[0]], self.w.float()
        exact = self.forward(*wide), *self.backward(*wide)
        if not (error := max(map(error_of, self.found, exact))) <= MOST_ERROR:
            raise SystemExit(f"{self.layer} is wrong: its error is {error:.1e}")

    def seconds(self, work: Any) -> list[float]:
        theirs = functools.partial(work, w=self.w)

        def ours(tensors: Any) -> Any:
            with ported(strict=True):
                return theirs(tensors)

        runtime = locate(current_choice()).runtime
        return list(
            median_seconds([ours, theirs], self.sets, Effort(rounds=7, warmup_calls=1), runtime)
        )


def _for_reference() -> Any:
    return torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False)


def time_layers(seed: int) -> None:
    pick = random.Random(seed)
    trials = [
        Trial(x, pick.randint(*(4, 32) if x.network == "U-Net" else (16, 128))) for x in LAYERS
    ]
    with started(Trial.run_once, trials) as runs:  # Side by side, since they compile.
        [each.result() for each in runs]
    with _for_reference():
        for trial in trials:
            trial.check()
    ratios: dict[str, list[float]] = {"forward": [], "backward": []}
    for trial in trials:
        parts = []
        for name, found in ratios.items():
            ours, theirs = trial.seconds(getattr(trial, name))
            found.append(theirs / ours)
            parts.append(f"{name} {ours * 1e6:.0f} us, {found[-1]:.2f}")
        print(f"{trial.images} x {tuple(trial.layer)}: {'; '.join(parts)}", flush=True)
    for name, found in ratios.items():
        print(f"{name}: mean {statistics.geometric_mean(found):.2f}, worst {min(found):.2f}")


def time_training() -> None:
    model, x = prepared("ResNet-50")
    model = model.train().to(memory_format=torch.channels_last)
    x = x.contiguous(memory_format=torch.channels_last)

    def step(each: Any = model, images: Any = x) -> Any:
        each.zero_grad()
        each(images).float().logsumexp(1).mean().backward()
        return each.inner.classifier[1].weight.grad

    with _for_reference():
        exact = step(copy.deepcopy(model).float(), x.float())
    their_error, theirs = error_of(step(), exact), seconds_of(step)
    with ported(strict=True) as coverage:
        own_error, ours = error_of(step(), exact), seconds_of(step)
    print(
        f"ResNet-50's training step: {ours * 1e3:.1f} ms, {theirs / ours:.2f} of stock's speed; "
        f"{check('it', own_error, their_error)}; coverage {coverage.fraction:.3f}"
    )


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    time_training()  # First, since stock PyTorch is slower once a process has used `ported()`.
    time_layers(int(sys.argv[1]) if sys.argv[1:] else random.randrange(10**6))
