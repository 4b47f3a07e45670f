"""Saving safetensors files: their bytes, and what a failure or a second save leaves behind."""

import os
import threading

import pytest
from support import run_python
from tensors import assert_same, assortment, make, reference, torch

import gdsfs


@pytest.fixture(params=["blocking", "background"])
def save(request):
    if request.param == "blocking":
        return gdsfs.torch.save_file
    return lambda *words, **more: gdsfs.torch.save_file_async(*words, **more).result()


@pytest.mark.parametrize("metadata", [None, {"é": '"\n'}])
def test_the_file_is_byte_for_byte_that_of_safetensors(folder, device, save, metadata):
    tensors = {name: tensor.to(device) for name, tensor in assortment().items()}
    save(tensors | {"on the host": make((9,))}, folder / "a", metadata)
    expected = reference.save(assortment() | {"on the host": make((9,))}, metadata)
    assert (folder / "a").read_bytes() == expected
    assert os.listdir(folder) == ["a"]


def test_no_tensors_parameters_and_neighbouring_views(tmp_path, save):
    save({}, tmp_path / "a")
    assert reference.load_file(tmp_path / "a") == {}
    whole = torch.nn.Parameter(torch.randn(4, 2))
    tensors = {"top": whole[:2], "bottom": whole[2:]}
    save(tensors, tmp_path / "a")
    assert_same(reference.load_file(tmp_path / "a"), tensors)


WHOLE = torch.zeros(4, 2)


@pytest.mark.parametrize(
    ("tensors", "metadata", "error", "words"),
    [
        ([WHOLE], None, ValueError, "dict of tensors"),
        ({"a": [1]}, None, ValueError, "a name and a tensor"),
        ({"a": WHOLE.T}, None, ValueError, "non contiguous"),
        ({"a": WHOLE.to_sparse()}, None, ValueError, "sparse"),
        ({"a": WHOLE.to("meta")}, None, ValueError, "meta"),
        ({"a": WHOLE.to(torch.complex128)}, None, ValueError, "cannot hold"),
        ({"a": WHOLE, "b": WHOLE[3:]}, None, RuntimeError, "share memory"),
        ({"__metadata__": WHOLE}, None, ValueError, "cannot be named"),
        ({"a": WHOLE}, {"step": 1}, TypeError, "strings"),
    ],
)
def test_bad_tensors_touch_no_file(tmp_path, save, tensors, metadata, error, words):
    with pytest.raises(error, match=words):
        save(tensors, tmp_path / "a", metadata)
    assert os.listdir(tmp_path) == []


def test_a_save_that_fails_keeps_the_old_file(folder, save):
    (folder / "a").write_bytes(b"old")

    def fail_at_the_end(done, total):
        assert (folder / "a").read_bytes() == b"old"
        if done == total:
            raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match="No space") as caught:
        save({"a": make((9,))}, folder / "a", progress=fail_at_the_end)
    assert caught.value.filename == str(folder / "a")
    assert (os.listdir(folder), (folder / "a").read_bytes()) == (["a"], b"old")


@pytest.mark.parametrize(
    ("name", "error"), [("absent/a", FileNotFoundError), ("", IsADirectoryError)]
)
def test_a_bad_path_is_the_one_in_the_error(tmp_path, save, name, error):
    with pytest.raises(error) as caught:
        save({}, tmp_path / name)
    assert caught.value.filename == str(tmp_path / name)


def test_the_data_is_synced_before_the_rename_and_the_folder_after(tmp_path, save, monkeypatch):
    steps, fsync = [], os.fsync

    def record(fd):
        steps.append((os.path.isdir(fd), (tmp_path / "a").exists()))
        fsync(fd)

    monkeypatch.setattr(os, "fsync", record)
    save({"a": make((9,))}, tmp_path / "a")
    assert steps == [(False, False), (True, True)]


def test_a_replaced_file_keeps_its_mode_and_a_link_leaves_its_target_alone(tmp_path):
    (tmp_path / "blob").write_bytes(b"old")
    (tmp_path / "blob").chmod(0o640)
    (tmp_path / "a").symlink_to("blob")
    gdsfs.torch.save_file({}, tmp_path / "a")
    assert ((tmp_path / "a").lstat().st_mode, (tmp_path / "blob").read_bytes()) == (
        0o100640,
        b"old",
    )


@pytest.mark.parametrize("snapshot", ["host", "device"])
def test_tensors_may_change_once_the_background_save_has_started(tmp_path, device, snapshot):
    weights, go_on = torch.ones(1000, device=device), threading.Event()
    future = gdsfs.torch.save_file_async(
        {"a": weights}, tmp_path / "a", snapshot=snapshot, progress=lambda *_: go_on.wait()
    )
    weights.fill_(2)
    assert not future.done()
    go_on.set()
    future.result()
    assert reference.load_file(tmp_path / "a")["a"].eq(1).all()


def test_a_later_save_is_not_overwritten_by_an_earlier_one(tmp_path, save):
    go_on = threading.Event()
    slow = gdsfs.torch.save_file_async({}, tmp_path / "a", progress=lambda *_: go_on.wait())
    threading.Timer(0.1, go_on.set).start()
    save({"a": make((9,))}, tmp_path / "a")
    slow.result()
    assert list(reference.load_file(tmp_path / "a")) == ["a"]


@pytest.mark.slow
def test_exit_waits_for_a_background_save_and_not_for_an_iterator(tmp_path):
    script = """
        import sys, time, torch, gdsfs.torch
        tensors = {str(index): torch.ones(1 << 20) for index in range(20)}
        gdsfs.torch.save_file(tensors, "first")
        reading = gdsfs.torch.iter_tensors("first", max_bytes=16 << 20)
        next(reading)
        gdsfs.torch.save_file_async(tensors, "second", progress=lambda *_: time.sleep(0.1))
    """
    run_python(script, cwd=tmp_path)
    assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()
