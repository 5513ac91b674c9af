"""Keep some fields of a batch, without keeping the batch's shared memory.

An evaluation loop keeps a few fields of every batch until the end of the epoch. It fails with "Too
many open files". Return a dict with only the fields in names. No tensor in your result may use the
memory of the batch. Fix the code below.

>>> label = torch.tensor([3, 1]).share_memory_()  # as if it came from a worker
>>> batch = {"image": torch.ones(2, 8), "label": label, "path": ["a.jpg", "b.jpg"]}
>>> kept = keep_fields(batch, ["label", "path"])
>>> kept
{'label': tensor([3, 1]), 'path': ['a.jpg', 'b.jpg']}
>>> kept["label"].is_shared()
False

Also checked:
- A field is a tensor, a string, or a list or a dict of more fields. Keep that structure. One list
  may hold fields of different kinds.
- Copy a tensor even if it is not in shared memory. No copy may be in shared memory.
- Allocate no more bytes than the sum of .nbytes of the tensors that you return.

You can assume: every name is a key of batch. No tensor requires grad.
"""

import copy
from typing import Any

import torch

from stridewise.course import also_right, mistake


def keep_fields(batch: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """clone() copies only the elements of a tensor, and the copy is in ordinary memory.

    The inner function calls itself, so it finds a tensor at any depth. A real batch may hold other
    things too, such as a tuple. deepcopy also copies the tensors inside those.
    """

    def copied(field: Any) -> Any:
        if isinstance(field, torch.Tensor):
            return field.clone()
        if isinstance(field, list):
            return [copied(item) for item in field]
        if isinstance(field, dict):
            return {key: copied(item) for key, item in field.items()}
        return copy.deepcopy(field)

    return {name: copied(batch[name]) for name in names}


@also_right
def replace_in_a_loop(batch: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """This copies each list and dict first. Then it replaces the tensors in those copies."""
    kept = {name: batch[name] for name in names}
    unfinished = [kept]
    while unfinished:
        container = unfinished.pop()
        for key in list(container) if isinstance(container, dict) else range(len(container)):
            field = container[key]
            if isinstance(field, torch.Tensor):
                container[key] = torch.empty(field.shape, dtype=field.dtype).copy_(field)
            elif isinstance(field, list | dict):
                container[key] = copy.copy(field)
                unfinished.append(container[key])
            else:
                container[key] = copy.deepcopy(field)
    return kept


@mistake(caught_by="test_a_tensor_field_is_copied", starter=True)
def moves_to_the_cpu(batch: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Shared memory is CPU memory, so cpu() copies nothing. detach() never copies."""
    kept = {}
    for name in names:
        field = batch[name]
        kept[name] = field.detach().cpu() if isinstance(field, torch.Tensor) else field
    return kept


@mistake(caught_by="test_inner_tensors_are_copied")
def only_the_top_level(batch: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """copy.copy makes a new list or dict, but that list or dict holds the same tensors."""
    return {
        name: batch[name].clone() if torch.is_tensor(batch[name]) else copy.copy(batch[name])
        for name in names
    }


@mistake(caught_by="test_other_fields_are_not_copied")
def copies_the_whole_batch(batch: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """This also copies the images, and then throws that copy away."""
    copied = copy.deepcopy(batch)
    return {name: copied[name] for name in names}


@mistake(caught_by="test_a_slice_is_copied_without_its_storage")
def deep_copies_each_field(batch: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """The copies are not in shared memory. But deepcopy copies the whole storage of a slice."""
    return {name: copy.deepcopy(batch[name]) for name in names}


@mistake(caught_by="test_inner_tensors_are_copied")
def looks_at_the_first_item(batch: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """A list that starts with a string may still hold a tensor."""

    def copied(field: Any) -> Any:
        if isinstance(field, dict):
            return {key: copied(item) for key, item in field.items()}
        if isinstance(field, list) and field and not isinstance(field[0], str):
            return [copied(item) for item in field]
        return field.clone() if isinstance(field, torch.Tensor) else field

    return {name: copied(batch[name]) for name in names}
