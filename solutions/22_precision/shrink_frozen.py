"""Store the frozen weights of a model in bfloat16.

A frozen parameter has requires_grad=False. It gets no updates, so it rarely needs float32. Convert
each frozen float32 parameter of `model` to bfloat16, and convert nothing else. The model almost
fills the memory, so you cannot hold two copies of it. You do not need to return anything.

>>> model = torch.nn.Linear(4, 4)
>>> weight = model.weight.requires_grad_(False)
>>> _ = shrink_frozen(model)
>>> weight.dtype, weight.nbytes  # it took 64 bytes before
(torch.bfloat16, 32)
>>> model.bias.dtype  # the bias is not frozen
torch.float32

Also checked:
- Each parameter stays the same object, because two layers may use one parameter (tied weights).
- Buffers keep their dtypes. So do frozen parameters of other dtypes, such as int8 or float16.
- The budget for the peak is the size of the model before the call, plus the size of its largest
  parameter.

You may leave normalization layers, such as BatchNorm, in float32. Do that in your own code, because
such a layer can raise an error with bfloat16 weights.

You can assume: a frozen parameter has no .grad. Different parameters do not share memory.
"""

import torch

from stridewise.course import also_right, mistake


def shrink_frozen(model: torch.nn.Module) -> None:
    """Assigning to .data gives the same parameter a new storage. Nothing holds the float32 storage
    after that, so it is freed before the next parameter is converted.

    The loop visits a tied parameter twice. The second time, the parameter is already bfloat16.
    """
    for module in model.modules():
        if "Norm" in type(module).__name__:
            continue
        for parameter in module.parameters(recurse=False):
            if not parameter.requires_grad and parameter.dtype == torch.float32:
                parameter.data = parameter.data.to(torch.bfloat16)


@also_right
def choose_and_then_convert(model: torch.nn.Module) -> None:
    """A list of the parameters costs nothing. It holds the tensor objects, and each of those
    objects stops using its old storage when we assign to its .data.
    """
    layers = [layer for layer in model.modules() if "Norm" not in type(layer).__name__]
    frozen = [p for layer in layers for p in layer.parameters(recurse=False) if not p.requires_grad]
    for parameter in frozen:
        if parameter.dtype == torch.float32:
            smaller = torch.empty_like(parameter, dtype=torch.bfloat16)
            parameter.data = smaller.copy_(parameter)


@also_right
def swap_the_contents(model: torch.nn.Module) -> None:
    """swap_tensors exchanges everything inside two tensor objects, even their attributes, so we
    copy those first. It raises an error if a view or a graph still uses the parameter.
    """
    layers = [layer for layer in model.modules() if "Norm" not in type(layer).__name__]
    for parameter in (p for layer in layers for p in layer.parameters(recurse=False)):
        if not parameter.requires_grad and parameter.dtype == torch.float32:
            other = torch.nn.Parameter(parameter.bfloat16(), requires_grad=False)
            vars(other).update(vars(parameter))
            torch.utils.swap_tensors(parameter, other)
            del other  # it has the float32 storage now


@mistake(caught_by="test_frozen_parameters_become_bfloat16")
def copy_into_the_old_storage(model: torch.nn.Module) -> None:
    """copy_ never changes the dtype of its destination. The values are rounded, and the parameter
    takes as many bytes as before.
    """
    for parameter in model.parameters():
        if not parameter.requires_grad and parameter.dtype == torch.float32:
            parameter.copy_(parameter.bfloat16())


@mistake(caught_by="test_other_tensors_keep_their_dtypes")
def convert_everything_and_go_back(model: torch.nn.Module) -> None:
    """model.bfloat16() also rounds the buffers and the trainable parameters. Going back to float32
    does not restore the lost digits.
    """
    model.bfloat16()
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


@mistake(caught_by="test_other_tensors_keep_their_dtypes")
def convert_every_frozen_parameter(model: torch.nn.Module) -> None:
    """An int8 parameter is frozen too. In bfloat16, it takes twice as many bytes."""
    for parameter in model.parameters():
        if not parameter.requires_grad:
            parameter.data = parameter.data.bfloat16()


@mistake(caught_by="test_each_parameter_stays_the_same_object")
def make_new_parameters(model: torch.nn.Module) -> None:
    """Two layers that used one parameter now have one new parameter each."""
    for module in model.modules():
        for name, old in list(module.named_parameters(recurse=False)):
            if not old.requires_grad and old.dtype == torch.float32:
                setattr(module, name, torch.nn.Parameter(old.bfloat16(), requires_grad=False))


@mistake(caught_by="test_the_peak_is_within_the_budget")
def convert_all_and_then_assign(model: torch.nn.Module) -> None:
    """All the bfloat16 copies exist before the first float32 storage is freed."""
    frozen = [p for p in model.parameters() if p.dtype == torch.float32 and not p.requires_grad]
    copies = [parameter.bfloat16() for parameter in frozen]
    for parameter, copy in zip(frozen, copies, strict=True):
        parameter.data = copy


@mistake(caught_by="test_the_peak_is_within_the_budget")
def read_from_the_state_dict(model: torch.nn.Module) -> None:
    """The tensors of a state dict use the old storages, so the dict keeps all of them alive."""
    state = model.state_dict()
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad and parameter.dtype == torch.float32:
            parameter.data = state[name].bfloat16()


@mistake(caught_by="test_the_peak_is_within_the_budget")
def convert_a_module_at_a_time(model: torch.nn.Module) -> None:
    """One module may hold most of the parameters. Then all their copies exist at the same time."""
    for module in model.modules():
        own = module.parameters(recurse=False)
        frozen = [p for p in own if p.dtype == torch.float32 and not p.requires_grad]
        for parameter, copy in [(p, p.bfloat16()) for p in frozen]:
            parameter.data = copy
