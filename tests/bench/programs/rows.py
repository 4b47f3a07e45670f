"""Rows for unchanged programs, each with and without `gdsfs run`."""

import json
import os
import re
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import ClassVar

from harness import BenchError, Sample, Skip, best, drop_cache, row, warm_cache
from python import checkpoint

ROOT = Path(__file__).resolve().parents[3]
MIB, GIB = 1 << 20, 1 << 30
WITH, WITHOUT = "gdsfs run", "without"
DISK_REPEATS = 3
TRANSFORMERS = ["transformers.models.mistral.modeling_mistral", "accelerate"]
DIFFUSERS = ["diffusers.models.unets.unet_2d_condition", "accelerate"]
VLLM = ["vllm.entrypoints.llm", "vllm.v1.worker.gpu_worker", "vllm.v1.worker.gpu_model_runner"]
# Left to themselves, vLLM's other loaders would read a cached model from the disk.
CACHED_PEERS = {"INSTANTTENSOR_BACKEND": "MMAP", "FASTSAFETENSORS_ODIRECT": 0}
MISTRAL = {
    "architectures": ["MistralForCausalLM"],
    "model_type": "mistral",
    "dtype": "bfloat16",
    "hidden_size": checkpoint.HIDDEN,
    "intermediate_size": checkpoint.INNER,
    "vocab_size": checkpoint.VOCABULARY,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 32768,
    "tie_word_embeddings": False,
}


def prefixes(bench):
    return {WITH: [bench.build / "bin/gdsfs", "run", "--"], WITHOUT: []}


def need_modules(bench, *names):
    check = (
        "import importlib.util as u, sys; print(*(n for n in sys.argv[1:] if not u.find_spec(n)))"
    )
    if missing := bench.run([sys.executable, "-c", check, *names]).strip():
        raise Skip(f"{sys.executable} has no {missing}")


def make_model(bench):
    """The checkpoint of the python rows, linked into a folder that transformers and vLLM accept."""
    layers = checkpoint.layers_for(bench)
    source, folder = checkpoint.make(bench, layers), bench.data.folder / f"model-{layers}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for shard in source.glob("*.safetensors"):
        (folder / shard.name).hardlink_to(shard)
    index = "model.safetensors.index.json"
    (folder / index).write_text(
        json.dumps({"metadata": {}} | json.loads((source / index).read_text()))
    )
    (folder / "config.json").write_text(json.dumps(MISTRAL | {"num_hidden_layers": layers}))
    return folder


def made_once(bench, name, make):
    """A dataset that `make(path)` writes unless an earlier run has, in the page cache."""
    path = bench.data.folder / name
    if not path.exists():
        with bench.data.making(path) as unfinished:
            make(unfinished)
    warm_cache(path)
    return path


class Programs:
    """Two of programs.py, of which one runs under gdsfs. Each load is by a new process.

    Imports take seconds, so the two serve all rows, and import while a row makes its files.
    """

    _processes: ClassVar = {}

    def __init__(self, bench, *modules, **variables):
        need_modules(bench, "torch", "safetensors", *{name.split(".")[0] for name in modules})
        self.bench = bench
        command = [sys.executable, Path(__file__).with_name("programs.py")]
        # Otherwise an import that asks for a GPU starts CUDA, which no forked child could use.
        env = {"PYTORCH_NVML_BASED_CUDA_CHECK": 1, **variables}
        for who, prefix in prefixes(bench).items():
            if who not in self._processes or not self._processes[who].running():
                self._processes[who] = bench.start([*prefix, *command], env, for_all_rows=True)
            self._processes[who].send(" ".join(["import", *modules]))

    def measure(self, who, work, **request):
        for process in self._processes.values():
            process.ask("ready", timeout=300)
        device = "cpu" if self.bench.rehearsal else "cuda:0"
        line = json.dumps({"work": work, "device": device, **request}, default=str)
        return Sample(**self._processes[who].ask(line, timeout=300))

    def both(self, work, **request):
        return {who: lambda who=who: self.measure(who, work, **request) for who in self._processes}

    def compare(self, title, at_least, work, **request):
        seconds = self.bench.compare(title, "s", self.both(work, **request), warm_ups=0)
        gain = seconds[WITHOUT] / seconds[WITH]
        self.bench.target(f"{title}, times as fast as without", gain, at_least=at_least)


@row("copy-loop", "A loop of param.copy_(file.get_tensor(name)), cached", gpu=True, timeout=600)
def copy_loop(bench):
    programs, folder = Programs(bench, "safetensors.torch"), make_model(bench)
    size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    places = {
        f"{WITH}, off a mount": folder,
        f"{WITH}, on a mount": bench.mount(bench.data.folder).path / folder.name,
        f"{WITH}, without passthrough": bench.mount(bench.data.folder, "passthrough=no").path
        / folder.name,
    }
    warm_cache(folder)
    contenders = {
        name: programs.both("copy_loop", folder=place)[WITH] for name, place in places.items()
    }
    contenders[WITHOUT] = programs.both("copy_loop", folder=folder)[WITHOUT]
    contenders["the link"] = programs.both("link", size=size)[WITHOUT]
    seconds = bench.compare(f"{size / 1e9:.1f} GB", "s", contenders, warm_ups=0)
    for name in places:
        bench.target(f"{name}, of the link", seconds["the link"] / seconds[name], at_least=0.75)


@row("transformers", "transformers' from_pretrained, cached", gpu=True, timeout=600)
def transformers(bench):
    programs, folder = Programs(bench, *TRANSFORMERS), make_model(bench)
    warm_cache(folder)
    programs.compare("from_pretrained", 6, "from_pretrained", folder=folder)


@row("transformers-disk", "transformers' from_pretrained, not cached", gpu=True, timeout=900)
def transformers_disk(bench):
    programs, folder = Programs(bench, *TRANSFORMERS), make_model(bench)
    loads = programs.both("from_pretrained", folder=folder)
    repeats, next_starts = min(bench.repeats, DISK_REPEATS), []

    def first_start(who):
        drop_cache(folder)
        sample = loads[who]()
        if who == WITH:
            next_starts.append(loads[who]())
        return sample

    def compare(title, contenders):
        return bench.compare(title, "s", contenders, repeats, warm_ups=0)

    warm_cache(folder)
    cached_starts = [loads[WITH]() for _ in range(repeats)]
    first = compare("from the disk", {who: partial(first_start, who) for who in loads})
    bench.target("times as fast as without", first[WITHOUT] / first[WITH], at_least=1.2)
    again, cached = f"{WITH}, the next start", f"{WITH}, cached"
    later = compare("once it has been loaded", {again: next_starts.pop, cached: cached_starts.pop})
    bench.target("the next start, of cached", later[cached] / later[again], at_least=0.9)


@row("torch-mmap", "torch.load(mmap=True), cached", gpu=True, timeout=900)
def torch_mmap(bench):
    programs, folder = Programs(bench), checkpoint.make(bench, checkpoint.layers_for(bench))
    save = partial(programs.measure, WITHOUT, "save_pickle", folder=folder)
    path = made_once(bench, f"{folder.name}.pt", lambda path: save(path=path))
    programs.compare("torch.load", 6, "torch_load", folder=folder, path=path)


@row("diffusers", "A UNet of 1.7 GB from diffusers, moved to the GPU", gpu=True, timeout=600)
def diffusers(bench):
    programs = Programs(bench, *DIFFUSERS)
    folder = made_once(bench, "unet", lambda x: programs.measure(WITHOUT, "save_unet", folder=x))
    programs.compare("from_pretrained and to", 1, "unet", folder=folder)


def large_file(bench, most):
    size = min(bench.size, most)
    path = bench.data.pattern_file(f"copied-{size}.bin", size, sync=False)
    warm_cache(path)
    return path


@row("cupy", "A cached numpy.memmap of 1 GiB, into CuPy", gpu=True)
def cupy(bench):
    programs, path = Programs(bench, "cupy"), large_file(bench, GIB)
    for title, by_set in ("ndarray.set", True), ("cupy.asarray", False):
        programs.compare(title, 1, "cupy_array", path=path, by_set=by_set)


def copiers(bench, path, count):
    """That many of copier.c with gdsfs and without, each with its context made."""
    started = {
        name: [bench.start([*prefix, bench.program("copier"), path]) for _ in range(count)]
        for name, prefix in prefixes(bench).items()
    }
    for process in (each for processes in started.values() for each in processes):
        process.receive()
    return started


def ask_all(processes, line):
    for process in processes:
        process.send(line)
    return [process.receive() for process in processes]


def compare_loads(bench, started, title, piece):
    def load(processes):
        seconds = max(answer["value"] for answer in ask_all(processes, f"load {piece}"))
        ask_all(processes, "check")
        return seconds

    contenders = {name: lambda each=each: load(each) for name, each in started.items()}
    seconds = bench.compare(title, "s", contenders)
    bench.target(f"{title}, times as fast as without", seconds[WITHOUT] / seconds[WITH], at_least=1)


@row("copies", "Copies by the driver API: those that are served, and those that are not", gpu=True)
def copies(bench):
    started = copiers(bench, large_file(bench, GIB), 1)
    for piece in 1, 4, 16, 64:
        compare_loads(bench, started, f"pieces of {piece} MiB", piece * MIB)
    for source in "small", "heap", "pinned", "shared":
        contenders = {
            name: lambda each=each, source=source: each.ask(f"call {source}")["value"]
            for name, (each,) in started.items()
        }
        times = bench.compare(f"a call that is not served: {source}", "µs", contenders)
        bench.target(f"{source}, µs more", times[WITH] - times[WITHOUT], at_most=2)


@row("copies-eight", "Eight processes that each copy one cached file at once", gpu=True)
def eight_copiers(bench):
    compare_loads(bench, copiers(bench, large_file(bench, GIB), 8), "eight at once", 32 * MIB)


class Servers(Programs):
    """Two more for vLLM, whose import changes PyTorch's settings."""

    _processes: ClassVar = {}

    def __init__(self, bench):
        # What pip would install, so that vLLM finds the plugin of this checkout.
        record = bench.data.folder / "plugin/gdsfs-0.dist-info"
        record.mkdir(parents=True, exist_ok=True)
        (record / "METADATA").write_text("Name: gdsfs\nVersion: 0\n")
        (record / "entry_points.txt").write_text(
            "[vllm.general_plugins]\ngdsfs=gdsfs.vllm:register"
        )
        paths = [record.parent, ROOT / "client/python", os.environ.get("PYTHONPATH")]
        super().__init__(
            bench,
            *VLLM,
            PYTHONPATH=os.pathsep.join(str(path) for path in paths if path),
            GDSFS_PREFIX=bench.build,
            VLLM_ENABLE_V1_MULTIPROCESSING=0,
            VLLM_NO_USAGE_STATS=1,
            **CACHED_PEERS,
        )

    def compare_starts(self, formats):
        """`formats` has each contender's --load-format. All must end with the same weights."""
        warm_cache(folder := make_model(self.bench))
        checksums = set()

        def start(name):
            who = WITH if name == WITH else WITHOUT
            sample = self.measure(who, "vllm_start", folder=folder, load_format=formats[name])
            checksums.add(sample.details.pop("checksum"))
            return sample

        contenders = {name: partial(start, name) for name in formats}
        seconds = self.bench.compare("by its own log", "s", contenders, warm_ups=0)
        if len(checksums) > 1:
            raise BenchError("the weights differ")
        return seconds


@row("vllm-default", "vLLM's default loader, cached", gpu=True, timeout=1800)
def vllm_default(bench):
    peers = {"InstantTensor": "instanttensor", "fastsafetensors": "fastsafetensors"}
    formats = {WITH: "auto", WITHOUT: "auto", **(peers if bench.peers else {})}
    seconds = Servers(bench).compare_starts(formats)
    fastest = best((seconds[name] for name in peers), lowest=True)
    bench.target("of its fastest other loader", fastest / seconds[WITH], at_least=1)


@row("vllm", "vLLM with --load-format gdsfs, cached", gpu=True, timeout=1800)
def vllm_plugin(bench):
    other = {"InstantTensor": "instanttensor"} if bench.peers else {WITHOUT: "auto"}
    seconds = Servers(bench).compare_starts({"gdsfs": "gdsfs", **other})
    bench.target("of InstantTensor", seconds["InstantTensor"] / seconds["gdsfs"], at_least=1.2)


@row("llama-cpp", "llama.cpp with a cached GGUF file", gpu=True, timeout=900)
def llama_cpp(bench):
    if not shutil.which("llama-completion"):
        raise Skip("it needs llama-completion on the PATH, from a CUDA build of llama.cpp")
    need_modules(bench, "gguf")
    layers = checkpoint.layers_for(bench)
    maker = [sys.executable, Path(__file__).with_name("make_gguf.py")]
    model = made_once(
        bench, f"mistral-{layers}.gguf", lambda x: bench.run([*maker, x, layers], 300)
    )
    options = "--gpu-layers all --temp 0 --predict 8 --no-conversation --perf --prompt output"
    # The text on one line, apart from the log.
    one_line = ["sh", "-fc", 'text=$("$@") && echo && echo $text', "sh"]
    command = [*one_line, "llama-completion", "--model", model, *options.split()]
    bench.run(command, timeout=600)  # the driver may have to compile its kernels
    pattern = ("" if bench.rehearsal else "(?s)CUDA0 model buffer.*") + r"load time = +([\d.]+) ms"
    outputs = set()

    def run(*words):
        log = bench.run(["sh", "-c", 'exec "$@" 2>&1', "sh", *words], timeout=600)
        if not (found := re.search(pattern, log)):
            raise BenchError(f"its log has no '{pattern}': {log[-300:]}")
        outputs.add(tuple(re.findall(r"^output.*", log, re.MULTILINE)))
        if len(outputs) > 1 or () in outputs:
            raise BenchError(f"the outputs differ, or are missing: {outputs}")
        return float(found[1]) / 1e3

    # Build 7700 reads with O_DIRECT, into pinned memory, unless it is told to map the file.
    for title, flags in ("with --mmap", ["--mmap"]), ("with its defaults", []):
        contenders = {x: partial(run, *y, *command, *flags) for x, y in prefixes(bench).items()}
        seconds = bench.compare(title, "s", contenders, warm_ups=0)
        gain = seconds[WITHOUT] / seconds[WITH]
        bench.target(f"{title}, times as fast as without", gain, at_least=1)
