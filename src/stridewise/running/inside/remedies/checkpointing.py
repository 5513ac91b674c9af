"""Checkpoints a model's repeated blocks. The lines that the report shows are the lines that run."""

import math
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

from torch import nn

from stridewise._torch.engine import is_in_backward
from stridewise.running.inside.remedies.training import Framework, Offers, Training, is_trained
from stridewise.running.remedies import Remedy

# A library's own switch also knows what to do with a KV cache. Each has the attribute that must be
# true, and the call.
_SWITCHES = (
    ("supports_gradient_checkpointing", "activation_checkpointing_enable()"),
    (
        "supports_gradient_checkpointing",
        'gradient_checkpointing_enable({"use_reentrant": False})',
    ),
    ("_supports_gradient_checkpointing", "enable_gradient_checkpointing()"),
)
_EACH_BLOCK = """\
from functools import partial
from torch.utils.checkpoint import checkpoint
for block in {blocks}:
    block.forward = partial(checkpoint, block.forward, use_reentrant=False)"""
_SEGMENTS = """\
from functools import partial
from torch.utils.checkpoint import checkpoint_sequential
{layers}.forward = partial(checkpoint_sequential, {layers}, {segments}, use_reentrant=False)"""
_TRAIN = "model.train()  # checkpointing needs training mode, which also switches dropout on"
_FEWEST_LAYERS = 4  # of a Sequential that has no blocks
_LISTS = (nn.Sequential, nn.ModuleList)

Found = tuple[str, list[nn.Module]]  # code, and the modules that it is about


class Checkpointing:
    def __init__(self, training: Training) -> None:
        self._training = training
        self._lines: dict[str, str] = {}  # by the model's class
        self._seen: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._owners: dict[int, str] = {}  # the model's class, by the id of each part of a block
        training.on_forward.append(self._before_forward)
        training.on_any_module.append(self._notice)

    def offers(self) -> Offers:
        parts = [
            f"# After you create the model. Here, `model` is your {name}.\n{lines}"
            for name, lines in self._lines.items()
        ]
        if parts:
            yield Remedy.CHECKPOINTING, "\n".join(parts)

    def _notice(self, module: nn.Module) -> None:
        """Only a checkpoint calls a module in backward. So that model has checkpoints already."""
        if is_in_backward() and id(module) in self._owners:
            self._lines.pop(self._owners[id(module)], None)

    def _before_forward(self, model: nn.Module, called: nn.Module, _: ExitStack) -> None:
        if model in self._seen or not is_trained(called):
            return
        self._seen.add(model)
        lines, blocks = self._switch(model) or _by_hand(model)
        if lines:
            self._lines[name := type(model).__name__] = lines
            parts = (id(part) for block in blocks for part in block.modules())
            self._owners.update(dict.fromkeys(parts, name))
            if Remedy.CHECKPOINTING in self._training.chosen:
                exec(lines, {"model": model, "__name__": __name__})

    def _switch(self, model: nn.Module) -> Found | None:
        for path, module in model.named_modules():
            for is_supported, call in _SWITCHES:
                if getattr(module, is_supported, False) and hasattr(module, call.split("(")[0]):
                    lines = [f"{_expression('model', path)}.{call}"]
                    if (
                        not module.training
                        and self._training.framework is not Framework.TRANSFORMERS
                    ):
                        lines.append(_TRAIN)
                    return "\n".join(lines), [module]
        return None


def _by_hand(model: nn.Module) -> Found:
    if groups := list(_repeats("model", model)):
        names = [name for name, _ in groups]
        is_one_list = len(names) == 1 and names[0].startswith("*")
        blocks = names[0][1:] if is_one_list else f"[{', '.join(names)}]"
        return _EACH_BLOCK.format(blocks=blocks), [one for _, group in groups for one in group]
    for path, layers in model.named_modules():
        if type(layers) is nn.Sequential and len(layers) >= _FEWEST_LAYERS:
            segments = round(math.sqrt(len(layers)))
            return _SEGMENTS.format(layers=_expression("model", path), segments=segments), [layers]
    return "", []


def _repeats(name: str, module: nn.Module) -> Iterator[Found]:
    """The outermost modules that have parts, and a sibling of the same class.

    The code of each result is an item of a list, such as `*model.layers` or `model.first`.
    """
    children, by_class = dict(module.named_children()), defaultdict(list)
    for key, child in children.items():
        if _can_be_a_block(child):
            by_class[type(child)].append(key)
    blocks = [key for key, child in children.items() if len(by_class[type(child)]) > 1]
    blocks = [key for key in blocks if key in by_class[type(children[key])]]
    places = [place for place, key in enumerate(children) if key in blocks]
    is_a_list = isinstance(module, _LISTS) and len(module) == len(children)
    if blocks and is_a_list and places[-1] - places[0] + 1 == len(places):
        part = "" if len(places) == len(children) else f"[{places[0]}:{places[-1] + 1}]"
        # A slice of a subclass would call that class with arguments that it does not take.
        whole = name if not part or type(module) in _LISTS else f"list({name})"
        yield f"*{whole}{part}", [children[key] for key in blocks]
    else:
        yield from ((_expression(name, key), [children[key]]) for key in blocks)
    for key, child in children.items():
        if key not in blocks:
            yield from _repeats(_expression(name, key), child)


def _can_be_a_block(module: nn.Module) -> bool:
    """A stage of a ResNet is a list of blocks, and no block itself."""
    if isinstance(module, nn.ModuleList | nn.ModuleDict) or not list(module.children()):
        return False
    return not (isinstance(module, nn.Sequential) and any(_repeats("", module)))


def _expression(root: str, path: str) -> str:
    """`get_submodule` finds a numbered part in any kind of module."""
    if all(map(str.isidentifier, path.split("."))):
        return f"{root}.{path}"
    return f'{root}.get_submodule("{path}")' if path else root
