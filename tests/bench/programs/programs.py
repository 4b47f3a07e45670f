"""Ordinary ways to load a model, which know nothing of gdsfs. It speaks as ../python/probe.py does.

Two more lines are for the process that forks: "import MODULE...", which has no answer, and "ready".
"""

import contextlib
import importlib
import io
import logging
import re
import sys
import time
from pathlib import Path

import numpy
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
import checks
import probe

LINK_BYTES = 1 << 28


@contextlib.contextmanager
def timed(device):
    """Gives the sample, whose value it sets to the seconds until the device is idle."""
    sample = {}
    checks.finish(device)
    started, cpu = time.perf_counter(), time.process_time()
    yield sample
    checks.finish(device)
    sample.update(value=time.perf_counter() - started, cpu=time.process_time() - cpu)


def shards(folder):
    return sorted(map(str, Path(folder).glob("*.safetensors")))


def mapped_tensors(folder):
    from safetensors.torch import load_file

    return {name: each for path in shards(folder) for name, each in load_file(path).items()}


def link(device, size):
    """The seconds that `size` bytes take from pinned memory."""
    source = torch.empty(LINK_BYTES, dtype=torch.uint8, pin_memory=device != "cpu")
    target = source.to(device, copy=True)
    with timed(device) as sample:
        for _ in range(8):
            target.copy_(source, non_blocking=True)
    return {"value": sample["value"] * size / (8 * LINK_BYTES)}


def copy_loop(device, folder):
    from safetensors import safe_open

    parameters = {
        name: torch.zeros_like(tensor, device=device)
        for name, tensor in mapped_tensors(folder).items()
    }
    with timed(device) as sample:
        for path in shards(folder):
            with safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    parameters[name].copy_(file.get_tensor(name))
    checks.verify_checkpoint(parameters, shards(folder), device)
    return sample


def from_pretrained(device, folder):
    from transformers import MistralForCausalLM

    with timed(device) as sample:
        model = MistralForCausalLM.from_pretrained(folder, dtype="auto", device_map=device)
    checks.verify_checkpoint(model.state_dict(), shards(folder), device)
    return sample


def save_pickle(device, folder, path):
    torch.serialization.set_crc32_options(False)  # torch.load does not check them
    torch.save(mapped_tensors(folder), path)
    return {"value": 0}


def torch_load(device, folder, path):
    with timed(device) as sample:
        tensors = torch.load(path, map_location=device, mmap=True)
    checks.verify_checkpoint(tensors, shards(folder), device)
    return sample


def save_unet(device, folder):
    """Of Stable Diffusion 1.5's size, with random weights."""
    from diffusers import UNet2DConditionModel

    with torch.device(device):
        UNet2DConditionModel(cross_attention_dim=768).half().save_pretrained(folder)
    return {"value": 0}


def unet(device, folder):
    from diffusers import UNet2DConditionModel

    with timed(device) as sample:
        model = UNet2DConditionModel.from_pretrained(folder, torch_dtype=torch.float16).to(device)
    loaded = model.state_dict()
    for name, stored in mapped_tensors(folder).items():
        # A copy on the CPU first, so that the reference does not come through gdsfs.
        if not torch.equal(loaded[name], stored.clone().to(device)):
            raise ValueError(f"{name} is wrong")
    return sample


def cupy_array(device, path, by_set):
    import cupy

    cupy.zeros(1).get()
    with timed(device) as sample:
        mapped = numpy.memmap(path, numpy.int64, "r")
        if by_set:
            (array := cupy.empty(mapped.shape, mapped.dtype)).set(mapped)
        else:
            array = cupy.asarray(mapped)
    if checks.differs(torch.from_dlpack(array)[None], torch.tensor([0], device=device)):
        raise ValueError("the array is wrong")
    return sample


def checksum(model):
    words = (each.data.view(torch.int16).long() for each in model.parameters())
    return hash(tuple(int((each * each.cumsum(-1)).sum()) for each in words))


def vllm_start(device, folder, load_format):
    """The weights are a pattern with NaNs in it, so tokens would say nothing about them."""
    from vllm import LLM

    # vLLM would import these within the time that it logs, and gdsfs's plugin before it.
    if load_format in ("instanttensor", "fastsafetensors"):
        importlib.import_module(load_format)
    logging.getLogger("vllm").addHandler(logging.StreamHandler(log := io.StringIO()))
    small = {"max_num_seqs": 2, "max_model_len": 256, "gpu_memory_utilization": 0.5}
    llm = LLM(
        folder, load_format=load_format, enforce_eager=True, skip_tokenizer_init=True, **small
    )
    seconds = re.search(r"Loading weights took ([\d.]+) seconds", log.getvalue())[1]
    return {"value": float(seconds), "details": {"checksum": llm.apply_model(checksum)[0]}}


def measurements(lines):
    for line in lines:
        first, *modules = line.split()
        if first == "import":
            for module in modules:
                importlib.import_module(module)
        elif first == "ready":
            print("{}", flush=True)
        else:
            yield line


if __name__ == "__main__":
    works = link, copy_loop, from_pretrained, save_pickle, torch_load, save_unet, unet, cupy_array
    probe.WORKS = {work.__name__: work for work in (*works, vllm_start)}
    probe.main(measurements(sys.stdin))
