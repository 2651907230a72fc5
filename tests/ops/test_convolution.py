import numpy as np
import pytest
from support import BF16, assert_same, normal, whole

import portable_gemm as pg
from portable_gemm.arrays.views import dense_view
from portable_gemm.description.elements import F16
from portable_gemm.ops.calls import forget_calls
from portable_gemm.ops.convolution import Convolution, Settings, find_convolution
from portable_gemm.planning import depthwise
from portable_gemm.porting.warming import LADDER
from portable_gemm.runtime.selection import current_choice, locate


def reference(x, w, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    """In float64, one tap at a time."""
    x = np.pad(x.astype(np.float64), ((0, 0), (0, 0), *padding))
    w = w.astype(np.float64).reshape(groups, -1, *w.shape[1:])
    x = x.reshape(len(x), groups, w.shape[2], *x.shape[2:])
    spans = [x.shape[3 + i] - (w.shape[3 + i] - 1) * dilation[i] for i in range(2)]
    total = 0
    for r, s in np.ndindex(w.shape[3:]):
        seen = x[..., r * dilation[0] :, s * dilation[1] :][..., : spans[0], : spans[1]]
        total += np.einsum("ngcyx,goc->ngoyx", seen[..., :: stride[0], :: stride[1]], w[..., r, s])
    return total.reshape(len(x), groups * w.shape[1], *total.shape[3:])


def nhwc(array):
    return array.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)


def planned(x, w, **settings):
    return find_convolution(current_choice(), (x, w, None, None), Settings(**settings))[0]


ONE = ((1, 1), (1, 1))
CASES = {
    "3x3": ((2, 16, 9, 7), (24, 16, 3, 3), {"padding": ONE}),
    "stem": ((2, 3, 19, 17), (16, 3, 7, 7), {"stride": (2, 2), "padding": ((3, 3), (3, 3))}),
    "uneven": ((1, 11, 8, 13), (5, 11, 2, 3), {"stride": (1, 3), "padding": ((0, 3), (2, 1))}),
    "dilated": ((3, 8, 11, 9), (8, 8, 3, 2), {"dilation": (2, 3), "padding": ONE}),
    "small groups": ((2, 12, 6, 5), (6, 4, 3, 3), {"groups": 3}),
    "grouped": ((2, 12, 6, 5), (120, 4, 3, 3), {"groups": 3}),
    "one pixel": ((3, 8, 3, 3), (8, 8, 3, 3), {}),
    "one column": ((2, 8, 9, 1), (1, 8, 3, 1), {}),
    "deep": ((1, 256, 3, 3), (8, 256, 3, 3), {"padding": ONE}),
    "1x1": ((2, 24, 5, 6), (40, 24, 1, 1), {}),
    "1x1 grouped": ((2, 24, 5, 6), (16, 12, 1, 1), {"groups": 2}),
    "1x1 strided": ((2, 16, 7, 7), (8, 16, 1, 1), {"stride": (2, 2)}),
    "1x1 padded": ((1, 8, 3, 3), (8, 8, 1, 1), {"padding": ONE}),
    "depthwise": ((2, 24, 9, 8), (24, 1, 3, 3), {"groups": 24, "stride": (2, 1), "padding": ONE}),
    "depthwise multiplied": ((2, 5, 6, 6), (15, 1, 2, 3), {"groups": 5, "dilation": (2, 1)}),
    "no images": ((0, 8, 5, 5), (8, 8, 3, 3), {}),
    "no channels": ((2, 0, 5, 5), (8, 0, 3, 3), {}),
}


@pytest.mark.parametrize("layout", [np.asarray, nhwc], ids=["nchw", "nhwc"])
@pytest.mark.parametrize("case", CASES)
def test_shapes_with_everything_fused(place, case, layout):
    image, weight, settings = CASES[case]
    x, w, bias = layout(whole(*image)), whole(*weight), whole(weight[0])
    sums = reference(x, w, **settings) if x.size else np.zeros((image[0], 8, 3, 3))
    residual = layout(whole(*sums.shape, seed=1))
    got = place.call(pg.conv2d, x, w, bias, residual=residual, activation="relu", **settings)
    assert_same(got, np.maximum(sums + bias[:, None, None] + residual, 0))


@pytest.mark.parametrize("case", ["3x3", "depthwise"])
@pytest.mark.parametrize("dtype", [BF16, np.float32, np.float64, np.int8])
def test_types(place, case, dtype):
    image, weight, settings = CASES[case]
    x, w = nhwc(whole(*image, dtype=dtype)), nhwc(whole(*weight, dtype=dtype))
    got = place.call(pg.conv2d, x, w, **settings)
    assert got.dtype == (np.int32 if dtype is np.int8 else dtype)
    assert_same(got, reference(x, w, **settings).astype(got.dtype))


@pytest.mark.parametrize("case", ["3x3", "depthwise", "small groups"])
@pytest.mark.parametrize("x_type, w_type", [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_each_operand_keeps_its_own_sign(place, case, x_type, w_type):
    image, weight, settings = CASES[case]
    x, w = (whole(*shape, dtype=np.int8) for shape in (image, weight))
    x, w = nhwc(x.view(x_type)), w.view(w_type)
    wanted = reference(x, w, **settings).astype(np.int32)
    assert_same(place.call(pg.conv2d, x, w, **settings), wanted)


@pytest.mark.parametrize("case", ["3x3", "stem", "1x1", "depthwise", "small groups"])
def test_views_cut_from_nan(place, case):
    image, weight, settings = CASES[case]

    def cut(shape, layout):
        around = layout(np.full([2 * n + 8 for n in shape], np.nan, np.float16))
        inner = around[tuple(slice(8, n + 8) for n in shape)][:, :, ::-1]
        inner[...] = whole(*shape)
        return inner

    for layout in (np.asarray, nhwc):
        x, w = cut(image, layout), cut(weight, layout)
        sums = reference(x, w, **settings)
        residual = cut(sums.shape, np.asarray)
        assert_same(place.call(pg.conv2d, x, w, residual=residual, **settings), sums + residual)


@pytest.mark.parametrize("case", ["3x3", "deep", "1x1", "depthwise"])
def test_a_factor_for_each_channel(place, case):
    image, weight, settings = CASES[case]
    x, w, both = nhwc(whole(*image)), whole(*weight), whole(2, weight[0], dtype=np.float32)

    def scaled(x, w, both):
        inputs = [*both[..., None, None]]
        return pg.conv2d(
            x, w, epilogue=lambda y, bias, factor: y * factor + bias, inputs=inputs, **settings
        )

    bias, factors = both[..., None, None]
    assert_same(place.call(scaled, x, w, both), reference(x, w, **settings) * factors + bias)


@pytest.fixture
def long_strips(monkeypatch):
    """Plans a small depthwise convolution as one that fills the card. Plans are remembered, so no
    two tests may make the same call."""
    chosen, choose = [], depthwise.choose_strip

    def noted(*arguments):
        chosen.append(choose(*arguments))
        return chosen[-1]

    monkeypatch.setattr(depthwise, "BUSY_THREADS", 0)
    monkeypatch.setattr(depthwise, "choose_strip", noted)
    yield
    assert chosen and all(strip.pixels > 1 for strip in chosen)


# No strip's length divides the results' widths. Each has the image, the filter and the settings.
STRIPS = {
    "7x7": ((2, 16, 5, 23), (16, 1, 7, 7), {"padding": ((3, 3), (3, 3))}),
    "strided": ((3, 8, 7, 37), (8, 1, 5, 5), {"stride": (2, 2), "padding": ((1, 2), (2, 2))}),
    "dilated": ((2, 12, 6, 22), (12, 1, 2, 3), {"dilation": (3, 2), "padding": ((0, 2), (1, 0))}),
    "sparse": ((1, 8, 3, 120), (8, 1, 2, 2), {"stride": (1, 3), "dilation": (1, 70)}),
    "wide": ((1, 6, 2, 19), (6, 1, 2, 31), {"padding": ((1, 0), (15, 15))}),
    "several steps": ((1, 8, 3, 82), (8, 1, 2, 66), {"padding": ((0, 0), (2, 0))}),
    "mostly padding": ((2, 8, 2, 2), (8, 1, 3, 3), {"padding": ((4, 0), (20, 17))}),
    "multiplied": ((2, 3, 4, 19), (6, 1, 3, 3), {"padding": ONE}),
    "groups of 4": ((2, 16, 4, 19), (16, 4, 3, 3), {"padding": ONE}),
    "groups of 8 to 6": ((1, 24, 5, 37), (18, 8, 2, 3), {"stride": (1, 2), "padding": ONE}),
    "one row": ((3, 8, 1, 29), (8, 1, 1, 4), {"padding": ((0, 0), (3, 0))}),
}


def among_nans(array, layout):
    around = layout(np.full([n + 16 for n in array.shape], np.nan, array.dtype))
    inner = around[(slice(8, -8),) * 4]
    inner[...] = array
    return inner


@pytest.mark.parametrize("layout", [np.asarray, nhwc], ids=["nchw", "nhwc"])
@pytest.mark.parametrize("case", STRIPS)
def test_depthwise_strips(place, long_strips, case, layout):
    image, weight, settings = STRIPS[case]
    x, w, bias = among_nans(whole(*image), layout), whole(*weight), whole(weight[0])
    settings = settings | {"groups": image[1] // weight[1]}
    sums = reference(x, w, **settings)
    residual = layout(whole(*sums.shape, seed=1))
    got = place.call(pg.conv2d, x, w, bias, residual=residual, **settings)
    assert_same(got, sums + bias[:, None, None] + residual)


@pytest.mark.parametrize("dtype", [BF16, np.float32, np.float64, np.int8])
def test_depthwise_strips_of_each_type(place, long_strips, dtype):
    x, w = nhwc(whole(2, 16, 4, 19, dtype=dtype)), whole(16, 1, 3, 5, dtype=dtype)
    got = place.call(pg.conv2d, x, w, padding=1, groups=16)
    assert_same(got, reference(x, w, padding=ONE, groups=16).astype(got.dtype))


@pytest.mark.parametrize("layout", [np.asarray, nhwc], ids=["nchw", "nhwc"])
def test_depthwise_strips_of_a_pair_with_inputs(place, long_strips, layout):
    def mixed(first, second, for_channel, for_image, for_pixel, for_each):
        return first * for_channel - second * for_image + for_pixel * for_each

    def run(x, first, second, first_bias, second_bias, *inputs):
        pair, biases = (first, second), (first_bias, second_bias)
        return pg.conv2d(x, pair, biases, padding=1, groups=8, epilogue=mixed, inputs=inputs)

    x = layout(whole(2, 8, 3, 17))
    pair, biases = ([whole(*shape, seed=i) for i in (1, 2)] for shape in ((8, 1, 3, 3), (8,)))
    inputs = whole(8, 1, 1), whole(2, 8, 1, 1), whole(3, 17), whole(*x.shape, dtype=np.float32)
    sums = (
        reference(x, w, padding=ONE, groups=8) + bias[:, None, None]
        for w, bias in zip(pair, biases, strict=True)
    )
    assert_same(place.call(run, x, *pair, *biases, *inputs), mixed(*sums, *inputs))


def test_a_pair_of_small_groups_of_which_one_is_misaligned(place):
    """The first lies as the kernel takes it, so only the second has cause to be copied."""

    def run(x, both):
        pair = (both[i : i + 72].reshape(3, 3, 8).T[:, None] for i in (0, 73))
        return pg.conv2d(x, tuple(pair), groups=8, epilogue=lambda first, second: first - second)

    x, both = nhwc(whole(1, 8, 4, 5)), whole(145)
    w = (both[:72] - both[73:]).reshape(3, 3, 8).T[:, None]
    assert_same(place.call(run, x, both), reference(x, w, groups=8))


def test_depthwise_taps_are_added_in_order_in_f32(place, long_strips):
    """Products of f16 are exact in f32. Taps that cancel make the rounding of each sum show."""
    x, w = nhwc(normal(2, 8, 6, 21)), normal(8, 1, 3, 5)
    x[:, :, 2], w[:, 0, :, 1], w[:, 0, :, 3] = 300, 300, -300
    x[:, :, :2], x[:, :, 3:] = x[:, :, :2, :1], x[:, :, 3:, :1]
    sums = np.zeros((2, 8, 4, 17), np.float32)
    for r, s in np.ndindex(3, 5):
        sums += x[..., r : r + 4, s : s + 17].astype(np.float32) * w[:, :, r, s, None]
    assert_same(place.call(pg.conv2d, x, w, groups=8), sums.astype(np.float16))


@pytest.mark.parametrize("target", ["sm90", "gfx928"])
@pytest.mark.parametrize("image", [(None, 96, 14, 14), (None, 24, 7, 9), (2, 64, 1, None)], ids=str)
def test_warming_meets_each_depthwise_kernel(target, image):
    def program(size):
        x = dense_view(F16, tuple(n or size for n in image), innermost=-3)
        views = [x, dense_view(F16, (image[1], 1, min(image[2], 5), 5)), None, None]
        operation = Convolution(Settings(padding="same", groups=image[1]))
        views.append(operation.result_view([*views, None]))
        return operation.plan(views, locate(current_choice())).steps.steps[-1].program

    with pg.use("emulator", target):
        warmed = set(map(program, LADDER))
        assert set(map(program, [*range(1, 70), *range(70, 16000, 97)])) <= warmed


def test_one_general_depthwise_kernel_serves_every_image(monkeypatch):
    """It is what a warmed cache with no compiler has for a size that was not recorded."""
    monkeypatch.setattr(Convolution, "plan", Convolution.general_plan)
    w, programs = whole(24, 1, 5, 3), set()
    for shape in ((1, 24, 9, 31), (3, 24, 12, 6)):
        x = nhwc(whole(*shape))
        assert_same(pg.conv2d(x, w, groups=24), reference(x, w, groups=24))
        programs.add(planned(x, w, groups=24).planned.steps.steps[-1].program)
    assert len(programs) == 1


@pytest.mark.parametrize("groups", [1, 6, 24])
@pytest.mark.parametrize("function", [pg.conv2d, pg.conv_transpose2d])
def test_general_kernels_serve_every_length(monkeypatch, launches, function, groups):
    w, programs = whole(24, 24 // groups, 1, 5), []
    images = [whole(2, 24, 1, length) for length in (40, 41, 259)]
    wanted = [function(x, w, stride=(1, 2), groups=groups) for x in images]
    monkeypatch.setattr(Convolution, "plan", Convolution.general_plan)
    forget_calls()
    for x, expected in zip(images, wanted, strict=True):
        launches.clear()
        assert_same(function(x, w, stride=(1, 2), groups=groups), expected)
        programs.append(set(launches))
    forget_calls()
    assert programs[0] == programs[1] == programs[2]


def test_the_result_follows_the_layout_and_one_image_needs_no_batch():
    x, w = whole(2, 8, 5, 5), whole(8, 8, 2, 2)
    wanted = reference(x, w, padding=((0, 1), (0, 1)))
    assert pg.conv2d(x, w).flags.c_contiguous
    assert pg.conv2d(nhwc(x), w).transpose(0, 2, 3, 1).flags.c_contiguous
    assert_same(pg.conv2d(x[0], w, padding="same"), wanted[0])
    residual = whole(8, 1, 1)
    assert_same(pg.conv2d(x, w, padding="same", residual=residual), wanted + residual)


def test_no_im2col_buffer_and_1x1_is_a_plain_product():
    x, w = whole(40, 16, 32, 32), whole(16, 16, 3, 3)
    assert planned(nhwc(x), nhwc(w)).recipe.scratch_bytes == 0
    assert planned(x, w).recipe.scratch_bytes == x.nbytes + w.nbytes
    assert planned(x, w[..., :1, :1]).planned.kernel.kind == "plain"


def test_a_stem_is_padded_to_half_a_vector():
    x, w = nhwc(whole(2, 4, 16, 16)), nhwc(whole(16, 4, 3, 3))
    assert planned(x, w).recipe.scratch_bytes == 0
    call = planned(x[:, :3], w[:, :3])
    assert (call.planned.problem.k, call.recipe.scratch_bytes) == (36, x.nbytes + w.nbytes)


@pytest.mark.parametrize("target", ["sm70", "sm75", "sm80", "gfx928", "gfx942"])
@pytest.mark.parametrize("outputs, groups", [(16, 1), (32, 1), (16, 32), (32, 32)])
@pytest.mark.slow
def test_few_outputs_get_a_tile_that_they_fill(target, outputs, groups):
    shapes = (48, 16 * groups, 28, 28), (outputs * groups, 16, 3, 3)
    x, w = (nhwc(np.empty(shape, np.float16)) for shape in shapes)
    with pg.use("emulator", target):
        kernel = planned(x, w, groups=groups).planned.kernel
    assert kernel.threadblock[1] == outputs * kernel.groups and kernel.groups == min(groups, 4)


@pytest.mark.parametrize("case", ["stem", "small groups", "grouped"])
def test_an_infinity_stays_in_its_patches_and_its_group(place, case):
    """Zeros that filled up a filter or joined several groups' would make NaN of it."""
    image, weight, settings = CASES[case]
    x, w = nhwc(whole(*image)), abs(whole(*weight)) + 1
    x[1, 2, 3, 4] = np.inf
    assert_same(place.call(pg.conv2d, x, w, **settings), reference(x, w, **settings))


def test_sums_are_in_f32_and_a_nan_stays_in_its_patches(place):
    x, w = normal(1, 32, 8, 8), normal(8, 32, 3, 3)
    x[0, 3, 0, 0] = np.nan
    got = place.call(pg.conv2d, x, w, padding=1)
    np.testing.assert_allclose(got, reference(x, w, padding=ONE), rtol=2**-11, atol=1e-4)
    assert np.isnan(got).sum() == 4 * 8


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"x": whole(5, 5)}, "channels, height, width"),
        ({"groups": 2}, "needs 16 channels"),
        ({"stride": 0}, "stride"),
        ({"stride": (1, 1, 1)}, "one value or two"),
        ({"padding": -1}, "padding"),
        ({"padding": "full"}, "valid, same"),
        ({"padding": "same", "stride": 2}, "stride of 1"),
        ({"dilation": 3}, "spans 7x7"),
        ({"bias": whole(3)}, "per output channel"),
        ({"residual": whole(1, 4, 5, 5)}, "must broadcast"),
        ({"w": whole(4, 8, 3, 3, dtype=np.float32)}, "f32"),
        ({"activation": "tanh"}, "relu6"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(pg.Error, match=message):
        pg.conv2d(**{"x": whole(1, 8, 5, 5), "w": whole(4, 8, 3, 3)} | changes)


def test_as_pytorch_does_it(torch):
    x, w = torch.randn(2, 6, 9, 9), torch.randn(4, 3, 2, 3, requires_grad=True)
    settings = {"padding": "same", "dilation": (3, 1), "groups": 2}
    with torch.no_grad():
        for each in (x, x.contiguous(memory_format=torch.channels_last)):
            got = pg.conv2d(each, w, **settings)
            wanted = torch.nn.functional.conv2d(each, w, **settings)
            torch.testing.assert_close(got, wanted, check_stride=True)
