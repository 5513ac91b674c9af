"""Go back to an earlier checkpoint, on a GPU that is almost full.

The loss has suddenly become very large, so you want to continue from an earlier checkpoint. The
file at `path` holds a dict that was saved from the GPU. Load its entries "model" and "optimizer"
into `model` and `optimizer`. The optimizer may already have state on the GPU.

>>> import tempfile
>>> folder = tempfile.TemporaryDirectory()
>>> path = f"{folder.name}/run.pt"
>>> model = torch.nn.Linear(2, 2, device="cuda")
>>> optimizer = torch.optim.Adam(model.parameters())
>>> torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
>>> model(torch.ones(2, device="cuda")).sum().backward()
>>> optimizer.step()
>>> optimizer.zero_grad()
>>> _ = roll_back(model, optimizer, path)
>>> len(optimizer.state)  # the file was saved before the first step
0
>>> folder.cleanup()

Also checked:
- The model keeps its Parameter objects, and the optimizer can go on training them.
- The model's buffers, and the settings of each parameter group (such as the learning rate), also go
  back to their saved values.
- The budget for the GPU is what the model and the optimizer use before the call, plus half of the
  size of the weights. There is no budget for the CPU.
- The caller will save the next checkpoint to `path`, so nothing may still use the file's memory.
  The caller may then go back to that checkpoint too.

You can assume: the model has no gradients, and no weight is more than a quarter of the model. The
saved state is no larger than the optimizer's present state. What you return is ignored.
"""

import copy

import torch
from torch.nn import Module
from torch.optim import Optimizer

from stridewise.course import also_right, mistake


def roll_back(model: Module, optimizer: Optimizer, path: str) -> None:
    """The old state is freed before the new state reaches the GPU.

    The file is read first. So if the file cannot be read, the optimizer still has its state.
    """
    checkpoint = torch.load(path, map_location="cpu")
    model.load_state_dict(checkpoint["model"])
    optimizer.state.clear()
    optimizer.load_state_dict(checkpoint["optimizer"])


@also_right
def load_an_empty_state_first(model: Module, optimizer: Optimizer, path: str) -> None:
    """The first load replaces the old state with nothing, and so it frees the old state."""
    checkpoint = torch.load(path, map_location="cpu")
    optimizer.load_state_dict({**checkpoint["optimizer"], "state": {}})
    optimizer.load_state_dict(checkpoint["optimizer"])
    model.load_state_dict(checkpoint["model"])


@also_right
def move_the_old_state_to_the_cpu(model: Module, optimizer: Optimizer, path: str) -> None:
    """This also makes room on the GPU, but it copies values that nobody will read."""
    checkpoint = torch.load(path, map_location="cpu")
    for state in optimizer.state.values():
        state.update({key: x.cpu() for key, x in state.items() if torch.is_tensor(x)})
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])


@also_right
def map_only_the_weights(model: Module, optimizer: Optimizer, path: str) -> None:
    """The model copies its weights from the mapped file. The optimizer keeps some of the tensors
    that it is given, so it gets copies.
    """
    checkpoint = torch.load(path, map_location="cpu", mmap=True)
    model.load_state_dict(checkpoint["model"])
    optimizer.state.clear()
    optimizer.load_state_dict(copy.deepcopy(checkpoint["optimizer"]))


@mistake(caught_by="test_it_fits_on_the_gpu")
def load_over_the_old_state(model: Module, optimizer: Optimizer, path: str) -> None:
    """The optimizer puts all of the new state on the GPU before it drops the old state."""
    checkpoint = torch.load(path, map_location="cpu")
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])


@mistake(caught_by="test_it_fits_on_the_gpu")
def clear_the_state_dict(model: Module, optimizer: Optimizer, path: str) -> None:
    """state_dict() builds a new dict. Clearing that dict leaves optimizer.state as it was."""
    checkpoint = torch.load(path, map_location="cpu")
    model.load_state_dict(checkpoint["model"])
    optimizer.state_dict()["state"].clear()
    optimizer.load_state_dict(checkpoint["optimizer"])


@mistake(caught_by="test_it_fits_on_the_gpu")
def load_to_the_gpu(model: Module, optimizer: Optimizer, path: str) -> None:
    """The old state is freed in time, but the weights are on the GPU twice."""
    optimizer.state.clear()
    checkpoint = torch.load(path)
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])


@mistake(caught_by="test_training_continues_from_the_checkpoint")
def forget_the_optimizer(model: Module, optimizer: Optimizer, path: str) -> None:
    """This fits, but the optimizer starts again with no state, and keeps its later settings."""
    optimizer.state.clear()
    model.load_state_dict(torch.load(path, map_location="cpu")["model"])


@mistake(caught_by="test_it_fits_on_the_gpu")
def move_the_weights_first(model: Module, optimizer: Optimizer, path: str) -> None:
    """The second copy of the weights fits where the old state was. But plain SGD has no state."""
    checkpoint = torch.load(path, map_location="cpu")
    optimizer.state.clear()
    model.load_state_dict({name: x.cuda() for name, x in checkpoint["model"].items()})
    optimizer.load_state_dict(checkpoint["optimizer"])


@mistake(caught_by="test_the_optimizer_does_not_use_the_file")
def map_the_file(model: Module, optimizer: Optimizer, path: str) -> None:
    """Adam's count of steps stays on the CPU, so the optimizer keeps the mapped tensor itself."""
    checkpoint = torch.load(path, map_location="cpu", mmap=True)
    model.load_state_dict(checkpoint["model"])
    optimizer.state.clear()
    optimizer.load_state_dict(checkpoint["optimizer"])


@mistake(caught_by="test_it_can_go_back_again")
def keep_the_checkpoint(model: Module, optimizer: Optimizer, path: str) -> None:
    """The second call does not read the file, so it does not see the newer checkpoint."""
    if not hasattr(optimizer, "last_checkpoint"):
        optimizer.last_checkpoint = torch.load(path, map_location="cpu")
    model.load_state_dict(optimizer.last_checkpoint["model"])
    optimizer.state.clear()
    optimizer.load_state_dict(optimizer.last_checkpoint["optimizer"])
