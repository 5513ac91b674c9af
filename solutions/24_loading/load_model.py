"""Build a model and load its weights, with only one copy of the weights in memory.

`build()` makes a model with random weights. The file at `path` holds the state dict of such a
model. Return the model on the CPU, with the saved values and all buffers. The budget is
1.5 times the size of the weights. A memory-mapped file does not count.

>>> import tempfile
>>> folder = tempfile.TemporaryDirectory()
>>> path = f"{folder.name}/model.pt"
>>> torch.save({"weight": torch.tensor([[1.0, 2.0]])}, path)
>>> load_model(lambda: torch.nn.Linear(2, 1, bias=False), path).weight.tolist()
[[1.0, 2.0]]
>>> folder.cleanup()

Also checked:
- The model itself, or a module at any depth, may have a buffer that is not in the file
  (persistent=False). Such a module has a method `reset_buffers()`, which makes that buffer again,
  on the default device. All other buffers are in the file.
- Each Parameter has the requires_grad that `build()` gave it.
- Weights that `build()` ties (one Parameter with two names) are still one Parameter.
- The caller will save the model to `path` again, so the model must not use the file's memory.

You can assume: `build()` names no device. The file was saved from the CPU, and has the model's
dtypes. The buffers are small, and no weight is more than a quarter of the model.
"""

from collections.abc import Callable

import torch
from torch.nn import Module, Parameter

from stridewise.course import also_right, mistake


def load_model(build: Callable[[], Module], path: str) -> Module:
    """The meta model has no memory, and it adopts the loaded tensors. So they are the only copy.

    The model adopts a Parameter as it is, so two names that get the same Parameter are tied again.
    reset_buffers() runs outside the `with` block, so the new buffers are on the CPU.
    """
    with torch.device("meta"):
        model = build()
    state, replacements = torch.load(path, map_location="cpu"), {}
    for name, weight in model.named_parameters(remove_duplicate=False):
        state[name] = replacements.setdefault(weight, Parameter(state[name], weight.requires_grad))
    model.load_state_dict(state, assign=True)
    for module in model.modules():
        if hasattr(module, "reset_buffers"):
            module.reset_buffers()
    return model


@also_right
def copy_from_a_mapped_file(build: Callable[[], Module], path: str) -> Module:
    """The model's own weights are the only copy, and the buffers and the ties need no repair.

    But build() spends time on random values that are then overwritten.
    """
    model = build()
    model.load_state_dict(torch.load(path, map_location="cpu", mmap=True))
    return model


@also_right
def allocate_and_then_copy(build: Callable[[], Module], path: str) -> Module:
    """to_empty allocates the only copy, and computes no random values. It gives each name its own
    Parameter, so the ties are noted before, and made again afterwards.
    """
    with torch.device("meta"):
        model = build()
    first_name = {weight: name for name, weight in model.named_parameters()}
    named = list(model.named_parameters(remove_duplicate=False))
    model.to_empty(device="cpu")
    for name, weight in named:
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, model.get_parameter(first_name[weight]))
    model.load_state_dict(torch.load(path, map_location="cpu", mmap=True))
    for module in model.modules():
        if hasattr(module, "reset_buffers"):
            module.reset_buffers()
    return model


@mistake(caught_by="test_there_is_only_one_copy")
def assign_to_a_real_model(build: Callable[[], Module], path: str) -> Module:
    """assign=True frees the random weights, but only after the whole file has been loaded."""
    model = build()
    model.load_state_dict(torch.load(path, map_location="cpu"), assign=True)
    return model


@mistake(caught_by="test_there_is_only_one_copy")
def allocate_and_read_the_whole_file(build: Callable[[], Module], path: str) -> Module:
    """to_empty allocates one copy. Without mmap=True, torch.load allocates a second copy."""
    with torch.device("meta"):
        model = build()
    model.to_empty(device="cpu")
    model.load_state_dict(torch.load(path, map_location="cpu"))
    for module in model.modules():
        if hasattr(module, "reset_buffers"):
            module.reset_buffers()
    return model


@mistake(caught_by="test_every_buffer_is_ready")
def forget_the_buffers(build: Callable[[], Module], path: str) -> Module:
    """A buffer that is not in the file stays on the meta device."""
    with torch.device("meta"):
        model = build()
    model.load_state_dict(torch.load(path, map_location="cpu"), assign=True)
    return model


@mistake(caught_by="test_every_buffer_is_ready")
def reset_on_the_meta_device(build: Callable[[], Module], path: str) -> Module:
    """Inside the `with` block, the default device is meta. So the new buffers are meta too."""
    with torch.device("meta"):
        model = build()
        for module in model.modules():
            if hasattr(module, "reset_buffers"):
                module.reset_buffers()
    model.load_state_dict(torch.load(path, map_location="cpu"), assign=True)
    return model


@mistake(caught_by="test_the_weights_are_loaded")
def allocate_after_loading(build: Callable[[], Module], path: str) -> Module:
    """to_empty replaces every tensor, so the loaded values are lost. This answer then calls
    reset_parameters() to fill the new memory, and gets random weights.
    """
    with torch.device("meta"):
        model = build()
    model.load_state_dict(torch.load(path, map_location="cpu"), assign=True)
    for module in model.to_empty(device="cpu").modules():
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()
    return model


@mistake(caught_by="test_every_buffer_is_ready")
def reset_only_the_children(build: Callable[[], Module], path: str) -> Module:
    """children() leaves out the model itself, and also the modules inside each child."""
    with torch.device("meta"):
        model = build()
    model.load_state_dict(torch.load(path, map_location="cpu"), assign=True)
    for module in model.children():
        if hasattr(module, "reset_buffers"):
            module.reset_buffers()
    return model


@mistake(caught_by="test_there_is_only_one_copy")
def clone_the_mapped_file(build: Callable[[], Module], path: str) -> Module:
    """The mapped file does not count, but the clones do. build() then allocates a second copy."""
    state = {name: x.clone() for name, x in torch.load(path, mmap=True).items()}
    model = build()
    model.load_state_dict(state)
    return model


@mistake(caught_by="test_the_model_does_not_use_the_file")
def adopt_the_mapped_file(build: Callable[[], Module], path: str) -> Module:
    """This needs almost no memory. But a save to the same path destroys the weights that it is
    trying to save.
    """
    with torch.device("meta"):
        model = build()
    model.load_state_dict(torch.load(path, map_location="cpu", mmap=True), assign=True)
    for module in model.modules():
        if hasattr(module, "reset_buffers"):
            module.reset_buffers()
    return model


@mistake(caught_by="test_tied_weights_stay_tied")
def forget_the_ties(build: Callable[[], Module], path: str) -> Module:
    """assign=True makes a new Parameter for each name, so a tied weight is trained twice."""
    with torch.device("meta"):
        model = build()
    model.load_state_dict(torch.load(path, map_location="cpu"), assign=True)
    for module in model.modules():
        if hasattr(module, "reset_buffers"):
            module.reset_buffers()
    return model
