"""Runs a launcher's one worker in this process, where the simulator is. It refuses more workers."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.patches.making import refuser
from stridewise.cuda.adapter.patches.wrapping import wrapping
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.guesses import Assumption

Run = Callable[..., None]  # `script.run`, with its compiler

_ACCELERATE = "accelerate.commands.launch"
_NOT_SIMULATED = {
    "deepspeed_launcher": "DeepSpeed",
    "tpu_launcher": "TPUs",
    "tpu_pod_launcher": "TPUs",
    "sagemaker_launcher": "a job on SageMaker",
}
_PARENT = Assumption(
    "The script used the GPU before it started its worker. On a real GPU, each of the two "
    "processes then has a CUDA context of its own. Only one context is counted."
)
_RANKS = ("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "TORCHELASTIC_RESTART_COUNT")
_SIZES = ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE")


@contextmanager
def in_this_process(run: Run) -> Iterator[None]:
    wrappers: dict[str, Callable[..., Any]] = {
        "torch.multiprocessing.spawn.start_processes": _spawn,
        "torch.distributed.launcher.api.launch_agent": partial(_torchrun, run),
        f"{_ACCELERATE}.simple_launcher": partial(_accelerate, run),
        **{f"{_ACCELERATE}.{name}": refuser(what) for name, what in _NOT_SIMULATED.items()},
    }
    with wrapping(wrappers):
        yield


def require_one(processes: int, launcher: str, option: str) -> None:
    if processes > 1:
        raise refusal(
            f"{launcher} with {processes} processes",
            f"Give it {option}. The answer is then for a job that has only one GPU.",
        )


def _spawn(
    _: Any, fn: Any, args: Any = (), nprocs: int = 1, join: bool = True, *__: Any, **___: Any
) -> Any:
    require_one(nprocs, "torch.multiprocessing.spawn", "nprocs=1")
    if (gpu := active.require()).machine.timeline.operations:
        gpu.note(_PARENT)
    try:
        for rank in range(nprocs):
            fn(rank, *args)
    except SystemExit as error:  # it ends only the worker
        if error.code not in (None, 0):
            raise
    finished = SimpleNamespace(processes=[], join=lambda *_, **__: True, pids=list)
    return None if join else finished


def _torchrun(
    run: Run, _: Any, config: Any, entrypoint: Any, args: Any, *__: Any, **___: Any
) -> Any:
    require_one(config.max_nodes * config.nproc_per_node, "torchrun", "--nproc_per_node 1")
    os.environ |= dict.fromkeys(_RANKS, "0") | dict.fromkeys(_SIZES, "1")
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    os.environ["TORCHELASTIC_RUN_ID"] = config.run_id or "none"
    if not isinstance(entrypoint, str):
        return {0: entrypoint(*args)}
    _run_command(run, [entrypoint, *(str(word).replace("${local_rank}", "0") for word in args)])
    return {0: None}


def _accelerate(run: Run, _: Any, options: Any) -> None:
    processes = max(options.num_processes or 1, options.num_machines or 1)
    require_one(processes, "accelerate launch", "--num_processes 1")
    command, variables = sys.modules[_ACCELERATE].prepare_simple_launcher_cmd_env(options)
    os.environ |= variables
    _run_command(run, command)


def _run_command(run: Run, command: Sequence[str]) -> None:
    if command[0] != sys.executable:
        raise refusal(f"the program {command[0]} under a launcher", "Give it a Python script.")
    words = command[2:] if command[1] == "-u" else command[1:]
    is_module = words[0] == "-m"
    program, *arguments = words[1:] if is_module else words
    run(program, arguments, is_module=is_module)
