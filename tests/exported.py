"""Exports kernels, builds them, and calls them through ctypes as a C program would."""

import ctypes
import dataclasses
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_double, c_int64, c_size_t, c_void_p

import numpy as np
import yaml
from support import ROOT

from portable_gemm.cli.main import main
from portable_gemm.description.kernel import operands
from portable_gemm.runtime.emulator import host_compiler

BAD_SIZE, MISALIGNED, NULL, BAD_NUMBER, OVERLAP, WORKSPACE, UNSUPPORTED, RUNTIME = range(1, 9)
TOOLCHAINS = ROOT / ".toolchains"
CONDA = TOOLCHAINS / "conda" / "lib"
ON_CLANG = (
    f"-DPORTABLE_GEMM_HIP_HEADERS={TOOLCHAINS}/hip-headers/usr/include",
    f"-DPORTABLE_GEMM_HIP_RUNTIME={CONDA}/libamdhip64.so",
    f"-DCMAKE_EXE_LINKER_FLAGS=-L{CONDA} -Wl,-rpath,{CONDA}",  # It needs a newer libstdc++.
    "-DPORTABLE_GEMM_HIP_COMPILER=/usr/bin/clang++-22",
)


def structure(*fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


def alike(kind, names):
    return [(name, kind) for name in names.split()]


Matrix = structure(("data", c_void_p), *alike(c_int64, "ld batch_stride"), ("second", c_void_p))
Input = structure(
    ("data", c_void_p),
    *alike(c_int64, "row_stride column_stride batch_stride"),
    ("number", c_double),
)
Call = structure(
    *alike(c_int64, "m n k batches split_k"),
    *alike(c_double, "alpha beta alpha_imaginary beta_imaginary"),
    *alike(Matrix, "a b c bias d"),
    ("inputs", Input * 16),
    ("results", Matrix * 16),
    ("workspace", c_void_p),
    ("workspace_bytes", c_size_t),
)
_OPERAND = c_void_p, c_int64
SHORT = *[c_int64] * 3, c_double, *_OPERAND * 2, c_double, *_OPERAND, c_void_p, *_OPERAND, c_void_p


def run(*command, **keywords):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def kernel_file(path, **changes):
    fields = {"a": "f16:row", "b": "f16:column", "c": "f16:row", "threadblock": "64x64x32"}
    path.write_text(yaml.safe_dump(fields | {"warp": "32x32x32"} | changes))
    return path


def export(folder, *arguments):
    try:
        main(["export", *map(str, arguments), "-o", str(folder)])
    except SystemExit as ended:
        assert ended.code == 0
    return folder


def cmake(source, build, *options, jobs=2):
    run("cmake", "-S", source, "-B", build, *options)
    run("cmake", "--build", build, "--parallel", jobs)
    return build


def compiled(folder):
    """The emulator's files as objects. This needs no CMake, and they are cached as kernels are."""
    compiler, host = host_compiler(), (folder / "portable_gemm_host.hpp").read_text()

    class ToObject(type(compiler)):
        def flags(self, architecture):
            return [x.replace("-shared", "-c") for x in compiler.flags(architecture)]

    def one(path):
        source = path.read_text().replace('#include "portable_gemm_host.hpp"', host)
        kind = "machine" if "emulator" in path.name else "kernel"
        path.with_suffix(".o").write_bytes(ToObject(compiler.command).binary(source, kind))
        return path.with_suffix(".o")

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(one, folder.glob("*.cpp")))


class Library:
    """On the CPU, or with `on_card` on the GPU."""

    def __init__(self, folder, *arguments, on_card=False):
        self.on_card, path = on_card, folder / "libpg_kernels.so"
        export(folder, *arguments, *["--backend=emulator"] * (not on_card))
        if on_card:
            cmake(
                folder, folder, "-DBUILD_SHARED_LIBS=ON", "-Dpg_kernels_ARCHITECTURES=90a", jobs=8
            )
        else:
            # Its calls must not reach the machine that this process may have loaded.
            linking = "-shared", "-Wl,-Bsymbolic", "-o", path
            run(*host_compiler().command, *compiled(folder), *linking)
        self.c = ctypes.CDLL(str(path))
        self.c.portable_gemm_new_call.restype = Call
        self.c.portable_gemm_message.restype = ctypes.c_char_p
        self.c.portable_gemm_last_error.restype = ctypes.c_char_p

    @property
    def error(self):
        return self.c.portable_gemm_last_error().decode()

    def call(self, **fields):
        call = self.c.portable_gemm_new_call()
        for name, value in fields.items():
            if isinstance(value, list):
                getattr(call, name)[: len(value)] = value
            else:
                setattr(call, name, value)
        return call

    def status(self, name, call):
        return self.c[f"pg_{name}_run"](ctypes.byref(call), None)

    def workspace_size(self, name, call):
        size = c_size_t()
        status = self.c[f"pg_{name}_workspace"](ctypes.byref(call), ctypes.byref(size))
        assert status == 0, self.error
        return size.value

    def run(self, name, **fields):
        """With just the workspace that it asks for."""
        call = self.call(**fields)
        call.workspace_bytes = size = self.workspace_size(name, call)
        workspace = Memory(np.full(size + 64, 0xFF, np.uint8), self.on_card)
        call.workspace = workspace.address
        assert self.status(name, call) == 0, self.error
        assert (workspace.read()[size:] == 0xFF).all()

    def short(self, name, m, n, k, alpha, a, b, beta, c, bias, d):
        function = self.c[f"pg_{name}"]
        function.argtypes = SHORT
        operands = a.data, a.ld, b.data, b.ld
        return function(
            m, n, k, alpha, *operands, beta, c.data, c.ld, bias.data, d.data, d.ld, None
        )

    def stored(self, values, form):
        return Stored(values, form, self.on_card)


class Memory:
    def __init__(self, content, on_card):
        if on_card:
            import cupy

            content = cupy.asarray(content)
        self.content, self.on_card = content, on_card
        self.address = content.data.ptr if on_card else content.ctypes.data

    def read(self):
        return self.content.get() if self.on_card else self.content


def laid_out(values, form):
    """(planes, batches, rows, columns) as bytes in that layout. Gaps hold NaN, or all ones."""
    element, row_major, group = form
    lines = values if row_major else values.swapaxes(2, 3)
    if group > 1:
        *outer, count, length = lines.shape
        grouped = lines.reshape(*outer, count, length // group, group).swapaxes(2, 3)
        lines = grouped.reshape(*outer, length // group, count * group)
    if element.per_unit > 1:
        fields = lines.astype(int).reshape(*lines.shape[:3], -1, element.per_unit) % 2**element.bits
        content = np.uint8(fields @ 2 ** (element.bits * np.arange(element.per_unit)))
    else:
        content = np.ascontiguousarray(lines, element.stored.dtype).view(np.uint8)
    gaps = (0, 0), (0, 0), (0, 1), (0, 64 - content.shape[3] % 32)
    return np.pad(content, gaps, constant_values=0xFF)


class Stored(Memory):
    def __init__(self, values, form, on_card):
        values = np.reshape(values, (1,) * (4 - np.ndim(values)) + np.shape(values))
        super().__init__(content := laid_out(values, form), on_card)
        self.form, self.shape = form, values.shape
        to_second, batch_stride, ld, _ = np.cumprod((1, *content.shape[:0:-1]))[::-1].tolist()
        second = self.address + to_second if len(values) > 1 else None
        ld, batch_stride = (x * 8 // form.type.stored.bits for x in (ld, batch_stride))
        self.matrix = Matrix(self.address, ld, batch_stride * (values.shape[1] > 1), second)

    def holds(self, values):
        """And its gaps are as they were."""
        return np.array_equal(self.read(), laid_out(np.reshape(values, self.shape), self.form))


@dataclasses.dataclass
class Drawn:
    """A batch of products of small whole numbers, for which every type is exact."""

    kernel: object
    sizes: tuple
    batches: int = 2

    def __post_init__(self):
        (m, n, k), self.random = self.sizes, np.random.default_rng(self.sizes)
        a, b, result = self.forms = operands(self.kernel)
        self.is_planar = self.kernel.kind == "planar"
        self.a, self.b = self.values(a, self.batches, m, k), self.values(b, 1, k, n)
        self.c, self.bias = self.values(result, self.batches, m, n), self.values(result, 1, 1, n)

    def values(self, form, *shape):
        least, most = (-3, 3) if form.type.is_float else form.type.limits
        real, imaginary = self.random.integers(max(-3, least), min(3, most) + 1, (2, *shape))
        return real + 1j * imaginary if self.is_planar or form.type.part else real

    def planes(self, values):
        return np.array([values.real, values.imag]) if self.is_planar else values

    def product(self):
        a, b = (
            x.conj() if y else x
            for x, y in zip((self.a, self.b), self.kernel.conjugate, strict=True)
        )
        return a @ (1 - b) + (1 - a) @ b if self.forms[0].type.bits == 1 else a @ b

    def check(self, library, name, split_k=1):
        (m, n, k), result = self.sizes, self.forms[2]
        alpha = 2 + 1j * (self.is_planar or bool(result.type.part))
        given = {"a": (self.a, self.forms[0]), "b": (self.b, self.forms[1])}
        given |= {"bias": (self.bias, result._replace(row_major=True, interleave=1))}
        given |= {"c": (self.c, result)} if result.interleave == 1 else {}
        given |= {"d": (self.c + 77, result)}
        held = {x: library.stored(self.planes(y), form) for x, (y, form) in given.items()}
        numbers = {"alpha": alpha.real, "alpha_imaginary": alpha.imag, "beta": 3}
        sizes = {"m": m, "n": n, "k": k, "batches": self.batches, "split_k": split_k}
        library.run(name, **sizes, **numbers, **{x: y.matrix for x, y in held.items()})
        wanted = (alpha if alpha.imag else 2) * self.product() + 3 * self.c * ("c" in held)
        bounds = {"relu": (0, None), "relu6": (0, 6)}.get(self.kernel.activation)
        wanted = np.clip(wanted + self.bias, *bounds) if bounds else wanted + self.bias
        is_wrapped = not result.type.is_float and not result.type.is_signed
        wanted = self.planes(wanted).astype(np.int64) if is_wrapped else self.planes(wanted + 0.0)
        assert held["d"].holds(wanted), (name, self.sizes, split_k)
