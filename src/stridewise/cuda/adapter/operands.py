"""An operator's arguments, sorted by where they are."""

from typing import Any

from torch import Tensor

from stridewise.cuda.adapter.memory import Memory, View
from stridewise.cuda.adapter.operators import Traits
from stridewise.cuda.machine import Touch
from stridewise.profiling.storages import as_ours
from stridewise.profiling.watching import Args, Kwargs

Changed = list[tuple[Tensor, View]]


class Operands:
    __slots__ = (
        "_find",
        "args",
        "filled",
        "has_device",
        "kwargs",
        "on_host",
        "pinned",
        "touches",
        "written",
    )

    def __init__(self, memory: Memory, traits: Traits, args: Args, kwargs: Kwargs) -> None:
        self._find, self.has_device = memory.find, False
        self.on_host: list[tuple[Tensor, bool]] = []
        self.written: Changed = []  # on the device
        self.touches: list[Touch] = []
        self.pinned: list[Touch] = []
        self.filled: tuple[Tensor, ...] = ()  # read before any operator has written them
        keys = traits.written_by(args)
        self.args = [self._sorted(it, position in keys) for position, it in enumerate(args)]
        self.kwargs = kwargs and {
            name: self._sorted(it, name in keys) for name, it in kwargs.items()
        }

    def _sorted(self, value: Any, is_write: bool) -> Any:
        if isinstance(value, Tensor):
            buffer = self._find(value)
            if buffer is not None and buffer.on_device:
                self.has_device, view = True, buffer.view(value)
                if buffer.is_blank:
                    buffer.is_blank = False
                    if not is_write:
                        self.filled += (value,)
                if is_write:
                    self.written.append((value, view))
                self.touches.append((buffer.allocation, view.region, is_write))
                return view
            self.on_host.append((value, is_write))
            if buffer is not None:
                self.pinned += buffer.touch(value, is_write)
        elif isinstance(value, list | tuple):
            return [self._sorted(it, is_write) for it in value]
        return value

    def freeze_host_values(self) -> None:
        """A number on the host is passed by value, at the launch."""

        def frozen(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(frozen, value))
            return as_ours(value.clone()) if isinstance(value, Tensor) else value

        self.args = frozen(self.args)
        self.kwargs = {name: frozen(it) for name, it in self.kwargs.items()}
