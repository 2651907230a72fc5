"""What an exported call refuses. It then leaves its result alone."""

import ctypes

import numpy as np
import pytest
from exported import (
    BAD_NUMBER,
    BAD_SIZE,
    MISALIGNED,
    NULL,
    OVERLAP,
    UNSUPPORTED,
    WORKSPACE,
    Input,
    Library,
    Matrix,
    kernel_file,
)
from support import ROOT, product, whole

M, N, K = 24, 16, 64


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    kernels = (
        kernel_file(folder / "plain.yaml", split_k_mode="serial"),
        kernel_file(folder / "bytes.yaml", a="s8:row", b="s8:column", c="s32:row"),
        ROOT / "examples" / "epilogue.yaml",
    )
    return Library(folder, *kernels, "--target=gfx928")


def at(array, offset=0, **changes):
    strides = [x // array.itemsize for x in array.strides]
    fields = {"ld": strides[-2], "batch_stride": strides[0] * (array.ndim > 2)} | changes
    return Matrix(array.ctypes.data + offset, **fields)


def mistakes(a, b, d, room):
    """With each one's status, and a part of its message."""
    split = {"split_k": 2, "workspace": room.ctypes.data, "workspace_bytes": room.nbytes}
    return [
        ({"m": -1}, BAD_SIZE, "m is -1"),
        ({"k": 2**62}, BAD_SIZE, f"k is {2**62}"),
        ({"batches": -2}, BAD_SIZE, "batches is -2"),
        ({"split_k": 0}, BAD_SIZE, "Start from portable_gemm_new_call"),
        ({"a": at(a, ld=K - 8)}, BAD_SIZE, "dimension of a is 56; it must be at least 64"),
        ({"d": at(d, ld=0)}, BAD_SIZE, "dimension of d is 0"),
        ({"c": at(a, ld=-16)}, BAD_SIZE, "dimension of c is -16"),
        ({"b": at(b, ld=2**62)}, BAD_SIZE, "b is too large"),
        ({"batches": 2, "a": at(a, batch_stride=-8)}, BAD_SIZE, "a has a negative stride"),
        ({"k": K - 1}, MISALIGNED, "k is 63; for a it must be a multiple of 8"),
        ({"n": N - 2}, MISALIGNED, "n is 14; for d"),
        ({"b": at(b, ld=K + 4)}, MISALIGNED, "dimension of b is 68; it must be a multiple of 8"),
        ({"batches": 2, "b": at(b, batch_stride=4)}, MISALIGNED, "batch stride of b is 4"),
        *(
            ({x: at(a, 2)}, MISALIGNED, f"address of {x} must")
            for x in ("a", "b", "c", "bias", "d")
        ),
        *(({x: Matrix(None, K)}, NULL, f"{x} is null") for x in "abd"),
        ({"b": at(b, second=b.ctypes.data)}, UNSUPPORTED, "has a second"),
        ({"inputs": [Input(), Input(number=2)]}, UNSUPPORTED, "has no inputs[1]"),
        ({"results": [at(d)]}, UNSUPPORTED, "has no results[0]"),
        ({"alpha": 1e39}, BAD_NUMBER, "alpha is 1e+39"),
        ({"alpha_imaginary": 1}, BAD_NUMBER, "the kernel is real"),
        ({"d": at(a)}, OVERLAP, "d overlaps a"),
        ({"c": at(d, 16)}, OVERLAP, "d overlaps c"),
        ({"c": at(d, ld=0)}, OVERLAP, "d overlaps c"),
        ({"bias": at(d, 64)}, OVERLAP, "d overlaps bias"),
        ({"batches": 2}, OVERLAP, "the batches of d overlap"),
        ({"split_k": 2}, WORKSPACE, "has 0 bytes, and needs 16384"),
        (split | {"workspace_bytes": 16383}, WORKSPACE, "has 16383 bytes"),
        (split | {"workspace": room.ctypes.data + 8}, MISALIGNED, "the workspace"),
        (split | {"workspace": a.ctypes.data}, OVERLAP, "the workspace overlaps a"),
    ]


def test_mistakes(own):
    a, b, d = whole(M, K), whole(N, K), np.full((M, N), 7, np.float16)
    healthy = {"m": M, "n": N, "k": K, "a": at(a), "b": at(b), "d": at(d)}
    for changes, status, message in mistakes(a, b, d, room := np.zeros(20000, np.uint8)):
        assert own.status("plain", own.call(**healthy | changes)) == status, message
        assert message in own.error and (d == 7).all() and not room.any()
    assert own.c.pg_plain_run(None, None) == NULL
    assert own.c.pg_plain_workspace(ctypes.byref(own.call()), None) == NULL
    for changes, status in (
        ({"alpha": 0.5}, BAD_NUMBER),
        ({"alpha": 2**31}, BAD_NUMBER),
        ({"split_k": 2}, UNSUPPORTED),
    ):
        assert own.status("bytes", own.call(**healthy | changes)) == status
    assert own.status("epilogue", own.call(**healthy)) == NULL and "inputs[0]" in own.error
    assert own.status("epilogue", own.call(**healthy, inputs=[Input(d.ctypes.data)])) == OVERLAP
    assert (
        own.short("epilogue", M, N, K, 1, at(a), at(b), 0, Matrix(), Matrix(), at(d)) == UNSUPPORTED
    )
    assert (d == 7).all()
    assert own.status("plain", own.call(**healthy)) == 0 and (d == product(a, b.T)).all()


def test_each_status_has_its_message(own):
    assert len({own.c.portable_gemm_message(status) for status in range(-1, 10)}) == 10


def test_what_is_not_read_may_be_anything(own):
    for sizes in ({"m": 0, "n": 5}, {"m": 3, "n": 0}, {"m": 3, "n": 5, "batches": 0}):
        assert own.status("plain", own.call(**sizes, k=7)) == 0
    nans, d, bias = np.full((M, K), np.nan, np.float16), whole(M, N), whole(1, N)
    assert own.short("plain", M, N, K, 0, at(nans), at(nans), 0, at(nans), at(bias), at(d)) == 0
    assert (d == bias).all()
    assert own.short("plain", M, N, K, 0, Matrix(), Matrix(), 0, at(d, ld=3), Matrix(), at(d)) == 0
    assert not d.any()
    assert (
        own.short("plain", M, N, 0, np.inf, Matrix(), Matrix(), 2, at(bias, ld=0), Matrix(), at(d))
        == 0
    )
    assert (d == 2 * bias).all()


def test_arrays_that_share_a_buffer(own):
    """The result is c, and lies in the rows of a. Its batches take turns, as heads do."""
    buffer, b = whole(M, 2, K + N), whole(N, K)
    a, d = buffer.swapaxes(0, 1)[..., :K], buffer.swapaxes(0, 1)[..., K:]
    wanted = product(a, b.T) + d
    own.run("plain", m=M, n=N, k=K, batches=2, a=at(a), b=at(b), c=at(d), d=at(d))
    assert (d == wanted).all()


def test_overlap_is_never_missed(own):
    buffer, b, random, seen = (
        np.zeros(4096, np.float16),
        whole(8, 16),
        np.random.default_rng(0),
        set(),
    )

    def drawn(length):
        start, ld, step = 8 * random.integers((0, 2, 0), (40, 9, 30))
        places = start + np.add.outer(np.add.outer([0, step], ld * np.arange(3)), np.arange(length))
        return Matrix(buffer.ctypes.data + 2 * int(start), ld, step), places.ravel()

    for _ in range(200):
        (a, read), (d, written) = drawn(16), drawn(8)
        call = own.call(m=3, n=8, k=16, batches=2, a=a, b=at(b), d=d)
        overlaps = len(set(written) - set(read)) < len(written)
        seen.add((overlaps, own.status("plain", call)))
    assert {(True, OVERLAP), (False, 0)} <= seen and (True, 0) not in seen
