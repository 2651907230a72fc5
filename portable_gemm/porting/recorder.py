"""Collects a run's layers and products as they happen, for either framework."""

import collections
import dataclasses
import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.errors import ArgumentError
from portable_gemm.ops.inputs import view_of
from portable_gemm.ops.launch import Launch
from portable_gemm.porting.products import Product
from portable_gemm.porting.records import (
    MAX_LAYERS,
    MAX_SAMPLES,
    Layer,
    Layout,
    Record,
    RecordedProduct,
    Run,
)
from portable_gemm.porting.sampling import Array, on_host, own_error, sample_places
from portable_gemm.profiler.table import kernel_summary
from portable_gemm.runtime.selection import Choice

LAYER_SAMPLES = 4096
OUTPUT_SAMPLES = 65536
TOP_ROWS = 4096


class Checked(NamedTuple):
    """What is kept of one product."""

    kernel: str
    own_error: float


class Recorder:
    def __init__(self, choice: Choice | None, progress: Callable[[str], None] | None) -> None:
        self._choice, self._progress = choice, progress
        self._layers: list[tuple[Layer, Array]] = []
        self._outputs: list[tuple[Layer, Array]] = []
        self._calls: collections.Counter[str] = collections.Counter()
        self._products: dict[str, RecordedProduct] = {}

    def check(self, product: Product, result: Any) -> Checked:
        layouts = [x if x is None else _layout(x) for x in product.arrays]
        key = json.dumps([product.operation, layouts, product.settings], default=str)
        calls = self._products[key].calls if key in self._products else 0
        settings = json.loads(key)[2]
        self._products[key] = RecordedProduct(product.operation, layouts, settings, calls + 1)
        kernel = kernel_name(product.planned(self._choice)) if self._choice else "native"
        return Checked(kernel, own_error(product, result))

    def add_layer(self, name: str, kind: str, value: Any, products: list[Checked]) -> None:
        """One for each tensor in `value`."""
        kernels = list(dict.fromkeys(each.kernel for each in products))
        error = max((each.own_error for each in products), default=None)
        for index, (suffix, tensor) in enumerate(tensors_in(value)):
            layer, samples = self._sampled(name + suffix * bool(index), kind, tensor, LAYER_SAMPLES)
            self._layers.append((layer._replace(kernels=kernels, own_error=error), samples))
        if len(self._layers) > MAX_LAYERS:
            raise ArgumentError(f"a record holds at most {MAX_LAYERS:,} calls of layers")
        if self._progress:
            self._progress(name)

    def add_outputs(self, value: Any) -> None:
        if not next(tensors_in(value), None):
            raise ArgumentError(
                f"the model gave a {type(value).__name__}, with no tensor to record"
            )
        for suffix, tensor in tensors_in(value):
            layer, samples = self._sampled(f"output{suffix}", "output", tensor, OUTPUT_SAMPLES)
            if tensor.ndim and tensor.shape[-1] > 1 and "float" in layer.dtype:
                rows = tensor.reshape(-1, tensor.shape[-1])[:TOP_ROWS]
                layer = layer._replace(top=on_host(rows).argmax(-1).tolist())
            self._outputs.append((layer, samples))

    def finished(self, run: Run) -> Record:
        """Where there are very many layers, each keeps fewer samples."""
        both = self._layers + self._outputs
        is_over = sum(layer.samples for layer, _ in both) > MAX_SAMPLES
        kept = [samples[: MAX_SAMPLES // len(both) if is_over else None] for _, samples in both]
        layers = [x._replace(samples=len(own)) for (x, _), own in zip(both, kept, strict=True)]
        count, products = len(self._layers), list(self._products.values())
        return Record(run, layers[:count], layers[count:], products, np.concatenate([[], *kept]))

    def dtypes(self) -> set[str]:
        return {layer.dtype for layer, _ in self._layers + self._outputs}

    def _sampled(self, name: str, kind: str, tensor: Any, count: int) -> tuple[Layer, Array]:
        values = on_host(tensor)
        if values.dtype.kind == "c":
            values = np.stack([values.real, values.imag], -1)
        samples = values.flat[sample_places(values.size, count)].astype(np.float64)
        counts = (int(np.count_nonzero(test(values))) for test in (np.isnan, np.isinf))
        dtype = str(tensor.dtype).removeprefix("torch.")
        self._calls[name] += 1
        facts = name, self._calls[name] - 1, kind, list(tensor.shape), dtype
        return Layer(*facts, next(counts), next(counts), len(samples), [], None), samples


def tensors_in(value: Any, suffix: str = "") -> Iterator[tuple[str, Any]]:
    """The numeric arrays in nested lists, mappings and dataclasses, each with the way to it."""
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, (Mapping, list, tuple)):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_in(each, f"{suffix}[{key}]")
    elif isinstance(value, (np.ndarray, np.generic)):
        if value.dtype.kind not in "OSU":
            yield suffix, np.asarray(value)
    elif hasattr(value, "detach") and str(value.layout) == "torch.strided":
        yield suffix, value.dequantize() if value.is_quantized else value


def kernel_name(call: Any) -> str:
    """The instruction and the tiles of a planned call."""
    if call.kernel is None:
        return kernel_summary(None)
    steps = (each for each in call.recipe.steps if isinstance(each, Launch) and each.instruction)
    instruction = next((each.instruction for each in steps), None)
    if instruction is None:
        return "no product"
    name = instruction.name.replace("{n}", str(call.kernel.warp[1]))
    return f"{name}, {kernel_summary(call.kernel)}"


def _layout(array: Any) -> Layout:
    element, shape, strides, misalignment, _ = view_of("an operand", array)
    return Layout(element.name, list(shape), list(strides), misalignment * bool(math.prod(shape)))
