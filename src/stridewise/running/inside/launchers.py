"""Runs a launcher's first worker in this process, where the simulator is."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.patches.making import refuser
from stridewise.cuda.adapter.patches.wrapping import wrapping
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.world import environment_of

Run = Callable[..., None]  # `script.run`, with its compiler

_ACCELERATE = "accelerate.commands.launch"
_NOT_SIMULATED = {
    "deepspeed_launcher": "DeepSpeed",
    "tpu_launcher": "TPUs",
    "tpu_pod_launcher": "TPUs",
    "sagemaker_launcher": "a job on SageMaker",
}


@contextmanager
def in_this_process(run: Run, ranks: int | None) -> Iterator[None]:
    """`ranks` takes the place of the launcher's own number of processes."""
    wrappers: dict[str, Callable[..., Any]] = {
        "torch.distributed.launcher.api.launch_agent": partial(_torchrun, run, ranks),
        f"{_ACCELERATE}.simple_launcher": partial(_accelerate, run, ranks),
        **{f"{_ACCELERATE}.{name}": refuser(what) for name, what in _NOT_SIMULATED.items()},
    }
    with wrapping(wrappers):
        yield


def _become_one_of(size: int) -> None:
    active.require().machine.world.size = size
    os.environ |= environment_of(size)


def _torchrun(
    run: Run,
    ranks: int | None,
    _: Any,
    config: Any,
    entrypoint: Any,
    args: Any,
    *__: Any,
    **___: Any,
) -> Any:
    _become_one_of(ranks or config.max_nodes * config.nproc_per_node)
    if not isinstance(entrypoint, str):
        return {0: entrypoint(*args)}
    _run_command(run, [entrypoint, *(str(word).replace("${local_rank}", "0") for word in args)])
    return {0: None}


def _accelerate(run: Run, ranks: int | None, _: Any, options: Any) -> None:
    """It comes here, and not to torchrun, if it sees only one GPU."""
    command, variables = sys.modules[_ACCELERATE].prepare_simple_launcher_cmd_env(options)
    os.environ |= variables
    if (size := ranks or max(options.num_processes or 1, options.num_machines or 1)) > 1:
        _become_one_of(size)
    _run_command(run, command)


def _run_command(run: Run, command: Sequence[str]) -> None:
    if command[0] != sys.executable:
        raise refusal(f"the program {command[0]} under a launcher", "Give it a Python script.")
    words = command[2:] if command[1] == "-u" else command[1:]
    is_module = words[0] == "-m"
    program, *arguments = words[1:] if is_module else words
    run(program, arguments, is_module=is_module)
