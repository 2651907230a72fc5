"""Kernel choice has the properties that any good one has, whatever today's answers are."""

from dataclasses import replace
from math import prod

import numpy as np
import pytest
from choices import LEAST_FILLING, chosen, launch_for, problem, slices_of

from portable_gemm.description.codings import Coding
from portable_gemm.description.elements import CF32, F16, F32, F64
from portable_gemm.description.fitting import fit
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.target import find_target
from portable_gemm.errors import UnsupportedError
from portable_gemm.planning.coded_tiles import coded_kernels
from portable_gemm.planning.cost import Model, Size
from portable_gemm.planning.pickable import tuned_warp_kernels
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.portfolio import fastest, few_columns
from portable_gemm.profiler.draws import draw
from portable_gemm.runtime.selection import Choice, locate

SM90 = find_target("sm90")
NAMES = ("sm70", "sm75", "sm80", "sm90", "gfx928", "gfx90a", "gfx942")
TARGETS = [pytest.param(find_target(name), id=name) for name in NAMES]
LAYERS = [each.size[1:] for each in draw(["decode", "medium"], 4, seed=2)]


def cycles(size, target, kernel=None):
    kernel = kernel or chosen(size, target)
    return Model([kernel], target).cycles(Size(*size, 1), slices_of(kernel, size, target))[0]


@pytest.mark.parametrize("target", [x for x in TARGETS if x.id not in ("sm80", "sm90")])
def test_the_card_is_filled(target):
    """With asynchronous copies, far fewer blocks can draw all the memory's bandwidth."""
    sizes = [each.size for each in draw(["decode", "medium"], 40, seed=1)]
    fillings = [launch_for(size, target)[1] / target.processors for size in sizes]
    assert min(fillings) >= LEAST_FILLING and np.mean(np.minimum(fillings, 1)) >= 0.85


@pytest.mark.parametrize("target", TARGETS)
def test_neighbouring_sizes_cost_alike(target):
    for n, k in LAYERS[:2]:
        times = np.array([cycles((m, n, k), target) for m in range(128, 2049, 16)])
        steps = times[1:] / times[:-1]
        # A further wave must begin somewhere, and with few waves it weighs much.
        assert steps.min() > 0.95 and np.percentile(steps, 90) < 1.15 and steps.max() < 1.65


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("split_k", [None, 1])
def test_a_layer_needs_few_kernels(target, split_k):
    rows = (*range(1, 64), *range(64, 2049, 7))
    for layer in LAYERS:
        kernels = {chosen((m, *layer), target, split_k=split_k) for m in rows}
        assert 2 < len(kernels) <= 10
        if split_k:  # Else a row's bits would depend on which of them it gets.
            assert all(x.warp[2] == x.threadblock[2] and not x.split_k_mode for x in kernels)


@pytest.mark.parametrize("target", TARGETS)
def test_tiles_follow_the_shape(target):
    assert min(chosen((5, 5120, 4096), target).threadblock[:2]) <= 64
    assert chosen((96, 128, 40960), target).split_k_mode == "parallel"
    assert prod(chosen((6144, 5120, 4096), target).threadblock[:2]) >= 96 * 96
    for element, precision in ((F32, None), (F32, "tf32x3"), (F64, None), (CF32, None)):
        large = chosen((4096, 4096, 4096), target, element, precision=precision)
        assert prod(large.threadblock[:2]) >= 128 * 64 and not large.split_k_mode


@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_a_quantised_layers_few_kernels_include_the_best_for_decoding(element):
    """On Hopper two loops compete for the places, and the best for 16 rows serves no others."""
    types = f"{element}:row", f"{element}:column", f"{element}:row"
    coding, tile = Coding("int4", element, block=128, run=2), (64, 64, 64)
    model = Model(coded_kernels(Kernel(*types, tile, tile, b_coding=str(coding)), SM90), SM90)
    for width in (4096, 5120, 6144, 7168):
        size = Size(16, width, width, 1)
        kernel = fastest(model, size, None, most_rows=896)
        least = min(model.cycles(size).min(), model.best_split(size)[0].min())
        assert cycles(size[:3], SM90, kernel) <= 1.02 * least


@pytest.mark.parametrize("name", ["sm80", "sm100", "sm120"])
def test_no_tile_for_two_int8_operands_gets_turings_instruction(name):
    target, tile = find_target(name), (64, 64, 64)
    codings = {
        "a_coding": "int8 scales=f32 block=1x128",
        "b_coding": "int8 scales=f32 block=128x128",
    }
    kernels = coded_kernels(Kernel("s8:row", "s8:column", "f32:row", tile, tile, **codings), target)
    assert {fit(kernel, target).instruction.shape for kernel in kernels} == {(16, 8, 32)}


def test_a_tiny_ragged_problem_is_not_repacked():
    assert chosen((33, 35, 37), SM90, F16).pipeline == "warp"


@pytest.mark.parametrize("name", ["sm90", "gfx928"])
def test_fewer_processors_get_larger_tiles(name):
    cards = (replace(find_target(name), processors=count) for count in (2, 128))
    few, many = (prod(chosen((512, 512, 256), card).threadblock[:2]) for card in cards)
    assert few > many


def test_the_cards_rates_decide_too():
    """Slow matrix units make rows past the edge dear, and fast ones the loads of small tiles."""
    card, sizes = find_target("sm75"), [x.size for x in draw(["medium"], 12, seed=3)]
    cards = replace(card, matrix_rate=64), replace(card, matrix_rate=8192)
    slow, fast = (sum(prod(chosen(x, each).threadblock[:2]) for x in sizes) for each in cards)
    assert slow < fast


@pytest.mark.parametrize("split_k", [None, 1])
@pytest.mark.parametrize("name", ["sm75", "gfx928"])
@pytest.mark.parametrize("limit", [{"registers": 64}, {"shared_memory": 8192}], ids=str)
def test_a_small_card_gets_a_kernel(name, limit, split_k):
    target = replace(find_target(name), **limit)
    kernel = chosen((8, 64, 64), target, split_k=split_k)
    assert fit(kernel, target).shared_bytes <= target.shared_memory
    assert not split_k or kernel.warp[2] == kernel.threadblock[2]


@pytest.mark.parametrize(
    "limit, cause",
    [({"max_threads": 64}, "128 threads"), ({"shared_memory": 2048}, "shared memory; sm75 has")],
)
def test_a_card_with_no_room_is_told_why(limit, cause):
    with pytest.raises(UnsupportedError, match=cause):
        chosen((8, 64, 64), replace(find_target("sm75"), **limit))


def test_the_suite_leaves_out_what_a_card_has_no_room_for():
    assert not [*tuned_warp_kernels(replace(find_target("sm75"), shared_memory=2048))]


def test_few_columns_serve_every_row():
    times = np.array([[1, 9, 9], [9, 1, 9], [9, 1, 0.999]])
    assert sorted(few_columns(times, np.ones(3))) == [0, 1]  # The last gains too little.


@pytest.mark.parametrize("size", [(4096, 4096, 4096), (1000, 1001, 1002), (4095, 4095, 4095)])
def test_scratch_is_at_most_a_padded_copy_of_the_operands(size):
    m, n, k = size
    planner = Planner(locate(Choice("emulator", SM90)))
    steps = planner.add_product(problem(*size), chosen(size, SM90), None).finished()
    assert steps.scratch_bytes <= (0 if k % 8 == 0 else (m + n) * (k + 64) * 2)
