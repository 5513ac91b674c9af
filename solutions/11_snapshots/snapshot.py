"""Save the best weights so far, and keep tied weights tied.

Training will continue to write to `model`. Return a snapshot: a dict with the keys and values of
model.state_dict() that shares no memory with the model.

>>> model = torch.nn.Module()
>>> model.embed = model.head = torch.nn.Parameter(torch.zeros(2))
>>> best = snapshot(model)
>>> _ = model.embed.detach().add_(1)  # training continues
>>> best["embed"]
tensor([0., 0.])
>>> best["embed"][0] = 9
>>> best["head"]  # the two entries share memory, as they do in the model
tensor([9., 0.])

Also checked:
- Two entries share memory in the snapshot if, and only if, they share memory in the model.
- Different Parameters or buffers may use one storage. They may share all, some or none of their
  cells.
- Each entry keeps its shape and dtype, and no entry requires grad.

You can assume: every entry is an ordinary CPU tensor. Entries that share memory use the same
storage. Entries that use the same storage have the same dtype.
"""

import copy
import io

import torch

from stridewise.course import also_right, mistake


def snapshot(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """One call of deepcopy copies each storage once. Each new entry then uses the copy of its
    storage, with the same shape, strides and offset as before.
    """
    return copy.deepcopy(model.state_dict())


@also_right
def through_a_checkpoint(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """torch.save also writes each storage once, and it records the shape, strides and offset of
    every tensor.
    """
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    return torch.load(file)


@also_right
def storage_by_storage(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """This does the work of deepcopy by hand. It copies each storage once, and gives each new entry
    the same place in the copy.
    """
    copies, result = {}, {}
    for key, x in model.state_dict().items():
        storage = x.untyped_storage()
        if storage not in copies:
            copies[storage] = storage.clone()
        result[key] = x.new_empty(0).set_(copies[storage], x.storage_offset(), x.shape, x.stride())
    return result


@mistake(caught_by="test_it_shares_nothing_with_the_model")
def copy_of_the_dict(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """This makes a new dict, but the dict holds the same tensors. Training still changes them."""
    return model.state_dict().copy()


@mistake(caught_by="test_it_shares_nothing_with_the_model")
def detached_to_the_cpu(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """This copies a model that is on a GPU. If the model is on the CPU, neither detach() nor cpu()
    makes a copy.
    """
    return {key: x.detach().cpu() for key, x in model.state_dict().items()}


@mistake(caught_by="test_it_has_the_keys_and_values_of_the_state_dict")
def parameters_only(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """named_parameters() leaves out the buffers, and the second name of a tied weight."""
    return {key: p.detach().clone() for key, p in model.named_parameters()}


@mistake(caught_by="test_no_entry_requires_grad")
def the_parameters_themselves(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """With keep_vars=True, the dict holds the Parameters themselves. The deep copy of a Parameter
    is also a Parameter, so it requires grad.
    """
    return copy.deepcopy(model.state_dict(keep_vars=True))


@mistake(caught_by="test_tied_entries_share_memory")
def clone_each(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Training cannot change these copies. But a tied weight is copied once for each name, so the
    tie is lost.
    """
    return {key: x.clone() for key, x in model.state_dict().items()}


@mistake(caught_by="test_entries_that_overlap_in_the_model_overlap")
def clone_each_object_once(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """This keeps the tie when one Parameter has two names. But if two different Parameters share
    memory, their copies do not.
    """
    entries = model.state_dict(keep_vars=True)
    copies = {id(x): x.detach().clone() for x in entries.values()}
    return {key: copies[id(x)] for key, x in entries.items()}


@mistake(caught_by="test_entries_that_overlap_in_the_model_overlap")
def clone_each_view_once(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """This keeps the sharing when two entries have the same shape, strides and offset. But it
    separates a weight from its transpose, and it separates slices that overlap.
    """
    copies, result = {}, {}
    for key, x in model.state_dict().items():
        view = (x.untyped_storage(), x.storage_offset(), x.shape, x.stride())
        result[key] = copies.setdefault(view, x.clone())
    return result


@mistake(caught_by="test_separate_entries_stay_separate")
def tie_what_is_equal(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """This ties entries that have equal values. But two biases that both start at zero are still
    two separate biases.
    """
    result = copy.deepcopy(model.state_dict())
    for key, x in result.items():
        result[key] = next(y for y in result.values() if y.dtype == x.dtype and y.equal(x))
    return result


@mistake(caught_by="test_the_model_is_left_alone")
def in_eval_mode(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The snapshot is right, but eval() changes the model itself. Training then continues with no
    dropout, and batch norm no longer updates its statistics.
    """
    return copy.deepcopy(model.eval().state_dict())


@mistake(caught_by="test_a_later_snapshot_leaves_an_earlier_one_alone")
def reuse_the_last_snapshot(
    model: torch.nn.Module,
    kept: dict = {},  # noqa: B006
) -> dict[str, torch.Tensor]:
    """This allocates only one snapshot for each model. So each call overwrites the last result."""
    if model not in kept:
        kept[model] = copy.deepcopy(model.state_dict())
    else:
        for key, x in model.state_dict().items():
            if 0 not in x.stride():
                kept[model][key].copy_(x)
    return kept[model]
