"""Collects a run's layers and products as they happen, for either framework."""

import collections
import dataclasses
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from portable_gemm.arrays.inputs import view_of
from portable_gemm.arrays.quantised import Quantized
from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.products import Product
from portable_gemm.planning.launch import Launch
from portable_gemm.porting.differences import Sampled
from portable_gemm.porting.entries import (
    MAX_LAYERS,
    MAX_SAMPLES,
    Input,
    Layout,
    Ranking,
    RecordedProduct,
    Run,
)
from portable_gemm.porting.quantised_layouts import quantised_layout
from portable_gemm.porting.records import Record
from portable_gemm.porting.sampling import on_host, own_error, sample_places
from portable_gemm.profiler.table import kernel_summary
from portable_gemm.runtime.selection import Choice

LAYER_SAMPLES = 4096
OUTPUT_SAMPLES = 65536
INPUT_SAMPLES = 256
TOP_ROWS = 4096
RANKED_ELEMENTS = 1 << 17  # Of one ranking.
MAX_SIDE_VALUES = 1 << 20  # Of all inputs, and of all rankings: they go into the record's text.


class Checked(NamedTuple):
    """What is kept of one product."""

    kernel: str
    own_error: float | None


class Recorder:
    def __init__(self, choice: Choice | None, progress: Callable[[str], None] | None) -> None:
        self._choice, self._progress = choice, progress
        self._layers: list[Sampled] = []
        self._outputs: list[Sampled] = []
        self._rankings: list[Ranking] = []
        self._calls: collections.Counter[str] = collections.Counter()
        self._products: dict[str, RecordedProduct] = {}
        self._input_room = self._ranking_room = MAX_SIDE_VALUES

    def check(self, product: Product, result: Any) -> Checked:
        layouts = {name: _layout(name, x) for name, x in product.named_arrays().items()}
        key = json.dumps([product.operation, layouts, product.settings], default=str)
        calls = self._products[key].calls if key in self._products else 0
        settings = json.loads(key)[2]
        self._products[key] = RecordedProduct(product.operation, layouts, settings, calls + 1)
        return Checked(self._kernel_for(product), own_error(product, result))

    def _kernel_for(self, product: Product) -> str:
        if not self._choice:
            return "native"
        name = kernel_name(product.planned(self._choice))
        formats = {x.format for x in product.named_arrays().values() if isinstance(x, Quantized)}
        return f"{' and '.join(sorted(formats))} on {name}" if formats else name

    def sample_input(self, origin: str, tensor: Any) -> Input:
        found = _sampled(origin, tensor, min(INPUT_SAMPLES, self._input_room))
        self._input_room -= len(found.values)
        return found

    def add_layer(
        self,
        name: str,
        kind: str,
        value: Any,
        products: Sequence[Checked],
        inputs: Sequence[Input | None] = (),
    ) -> None:
        """One for each tensor in `value`."""
        kernels = list(dict.fromkeys(each.kernel for each in products))
        error = max((x.own_error for x in products if x.own_error is not None), default=None)
        for index, (suffix, tensor) in enumerate(tensors_in(value)):
            layer, samples = self._layer(name + suffix * bool(index), kind, tensor, LAYER_SAMPLES)
            given = tuple(inputs) if any(inputs) and not index else ()
            layer = layer._replace(kernels=kernels, own_error=error, inputs=given)
            self._layers.append(Sampled(layer, samples))
        if len(self._layers) > MAX_LAYERS:
            raise ArgumentError(f"a record holds at most {MAX_LAYERS:,} calls of layers")
        if self._progress:
            self._progress(name)

    def add_ranking(self, name: str, scores: Any, indices: Any, axis: int) -> None:
        """`indices` are places along that axis of `scores`. They may lack it, if there is one."""
        scores, indices = on_host(scores), on_host(indices)
        if not (scores.size and scores.ndim and indices.size):
            return
        indices = indices if indices.ndim == scores.ndim else np.expand_dims(indices, axis)
        # Looked up here, since an operator that gives wrong indices may still give right values.
        picked = np.take_along_axis(scores, indices.clip(0, scores.shape[axis] - 1), axis)
        picks = indices.shape[axis]
        kept = min(RANKED_ELEMENTS, self._ranking_room) // picks * picks
        with np.errstate(over="ignore"):
            listed = [np.moveaxis(x, axis, -1).ravel()[:kept] for x in (indices, picked)]
            arrays = listed[0].astype(np.int32), listed[1].astype(np.float32)
        self._ranking_room -= len(arrays[0])
        place = name, self._next_call(name), len(self._layers)
        self._rankings.append(Ranking(*place, [indices.size // picks, picks], *arrays))

    def add_outputs(self, value: Any) -> None:
        if not next(tensors_in(value), None):
            raise ArgumentError(
                f"the model gave a {type(value).__name__}, with no tensor to record"
            )
        for suffix, tensor in tensors_in(value):
            layer, samples = self._layer(f"output{suffix}", "output", tensor, OUTPUT_SAMPLES)
            if tensor.ndim and tensor.shape[-1] > 1 and "float" in layer.dtype:
                rows = tensor.reshape(-1, tensor.shape[-1])[:TOP_ROWS]
                layer = layer._replace(top=on_host(rows).argmax(-1).tolist())
            self._outputs.append(Sampled(layer, samples))

    def finished(self, run: Run) -> Record:
        """Where there are very many layers, each keeps fewer samples."""
        both = self._layers + self._outputs
        is_over = sum(layer.samples for layer, _ in both) > MAX_SAMPLES
        kept = [samples[: MAX_SAMPLES // len(both) if is_over else None] for _, samples in both]
        layers = [x._replace(samples=len(own)) for (x, _), own in zip(both, kept, strict=True)]
        count, products = len(self._layers), list(self._products.values())
        samples = np.concatenate([[], *kept])
        return Record(run, layers[:count], layers[count:], products, samples, self._rankings)

    def dtypes(self) -> set[str]:
        return {layer.dtype for layer, _ in self._layers + self._outputs}

    def _layer(self, name: str, kind: str, tensor: Any, count: int) -> Sampled:
        return Sampled.of(_sampled(name, tensor, count), kind, self._next_call(name))

    def _next_call(self, name: str) -> int:
        self._calls[name] += 1
        return self._calls[name] - 1


def _sampled(name: str, tensor: Any, count: int) -> Input:
    values = on_host(tensor)
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], -1)
    samples = values.flat[sample_places(values.size, count)].astype(np.float64)
    nans, infinities = (int(np.count_nonzero(test(values))) for test in (np.isnan, np.isinf))
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Input(name, list(tensor.shape), dtype, nans, infinities, samples)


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
    planned = call.planned
    if planned.summary:
        return str(planned.summary)
    if planned.kernel is None:
        return kernel_summary(None)
    schedules = (x.schedule for x in planned.steps.steps if isinstance(x, Launch) and x.schedule)
    schedule = next(schedules, None)
    summary = kernel_summary(planned.kernel)
    return f"{schedule.instruction_name}, {summary}" if schedule else "no product"


def _layout(name: str, array: Any) -> Layout:
    if isinstance(array, Quantized):
        return quantised_layout(array)
    element, shape, strides, misalignment, _ = view_of(name, array)
    return Layout(element.name, list(shape), list(strides), misalignment * bool(math.prod(shape)))
