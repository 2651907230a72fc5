"""Prints an exported library's C header."""

import textwrap
from collections.abc import Iterator, Mapping

from portable_gemm.description.values import format_shape
from portable_gemm.export.programs import Exported, Port
from portable_gemm.export.source import FUNCTIONS, wrapped

_FORMS = """\
// Each kernel has three functions, which give 0 or else a status:
//
//   pg_NAME            queues d = epilogue(alpha * a @ b + beta * c + bias) on the stream.
//                      c and bias may be null. An ldc of 0 repeats one line of c.
//   pg_NAME_run        does the same with batches, split-K, and an epilogue's inputs and results.
//   pg_NAME_workspace  gives the bytes of device memory that such a call needs."""


def library_header(library: str, common: str, kernels: Mapping[str, Exported]) -> str:
    guard = f"PORTABLE_GEMM_INCLUDED_{library}"
    return f"#ifndef {guard}\n#define {guard}\n\n{header(common, kernels)}\n#endif\n"


def header(common: str, kernels: Mapping[str, Exported]) -> str:
    sections = [
        "#include <stddef.h>\n#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        common,
        *([_FORMS] if kernels else []),
        *(_declarations(name, exported) for name, exported in kernels.items()),
        "#ifdef __cplusplus\n}\n#endif",
    ]
    return "\n\n".join(sections) + "\n"


def _declarations(name: str, exported: Exported) -> str:
    comments = (
        textwrap.fill(x, 100, initial_indent="// ", subsequent_indent="//   ")
        for x in _facts(exported)
    )
    functions = (
        wrapped(f"PORTABLE_GEMM_API int {name}{suffix}({parameters});")
        for suffix, (parameters, _) in FUNCTIONS.items()
    )
    # A linker would silently take whichever comes first.
    return "\n".join([*comments, *functions, f"enum {{ {name}_may_be_in_only_one_library }};"])


def _facts(exported: Exported) -> Iterator[str]:
    kernel = exported.kernel
    ending = "its own epilogue" if kernel.epilogue else kernel.activation or "no activation"
    split = f"split-K is {kernel.split_k_mode}" if kernel.split_k_mode else "no split-K"
    yield f"Tiles of {format_shape(kernel.threadblock)}; {ending}; {split}."
    if not exported.has_short_form:
        yield "It must be called through its function that ends in _run."
    yield from (_needs(x) for x in exported.ports if x.name != "c" or exported.takes_c)
    yield from (f"{name}: a number" for name in exported.numbers if name in exported.inputs)


def _needs(port: Port) -> str:
    element = port.form.type
    if port.role == "INPUT":
        return f"{port.shown}: {element}, with any strides"
    is_bias = "BIAS" in port.role
    parts = [f"{port.shown}: {element.stored}" + f", {port.form.layout}" * (not is_bias)]
    parts += ["with a second"] * (port.planes > 1)
    if (step := port.alignment * element.per_unit) > 1:
        axes = {"A": "mk", "B": "kn"}.get(port.role, "mn")
        size = f"{axes[port.form.row_major]} and " * (port.line_length * element.per_unit > 1)
        parts.append(f"aligned to {port.alignment * element.size} bytes")
        parts += [f"{size}strides in multiples of {step}"] * (not is_bias)
    return "; ".join(parts)
