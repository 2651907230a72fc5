import dataclasses
import pickle

import pytest
from support import ALL_TARGETS, kernel

import portable_gemm as pg
from portable_gemm.description.fitting import fit
from portable_gemm.description.target import builtin_targets, find_target


def test_a_kernel_is_a_frozen_value():
    spelt = kernel(a="Half:RowMajor", b="float16:col", c="FP16:ROW", threadblock="64x64x32")
    assert spelt == kernel() == pickle.loads(pickle.dumps(spelt))
    assert hash(spelt) == hash(kernel())
    assert eval(repr(spelt), {"Kernel": pg.Kernel}) == spelt
    with pytest.raises(dataclasses.FrozenInstanceError):
        spelt.stages = 3


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"stage": 2}, "Did you mean 'stages'"),
        ({"a": "f16"}, "a type and a layout"),
        ({"a": "fp8:row"}, "unknown type for a 'fp8'"),
        ({"b": "f32:row"}, "a is f16 and b is f32"),
        ({"warp": (48, 32, 32)}, "must divide"),
        ({"threadblock": (64, 64)}, "3 whole numbers"),
        ({"threadblock": (4096, 64, 32)}, "at most 1,024"),
        ({"stages": 0}, "at least 1"),
        ({"alignment": 3}, "powers of two"),
        ({"cluster": (2, 1)}, "specialised"),
        ({"op_class": "mfma"}, "simt, tensorop, wmma"),
    ],
)
def test_malformed_kernels(changes, message):
    with pytest.raises(pg.Error, match=message):
        kernel(**changes)


@pytest.mark.parametrize(
    "target, changes, message",
    [
        ("sm60", {"op_class": "tensorop"}, "sm60 has no tensorop instruction for f16"),
        ("sm75", {"instruction": (16, 8, 16)}, "it has 16x8x8"),
        ("gfx1100", {"op_class": "wmma"}, "gfx1100 has no wmma instruction for f16"),
        ("sm75", {"op_class": "wmma", "pair": True}, "takes no pair"),
        ("gfx928", {"pipeline": "specialised"}, "in the specialised pipeline"),
        ("gfx928", {"warp": (8, 32, 32)}, "must be a multiple of 16x16x16"),
        ("gfx928", {"threadblock": (128, 64, 32), "warp": (16, 16, 32)}, "2,048 threads"),
    ],
)
def test_kernels_that_a_target_cannot_run(target, changes, message):
    with pytest.raises(ValueError, match=message):
        pg.lower(kernel(**changes), target)


@pytest.mark.parametrize(
    "target, element, name",
    [
        ("sm70", "f16", "m8n8k4"),
        ("sm70", "s8", "simt"),
        ("sm75", "f16", "m16n8k8"),
        ("sm75", "bf16", "simt"),
        ("sm75", "s8", "m8n8k16"),
        ("sm90", "f16", "m16n8k16"),
        ("sm90", "f32", "simt"),
        ("gfx928", "u8", "mmac_i32_16x16x32_u8"),
        ("gfx90a", "tf32", "simt"),
        ("gfx942", "tf32", "xf32"),
        ("gfx950", "tf32", "simt"),
        ("gfx950", "bf16", "16x16x32_bf16"),
        ("gfx908", "bf16", "16x16x8bf16"),
        ("gfx1030", "f16", "dot2"),
        ("gfx1102", "u8", "wmma_i32_16x16x16_iu8"),
    ],
)
def test_the_default_instruction(target, element, name):
    chosen = kernel(a=f"{element}:row", b=f"{element}:column", c="f32:row")
    assert name in fit(chosen, find_target(target)).instruction_name


def test_target_names():
    assert sorted(builtin_targets()) == sorted(ALL_TARGETS)
    spellings = ("SM_75", "sm_90a", "gfx90a", "gfx928:sramecc+:xnack-")
    assert [find_target(name).name for name in spellings] == ["sm75", "sm90", "gfx90a", "gfx928"]
    with pytest.raises(ValueError, match="unknown target 'gfx982'"):
        find_target("gfx982")
