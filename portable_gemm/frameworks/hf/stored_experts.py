"""Reads a checkpoint's quantised experts, and stacks them for `moe`."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from portable_gemm.arrays.quantised import Quantized, with_all_parts
from portable_gemm.description.values import ceil_div
from portable_gemm.errors import ArgumentError, ArgumentTypeError, printable
from portable_gemm.frameworks.hf.experts import halves
from portable_gemm.frameworks.hf.readers import read_layer
from portable_gemm.frameworks.hf.readers.common import Reader, fields, powers_of_two
from portable_gemm.frameworks.hf.stored import Stored, StoredLayer, Tensor

ONE_OF_MANY = re.compile(r"(.*\bexperts)\.(\d+)\.(w[123]|gate_proj|up_proj|down_proj)")
_ROLES = {"w1": 0, "w3": 1, "w2": 2, "gate_proj": 0, "up_proj": 1, "down_proj": 2}
_ROLE_NAMES = "gate", "up", "down"
STACKED = "gate_up_proj_blocks"  # gpt-oss's files have all the experts in one tensor.
_MX_BLOCK = 32

Parts = Mapping[str, Stored]


class StoredExperts(NamedTuple):
    name: str  # In the checkpoint.
    path: str  # In the model.
    sizes: tuple[int, int, int]  # Experts, hidden and inner.
    layers: dict[str, Parts]  # By their names in the checkpoint.

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for parts in self.layers.values() for x in parts.values())

    def read(self, readers: list[Reader], device: Any) -> list[Quantized]:
        """The gate, the up and the down, each as (experts, n, k)."""
        count, hidden, inner = self.sizes
        if self.name in self.layers:
            return list(
                _read_mxfp4(StoredLayer(self.layers[self.name], inner, hidden, device), count)
            )
        places = {
            (_ROLES[x[3]], int(x[2])): x[0] for x in map(ONE_OF_MANY.fullmatch, self.layers) if x
        }
        if spare := sorted(name for (_, expert), name in places.items() if expert >= count):
            raise ArgumentError(f"it has {printable(spare[0])}, but by the config {count} experts")

        def one(role: int, expert: int) -> Quantized:
            if not (name := places.get((role, expert))):
                raise ArgumentError(f"expert {expert} has no quantised {_ROLE_NAMES[role]} weights")
            n, k = (hidden, inner) if role == 2 else (inner, hidden)
            return _read_one(
                name, self.layers[name], readers, lambda x: StoredLayer(x, n, k, device)
            )

        both = _alike([one(role, expert) for role in (0, 1) for expert in range(count)])
        down = _alike([one(2, expert) for expert in range(count)])
        return [*map(_stacked, (both[:count], both[count:], down))]


def _read_one(
    name: str, parts: Parts, readers: list[Reader], layer: Callable[[Parts], StoredLayer]
) -> Quantized:
    try:
        if "bias" in parts and parts["bias"].read().any():
            raise ArgumentError("it has a bias, but by the config has none")
        own = {part: x for part, x in parts.items() if part != "bias"}
        matrix, order = read_layer(readers, lambda: layer(own))
        if order is not None:
            raise ArgumentError("its inputs are reordered (desc_act), which experts do not support")
    except (ArgumentError, ArgumentTypeError) as error:
        raise ArgumentError(f"{printable(name)}: {error}") from None
    return matrix


def _alike(matrices: list[Quantized]) -> list[Quantized]:
    """One may have left out its zeros, say, since they were all the usual one."""
    if _differ(matrices) and _differ(matrices := list(map(with_all_parts, matrices))):
        raise ArgumentError("its experts are not all quantised alike")
    return matrices


def _differ(matrices: list[Quantized]) -> bool:
    return len({x.encoding.coding for x in matrices}) > 1


def _stacked(matrices: Sequence[Quantized]) -> Quantized:
    fits_f16 = all(x.encoding.fits_f16 for x in matrices)
    arrays = zip(*(x.arrays for x in matrices), strict=True)
    return Quantized.holding(
        matrices[0].encoding._replace(fits_f16=fits_f16), [*map(_stack, arrays)]
    )


def _stack(arrays: Sequence[Tensor]) -> Tensor:
    """Kernels count on each one's strides."""
    if (first := arrays[0]) is None:
        return None
    room = ceil_div(first.untyped_storage().nbytes(), 16) * 16 // first.element_size()
    stack = first.new_empty_strided((len(arrays), *first.shape), (room, *first.stride()))
    for place, array in zip(stack, arrays, strict=True):
        place.copy_(array)
    return stack


def _read_mxfp4(layer: StoredLayer, count: int) -> Iterator[Quantized]:
    """One expert at a time, since codes take a byte each until they are packed again."""
    for name, n, k in (("gate_up_proj", 2 * layer.n, layer.k), ("down_proj", layer.k, layer.n)):
        shape = count, n, ceil_div(k, _MX_BLOCK)
        blocks = layer.take(f"{name}_blocks", (torch.uint8,), (*shape, _MX_BLOCK // 2))
        exponents = layer.take(f"{name}_scales", (torch.uint8,), shape)
        members = [(blocks.flatten(2), exponents)]
        if name == "gate_up_proj":
            split = ([y.mT for y in halves(x.mT, is_interleaved=True)] for x in members[0])
            members = list(zip(*split, strict=True))
        for codes, scales in members:
            pairs = zip(codes, scales, strict=True)
            each = [Quantized("mxfp4", fields(x, 4, k), powers_of_two(y)) for x, y in pairs]
            yield _stacked(_alike(each))
