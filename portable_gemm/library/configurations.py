"""An operation's configurations and arguments, under CUTLASS's names. Strides count elements."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from portable_gemm.description.values import parse_count, parse_name, parse_shape
from portable_gemm.errors import ArgumentError, ArgumentTypeError


@dataclass(frozen=True)
class GemmConfiguration:
    problem_size: Sequence[int]  # (m, n, k)
    lda: int
    ldb: int
    ldc: int  # 0 repeats C's first row, or column: a bias.
    ldd: int
    split_k_slices: int = 1

    def __post_init__(self) -> None:
        for each in fields(self):
            object.__setattr__(self, each.name, _parse(each.name, getattr(self, each.name)))


@dataclass(frozen=True, kw_only=True)
class GemmBatchedConfiguration(GemmConfiguration):
    batch_stride_a: int
    batch_stride_b: int
    batch_stride_c: int
    batch_stride_d: int
    batch_count: int


@dataclass(frozen=True, kw_only=True)
class GemmPlanarComplexConfiguration(GemmConfiguration):
    """Each stride is from the real plane to the imaginary one."""

    imag_stride_a: int
    imag_stride_b: int
    imag_stride_c: int
    imag_stride_d: int


@dataclass(frozen=True, kw_only=True)
class GemmPlanarComplexBatchedConfiguration(
    GemmBatchedConfiguration, GemmPlanarComplexConfiguration
):
    pass


@dataclass(frozen=True)
class GemmArrayConfiguration:
    """The size and each leading dimension is one for all problems, or a list with one for each."""

    problem_size: Any
    lda: Any
    ldb: Any
    ldc: Any
    ldd: Any
    batch_count: int | None = None  # By default, the length of the lists.
    split_k_slices: int = 1
    _problems: tuple[GemmConfiguration, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        names = "problem_size", "lda", "ldb", "ldc", "ldd"
        given = {name: getattr(self, name) for name in names}
        given = {name: x.tolist() if hasattr(x, "tolist") else x for name, x in given.items()}
        lists = {name: value for name, value in given.items() if _is_per_problem(name, value)}
        if self.batch_count is None and not lists:
            raise ArgumentError("batch_count is needed where nothing is given for each problem")
        lengths = [len(value) for value in lists.values()]
        count = _parse("batch_count", lengths[0] if self.batch_count is None else self.batch_count)
        for name, value in lists.items():
            if len(value) != count:
                raise ArgumentError(f"{name} has {len(value)} items for {count} problems")
        problems = tuple(
            GemmConfiguration(**given | {name: value[i] for name, value in lists.items()})
            for i in range(count)
        )
        parsed = {name: tuple(getattr(each, name) for each in problems) for name in names}
        slices = _parse("split_k_slices", self.split_k_slices)
        others = {"batch_count": count, "split_k_slices": slices, "_problems": problems}
        for name, value in (parsed | others).items():
            object.__setattr__(self, name, value)


Configuration = GemmConfiguration | GemmArrayConfiguration


@dataclass(frozen=True)
class GemmArguments:
    """Raw device addresses. For an array, each is a list of them, or the address of such a list."""

    a: Any
    b: Any
    c: Any  # 0 or None where there is none.
    d: Any
    alpha: Any = 1
    beta: Any = 0
    pointer_mode: str = "host"  # With `device`, alpha and beta are addresses too.

    def __post_init__(self) -> None:
        mode = parse_name("pointer_mode", self.pointer_mode, {"host": (), "device": ()})
        object.__setattr__(self, "pointer_mode", mode)
        for name in ("a", "b", "c", "d", *(("alpha", "beta") if mode == "device" else ())):
            value = getattr(self, name)
            if isinstance(value, (list, tuple)):
                object.__setattr__(self, name, tuple(_parse_address(name, x) for x in value))
            else:
                object.__setattr__(self, name, _parse_address(name, value))


def _parse_address(name: str, value: Any) -> int:
    if getattr(value, "shape", ()) != ():
        raise ArgumentTypeError(f"{name} must be a raw device address, as an integer; got an array")
    return parse_count(f"the address {name}", 0 if value is None else value, 0, 2**64 - 1)


def _is_per_problem(name: str, value: Any) -> bool:
    if not isinstance(value, (list, tuple)):
        return False
    return name != "problem_size" or all(isinstance(item, (list, tuple)) for item in value)


def _parse(name: str, value: Any) -> Any:
    if name == "problem_size":
        return parse_shape(name, value, lowest=0)
    lowest = 1 if name == "split_k_slices" else -(2**62) if "stride" in name else 0
    return parse_count(name, value, lowest)
