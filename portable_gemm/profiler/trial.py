"""A workload's tensors on the GPU, our call on them, and the one a PyTorch user would write."""

import random
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from portable_gemm.description.elements import TF32, ElementType, Operand
from portable_gemm.description.kernel import Kernel, accumulator_type, compute_type
from portable_gemm.description.target import find_target
from portable_gemm.description.typing_rules import multiplied_type
from portable_gemm.description.values import ceil_div
from portable_gemm.errors import BackendError, Error, OutOfMemoryError
from portable_gemm.frameworks.torch.precision import tf32_allowed
from portable_gemm.ops.calls import forget_calls
from portable_gemm.ops.gemm import gemm, plan
from portable_gemm.ops.pytorch.slopes import RULES
from portable_gemm.profiler import cutlass_peer
from portable_gemm.profiler.timing import host_seconds, median_seconds
from portable_gemm.profiler.workloads import HEAT, Effort, Workload
from portable_gemm.runtime.interface import Runtime
from portable_gemm.suite import reference

MAX_INPUT_SETS = 512
CHECKED_AT_ONCE = 1 << 25  # Elements of the result. The reference needs several float64 copies.

Inputs = dict[str, torch.Tensor]

HOST_WIDTH = 256  # So small a product takes less time on the card than on the host.


class Trial:
    def __init__(self, workload: Workload, runtime: Runtime) -> None:
        if not torch.cuda.is_available():
            raise BackendError("profiling needs a build of PyTorch that can use this GPU")
        self.workload = workload
        self.runtime = runtime
        self._generator = torch.Generator("cuda").manual_seed(0)
        try:
            first = self._draw_inputs()
            # Inputs that stayed in the L2 cache from call to call would flatter both sides.
            size = sum(x.numel() * x.element_size() for x in first.values())
            count = min(MAX_INPUT_SETS, max(2, ceil_div(2 * runtime.device.l2_bytes, size)))
            self.input_sets = [first, *(self._draw_inputs() for _ in range(count - 1))]
        except RuntimeError as error:
            if isinstance(error, Error) or not re.search("memory|overflow", str(error)):
                raise
            raise OutOfMemoryError(f"the inputs of {workload} do not fit on the GPU") from None

    def _draw(self, element: ElementType, *shape: int) -> torch.Tensor:
        dtype = getattr(torch, element.array_name)
        where: dict[str, Any] = {"device": "cuda", "generator": self._generator, "dtype": dtype}
        if element.is_float:
            return reference.without_subnormals(torch.randn(shape, **where))
        return torch.randint(-128 if dtype.is_signed else 0, 128, shape, **where)

    def _draw_matrix(self, operand: Operand, rows: int, columns: int) -> torch.Tensor:
        batch = (self.workload.batch,) * (self.workload.batch > 1)
        if operand.row_major:
            return self._draw(operand.type, *batch, rows, columns)
        return self._draw(operand.type, *batch, columns, rows).mT

    def _draw_inputs(self) -> Inputs:
        workload = self.workload
        m, n, k = workload.size
        inputs = {
            "a": self._draw_matrix(workload.a, m, k),
            "b": self._draw_matrix(workload.b, k, n),
        }
        if workload.beta:
            inputs["c"] = self._draw_matrix(workload.result, m, n)
        if workload.bias:
            inputs["bias"] = self._draw(workload.result.type, n)
        if not workload.result.row_major:  # A new result is row-major.
            inputs["out"] = self._draw_matrix(workload.result, m, n)
        return inputs

    def kernel(self, **changes: Any) -> Kernel:
        """The kernel that runs. Asking compiles it."""
        return plan(**self.input_sets[0], **self.workload.keywords | changes).kernel

    def ours(self, inputs: Inputs, **changes: Any) -> Any:
        return gemm(**inputs, **self.workload.keywords | changes)

    def baseline(self, inputs: Inputs) -> Any:
        workload = self.workload
        a, b = inputs["a"], inputs["b"]
        if not workload.a.type.is_float:
            result = torch._int_mm(a, b)
        elif workload.beta or workload.alpha != 1:
            add_product = torch.baddbmm if a.dim() == 3 else torch.addmm
            c = inputs.get("c", a.new_empty(()))
            result = add_product(c, a, b, alpha=workload.alpha, beta=workload.beta)
        elif workload.bias and b.dim() == 2:
            return self._activated(functional.linear(a, b.T, inputs["bias"]))
        else:
            result = a @ b
        return self._activated(result + inputs["bias"] if workload.bias else result)

    def _activated(self, result: Any) -> Any:
        activation = self.workload.activation
        return RULES[activation].value(result) if activation else result

    def race(self, effort: Effort) -> list[float]:
        """Seconds for a call of ours and, if there is one for these types, of the baseline."""
        with tf32_allowed(multiplied_type(self.workload.a.type, self.workload.precision) is TF32):
            contenders = [self.ours, *self._rivals()]
            ours, *theirs = median_seconds(contenders, self.input_sets, effort, self.runtime)
        return [ours, *sorted(theirs)[:1]]

    def _rivals(self) -> list[Callable[[Inputs], Any]]:
        """The fastest of them is the baseline."""
        if self.workload.baseline == "cutlass":
            return [] if cutlass_peer.what_is_missing() else self._fastest_of_cutlass()
        if self.workload.baseline == "f16":
            halves = {id(x): {name: y.half() for name, y in x.items()} for x in self.input_sets}
            return [lambda inputs: self.ours(halves[id(inputs)], precision=None, out_dtype=None)]
        if self.workload.baseline == "fused":
            return [self._fused]
        return [self.baseline] if self._has_baseline() else []

    def _fused(self, inputs: Inputs) -> Any:
        """PyTorch's only way to cuBLASLt's fused call."""
        is_gelu = self.workload.activation != "relu"
        return torch._addmm_activation(inputs["bias"], inputs["a"], inputs["b"], use_gelu=is_gelu)

    def _fastest_of_cutlass(self) -> list[Callable[[Inputs], Any]]:
        target, inputs = find_target(self.workload.target).name, self.input_sets[0]
        calls = list(cutlass_peer.calls(self.workload, target, self.runtime.device))
        wanted = self.baseline(inputs).float()
        # Its slices add up in the result's type, so this asks only for the right product.
        if not all((call(inputs) - wanted).norm() < 0.02 * wanted.norm() for call in calls):
            raise BackendError(f"CUTLASS's result for {self.workload} is wrong")
        heats = median_seconds(calls, self.input_sets, HEAT, self.runtime)
        return [calls[i] for i in sorted(range(len(calls)), key=heats.__getitem__)[:2]]

    def _has_baseline(self) -> bool:
        try:
            result = self.baseline(self.input_sets[0])
        except RuntimeError:
            return False
        return bool(result.dtype == getattr(torch, self.workload.result.type.array_name))

    def largest_errors(self) -> tuple[float, float]:
        """Ours and the baseline's, against float64 and relative to the largest element."""
        inputs = self.input_sets[0]
        exact = self.baseline({name: _wide(x) for name, x in inputs.items()})
        with tf32_allowed(False):
            ours, theirs = (_wide(call(inputs)) - exact for call in (self.ours, self.baseline))
        largest = exact.abs().max()
        return float(ours.abs().max() / largest), float(theirs.abs().max() / largest)

    def verify(self, **changes: Any) -> str | None:
        """Holds every element of our result against float64, and says what is wrong."""
        workload, inputs = self.workload, self.input_sets[0]
        (m, n, k), result = workload.size, workload.result.type
        got, kernel = self.ours(inputs, **changes), self.kernel()
        b = self._as_multiplied(inputs["b"])
        error = reference.sum_error(k, accumulator_type(kernel))
        error = error or reference.sum_error(0, compute_type(kernel))
        wrong, step = 0, max(1, CHECKED_AT_ONCE // (n * workload.batch))
        for start in range(0, m, step):
            rows = ..., slice(start, start + step), slice(None)
            addends = [workload.beta * _wide(inputs["c"][rows])] if workload.beta else []
            addends += [_wide(inputs["bias"])] if workload.bias else []
            a = self._as_multiplied(inputs["a"][rows])
            wanted = reference.expected(a, b, addends, workload.alpha, kernel, error)
            wrong += int(reference.wrong_elements(_wide(got[rows]), wanted, result).sum())
        return f"{wrong:,} of {got.numel():,} elements are wrong" if wrong else None

    def _as_multiplied(self, operand: torch.Tensor) -> torch.Tensor:
        element = multiplied_type(self.workload.a.type, self.workload.precision)
        if element is TF32:
            fraction, exponent = torch.frexp(operand.double())
            scale = 2.0 ** (element.mantissa_bits + 1)
            return torch.ldexp(torch.round(fraction * scale) / scale, exponent)
        if element.is_float:
            operand = operand.to(getattr(torch, element.array_name))
        return _wide(operand)


def host_costs() -> dict[str, dict[str, float]]:
    """Seconds on the host for a call whose kernel is compiled, in each situation."""
    return {
        "the same addresses": _warm_costs(),
        "new addresses": _costs_for(_shifted_matrices(), rounds=15),
        "a new number of rows": _costs_for(_matrices_of_new_heights(), rounds=5),
    }


def _shifted_matrices() -> list[torch.Tensor]:
    pool = torch.randn(4500 + 64, HOST_WIDTH, device="cuda", dtype=torch.float16)
    return [pool[start : start + 64] for start in range(4500)]


def _matrices_of_new_heights() -> list[torch.Tensor]:
    pool = torch.randn(4096, HOST_WIDTH, device="cuda", dtype=torch.float16)
    heights = [rows for rows in range(2, 4096) if rows % 4 != 1]
    for rows in range(1, 4096, 4):  # The others load the kernels, ours and PyTorch's.
        for multiply in (gemm, torch.mm):
            multiply(pool[:rows], pool[:HOST_WIDTH].T)
    forget_calls()  # So that planning is timed too.
    return [pool[:rows] for rows in random.sample(heights, 1000)]


def _costs_for(matrices: list[torch.Tensor], rounds: int) -> dict[str, float]:
    """Each side multiplies each matrix once."""
    b = torch.randn(HOST_WIDTH, HOST_WIDTH, device="cuda", dtype=torch.float16).T
    theirs, ours = iter(matrices), iter(matrices)
    calls = {"torch.mm": lambda: torch.mm(next(theirs), b), "gemm": lambda: gemm(next(ours), b)}
    seconds = host_seconds(list(calls.values()), rounds, len(matrices) // rounds)
    return dict(zip(calls, seconds, strict=True))


def _warm_costs() -> dict[str, float]:
    a, b, out = (torch.randn(64, 64, device="cuda", dtype=torch.float16) for _ in range(3))
    run = plan(a, b, out=out)
    calls = {
        "torch.mm": lambda: torch.mm(a, b),
        "gemm": lambda: gemm(a, b),
        "plan with out": lambda: run(a, b, out=out),
    }
    return dict(zip(calls, host_seconds(list(calls.values())), strict=True))


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.cdouble() if tensor.is_complex() else tensor.double()
