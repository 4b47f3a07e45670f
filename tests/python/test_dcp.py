"""gdsfs.torch.dcp, against PyTorch's own reader and writer."""

import itertools
import os
import signal
import subprocess
import sys
import traceback

import pytest
from support import ROOT
from tensors import assert_same, assortment, make, torch

import gdsfs

dcp = pytest.importorskip("torch.distributed.checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore")

LARGE = 50_000


def save(state, folder, writer=None, **how):
    dcp.save(state, storage_writer=(writer or gdsfs.torch.dcp.Writer)(folder), **how)


def load(state, folder, reader=None, **how):
    dcp.load(state, storage_reader=(reader or gdsfs.torch.dcp.Reader)(folder), **how)
    return state


@pytest.mark.parametrize(
    ("writer", "reader"), [(None, None), (dcp.FileSystemWriter, None), (None, dcp.FileSystemReader)]
)
def test_each_reads_the_others_files(folder, device, writer, reader):
    tensors = {name: tensor for name, tensor in assortment().items() if "float4" not in name}
    tensors |= {
        "view": make((3, LARGE))[1],
        "columns": make((LARGE, 4))[:, 1:3],
        "channels last": make((8, 16, 20, 20)).to(memory_format=torch.channels_last),
        "float8": make((2 * LARGE + 1,), torch.float8_e4m3fn),
        "complex128": torch.randn(LARGE, dtype=torch.complex128),
        "lazy": torch.randn(LARGE, dtype=torch.complex64).conj(),
    }
    save({x: tensors[x].to(device) for x in tensors} | {"step": {"rate": 0.5}}, folder, writer)
    state = {
        name: torch.zeros(x.shape, dtype=x.dtype, device=device) for name, x in tensors.items()
    }
    load(state := state | {"step": {"rate": 0}}, folder, reader)
    assert state.pop("step") == {"rate": 0.5}
    assert_same(state, tensors | {"lazy": tensors["lazy"].resolve_conj()}, device)
    assert reader or gdsfs.stats()["read_bytes"] > sum(tensors[x].nbytes for x in ("large", "view"))


def test_other_dtypes_and_a_planner_with_one_buffer(tmp_path):
    class Planner(dcp.DefaultLoadPlanner):
        buffer = torch.empty(LARGE, dtype=torch.float64)

        def resolve_tensor(self, _):
            return self.buffer

        def commit_tensor(self, request, tensor):
            super().resolve_tensor(request).copy_(tensor * 2)

    save(tensors := {name: torch.randn(LARGE) for name in "abc"}, tmp_path)
    state = load({name: torch.zeros(LARGE) for name in tensors}, tmp_path, planner=Planner())
    assert_same(state, {name: tensor * 2 for name, tensor in tensors.items()})


def test_a_truncated_checkpoint_is_named(tmp_path):
    save({"a": make((LARGE,))}, tmp_path)
    os.truncate(path := next(tmp_path.glob("*.distcp")), LARGE)
    with pytest.raises(dcp.CheckpointException, match=f"{path}: truncated"):
        load({"a": torch.zeros(LARGE)}, tmp_path)


def generation(value):
    return {"a": torch.full((LARGE * value,), value), "b": torch.tensor([value]), "step": value}


def stored_generation(folder):
    size = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata["a"].size
    blank = generation(0) | {"a": torch.zeros(size, dtype=torch.long)}
    state = load(blank, folder, dcp.FileSystemReader)
    assert state["a"].unique().tolist() == state["b"].tolist() == [state["step"]]
    return state["step"]


def save_and_die(folder, calls):
    """Kills this process before that many calls that touch a file."""
    watched = {os.fsync, os.replace, os.rename, os.unlink, os.ftruncate, open}
    counter = itertools.count()

    def count(frame, event, function):
        is_write = event == "call" and frame.f_code.co_name in ("write_from", "wait_for")
        if (is_write or (event == "c_call" and function in watched)) and next(counter) == calls:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(count)
    save(generation(2), folder)


def test_a_save_that_is_killed_at_any_step_leaves_a_whole_checkpoint(tmp_path):
    found = []
    for calls in itertools.count():
        save(generation(1), folder := tmp_path / str(calls), dcp.FileSystemWriter)
        if not (child := os.fork()):
            try:
                torch.set_num_threads(1)
                torch.Tensor.is_pinned = lambda _: False  # it asks CUDA, which a fork has broken
                save_and_die(folder, calls)
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        found.append(stored_generation(folder))
        if status != -signal.SIGKILL:
            break
        save(generation(3), folder)
        assert (stored_generation(folder), len(os.listdir(folder))) == (3, 2)
    assert (status, found) == (0, sorted(found))
    assert found.count(1) > 8
    assert found.count(2) > 1


def test_a_save_that_may_not_or_cannot_replace_the_last_keeps_it(tmp_path):
    class Failing(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            raise OSError("no space")

    class Overtaken(gdsfs.torch.dcp.Writer):
        def finish(self, **arguments):
            save(generation(1), tmp_path)
            super().finish(**arguments)

    save(generation(1), tmp_path)
    refusals = {
        "overwrite is False": {"writer": lambda x: gdsfs.torch.dcp.Writer(x, overwrite=False)},
        "no space": {"planner": Failing()},
        "new folder": {"use_collectives": False},
        "a later save": {"writer": Overtaken},
    }
    for words, how in refusals.items():
        with pytest.raises((dcp.CheckpointException, RuntimeError), match=words):
            save(generation(2), tmp_path, **how)
        assert (stored_generation(tmp_path), len(os.listdir(tmp_path))) == (1, 2)


def test_two_ranks_train_with_fsdp2_and_one_resumes(tmp_path):
    """ranks.py has the checks that need a process group, also of load_into and of the loader."""
    torch.save(matrix := torch.randn(301, 203), tmp_path / "matrix.pt")
    save({"matrix": matrix}, tmp_path / "matrix")
    command = [sys.executable, "-Wignore", ROOT / "tests/python/ranks.py", tmp_path]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output(command, text=True, env=variables, timeout=100)
    assert output.count("is a DTensor whose part") == 2
    assert len(os.listdir(tmp_path / "ours")) == 3

    expected = torch.load(tmp_path / "whole-0.pt")
    for name in ("ours", "theirs"):
        blank = torch.utils._pytree.tree_map(torch.zeros_like, expected)
        torch.testing.assert_close(load(blank, tmp_path / name), expected, rtol=0, atol=0)
