"""The kinds of array that calls take: how to read one, make one, and find its stream."""

import functools
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from portable_gemm.arrays.views import View
from portable_gemm.description.elements import BY_ARRAY_NAME, U8, ElementType
from portable_gemm.errors import ArgumentTypeError, OutOfMemoryError

# All that a call's plan depends on, in whatever form is quickest to read off the array. It starts
# with the index of the array's GPU or None for the host, its shape, and its strides in any unit.
Form = tuple[Any, ...]


class Kind(ABC):
    """One library's arrays."""

    module = ""  # The library's name.
    is_for_hip = False  # Such a library still calls its device "cuda".

    @abstractmethod
    def inspect(self, array: Any) -> tuple[int, Form]:
        """The address and the form. Every call pays for this, so it checks nothing."""

    @abstractmethod
    def view(self, name: str, array: Any) -> View: ...

    @abstractmethod
    def maker(self, view: View, device: int | None) -> Callable[[], tuple[Any, int]]:
        """A function that gives a new array like the dense `view`, and its address."""

    @abstractmethod
    def converted(self, array: Any, element: ElementType) -> Any: ...

    def device(self, array: Any) -> int | None:
        """The index of its GPU, or None for the host."""
        index: int | None = self.inspect(array)[1][0]
        return index

    def library(self, array: Any) -> "Kind":
        """The kind that holds the array's memory."""
        return self

    def is_plain(self, array: Any) -> bool:
        """Whether its memory holds its values as a kernel would read them."""
        return True

    def made_plain(self, array: Any) -> Any:
        return array

    def is_writable(self, array: Any) -> bool:
        return True

    def needs_gradient(self, array: Any) -> bool:
        return False

    def note_written(self, array: Any) -> None:  # noqa: B027
        """Tell the library that a kernel has changed the array."""

    def stream(self, device: int) -> int:
        return 0


_is_dynamo_compiling: Callable[[], bool] = bool


def _has_dynamo() -> bool:
    global _is_dynamo_compiling
    if _is_dynamo_compiling is bool:
        _is_dynamo_compiling = getattr(
            sys.modules.get("torch.compiler"), "is_dynamo_compiling", bool
        )
    return _is_dynamo_compiling is not bool


# What `torch.compiler.assume_constant_result` does, without importing PyTorch. Dynamo then runs it
# rather than reads it: in 2.11, reading `sys.modules` can fail.
vars(_has_dynamo)["_dynamo_marked_constant"] = True


def is_traced() -> bool:
    """Whether Dynamo is reading this code, rather than Python running it."""
    return _has_dynamo() and _is_dynamo_compiling()


class Wrapper:
    """An array of this package's own, which brings its kind with it."""

    kind: Kind


@functools.lru_cache(maxsize=64)
def _known_type(dtype: Any) -> ElementType | None:
    return BY_ARRAY_NAME.get(str(getattr(dtype, "name", dtype)).removeprefix("torch."))


def _element_type(name: str, dtype: object) -> ElementType:
    if (found := _known_type(dtype)) is None:
        if name.startswith(("inputs", "mask")) and str(dtype).endswith("bool"):
            return U8
        accepted = ", ".join(BY_ARRAY_NAME)
        raise ArgumentTypeError(f"{name} has elements of type {dtype}; accepted: {accepted}")
    return found


def _out_of_memory(view: View) -> OutOfMemoryError:
    size = math.prod(view.shape) * view.type.size
    return OutOfMemoryError(f"out of memory: cannot allocate {size:,} bytes for shape {view.shape}")


def _dense_maker(empty: Callable[..., Any], view: View) -> Callable[[], Any]:
    """For NumPy and CuPy, which make only arrays whose last axis is the contiguous one."""
    order = sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])
    shape = tuple(view.shape[axis] for axis in order)
    axes = order != sorted(order) and [order.index(axis) for axis in range(len(order))]

    def make() -> Any:
        try:
            array = empty(shape, view.type.dtype)
        except (MemoryError, OverflowError, ValueError):
            raise _out_of_memory(view) from None
        return array.transpose(axes) if axes else array

    return make


class NumpyKind(Kind):
    module = "numpy"

    def inspect(self, array: Any) -> tuple[int, Form]:
        pointer = array.ctypes.data
        writable = array.flags.writeable
        form = None, array.shape, array.strides, self, array.dtype, pointer & 15, writable
        return pointer, form

    def view(self, name: str, array: Any) -> View:
        element = _element_type(name, array.dtype)
        return View(element, array.shape, array.strides, array.ctypes.data & 15)

    def maker(self, view: View, device: int | None) -> Callable[[], tuple[Any, int]]:
        make = _dense_maker(np.empty, view)
        return lambda: (array := make(), array.ctypes.data)

    def converted(self, array: Any, element: ElementType) -> Any:
        return array.astype(element.dtype)

    def is_plain(self, array: Any) -> bool:
        return bool(array.dtype.isnative and array.flags.aligned)

    def made_plain(self, array: Any) -> Any:
        return array.astype(array.dtype.newbyteorder("="), order="K")

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)


class CupyKind(Kind):
    module = "cupy"

    def __init__(self) -> None:
        self.cupy: Any = sys.modules["cupy"]
        self.is_for_hip = self.cupy.cuda.runtime.is_hip

    def inspect(self, array: Any) -> tuple[int, Form]:
        memory = array.data
        pointer = memory.ptr
        form = memory.device_id, array.shape, array.strides, self, array.dtype, pointer & 15
        return pointer, form

    def view(self, name: str, array: Any) -> View:
        element = _element_type(name, array.dtype)
        return View(element, array.shape, array.strides, array.data.ptr & 15)

    def maker(self, view: View, device: int | None) -> Callable[[], tuple[Any, int]]:
        make = _dense_maker(self.cupy.empty, view)

        def make_on_device() -> tuple[Any, int]:
            with self.cupy.cuda.Device(device):
                array = make()
            return array, array.data.ptr

        return make_on_device

    def converted(self, array: Any, element: ElementType) -> Any:
        with array.device:
            return array.astype(element.dtype)

    def is_plain(self, array: Any) -> bool:
        return not any(value % array.itemsize for value in (array.data.ptr, *array.strides))

    def made_plain(self, array: Any) -> Any:
        raise ArgumentTypeError("a CuPy array's address and strides must be whole elements")

    def stream(self, device: int) -> int:
        return int(self.cupy.cuda.get_current_stream(device).ptr)


class TorchKind(Kind):
    module = "torch"

    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]
        self.is_for_hip = bool(self.torch.version.hip)
        self._complex = {self.torch.complex64, self.torch.complex128}
        # Empty tensors. One like them is quicker to make than one with a type and device to parse.
        self._nothings: dict[tuple[Any, str], Any] = {}
        self._forward_ad = self.torch.autograd.forward_ad
        self._is_grad_enabled = self.torch.is_grad_enabled
        if self.torch.__version__ >= "2.6":  # It then passes over inference tensors itself.
            self.note_written = self.torch.autograd.graph.increment_version  # type: ignore[method-assign]
        # The public getter builds a Stream object, which costs more than a launch does.
        if raw_getter := getattr(self.torch._C, "_cuda_getCurrentRawStream", None):
            self.stream = raw_getter  # type: ignore[method-assign]

    def inspect(self, array: Any) -> tuple[int, Form]:
        try:
            pointer, strides, dtype = array.data_ptr(), array.stride(), array.dtype
        except RuntimeError as error:
            raise ArgumentTypeError(f"only dense, strided tensors are accepted ({error})") from None
        return pointer, (
            array.get_device() if array.is_cuda else (None if array.is_cpu else -1),
            array.shape,
            strides,
            dtype,
            pointer & 15 if pointer else None,
            array.is_neg() or (dtype in self._complex and array.is_conj()),
            # The public test for a tangent, unpack_dual, would cost as much as all the rest.
            (array.requires_grad and self._is_grad_enabled())
            or (self._forward_ad._current_level >= 0 and self.needs_gradient(array)),
        )

    def view(self, name: str, array: Any) -> View:
        element = _element_type(name, array.dtype)
        pointer, size = array.data_ptr(), element.size
        if not (array.is_cuda or array.is_cpu) or (not pointer and array.numel()):
            raise ArgumentTypeError(
                f"{name} is a {type(array).__name__} on {array.device} with no memory that a "
                "kernel can read; accepted: ordinary tensors on the CPU or a GPU"
            )
        strides = tuple([stride * size for stride in array.stride()])
        return View(element, tuple(array.shape), strides, pointer & 15)

    def maker(self, view: View, device: int | None) -> Callable[[], tuple[Any, int]]:
        empty, sizes = self._allocation(view, device)

        def make() -> tuple[Any, int]:
            try:
                array = empty(*sizes)
            except RuntimeError as error:
                if "memory" in str(error) or "overflow" in str(error):
                    raise _out_of_memory(view) from None
                raise
            return array, array.data_ptr()

        return make

    def _allocation(self, view: View, device: int | None) -> tuple[Callable[..., Any], Any]:
        """The quickest function that makes such a tensor, and its arguments."""
        dtype, size = getattr(self.torch, view.type.array_name), view.type.size
        place = "cpu" if device is None else f"cuda:{device}"
        strides = tuple([stride // size for stride in view.strides])
        if (dtype, place) not in self._nothings and self._makes_ordinary_tensors():
            self._nothings[dtype, place] = self.torch.empty(0, dtype=dtype, device=place)
        if (like := self._nothings.get((dtype, place))) is None:
            empty = functools.partial(self.torch.empty_strided, dtype=dtype, device=place)
            return empty, (view.shape, strides)
        if strides[1:] == (1,) and strides[0] == view.shape[1]:  # Plain numbers parse quicker.
            return like.new_empty, view.shape
        return like.new_empty_strided, (view.shape, strides)

    def _makes_ordinary_tensors(self) -> bool:
        """Under FakeTensorMode or a transform they have no memory, nor would any made like them."""
        probe = self.torch.empty(1, device="cpu")
        try:
            return type(probe) is self.torch.Tensor and bool(probe.data_ptr())
        except RuntimeError:
            return False

    def converted(self, array: Any, element: ElementType) -> Any:
        return array.to(getattr(self.torch, element.array_name))

    def is_plain(self, array: Any) -> bool:
        aligned = array.data_ptr() % array.element_size() == 0
        return aligned and not (array.is_neg() or array.is_conj())

    def made_plain(self, array: Any) -> Any:
        return array.clone()  # A clone has its lazy negation and conjugation carried out.

    def needs_gradient(self, array: Any) -> bool:
        if array.requires_grad and self._is_grad_enabled():
            return True
        if self._forward_ad._current_level < 0 or self._is_below_autograd():
            return False
        return self._forward_ad.unpack_dual(array).tangent is not None

    def _is_below_autograd(self) -> bool:
        """As within an operator, whose tangents PyTorch has already seen to."""
        core = self.torch._C
        return bool(
            core._dispatch_tls_is_dispatch_key_excluded(core.DispatchKey.AutogradFunctionality)
        )

    def note_written(self, array: Any) -> None:
        # Autograd must notice if it had saved the old values for a backward pass.
        if not array.is_inference():
            self.torch.autograd.graph.increment_version(array)

    def stream(self, device: int) -> int:
        return int(self.torch.cuda.current_stream(device).cuda_stream)


NUMPY = NumpyKind()
_one_of = functools.cache(lambda kind: kind())


def kind_of(array: Any) -> Kind | None:
    return kind_of_type(cast(Any, type(array)))


def known_kind(array: Any) -> Kind:
    """For what has already been checked, or adopted."""
    kind = kind_of_type(cast(Any, type(array)))
    assert kind
    return kind


@functools.lru_cache(maxsize=256)
def kind_of_type(array_type: type) -> Kind | None:
    """A library that is not imported cannot have made the array, so none is imported here."""
    if issubclass(array_type, Wrapper):
        return array_type.kind
    if issubclass(array_type, np.ndarray):
        masked = sys.modules.get("numpy.ma")
        if masked and issubclass(array_type, masked.MaskedArray):
            raise ArgumentTypeError("a masked array's mask would be ignored; pass array.filled(0)")
        return NUMPY
    for module, name, kind in (("torch", "Tensor", TorchKind), ("cupy", "ndarray", CupyKind)):
        if issubclass(array_type, getattr(sys.modules.get(module), name, ())):
            found: Kind = _one_of(kind)
            return found
    return None
