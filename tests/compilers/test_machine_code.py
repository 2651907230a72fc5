"""What the vendors' real compilers make of every kernel. ci/full runs all, and .ci/run a sample."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest
from choices import LEAST_FILLING, launch_for
from machine_code import CONDA, HYGON, Built, clang, old_clang
from pickable import pickable_kernels, pickable_quantised_kernels, tightest_grouped
from support import ALL_TARGETS, BF16, ROOT, kernel

import portable_gemm as pg
from portable_gemm.description.elements import F16, F32, S32, U8
from portable_gemm.description.fitting import fit
from portable_gemm.description.target import find_target
from portable_gemm.errors import CompileError, UnsupportedError
from portable_gemm.lowering.attention import (
    lower_attention,
    lower_merging,
    lower_outlines,
    lower_shifts,
)
from portable_gemm.lowering.attention_layout import Variant, layout_of
from portable_gemm.lowering.attention_pipeline import lower_pipeline
from portable_gemm.lowering.groups import lower_experts, lower_shares
from portable_gemm.lowering.source import (
    REPACK_ROWS,
    lower_conversion,
    lower_decoding,
    lower_gemm,
    lower_reduction,
    lower_repack,
    lower_send,
)
from portable_gemm.ops.convolution import Settings, find_convolution
from portable_gemm.ops.extras import with_extras
from portable_gemm.ops.mixing import swiglu
from portable_gemm.planning.attention_tiles import pipeline_tiles, tiles_for
from portable_gemm.planning.depthwise import Strip, lower_depthwise
from portable_gemm.planning.occupancy import usual_registers
from portable_gemm.profiler.draws import draw
from portable_gemm.runtime.hip_compilers import Hiprtc
from portable_gemm.runtime.selection import current_choice
from portable_gemm.suite.cases import builtin_cases

pytestmark = pytest.mark.toolchain
SAMPLED = "sm70", "sm75", "sm80", "sm90", "gfx928", "gfx942", "gfx1100"
SHARES = 71  # Into which a target's kernels are dealt. .ci/run takes one, of those above.
WIDE_LOAD = r"UTMALDG|LDG\w*(\.\w+)*\.128|global_load_(dwordx4|b128)"


def schedules(kernels, target):
    for each in dict.fromkeys(kernels):
        try:
            yield fit(each, find_target(target))
        except UnsupportedError:
            continue


@functools.cache
def listed(kernels_of, target):
    """It takes seconds for each target, so it must not happen while tests are collected."""
    return list(schedules(kernels_of(find_target(target)), target))


def in_shares(targets, sampled=SAMPLED):
    shares = [
        pytest.param(
            target, share, marks=[pytest.mark.slow] * (share != 2 * number or target not in sampled)
        )
        for number, target in enumerate(targets)
        for share in range(SHARES)
    ]
    return pytest.mark.parametrize("target, share", shares)


def share_of(kernels_of, target, share):
    """Where there are fewer kernels than shares, they come round again."""
    every = listed(kernels_of, target)
    return every[share % len(every) :: SHARES]


TARGETS = [name for name in ALL_TARGETS if name != "gfx936"]  # Its source is gfx928's.


def on_each_target(names):
    """.ci/run takes each name on one of the sampled targets."""
    cases = [
        pytest.param(target, name, marks=[pytest.mark.slow] * (target not in SAMPLED[i : i + 1]))
        for target in TARGETS
        for i, name in enumerate(names)
    ]
    return pytest.mark.parametrize("target, name", cases)


def suite_kernels(target):
    picked = set(listed(pickable_kernels, target.name))
    kernels = (case.kernel for case in builtin_cases(target))
    kernels = (each for each in kernels if not each.b_coding)  # They have a test of their own.
    return [each for each in kernels if picked.isdisjoint(schedules([each], target.name))]


@in_shares(TARGETS, sampled=("sm75", "gfx928"))
def test_the_kernels_of_the_suite(tmp_path, target, share):
    for schedule in share_of(suite_kernels, target, share):
        built = Built(lower_gemm(schedule), tmp_path)
        assert built.holds_instruction_of(schedule), schedule.kernel


@in_shares(TARGETS)
@pytest.mark.parametrize("kernels", [pickable_kernels, pickable_quantised_kernels])
def test_the_kernels_that_gemm_can_pick(tmp_path, kernels, target, share):
    for schedule in share_of(kernels, target, share):
        built = Built(lower_gemm(schedule), tmp_path)
        assert built.holds_instruction_of(schedule), schedule.kernel
        assert built.resources[1:] == (0, 0), schedule.kernel
        assert "Potential Performance Loss" not in built.log, schedule.kernel
        if not schedule.kernel.alignment:
            assert re.search(WIDE_LOAD, built.code), schedule.kernel


@pytest.mark.parametrize(
    "target, size",
    [
        pytest.param(target, each.size, marks=[pytest.mark.slow] * (index > 1))
        for target in ("sm70", "gfx928", "gfx90a", "gfx942")
        for index, each in enumerate(draw(["decode", "medium"], 16, seed=5))
    ],
    ids=str,
)
def test_a_drawn_layer_on_a_card_that_we_cannot_time(tmp_path, target, size):
    card = find_target(target)
    schedule, blocks = launch_for(size, card)
    built = Built(lower_gemm(schedule), tmp_path)
    assert built.holds_instruction_of(schedule) and built.resources[1:] == (0, 0)
    # With no bias, the only narrow loads are of an alpha (twice) and a beta that lie on the device.
    loads = re.findall(r"\b(?:LDG[.\w]*|global_load\w*)", built.code)
    narrow = [x for x in loads if not re.match(WIDE_LOAD, x)]
    assert len(narrow) <= 3 < len(loads)
    lanes = schedule.threads * built.resources.registers
    assert lanes <= card.processor_registers and schedule.shared_bytes <= card.shared_memory
    assert blocks >= LEAST_FILLING * card.processors


@pytest.mark.parametrize("size", [(16, 4096, 4096), (240, 2688, 896), (768, 2432, 896)], ids=str)
def test_volta_takes_the_registers_that_the_choice_counts_on(tmp_path, size):
    schedule, _ = launch_for(size, find_target("sm70"))
    taken = Built(lower_gemm(schedule), tmp_path).resources.registers
    assert taken <= usual_registers(schedule) + 16 < 255


@in_shares(("gfx90a", "gfx942", *HYGON))
def test_no_stack_on_the_llvm_of_hygons_compiler(tmp_path, target, share):
    for schedule in share_of(pickable_kernels, target, share):
        built = Built(lower_gemm(schedule), tmp_path, old_clang())
        assert built.resources[1:] == (0, 0), schedule.kernel


@pytest.mark.slow
@pytest.mark.parametrize("share", range(4))
def test_no_stack_for_quantised_operands_on_that_llvm(tmp_path, share):
    for schedule in listed(pickable_quantised_kernels, "gfx928")[share::4]:
        built = Built(lower_gemm(schedule), tmp_path, old_clang())
        assert built.resources[1:] == (0, 0), schedule.kernel


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sm60", "sm90", "gfx942", "gfx928"])
def test_the_kernel_that_decodes_to_scratch_memory(tmp_path, target):
    for schedule in listed(pickable_quantised_kernels, target)[:32:2]:
        coding, element = schedule.codings[not schedule.swapped], schedule.element
        if element.is_float and element.bits > 8:
            program = lower_decoding(schedule.target, coding, element, True)
            assert Built(program, tmp_path).resources[1:] == (0, 0), coding


GROUPED_FORMS = {  # What sets the kernel apart, and the axis that is cut.
    "plain": ({}, "m"),
    "pair": ({"pair": True, "epilogue": swiglu}, "m"),
    "for a": ({"b": "f16:row"}, "m"),
    "for b": ({"a": "f16:column", "b": "f16:row"}, "k"),
    "array": ({"kind": "array"}, ""),
    "mxfp4": ({"b_coding": "mxfp4 scales=e8m0 block=1x32 run=2"}, "m"),
}


@on_each_target(GROUPED_FORMS)
def test_the_tightest_grouped_kernels(tmp_path, target, name):
    (changes, cut), target = GROUPED_FORMS[name], find_target(target)
    for schedule in tightest_grouped(kernel(**changes), cut, target):
        own = "n" if cut == "m" and schedule.swapped else cut
        built = Built(lower_gemm(schedule, cut=own), tmp_path)
        assert built.holds_instruction_of(schedule), schedule.kernel
        # A quantised kernel is held to the registers that it takes without a group's end.
        assert max(built.resources[1:]) <= 8 * any(schedule.codings), schedule.kernel
        assert "Potential Performance Loss" not in built.log, schedule.kernel


@pytest.mark.parametrize("target", ["gfx928", pytest.param("sm70", marks=pytest.mark.slow)])
def test_the_kernels_round_grouped_products(tmp_path, target):
    target, types = find_target(target), {"Index": S32, "Token": F16, "Row": F32, "Weight": F32}
    steps = (lower_experts(step, target, 8, **types) for step in ("sort", "gather", "mix"))
    for program in (lower_shares(S32, F16, target), *steps):
        assert Built(program, tmp_path).resources[1:] == (0, 0)


ATTENTION_VARIANTS = {
    "64": (Variant(F16, 64, 64), 128),
    "128": (Variant(F16, 128, 128), 128),
    "decoding": (Variant(F16, 128, 128, page=S32, is_split=True), 32),
    "masked": (Variant(F16, 64, 64, scales_early=True, mask=U8), 128),
    "f32": (Variant(F32, 64, 64), 128),
    **{f"of {x}": (Variant(F16, 64, 64, gradients=x), 128) for x in ("q", "kv")},
}


@on_each_target(ATTENTION_VARIANTS)
def test_attentions_usual_kernels(tmp_path, target, name):
    (variant, rows), target = ATTENTION_VARIANTS[name], find_target(target)
    tiles = tiles_for(variant, rows, target)
    for compiler in (None, old_clang())[: 1 + (target.name in HYGON)]:
        built = Built(lower_attention(variant, tiles, target), tmp_path, compiler)
        assert built.holds_instruction_of(
            layout_of(variant, tiles, target).products["Scores"].given
        )
        # A few spilt registers cost less than the next smaller tile. An array on the stack is more.
        assert max(built.resources[1:]) <= 32, tiles


@pytest.mark.parametrize("target", ["gfx928", pytest.param("sm60", marks=pytest.mark.slow)])
@pytest.mark.parametrize("lower", [lower_merging, lower_shifts, lower_outlines])
def test_attentions_helpers(tmp_path, target, lower):
    given = U8 if lower is lower_outlines else Variant(F16, 96, 96)
    assert Built(lower(given, find_target(target)), tmp_path).resources[1:] == (0, 0)


@pytest.mark.parametrize(
    "width, changes",
    [
        pytest.param(width, changes, marks=[pytest.mark.slow] * bool(changes or width != 128))
        for width in (64, 128, 192, 256)
        for changes in ({}, {"scales_early": True, "mask": U8}, {"is_split": True})
    ],
)
def test_attention_on_hoppers_pipeline(tmp_path, width, changes):
    variant, target = Variant(F16, width, width, **changes), find_target("sm90")
    offered = pipeline_tiles(variant, target)
    assert offered
    for tiles in offered:
        built = Built(lower_pipeline(variant, tiles, target), tmp_path)
        assert "HGMMA" in built.code and "Performance Loss" not in built.log
        # Reading a tile of the mask, or ending a wide part, may spill a few registers.
        assert max(built.resources[1:]) <= (96 if changes else 0), tiles


@pytest.mark.parametrize("compiler", [clang, old_clang])
def test_the_kernel_that_sends_a_table(tmp_path, compiler):
    assert Built(lower_send(find_target("gfx942")), tmp_path, compiler()).resources[1:] == (0, 0)


def test_build_reports_accumulators_on_the_stack(command, tmp_path, monkeypatch):
    rolled = tmp_path / "rolled"  # A compiler that leaves the passes of the epilogue rolled.
    rolled.write_text(
        '#!/bin/sh\nfor x; do case $x in *.hip) sed -i "s/PASSES PG_UNROLL/PASSES PG_ROLLED/" $x;;'
        f' esac; done\nexec {old_clang().name} "$@"\n'
    )
    rolled.chmod(0o755)
    monkeypatch.setenv("PORTABLE_GEMM_HIP_COMPILER", str(rolled))
    file = ROOT / "examples" / "kernel.yaml"
    _, output, _ = command("build", file, "--target", "gfx942", "-o", tmp_path / "out")
    assert int(re.search(r"stack: (\d+) bytes", output)[1]) >= 256


@pytest.mark.parametrize("target", ["sm60", "sm90", "gfx942", "gfx928"])
def test_the_helper_kernels(tmp_path, target):
    schedule = fit(kernel(activation="gelu"), find_target(target))
    repacks = [lower_repack(schedule.target, schedule.a.type, way) for way in REPACK_ROWS]
    depthwise = [lower_depthwise(schedule, x) for x in (Strip(), Strip(8, channels=0))]
    depthwise.append(
        lower_depthwise(
            fit(kernel(c="f32:row"), schedule.target), Strip(8, 4, 3, channels=0), (), 3, True
        )
    )
    ways = ("straight", 8), ("straight", 1), ("transposed", 1)
    conversions = [lower_conversion(schedule.target, *way) for way in ways]
    for program in (lower_reduction(schedule), *repacks, *depthwise, *conversions):
        assert Built(program, tmp_path).resources[1:] == (0, 0)


@pytest.mark.parametrize("target", ["sm80", "gfx906"])
def test_spills_are_seen(tmp_path, target):
    greedy = kernel(threadblock=(256, 128, 16), warp=(256, 64, 16))  # More sums than registers.
    assert Built(lower_gemm(fit(greedy, find_target(target))), tmp_path).resources.spilled_bytes > 0


@pytest.mark.parametrize(
    "target, case, wanted",
    [
        *(("sm60", f"gemm_f16_sums.simt_{x}", "HFMA2") for x in ("ttt", "tnt", "nnt")),
        ("sm70", "gemm_f16_sums.best_nt", r"HMMA\.884\.F16\.F16\.STEP0 \w+, \S+\.COL, \S+\.ROW"),
        ("sm75", "gemm_type.s4", r"IMMA\.8832\.S4\.S4"),
        ("sm75", "gemm_type.b1", r"BMMA\.88128"),
        *((x, "gemm_f16_sums.simt_ttt", "v_pk_fma_f16") for x in ("gfx90a", "gfx942")),
    ],
)
@pytest.mark.slow
def test_the_rarer_instructions(tmp_path, target, case, wanted):
    (chosen,) = (each.kernel for each in builtin_cases(find_target(target)) if each.name == case)
    assert re.search(wanted, Built(lower_gemm(fit(chosen, find_target(target))), tmp_path).code)


def one_per_instruction(target):
    found = {each.instruction: each for each in listed(pickable_kernels, target)}
    matrix = [each for each in found.values() if each.instruction.op_class != "simt"]
    assert matrix
    return matrix


@pytest.mark.parametrize("target", ["gfx90a", "gfx942"])
def test_each_instruction_through_hiprtc(tmp_path, target):
    for schedule in one_per_instruction(target):
        built = Built(lower_gemm(schedule), tmp_path, Hiprtc(CONDA / "lib" / "libhiprtc.so"))
        assert built.holds_instruction_of(schedule), schedule.instruction.name


@pytest.mark.parametrize("spelling", [1, 2, 3])
def test_each_of_hygons_spellings(tmp_path, spelling):
    for schedule in one_per_instruction("gfx928"):
        built = Built(lower_gemm(schedule), tmp_path, spelling=spelling)
        assert built.holds_instruction_of(schedule), schedule.instruction.name


def test_a_wrong_operand_type_for_a_spelling_is_seen(tmp_path):
    tf32 = kernel(a="tf32:row", b="tf32:column", c="f32:row")
    program = lower_gemm(fit(tf32, find_target("gfx928")))
    wrong = replace(program, source=program.source.replace("Operand = s32", "Operand = f32"))
    with pytest.raises(CompileError, match="no matching function"):
        Built(wrong, tmp_path)


def test_wmma_in_three_passes(tmp_path):
    types = {"a": "f32:row", "b": "f32:column", "c": "f32:row", "precision": "tf32x3"}
    schedule = fit(kernel(**types, op_class="wmma"), find_target("sm80"))
    assert Built(lower_gemm(schedule), tmp_path).holds_instruction_of(schedule)


def test_simt_for_a_card_with_32_lanes(tmp_path):
    target = replace(find_target("gfx906"), name="gfx1100", architecture="gfx1100", wave_size=32)
    built = Built(lower_gemm(fit(next(pickable_kernels(target)), target)), tmp_path)
    assert built.resources[1:] == (0, 0)


@pytest.mark.parametrize("target, machine", [("sm70", 190), ("gfx942", 224)])
def test_build(command, tmp_path, target, machine):
    file = ROOT / "examples" / "kernel.yaml"
    status, output, _ = command("build", file, "--target", target, "-o", tmp_path / "out")
    binary = (tmp_path / "out").read_bytes()
    assert (status, binary[:4], binary[18]) == (0, b"\x7fELF", machine)
    assert 64 < int(re.search(r"registers: (\d+)", output)[1]) <= 512
    assert "shared memory: 32768 bytes\nspills: 0 bytes\nstack: 0 bytes" in output


def every_operation(total, scale, residual, shift):
    x = np.where(total > shift, np.log(abs(total)), np.exp(total)) * scale + residual
    return np.tanh(x) / np.sqrt(np.maximum(x, 1)), np.rint(
        np.minimum(pg.activate(x, "gelu"), np.inf)
    )


@pytest.mark.parametrize(
    "target, compiler, fields",
    [
        ("sm70", None, {}),
        ("sm75", None, {"c": "f64:row"}),
        (
            "sm90",
            None,
            {"threadblock": (128, 64, 64), "warp": (64, 64, 64), "pipeline": "specialised"},
        ),
        ("gfx928", clang, {}),
        ("gfx942", old_clang, {}),
        ("gfx90a", old_clang, {"c": "f64:row"}),
    ],
)
def test_an_epilogue_stays_in_registers(tmp_path, target, compiler, fields):
    types = {"input_types": ("f32", "bf16", "number"), "result_types": ("s8",)}
    (schedule,) = schedules([kernel(epilogue=every_operation, **types, **fields)], target)
    built = Built(lower_gemm(schedule), tmp_path, compiler and compiler())
    assert (built.resources.spilled_bytes, built.resources.stack_bytes) == (0, 0)


def depthwise_program(
    target, taps, dtype=np.float16, stride=1, epilogue=None, is_pair=False, channels=1
):
    """Of a layer that fills any card. Its arrays are never touched."""
    x = np.empty((64, 56, 56, 96), dtype).transpose(0, 3, 1, 2)
    w, bias = np.empty((96, channels, taps, taps), dtype), np.empty(96, dtype)
    w, bias = ((w, w), (bias, bias)) if is_pair else (w, bias)
    inputs = (np.empty((96, 1, 1), np.float32), x, 2) if epilogue is every_operation else ()
    arrays, expression, _ = with_extras((x, w, None, bias, None), inputs, epilogue, None)
    settings = Settings(stride, taps // 2, groups=96 // channels, epilogue=expression)
    with pg.use("emulator", target):
        call, *_ = find_convolution(current_choice(), arrays, settings)
    return call.planned.steps.steps[-1].program


@pytest.mark.parametrize(
    "target, compiler",
    [
        ("sm75", None),
        ("gfx928", old_clang),
        *(pytest.param(x, None, marks=pytest.mark.slow) for x in ("sm70", "sm90")),
        pytest.param("gfx90a", clang, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize(
    "layer",
    [
        {"taps": 7},
        {"taps": 5, "stride": 2, "dtype": BF16},
        {"taps": 3, "epilogue": every_operation},
        {"taps": 3, "is_pair": True},
        {"taps": 3, "channels": 8},
        {"taps": 3, "channels": 4, "epilogue": every_operation},
    ],
    ids=["7x7", "strided", "epilogue", "pair", "small groups", "small groups with an epilogue"],
)
def test_a_depthwise_strip_stays_in_registers(tmp_path, target, compiler, layer):
    built = Built(depthwise_program(target, **layer), tmp_path, compiler and compiler())
    assert built.resources[1:] == (0, 0)


@pytest.mark.parametrize("target", ["sm75", "sm90"])
@pytest.mark.parametrize("layer", [{"taps": 7}, {"taps": 3, "channels": 4}], ids=["7x7", "groups"])
def test_a_long_strip_is_mostly_multiply_adds(tmp_path, target, layer):
    code = Built(depthwise_program(target, **layer), tmp_path).code
    loops = re.findall(r"^(\.L_x_\d+):$(?=(.*?)BRA `\(\1\))", code, re.MULTILINE | re.DOTALL)
    loop = max((body for _, body in loops), key=lambda body: body.count("FFMA"))
    assert loop.count(";") < 1.8 * loop.count("FFMA")


@pytest.mark.parametrize("target", ["sm75", "sm90", "gfx928"])
@pytest.mark.parametrize(
    "form, x, w, groups",
    [
        ("conv_transpose2d", (64, 256, 28, 28), (256, 256, 3, 3), 1),
        ("conv_transpose3d", (8, 128, 16, 16, 16), (128, 128, 2, 2, 2), 1),
        ("conv_transpose2d", (64, 96, 28, 28), (96, 1, 5, 5), 96),
        ("conv3d_weight", (8, 128, 31, 31, 31), (8, 256, 15, 15, 15), 1),
        ("conv2d_weight", (64, 96, 57, 57), (64, 96, 28, 28), 96),
    ],
    ids=["transposed", "transposed 3-D", "transposed depthwise", "weight 3-D", "weight depthwise"],
)
@pytest.mark.slow
def test_phases_and_gradients_stay_in_registers(tmp_path, target, form, x, w, groups):
    arrays = [np.moveaxis(np.empty((n, *rest, c), np.float16), -1, 1) for n, c, *rest in (x, w)]
    settings = Settings(2, groups=groups, form=form, taps=3)
    with pg.use("emulator", target):
        call, *_ = find_convolution(current_choice(), (*arrays, None, None), settings)
    for program in {step.program for step in call.planned.steps.steps}:
        assert Built(program, tmp_path).resources[1:] == (0, 0)


def split_on_hopper(mode, rows=128, **changes):
    tiles = {"threadblock": (rows, 64, 64), "warp": (rows, 64, 64), "pipeline": "specialised"}
    return lower_gemm(fit(kernel(split_k_mode=mode, **tiles, **changes), find_target("sm90")))


@pytest.mark.parametrize("mode", ["serial", "parallel_serial"])
@pytest.mark.parametrize("changes", [{}, {"rows": 64, "pair": True, "swap_operands": True}])
def test_hoppers_sums_stay_in_place_while_they_are_written(tmp_path, mode, changes):
    assert "injected" not in Built(split_on_hopper(mode, **changes), tmp_path).log


def test_a_kernel_whose_sums_are_moved_is_refused(tmp_path):
    program = split_on_hopper("serial")
    wrong = replace(program, source=program.source.replace("  sums.pin_all();", ""))
    with pytest.raises(CompileError, match="moved sums"):
        Built(wrong, tmp_path)
