"""A call, worked out once for arrays of given signatures, and then run on any such arrays."""

from collections.abc import Sequence
from typing import Any

from portable_gemm.description.elements import U8
from portable_gemm.description.kernel import compute_type, operands
from portable_gemm.errors import ArgumentError
from portable_gemm.ops.arrays import Kind, View, dense_view
from portable_gemm.ops.launch import Scalar
from portable_gemm.ops.options import (
    Options,
    parse_scalar,
    refuse_contradictions,
    result_type,
    with_epilogue_types,
)
from portable_gemm.ops.overlap import refuse_overlap, refuse_self_overlap
from portable_gemm.ops.recipe import Recipe
from portable_gemm.ops.select import choose_kernel
from portable_gemm.ops.shapes import make_problem, result_shape
from portable_gemm.ops.staging import Staged
from portable_gemm.runtime.selection import Location

# The order in which a call's arrays are passed around. The scalars are here if they are arrays.
NAMES = ("a", "b", "c", "bias", "out", "alpha", "beta")
OUT = NAMES.index("out")
_ONE = Scalar(value=1)


def result_view(a: View, b: View, out: View | None, options: Options) -> View:
    element = result_type(options, a.type, out and out.type)
    column_major = options.kernel is not None and not operands(options.kernel)[2].row_major
    return out or dense_view(element, result_shape(a, b), column_major)


class Call:
    """For arrays that the device reaches where they lie."""

    def __init__(
        self,
        location: Location,
        device: int | None,
        kinds: Sequence[Kind | None],
        views: Sequence[View | None],
        options: Options,
    ) -> None:
        a, b, c, bias, out = views[: OUT + 1]
        assert a and b and kinds[0]
        self.kind, self.device = kinds[0], device
        self.result = result_view(a, b, out, options)
        self.compute = compute_type(self.result.type)
        problem = make_problem(*self._as_device_sees(a, b, c, bias, self.result))
        if out:
            refuse_self_overlap(out)
        if options.kernel:
            refuse_contradictions(options.kernel, problem)
        problem = problem.simplified()
        self.kernel = options.kernel or choose_kernel(problem, options, location.target)
        kernel = with_epilogue_types(self.kernel, problem)
        self.recipe = Recipe(location, problem, kernel, options.split_k or 1)

        self._make_result = self.kind.maker(self.result, device)
        self._make_scratch = self.kind.maker(dense_view(U8, (self.recipe.scratch_bytes,)), device)
        self._out_kind = kinds[OUT]
        self._other_kinds = {kind for kind in kinds if kind and kind is not self.kind}
        # Input i can overlap out only if its address less out's lies between two bounds.
        low, high = self.result.span()
        self._inputs = [
            (i, view, low - view.span()[1], high - view.span()[0])
            for i, view in enumerate(views)
            if view and i != OUT and 0 not in view.shape + self.result.shape
        ]

    def _as_device_sees(self, *views: Any) -> Sequence[Any]:
        return views

    def __call__(self, pointers: Sequence[int], out: Any, alpha: Any, beta: Any) -> Any:
        a, b, c, bias, d, alpha_address, beta_address = pointers
        alpha = (
            _ONE
            if alpha.__class__ is int and alpha == 1
            else self._scalar("alpha", alpha_address, alpha)
        )
        beta = (
            _ONE
            if beta.__class__ is int and beta == 1
            else self._scalar("beta", beta_address, beta)
        )
        if out is None:
            out, d = self._make_result()
        else:
            for i, view, low, high in self._inputs:
                if low < pointers[i] - d < high:
                    refuse_overlap(NAMES[i], pointers[i], view, d, self.result)
            self._out_kind.note_written(out)  # type: ignore[union-attr]
        self._run((a, b, c, bias, d), alpha, beta)
        return out

    def _scalar(self, name: str, address: int, value: Any) -> Scalar:
        return Scalar(address) if address else Scalar(0, parse_scalar(name, value, self.compute))

    def _run(self, pointers: tuple[int, ...], alpha: Scalar, beta: Scalar) -> None:
        recipe = self.recipe
        # The allocator may reuse the scratch once this returns, but only in stream order.
        _scratch, address = self._make_scratch() if recipe.scratch_bytes else (None, 0)
        if self.device is None:
            recipe.run((*pointers, address), alpha, beta, 0)
            return
        stream = self.kind.stream(self.device)
        if not self._other_kinds:
            recipe.run((*pointers, address), alpha, beta, stream)
            return
        # Each library has a current stream of its own, and the work must be in order on all.
        others = {kind.stream(self.device) for kind in self._other_kinds} - {stream}
        for other in others:
            recipe.runtime.order_streams(other, stream)
        recipe.run((*pointers, address), alpha, beta, stream)
        for other in others:
            recipe.runtime.order_streams(stream, other)


class StagedCall(Call):
    """For host arrays on a GPU."""

    def _as_device_sees(self, *views: Any) -> Sequence[Any]:
        self._staged = [view and Staged(view) for view in views]
        return [staged and staged.view for staged in self._staged]

    def _run(self, pointers: tuple[int, ...], alpha: Scalar, beta: Scalar) -> None:
        runtime = self.recipe.runtime
        stream = runtime.current_stream()
        *inputs, result = self._staged
        buffers: list[Any] = [
            x and x.upload(runtime, at, stream) for x, at in zip(inputs, pointers, strict=False)
        ]
        buffers += [result.allocate(runtime), runtime.allocate(max(1, self.recipe.scratch_bytes))]
        self.recipe.run(tuple(x.pointer if x else 0 for x in buffers), alpha, beta, stream)
        result.download(runtime, pointers[OUT], buffers[OUT], stream)


def refuse_mixed_devices(devices: dict[str, int | None]) -> None:
    if len(set(devices.values())) > 1:
        places = (
            f"{n} is on {'the host' if d is None else f'GPU {d}'}" for n, d in devices.items()
        )
        raise ArgumentError(f"the arrays must all be on one device, but {', '.join(places)}")
