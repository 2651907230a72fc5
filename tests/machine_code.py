"""Compiles a program with its vendor's real compiler, and reads what came of it."""

import functools
import math
import re
import subprocess
import zlib

from support import ROOT

from portable_gemm.runtime.cache import cached
from portable_gemm.runtime.compiler import Compiled
from portable_gemm.runtime.emulator import emulator_text
from portable_gemm.runtime.hip_compilers import Clang
from portable_gemm.runtime.nvrtc import capability_of, nvrtc

CONDA = ROOT / ".toolchains" / "conda"
HYGON = "gfx928", "gfx938"

# No public compiler knows Hygon's. Their source is compiled for gfx906, which has the same
# registers, with each matrix builtin as an opaque operation on exactly the builtin's types.
MMAC_STAND_INS = r"""
#define PG_HAS_BUILTIN(builtin) PG_HAS##builtin
#define PG_MMAC(builtin, Sums, Operand, instruction, FLAGS)                            \
  template <class... Flags> __attribute__((device, always_inline))                     \
  inline Sums builtin(Operand a, Operand b, Sums d, Flags...) {                        \
    static_assert(sizeof...(Flags) == FLAGS);                                          \
    asm("s_nop 13" : "+v"(d) : "v"(a), "v"(b));                                        \
    return d;                                                                          \
  }
"""


@functools.cache
def clang():
    return Clang(["clang-22", "-flax-vector-conversions=none"])


@functools.cache
def old_clang():
    return Clang([str(ROOT / ".toolchains" / "clang17" / "bin" / "clang-17")])


def remembered(compiler, source, architecture):
    """Through the cache, log and all, so that a rerun with --kernel-cache compiles what changed."""
    flags = compiler.flags(architecture)

    def run():
        binary, log = compiler.run(source, flags)
        return log.encode() + b"\0" + binary

    key = ["with its log", compiler.name, compiler.version, *flags, source]
    log, _, binary = cached(key, run).partition(b"\0")
    return Compiled(binary, log.decode())


class Built:
    def __init__(self, program, folder, compiler=None, spelling=1):
        target, source = program.target, program.source
        architecture = target.architecture
        if target.name in HYGON:
            stand_ins = (
                emulator_text("device_vectors") + MMAC_STAND_INS + emulator_text("device_mmac")
            )
            if "8_lit_lts" in source:  # fp8.
                stand_ins += (
                    f"#define PG_MFMA(...)\n#define PG_WMMA(...)\n{emulator_text('device_fp8')}"
                )
            source, architecture = (
                f"#define PG_MMAC_SPELLING {spelling}\n{stand_ins}{source}",
                "gfx906",
            )
        is_cuda = target.language == "cuda"
        compiler = compiler or (nvrtc(architecture) if is_cuda else clang())
        compiled = remembered(compiler, source, architecture)
        self.log, self.resources = compiled.log, compiler.resources(compiled)
        (folder / "binary").write_bytes(compiled.binary)
        self._reader = [CONDA / "bin" / "nvdisasm", "-c"] if is_cuda else ["llvm-objdump-22", "-d"]
        self._file = folder / "binary"

    @functools.cached_property
    def code(self):
        def read():
            return zlib.compress(subprocess.check_output([*self._reader, self._file]), 1)

        return zlib.decompress(
            cached(["disassembly", self._file.read_bytes().hex()], read)
        ).decode()

    def holds_instruction_of(self, schedule):
        """Disassembling takes longer than compiling, and SIMT has no instruction to lose."""
        instruction = schedule.instruction
        is_plain = instruction.op_class == "simt" and not instruction.builtins
        return is_plain or re.search(mnemonic(instruction, schedule.target), self.code)


def mnemonic(instruction, target):
    """A pattern for the instruction in machine code."""
    m, n, k = instruction.nominal_shape or instruction.shape
    sums = instruction.accumulator.real
    if target.language == "hip":
        spelt = re.sub(r"(x\d+)_?", r"\1_?", instruction.name).removesuffix("_1k")
        spelt = re.sub(r"dot\d", r"\g<0>c?", spelt)  # With a c, it adds in place.
        return "s_nop 13" if target.name in HYGON else f"v_{spelt}"
    if instruction.pipeline == "specialised":
        return rf"[HIQ]GMMA\.64x\d+x{k}"
    letter = (
        "B" if instruction.a_type.bits == 1 else "D" if sums.bits == 64 else "HI"[not sums.is_float]
    )
    if instruction.is_fp8:
        return "QMMA"
    capability = capability_of(target.architecture)
    if capability >= {4: 90, 1: 100}.get(instruction.a_type.bits, math.inf):
        return "IMMA"  # These have no unit for such operands, and ptxas widens them.
    if instruction.is_opaque or (letter == "D" and capability >= 100):
        return f"{letter}MMA"  # It becomes several of the card's own.
    return rf"{letter}MMA\.{m}x?{n}x?{k}"
