"""Gathers the doctor's findings as plain data."""

import importlib.metadata
import os
import platform
import tempfile
from collections.abc import Callable
from typing import Any

import yaml

from portable_gemm import __version__
from portable_gemm.description.codings import CODE_FORMATS
from portable_gemm.description.instruction import Instruction, as_row
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import LINE_BYTES
from portable_gemm.description.target import Target, builtin_targets, simt_target
from portable_gemm.description.typing_rules import default_result
from portable_gemm.doctor.layouts import measure_layouts
from portable_gemm.errors import BackendError, Error
from portable_gemm.ops.parallel import started
from portable_gemm.ops.probe import computes_exactly
from portable_gemm.runtime import cuda, hip, hip_compilers
from portable_gemm.runtime.cache import cache_folder, prepare_folder
from portable_gemm.runtime.emulator import host_compiler
from portable_gemm.runtime.hip_api import hip_api
from portable_gemm.runtime.hip_toolkits import loaded_runtimes, toolkits
from portable_gemm.runtime.interface import Device
from portable_gemm.runtime.nvrtc import installed, nvrtc
from portable_gemm.runtime.selection import Location, current_choice, locate
from portable_gemm.suite import check
from portable_gemm.suite.cases import Case

REPORT_FORMAT = 1
Report = dict[str, Any]

_PACKAGES = (
    "numpy",
    "ml_dtypes",
    "torch",
    "cupy",
    "cuda-bindings",
    "hip-python",
    "nvidia-cuda-nvrtc",
)


def diagnose() -> Report:
    """`ok` is whether the chosen backend works; what the others lack does not count."""
    variables = sorted(name for name in os.environ if name.startswith("PORTABLE_GEMM_"))
    report: Report = {
        "format": REPORT_FORMAT,
        "versions": _versions(),
        "variables": {name: os.environ[name] for name in variables},
        "backends": {
            "cuda": _attempt(_cuda_facts),
            "hip": _attempt(_hip_facts),
            "emulator": _attempt(lambda: {"compiler": host_compiler().title}),
        },
        "toolkits": [str(toolkit) for toolkit in toolkits()],
        "compilers": {"cuda": _attempt(_cuda_compiler_facts), "hip": _attempt(_hip_compiler_facts)},
        "cache": _cache_facts(),
        "chosen": _attempt(_chosen_facts),
    }
    chosen = report["chosen"]
    report["ok"] = "problem" not in chosen and all(x["ok"] for x in chosen["instructions"])
    return report


def _attempt(gather: Callable[[], Report]) -> Report:
    try:
        return gather()
    except BackendError as error:
        return {"problem": str(error)}


def _versions() -> Report:
    installed = {
        each.name.lower(): each.version for each in importlib.metadata.distributions() if each.name
    }
    relevant = {
        name: version
        for name, version in sorted(installed.items())
        if any(name == each or name.startswith(f"{each}-") for each in _PACKAGES)
    }
    system = {"python": platform.python_version(), "system": platform.platform()}
    return {"portable_gemm": __version__, **system, **relevant}


def _device_facts(device: Device) -> Report:
    keys = "name", "index", "architecture", "processors", "shared_memory", "wave_size", "l2_bytes"
    return {key: getattr(device, key) for key in keys}


def _cuda_facts() -> Report:
    cuda.current_device()  # It says what is missing.
    devices = [cuda.CudaRuntime(index).device for index in range(cuda.count_devices()[0])]
    return {"devices": [_device_facts(device) for device in devices]}


def _hip_facts() -> Report:
    count, reason = hip.count_devices()
    facts: Report = {} if count else {"problem": reason}
    if runtimes := loaded_runtimes():
        facts |= {"runtime": ", ".join(map(str, runtimes)), "binding": hip_api().binding}
    return facts | {"devices": [_device_facts(hip_api().device(i)) for i in range(count)]}


def _cuda_compiler_facts() -> Report:
    nvrtc()  # It says what is missing.
    return {"found": list(dict.fromkeys(each.title for each in installed()))}


def _hip_compiler_facts() -> Report:
    found = [compiler.title for compiler in hip_compilers.candidates()]
    return {"found": found} if found else {"problem": "none; install ROCm, DTK, or clang with lld"}


def _cache_facts() -> Report:
    folder = cache_folder()
    problem = prepare_folder(folder)
    if problem is None:
        try:
            tempfile.TemporaryFile(dir=folder / "binaries").close()
            return {"folder": str(folder), "entries": len(os.listdir(folder / "binaries"))}
        except OSError as error:
            problem = f"it cannot be written ({error.strerror})"
    remedy = "set PORTABLE_GEMM_CACHE_DIR to a folder of your own"
    return {"folder": str(folder), "problem": f"{problem}; {remedy}"}


def _chosen_facts() -> Report:
    location = locate(current_choice())
    target = location.target
    instructions = [None, *target.instructions]
    compiler = location.runtime.compiler(target)
    with started(lambda each: _examine(location, each), instructions) as pending:
        findings = [each.result() for each in pending]
    facts = {
        "backend": location.runtime.backend,
        "device": location.runtime.device.name,
        "target": target.name,
        "compiler": compiler.title,
        "instructions": findings,
    }
    if rows := [finding["measured_row"] for finding in findings if "measured_row" in finding]:
        facts["mended_target"] = _mended_target(target, rows)
    return facts


def _examine(location: Location, instruction: Instruction | None) -> Report:
    """None stands for SIMT."""
    name = instruction.name if instruction else "simt"
    try:
        if instruction is None or not instruction.has_known_lanes:
            problem = " ".join(_run_one_tile(instruction))
        elif computes_exactly(location, instruction):
            problem = ""
        elif measured := measure_layouts(location, instruction):
            problem = "its lane layouts differ from its row"
            return {"name": name, "ok": False, "problem": problem, "measured_row": as_row(measured)}
        else:
            way_on = f"PORTABLE_GEMM_TARGET={simt_target(location.target.language).name}"
            problem = f"it gives wrong results that no lane layout explains; {way_on} avoids it"
    except Error as error:
        problem = str(error)
    return {"name": name, "ok": not problem} | ({"problem": problem} if problem else {})


def _run_one_tile(instruction: Instruction | None) -> list[str]:
    if instruction is None:
        tile = 32, 32, 8
        kernel = Kernel("f32:row", "f32:column", "f32:row", tile, tile, op_class="simt")
    else:
        a, b = f"{instruction.a_type}:row", f"{instruction.b_type}:column"
        c = f"{instruction.accumulator}:row"
        tile = 64, 64, LINE_BYTES // instruction.a_type.size
        formats = {x.native: f"{x.name} scales=f32 block=1x0" for x in CODE_FORMATS.values()}
        coded: Any = {
            "a_coding": formats.get(instruction.a_type),
            "b_coding": formats.get(instruction.b_type),
        }
        kernel = Kernel(
            a,
            b,
            c,
            tile,
            tile,
            pipeline=instruction.pipeline,
            **coded if instruction.is_fp8 else {},
        )
        if instruction.is_opaque:
            tile = 32, 32, 2 * instruction.shape[2]
            c = f"{default_result(instruction.a_type)}:row"
            sums = instruction.accumulator.name
            kernel = Kernel(a, b, c, tile, tile, accumulator=sums, op_class="wmma")
    return check.failures(Case("one tile", tile, kernel))


def _mended_target(target: Target, rows: list[Report]) -> str:
    """A whole target file. Rows that were right are inherited, or written out if they cannot be."""
    is_builtin = target.name in builtin_targets()
    base = target.name if is_builtin else simt_target(target.language).name
    mended = {row["name"] for row in rows}
    kept = [] if is_builtin else [as_row(i) for i in target.instructions if i.name not in mended]
    content = {"format": 1, "extends": base, **vars(target), "features": sorted(target.features)}
    content = {key: x for key, x in content.items() if x != "" and key not in ("file", "relatives")}
    content["instructions"] = rows + kept
    return yaml.safe_dump(content, sort_keys=False, default_flow_style=None)
