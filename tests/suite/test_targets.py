"""What a target file can say, and what comes of saying it wrongly."""

from dataclasses import replace

import pytest
from planting import planted
from support import ROOT, assert_same, kernel, product, whole

import portable_gemm as pg
from portable_gemm import library
from portable_gemm.description.target import find_target
from portable_gemm.ops.probe import computes_exactly
from portable_gemm.runtime.selection import current_choice, locate

# No card is like these. One has waves of 16, whose dot products take rows and columns in a jumble.
# The other hands RDNA 4's instruction its operands the other way round, and so gets D transposed.
MADE_UP = {
    "narrow": """
extends: gfx906
name: narrow
wave_size: 16
instructions:
  - name: jumbled_dots
    shape: [4, 4, 2]
    operands: [f16]
    accumulator: f32
    a: m1 - m0 - ; k0
    b: "- n1 - n0 ; k0"
    c: m1 n1 m0 n0 ;
    op_class: simt
    builtins: [{name: __builtin_amdgcn_fdot2, operand: f16x2}]
    trailing_zeros: 1
""",
    "turned": """
extends: gfx906
name: turned
wave_size: 32
instructions:
  - name: turned_wmma
    shape: [16, 16, 16]
    operands: [f16]
    accumulator: f32
    a: m2 m0 m3 m1 k0 ; k3 k1 k2
    b: n0 n1 n2 n3 k0 ; k3 k1 k2
    c: m2 m0 m3 m1 n3 ; n0 n1 n2
    builtins: [{name: __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12, operand: f16x8}]
    arguments: [b, a, c]
""",
}
RADEON = (ROOT / "backends" / "hip" / "gfx1100.yaml").read_text()


def saved(folder, text):
    (path := folder / "card.yaml").write_text(text)
    return path


def line_of(text, part):
    return text[: text.index(part)].count("\n") + 1


@pytest.mark.parametrize("cases", ["*ragged.f16_*", pytest.param("*", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name, instruction", [("narrow", "jumbled"), ("turned", "turned_wmma")])
def test_a_made_up_target_needs_only_a_file(command, tmp_path, name, instruction, cases):
    target = saved(tmp_path, MADE_UP[name])
    status, output, _ = command("suite", "--target", target, f"--gtest_filter={cases}")
    assert status == 0 and f"instruction: {instruction}" in output, output[-3000:]


def test_lanes_that_do_not_repeat_their_operands_are_caught(tmp_path):
    right = "using Operand = _Float16 __attribute__((vector_size(32)));"
    wrong = f"{right} const_cast<Left&>(a).words[0] += thread_index() == 21;"
    with planted("gfx1100", right, wrong), pytest.raises(pg.Error, match="lane 21 must repeat"):
        pg.gemm(whole(32, 32), whole(32, 32).T, kernel=kernel())


def test_a_set_flag_is_caught():
    with (
        planted("gfx938", "sums, 0, 0);", "sums, 1, 0);"),
        pytest.raises(pg.Error, match=r"a flag of \w+_lit_lts is set"),
    ):
        pg.gemm(whole(32, 32), whole(32, 32).T, kernel=kernel())


@pytest.mark.parametrize(
    "target, error, passes",
    [("gfx1151", "2e-7f", True), ("gfx1151", "1e-2f", False), ("gfx942", "2e-7f", False)],
)
def test_only_an_inexact_instruction_may_err_and_only_a_little(target, error, passes):
    with planted(target, "d[i] = sums[i];", f"d[i] = sums[i] * (1 + {error});"):
        location = locate(current_choice())
        assert computes_exactly(location, location.target.instructions[0]) == passes


def test_a_wrong_layout_is_not_within_the_tolerance():
    with pg.use(target="gfx1100"):
        location = locate(current_choice())
    row = location.target.instructions[0]
    assert not computes_exactly(location, replace(row, c=find_target("gfx1201").instructions[0].c))


@pytest.mark.parametrize(
    "right, wrong, message",
    [
        ("operand: f16x16", "operand: f16x8", "has 128 bits, but by the layout a lane holds 16"),
        ("operand: f16x16", "operand: half16", "operand must be a type or a vector"),
        ("arguments: [a_is_signed, a,", "arguments: [a_is_signed, b,", "each of a, b and c once"),
        ("arguments: [a_is_signed", "arguments: [a_signed", "Did you mean 'a_is_signed'"),
        ("tolerance: 1.0e-5", "tolerance: 1", "tolerance must be from 0 to 0.01"),
    ],
)
def test_a_mistake_that_reading_shows(tmp_path, right, wrong, message):
    path = saved(tmp_path, RADEON.replace(right, wrong, 1))
    with pytest.raises(pg.Error, match=f"card.yaml:{line_of(RADEON, right)}: .*{message}"):
        find_target(path)


@pytest.mark.parametrize(
    "base, changes, message",
    [
        ("sm70", {"name": "wmma.mma.sync.aligned.col.col.m16n16k16.f32.f32"}, "named as in PTX"),
        ("sm70", {"name": "wmma.mma.sync.aligned.row.col.m16n16k16.f17"}, "no such instruction"),
        (
            "sm70",
            {"shape": "32x8x16", "name": "wmma.mma.sync.aligned.row.col.m32n8k16.f32"},
            "m and n",
        ),
        ("sm70", {"c": "n0 n1 n2 n3 m0 ; m1 m2 m3"}, "unknown key 'c'"),
        ("gfx1100", {}, "needs the language cuda"),
        ("gfx942", {}, "waves of 32"),
    ],
)
def test_a_mistaken_wmma_row(tmp_path, base, changes, message):
    row = {"name": "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32", "shape": "16x16x16"}
    row |= {"op_class": "wmma", "operands": ["f16"], "accumulator": "f32"} | changes
    path = saved(tmp_path, f"extends: {base}\ninstructions: [{row}]")
    with pytest.raises(pg.Error, match=message), pg.use(target=path):
        pg.gemm(whole(32, 32), whole(32, 32).T, kernel=kernel(op_class="wmma"))


def test_an_operand_may_have_its_name_in_c(tmp_path):
    text = (ROOT / "backends" / "hip" / "gfx942.yaml").read_text()
    a = whole(32, 32, dtype="float32")
    with pg.use(target=saved(tmp_path, text.replace("operand: f32}", "operand: float}"))):
        assert_same(pg.gemm(a, a.T), product(a, a.T))


def test_a_row_that_does_not_compile_is_named_on_first_use(tmp_path):
    path = saved(tmp_path, RADEON.replace("operand: s16x16", "operand: s32x8"))
    row = "wmma_f32_16x16x16_bf16"
    message = f"card.yaml:{line_of(RADEON, row)}: the row {row} does not compile .* error: "
    a = whole(32, 32, dtype="bfloat16")
    with pg.use(target=path), pytest.raises(pg.Error, match=message):
        pg.gemm(a, a.T)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    "target, right, wrong, row, first_error",
    [
        ("hip/gfx1100", "f16_w32,", "f16_w33,", "wmma_f32_16x16x16_f16", "has no builtin"),
        ("hip/gfx942", "zeros: 3", "zeros: 2", "mfma_f32_16x16x16f16", "too few arguments"),
        ("cuda/sm75", "m16n8k8.row.col.f32", "m16n8k9.row.col.f32", "m16n8k8", "m16n8k9"),
    ],
)
def test_build_names_the_row(command, tmp_path, target, right, wrong, row, first_error):
    text = (ROOT / "backends" / f"{target}.yaml").read_text()
    path = saved(tmp_path, text.replace(right, wrong, 1))
    arguments = "build", ROOT / "examples" / "kernel.yaml", "--target", path, "-o", tmp_path / "out"
    status, _, errors = command(*arguments)
    assert status == 2 and errors.count("\n") == 1, errors
    assert f"{path}:{line_of(text, row)}: the row " in errors and first_error in errors


@pytest.mark.parametrize(
    "right, wrong, message",
    [
        ("PG_EMULATE_STORE(", "offset += 16; PG_EMULATE_STORE(", "must be aligned"),
        ("PG_EMULATE_LOAD(", "offset += thread_index() % 2 * 32; PG_EMULATE_LOAD(", "one address"),
    ],
)
def test_wmmas_rules_are_checked(right, wrong, message):
    with planted("sm75", right, wrong), pytest.raises(pg.Error, match=message):
        pg.gemm(whole(32, 32), whole(32, 32).T, kernel=kernel(op_class="wmma"))


def test_code_that_assumes_a_layout_for_wmma_fails():
    """As a card might have it: each lane's sums are half a row."""
    right = "Mma::store(offset(warp.index, 0, along), sums.registers + sums.first(0, i, j));"
    wrong = """for (int e = 0; e < 8; ++e) store_shared(
        offset(warp.index, warp.lane / 2, along + warp.lane % 2 * 8 + e),
        pack_of(sums.at(i, j, e)));"""
    a, b, asked = whole(32, 32, seed=1), whole(32, 32).T, kernel(op_class="wmma")
    with planted("sm75", right, wrong):
        assert (pg.gemm(a, b, kernel=asked) != product(a, b)).mean() > 0.5


@pytest.mark.parametrize("backend", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_wmma_with_an_epilogue_on_ragged_sizes(backend):
    a, b, bias, scale = whole(75, 51, seed=1), whole(51, 43), whole(43), whole(75, 1)
    asked = kernel(b="f16:row", op_class="wmma", epilogue=lambda total, scale: total * scale)
    with pg.use(backend, "sm75"):
        got = pg.gemm(a, b, bias=bias, kernel=asked, inputs=(scale,))
    assert_same(got, (product(a, b) + bias) * scale)


def test_wmma_in_the_library_and_the_profiler(command):
    found = library.operations("sm70", "*wmma*")
    assert {each.description.op_class for each in found} == {"wmma"}
    assert len(found) < len(library.operations("sm80", "*wmma*"))
    assert not library.operations("gfx1100", "*wmma*")
    sizes = "--m=40", "--n=24", "--k=72", "--target=sm75", "--cta_m=64"
    for selection in (["--op_class=wmma"], ["--op_class=wmma", "--kernels=gemm_s8_to_s32_tnt"]):
        status, output, errors = command("profile", *sizes, *selection)
        assert status == 0 and "64x64x" in output, output + errors
