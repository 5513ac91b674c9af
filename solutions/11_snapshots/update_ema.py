"""Update a moving average of the weights, and update a tied weight only once.

The dict `ema` holds an average of each entry of model.state_dict(). Update each floating-point
average in place, to decay * average + (1 - decay) * the model's value. The code below is wrong for
tied weights. Fix it.

>>> model = torch.nn.Module()
>>> model.embed = model.head = torch.nn.Parameter(torch.ones(1))
>>> average = torch.zeros(1)
>>> ema = {"embed": average, "head": average.detach()}  # two objects, the same cell
>>> _ = update_ema(ema, model, 0.5)
>>> average
tensor([0.5000])

Also checked:
- An entry that is not floating-point, such as a count of batches, gets the model's value.
- ema keeps the same tensor objects, and none of them requires grad afterwards.
- Entries of ema may be separate slices of one storage.
- An entry may hold -inf, as an attention mask does. decay is then not 0 or 1.
- ema and the model may have different ties, and their keys may be in a different order.

You can assume: ema has the keys, shapes and dtypes of model.state_dict(). Its entries may be
contiguous, transposed, scalar tensors or slices, and none requires grad. Each element of an entry
has its own cell, and no entry shares memory with the model. If two entries share memory, they have
the same storage, offset, shape and strides, and the model's values for them are equal. decay is a
float from 0 to 1. What you return is ignored.
"""

import torch

from stridewise.course import also_right, mistake


def update_ema(ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float) -> None:
    """Two entries use either exactly the same cells or none of the same cells. So the address of
    the first element tells us whether an entry was already updated.
    """
    done = set()
    for key, new in model.state_dict().items():
        average = ema[key]
        if average.data_ptr() in done:
            continue
        done.add(average.data_ptr())
        if average.is_floating_point():
            average.mul_(decay).add_(new, alpha=1 - decay)
        else:
            average.copy_(new)


@also_right
def read_everything_first(
    ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float
) -> None:
    """This computes every new value before it writes any. A tied weight is written twice, but with
    the same value. The cost is a temporary copy of every entry.
    """
    updated = {
        key: decay * ema[key] + (1 - decay) * new if new.is_floating_point() else new
        for key, new in model.state_dict().items()
    }
    for key, value in updated.items():
        ema[key].copy_(value)


@mistake(caught_by="test_a_tied_entry_is_updated_once", starter=True)
def once_for_each_key(ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float) -> None:
    """A tied weight has two keys, so this loop updates its cells twice."""
    for key, new in model.state_dict().items():
        if new.is_floating_point():
            ema[key].mul_(decay).add_(new, alpha=1 - decay)
        else:
            ema[key].copy_(new)


@mistake(caught_by="test_a_tied_entry_is_updated_once")
def once_for_each_object(
    ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float
) -> None:
    """A state dict has a separate tensor object for each key, even for tied keys. So id() does not
    find the tie.
    """
    state = model.state_dict()
    for key in {id(average): key for key, average in ema.items()}.values():
        new = state[key]
        ema[key].copy_(ema[key].lerp(new, 1 - decay) if new.is_floating_point() else new)


@mistake(caught_by="test_every_slice_of_one_storage_is_updated")
def once_for_each_storage(
    ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float
) -> None:
    """This treats separate slices of one storage as a tie, so it updates only one of the slices."""
    state = model.state_dict()
    for key in {average.untyped_storage(): key for key, average in ema.items()}.values():
        new = state[key]
        ema[key].copy_(ema[key].lerp(new, 1 - decay) if new.is_floating_point() else new)


@mistake(caught_by="test_it_follows_the_ties_of_ema")
def once_for_each_parameter(
    ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float
) -> None:
    """This looks for ties in the model. But the loop writes to ema, and ema may have different
    ties.
    """
    state = model.state_dict()
    for key in {new.data_ptr(): key for key, new in state.items()}.values():
        new = state[key]
        ema[key].copy_(ema[key].lerp(new, 1 - decay) if new.is_floating_point() else new)


@mistake(caught_by="test_each_entry_is_updated")
def parameters_only(ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float) -> None:
    """named_parameters() leaves out the buffers. So the running statistics of a batch norm layer
    are never updated.
    """
    for key, p in model.named_parameters():
        ema[key].lerp_(p.detach(), 1 - decay)


@mistake(caught_by="test_each_entry_is_updated")
def float32_only(ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float) -> None:
    """This averages only float32 entries. A weight of another floating-point dtype is overwritten
    with the model's value.
    """
    state = model.state_dict()
    for key in {average.data_ptr(): key for key, average in ema.items()}.values():
        new = state[key]
        ema[key].copy_(ema[key].lerp(new, 1 - decay) if new.dtype == torch.float32 else new)


@mistake(caught_by="test_the_entries_stay_in_their_own_memory")
def new_tensors(ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float) -> None:
    """The dict gets new tensors with the right values, but the old tensors do not change. If ema is
    the state dict of a second model, that model is never updated.
    """
    for key, new in model.state_dict().items():
        ema[key] = ema[key].lerp(new, 1 - decay) if new.is_floating_point() else new.clone()


@mistake(caught_by="test_no_entry_requires_grad")
def recorded(ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float) -> None:
    """The Parameters require grad, so autograd records each update. The graph then grows at every
    step.
    """
    for key, new in [*model.named_parameters(), *model.named_buffers()]:
        ema[key].copy_(ema[key].lerp(new, 1 - decay) if new.is_floating_point() else new)


@mistake(caught_by="test_a_mask_stays_a_mask")
def with_lerp(ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float) -> None:
    """lerp subtracts the average from the model's value. If both are -inf, as in an attention mask,
    the result is NaN.
    """
    state = model.state_dict()
    for key in {average.data_ptr(): key for key, average in ema.items()}.values():
        new = state[key]
        ema[key].copy_(ema[key].lerp(new, 1 - decay) if new.is_floating_point() else new)


@mistake(caught_by="inputs")
def pairs_by_position(ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float) -> None:
    """zip pairs the entries by position. If ema has its keys in another order, an average is
    updated from the wrong weight.
    """
    pairs = zip(ema.values(), model.state_dict().values(), strict=True)
    for average, new in {pair[0].data_ptr(): pair for pair in pairs}.values():
        average.copy_(decay * average + (1 - decay) * new if new.is_floating_point() else new)
