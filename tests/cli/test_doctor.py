import json
from dataclasses import replace

import pytest
from support import ON_HOPPER, ROOT

import portable_gemm as pg
from portable_gemm.description.lanes import parse_lane_layout
from portable_gemm.description.target import find_target
from portable_gemm.doctor.layouts import measure_layouts
from portable_gemm.doctor.report import _mended_target
from portable_gemm.runtime.selection import current_choice, locate


@pytest.mark.parametrize(
    "backend, target",
    [
        ("emulator", "gfx928"),
        pytest.param("emulator", "sm90", marks=pytest.mark.slow),
        *(pytest.param("cuda", name, marks=pytest.mark.gpu) for name in ON_HOPPER),
    ],
)
def test_every_instruction_is_tried(command, backend, target):
    status, output, _ = command("doctor", "--json", "--backend", backend, "--target", target)
    report = json.loads(output)
    assert (status, report["ok"], report["format"]) == (0, True, 1), report["chosen"]
    names = [each["name"] for each in report["chosen"]["instructions"]]
    assert names == ["simt", *(each.name for each in find_target(target).instructions)]


@pytest.mark.parametrize("backend", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("target", ["sm70", "sm75"])
def test_measuring_finds_a_right_row_unchanged(backend, target):
    with pg.use(backend, target):
        location = locate(current_choice())
    for instruction in (x for x in location.target.instructions if x.has_known_lanes):
        assert measure_layouts(location, instruction) == instruction


@pytest.mark.parametrize("base", ["sm90", "sm89", "gfx908", "gfx1030", "gfx1100"])
def test_a_mended_file_keeps_all_of_a_target_of_ones_own(tmp_path, base):
    (tmp_path / "own.yaml").write_text(f"extends: {base}\nname: own\nshared_memory: 60000\n")
    own = find_target(tmp_path / "own.yaml")
    (tmp_path / "mended.yaml").write_text(_mended_target(own, []))
    assert vars(replace(find_target(tmp_path / "mended.yaml"), file=own.file)) == vars(own)


def test_a_row_that_is_wrong_throughout_is_mended(command, tmp_path):
    text = (ROOT / "backends" / "hip" / "gfx942.yaml").read_text()
    text = text.replace("a: m0 m1 m2 m3 k2 k3 ; k0 k1", "a: k0 k1 m0 m1 m2 m3 ; k2 k3")
    text = text.replace("b: n0 n1 n2 n3 k2 k3 ; k0 k1", "b: n0 n1 k0 k1 k2 k3 ; n2 n3")
    (tmp_path / "wrong.yaml").write_text(text)
    status, output, _ = command("doctor", "--json", "--target", tmp_path / "wrong.yaml")
    assert status == 1
    (tmp_path / "mended.yaml").write_text(json.loads(output)["chosen"]["mended_target"])
    assert command("suite", "--target", tmp_path / "mended.yaml", "--gtest_filter=*f16_odd")[0] == 0


def test_wrong_arithmetic_is_not_taken_for_a_layout():
    location = locate(current_choice())
    signed, unsigned = (i for i in location.target.instructions if i.a_type.name in ("s8", "u8"))
    layout = parse_lane_layout("c", "n0 n1 n2 n3 m2 m3 ; m0 m1")
    assert measure_layouts(location, replace(unsigned, builtins=signed.builtins, c=layout)) is None
