"""The emulator runs correct kernels, and catches each kind of planted fault."""

import gpu_emulator
import numpy as np
import pytest
from gpu_emulator import DeviceFault, nvrtc

pytestmark = pytest.mark.skipif(not gpu_emulator.available(), reason="needs Linux and g++")

TOTAL = """
extern "C" __global__ void NAME(const double* x, double* out, long long n) {
    __shared__ double warps[2];
    __shared__ bool last;
    double sum = 0;
    for (long long i = blockIdx.x * 64 + threadIdx.x; i < n; i += 64 * gridDim.x) sum += x[i];
    for (int flip = 16; flip; flip /= 2) sum += __shfl_xor_sync(~0u, sum, flip);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
    __syncthreads(); /* partial sums */
    if (threadIdx.x == 0) {
        out[2 + blockIdx.x] = warps[0] + warps[1];
        __threadfence();
        last = atomicInc((unsigned*)(out + 1), gridDim.x - 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (last && threadIdx.x == 1)
        for (int block = 0; block < gridDim.x; block++) out[0] += out[2 + block];
}
"""
SMALL = """
struct __align__(16) Pair { double a, b; };
extern "C" __global__ void scatter(const double* x, double* out, long long n) {
    atomicAdd(out + threadIdx.x % 2, x[threadIdx.x]);
}
extern "C" __global__ void plain_scatter(const double* x, double* out, long long n) {
    out[threadIdx.x % 2] += x[threadIdx.x];
}
extern "C" __global__ void dirty(const double* x, double* out, long long n) {
    __shared__ double cell;
    if (threadIdx.x == 0) { out[blockIdx.x] = cell; cell = 1; }
}
extern "C" __global__ void wide(const double* x, double* out, long long n) {
    if (threadIdx.x + blockIdx.x == 0) *(Pair*)out = *(const Pair*)(x + n);
}
"""
MEETING = """
extern "C" __global__ void NAME(const double* x, double* out, long long n) {
    unsigned long long* arrivals = (unsigned long long*)out + 4;
    if (threadIdx.x == 1) out[blockIdx.x] = x[blockIdx.x + 1];
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(arrivals, 1ull);
        while (*(volatile unsigned long long*)arrivals < gridDim.x) {}
        __threadfence(); /* after */
    }
    __syncthreads();
    if (blockIdx.x == 2 && threadIdx.x == 2) out[3] = out[0] + out[1] + out[2];
}
"""
MEETING_FAULTS = {
    "no_wait": ("< gridDim.x", "< 1", "race"),
    "no_fence_after": ("__threadfence(); /* after */", "", "race"),
    "absent_block": ("atomicAdd", "if (blockIdx.x) atomicAdd", "deadlock"),
}
FAULTS = {
    "missing_barrier": ("__syncthreads(); /* partial sums */", "", "race.*shared memory"),
    "missing_fence": ("__threadfence();", "", "race.*an allocation"),
    "divergent_barrier": ("__syncthreads(); /*", "if (threadIdx.x) __syncthreads(); /*", "diverg"),
    "absent_lanes": ("for (int flip", "if (threadIdx.x % 32 < 20) for (int flip", "absent lanes"),
    "read_past_the_end": ("i < n", "i <= n", "out of bounds.*reads"),
    "write_past_the_end": ("out[2 + blockIdx.x]", "out[3 + blockIdx.x]", "out of bounds.*writes"),
    "write_before_the_start": ("out[0] +=", "out[-1] =", "out of bounds.*writes"),
}
SOURCE = SMALL + TOTAL.replace("NAME", "total")
SOURCE += "".join(TOTAL.replace("NAME", name).replace(*FAULTS[name][:2]) for name in FAULTS)
SOURCE += MEETING.replace("NAME", "meet")
SOURCE += "".join(MEETING.replace("NAME", n).replace(*f[:2]) for n, f in MEETING_FAULTS.items())


@pytest.fixture
def cupy():
    with gpu_emulator.installed() as module:
        yield module


def launch(cupy, name, n=500, grid=3, **options):
    out = cupy.zeros(5)
    cupy.RawKernel(SOURCE, name, **options)((grid,), (64,), (cupy.arange(500.0), out, n))
    return out.get()


def test_correct_kernels_match_numpy(cupy):
    with gpu_emulator.recording() as record:
        assert launch(cupy, "total")[0] == np.arange(500.0).sum()
        assert list(launch(cupy, "scatter", grid=1)[:2]) == [992, 1024]
        assert list(launch(cupy, "wide", n=2)[:2]) == [2, 3]
    assert [(k.atomics, k.wide_accesses) for k in record.launches] == [(3, 0), (64, 0), (0, 2)]


@pytest.mark.parametrize("name", FAULTS)
def test_planted_fault_is_caught(cupy, name):
    with pytest.raises(DeviceFault, match=FAULTS[name][2]):
        launch(cupy, name)
    assert launch(cupy, "total")[0] == np.arange(500.0).sum()


@pytest.mark.parametrize("name", MEETING_FAULTS)
def test_planted_fault_between_cooperating_blocks_is_caught(cupy, name):
    with pytest.raises(DeviceFault, match=MEETING_FAULTS[name][2]):
        launch(cupy, name, enable_cooperative_groups=True)
    assert launch(cupy, "meet", enable_cooperative_groups=True)[3] == 6
    with pytest.raises(DeviceFault, match="cannot run at once"):
        launch(cupy, "meet", grid=4, enable_cooperative_groups=True)


def test_add_that_is_not_atomic_is_a_race(cupy):
    with pytest.raises(DeviceFault, match="race"):
        launch(cupy, "plain_scatter", grid=1)


def test_misaligned_wide_access_is_caught(cupy):
    with pytest.raises(DeviceFault, match="misaligned"):
        launch(cupy, "wide", n=1)


def test_shared_and_fresh_memory_start_dirty(cupy):
    assert np.isnan(launch(cupy, "dirty")[:3]).all()
    assert np.isnan(cupy.empty(3).get()).all()


def test_arguments_are_checked(cupy):
    kernel, x = cupy.RawKernel(SOURCE, "total"), cupy.zeros(5)
    with cupy.cuda.Device(1):
        elsewhere = cupy.zeros(5)
    bad = [(x, x), (x, x, 1.0), (x, x, np.int32(1)), (x, x, x.sum()), (np.zeros(5), x, 1)]
    for args in [*bad, (x.astype(np.float32), x, 1), (elsewhere, x, 1)]:
        with pytest.raises(DeviceFault):
            kernel((1,), (64,), args)
    with pytest.raises(DeviceFault, match="grid of 0"):
        kernel((0,), (64,), (x, x, 1))


def test_standin_differs_from_numpy_as_cupy_does(cupy):
    import cupyx

    x = cupy.arange(4.0)
    assert x[cupy.asarray([5])].tolist() == [1.0]
    assert isinstance(np.sum(x), cupy.ndarray)
    for refused in lambda: np.asarray(x), lambda: x + np.ones(4), lambda: cupy.sin(x, where=True):
        with pytest.raises(TypeError):
            refused()
    with pytest.raises(DeviceFault, match="overlap"):
        x[1:] = x[:-1]
    x[cupy.asarray([0, 0])] = cupy.asarray([7.0, 8.0])
    assert float(x[0]) == 7.0
    assert np.isnan(cupy.linalg.inv(cupy.zeros((2, 2))).get()).all()
    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        cupy.linalg.inv(cupy.zeros((2, 2)))


def test_synchronisations_are_counted(cupy):
    x = cupy.arange(4.0)
    with gpu_emulator.recording() as record:
        total = (x[1:] * 2).sum()
        assert record.synchronisations == 0
        assert float(total) == 12 and x[x > 1].size == 2
    assert record.synchronisations == 2


@pytest.mark.skipif(not nvrtc.available(), reason="needs NVRTC")
def test_nvrtc_reports_usage_and_rejects_what_gcc_accepts():
    assert nvrtc.compile_kernels(SMALL)["wide"].spill_bytes == 0
    with pytest.raises(nvrtc.NvrtcError, match="more than one instance"):
        nvrtc.compile_kernels(SMALL.replace("cell = 1", "cell = sqrt(n)"))
