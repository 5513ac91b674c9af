"""The pieces that patches are made of."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

from stridewise._torch.lookup import look_up
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.refusals import refusal

Patch = tuple[Any, str, Any]  # owner, attribute, replacement


def setting(dotted: str, replacement: Any) -> Patch:
    """The attribute need not exist: a CPU build of torch lacks many."""
    owner, _, name = dotted.rpartition(".")
    return look_up(owner), name, replacement


def around(dotted: str) -> Callable[[Callable[..., Any]], Patch]:
    """Makes a patch from a function that takes the original as its first argument."""
    original = look_up(dotted)

    def patch(replacement: Callable[..., Any]) -> Patch:
        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not (gpu := active.in_progress()):  # a module imported meanwhile may have kept this
                return original(*args, **kwargs)
            outer, active.of_thread.device = active.of_thread.device, gpu
            try:
                return replacement(original, *args, **kwargs)
            finally:
                active.of_thread.device = outer

        return setting(dotted, wrapper)

    return patch


def instead(dotted: str, stand_in: Callable[..., Any]) -> Patch:
    return around(dotted)(lambda _, *args, **kwargs: stand_in(*args, **kwargs))


def refuser(what: str, *advice: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise refusal(what, *advice)

    return refuse


def type_like(
    original: type, make: Callable[..., Any], is_instance: Callable[[Any], bool] | None = None
) -> type:
    """Calling it calls `make`. It still serves in `isinstance`, and as a base class."""

    class StandIn(type):
        def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
            if not bases:
                return super().__new__(cls, name, bases, members)
            real = tuple(original if isinstance(it, StandIn) else it for it in bases)
            return type(original)(name, real, members)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return (make if active.in_progress() else original)(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original) or bool(is_instance and is_instance(instance))

        def __subclasscheck__(cls, kind: type) -> bool:
            return issubclass(kind, original)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is original

        def __hash__(cls) -> int:
            return hash(original)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

    stand_in: type = StandIn(original.__name__, (), {"__module__": original.__module__})
    return stand_in
