"""Resume training, with no second copy of the weights on the GPU.

The file at `path` holds a dict that was saved from a GPU. Load its entries "model" and "optimizer"
into `model` and `optimizer`. Return a dict of all its other entries, with their tensors on the CPU.
The code below uses too much GPU memory. Fix it.

>>> import tempfile
>>> folder = tempfile.TemporaryDirectory()
>>> path = f"{folder.name}/run.pt"
>>> model = torch.nn.Linear(2, 2, device="cuda")
>>> optimizer = torch.optim.Adam(model.parameters())
>>> states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
>>> torch.save({**states, "losses": torch.ones(2, device="cuda")}, path)
>>> {key: x.is_cpu for key, x in resume_training(model, optimizer, path).items()}
{'losses': True}
>>> folder.cleanup()

Also checked:
- The model keeps its Parameter objects, and they stay on the GPU.
- The model may have buffers, and the optimizer may have no state (plain SGD).
- The other entries may be large, and may be dicts of tensors.
- The budget for the GPU is the weights, plus the loaded optimizer state, plus half of the size of
  the weights. There is no budget for the CPU.
- The caller will save the next checkpoint to `path`, so nothing may still use the file's memory.

You can assume: the optimizer has not taken a step yet. No weight is more than a quarter of the
model, and the buffers are small.
"""

import copy
from pathlib import Path
from typing import Any

import torch
from torch.nn import Module
from torch.optim import Optimizer

from stridewise.course import also_right, mistake


def resume_training(model: Module, optimizer: Optimizer, path: str) -> dict[str, Any]:
    """The whole checkpoint goes to the CPU. Each load_state_dict then moves only what it needs.

    pop() removes the two large entries, so they are freed as soon as they have been loaded.
    """
    checkpoint = torch.load(path, map_location="cpu")
    model.load_state_dict(checkpoint.pop("model"))
    optimizer.load_state_dict(checkpoint.pop("optimizer"))
    return checkpoint


@also_right
def map_only_the_weights(model: Module, optimizer: Optimizer, path: str) -> dict[str, Any]:
    """The model copies its weights from the mapped file, so they need no CPU memory. The optimizer
    and the caller keep tensors that they are given, so they get copies.
    """
    checkpoint = torch.load(path, map_location="cpu", mmap=True)
    model.load_state_dict(checkpoint.pop("model"))
    optimizer.load_state_dict(copy.deepcopy(checkpoint.pop("optimizer")))
    return copy.deepcopy(checkpoint)


@also_right
def load_from_an_open_file(model: Module, optimizer: Optimizer, path: str) -> dict[str, Any]:
    """The new dict leaves out the two large entries, so they are freed when the function ends."""
    with Path(path).open("rb") as file:
        checkpoint = torch.load(file, map_location="cpu")
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    return {key: entry for key, entry in checkpoint.items() if key not in ("model", "optimizer")}


@mistake(caught_by="test_it_fits_on_the_gpu", starter=True)
def load_where_it_was_saved(model: Module, optimizer: Optimizer, path: str) -> dict[str, Any]:
    """torch.load puts each tensor on the device that it was saved from, which is the GPU."""
    checkpoint = torch.load(path)
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    return checkpoint


@mistake(caught_by="test_it_fits_on_the_gpu")
def free_it_afterwards(model: Module, optimizer: Optimizer, path: str) -> dict[str, Any]:
    """The second copy is freed, but only after it has raised the peak."""
    checkpoint = torch.load(path, map_location="cuda")
    model.load_state_dict(checkpoint.pop("model"))
    optimizer.load_state_dict(checkpoint.pop("optimizer"))
    torch.cuda.empty_cache()
    return checkpoint


@mistake(caught_by="test_it_fits_on_the_gpu")
def map_the_file_only(model: Module, optimizer: Optimizer, path: str) -> dict[str, Any]:
    """mmap=True changes how the file is read. The tensors still go to the GPU."""
    checkpoint = torch.load(path, mmap=True)
    model.load_state_dict(checkpoint.pop("model"))
    optimizer.load_state_dict(checkpoint.pop("optimizer"))
    return checkpoint


@mistake(caught_by="test_the_model_keeps_its_parameters")
def assign_the_weights(model: Module, optimizer: Optimizer, path: str) -> dict[str, Any]:
    """The model gets new Parameters on the CPU, and the optimizer still holds the old ones."""
    checkpoint = torch.load(path, map_location="cpu")
    model.load_state_dict(checkpoint.pop("model"), assign=True)
    optimizer.load_state_dict(checkpoint.pop("optimizer"))
    return checkpoint


@mistake(caught_by="test_only_the_other_entries_are_returned")
def return_everything(model: Module, optimizer: Optimizer, path: str) -> dict[str, Any]:
    """The caller keeps the result, so the whole checkpoint stays in CPU memory during training."""
    checkpoint = torch.load(path, map_location="cpu")
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    return checkpoint


@mistake(caught_by="test_it_fits_on_the_gpu")
def move_the_weights_first(model: Module, optimizer: Optimizer, path: str) -> dict[str, Any]:
    """With Adam, the second copy fits in the room for the state. Plain SGD has no such room."""
    checkpoint = torch.load(path, map_location="cpu")
    model.load_state_dict({name: x.cuda() for name, x in checkpoint.pop("model").items()})
    optimizer.load_state_dict(checkpoint.pop("optimizer"))
    return checkpoint


@mistake(caught_by="test_the_optimizer_does_not_use_the_file")
def map_the_file(model: Module, optimizer: Optimizer, path: str) -> dict[str, Any]:
    """Adam's count of steps stays on the CPU, so the optimizer keeps the mapped tensor itself."""
    checkpoint = torch.load(path, map_location="cpu", mmap=True)
    model.load_state_dict(checkpoint.pop("model"))
    optimizer.load_state_dict(checkpoint.pop("optimizer"))
    return checkpoint


@mistake(caught_by="test_the_result_does_not_use_the_file")
def return_mapped_tensors(model: Module, optimizer: Optimizer, path: str) -> dict[str, Any]:
    """The optimizer is safe. But the next save changes the tensors that the caller was given."""
    checkpoint = torch.load(path, map_location="cpu", mmap=True)
    model.load_state_dict(checkpoint.pop("model"))
    optimizer.load_state_dict(copy.deepcopy(checkpoint.pop("optimizer")))
    return checkpoint
