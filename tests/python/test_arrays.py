"""Raw and npy files, into each framework, against NumPy."""

import importlib

import numpy
import pytest
from support import LFS_POINTER, pattern

import gdsfs


class Target:
    """A framework and a device: how to ask for its arrays, and how to get at their values."""

    def __init__(self, name):
        framework, _, device = name.partition(":")
        self.module = pytest.importorskip(framework, reason=f"{framework} is not installed")
        self.like = self.module.empty(0, **({"device": device} if device else {}))

    def values(self, array):
        assert (type(array), str(array.device)) == (type(self.like), str(self.like.device))
        if hasattr(array, "cpu"):
            return array.cpu().numpy()
        return array.get(order="A") if hasattr(array, "get") else array


ON_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("torch:cuda", "cupy")]


@pytest.fixture(params=["numpy", "torch:cpu", *ON_GPU])
def target(request):
    return Target(request.param)


def sample(shape, dtype="<f4"):
    values = numpy.random.default_rng(1).integers(0, 100, shape)
    return numpy.asarray(values * (1 + 2j) if "c" in dtype else values).astype(dtype)


def assert_same(got, expected):
    assert (got.shape, got.dtype.name) == (expected.shape, expected.dtype.name)
    numpy.testing.assert_array_equal(got, expected)


def test_every_numeric_dtype_in_both_byte_orders(tmp_path, target):
    for code in [
        "b1",
        "i1",
        "u1",
        "i2",
        "u2",
        "i4",
        "u4",
        "i8",
        "u8",
        "f2",
        "f4",
        "f8",
        "c8",
        "c16",
    ]:
        for order in "<>":
            numpy.save(tmp_path / "a.npy", expected := sample((3, 5), order + code))
            assert_same(
                target.values(gdsfs.load_npy(tmp_path / "a.npy", like=target.like)), expected
            )


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_order_and_odd_shape(folder, target, version):
    for shape in [(), (0,), (2, 0, 3), (7,), (2, 3, 4)]:
        for order in "CF":
            expected = sample(shape, ">i4").copy(order)
            with open(folder / "a.npy", "wb") as file:
                numpy.lib.format.write_array(file, expected, version)
            got = target.values(gdsfs.load_npy(folder / "a.npy", like=target.like))
            assert_same(got, expected)
            assert got.flags[order]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(9,), (9, 3, 2), (900, 70)])
def test_row_ranges(tmp_path, target, order, shape):
    numpy.save(tmp_path / "a.npy", expected := sample(shape, ">f8").copy(order))
    for rows in [slice(2, 5), slice(-3, None), slice(1, 800, 3), slice(4, 4), slice(5, 2000)]:
        got = gdsfs.load_npy(tmp_path / "a.npy", rows=rows, like=target.like)
        assert_same(target.values(got), expected[rows])
    assert_same(gdsfs.load_npy(tmp_path / "a.npy", rows=(1, 3)), expected[1:3])
    assert_same(gdsfs.load_npy(tmp_path / "a.npy", rows=range(1, 7, 2)), expected[1:7:2])


def test_a_row_range_reads_only_its_rows(tmp_path):
    numpy.save(tmp_path / "a.npy", sample((1000, 100)))
    gdsfs.load_npy(tmp_path / "a.npy", rows=(10, 20))
    assert gdsfs.stats()["read_bytes"] == 10 * 100 * 4


def test_a_large_array_of_the_other_byte_order(tmp_path, target):
    numpy.save(tmp_path / "a.npy", expected := numpy.arange(2_200_000, dtype=">i8"))
    assert_same(target.values(gdsfs.load_npy(tmp_path / "a.npy", like=target.like)), expected)


def test_records_load_into_numpy_only(tmp_path):
    expected = numpy.array([(1, "é")], [("größe→", ">i4"), ("name", "U3")])
    with pytest.warns(UserWarning, match="3.0"):
        numpy.save(tmp_path / "a.npy", expected)
    assert gdsfs.load_npy(tmp_path / "a.npy", "cpu") == expected
    with pytest.raises(TypeError, match="torch has no dtype"):
        gdsfs.load_npy(tmp_path / "a.npy", like=Target("torch:cpu").like)


def test_a_bad_file_is_an_oserror_with_its_path(tmp_path):
    numpy.save(tmp_path / "objects.npy", numpy.array([{}]))
    (tmp_path / "pointer.npy").write_bytes(LFS_POINTER)
    for name, cause in [("objects.npy", "pickled"), ("pointer.npy", "LFS"), ("", "directory")]:
        with pytest.raises(OSError, match=cause) as caught:
            gdsfs.load_npy(tmp_path / name)
        assert caught.value.filename == str(tmp_path / name)


def test_the_device_chooses_the_framework(tmp_path):
    torch = Target("torch:cpu").module
    numpy.save(tmp_path / "a.npy", sample(4))
    assert type(gdsfs.load_npy(tmp_path / "a.npy", "cpu")) is numpy.ndarray
    assert type(gdsfs.load_npy(tmp_path / "a.npy", torch.device("cpu"))) is torch.Tensor
    assert gdsfs.fromfile(tmp_path / "a.npy", torch.bfloat16).dtype == torch.bfloat16
    with pytest.raises(ValueError, match="invalid device"):
        gdsfs.load_npy(tmp_path / "a.npy", "gpu")


@pytest.mark.gpu
def test_a_gpu_is_named_in_many_ways(tmp_path):
    cupy = importlib.import_module("cupy")
    numpy.save(tmp_path / "a.npy", sample(4))
    assert all(gdsfs.load_npy(tmp_path / "a.npy", name).is_cuda for name in ("cuda", "cuda:0", 0))
    assert type(gdsfs.load_npy(tmp_path / "a.npy", cupy.cuda.Device(0))) is cupy.ndarray


def test_raw_files_are_those_of_numpy(folder, target):
    expected = sample((6, 5))
    expected.tofile(folder / "a")
    array = gdsfs.fromfile(folder / "a", "float32", shape=(-1, 5), like=target.like)
    assert_same(target.values(array), expected)
    part = gdsfs.fromfile(folder / "a", ">u2", 7, offset=3, like=target.like)
    assert_same(target.values(part), numpy.fromfile(folder / "a", ">u2", 7, offset=3))

    assert gdsfs.tofile(array[1:].T, folder / "a", durable=True) == 100
    assert (folder / "a").read_bytes() == expected[1:].T.tobytes()


@pytest.mark.parametrize(
    ("how", "error", "words"),
    [
        ({"count": 2**50}, gdsfs.FormatError, "truncated"),
        ({"offset": 1}, gdsfs.FormatError, "not a multiple of 8"),
        ({"offset": 72}, gdsfs.FormatError, "truncated"),
        ({"shape": (-1, 3)}, gdsfs.FormatError, "not a multiple of 24"),
        ({"shape": (-1, -1)}, ValueError, "invalid"),
        ({"offset": -8}, ValueError, "invalid"),
        ({"count": 2, "shape": (2,)}, TypeError, "either"),
        ({"dtype": object}, TypeError, "cannot be read"),
    ],
)
def test_a_raw_file_that_does_not_fit_is_refused(tmp_path, how, error, words):
    (tmp_path / "a").write_bytes(pattern(64))
    with pytest.raises(error, match=words):
        gdsfs.fromfile(tmp_path / "a", **how)


def test_tofile_keeps_the_old_file_if_it_refuses_the_array(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(TypeError, match="not a buffer"):
        gdsfs.tofile([1, 2], tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == b"old"
