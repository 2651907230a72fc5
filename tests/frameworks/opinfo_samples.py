"""Runs PyTorch's own samples, from the installed package, for the operators that we take over.

Importing them changes PyTorch's global settings, so they have a process of their own.
"""

import functools
import sys
from unittest import mock

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils.flop_counter import FlopCounterMode

from portable_gemm.runtime.emulator import EmulatorRuntime
from portable_gemm.torch import ported

OPERATORS = (
    *("mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "vdot", "matmul"),
    *("nn.functional.linear", "einsum"),
    *(f"nn.functional.conv{role}{axes}d" for role in ("", "_transpose") for axes in (1, 2, 3)),
)


def has_product(work):
    """By PyTorch's count, with the operators that it lacks."""

    def of_operands(*shapes, **_):
        return min(torch.Size(shape).numel() for shape in shapes[-2:])

    aten = torch.ops.aten
    missing = dict.fromkeys((aten.dot, aten.vdot, aten.mv, aten.addmv, aten.addbmm), of_operands)
    with FlopCounterMode(display=False, custom_mapping=missing) as counter:
        work()
    return counter.get_total_flops() > 0


def check_gradients(info, sample):
    tensors = [x.requires_grad_() for x in (sample.input, *sample.args) if torch.is_tensor(x)]

    def gradients(dtype):
        given = (x.to(dtype) if torch.is_tensor(x) else x for x in (sample.input, *sample.args))
        result = info.op(*given, **sample.kwargs)
        of_result = torch.arange(result.numel()).view(result.shape) % 5 - 2
        return torch.autograd.grad(result, tensors, of_result.to(dtype))

    wanted = gradients(torch.float64)
    with ported(strict=True) as coverage:
        torch.testing.assert_close(gradients(sample.input.dtype), wanted, atol=2e-3, rtol=2e-3)
    assert not coverage.fallbacks


def check(info, sample, launch):
    """Gives how many of its forms had a product to launch."""

    def call(function, first=sample.input, **more):
        return function(first, *sample.args, **sample.kwargs, **more)

    wanted, forms = call(info.op), [functools.partial(call, info.op)]
    if info.supports_out:
        forms.append(lambda: call(info.op, out=wanted.new_empty(0)))
    if info.inplace_variant and sample.input.shape == wanted.shape:
        forms.append(lambda: call(info.inplace_variant, sample.input.clone()))
    multiplies, is_half = has_product(forms[0]), wanted.dtype == torch.float16
    for form in forms:
        launch.reset_mock()
        with ported(strict=True):
            got = form()
        tolerance = {"atol": 0.5, "rtol": 4e-3} if is_half else {"atol": 2e-3, "rtol": 1e-4}
        torch.testing.assert_close(got, wanted, **tolerance, equal_nan=True)
        assert launch.called or not multiplies, sample
    if "conv" in info.name and wanted.is_floating_point():
        check_gradients(info, sample)
    return multiplies * len(forms)


if __name__ == "__main__":
    dtype, real = getattr(torch, sys.argv[1]), EmulatorRuntime._launch
    with mock.patch.object(EmulatorRuntime, "_launch", autospec=True, side_effect=real) as launch:
        for name in OPERATORS:
            samples = [
                (x, y) for x in op_db if x.name == name for y in x.sample_inputs("cpu", dtype)
            ]
            products = sum(check(*each, launch) for each in samples)
            assert products, name
            print(f"{name}: {len(samples)} samples, {products} calls with a product")
