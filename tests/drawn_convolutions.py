"""Seeded convolutions of every kind, and what PyTorch makes of them in f64."""

import random
from typing import NamedTuple

import torch

KINDS = (
    "plain",
    "wide",
    "grouped",
    "small groups",
    "joined",
    "depthwise",
    "multiplied",
    "pointwise",
)


class Drawn(NamedTuple):
    x: tuple
    w: tuple
    settings: dict
    is_transposed: bool
    channels_last: tuple  # For x, w and the output's gradient.

    @property
    def function(self):
        name = f"conv{'_transpose' * self.is_transposed}{len(self.x) - 2}d"
        return getattr(torch.nn.functional, name)


def draw(seed, kind):
    """The seed's last digits go through the forms, so that any six in a row have them all."""
    pick = random.Random(f"{seed} {kind}")
    axes, is_transposed = 1 + seed % 3, bool(seed % 2)

    def each(*choices):
        return tuple(pick.choice(choices) for _ in range(axes))

    groups = {"grouped": pick.choice((2, 3)), "depthwise": pick.choice((5, 8, 24)), "multiplied": 3}
    groups["small groups"] = (4, 6, 7, 16, 20)[seed % 5]
    groups["joined"] = (2, 4, 6, 8, 12)[seed % 5]
    channels, outputs = {
        "joined": ((16, 32, 16, 8)[seed % 4], (16, 16, 32, 8, 32, 16, 16)[seed % 7]),
        "small groups": ((2, 4, 3, 8)[seed % 4], (4, 2, 8, 4, 5)[seed % 5]),
        "wide": (pick.choice((64, 64, 128)), pick.choice((64, 64, 72))),  # These suit TMA.
        "depthwise": (1, 1),
        "multiplied": (1, 2),
    }.get(kind) or (pick.choice((1, 3, 4, 8, 16)), pick.choice((1, 5, 8, 24)))
    taps = each(1) if kind == "pointwise" else each(1, 2, 3, 3, 4 if axes < 3 else 2)
    settings = {"stride": each(1, 1, 2, 2, 3), "dilation": each(1, 1, 1, 2)}
    settings |= {"padding": each(0) if kind == "pointwise" else each(0, 1, 2)}
    spare = each(*range((40, 9, 3)[axes - 1]))
    along = [*zip(taps, spare, *settings.values(), strict=True)]
    if is_transposed:
        sizes = [1 + more + 2 * pad // stride + (pad > 0) for _, more, stride, _, pad in along]
        settings["output_padding"] = tuple(pick.randrange(max(x[2:4])) for x in along)
    else:
        sizes = [max(1, (n - 1) * step + 1 - 2 * pad) + more for n, more, _, step, pad in along]
    count = settings["groups"] = groups.get(kind, 1)
    w = (channels * count, outputs) if is_transposed else (outputs * count, channels)
    layouts = (True,) * 3 if kind == "wide" else tuple(pick.random() < 0.5 for _ in range(3))
    x = pick.choice((1, 2, 3)), channels * count, *sizes
    return Drawn(x, (*w, *taps), settings, is_transposed, layouts)


def whole(shape, channels_last=False):
    """Small whole numbers in f64, so that every sum is exact."""
    values = torch.randint(-2, 3, shape).double()
    return values.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else values


def with_gradients(function, drawn, tensors, of_output):
    tensors = [x.detach().requires_grad_() for x in tensors]
    output = function(*tensors, **drawn.settings)
    return output, *torch.autograd.grad(output, tensors, of_output)


def check(drawn, function, dtype, device, scope):
    """`function` is run within `scope`, and must give PyTorch's result and gradients exactly."""
    x, w = map(whole, (drawn.x, drawn.w), drawn.channels_last)
    shape = drawn.function(x, w, **drawn.settings).shape
    tensors, of_output = (x, w, whole(shape[1:2])), whole(shape, drawn.channels_last[2])
    plain = [each.contiguous() for each in tensors]
    wanted = with_gradients(drawn.function, drawn, plain, of_output.contiguous())
    *own, of_output = (each.to(device, dtype) for each in (*tensors, of_output))
    with scope:
        got = with_gradients(function, drawn, own, of_output)
    for name, found, exact in zip(("output", "x", "w", "bias"), got, wanted, strict=True):
        assert torch.equal(found.cpu(), exact.to(dtype)), f"{name} of {drawn}"
