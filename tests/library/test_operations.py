import numpy as np
import pytest
from support import (
    ALL_TARGETS,
    CUDA_TARGETS,
    HIP_TARGETS,
    assert_same,
    kernel,
    normal,
    product,
    whole,
)

import portable_gemm as pg
from portable_gemm import library
from portable_gemm.library import GemmArguments, GemmConfiguration, Operation
from portable_gemm.runtime.selection import current_choice, locate

MNN = [each.name for each in library.operations(pattern="Gemm[CT]*_Align*")]
PLAIN = library.find("GemmTensor_F16_F16_Linear_AlignTensor_Sm75")


class Memory:
    """Raw device memory, as an engine would manage it."""

    def __init__(self):
        self.runtime, self.kept = locate(current_choice()).runtime, []

    def put(self, array):
        self.kept.append(self.runtime.allocate(max(array.nbytes, 1)))
        self.runtime.upload(self.kept[-1].pointer, np.ascontiguousarray(array), 0)
        return self.kept[-1].pointer

    def get(self, pointer, like):
        self.runtime.download(result := np.empty_like(like), pointer, 0)
        return result

    def run(self, operation, configuration, arguments):
        status = operation.can_implement(configuration, arguments)
        assert status, status.reason
        host = bytearray(operation.host_workspace_size(configuration))
        size = operation.device_workspace_size(configuration)
        guarded = np.full(size + 256, 0xFF, np.uint8)
        scratch = self.put(guarded)
        operation.initialize(configuration, host, scratch)
        operation.run(arguments, host, scratch)
        assert (self.get(scratch, guarded)[size:] == 0xFF).all()


def mnn_runs():
    for index, name in enumerate(MNN):
        for number, target in enumerate(("sm70", "sm75", "gfx928")):
            marks = [] if index % 22 == 4 * number + 1 else [pytest.mark.slow]
            yield pytest.param("emulator", target, name, marks=marks)
        for target in ("sm70", "sm75"):
            yield pytest.param("cuda", target, name, marks=pytest.mark.gpu)


@pytest.mark.parametrize("backend, target, name", list(mnn_runs()))
def test_mnns_kernels_on_a_ragged_problem_with_a_bias(backend, target, name):
    family, operand, result, epilogue, *_ = name.split("_")
    types = {"F16": np.float16, "F32": np.float32}
    a, b = normal(67, 93, dtype=types[operand]), normal(75, 93, dtype=types[operand])
    bias = normal(75, dtype=types[result])
    multiplied = [x.astype(np.float16) if family == "GemmTensor" else x for x in (a, b.T)]
    limits = {"Linear": (-np.inf, None), "Relu": (0, None), "Relu6": (0, 6)}[epilogue]
    wanted, operation = (product(*multiplied) + bias).clip(*limits), library.find(name)
    with pg.use(backend, target):
        got = pg.gemm(a, b.T, bias=bias, kernel=operation.kernel)
        memory = Memory()
        pointers = [memory.put(x) for x in (a, b, bias, np.zeros_like(got))]
        memory.run(
            operation,
            GemmConfiguration((67, 75, 93), 93, 93, 0, 75),
            GemmArguments(*pointers, beta=1),
        )
        assert_same(memory.get(pointers[3], got), got)
    assert got.dtype == types[result]
    np.testing.assert_allclose(got, wanted, rtol=2**-11 if result == "F16" else 0, atol=5e-5)


@pytest.mark.parametrize("target", CUDA_TARGETS + HIP_TARGETS)
def test_where_mnns_kernels_lower(target):
    missing = set(MNN) - {each.name for each in library.operations(target, "gemm[ct]*")}
    assert len(MNN) == 45
    assert missing == {name for name in MNN if target == "sm60" and "Cuda_F32_F32" in name}


@pytest.mark.parametrize(
    "chip, target, shape",
    [
        ("Sm70", "sm70", (8, 8, 4)),
        ("Sm75", "sm70", (8, 8, 4)),
        ("Sm75", "sm80", (16, 8, 8)),
        ("Sm75", "gfx928", (16, 16, 16)),
    ],
)
def test_the_description(chip, target, shape):
    (operation,) = library.operations(target, f"GemmTensor_F32_F32_Relu_AlignCuda_{chip}")
    about = operation.description
    assert (about.kind, about.tile, about.stages, about.warp_count) == (
        "plain",
        (64, 64, 64),
        2,
        (2, 2, 1),
    )
    assert (about.instruction_shape, about.op_class) == (shape, "tensorop")
    assert (str(about.a.type), about.b.layout, about.a.alignment, about.c.alignment) == (
        "f32",
        "column",
        4,
        1,
    )
    assert sorted(about.architectures) == sorted(ALL_TARGETS)


def test_the_catalogue():
    everything = library.operations()
    assert len({each.kernel for each in everything}) == len(everything)
    assert {each.kernel.kind for each in everything} == {"plain", "array", "planar"}
    for each in everything[::97]:
        assert library.find(each.name) == each and each.description.architectures
    with pytest.raises(pg.Error, match="Did you mean 'GemmCuda_F16_F16_Relu_AlignCuda'"):
        library.find("GemmCuda_F16_F16_Relu_AlignCud")


@pytest.mark.parametrize("mode", ["parallel", "parallel_serial", "serial"])
def test_split_k_keeps_within_its_workspace(place, mode):
    a, b, d, memory = whole(70, 512), whole(40, 512), whole(70, 40), Memory()
    operation, sizes = Operation("split", kernel(split_k_mode=mode)), []
    for slices in (1, 2, 16):
        configuration = GemmConfiguration((70, 40, 512), 512, 512, 40, 40, slices)
        pointers = memory.put(a), memory.put(b), 0, memory.put(d)
        memory.run(operation, configuration, GemmArguments(*pointers))
        assert_same(memory.get(pointers[3], d), product(a, b.T))
        sizes.append(operation.device_workspace_size(configuration))
    assert 0 == sizes[0] < sizes[1]
    assert (sizes[2] == sizes[1]) == (mode == "serial")


@pytest.mark.parametrize("lists_on_device", [False, True])
def test_an_array(place, lists_on_device):
    sizes, memory = [(70, 9, 33), (8, 72, 16)], Memory()
    a, b = [whole(m, k + 3) for m, _, k in sizes], [whole(n, k) for _, n, k in sizes]
    c = [whole(m, n) for m, n, _ in sizes]
    lists = [[memory.put(x) for x in each] for each in (a, b, c)]
    given = [memory.put(np.array(each, np.uint64)) for each in lists] if lists_on_device else lists
    configuration = library.GemmArrayConfiguration(sizes, [36, 19], [33, 16], [9, 72], [9, 72])
    operation = library.operations(pattern="gemm_array_f16_to_f16_tnt_64*")[0]
    memory.run(operation, configuration, GemmArguments(*given, given[2], beta=2))
    for x, y, z, pointer in zip(a, b, c, lists[2], strict=True):
        assert_same(memory.get(pointer, z), product(x[:, :-3], y.T) + 2 * z)


def test_batched_planes_with_scalars_on_the_device(place):
    a, b, d, memory = whole(2, 3, 24, 40), whole(3, 2, 16, 40), whole(2, 3, 24, 16), Memory()
    configuration = library.GemmPlanarComplexBatchedConfiguration(
        *((24, 16, 40), 40, 40, 16, 16),
        **dict(imag_stride_a=2880, imag_stride_b=640, imag_stride_c=0, imag_stride_d=1152),
        **dict(batch_stride_a=960, batch_stride_b=1280, batch_stride_c=0, batch_stride_d=384),
        batch_count=3,
    )
    pointers = memory.put(a), memory.put(b), 0, memory.put(d)
    scalars = memory.put(np.complex64([2j])), memory.put(np.complex64([0]))
    operation = library.operations(pattern="gemm_planar_complex_f16_to_f16_tnt_conj_b_64*")[0]
    memory.run(operation, configuration, GemmArguments(*pointers, *scalars, "device"))
    wanted = 2j * (a[0] + 1j * a[1]) @ (b[:, 0] - 1j * b[:, 1]).swapaxes(1, 2)
    assert_same(memory.get(pointers[3], d), [wanted.real, wanted.imag])


@pytest.mark.parametrize(
    "form, leading", [("s4_to_s32_tnt", (64, 64)), ("s8_to_s32_nk16tk16t", (384, 256))]
)
def test_packed_operands(place, form, leading):
    operation, memory = library.operations(pattern=f"gemm_{form}_64*")[0], Memory()
    a, b, d = whole(24, 64, dtype="i1"), whole(64, 16, dtype="i1"), np.zeros((24, 16), "i4")
    packed = pg.pack(a, operation.kernel.a).data, pg.pack(b, operation.kernel.b).data
    pointers = *map(memory.put, packed), 0, memory.put(d)
    memory.run(
        operation, GemmConfiguration((24, 16, 64), *leading, 16, 16), GemmArguments(*pointers)
    )
    assert_same(memory.get(pointers[3], d), product(a, b))


@pytest.mark.parametrize(
    "configuration, arguments, reason",
    [
        ({"lda": 7}, {}, "lda is 7; f16:row of this size needs at least 8"),
        ({"ldd": 0}, {}, "ldd is 0"),
        ({}, {"a": 0}, "the address a is null"),
        ({}, {"a": 4097}, "must be a multiple of 2"),
        ({}, {"beta": 1}, "c is null and beta is not 0"),
        ({}, {"d": 4096 + 64}, "d shares memory with a"),
        ({}, {"a": [4096]}, "must be one address"),
        ({}, {"pointer_mode": "device"}, "alpha must be the aligned device address"),
    ],
)
def test_can_implement_gives_the_reason_and_run_refuses(configuration, arguments, reason):
    good = GemmConfiguration((8, 8, 8), 8, 8, 8, 8)
    given = GemmArguments(**{"a": 4096, "b": 8192, "c": 0, "d": 12288} | arguments)
    status = PLAIN.can_implement(GemmConfiguration(**vars(good) | configuration), given)
    assert not status and reason in status.reason
    if not configuration:
        with pytest.raises(ValueError, match=reason):
            PLAIN.run(given, PLAIN.initialize(good))


def test_workspaces_and_kinds_are_checked():
    configuration, arguments = (
        GemmConfiguration((8, 8, 256), 256, 256, 8, 8, 2),
        GemmArguments(2**20, 2**21, 0, 2**22),
    )
    with pytest.raises(pg.Error, match="has not been initialised"):
        PLAIN.run(arguments, bytearray(200))
    with pytest.raises(pg.Error, match="writable bytes"):
        PLAIN.initialize(configuration, bytearray(3))
    with pytest.raises(pg.Error, match="needs a device workspace of 16,384 bytes"):
        PLAIN.run(arguments, PLAIN.initialize(configuration))
    assert (
        "kind plain"
        in PLAIN.can_implement(library.GemmArrayConfiguration((8, 8, 8), 8, 8, 8, 8, 2)).reason
    )


def test_an_interleaved_result():
    a, memory, d = whole(8, 32), Memory(), pg.pack(np.zeros((8, 8), "f2"), "f16:nk4")
    pointers = memory.put(a), memory.put(a), 0, memory.put(d.data)
    configuration = GemmConfiguration((8, 8, 32), 32, 32, 0, 32)
    memory.run(Operation("x", kernel(c="f16:nk4")), configuration, GemmArguments(*pointers))
    d.data[...] = memory.get(pointers[3], d.data)
    assert_same(pg.unpack(d), product(a, a.T))


def test_numpy_arrays_as_settings():
    assert library.GemmArrayConfiguration((4, 4, 4), np.array([4, 5]), 8, 8, 8).lda == (4, 5)
    with pytest.raises(pg.Error, match="whole number"):
        GemmConfiguration((4, 4, 4), np.array([4, 5]), 8, 8, 8)


def test_describing_a_kernel_that_fits_nowhere():
    with pytest.raises(pg.Error, match="no built-in target"):
        _ = library.Operation("huge", kernel(threadblock=(1024, 1024, 512))).description


def test_an_epilogue_with_inputs_is_refused():
    with pytest.raises(pg.Error, match="no place for a pair, an epilogue's inputs"):
        library.Operation("scaled", kernel(epilogue=lambda total, scale: total * scale))


def test_an_empty_array_does_nothing():
    operation = library.Operation("array", kernel(kind="array"))
    configuration = library.GemmArrayConfiguration((8, 8, 8), 8, 8, 8, 8, batch_count=0)
    assert operation.can_implement(configuration)
    assert operation.device_workspace_size(configuration) == 0
    arguments = library.GemmArguments([], [], [], [])
    operation.run(arguments, operation.initialize(configuration))


def test_single_rows_that_share_b_suit_a_column_major_kernel():
    operation = library.Operation("columns", kernel(a="f16:column"))
    strides = {f"batch_stride_{x}": y for x, y in zip("abcd", (32, 0, 8, 8), strict=True)}
    configuration = library.GemmBatchedConfiguration(
        (1, 8, 32), 1, 32, 8, 8, batch_count=4, **strides
    )
    a, b, d = whole(4, 32), whole(8, 32), np.zeros((4, 8), np.float16)
    arguments = library.GemmArguments(a.ctypes.data, b.ctypes.data, 0, d.ctypes.data, beta=0)
    operation.run(arguments, operation.initialize(configuration))
    assert_same(d, product(a, b.T))


def test_the_workspace_is_one_result_for_each_slice():
    configuration = library.GemmConfiguration((19, 8, 64), 64, 64, 8, 8, split_k_slices=2)
    assert library.Operation("x", kernel()).device_workspace_size(configuration) == 2 * 19 * 8 * 4
