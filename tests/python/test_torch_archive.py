"""gdsfs.torch.load, against torch.load."""

import argparse
import io
import pickle
import zipfile

import pytest
from support import LFS_POINTER, open_paths
from tensors import assert_same, assortment, content, make, torch

import gdsfs

pytestmark = pytest.mark.filterwarnings("ignore")

LARGE = 100_000


def training_state(device="cpu"):
    """Returns it, and the bytes of its large storages."""
    flat = make((LARGE,)).to(device)
    weights = {f"layer {at}": make((LARGE,), seed=at).to(device) for at in range(12)}
    weights |= {"flat": flat, "tied": flat, "view": flat[10:50].view(4, 10).T}
    weights |= {name: tensor.to(device) for name, tensor in assortment().items()}
    rest = {"step": torch.tensor(7.0), "parameter": torch.nn.Parameter(make((3,))), "rate": 0.1}
    return {"weights": weights, **rest}, 13 * 4 * LARGE + weights["large"].nbytes


def test_a_training_state_loads_where_it_was_with_its_views(folder, device):
    state, size = training_state(device)
    torch.save(state, folder / "a.pt")
    got = gdsfs.torch.load(folder / "a.pt")
    assert gdsfs.stats()["read_bytes"] == size
    assert str(folder / "a.pt") not in open_paths()
    with open("/proc/self/maps") as maps:
        assert str(folder / "a.pt") not in maps.read()

    weights = got["weights"]
    assert all(tensor.untyped_storage().resizable() for tensor in weights.values())
    assert_same(weights, state["weights"], device)
    assert (got["step"].device.type, got["step"], got["rate"]) == ("cpu", 7, 0.1)
    assert (type(got["parameter"]), got["parameter"].requires_grad) == (torch.nn.Parameter, True)
    assert weights["view"].stride() == (1, 10)
    weights["flat"].zero_()
    assert not weights["tied"].any()
    assert not weights["view"].any()


def test_a_file_without_checksums_is_read_in_place(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.utils.serialization.config.save.compute_crc32", False)
    torch.save(expected := {"a": make((LARGE,))}, tmp_path / "a")
    assert zipfile.ZipFile(tmp_path / "a").testzip()
    assert_same(gdsfs.torch.load(tmp_path / "a"), expected)
    assert gdsfs.stats()["read_bytes"] == 4 * LARGE


def test_each_kind_of_map_location(tmp_path, device):
    torch.save(expected := training_state()[0]["weights"], tmp_path / "a")
    moved = torch.empty(0, device=device).device
    for place in (device, moved, {"cpu": device}, lambda storage, _: storage.to(device=moved)):
        assert_same(gdsfs.torch.load(tmp_path / "a", place), expected, device)
    assert_same(gdsfs.torch.load(tmp_path / "a", map_location=lambda *_: None), expected)
    assert gdsfs.torch.load(tmp_path / "a", "meta")["flat"].is_meta
    with pytest.raises(RuntimeError, match=r"CUDA|cuda"):
        gdsfs.torch.load(tmp_path / "a", "cuda:99")


def test_tensors_that_are_rebuilt_from_their_values(tmp_path):
    dense = torch.randn(LARGE // 2, 2)
    scales, zeros = torch.rand(len(dense)) + 0.1, torch.zeros(len(dense), dtype=torch.long)
    quantized = torch.quantize_per_channel(dense, scales, zeros, 0, torch.qint8)
    torch.save(
        [dense.to_sparse(), quantized, make((LARGE,), torch.complex64).conj()], tmp_path / "a"
    )
    sparse, packed, lazy = gdsfs.torch.load(tmp_path / "a")
    assert sparse.to_dense().equal(dense)
    assert packed.dequantize().equal(quantized.dequantize())
    assert lazy.is_conj()


def test_only_weights_are_unpickled_unless_more_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save(saved := argparse.Namespace(weight=make((LARGE,))), tmp_path / "a")
    with pytest.raises(pickle.UnpicklingError, match="Namespace"):
        gdsfs.torch.load(tmp_path / "a")
    got = gdsfs.torch.load(tmp_path / "a", weights_only=False)
    assert content(got.weight) == content(saved.weight)


def repack(path, change=lambda _, data: data, **how):
    with (
        zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old,
        zipfile.ZipFile(path, "w", **how) as new,
    ):
        for name in reversed(old.namelist()):
            new.writestr(name, change(name, old.read(name)))


def big_endian(name, data):
    return b"big" if name.endswith("byteorder") else data


@pytest.mark.parametrize(
    "rewrite",
    [
        repack,
        lambda path: repack(path, compression=zipfile.ZIP_DEFLATED),
        lambda path: repack(path, big_endian),
        lambda path: torch.save(torch.load(path), path, _use_new_zipfile_serialization=False),
    ],
)
def test_other_forms_of_the_file_load_as_in_pytorch(tmp_path, rewrite):
    torch.save({name: make((LARGE,), seed=ord(name)) for name in "abcd"}, tmp_path / "a")
    rewrite(tmp_path / "a")
    expected = torch.load(tmp_path / "a")
    assert_same(gdsfs.torch.load(tmp_path / "a"), expected)
    assert_same(gdsfs.torch.load(io.BytesIO((tmp_path / "a").read_bytes())), expected)


def test_a_bad_file_is_refused(tmp_path):
    torch.save([make((LARGE,)), make((LARGE,))], tmp_path / "a")
    (tmp_path / "cut").write_bytes((tmp_path / "a").read_bytes()[:-1000])
    (tmp_path / "pointer").write_bytes(LFS_POINTER)
    repack(tmp_path / "a", lambda name, data: data[:-8] if name.endswith("data/1") else data)
    for name, cause in [("a", "no record"), ("cut", "zip"), ("pointer", "LFS"), ("x", "No such")]:
        with pytest.raises((OSError, RuntimeError), match=cause):
            gdsfs.torch.load(tmp_path / name)
