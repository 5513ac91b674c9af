"""Memory that torch did not allocate: mapped files, shared memory, arrays and buffers."""

import array
import ctypes
import mmap
import sys
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
import torch

import stridewise as sw
from stridewise._torch.lenders import lender_of
from stridewise.memory import mappings
from stridewise.testing import assert_independent, assert_shares

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what is mapped")
PAGE = mmap.ALLOCATIONGRANULARITY
SIZE = 4 * PAGE


def by_mmap(path, offset=0):
    with path.open("r+b") as file:
        return torch.frombuffer(mmap.mmap(file.fileno(), 0, offset=offset), dtype=torch.uint8)


def by_torch(path, shared=True):
    return torch.from_file(str(path), shared=shared, size=SIZE, dtype=torch.uint8)


SHARED = {
    "from_file": by_torch,
    "mmap": by_mmap,
    "memmap": np.memmap,
    "from_numpy": lambda path: torch.from_numpy(np.memmap(path)),
    "dlpack": lambda path: torch.from_dlpack(np.memmap(path)),
}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a file").write_bytes(bytes(SIZE))
    return tmp_path / "a file"


def write_shows(a, b):
    a[:], b[:] = 0, 0
    a[:] = 1
    return bool(b.any())


@on_linux
@pytest.mark.parametrize("first", SHARED.values(), ids=SHARED)
@pytest.mark.parametrize("second", SHARED.values(), ids=SHARED)
def test_two_shared_mappings_share_what_a_write_shows(path, first, second):
    a, b = first(path), second(path)
    parts = [slice(None), slice(9), slice(9, 20), slice(0, None, 2), slice(1, None, 2)]
    for x, y in ((a[one], b[other]) for one in parts for other in parts):
        assert sw.shares_memory(x, y) == write_shows(x, y)
    assert sw.relate(a, b).overlap == "exact" and not sw.relate(a, b).same_storage
    report = sw.audit(a=a, b=b)
    assert report.aliases == [("a", "b")] and report.aliases[0].exact
    assert report.visible_bytes == report.retained_bytes == SIZE


@on_linux
def test_a_mapping_is_judged_by_its_file_and_its_offset_and_not_by_a_name(path):
    whole, rest = by_mmap(path), by_mmap(path, PAGE)
    path.with_name("link").hardlink_to(path)
    path.unlink()
    path.write_bytes(bytes(SIZE))
    assert sw.relate(whole, rest).witness == ((PAGE,), (0,))
    assert_shares(whole=whole, linked=by_mmap(path.with_name("link")))
    assert_independent(head=whole[:PAGE], rest=rest, new=by_mmap(path), copy=whole.clone())
    with pytest.raises(AssertionError, match=rf"writing to whole\[{PAGE}\] changes rest\[0\]"):
        assert_independent(whole=whole, rest=rest)


@on_linux
def test_private_mappings(path):
    a, b, shared = by_torch(path, False), by_torch(path, False), by_torch(path)
    assert not sw.shares_memory(a, b) and not sw.shares_memory(a[:4], shared[4:])
    assert sw.shares_memory(a, a[3:]) and not sw.audit(a=a, b=b).undecided
    with pytest.raises(sw.UndecidedError, match="private"):
        sw.shares_memory(shared, a)
    assert sw.relate(a, shared).overlap == "unknown"
    assert "shared and a" in sw.audit(a=a, shared=shared).undecided[0]


@on_linux
def test_a_checkpoint_that_is_loaded_twice(path):
    torch.save({"w": torch.zeros(SIZE), "b": torch.zeros(2)}, path)
    with torch.serialization.set_default_mmap_options(mmap.MAP_SHARED):
        one, two = (torch.load(path, mmap=True) for _ in range(2))
    assert sw.audit(one=one, two=two).aliases == [("one.w", "two.w"), ("one.b", "two.b")]
    assert sw.audit(b=one["b"]).retained_bytes == path.stat().st_size


@on_linux
def test_shared_memory_that_is_opened_twice():
    made = SharedMemory(create=True, size=8)
    opened = SharedMemory(made.name)
    made.unlink()
    a, b = (torch.frombuffer(memory.buf, dtype=torch.uint8) for memory in (made, opened))
    assert sw.shares_memory(a, b) and write_shows(a, b)
    others = [torch.zeros(8).share_memory_() for _ in range(2)]
    others += [torch.frombuffer(mmap.mmap(-1, 8), dtype=torch.uint8) for _ in range(2)]
    assert not sw.audit(a=a, others=others).aliases


@on_linux
def test_one_buffer_that_holds_a_file_twice_is_refused(path):
    ring, fixed = mmap.mmap(-1, 2 * PAGE), 0x10
    address = np.frombuffer(ring, np.uint8).ctypes.data
    with path.open("r+b") as file:
        for start in (address, address + PAGE):
            where, length, offset = ctypes.c_void_p(start), ctypes.c_size_t(PAGE), ctypes.c_long(0)
            ctypes.CDLL(None).mmap(where, length, 3, mmap.MAP_SHARED | fixed, file.fileno(), offset)
    x = np.frombuffer(ring, np.uint8)
    assert write_shows(x[:PAGE], x[PAGE:])
    with pytest.raises(sw.UndecidedError, match="several mappings"):
        sw.overlaps_itself(x)
    assert sw.relate(x[:PAGE], x[PAGE:]).overlap == "unknown"


@pytest.mark.parametrize("mapped", SHARED)
def test_a_system_that_does_not_say_what_is_mapped(path, monkeypatch, mapped):
    monkeypatch.setattr(mappings, "MAPS", path.with_name("missing"))
    a = SHARED[mapped](path)
    for second in SHARED.values():
        with pytest.raises(sw.UndecidedError, match="does not say"):
            sw.shares_memory(a, second(path))
    assert sw.shares_memory(a, a[1:]) and not sw.shares_memory(a[:1], a[1:])
    torch.save([torch.zeros(2), torch.zeros(2)], saved := path.with_name("saved"))
    plain = [torch.from_numpy(np.zeros(2)), np.zeros(2), *torch.load(saved)]
    assert not any(sw.shares_memory(a, other) for other in plain)
    assert mapped == "dlpack" or not sw.audit(a=a, plain=plain).undecided
    assert not sw.audit(loaded=torch.load(saved, mmap=True)).undecided
    with torch.serialization.set_default_mmap_options(mmap.MAP_SHARED):
        first, second = (torch.load(saved, mmap=True)[0] for _ in range(2))
    assert sw.relate(first, second).overlap == "unknown"


def numbers():
    return np.zeros(SIZE, np.uint8)


def from_buffer(buffer):
    return torch.frombuffer(buffer, dtype=torch.uint8, count=4, offset=8)


PARTS = {
    "from_numpy": lambda: torch.from_numpy(numbers()[8:12]),
    "as_tensor": lambda: torch.as_tensor(numbers().reshape(-1, 4)[2]),
    "there and back": lambda: torch.from_numpy(numbers()[8:20])[:4].numpy(),
    "of a tensor": lambda: torch.from_numpy(torch.zeros(SIZE, dtype=torch.uint8)[8:12].numpy()),
    "as_strided": lambda: np.lib.stride_tricks.as_strided(numbers(), (4,), (2,)),
    "bytes": lambda: np.frombuffer(bytes(SIZE), np.uint8, 4, 8),
    "bytearray": lambda: from_buffer(bytearray(SIZE)),
    "memoryview": lambda: from_buffer(memoryview(bytearray(SIZE))[16:32]),
    "array": lambda: from_buffer(array.array("B", bytes(SIZE))),
    "mmap": lambda: from_buffer(mmap.mmap(-1, SIZE)),
    "storage": lambda: torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage(SIZE)[8:12]),
}


@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
def test_a_part_keeps_the_whole_buffer_alive(part):
    report = sw.audit(part=part())
    assert (report.visible_bytes, report.retained_bytes, report.undecided) == (4, SIZE, [])


def test_parts_of_one_array_count_it_once():
    whole = numbers()
    report = sw.audit(a=torch.from_numpy(whole[:4]), b=torch.from_numpy(whole[8:12]))
    assert (report.visible_bytes, report.retained_bytes, report.aliases) == (8, SIZE, [])


def test_a_lender_that_cannot_be_seen_is_named():
    for part in (torch.from_dlpack(numbers()[:4]), np.from_dlpack(torch.zeros(SIZE)[:4])):
        assert "part borrows its memory" in sw.audit(part=part).undecided[0]


def test_asking_for_a_lender_leaves_its_count_of_references():
    whole = numbers()
    storage = torch.from_numpy(whole).untyped_storage()
    before = sys.getrefcount(whole)
    assert lender_of(storage) is whole and lender_of(storage[:4]) is storage
    assert sys.getrefcount(whole) == before


@on_linux
def test_show_and_writes_see_the_other_mapping(path):
    a, b = by_torch(path), by_torch(path)
    assert "one memory" in repr(sw.show(a=a, b=b))
    with sw.writes(a=a) as found:
        b.add_(1)
    assert [write.target for write in found] == ["a"]


def test_simulated_pinned_memory_is_no_borrowed_buffer():
    with sw.simulate_cuda():
        assert sw.audit(pinned=torch.zeros(3).pin_memory()).retained_bytes == 12
