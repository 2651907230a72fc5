"""One operation: checking a configuration, sizing its workspaces, and running it."""

import dataclasses
import functools
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from portable_gemm.description.kernel import Kernel, compute_type, expression_of, operands
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.target import Target
from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.library import configurations
from portable_gemm.library.configurations import Configuration, GemmArguments
from portable_gemm.library.description import Description, describe
from portable_gemm.library.problems import SLOTS, each_problem, imaginary_planes
from portable_gemm.lowering.arguments import Scalar
from portable_gemm.planning.options import scalar_argument
from portable_gemm.runtime.selection import current_choice, locate

if TYPE_CHECKING:
    from portable_gemm.library.placement import Placement


@dataclass(frozen=True)
class Status:
    """True if the operation can do it."""

    reason: str = ""

    def __bool__(self) -> bool:
        return not self.reason

    def __str__(self) -> str:
        return self.reason or "success"


@dataclass(frozen=True)
class Operation:
    """It runs on the current backend and device, for the target that it was listed for, if any."""

    name: str
    kernel: Kernel
    _target: Target | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise ArgumentTypeError(f"kernel must be a portable_gemm.Kernel; got {self.kernel!r}")
        expression = expression_of(self.kernel)
        if expression.arguments[1:] or expression.results[1:]:
            raise ArgumentError(
                "an Operation has no place for a pair, an epilogue's inputs or further results. "
                "Use gemm."
            )

    @property
    def description(self) -> Description:
        return describe(self.kernel, self._target or current_choice().target)

    def can_implement(
        self, configuration: Configuration, arguments: GemmArguments | None = None
    ) -> Status:
        try:
            if arguments is None:
                self._aligned_placement(configuration)
            else:
                self._checked(configuration, arguments)
        except (ArgumentError, ArgumentTypeError) as error:
            return Status(str(error))
        return Status()

    def host_workspace_size(self, configuration: Configuration) -> int:
        return len(self._saved(configuration))

    def device_workspace_size(self, configuration: Configuration) -> int:
        """Enough for any addresses that `can_implement` accepts."""
        return self._aligned_placement(configuration).call.planned.steps.scratch_bytes

    def initialize(
        self,
        configuration: Configuration,
        host_workspace: Any = None,
        device_workspace: int = 0,
        stream: int = 0,
    ) -> Any:
        """Compiles, and records the configuration in the host workspace, which it returns.

        With none given it makes one. The device workspace needs no setting up.
        """
        saved = self._saved(configuration)
        workspace = bytearray(len(saved)) if host_workspace is None else host_workspace
        room = _as_bytes(workspace)
        if room.readonly or len(room) < len(saved):
            raise ArgumentError(
                f"the host workspace must be {len(saved)} writable bytes; got {len(room)}"
            )
        _ = self._aligned_placement(configuration).loaded
        room[: len(saved)] = saved
        return workspace

    def run(
        self,
        arguments: GemmArguments,
        host_workspace: Any,
        device_workspace: int = 0,
        stream: int = 0,
    ) -> None:
        """Puts the work on the stream, a raw handle, and does not wait for it."""
        configuration = _restored(self.name, bytes(_as_bytes(host_workspace)).partition(b"\n")[0])
        placed, pointers, alpha, beta = self._checked(configuration, arguments)
        needed = placed.call.planned.steps.scratch_bytes
        if needed and (not device_workspace or device_workspace % VECTOR_BYTES):
            raise ArgumentError(f"this needs a device workspace of {needed:,} bytes, aligned to 16")
        binding = [*pointers, device_workspace or 0, stream or 0, alpha.address, beta.address]
        placed.loaded.run(binding, [*pointers, alpha.value, beta.value])

    def _saved(self, configuration: Configuration) -> bytes:
        each_problem(self.kernel, configuration)
        values = {
            f.name: getattr(configuration, f.name)
            for f in dataclasses.fields(configuration)
            if f.init
        }
        return json.dumps([self.name, type(configuration).__name__, values]).encode() + b"\n"

    def _aligned_placement(self, configuration: Configuration) -> "Placement":
        count = len(each_problem(self.kernel, configuration))
        has_c = operands(self.kernel)[2].interleave == 1
        aligned = [VECTOR_BYTES * bool(name and (name != "c" or has_c)) for name in SLOTS]
        return self._placement(configuration, aligned * count, False)[0]

    def _placement(
        self, configuration: Configuration, pointers: list[int], are_listed: bool
    ) -> tuple["Placement", list[int]]:
        """With the addresses of any imaginary planes. One kernel serves with or without c."""
        # Imported late, since listing operations must not depend on the choice of kernels.
        from portable_gemm.library.placement import placement

        if self.kernel.kind == "planar":
            (one,) = each_problem(self.kernel, configuration)
            pointers = pointers + imaginary_planes(self.kernel, one, pointers)
        absent = (None,) if operands(self.kernel)[2].interleave == 1 else (None, "c")
        low_bits = tuple(
            p % VECTOR_BYTES if p or SLOTS[i % len(SLOTS)] not in absent else None
            for i, p in enumerate(pointers)
        )
        choice = current_choice()
        location = locate(choice._replace(target=self._target or choice.target))
        return placement(self.kernel, configuration, location, low_bits, are_listed), pointers

    def _checked(
        self, configuration: Configuration, arguments: GemmArguments
    ) -> tuple["Placement", list[int], Scalar, Scalar]:
        if not isinstance(arguments, GemmArguments):
            raise ArgumentTypeError(f"arguments must be GemmArguments; got {arguments!r}")
        count = len(each_problem(self.kernel, configuration))
        are_listed = self.kernel.kind == "array" and isinstance(arguments.a, int)
        columns = [
            _addresses(name, arguments, count, self.kernel.kind == "array" and not are_listed)
            for name in SLOTS
        ]
        pointers = [pointer for row in zip(*columns, strict=True) for pointer in row]
        alpha, beta = _scalars(self.kernel, arguments)
        placed, pointers = self._placement(configuration, pointers, are_listed)
        if placed.call.planned.steps.scratch_bytes > self.device_workspace_size(configuration):
            raise ArgumentError(f"{self.name} needs a and b at addresses that are multiples of 16")
        placed.refuse_null(pointers, reads_c=beta.value != 0)
        if placed.call.guard:
            placed.call.guard.check(pointers)
        return placed, pointers, alpha, beta


def _addresses(
    name: str | None, arguments: GemmArguments, count: int, per_problem: bool
) -> list[int]:
    given = getattr(arguments, name) if name else 0
    if isinstance(given, int) and (not per_problem or not given):
        return [given] * count
    if not per_problem or isinstance(given, int) or len(given) != count:
        raise ArgumentError(
            f"{name} must be {f'a list of {count} addresses' if per_problem else 'one address'}"
        )
    return list(given)


def _scalars(kernel: Kernel, arguments: GemmArguments) -> list[Scalar]:
    compute, scalars = compute_type(kernel), []
    for name, value in (("alpha", arguments.alpha), ("beta", arguments.beta)):
        address = value if arguments.pointer_mode == "device" else 0
        # A small number is surely a value that was meant for the other mode.
        if arguments.pointer_mode == "device" and (
            not isinstance(value, int) or value < 16 or value % compute.size
        ):
            raise ArgumentError(
                f"{name} must be the aligned device address of a {compute}; got {value!r}"
            )
        scalars.append(scalar_argument(name, address, value, compute))
    return scalars


def _as_bytes(workspace: Any) -> memoryview:
    try:
        return memoryview(workspace).cast("B")
    except TypeError:
        raise ArgumentTypeError(
            f"the host workspace must be a bytearray or a like buffer; got {workspace!r}"
        ) from None


@functools.lru_cache(maxsize=256)
def _restored(name: str, saved: bytes) -> Configuration:
    try:
        owner, kind, values = json.loads(saved)
        if owner == name:
            restored: Configuration = getattr(configurations, kind)(**values)
            return restored
    except (ValueError, TypeError, AttributeError):
        pass
    raise ArgumentError(f"the host workspace has not been initialised by {name}")
