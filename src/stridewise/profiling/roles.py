"""Which tensors are parameters, gradients and optimizer state, and of which module."""

from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from stridewise._text.frames import running_frames
from stridewise.memory.weak_tensors import WeakTensors
from stridewise.profiling.inventory import Entry, Inventory
from stridewise.profiling.module_names import ModuleNames
from stridewise.profiling.watching import tensors_in
from stridewise.trace.usage import Kind


def is_gathered(old: Entry, nbytes: int) -> bool:
    """FSDP frees gathered weights by resizing their storage to nothing, and later grows it."""
    # No name holds the generator: it refers to this frame, and a cycle would keep tensors alive.
    return 0 in (old.storage_bytes, nbytes) and any(
        str(frame.f_globals.get("__name__")).startswith("torch.distributed.fsdp")
        for frame in running_frames()
    )


class Roles:
    """Call its methods with function modes off. It keeps no tensor alive."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._names = inventory, ModuleNames()
        self._parameters: WeakTensors[str] = WeakTensors()  # with the name of the module

    def add_parameter(self, parameter: Tensor, module: str = "") -> None:
        module = module or self._parameters.get(parameter, "")
        self._parameters[parameter] = module
        self._inventory.label(parameter, Kind.PARAMETERS, module)

    def known_name(self, module: Module) -> str:
        return self._names.get(module) or ""

    def learn(self, module: Module, caller: str) -> None:
        """`caller` is the module that is running, in case this one is not registered in it."""
        if self._names.get(module) is None:
            name = ".".join(filter(None, (caller, type(module).__name__)))
            for part, path in reversed(list(self._names.learn(module, name))):
                for parameter in part.parameters(recurse=False):
                    self.add_parameter(parameter, path)

    def label_parameters(self) -> None:
        """Again and again, because `to()` gives a parameter a new storage with no warning."""
        label = self._inventory.label
        self._inventory.catch_up()
        for parameter, module in self._parameters.items():
            label(parameter, Kind.PARAMETERS, module)
            if parameter.is_leaf and parameter.grad is not None:
                label(parameter.grad, Kind.GRADIENTS, module)

    def label_optimizer(self, optimizer: Optimizer) -> None:
        label = self._inventory.label
        self._inventory.catch_up()
        groups: Any = getattr(optimizer, "param_groups", ())  # it may be half built
        for parameter in (it for group in groups for it in group["params"]):
            self.add_parameter(parameter)
            module = self._parameters.get(parameter, "")
            if parameter.grad is not None:
                label(parameter.grad, Kind.GRADIENTS, module)
            for tensor in tensors_in(list(optimizer.state.get(parameter, {}).values())):
                label(tensor, Kind.OPTIMIZER_STATE, module)
