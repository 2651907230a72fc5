"""A kernel's arguments, declared once: their C++ struct, their bytes, and where addresses go."""

import itertools
import operator
import re
import struct
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

# What one call brings: an address for each of its slots, and the bytes of each scalar.
Binding = list[Any]


class Hole(NamedTuple):
    """Stands for what a binding has in a slot, plus an offset, less what it has in `base`."""

    slot: int
    offset: int = 0
    base: int | None = None
    format: str = "Q"

    def filled(self, binding: Binding) -> int:
        start = 0 if self.base is None else binding[self.base]
        return int(binding[self.slot] + self.offset - start)


class Blank(NamedTuple):
    """Stands for a value that is settled after planning, and then serves many calls."""

    name: str
    format: str = "q"


Part = bytes | Hole | Blank


class Kind:
    """`declaration` is C++, with {} for the name. `layout` is as the struct module takes it."""

    def __init__(self, declaration: str, layout: str) -> None:
        self.declaration = declaration
        self.packer = struct.Struct(f"<{layout}")
        self.zeros = bytes(self.packer.size)


ADDRESS = Kind("char* {}", "Q")
SIZE = Kind("s64 {}", "q")


class Argument(NamedTuple):
    name: str
    kind: Kind
    comment: str = ""


def identifier(name: str) -> str:
    """`inputs[0]` is `inputs_0` in C++."""
    return re.sub(r"\[(\d+)]", r"_\1", name)


def alike(names: Iterable[str], kind: Kind, comment: str = "") -> list[Argument]:
    """Arguments of one kind, which share a comment."""
    return [Argument(name, kind, comment if i == 0 else "") for i, name in enumerate(names)]


class Signature:
    """Only the end is padded, so the arguments must come in an order that aligns each."""

    def __init__(self, name: str, *arguments: Argument, alignment: int = 8) -> None:
        arguments = tuple(
            x for x in arguments if x.name != "padding"
        )  # Another's, that it extends.
        if padding := -sum(argument.kind.packer.size for argument in arguments) % alignment:
            arguments += (Argument("padding", Kind(f"char {{}}[{padding}]", f"{padding}x")),)
        self.name, self.arguments = name, arguments
        self.size = sum(argument.kind.packer.size for argument in arguments)
        self._names = {argument.name for argument in arguments}

    def declaration(self) -> str:
        lines = []
        for name, kind, comment in self.arguments:
            lines += textwrap.wrap(comment, 100, initial_indent="  // ", subsequent_indent="  // ")
            lines.append(f"  {kind.declaration.format(identifier(name))};")
        check = f"static_assert(sizeof({self.name}) == {self.size});  // As the host packs it."
        return "\n".join([f"struct {self.name} {{", *lines, "};", check])

    def parts(self, **values: Any) -> list[Part]:
        """A value is a number, a tuple of numbers, a part or a list of parts. One left out is 0."""
        assert values.keys() <= self._names, f"{self.name} has no {values.keys() - self._names}"
        parts: list[Part] = []
        for name, kind, _ in self.arguments:
            value = values.get(name, kind.zeros)
            if type(value) in (bytes, Hole, Blank):
                parts.append(value)
            elif type(value) is list:
                parts += value
            else:
                parts.append(kind.packer.pack(*value if isinstance(value, tuple) else (value,)))
        return parts

    def pack(self, **values: Any) -> bytes:
        """For values with no holes."""
        return Template(self.parts(**values)).filler({})([])


class Template:
    """A launch's bytes, ready but for their blanks and holes."""

    def __init__(self, parts: Iterable[Part]) -> None:
        # The empty first piece makes the getter give a tuple even if only one other follows.
        pieces: list[Any] = [b""]
        for kind, run in itertools.groupby(parts, type):
            same: list[Any] = list(run)
            pieces += [b"".join(same)] if kind is bytes else same
        formats = (f"{len(x)}s" if type(x) is bytes else x.format for x in pieces)
        self._pack = struct.Struct(f"<{''.join(formats)}").pack
        # Values are picked from one list: the constants, the computed holes, and the binding.
        self._constants = [x for x in pieces if type(x) is not Hole]
        self._computed = [x for x in pieces if type(x) is Hole and (x.offset or x.base is not None)]
        self._pick = operator.itemgetter(*self._places(pieces))

    def _places(self, pieces: list[Part]) -> Iterable[int]:
        constants, computed = itertools.count(), itertools.count(len(self._constants))
        first_slot = len(self._constants) + len(self._computed)
        for piece in pieces:
            if not isinstance(piece, Hole):
                yield next(constants)
            elif piece.offset or piece.base is not None:
                yield next(computed)
            else:
                yield piece.slot if piece.slot < 0 else first_slot + piece.slot

    def filler(self, blanks: dict[str, Any]) -> Callable[[Binding], bytes]:
        """A function that gives the whole bytes."""
        constants = [blanks[x.name] if type(x) is Blank else x for x in self._constants]
        pack, pick, computed = self._pack, self._pick, self._computed
        if not computed:
            return lambda binding: pack(*pick(constants + binding))
        return lambda given: pack(*pick(constants + [x.filled(given) for x in computed] + given))
