"""Run under a stand-in: gives `gemm` arrays on its second device, as PyTorch's or CuPy's would be.

Neither library can be built for the stand-in, so these fakes offer the few things that are used.
"""

import contextlib
import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace as Namespace

import numpy as np
import pytest
from support import product, whole

import portable_gemm as pg
from portable_gemm.runtime.hip_api import hip_api
from portable_gemm.runtime.hip_toolkits import runtime_library

api, library = hip_api(), runtime_library()


@contextlib.contextmanager
def on_device(index):
    before = api("hipGetDevice")
    api("hipSetDevice", index)
    yield
    api("hipSetDevice", before)


class Array:
    is_cuda, is_cpu, requires_grad = True, False, False

    def __init__(self, shape, dtype, device=None):
        self.device_id = api("hipGetDevice") if device is None else device
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        size = int(np.prod(shape)) * self.dtype.itemsize
        with on_device(self.device_id):
            self.ptr = api("hipMalloc", size)
        memory = (ctypes.c_char * size).from_address(self.ptr)
        self.host = np.frombuffer(memory, dtype).reshape(shape)
        self.data, self.strides, self.itemsize = self, self.host.strides, self.host.itemsize

    def new_empty(self, *shape):
        return Array(shape, self.dtype, self.device_id)

    def new_empty_strided(self, shape, strides):
        return self.new_empty(*shape)

    def data_ptr(self):
        return self.ptr

    def stride(self):
        return tuple(stride // self.itemsize for stride in self.strides)

    def get_device(self):
        return self.device_id

    def element_size(self):
        return self.itemsize

    def numel(self):
        return self.host.size

    def is_neg(self):
        return False

    is_conj = is_neg


def put(values, device):
    array = Array(values.shape, values.dtype, device)
    array.host[...] = values
    return array


def empty_tensor(length, *, dtype=np.float32, device):
    return Array([max(length, 1)], dtype, 0 if device == "cpu" else int(device.partition(":")[2]))


def counter(name, kind=ctypes.c_int):
    return kind.in_dll(library, f"standin_{name}").value


stream = ctypes.c_void_p()
FAKES = {
    "cupy": Namespace(
        ndarray=Array,
        empty=Array,
        cuda=Namespace(
            runtime=Namespace(is_hip=True),
            Device=on_device,
            get_current_stream=lambda device: Namespace(ptr=stream.value),
        ),
    ),
    "torch": Namespace(
        Tensor=Array,
        __version__="2.4",
        version=Namespace(hip=None),  # DTK's says "cuda" throughout, and may not set even this.
        _C=Namespace(_cuda_getCurrentRawStream=lambda device: stream.value),
        autograd=Namespace(
            forward_ad=Namespace(_current_level=-1, unpack_dual=lambda x: Namespace(tangent=None))
        ),
        empty=empty_tensor,
        is_grad_enabled=lambda: True,
        float16=np.float16,
        uint8=np.uint8,
        complex64=np.complex64,
        complex128=np.complex128,
    ),
}

sys.modules[sys.argv[1]] = FAKES[sys.argv[1]]
a, b = put(whole(24, 136), 1), put(whole(136, 40), 1)
for is_warm in (False, True):
    with on_device(1):
        library.hipStreamCreate(ctypes.byref(stream))
    waits = counter("waits")
    result = pg.gemm(a, b, split_k=2)
    assert np.array_equal(result.host, product(a.host, b.host))
    assert result.device_id == counter("last_device") == 1 and api("hipGetDevice") == 0
    assert counter("last_stream", ctypes.c_void_p) == stream.value
    several = pg.gemm_array([a] * 20, [b] * 20)  # Their table takes several launches to send.
    assert all(np.array_equal(each.host, result.host) for each in several)
    assert not is_warm or counter("waits") == waits
with pytest.raises(ValueError, match="a is on GPU 1, b is on GPU 0"):
    pg.gemm(a, put(b.host, 0))
with ThreadPoolExecutor(4) as pool:  # Each thread starts on device 0.
    results = list(pool.map(lambda _: pg.gemm(a, b, split_k=2), range(12)))
assert all(np.array_equal(each.host, result.host) for each in results)
print("passed")
