"""Notices code with which every rank would use GPU 0, and not a GPU of its own."""

import os
from typing import Any

import torch

from stridewise._text.frames import Author, SourceLine, author_of, own_line, running_frames
from stridewise.cuda.guesses import Assumption
from stridewise.cuda.machine import Machine

_FIRST = "cuda:0"
_EFFECT = (
    "Each rank would then put its tensors and a CUDA context on the GPU of rank 0, which may run "
    "out of memory."
)
_TOO_EARLY = (
    'At {}, the script uses "cuda" before it calls torch.cuda.set_device. Until that call, "cuda" '
    f"means GPU 0 on every rank. {_EFFECT} Call torch.cuda.set_device(local_rank) first."
)
_BY_NUMBER = f'At {{}}, the script names "{_FIRST}" on every rank. {_EFFECT} Use the local rank.'


def note_choice(machine: Machine) -> None:
    world = machine.world
    if world.stray and not world.has_chosen_its_gpu:
        world.stray_bytes = machine.pools.allocator.most_ever_reserved
    world.has_chosen_its_gpu = True


def note_use(machine: Machine, device: Any) -> None:
    """Call it for a job of several ranks, with a device that stands for the GPU."""
    world = machine.world
    if world.stray or os.environ.get("CUDA_VISIBLE_DEVICES") != world.visible_at_first:
        return  # a script that sets this variable gives each rank another GPU 0
    is_bare = not isinstance(device, int) and torch.device(device).index is None
    if is_bare and not world.has_chosen_its_gpu:
        sentence = _TOO_EARLY
    elif _is_written_out(device):
        sentence, world.has_chosen_its_gpu = _BY_NUMBER, True
    else:
        return
    world.stray = SourceLine.at(*own_line())
    machine.note(Assumption(sentence.format(world.stray.place)))


def _is_written_out(device: Any) -> bool:
    """f"cuda:{rank}" gives equal text for our rank, but it is no constant of the user's code."""
    if not isinstance(device, str) or device != _FIRST:
        return False
    users = (frame for frame in running_frames() if author_of(frame) is Author.USER)
    return any(constant is device for frame in users for constant in frame.f_code.co_consts)
