"""What a tensor does not say about itself in public."""

from typing import Any

import torch
from torch.nn.parameter import is_lazy

from stridewise._torch.lookup import needed_by


@needed_by("Reading a version counter")
def version(tensor: torch.Tensor) -> int | None:
    """The count of in-place writes; None for an inference tensor, which keeps no count."""
    return None if is_lazy(tensor) or tensor.is_inference() else tensor._version


@needed_by("Comparing version counters")
def share_version_counter(a: torch.Tensor, b: torch.Tensor) -> bool | None:
    """Bump one counter, see whether the other moves, and put it back."""
    before = version(b)
    if before is None or version(a) is None:
        return None
    with torch.autograd.grad_mode._unsafe_preserve_version_counter(a):
        torch.autograd.graph.increment_version(a)
        return b._version != before


@needed_by("Inspecting this kind of tensor")
def is_copy_on_write(tensor: torch.Tensor) -> bool:
    return bool(torch._C._is_cow_tensor(tensor))  # type: ignore[attr-defined]


@needed_by("Inspecting this kind of tensor")
def borrowed_address(tensor: Any) -> int:
    """Where a copy-on-write tensor's first element is. Any other way to ask forces the copy."""
    if hasattr(tensor, "const_data_ptr"):
        return int(tensor.const_data_ptr())
    start = torch._C._data_address(tensor)  # type: ignore[attr-defined]  # torch 2.11
    return int(start + tensor.storage_offset() * tensor.itemsize)


@needed_by("Inspecting this kind of tensor")
def sparse_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Values and indices of a COO tensor. The public methods refuse one that is not coalesced."""
    return tensor._values(), tensor._indices()


@needed_by("Inspecting this kind of tensor")
def jagged_parts(tensor: Any) -> tuple[torch.Tensor, int]:
    """The values, with no autograd node made for them, and their ragged dimension."""
    return tensor._values, tensor._ragged_idx - 1


@needed_by("Inspecting this kind of tensor")
def mkldnn_block(tensor: torch.Tensor) -> tuple[int, int] | None:
    """The address and size of an mkldnn tensor's buffer; None for any other tensor."""
    if not tensor.is_mkldnn:
        return None
    return torch.ops.mkldnn.data_ptr(tensor), torch.ops.mkldnn._nbytes(tensor)


@needed_by("Inspecting this kind of tensor")
def wrapped_tensors(tensor: Any) -> dict[str, torch.Tensor] | None:
    """What a subclass such as DTensor is made of, by attribute, if it says so."""
    if not hasattr(type(tensor), "__tensor_flatten__"):
        return None
    inner = {name: getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]}
    return {name: part for name, part in inner.items() if isinstance(part, torch.Tensor)}


@needed_by("Moving this kind of tensor")
def with_other_parts(wrapper: Any, parts: dict[str, torch.Tensor]) -> torch.Tensor:
    """A wrapper like this one, in which `parts` replace some of its tensors."""
    names, context = wrapper.__tensor_flatten__()
    inner = {name: getattr(wrapper, name) for name in names} | parts
    rebuilt: torch.Tensor = wrapper.__tensor_unflatten__(
        inner, context, wrapper.shape, wrapper.stride()
    )
    return rebuilt


@needed_by("Counting hooks")
def hook_count(thing: torch.Tensor | torch.nn.Module | torch.optim.Optimizer) -> int:
    if isinstance(thing, torch.Tensor):
        return len(thing._backward_hooks or ()) + len(thing._post_accumulate_grad_hooks or ())
    return sum(len(table) for name, table in vars(thing).items() if name.endswith("_hooks"))


@needed_by("Finding the tensors of a module")
def module_members(module: torch.nn.Module) -> dict[str, Any]:
    """Its parameters, buffers and submodules by name, with those that are None or repeated."""
    return {**module._parameters, **module._buffers, **module._modules}


@needed_by("Finding the tensors of a module")
def member_tables(module: torch.nn.Module) -> list[dict[str, Any]]:
    """The dicts themselves. A module that is half built may lack some."""
    own = vars(module)
    return [own, *(own[name] for name in ("_parameters", "_buffers", "_modules") if name in own)]


def module_attributes(module: torch.nn.Module) -> dict[str, Any]:
    """All else that it holds, apart from its hooks."""
    tables = ("_parameters", "_buffers", "_modules")
    return {
        name: it for name, it in vars(module).items() if name not in tables and "_hooks" not in name
    }


def is_view_of_a_parameter(tensor: torch.Tensor) -> bool:
    """A Parameter itself counts too."""
    return any(isinstance(it, torch.nn.Parameter) for it in (tensor, tensor._base))


@needed_by("Resizing a tensor that has no values")
def move_storage(storage: Any, to: Any) -> torch.UntypedStorage:
    """`storage` takes the address and the size of `to`. The result holds its old bytes."""
    old = torch.UntypedStorage(0, device="cpu")
    storage._swap_data_ptr_(old)  # a swap needs one side to be empty
    storage._swap_data_ptr_(to)
    return old
