"""Count the bytes that a block of layers saves for backward.

You want to find the block of your model that needs the most memory for activations. Run block(x)
once. Return, as an int, the total bytes of the storages that autograd saves. Leave out the storages
that existed before the call: those of x, and of the block's parameters and buffers.

>>> from torch.nn import Linear, ReLU, Sequential
>>> block = Sequential(Linear(10, 25), ReLU(), Linear(25, 10))
>>> activation_bytes(block, torch.ones(4, 10))  # only the 4 x 25 output of ReLU
400

Also checked:
- A storage counts once, even if several operations save it.
- A saved tensor may be a view of a larger tensor. Its whole storage counts.
- The block may be on the meta device, where a storage has a size, but no memory and no address.
- x may or may not require grad. If earlier layers computed x, what they saved does not count.

You can assume: autograd is on. The block uses only PyTorch's own operations, and its forward does
not change the block or x.
"""

import torch
from torch.autograd.graph import saved_tensors_hooks

from stridewise.course import also_right, mistake


def activation_bytes(block: torch.nn.Module, x: torch.Tensor) -> int:
    """Tensors that use the same storage return the same storage object. So a set counts each
    storage once, and a transposed weight is recognised as the storage of a parameter.
    """
    saved = set()

    def record(tensor: torch.Tensor) -> torch.Tensor:
        saved.add(tensor.untyped_storage())
        return tensor.detach()

    with saved_tensors_hooks(record, lambda tensor: tensor):
        block(x)
    older = {t.untyped_storage() for t in [x, *block.parameters(), *block.buffers()]}
    return sum(storage.nbytes() for storage in saved - older)


@also_right
def walk_the_graph(block: torch.nn.Module, x: torch.Tensor) -> int:
    """This needs no hook. It visits each node of the graph, and reads the attributes whose names
    start with _saved_. PyTorch does not promise those names.
    """
    outputs, waiting = [block(x)], []
    for output in outputs:
        if isinstance(output, tuple | list):  # as from an LSTM
            outputs.extend(output)
        elif torch.is_tensor(output):
            waiting.append(output.grad_fn)
    saved, seen = set(), {x.grad_fn}
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
        values = [getattr(node, name) for name in dir(node) if name.startswith("_saved_")]
        values += [item for value in values if isinstance(value, tuple) for item in value]
        saved |= {value.untyped_storage() for value in values if torch.is_tensor(value)}
    older = {t.untyped_storage() for t in [x, *block.parameters(), *block.buffers()]}
    return sum(storage.nbytes() for storage in saved - older)


@mistake(caught_by="test_only_saved_tensors_count")
def size_of_the_output(block: torch.nn.Module, x: torch.Tensor) -> int:
    """The output of a block is not what the block saves. The output may not be saved at all."""
    return block(x).nbytes


@mistake(caught_by="test_a_storage_counts_once")
def counts_each_save(block: torch.nn.Module, x: torch.Tensor) -> int:
    """ReLU saves its output, and the next Linear saves the same storage as its input."""
    saved = []

    def record(tensor: torch.Tensor) -> torch.Tensor:
        saved.append(tensor.untyped_storage())
        return tensor.detach()

    with saved_tensors_hooks(record, lambda tensor: tensor):
        block(x)
    older = {t.untyped_storage() for t in [x, *block.parameters(), *block.buffers()]}
    return sum(storage.nbytes() for storage in saved if storage not in older)


@mistake(caught_by="test_older_storages_do_not_count")
def looks_for_parameters(block: torch.nn.Module, x: torch.Tensor) -> int:
    """Linear saves a transposed view of its weight. That view is not a Parameter object."""
    saved = set()

    def record(tensor: torch.Tensor) -> torch.Tensor:
        if tensor is not x and not isinstance(tensor, torch.nn.Parameter):
            saved.add(tensor.untyped_storage())
        return tensor.detach()

    with saved_tensors_hooks(record, lambda tensor: tensor):
        block(x)
    return sum(storage.nbytes() for storage in saved)


@mistake(caught_by="test_older_storages_do_not_count")
def forgets_buffers(block: torch.nn.Module, x: torch.Tensor) -> int:
    """An operation can save a buffer, such as a mask. That buffer existed before the call."""
    saved = set()

    def record(tensor: torch.Tensor) -> torch.Tensor:
        saved.add(tensor.untyped_storage())
        return tensor.detach()

    with saved_tensors_hooks(record, lambda tensor: tensor):
        block(x)
    older = {t.untyped_storage() for t in [x, *block.parameters()]}
    return sum(storage.nbytes() for storage in saved - older)


@mistake(caught_by="test_a_view_costs_its_whole_storage")
def size_of_the_view(block: torch.nn.Module, x: torch.Tensor) -> int:
    """A saved view keeps its whole storage alive, and tensor.nbytes counts only the view."""
    saved = {}

    def record(tensor: torch.Tensor) -> torch.Tensor:
        saved[tensor.untyped_storage()] = tensor.nbytes
        return tensor.detach()

    with saved_tensors_hooks(record, lambda tensor: tensor):
        block(x)
    older = {t.untyped_storage() for t in [x, *block.parameters(), *block.buffers()]}
    return sum(nbytes for storage, nbytes in saved.items() if storage not in older)


@mistake(caught_by="test_the_meta_device")
def by_address(block: torch.nn.Module, x: torch.Tensor) -> int:
    """On the meta device, every storage has the address 0. So all storages seem to be the same."""
    saved = []

    def record(tensor: torch.Tensor) -> torch.Tensor:
        saved.append(tensor.untyped_storage())
        return tensor.detach()

    with saved_tensors_hooks(record, lambda tensor: tensor):
        block(x)
    older = {t.untyped_storage().data_ptr() for t in [x, *block.parameters(), *block.buffers()]}
    return sum({it.data_ptr(): it.nbytes() for it in saved if it.data_ptr() not in older}.values())


@mistake(caught_by="test_older_storages_do_not_count")
def from_the_state_dict(block: torch.nn.Module, x: torch.Tensor) -> int:
    """state_dict() leaves out a buffer that has persistent=False, so that buffer is counted."""
    saved = set()

    def record(tensor: torch.Tensor) -> torch.Tensor:
        saved.add(tensor.untyped_storage())
        return tensor.detach()

    with saved_tensors_hooks(record, lambda tensor: tensor):
        block(x)
    older = {t.untyped_storage() for t in [x, *block.state_dict().values()]}
    return sum(storage.nbytes() for storage in saved - older)


@mistake(caught_by="test_indices_and_masks_count")
def only_with_gradients(block: torch.nn.Module, x: torch.Tensor) -> int:
    """Autograd also saves tensors that do not require grad, such as indices and masks."""
    saved = set()

    def record(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.requires_grad:
            saved.add(tensor.untyped_storage())
        return tensor.detach()

    with saved_tensors_hooks(record, lambda tensor: tensor):
        block(x)
    older = {t.untyped_storage() for t in [x, *block.parameters(), *block.buffers()]}
    return sum(storage.nbytes() for storage in saved - older)
