import numpy as np
import pytest
from support import BF16, assert_same, normal, whole

import portable_gemm as pg
from portable_gemm.ops.convolution import Settings, convolve, find_convolution
from portable_gemm.runtime.selection import current_choice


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
    "grouped": ((2, 12, 6, 5), (6, 4, 3, 3), {"groups": 3}),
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


@pytest.mark.parametrize("case", ["3x3", "1x1", "depthwise"])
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
        return convolve(current_choice(), (x, w, None, both), Settings(**settings, scaled=True))

    bias, factors = both[..., None, None]
    assert_same(place.call(scaled, x, w, both), reference(x, w, **settings) * factors + bias)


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
    with pytest.raises(pg.Error, match="no gradients"):
        pg.conv2d(x, w, **settings)
    with torch.no_grad():
        for each in (x, x.contiguous(memory_format=torch.channels_last)):
            got = pg.conv2d(each, w, **settings)
            wanted = torch.nn.functional.conv2d(each, w, **settings)
            torch.testing.assert_close(got, wanted, check_stride=True)
