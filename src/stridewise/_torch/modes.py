"""Dispatch modes, function modes and operators."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch

from stridewise._torch.lookup import SIMULATOR, look_up, needed_by


@cache
def _keys() -> Any:
    return look_up("torch._C.DispatchKey")


@cache
def _devices() -> Any:
    return look_up("torch.utils._device")


@cache
@needed_by(SIMULATOR)
def _above_the_kernels() -> Any:
    names = ("PythonTLSSnapshot", "ADInplaceOrView", "AutogradFunctionality")
    keys = torch._C.DispatchKeySet(_keys().Python)
    for name in names:
        keys = keys | torch._C.DispatchKeySet(getattr(_keys(), name))
    return keys


@cache
def _guard(name: str) -> Any:
    return look_up(f"torch._C.{name}")


def functions_off() -> Any:
    return _guard("DisableTorchFunction")()


class modes_off:
    """Operators run as bare kernels: no mode, no autograd and no version counting."""

    __slots__ = ("_functions", "_keys")

    def __enter__(self) -> None:
        self._functions = _guard("DisableTorchFunction")()
        self._keys = _guard("_ExcludeDispatchKeyGuard")(_above_the_kernels())
        self._functions.__enter__()
        self._keys.__enter__()

    def __exit__(self, *error: object) -> None:
        self._keys.__exit__(*error)
        self._functions.__exit__(*error)


def cross_entropy() -> Any:
    """What `F.cross_entropy` calls."""
    return _guard("_nn.cross_entropy_loss")


def parse_to() -> Any:
    """The function that reads the arguments of `Tensor.to`."""
    return _guard("_nn._parse_to")


@needed_by(SIMULATOR)
def entered_once(mode: Any) -> Any:
    """The function mode as a context manager, unless it is already on."""
    return nullcontext() if mode in torch.overrides._get_current_function_mode_stack() else mode


@needed_by(SIMULATOR)
def schema_of(operator: Any) -> Any:
    return operator._schema


@needed_by(SIMULATOR)
def is_composite(operator: Any) -> bool:
    """Whether the operator is only ever made of others."""
    name, has_kernel = operator.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    return (
        torch._C._dispatch_has_kernel(name)
        and has_kernel(name, _keys().CompositeImplicitAutograd)
        and not has_kernel(name, _keys().CPU)
    )


def decompose(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return operator._op_dk(_keys().CompositeImplicitAutograd, *args, **kwargs)


@needed_by(SIMULATOR)
def run_body(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs the C++ that all devices share, or else the CPU's. NotImplemented if there is none."""
    for name in ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CPU"):
        key = getattr(_keys(), name)
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key):
            return operator._op_dk(key, *args, **kwargs)
    return NotImplemented


@needed_by(SIMULATOR)
def has_own_dispatch(tensor: torch.Tensor) -> bool:
    return torch._C._dispatch_keys(tensor).has(_keys().Python)


@needed_by(SIMULATOR)
def with_lazy_signs(view: torch.Tensor, is_conjugated: bool, is_negated: bool) -> torch.Tensor:
    view = view.conj() if is_conjugated else view
    return torch._neg_view(view) if is_negated else view


@needed_by(SIMULATOR)
def format_elements(tensor: torch.Tensor) -> str:
    return str(torch._tensor_str._tensor_str(tensor, len("tensor(")))


@needed_by(SIMULATOR)
def format_tensor(tensor: torch.Tensor, elements: str) -> str:
    return str(torch._tensor_str._str(tensor, tensor_contents=elements))


@needed_by(SIMULATOR)
def default_device_for(function: Any) -> torch.device | None:
    """Where `set_default_device` or `with torch.device(...)` sends this function's result."""
    device: torch.device | None = _devices().CURRENT_DEVICE
    is_sent = device is not None and function in _devices()._device_constructors()
    return device if is_sent else None


@contextmanager
def default_device_restored() -> Iterator[None]:
    before = _devices().CURRENT_DEVICE
    try:
        yield
    finally:
        if before != _devices().CURRENT_DEVICE:
            torch.set_default_device(before)


@contextmanager
def dispatch_mode_on(mode: Any) -> Iterator[None]:
    """For this thread alone. A mode's own `with` also sets flags of the whole process."""
    _guard("_push_on_torch_dispatch_stack")(mode)
    try:
        yield
    finally:
        _guard("_pop_torch_dispatch_stack")(None)


@contextmanager
def only_dispatch_mode() -> Iterator[None]:
    """Only the next mode that is put on sees the operators, even inside `modes_off`."""
    with (
        no_dispatch_modes(),
        _guard("_SetExcludeDispatchKeyGuard")(_keys().Python, False),
    ):
        yield


def no_dispatch_modes() -> Any:
    return look_up("torch.utils._python_dispatch._disable_current_modes")()


def is_fake(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ == "FakeTensor"


def suggested_format(tensor: torch.Tensor) -> Any:
    """The memory format that torch's kernels take this tensor to have."""
    return look_up("torch._prims_common.suggest_memory_format")(tensor)


@contextmanager
def mkldnn_off() -> Iterator[None]:
    """The public switch also sets other flags, and warns about them."""
    was_on, switch = _guard("_get_mkldnn_enabled")(), _guard("_set_mkldnn_enabled")
    switch(False)
    try:
        yield
    finally:
        switch(was_on)


def attention_priorities() -> list[Any]:
    """The order in which torch tries its kernels of attention."""
    return [torch.nn.attention.SDPBackend(number) for number in _guard("_get_sdp_priority_order")()]


def below_autograd() -> Any:
    return _guard("_AutoDispatchBelowAutograd")()


def unpad() -> Any:
    return look_up("torch._pad_packed_sequence")


@needed_by(SIMULATOR)
def unwrapped(tensor: torch.Tensor) -> torch.Tensor | None:
    """What `vmap` or `torch.func.grad` has wrapped; None for any other tensor."""
    functorch = torch._C._functorch
    return (
        functorch.get_unwrapped(tensor) if functorch.is_functorch_wrapped_tensor(tensor) else None
    )


def cuda_autocast_reachable() -> Any:
    """CPU tensors then pass through CUDA's autocast kernels, whenever that autocast is on."""
    return _guard("_IncludeDispatchKeyGuard")(_keys().AutocastCUDA)


def cuda_autocast_off() -> Any:
    return _guard("_ExcludeDispatchKeyGuard")(_guard("DispatchKeySet")(_keys().AutocastCUDA))


def cpu_autocast_off() -> Any:
    return _guard("_ExcludeDispatchKeyGuard")(_guard("DispatchKeySet")(_keys().AutocastCPU))


@cache
def operators_named(names: str) -> frozenset[Any]:
    """A name stands for all the overloads, unless it has a dot. A renamed operator is an error."""
    found = set()
    for name in names.split():
        named = look_up(f"torch.ops.aten.{name}")
        found |= {named} if "." in name else {getattr(named, form) for form in named.overloads()}
    return frozenset(found)


def operator_named(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


@needed_by(SIMULATOR)
def replacing_cuda_autocast(kernels: dict[str, Callable[..., Any]]) -> Callable[[], None]:
    """Returns the function that puts torch's own kernels back."""
    library = torch.library.Library("aten", "IMPL")
    for name, kernel in kernels.items():
        library.impl(name, kernel, "AutocastCUDA", allow_override=True)
    return library._destroy


@needed_by("allocations()")
def function_modes() -> list[Any]:
    return list(torch.overrides._get_current_function_mode_stack())


def dispatch_modes() -> list[Any]:
    stack = look_up("torch.utils._python_dispatch._get_current_dispatch_mode_stack", "profile()")
    return list(stack())
