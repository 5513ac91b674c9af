import copy
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

from stridewise.checks import (
    REALS,
    SLACK,
    assert_holds_at_most,
    assert_type,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
)

HINTS = [
    "Which argument of torch.load gives you the tensors without reading them into memory?",
    "A tensor from torch.load(path, mmap=True) uses the file. Choose the entries first. Then give "
    "each chosen entry its own memory.",
    "Load with mmap=True, and clone() each entry whose name starts with the prefix.",
]

NAMES = ["body.weight", "head.weight", "head.bias", "body.head.weight", "header.weight"]
PART = 256 * 1024


@contextmanager
def saved(state):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        torch.save(state, path := f"{folder}/model.pt")
        yield path


def read(read_part, state, prefix):
    with saved(state) as path:
        # The result may use the file, and Windows cannot delete a mapped file.
        return {"result": copy.deepcopy(read_part(path, prefix))}


def names_in_file(read_part, path, prefix):
    """The names of the results that still use the file."""
    from_file, mappings = torch.UntypedStorage.from_file, []

    def remember(*arguments, **options):
        mappings.append(from_file(*arguments, **options))  # While it lives, so do its addresses.
        return mappings[-1]

    with patch.object(torch.UntypedStorage, "from_file", remember):
        result = read_part(path, prefix)
    spans = [range(it.data_ptr(), it.data_ptr() + it.nbytes()) for it in mappings]
    return [name for name, x in result.items() if any(x.data_ptr() in it for it in spans)]


def test_the_entries_are_right(read_part):
    """The result is not the entries whose names start with the prefix (here "head.").

    Keep each name as it is in the file, and keep the dtype of each tensor.
    """
    state = {name: numbered(2, 2) + 10 * k for k, name in enumerate(NAMES)}
    state["head.bias"] = state["head.bias"].long()
    result = read(read_part, state, "head.")["result"]
    assert_type(result, dict)
    if set(result) != {"head.weight", "head.bias"}:
        fail(f"The names are {list(result)}, and should be ['head.weight', 'head.bias']")
    for name, x in result.items():
        assert_values(x, state[name], name)


def kinds_of_entry():
    def case(tensors, prefix="head."):
        return {"state": dict(zip(NAMES, tensors, strict=True)), "prefix": prefix}

    table = numbered(len(NAMES), 4)
    yield "entries that have their own storages", case(numbered(2, 2) for _ in NAMES)
    yield "entries that are rows of one tensor", case(table)
    yield "entries that are columns of one tensor", case(table.T.contiguous().T)
    yield "transposed entries", case(numbered(2, 2).T for _ in NAMES)
    yield "entries of dtype int64", case(numbered(2, dtype=torch.int64) for _ in NAMES)
    yield "tied entries", case(table.detach() for _ in NAMES)
    yield "a prefix that every name starts with", case((numbered(2) for _ in NAMES), "")


@for_each(kinds_of_entry)
def test_the_result_does_not_use_the_file(read_part, state, prefix):
    """The values are right, but the result still uses the memory-mapped file.

    If the caller overwrites the file, these values can change, or the process can crash. detach()
    and cpu() do not copy such a tensor, and contiguous() copies only some tensors. Use an operation
    that always copies.
    """
    with saved(state) as path:
        in_file = names_in_file(read_part, path, prefix)
    if in_file:
        fail(f"The storage of result[{in_file[0]!r}] is a part of the file")


@contextmanager
def mapped_in_advance(path):
    """The answer gets a mapping that is older than the measurement, so the file does not count."""
    mapping = torch.UntypedStorage.from_file(path, False, Path(path).stat().st_size)
    with patch.object(torch.UntypedStorage, "from_file", return_value=mapping) as from_file:
        yield from_file
    from_file.return_value = None  # Windows cannot delete a mapped file.


def assert_fits(read_part, tensors):
    names = [*(f"body.{k}.weight" for k in range(15)), "head.weight"]
    state = dict(zip(names, tensors, strict=True))
    with saved(state) as path, mapped_in_advance(path), assert_holds_at_most(3 * PART + 2 * SLACK):
        read_part(path, "head.")


def test_it_fits(read_part):
    """The values are right, but your code also had the other entries in memory.

    Here the file holds 4 MiB, and the result takes 256 KiB. A plain torch.load reads the whole
    file. Map the file instead, and copy only the entries that you return.
    """
    assert_fits(read_part, [torch.ones(PART, dtype=torch.uint8) for _ in range(16)])


def test_it_fits_when_the_entries_share_a_storage(read_part):
    """Your code uses too much memory when the saved tensors are views of one large storage.

    Here that storage holds 4 MiB, and the result takes 256 KiB. deepcopy copies the whole storage
    of a view. clone() copies only the cells that the view uses.
    """
    assert_fits(read_part, torch.ones(16, PART, dtype=torch.uint8).unbind())
    assert_fits(read_part, torch.ones(PART, 16, dtype=torch.uint8).unbind(1))


@generator(use=read, runs=10)
def inputs(draw):
    draw.note("The file holds state.")
    names = NAMES[: draw.integer(1, len(NAMES))]
    return {
        "state": {name: draw.tensor(draw.shape(1, 2), REALS) for name in names},
        "prefix": draw.choice("head.", "body.", "head.b", "tail.", ""),
    }
