"""Prints a C++ struct of traits, and its types and constants."""

import textwrap

from portable_gemm.description.elements import ElementType
from portable_gemm.lowering.wrappers import device_name


def struct(name: str, *members: str) -> str:
    body = textwrap.indent("\n".join(members), "  ")
    return f"struct {name} {{\n{body}\n}};"


def constants(**values: int) -> str:
    """One declaration; the values are all numbers or all flags."""
    kind = "bool" if all(isinstance(value, bool) for value in values.values()) else "int"
    listed = ", ".join(f"{name} = {str(value).lower()}" for name, value in values.items())
    return f"static constexpr {kind} {listed};"


def types(**named: ElementType | str) -> str:
    spelt = {name: x if isinstance(x, str) else device_name(x) for name, x in named.items()}
    return "\n".join(f"using {name} = {each};" for name, each in spelt.items())
