"""A checkpoint's tensors as they lie in its files. Each is read only when it is asked for."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import safetensors
import torch

from portable_gemm.errors import ArgumentError, printable

Tensor = Any
FLOATS = (torch.float16, torch.bfloat16, torch.float32)
_SIGNS = re.compile(
    r"qweight|qzeros|scales|weight[._](packed|scale.*|absmax)|.+_proj_(blocks|scales?|scale_inv)"
)


class Stored(NamedTuple):
    elements: int
    bits: int  # Of one element.
    read: Callable[[], Tensor]

    @property
    def nbytes(self) -> int:
        return self.elements * self.bits // 8


def is_quantised_part(part: str) -> bool:
    """Whether a tensor whose name ends so, and that is not the model's own, is codes or scales."""
    return bool(_SIGNS.fullmatch(part))


def stored_tensors(files: Iterable[str]) -> dict[str, Stored]:
    return {key: each for file in files for key, each in _tensors_of(file).items()}


def _tensors_of(file: str) -> dict[str, Stored]:
    try:
        return _of_safetensors(file) if file.endswith(".safetensors") else _of_pickle(file)
    except Exception as error:  # Each library has errors of its own, and PyTorch has many.
        raise ArgumentError(
            f"{file} is cut off, or is not a file of tensors alone ({printable(str(error))})"
        ) from None


def _of_safetensors(file: str) -> dict[str, Stored]:
    opened: Any = safetensors.safe_open(file, "pt")

    def described(key: str) -> Stored:
        header = opened.get_slice(key)
        digits = re.search(r"\d+", header.get_dtype())  # As in BF16 and F8_E4M3. BOOL has none.
        read = functools.partial(opened.get_tensor, key)
        return Stored(math.prod(header.get_shape()), int(digits[0]) if digits else 1, read)

    return {key: described(key) for key in list(opened.keys())}


def _of_pickle(file: str) -> dict[str, Stored]:
    tensors = torch.load(file, "cpu", weights_only=True, mmap=True)
    return {key: Stored(x.numel(), 8 * x.element_size(), x.detach) for key, x in tensors.items()}


class StoredLayer:
    """One layer's tensors, by the last part of their names, and the sizes that the model gives it.

    It notes what has been taken, since a tensor that nobody took may change what the layer means.
    """

    def __init__(self, parts: Mapping[str, Stored], n: int, k: int, device: Any) -> None:
        self._parts, self.n, self.k, self._device = parts, n, k, device
        self.untaken = set(parts)

    def __contains__(self, part: str) -> bool:
        return part in self._parts

    def take(self, part: str, types: Iterable[Any], shape: Sequence[int] | None = None) -> Tensor:
        """Packages differ in whether they store axes of one element, so those do not count."""
        if part not in self._parts:
            raise ArgumentError(f"it has no {part}, only {printable(', '.join(self._parts))}")
        self.untaken.discard(part)
        tensor = self._parts[part].read()
        if tensor.dtype not in types:
            wanted = " or ".join(map(_type_name, types))
            raise ArgumentError(f"{part} is {_type_name(tensor.dtype)}, and should be {wanted}")
        shape = (tensor.numel(),) if shape is None else tuple(shape)
        if [x for x in tensor.shape if x != 1] != [x for x in shape if x != 1]:
            raise ArgumentError(
                f"{part} has shape {tuple(tensor.shape)}, but by the config, with {self.k} inputs "
                f"and {self.n} outputs, it should have {shape}"
            )
        return tensor.reshape(shape).to(self._device)


def _type_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
