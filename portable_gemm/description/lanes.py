"""Which element of a matrix each lane of a wave holds."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from portable_gemm.errors import ArgumentError


class Bit(NamedTuple):
    """One bit of a coordinate: `k2` is the bit of k that is worth 4."""

    axis: str
    place: int

    def __str__(self) -> str:
        return f"{self.axis}{self.place}"


def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


def bits(axis: str, start: int, stop: int) -> tuple[Bit, ...]:
    """The bits that count along `axis` in steps of `start` up to `stop`, both powers of two."""
    return tuple(Bit(axis, place) for place in range(log2(start), log2(stop)))


@dataclass(frozen=True)
class LaneLayout:
    """The coordinate bit that each bit of the lane number, and of the element number, selects.

    Written lowest bit first, as `k1 k2 m0 m1 m2 ; k0 m3`. `-` is a lane bit that is ignored.
    """

    lane: tuple[Bit | None, ...]
    element: tuple[Bit, ...]

    def __str__(self) -> str:
        lane = [str(bit or "-") for bit in self.lane]
        return " ".join([*lane, ";", *map(str, self.element)])

    @property
    def elements(self) -> int:
        """How many elements one lane holds."""
        return 1 << len(self.element)

    @property
    def slot_bits(self) -> tuple[Bit | None, ...]:
        """What each bit of `lane * elements + element` selects."""
        return self.element + self.lane

    def in_units(self, per_unit: int) -> "LaneLayout":
        """With k counted in bytes, for a type that packs this many values along k into each."""
        packed = log2(per_unit)

        def moved(bit: Bit) -> Bit:
            return Bit("k", bit.place - packed) if bit.axis == "k" else bit

        lane = tuple(bit and moved(bit) for bit in self.lane)
        return LaneLayout(lane, tuple(map(moved, self.element[packed:])))

    def check(self, what: str, lanes: int, extents: dict[str, int]) -> None:
        """Refuse a layout that does not cover a tile of these extents exactly."""
        if len(self.lane) != log2(lanes):
            raise ArgumentError(
                f"{what} has {len(self.lane)} lane bits; {lanes} lanes need {log2(lanes)}"
            )
        needed = [bit for axis, extent in extents.items() for bit in bits(axis, 1, extent)]
        if sorted(bit for bit in self.lane + self.element if bit) != sorted(needed):
            raise ArgumentError(
                f"{what} must name each of {' '.join(map(str, needed))} once; got '{self}'"
            )


def parse_lane_layout(what: str, value: object) -> LaneLayout:
    bit = r"[mnk][0-9]"
    pattern = rf"\s*((?:(?:{bit}|-)\s*)+);\s*((?:{bit}\s*)*)"
    match = re.fullmatch(pattern, value.lower()) if isinstance(value, str) else None
    if not match:
        raise ArgumentError(
            f"{what} must be lane bits, a semicolon and element bits, as in "
            f"'k1 k2 m0 m1 m2 ; k0 m3'; got {value!r}"
        )
    lane, element = (re.findall(rf"{bit}|-", part) for part in match.groups())
    return LaneLayout(
        tuple(None if name == "-" else Bit(name[0], int(name[1])) for name in lane),
        tuple(Bit(name[0], int(name[1])) for name in element),
    )
