"""Targets: a GPU's limits and instructions, read from a file."""

import functools
import os
import re
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from portable_gemm.description.documents import Section, parse_sections, read_document
from portable_gemm.description.instruction import Instruction, read_instructions
from portable_gemm.description.values import (
    parse_count,
    parse_flag,
    parse_list,
    parse_name,
    parse_number,
    parse_text,
    plain_name,
)
from portable_gemm.errors import ArgumentError, ArgumentTypeError, unknown_name
from portable_gemm.files import note_input
from portable_gemm.resources import data_folder

FEATURES = ("load_matrix", "async_copy", "bf16_convert", "dependent_launch")
# What kernel choice knows of a card, whichever target's code runs on it.
CARD_NUMBERS = (
    *("clock", "bandwidth", "l2_bytes", "matrix_rate", "simt_rate", "instruction_delay"),
    *("processor_registers", "processor_shared_memory", "processor_threads"),
)


@dataclass(frozen=True, eq=False)
class Target:
    """docs/targets.md describes the fields. Targets compare by identity, which is quick."""

    name: str
    language: str
    architecture: str
    wave_size: int
    shared_memory: int
    max_threads: int
    max_blocks: int
    registers: int
    processors: int
    features: frozenset[str] = frozenset()
    instructions: tuple[Instruction, ...] = ()
    flushes_subnormals: bool = False
    clock: float = 1500
    bandwidth: float = 900
    l2_bytes: int = 4 << 20
    matrix_rate: float = 512
    simt_rate: float = 64
    instruction_delay: float = 0
    processor_registers: int = 65536
    processor_shared_memory: int = 65536
    processor_threads: int = 2048
    accumulator_registers: int = 0
    extra_registers: int = 0
    relatives: tuple[str, ...] = ()
    tuned_as: str = ""
    file: str = ""  # If it is a user's own.


def builtin_targets() -> dict[str, Path]:
    """The files that ship with the package, by name."""
    return {path.stem: path for path in sorted(data_folder("backends").glob("*/*.yaml"))}


def simt_target(language: str) -> Target:
    """The built-in target with no matrix instructions, which every card of its vendor can run."""
    targets = map(find_target, builtin_targets())
    return next(each for each in targets if each.language == language and not each.instructions)


def find_target(name: object) -> Target:
    """The target with this name, such as `sm_75` or `gfx928:sramecc+:xnack-`, or in this file."""
    if isinstance(name, Target):
        return name
    if not isinstance(name, (str, os.PathLike)):
        raise ArgumentTypeError(f"a target is a name or the path of a target file; got {name!r}")
    text = os.fspath(name).strip()
    if builtin := builtin_target(text):
        return builtin
    path = Path(text if "\0" in text else os.path.expanduser(text))
    if not (os.path.isfile(path) or os.sep in text or path.suffix.lower() in (".yaml", ".yml")):
        raise unknown_name("target", text, [*builtin_targets(), "the path of a target file"])
    note_input(path)
    changed = path.stat().st_mtime_ns if os.path.exists(path) else 0
    return _users_target(path.absolute(), changed)


def builtin_target(name: str) -> Target | None:
    """A close relative of one gets that one's description, under its own name."""
    files = builtin_targets()
    plain = plain_name(name.partition(":")[0])
    path = files.get(plain) or files.get(plain.removesuffix("a"))  # sm_90a is sm90.
    return _shipped_target(path) if path else _relatives().get(plain)


@functools.cache
def _relatives() -> dict[str, Target]:
    found = {}
    for target in map(_shipped_target, builtin_targets().values()):
        for architecture in target.relatives:
            name, own = plain_name(architecture), replace(target, relatives=())
            found[name] = replace(own, name=name, architecture=architecture, tuned_as=target.name)
    return found


@functools.cache
def _shipped_target(path: Path) -> Target:
    return _read_target(path)


@functools.lru_cache(maxsize=64)
def _users_target(path: Path, _changed: int) -> Target:
    return replace(_read_target(path), file=str(path))


def _read_target(path: Path) -> Target:
    document, keys = read_document(path), [x for x in fields(Target) if x.name != "file"]
    document.allow_only(["format", "extends", *(field.name for field in keys)])
    base = document.read("extends", _parse_base, None)
    values: dict[str, Any] = {}
    for field in keys:
        is_inherited = base and field.name != "relatives"
        inherited: Any = getattr(base, field.name) if is_inherited else field.default
        if field.name == "instructions":
            values[field.name] = _read_rows(document, values["wave_size"], inherited)
        else:
            values[field.name] = document.read(field.name, _PARSERS[field.name], inherited)
    with document.blame("instructions"):
        if values["language"] != "cuda" and any(x.is_opaque for x in values["instructions"]):
            raise ArgumentError("op_class wmma is PTX's, and needs the language cuda")
    return Target(**values)


def _read_rows(
    document: Section, wave_size: int, inherited: tuple[Instruction, ...]
) -> tuple[Instruction, ...]:
    """The file's own instructions, then those of its base that it does not replace."""
    rows: list[Section] = document.read("instructions", parse_sections, [])
    own = [instruction for row in rows for instruction in read_instructions(row, wave_size)]
    replaced = {instruction.name for instruction in own}
    kept = [instruction for instruction in inherited if instruction.name not in replaced]
    with document.blame("wave_size"):
        if any(i.pipeline == "warp" and 1 << len(i.c.lane) != wave_size for i in kept):
            raise ArgumentError(f"the inherited instructions are not for {wave_size} lanes")
    return (*own, *kept)


def _parse_base(what: str, value: object) -> Target:
    base = builtin_target(parse_text(what, value))
    if base is None:
        raise unknown_name("built-in target", value, builtin_targets())
    return base


def _parse_identifier(what: str, value: object) -> str:
    text = parse_text(what, value).lower()
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", text):
        raise ArgumentError(
            f"{what} must be an ASCII letter, then letters, digits or '_'; got {text!r}"
        )
    return text


def _parse_language(what: str, value: object) -> str:
    folders = sorted({path.parent.name for path in builtin_targets().values()})
    return parse_name(what, value, dict.fromkeys(folders, ()))


def _parse_wave_size(what: str, value: object) -> int:
    size = parse_count(what, value)
    if size not in (16, 32, 64):
        raise ArgumentError(f"{what} must be 16, 32 or 64; got {size}")
    return size


def _parse_rate(what: str, value: object, lowest: int = 1) -> float:
    rate = parse_number(what, value)
    if not lowest <= rate <= 1e6:
        raise ArgumentError(f"{what} must be from {lowest} to 1,000,000; got {value!r}")
    return float(rate)


def _parse_features(what: str, value: object) -> frozenset[str]:
    known = dict.fromkeys(FEATURES, ())
    return frozenset(parse_name("feature", item, known) for item in parse_list(what, value))


_PARSERS: dict[str, Any] = {
    "name": _parse_identifier,
    "language": _parse_language,
    "architecture": _parse_identifier,
    "wave_size": _parse_wave_size,
    "shared_memory": functools.partial(parse_count, highest=1 << 20),
    "max_threads": functools.partial(parse_count, lowest=64, highest=1024),
    "max_blocks": functools.partial(parse_count, highest=2**31 - 1),
    "registers": parse_count,
    **dict.fromkeys(
        ("accumulator_registers", "extra_registers"), functools.partial(parse_count, lowest=0)
    ),
    "relatives": lambda what, x: tuple(_parse_identifier(what, y) for y in parse_list(what, x)),
    "tuned_as": _parse_identifier,
    "processors": functools.partial(parse_count, highest=1 << 16),
    "features": _parse_features,
    "flushes_subnormals": parse_flag,
    **dict.fromkeys(("clock", "bandwidth", "matrix_rate", "simt_rate"), _parse_rate),
    "instruction_delay": functools.partial(_parse_rate, lowest=0),
    "l2_bytes": functools.partial(parse_count, highest=1 << 40),
    **dict.fromkeys(
        ("processor_registers", "processor_shared_memory", "processor_threads"),
        functools.partial(parse_count, highest=1 << 24),
    ),
}
