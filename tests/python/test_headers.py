"""Properties of the header readers and of the slice planner, against safetensors and NumPy."""

import contextlib
import io
import json
import math
import pickle
import tempfile

import numpy
import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as some
from hypothesis.extra import numpy as some_numpy
from support import LFS_POINTER, npy_bytes, pattern, safetensors_bytes

from gdsfs import FormatError, _npy, _safetensors, _slices
from gdsfs._headers import Reader


@contextlib.contextmanager
def reader_of(content):
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(content)
        yield Reader(file.fileno(), "the/path")


def parse(module, content):
    with reader_of(content) as reader:
        return module.read_header(reader)


def parse_or_none(module, content):
    """Any other exception fails the test."""
    try:
        return parse(module, content)
    except FormatError:
        return None


names = some.text(max_size=5).filter(lambda name: name != "__metadata__")
layouts = some.tuples(
    some.sampled_from(list(_safetensors.DTYPE_BITS)),
    some.lists(some.integers(0, 4), max_size=3).map(tuple),
).filter(lambda layout: math.prod(layout[1]) * _safetensors.DTYPE_BITS[layout[0]] % 8 == 0)
junk = some.recursive(
    some.none() | some.booleans() | some.integers(-2, 40) | some.integers() | some.floats() | names,
    lambda inner: some.lists(inner, max_size=3) | some.dictionaries(names, inner, max_size=2),
    max_leaves=4,
)


@some.composite
def safetensors_files(draw, min_size=0):
    tensors = draw(some.dictionaries(names, layouts, min_size=min_size, max_size=4))
    metadata = draw(some.none() | some.dictionaries(names, names, max_size=2))
    start, entries = _safetensors.make_header(tensors, metadata)
    return start + pattern(sum(entry.length for entry in entries)), entries, metadata


@some.composite
def damaged(draw, files):
    content = bytearray(draw(files))
    for _ in range(draw(some.integers(1, 3))):
        at = draw(some.integers(0, len(content)))
        content[at : at + draw(some.integers(0, 1))] = draw(
            some.binary(max_size=1) | some.sampled_from([bytes([c]) for c in b"0129-,'\"{}[]() "])
        )
    return bytes(content)


def assert_safetensors_agrees(content, header):
    ours = {
        name: {"dtype": dtype, "shape": list(shape), "data": content[offset : offset + length]}
        for name, dtype, shape, offset, length in header.entries.values()
    }
    assert dict(safetensors.deserialize(content)) == ours


@given(safetensors_files())
def test_a_header_that_is_made_reads_back_here_and_in_safetensors(made):
    content, entries, metadata = made
    header = parse(_safetensors, content)
    assert header == ({entry.name: entry for entry in entries}, metadata)
    assert_safetensors_agrees(content, header)


@given(safetensors_files(), some.data())
def test_a_safetensors_file_cut_anywhere_is_truncated(made, data):
    with pytest.raises(FormatError, match="the/path: truncated"):
        parse(_safetensors, made[0][: data.draw(some.integers(0, len(made[0]) - 1))])


@given(damaged(safetensors_files().map(lambda made: made[0])) | some.binary(max_size=40))
def test_damaged_bytes_are_refused_or_read_as_safetensors_reads_them(content):
    if header := parse_or_none(_safetensors, content):
        assert_safetensors_agrees(content, header)


@given(safetensors_files(min_size=1), some.data())
def test_any_value_in_a_field_is_refused_or_read_as_safetensors_reads_it(made, data):
    content, entries, _ = made
    members = json.loads(content[8 : entries[0].offset])
    fields = members[data.draw(some.sampled_from(entries)).name]
    fields[data.draw(some.sampled_from(sorted(fields)))] = data.draw(junk)
    content = safetensors_bytes(members, content[entries[0].offset :])
    if header := parse_or_none(_safetensors, content):
        assert_safetensors_agrees(content, header)


def tensor(begin=0, end=4, dtype="U8", shape=(4,)):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


BAD_SAFETENSORS = {
    "truncated: a safetensors header": b"",
    "Git LFS pointer": LFS_POINTER,
    "a pickle": pickle.dumps({"weights": list(range(9))}),
    "zip archive": b"PK\3\4" + bytes(60),
    "web page": b"<!DOCTYPE html><html>",
    "over the limit of 100 MB": (100_000_001).to_bytes(8, "little") + b"{}",
    "not valid JSON": safetensors_bytes(b'{"a":'),
    "not valid JSON: 'utf-8'": safetensors_bytes(b'{"\xff":1}'),
    "not valid JSON: (maximum recursion|Stack overflow)": safetensors_bytes(b"[" * 1_000_000),
    "not a JSON object": safetensors_bytes([]),
    "'a' appears twice": safetensors_bytes(b'{"a":1,"a":1}'),
    "not a map of strings": safetensors_bytes({"__metadata__": {"step": 1}}),
    "'a' lacks a dtype": safetensors_bytes({"a": {}}),
    "unknown dtype 'F128'": safetensors_bytes({"a": tensor(dtype="F128")}),
    r"invalid shape \[True": safetensors_bytes({"a": tensor(shape=[True, 4])}, bytes(4)),
    r"invalid shape \[0": safetensors_bytes({"a": tensor(0, 0, shape=[0, 2**62, 2**62])}),
    "invalid data_offsets": safetensors_bytes({"a": tensor(-4, 0)}),
    "not the size of F32": safetensors_bytes({"a": tensor(dtype="F32")}, bytes(4)),
    "'b' overlaps": safetensors_bytes({"a": tensor(), "b": tensor(2, 6)}, bytes(6)),
    "gap before it": safetensors_bytes({"a": tensor(1, 5)}, bytes(5)),
    "truncated: its data": safetensors_bytes({"a": tensor(0, 2**50, shape=[2**50])}),
    "1 bytes follow": safetensors_bytes({"a": tensor()}, bytes(5)),
}


@pytest.mark.parametrize("cause", BAD_SAFETENSORS)
def test_a_bad_safetensors_file_is_refused_with_its_cause(cause):
    with pytest.raises(FormatError, match=f"the/path: .*{cause}"):
        parse(_safetensors, BAD_SAFETENSORS[cause])


@pytest.mark.parametrize("length", [0x0280, 0x0480])
def test_a_header_whose_length_looks_like_a_pickle_is_read(length):
    assert parse(_safetensors, safetensors_bytes({}, pad_to=length + 8)).entries == {}


@some.composite
def npy_files(draw):
    dtype = draw(some_numpy.scalar_dtypes() | some_numpy.array_dtypes(max_size=2))
    shape = draw(some_numpy.array_shapes(min_dims=0, min_side=0, max_side=3))
    array = numpy.zeros(shape, dtype, order=draw(some.sampled_from("CF")))
    version = draw(some.sampled_from([(1, 0), (2, 0), (3, 0)]))
    file = io.BytesIO()
    try:
        numpy.lib.format.write_array(file, array, version)
    except UnicodeEncodeError:
        numpy.lib.format.write_array(file, array, (3, 0))
    return file.getvalue()


def assert_numpy_agrees(content, header):
    file = io.BytesIO(content)
    array = numpy.lib.format.read_array(file)
    assert (header.dtype, header.shape) == (array.dtype, array.shape)
    assert header.start + array.nbytes == file.tell()
    assert array.flags["F" if header.fortran_order else "C"]


@given(npy_files())
def test_an_npy_header_is_read_as_numpy_reads_it(content):
    assert_numpy_agrees(content, parse(_npy, content))


@given(npy_files(), some.data())
def test_an_npy_file_cut_anywhere_is_truncated(content, data):
    with pytest.raises(FormatError, match="the/path: truncated"):
        parse(_npy, content[: data.draw(some.integers(0, len(content) - 1))])


@pytest.mark.filterwarnings("ignore")
@given(damaged(npy_files()))
def test_damaged_bytes_are_refused_or_read_as_numpy_reads_them(content):
    if header := parse_or_none(_npy, content):
        assert_numpy_agrees(content, header)


@pytest.mark.filterwarnings("ignore")
@given(some.sampled_from(["descr", "shape", "fortran_order"]), junk, some.booleans())
def test_any_value_in_an_npy_field_is_refused_or_read_as_numpy_reads_it(field, value, as_tuple):
    fields = {"descr": "<i2", "fortran_order": False, "shape": (2,)}
    fields[field] = tuple(value) if as_tuple and isinstance(value, list) else value
    content = npy_bytes(ascii(fields), bytes(64))
    if header := parse_or_none(_npy, content):
        assert_numpy_agrees(content, header)


def npy(descr="'u1'", shape="(4,)"):
    return npy_bytes(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}", bytes(4))


BAD_NPY = {
    "Git LFS pointer": LFS_POINTER,
    "a pickle": pickle.dumps(numpy.zeros(3)),
    "numpy.savez": b"PK\3\4" + bytes(60),
    "lacks the magic": b"1,2,3\n4,5,6\n",
    "version 4.0": b"\x93NUMPY\4\0" + bytes(8),
    "over the limit": b"\x93NUMPY\2\0" + (100_000_001).to_bytes(4, "little"),
    "not a Python literal": npy(descr="__import__('os').abort()"),
    "header is not a Python": npy_bytes("(" * 60_000),
    "just descr": npy_bytes("{}"),
    "unknown dtype": npy(descr="'q9'"),
    "pickled objects": npy(descr="'|O'"),
    "holds pickled": npy(descr="[('a', 'O')]"),
    "invalid shape": npy(shape="(-1,)"),
    "truncated": npy(shape=f"({2**50},)"),
}


@pytest.mark.parametrize("cause", BAD_NPY)
def test_a_bad_npy_file_is_refused_with_its_cause(cause):
    with pytest.raises(FormatError, match=f"the/path: .*{cause}"):
        parse(_npy, BAD_NPY[cause])


def test_a_header_from_python_2_is_read():
    assert parse(_npy, npy(shape="(2L, 2L)")).shape == (2, 2)


@given(
    some_numpy.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=7),
    some.sampled_from([1, 8, 100, 1000]),
    some.data(),
)
def test_a_plan_gives_what_numpy_indexing_gives(shape, item_size, data):
    def forward(item):
        is_slice = isinstance(item, slice)
        return slice(item.start, item.stop, abs(item.step or 1)) if is_slice else item

    index = data.draw(some_numpy.basic_indices(shape, allow_newaxis=True))
    index = tuple(map(forward, index)) if isinstance(index, tuple) else forward(index)
    # Each element stands for its own offset in the file.
    stored = 13 + numpy.arange(math.prod(shape)).reshape(shape) * item_size
    plan = _slices.plan(13, shape, item_size, index)
    read = numpy.add.outer(plan.offsets(), numpy.arange(0, plan.length, item_size))
    assert numpy.isin(read, stored).all()
    got = read.reshape(plan.read_shape)[plan.crop or ...].reshape(plan.shape)
    numpy.testing.assert_array_equal(got, stored[index], strict=True)


@pytest.mark.parametrize(
    ("index", "ranges"), [(slice(512, 1024), 1), ((slice(None), slice(512, 1024)), 4096)]
)
def test_one_rank_of_eight_reads_only_its_own_bytes(index, ranges):
    plan = _slices.plan(0, (4096, 4096), 2, index)
    assert (len(plan.offsets()), plan.crop) == (ranges, None)
    assert ranges * plan.length == 4096 * 512 * 2
