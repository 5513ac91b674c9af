"""Read a few tensors from a large checkpoint, and stop using the file.

The file at `path` holds a state dict that is too large for your memory. Return a dict of the
entries whose names start with `prefix`. The caller will overwrite the file, so the result must not
use the file's memory.

>>> import tempfile
>>> folder = tempfile.TemporaryDirectory()
>>> path = f"{folder.name}/model.pt"
>>> torch.save({"body.weight": torch.zeros(1000), "head.weight": torch.ones(2)}, path)
>>> head = read_part(path, "head.")
>>> torch.save({}, path)  # this does not change head
>>> head
{'head.weight': tensor([1., 1.])}
>>> folder.cleanup()

Also checked:
- The budget is 3 times the sum of .nbytes of the tensors that you return. A memory-mapped file does
  not count.
- The saved tensors may all be views of one large storage.
- If no name starts with `prefix`, return an empty dict.

You can assume: the file was saved from the CPU. No saved tensor requires grad.
"""

import copy

import torch

from stridewise.course import also_right, mistake


def read_part(path: str, prefix: str) -> dict[str, torch.Tensor]:
    """Mapping the file allocates no memory for the tensors. clone() copies only the cells that an
    entry uses. When the function returns, no tensor uses the file any more.
    """
    mapped = torch.load(path, mmap=True)
    return {name: x.clone() for name, x in mapped.items() if name.startswith(prefix)}


@also_right
def copy_into_new_tensors(path: str, prefix: str) -> dict[str, torch.Tensor]:
    """A new tensor has its own memory, and copy_ only reads from the file."""
    part = {}
    for name, x in torch.load(path, map_location="cpu", mmap=True).items():
        if name.startswith(prefix):
            part[name] = torch.empty(x.shape, dtype=x.dtype).copy_(x)
    return part


@also_right
def map_the_file_for_each_entry(path: str, prefix: str) -> dict[str, torch.Tensor]:
    """Loading to the meta device gives the names. Mapping a file is cheap, so we can repeat it."""
    names = [name for name in torch.load(path, map_location="meta") if name.startswith(prefix)]
    return {name: torch.load(path, mmap=True)[name].to("cpu", copy=True) for name in names}


@mistake(caught_by="test_it_fits")
def read_the_whole_file(path: str, prefix: str) -> dict[str, torch.Tensor]:
    """The other entries are freed at the end, but they were all in memory at the peak."""
    return {name: x for name, x in torch.load(path).items() if name.startswith(prefix)}


@mistake(caught_by="test_the_result_does_not_use_the_file")
def keep_the_mapped_tensors(path: str, prefix: str) -> dict[str, torch.Tensor]:
    """detach() never copies, and cpu() does not copy a CPU tensor. The file is still in use."""
    mapped = torch.load(path, mmap=True)
    return {name: x.detach().cpu() for name, x in mapped.items() if name.startswith(prefix)}


@mistake(caught_by="test_it_fits")
def copy_before_choosing(path: str, prefix: str) -> dict[str, torch.Tensor]:
    """This copies every entry out of the file, and so it needs as much memory as a plain load."""
    state = {name: x.clone() for name, x in torch.load(path, mmap=True).items()}
    return {name: x for name, x in state.items() if name.startswith(prefix)}


@mistake(caught_by="test_it_fits_when_the_entries_share_a_storage")
def deep_copy_the_entries(path: str, prefix: str) -> dict[str, torch.Tensor]:
    """deepcopy copies the whole storage of a view, and that storage may hold the whole model."""
    mapped = torch.load(path, mmap=True)
    return copy.deepcopy({name: x for name, x in mapped.items() if name.startswith(prefix)})


@mistake(caught_by="test_the_result_does_not_use_the_file")
def clone_only_the_views(path: str, prefix: str) -> dict[str, torch.Tensor]:
    """A tensor that fills its whole storage needs a copy too, because that storage is the file."""
    part = {}
    for name, x in torch.load(path, mmap=True).items():
        if name.startswith(prefix):
            part[name] = x.clone() if x.untyped_storage().nbytes() > x.nbytes else x
    return part


@mistake(caught_by="test_the_entries_are_right")
def copy_by_multiplying(path: str, prefix: str) -> dict[str, torch.Tensor]:
    """Multiplying by 1.0 makes a copy, but it also turns integers into float32."""
    mapped = torch.load(path, mmap=True)
    return {name: x * 1.0 for name, x in mapped.items() if name.startswith(prefix)}
