"""Transposed and 3-D convolution, and every convolution's gradients, against PyTorch in f64."""

import contextlib
import functools

import numpy as np
import pytest

import portable_gemm as pg
from portable_gemm.ops.convolution import Settings, convolve, find_convolution
from portable_gemm.planning.launch import Launch
from portable_gemm.runtime.selection import current_choice

torch = pytest.importorskip("torch")
from drawn_convolutions import KINDS, check, draw, whole  # noqa: E402

from portable_gemm.torch import ported  # noqa: E402

pytestmark = pytest.mark.toolchain
functional, slow, gpu = torch.nn.functional, pytest.mark.slow, pytest.mark.gpu
OURS = {(4, False): pg.conv2d, (5, False): pg.conv3d, (4, True): pg.conv_transpose2d}


@contextlib.contextmanager
def wholly_ours():
    with ported(strict=True) as coverage:
        yield
    assert coverage.fraction == 1


def runs():
    for target in ("sm70", "sm75", "sm90", "gfx928", "gfx942"):
        for kind in KINDS:
            is_quick = f"{target} {kind}" in ("sm90 wide", "gfx928 plain", "gfx928 depthwise")
            yield pytest.param("emulator", target, kind, marks=[] if is_quick else slow)
    for target in (None, "sm75"):
        yield from (pytest.param("cuda", target, kind, marks=gpu) for kind in KINDS)


@pytest.mark.parametrize("backend, target, kind", list(runs()))
def test_drawn_convolutions_and_their_gradients(backend, target, kind):
    first, device = 6 * sum(map(ord, str(target))), "cuda" if backend == "cuda" else "cpu"
    with pg.use(backend, target):
        for drawn in (draw(seed, kind) for seed in range(first, first + 6)):
            check(drawn, drawn.function, torch.float16, device, wholly_ours())
            if ours := OURS.get((len(drawn.x), drawn.is_transposed)):
                check(drawn, ours, torch.float16, device, contextlib.nullcontext())


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", pytest.param("float64", marks=slow)])
@pytest.mark.parametrize("kind, seed", [("grouped", 1), ("depthwise", 4)])
def test_types(device, dtype, kind, seed):
    drawn = draw(seed, kind)
    check(drawn, drawn.function, getattr(torch, dtype), device, wholly_ours())


@pytest.mark.parametrize("backend", ["emulator", pytest.param("cuda", marks=gpu)])
def test_bf16_as_f16(backend):
    drawn, device = draw(1, "plain"), "cuda" if backend == "cuda" else "cpu"
    with pg.use(backend, "sm75"):
        check(drawn, drawn.function, torch.bfloat16, device, ported(precision="f16"))


@pytest.mark.parametrize("shape", [(2, 3, 2, 2), (1, 1, 2, 2), (1, 3, 1, 1), (2, 1, 1, 1)], ids=str)
def test_complex_gradients(shape):
    """One such element is a whole vector, so a single channel is not padded."""
    x, w = (torch.randn(size, dtype=torch.cdouble) for size in ((2, shape[0], 4, 3), shape))
    tensors = x.requires_grad_(), w.requires_grad_()
    ours, theirs = (
        torch.autograd.grad(function(x, w, stride=2).abs().sum(), tensors)
        for function in (pg.conv_transpose2d, functional.conv_transpose2d)
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    "channels, groups, taps", [(64, 1, 2), (64, 1, 3), (8, 8, 3), (8, 2, 1)], ids=str
)
def test_an_epilogue_reaches_every_phase(place, channels, groups, taps, channels_last):
    """With one tap, three phases of four have no product at all."""

    def mixed(first, second, for_channel, for_pixel, for_each):
        return first * for_channel - second * for_pixel + for_each

    def run(x, first, second, bias, *inputs):
        fused = {"epilogue": mixed, "inputs": inputs}
        return pg.conv_transpose2d(x, (first, second), (bias, None), **settings, **fused)

    settings = {"stride": 2, "output_padding": (1, 0) if taps % 2 else 0, "groups": groups}
    x, bias = whole((2, channels, 5, 4), channels_last), whole((channels,))
    pair = [whole((channels, channels // groups, taps, taps)) for _ in range(2)]
    sums = [
        functional.conv_transpose2d(x, *each, **settings)
        for each in zip(pair, (bias, None), strict=True)
    ]
    shape = sums[0].shape
    inputs = whole((channels, 1, 1)), whole(shape[2:]), whole(shape, channels_last)
    got = place.call(run, *(each.half().numpy() for each in (x, *pair, bias, *inputs)))
    np.testing.assert_array_equal(got, mixed(*sums, *inputs).half().numpy())


@pytest.mark.parametrize(
    "function, x, w, settings",
    [
        (pg.conv2d, (2, 2, 5, 4), (4, 1, 2, 3), {"stride": 2, "padding": ((2, 0), 1), "groups": 2}),
        (pg.conv3d, (2, 3, 4, 3), (2, 2, 2, 2, 1), {"stride": (1, 3, 2), "activation": "silu"}),
        (
            pg.conv_transpose2d,
            (1, 2, 3, 2),
            (2, 2, 2, 2),
            {"stride": (1, 2), "dilation": (3, 1), "output_padding": (2, 1), "padding": (1, 0)},
        ),
    ],
)
def test_gradcheck(device, function, x, w, settings):
    how = {"dtype": torch.float64, "device": device, "requires_grad": True}
    tensors = [torch.randn(shape, **how) for shape in (x, w, w[:1])]
    call = functools.partial(function, **settings)
    assert torch.autograd.gradcheck(call, tensors, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, tensors, fast_mode=True)


@pytest.mark.parametrize("seed", range(6))
def test_gradcheck_in_a_scope(device, seed):
    drawn = draw(seed, "grouped")
    how = {"dtype": torch.float64, "device": device, "requires_grad": True}
    tensors = [torch.randn(shape, **how) for shape in (drawn.x, drawn.w)]
    call = functools.partial(drawn.function, **drawn.settings)
    with wholly_ours():
        assert torch.autograd.gradcheck(call, tensors, fast_mode=True)
        assert torch.autograd.gradgradcheck(call, tensors, fast_mode=True)


def test_a_phase_with_no_taps_takes_any_layout_of_weights():
    x, w = whole((1, 8, 4, 4)), whole((8, 8)).T[:, :, None, None]
    got = pg.conv_transpose2d(x.half(), w.half(), stride=2)
    assert torch.equal(got.double(), functional.conv_transpose2d(x, w, stride=2))


@pytest.mark.parametrize("name", ["conv1d", "conv_transpose1d"])
def test_a_sound_of_one_sample_gives_pytorchs_strides(name):
    x, w = torch.ones(2, 1, 8).transpose(1, 2), torch.ones(8, 8, 3)
    call = functools.partial(getattr(functional, name), x, w, padding=2 * (name == "conv1d"))
    wanted = call()
    with wholly_ours():
        torch.testing.assert_close(call(), wanted, check_stride=True)


def weight_gradient(x, of_output, **settings):
    arrays = x, of_output, None, None
    return convolve(current_choice(), arrays, Settings(form="conv2d_weight", **settings))


@pytest.mark.parametrize("groups", [1, 16])
def test_a_weights_gradient_is_split_and_repeatable(device, groups):
    x, of_output = torch.randn(2, 4, 96, 72, 16, device=device).half().movedim(-1, 2)
    first, *others = (
        weight_gradient(x, of_output, taps=3, padding=1, groups=groups) for _ in range(3)
    )
    assert all(torch.equal(first, each) for each in others)
    shape = 16, 16 // groups, 3, 3
    exact = torch.nn.grad.conv2d_weight(x.double(), shape, of_output.double(), 1, 1, 1, groups)
    torch.testing.assert_close(first.double(), exact, atol=5e-3, rtol=1e-3)


def test_joined_groups_that_are_padded_keep_to_their_own_sums(device):
    """Five groups share a tile, and their 25 outputs are padded to 32."""
    x, of_output = whole((1, 20, 6, 5)), whole((1, 50, 5, 4))
    found = weight_gradient(x.half().to(device), of_output.half().to(device), taps=2, groups=10)
    exact = torch.nn.grad.conv2d_weight(x, (50, 2, 2, 2), of_output, groups=10)
    assert torch.equal(found.cpu().double(), exact)


def test_a_kernel_for_other_groups_is_refused():
    x, w = whole((1, 64, 3, 3), True).half(), whole((64, 32, 3, 3)).half()
    tiles = (64, 64, 16), (64, 16, 16)
    kernel = pg.Kernel("f16:row", "f16:column", "f16:row", *tiles, kind="convolution", groups=4)
    with pytest.raises(pg.Error, match=r"for 4 groups at a time, .* there are 2, of 32 and 32"):
        convolve(current_choice(), (x, w, None, None), Settings(groups=2, kernel=kernel))


def test_an_infinity_stays_in_its_group(device):
    x, w = whole((1, 64, 3, 3), True).half(), whole((64, 16, 3, 3)).half() + 3
    x[0, 17, 1, 1] = torch.inf
    found = pg.conv2d(x.to(device), w.to(device), groups=4).flatten()
    assert found[16:32].isinf().all() and found.isfinite().sum() == 48


@pytest.mark.parametrize("groups", [1, 2, 4, 16])
def test_an_infinity_reaches_only_its_own_weights(device, groups):
    """The last column meets only the last tap, though the last strip of pixels reaches past it."""
    x, of_output = whole((1, 16, 3, 19), True).half(), whole((1, 16, 1, 17), True).half() + 3
    x[0, 0, 0, -1] = torch.inf
    found = weight_gradient(x.to(device), of_output.to(device), taps=3, groups=groups)
    assert found.isinf().sum() == 16 // groups == found[:, 0, 0, 2].isinf().sum()
    assert not found.isnan().any()


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("groups", [1, 16, 64])
@pytest.mark.parametrize("form", ["conv_transpose2d", "conv2d_weight"])
def test_scratch_is_a_copy_of_what_is_not_channels_last(form, groups, channels_last):
    """And split-K's sums, whose size follows the card's and not the batch's."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    x = torch.empty((256, 64, 56, 56), dtype=torch.half, memory_format=layout)
    w = x if form == "conv2d_weight" else x.new_empty(64, 64 // groups, 3, 3)
    settings = Settings(padding=1, groups=groups, form=form, taps=3)
    call = find_convolution(current_choice(), (x, w, None, None), settings)[0]
    assert call.recipe.scratch_bytes <= (x.nbytes + w.nbytes) * (1.05 - channels_last)


def test_phases_that_are_alike_share_a_launch():
    x, w = whole((2, 64, 8, 8), True).half(), whole((64, 32, 4, 4), True).half()
    with pg.use("emulator", "sm90"):
        settings = Settings(4, form="conv_transpose2d")
        steps = find_convolution(current_choice(), (x, w, None, None), settings)[0].planned.steps
    (product,) = (each for each in steps.steps if isinstance(each, Launch) and each.schedule)
    assert product.schedule.specialised


def test_small_groups_with_a_long_stride_take_few_launches(launches):
    x, w = whole((1, 16, 3, 3), True).half(), whole((16, 4, 8, 8), True).half()
    wanted = functional.conv_transpose2d(x.double(), w.double(), stride=8, groups=4)
    assert torch.equal(pg.conv_transpose2d(x, w, stride=8, groups=4).double(), wanted)
    assert len(launches) < 8


@pytest.mark.parametrize("function", [pg.conv2d, pg.conv_transpose2d])
def test_empty_arrays_have_gradients(function):
    for x, w in (((0, 2, 3, 3), (2, 2, 2, 2)), ((1, 0, 3, 3), (0, 0, 2, 2))):
        tensors = [torch.ones(shape, requires_grad=True) for shape in (x, w)]
        gradients = torch.autograd.grad(function(*tensors).sum(), tensors)
        assert [each.shape for each in gradients] == [x, w] and not gradients[1].any()


@pytest.mark.parametrize(
    "function, changes, message",
    [
        (pg.conv3d, {}, "depth, height, width"),
        (
            pg.conv3d,
            {"w": np.ones((4, 1, 1, 1, 1), np.float16), "stride": (1, 1)},
            "one value or three",
        ),
        (pg.conv_transpose2d, {"output_padding": 1}, "less than the stride"),
        (pg.conv_transpose2d, {"padding": 4}, "would be -1x-1"),
        (pg.conv_transpose2d, {"padding": "same"}, "must be in numbers"),
        (pg.conv_transpose2d, {"groups": 3}, "a multiple of 3"),
        (pg.conv_transpose2d, {"w": np.ones((4, 8, 3, 3), np.float16)}, "needs 4 channels"),
        (pg.conv_transpose2d, {"bias": np.ones(8, np.float16)}, "per output channel"),
    ],
)
def test_bad_input(function, changes, message):
    given = {"x": np.ones((1, 8, 5, 5), np.float16), "w": np.ones((8, 4, 3, 3), np.float16)}
    with pytest.raises(pg.Error, match=message):
        function(**given | changes)
