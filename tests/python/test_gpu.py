"""PyTorch's allocators, CuPy and JAX on a real GPU."""

import importlib
import os
import subprocess
import sys

import numpy
import pytest
from support import MIB, make_file
from tensors import assert_same, content, make, reference, torch

import gdsfs

pytestmark = pytest.mark.gpu

CYCLES_IN_200_MS = 400_000_000
ALLOCATOR = os.environ.get("PYTORCH_CUDA_ALLOC_CONF")


@pytest.fixture(params=["default", "side"])
def stream(request):
    with torch.cuda.stream(torch.cuda.Stream() if request.param == "side" else None):
        yield
    torch.cuda.synchronize()


@pytest.mark.parametrize("size", [4096, 40 * MIB])
def test_torch_reads_into_a_block_that_is_still_being_filled(mount, stream, size):
    data = make_file(mount / "a", size)
    with gdsfs.open(mount / "a") as file:
        first = torch.zeros(size, dtype=torch.uint8, device="cuda")
        file.read_into(first)
        torch.cuda._sleep(CYCLES_IN_200_MS)
        first.fill_(7)
        del first
        second = torch.empty(size, dtype=torch.uint8, device="cuda")
        file.read_into(second)
    assert content(second)[2] == data


@pytest.mark.parametrize("pinned", [False, True])
def test_torch_writes_what_its_stream_is_about_to_make(mount, stream, pinned):
    tensor = torch.zeros(4 * MIB, dtype=torch.uint8, device="cuda").fill_(1)
    host = torch.zeros(4 * MIB, dtype=torch.uint8, pin_memory=True)
    with gdsfs.open(mount / "a", "w") as file:
        file.write_from(host if pinned else tensor)
        torch.cuda._sleep(CYCLES_IN_200_MS)
        tensor.fill_(7)
        file.write_from(host.copy_(tensor, non_blocking=True) if pinned else tensor)
    assert (mount / "a").read_bytes() == b"\7" * 4 * MIB


def test_torch_memory_is_reached_by_the_worker_or_says_why_not(mount):
    data = make_file(mount / "a", 100 * MIB + 1)
    tensor = torch.empty(len(data), dtype=torch.uint8, device="cuda")
    # With mount_min_size, a first read would be the worker's, and not go by a loan.
    setting = {"mount_min_size": "1M"} if ALLOCATOR else {"via": "mount"}
    with gdsfs.Context(**setting) as own, gdsfs.open(mount / "a", context=own) as file:
        assert file.read_into(tensor) == len(data)
    assert content(tensor)[2] == data
    assert file.last_transfer.routes
    assert file.last_transfer.in_process == bool(ALLOCATOR)
    assert (file.last_transfer.reason == "unshareable") == bool(ALLOCATOR)


def test_torch_loads_with_no_memory_but_that_of_the_tensors(folder):
    expected = {str(index): make((2048, 4096), seed=index) for index in range(5)}
    reference.save_file(expected, folder / "a")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    loaded = gdsfs.torch.load_file(folder / "a", 0)
    assert torch.cuda.max_memory_allocated() - before == 160 * MIB
    assert ALLOCATOR or torch.cuda.max_memory_reserved() - reserved <= 160 * MIB
    assert_same(loaded, expected, "cuda")
    gdsfs.torch.save_file(loaded, folder / "b")
    assert (folder / "b").read_bytes() == (folder / "a").read_bytes()
    del loaded["2"]
    assert torch.cuda.memory_allocated() - before == 128 * MIB


@pytest.mark.skipif(bool(ALLOCATOR), reason="it changes the settings of the default allocator")
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_allocator_that_is_told_not_to_split_reserves_only_the_tensors(tmp_path):
    reference.save_file({str(index): make((2048, 4096)) for index in range(6)}, tmp_path / "a")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    reserved = torch.cuda.memory_reserved()
    torch.cuda.memory._set_allocator_settings("max_split_size_mb:40")
    try:
        gdsfs.torch.load_file(tmp_path / "a", "cuda")
    finally:
        torch.cuda.memory._set_allocator_settings("")
    assert torch.cuda.max_memory_reserved() - reserved <= 192 * MIB


def test_the_other_allocators(tmp_path):
    """Runs this file's PyTorch tests again under each: a process cannot change its allocator."""
    runs = {
        setting: subprocess.Popen(
            [sys.executable, "-m", "pytest", "-q", "-k", "test_torch_", __file__],
            env={**os.environ, "PYTORCH_CUDA_ALLOC_CONF": setting, "TMPDIR": str(tmp_path)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for setting in ("expandable_segments:True", "backend:cudaMallocAsync")
    }
    outputs = {setting: run.communicate()[0] for setting, run in runs.items()}
    for setting, run in runs.items():
        assert run.returncode == 0, f"{setting}\n{outputs[setting]}"


def test_dlpack_alone_orders_a_write_after_the_producers_stream(tmp_path, stream):
    tensor = torch.zeros(MIB, dtype=torch.uint8, device="cuda").fill_(1)
    methods = {"__dlpack__": tensor.__dlpack__, "__dlpack_device__": tensor.__dlpack_device__}
    with gdsfs.open(tmp_path / "a", "w") as file:
        torch.cuda._sleep(CYCLES_IN_200_MS)
        tensor.fill_(7)
        file.write_from(type("OnlyDLPack", (), methods)())
    assert (tmp_path / "a").read_bytes() == b"\7" * MIB


def test_cupy_views_on_its_current_stream(cuda, folder):
    cupy = importlib.import_module("cupy")
    data = make_file(folder / "a", 4 * MIB)
    with cupy.cuda.Stream(non_blocking=True) as side, gdsfs.open(folder / "a", "r+") as file:
        array = cupy.zeros(4 * MIB + 2, "uint8")
        file.read_into(array)
        cuda.spin(0.2, side.ptr)
        array.fill(7)
        assert file.read_into(array[1:-1]) == 4 * MIB
        assert array.get().tobytes() == b"\7" + data + b"\7"
        with pytest.raises(ValueError, match="not contiguous"):
            file.read_into(array[::2])


def test_managed_memory(tmp_path):
    cupy = importlib.import_module("cupy")
    data = make_file(tmp_path / "a", MIB)
    array = cupy.ndarray(MIB, "uint8", cupy.cuda.malloc_managed(MIB))
    with gdsfs.open(tmp_path / "a") as file:
        file.read_into(array)
    assert array.get().tobytes() == data


@pytest.mark.parametrize("dtype", ["int32", "bfloat16"])
def test_jax_arrays_are_written_and_never_filled(folder, dtype):
    jax = importlib.import_module("jax")
    array = jax.numpy.arange(MIB, dtype=dtype) * 3
    assert array.device.platform == "gpu"
    with gdsfs.open(folder / "a", "w+") as file:
        assert file.write_from(array) == array.nbytes
        with pytest.raises(ValueError, match="read-only"):
            file.read_into(array)
    assert (folder / "a").read_bytes() == numpy.asarray(array).tobytes()
