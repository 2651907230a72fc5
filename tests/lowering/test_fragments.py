"""Follows the derived loads lane by lane, with no kernel, and checks what each register holds."""

import itertools
import random
from dataclasses import replace

import pytest
from support import ALL_TARGETS

import portable_gemm as pg
from portable_gemm.description.fitting import fit
from portable_gemm.description.lanes import LaneLayout
from portable_gemm.description.target import find_target
from portable_gemm.lowering.fragments import plan_loads, sides


def selected(bits, number, axis):
    return sum((number >> i & 1) << x.place for i, x in enumerate(bits) if x and x.axis == axis)


def moved(number, places):
    low = sum((number >> i & 1) << place for i, place in enumerate(places))
    return low | number >> len(places) << len(places)


def named(side, loads, lane, load):
    """The (m or n, k) at which this lane's load starts."""
    mn, k = (
        selected(loads.lane, lane, x) + selected(loads.load, load, x) for x in (side.axis, "k")
    )
    return mn + (load >> len(loads.load)) * loads.group, k


def received(side, loads, lane, load, element):
    """Which element of memory that is. Matrix loads are as PTX's manual describes ldmatrix."""
    if loads.by_matrix:
        in_word = 4 // side.element.size
        matrix, row, element = element // in_word, lane // 4, lane % 4 * in_word + element % in_word
        if not side.k_major:
            row, element = element, row
        lane = 8 * matrix + row
    mn, k = named(side, loads, lane, load)
    return (mn, k + element) if side.k_major else (mn + element, k)


def order_of_k(side, loads, steps, lanes):
    """Checks rows or columns, and gives the k in memory that each of the instructions' k is."""
    layout, (tile, depth), order = loads.layout, side.instruction, {}
    places = itertools.product(range(side.warp[0] // tile), range(steps), range(layout.elements))
    for register, (index, step, element) in enumerate(places):
        load, within = divmod(moved(register, loads.loaded_at), loads.vector)
        for lane in range(lanes):
            mn, k = received(side, loads, lane, load, within)
            wanted_mn, wanted_k = (
                selected(layout.lane, lane, x) + selected(layout.element, element, x)
                for x in (side.axis, "k")
            )
            assert mn == moved(index * tile + wanted_mn, loads.position)
            assert order.setdefault(step * depth + wanted_k, k) == k
    return order


def check(schedule, spoil=lambda loads: loads):
    steps, a_loads, b_loads = plan_loads(schedule)
    (a, b), lanes = sides(schedule), schedule.target.wave_size
    order = order_of_k(a, spoil(a_loads), steps, lanes)
    assert order == order_of_k(b, b_loads, steps, lanes)
    assert sorted(order.values()) == list(range(steps * a.instruction[1]))
    for loads in (a_loads, b_loads):
        assert sorted(loads.position) == list(range(len(loads.position)))


def schedules(target):
    types = ("f16", "bf16", "f32", "f64", "s8")
    layouts = itertools.product(("row", "column"), repeat=2)
    for element, (a, b), warp in itertools.product(types, layouts, ((32, 64, 32), (48, 16, 32))):
        result = "s32" if element == "s8" else element
        described = pg.Kernel(f"{element}:{a}", f"{element}:{b}", f"{result}:row", warp, warp)
        try:
            yield fit(described, find_target(target))
        except pg.Error:
            continue


QUICK = "sm70", "sm75", "gfx928", "gfx1100"


@pytest.mark.parametrize(
    "target", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in ALL_TARGETS]
)
def test_each_register_gets_the_element_that_the_instruction_wants(target):
    found = list(schedules(target))
    assert len(found) >= 20
    for schedule in found:
        check(schedule)


@pytest.mark.parametrize("seed", range(20))
def test_layouts_that_no_card_has(seed):
    draw = random.Random(seed)

    def shuffled(layout):
        bits = draw.sample(layout.slot_bits, len(layout.slot_bits))
        return LaneLayout(tuple(bits[: len(layout.lane)]), tuple(bits[len(layout.lane) :]))

    schedule = draw.choice(list(schedules("gfx942")))
    instruction = schedule.instruction
    invented = replace(instruction, a=shuffled(instruction.a), b=shuffled(instruction.b))
    check(replace(schedule, instruction=invented))


@pytest.mark.parametrize("field", ["lane", "loaded_at", "position"])
def test_a_wrong_derivation_is_noticed(field):
    with pytest.raises(AssertionError):
        check(next(schedules("sm80")), lambda x: replace(x, **{field: getattr(x, field)[::-1]}))
