"""A recorded product's tensors on the GPU, with our call and PyTorch's."""

from typing import Any

import torch
from torch.nn import functional

from portable_gemm.arrays.kinds import TorchKind
from portable_gemm.arrays.views import View, dense_view
from portable_gemm.errors import BackendError
from portable_gemm.frameworks.products import Product
from portable_gemm.planning.window import FORMS, TRANSPOSED, WEIGHT
from portable_gemm.porting.replay import failure_of, views_of
from portable_gemm.profiler.trial import Inputs, Trial
from portable_gemm.runtime.selection import current_choice


def device_array(view: View) -> Any:
    """With random values. PyTorch has no negative strides, so a reversed axis runs forwards."""
    if not torch.cuda.is_available():
        raise BackendError(
            "a PyTorch model's record needs a build of PyTorch that can use this GPU"
        )
    size, (low, high) = view.type.size, view.span()
    start = view.misalignment // size
    count = start + (high - low) // size + 1
    memory, _ = TorchKind().maker(dense_view(view.type, (count,)), torch.cuda.current_device())()
    memory = memory.normal_() if view.type.is_float else memory.random_(8)
    return memory.as_strided(view.shape, [abs(stride) // size for stride in view.strides], start)


class RecordedTrial(Trial):
    workload: Any

    def _draw_inputs(self) -> Inputs:
        return views_of(self.workload.recorded).mapped(device_array).named_arrays()

    def product(self, inputs: Inputs | None = None, **changes: Any) -> Product:
        operation, _, settings, _ = self.workload.recorded
        return Product.of(operation, inputs or self.input_sets[0], settings | changes)

    def kernel(self, **changes: Any) -> Any:
        return self.product(**changes).planned(current_choice()).planned.kernel

    def ours(self, inputs: Inputs, **changes: Any) -> Any:
        return self.product(inputs, **changes).run(current_choice())

    def verify(self, **changes: Any) -> str | None:
        return failure_of(self.product(**changes))

    def baseline(self, inputs: Inputs) -> Any:
        if "a" in inputs:
            return super().baseline(inputs)
        x, w, settings = inputs["x"], inputs["w"], self.product().for_convolution()
        (role, axes), ((slides, groups), shape) = (
            FORMS[settings.form],
            settings.shapes(x.shape, w.shape),
        )
        before, after = [s.before for s in slides], [s.after for s in slides]
        if role != TRANSPOSED and before != after:  # PyTorch pads both ends alike.
            x = functional.pad(x, [n for s in slides[::-1] for n in (s.before, s.after)])
            before = after = [0] * axes
        padding = [min(start, max(0, end)) for start, end in zip(before, after, strict=True)]
        window = [s.stride for s in slides], padding, [s.dilation for s in slides]
        if role == WEIGHT:
            return getattr(torch.nn.grad, settings.form)(x, shape, w, *window, groups)
        extra = [pad - min(pad, end) for pad, end in zip(padding, after, strict=True)]
        return torch.convolution(
            x, w, inputs.get("bias"), *window, role == TRANSPOSED, extra, groups
        )
