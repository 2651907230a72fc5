"""Takes away each wait, fence and barrier of both loops in turn. The emulator must notice."""

import re

import ml_dtypes
import numpy as np
import pytest
from attention_problems import formula
from planting import planted
from support import ROOT, kernel, normal, product, whole

import portable_gemm as pg
from portable_gemm.runtime.emulator import watching

HOPPER = {"threadblock": (64, 64, 64), "warp": (64, 64, 64), "pipeline": "specialised"}
WIDE = HOPPER | {"c": "f32:row", "threadblock": (64, 128, 64), "warp": (64, 128, 64)}
F32 = {"a": "f32:row", "b": "f32:column", "c": "f32:row", "precision": "tf32x3"}
AS_F16 = {"a": "bf16:row", "b": "bf16:column", "c": "f32:row", "precision": "f16"}
SPLIT = {"split_k_mode": "parallel_serial"}
CODED = {"b_coding": "int4 scales=f32 block=1x0 run=2", "swap_operands": True}
HOPPER_CODED = CODED | HOPPER | {"threadblock": (128, 64, 128), "warp": (64, 64, 128)}


def is_attention_right():
    q, k, v = (normal(1, 4, x, 64, dtype=np.float16, seed=x) for x in (120, 601, 601))
    return np.allclose(pg.attention(q, k, v), formula(q, k, v)[0], atol=2e-3)


def are_groups_right():
    """There are so many that several warps list them."""
    a, b = whole(140, 32, seed=1), whole(70, 16, 32).swapaxes(1, 2)
    got = pg.gemm_grouped(a, b, np.arange(2, 142, 2))
    return np.array_equal(got, product(a.reshape(70, 2, 32), b).reshape(140, 16))


# A target, and what sets the kernel apart, or a check of its own.
KERNELS = {
    "warp": ("gfx928", {}),
    "one stage": ("gfx928", {"stages": 1}),
    "planar": ("gfx928", {"kind": "planar"}),
    "async planar": ("sm80", {"kind": "planar", "stages": 3}),
    "split": ("gfx928", SPLIT),
    "async": ("sm90", {"stages": 3}),
    "scaled": ("sm75", AS_F16),
    "converted": ("sm75", AS_F16 | {"converts_first": True}),
    "hopper": ("sm90", WIDE),
    "ragged": ("sm90", WIDE | {"alignment": (8, 8, 1)}),
    "cluster": ("sm90", HOPPER | {"cluster": (2, 1)}),
    "ping-pong": ("sm90", HOPPER | {"ping_pong": True}),
    "hopper split": ("sm90", HOPPER | SPLIT),
    "three passes": ("sm90", HOPPER | F32 | {"threadblock": (64, 64, 32), "warp": (64, 64, 32)}),
    "decoding": ("sm90", CODED | {"threadblock": (64, 16, 256), "warp": (32, 16, 128)}),
    "long turns": ("sm90", HOPPER_CODED | {"stages": 8}),
    "hopper decoding": ("sm90", HOPPER_CODED),
    "attention": ("sm90", is_attention_right),
    "groups": ("sm90", are_groups_right),
}
QUICK = "warp", "split", "async", "hopper", "groups"


def of_attention(*names):
    return [(name, "attention") for name in names]


# For each file, its calls of this kind in order, with a kernel that needs each.
SYNCHRONISING = re.compile(
    r"(?<!void )\b(\w+\.)?(wait_for_\w+|\w*_barrier|\w*fence\w*|meet"
    r"|\w+_multiplies|commit_copies|arrive\w*|release)(<[^>]+>)?\([^;{]*\);"
)
CALLS = {
    "portable_gemm/device/tiles/main_loop.h": [
        ("commit_copies", "async"),
        ("wait_for_copies", "async"),
        ("block_barrier", "warp"),
        ("block_barrier", "one stage"),
        ("wait_for_stage", "warp"),
        ("wait_for_stage", "warp"),
        ("wait_for_copies", "async"),
    ],
    "portable_gemm/device/kernels/warp_loop.h": [
        ("block_barrier", "split"),
        ("block_barrier", "split"),
        ("wait_for_earlier_kernels", "async"),
    ],
    "portable_gemm/device/kernels/quantised_loop.h": [
        (name, "decoding")
        for name in (
            "commit_copies",
            "wait_for_earlier_kernels",
            "wait_for_copies",
            "block_barrier",
            "wait_for_copies",
        )
    ],
    "kernels_cuda/specialised_scaling.h": [
        ("wait_for_phase", None),  # Consumers take turns only for speed.
        ("warp_barrier", "long turns"),
        ("arrive", "hopper decoding"),
        ("begin_multiplies", "hopper decoding"),
        ("commit_multiplies", "hopper decoding"),
        ("wait_for_phase", "hopper decoding"),
        ("wait_for_multiplies", "hopper decoding"),
        ("release", "hopper decoding"),
    ],
    "portable_gemm/device/tiles/groups.h": [("wait_for_earlier_kernels", "groups")],
    "portable_gemm/device/tiles/scan.h": [("block_barrier", "groups")] * 2,
    "portable_gemm/device/tiles/warp_store.h": [("block_barrier", "warp")] * 2,
    "portable_gemm/device/decoders/row_scaled.h": [("block_barrier", "scaled")] * 2,
    "portable_gemm/device/tiles/slices.h": [
        ("device_fence", "split"),
        ("meet", "split"),
        ("device_fence", "split"),
    ],
    "kernels_cuda/specialised_tiles.h": [
        ("wait_for_multiplies", "hopper"),
        ("arrive", "hopper"),
        ("arrive_in_block", "cluster"),
        ("wait_for_phase", "hopper"),
        ("begin_multiplies", "hopper"),
        ("commit_multiplies", "hopper"),
        ("wait_for_multiplies", "hopper"),
        ("release", "hopper"),
        ("wait_for_phase", "three passes"),
        ("begin_multiplies", "three passes"),
        ("commit_multiplies", "three passes"),
        ("finish_multiplies", "three passes"),
        ("release", "three passes"),
    ],
    "kernels_cuda/specialised_loop.h": [
        ("wait_for_earlier_kernels", "hopper"),
        ("wait_for_phase", "hopper"),
        ("arrive_and_expect", "hopper"),
        ("wait_for_phase", "cluster"),
        ("warp_barrier", "hopper split"),
        ("wait_for_earlier_kernels", "hopper"),
        ("wait_for_phase", "ping-pong"),
        ("arrive", "ping-pong"),
        ("finish_multiplies", "hopper"),
        ("release", "hopper"),
        ("block_barrier", "hopper"),
        ("cluster_barrier", "cluster"),
        ("init_barrier", "hopper"),
        ("init_barrier", "hopper"),
        ("init_barrier", "ping-pong"),
        ("fence_for_tma", "hopper"),
        ("meet", "hopper"),
    ],
    "kernels_cuda/specialised_attention.h": [
        *of_attention("wait_for_phase", "arrive_and_expect", "arrive", "wait_for_phase"),
        ("wait_for_phase", None),  # Consumers take turns only for speed.
        *of_attention("arrive", "commit_copies", "wait_for_copies", "fence_for_tma"),
        ("meet", None),  # The emulator's wgmma reads late, and itself waits for all four warps.
        *of_attention("wait_for_phase", "begin_multiplies", "commit_multiplies"),
        *of_attention("wait_for_multiplies", "release", *["init_barrier"] * 3),
        *of_attention("fence_for_tma", "block_barrier", "wait_for_earlier_kernels"),
    ],
    "kernels_cuda/specialised_store.h": [
        *[("warp_barrier", "hopper decoding")] * 2,
        ("wait_for_stores", "hopper"),
        ("warp_barrier", "hopper"),
        ("fence_for_tma", "hopper"),
        ("warp_barrier", "hopper"),
        ("warp_barrier", "ragged"),
        ("wait_for_stores", "hopper"),
    ],
}


def calls_in(path):
    text = (ROOT / path).read_text().strip()
    code = re.sub(r"//.*", lambda comment: " " * len(comment[0]), text)
    return text, list(SYNCHRONISING.finditer(code))


def is_right(changes):
    """In both orders of waves."""
    for reverse in (False, True):
        with watching(reverse_waves=reverse, check_fences=True):
            if not (changes() if callable(changes) else is_product_right(changes)):
                return False
    return True


def is_product_right(changes):
    """With so few processors, each resident block walks several tiles."""
    chosen = kernel(**changes)
    dtype = {"tf32x3": np.float32, "f16": ml_dtypes.bfloat16}.get(chosen.precision, np.float16)
    k = max(320, 160 * chosen.stages * (chosen.stages > 3))  # So that it goes round the ring.
    a, b = whole(192, k, seed=1, dtype=dtype), whole(384, k, dtype=dtype).T
    if chosen.precision == "f16":  # One warp's sums overflow at first, and the others' do not.
        a[150, 200] = 2**16
    settings = {"kernel": chosen, "split_k": 2 if chosen.split_k_mode else None}
    if chosen.kind == "planar":
        got = pg.gemm_planar((a, a), (b, 0 * b), **settings)[1]
    elif chosen.b_coding:
        got = pg.gemm(a, pg.Quantized("int4", b.T + 8, np.ones(384)).T, **settings)
    else:
        got = pg.gemm(a, b, **settings)
    return np.array_equal(got, product(a, b))


def is_noticed(name, right, wrong):
    target, changes = KERNELS[name]
    with planted(target, right, wrong):
        try:
            return not is_right(changes)
        except pg.Error as error:
            assert "the emulator stopped a kernel" in str(error)
            return True


@pytest.mark.parametrize("path", CALLS)
def test_every_call_is_listed(path):
    assert [call[2] for call in calls_in(path)[1]] == [name for name, _ in CALLS[path]]


def test_no_other_file_of_the_loops_has_one():
    files = [*ROOT.glob("portable_gemm/device/[td]*/*.h"), *ROOT.glob("kernels_cuda/spec*.h")]
    found = {str(file.relative_to(ROOT)) for file in files if calls_in(file)[1]}
    assert found <= CALLS.keys()


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in KERNELS]
)
def test_the_kernels_pass_as_they_are(name):
    target, changes = KERNELS[name]
    with pg.use(target=target):
        assert is_right(changes)


@pytest.mark.parametrize(
    "path, index",
    [
        pytest.param(
            path,
            i,
            id=f"{path.rpartition('/')[2]}-{i}-{name}",
            marks=[pytest.mark.slow] * (i % 12 > 0 or kernel_name not in QUICK),
        )
        for path, calls in CALLS.items()
        for i, (name, kernel_name) in enumerate(calls)
        if kernel_name
    ],
)
def test_one_that_is_missing_is_noticed(path, index):
    text, calls = calls_in(path)
    start, end = calls[index].span()
    assert is_noticed(CALLS[path][index][1], text, text[:start] + "{}" + text[end:])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, right, wrong",
    [
        ("async", "wait_for_copies<AHEAD - 1>", "wait_for_copies<AHEAD>"),
        ("converted", "block_barrier();\n  int scale", "int scale"),
        ("hopper", "wait_for_multiplies<1>", "wait_for_multiplies<2>"),
        ("hopper", "wait_for_stores<BUFFERS - 1>", "wait_for_stores<BUFFERS>"),
        (
            "hopper",
            "sums.finish_multiplies();\n    if (in_use >= 0) release<P>(in_use, lane);",
            "if (in_use >= 0) release<P>(in_use, lane);\n    sums.finish_multiplies();",
        ),
    ],
)
def test_one_that_comes_too_late_is_noticed(name, right, wrong):
    assert is_noticed(name, right, wrong)
