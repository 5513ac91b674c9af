"""Write a checkpoint in the background, with the values that it had at the time of the call.

Training continues while the file is written, and training changes `state` in place. Give the work
of writing the file to `executor.submit`, and return the future that `submit` returns. When that
work has finished, torch.load(path, map_location="cpu") must give `state` as it was at your call.

>>> import tempfile
>>> from concurrent.futures import ThreadPoolExecutor
>>> folder = tempfile.TemporaryDirectory()
>>> path = f"{folder.name}/run.pt"
>>> state = {"weight": torch.zeros(2, device="cuda")}
>>> with ThreadPoolExecutor(1) as executor:
...     future = save_in_background(state, path, executor)
...     _ = state["weight"].add_(1)
>>> torch.load(path, map_location="cpu")
{'weight': tensor([0., 0.])}
>>> folder.cleanup()

Also checked:
- `state` is a dict. It holds tensors, numbers, strings, None, and more dicts, lists and tuples. A
  tuple stays a tuple. An OrderedDict, such as a state dict, may become a plain dict.
- Some tensors are on the GPU, and some are on the CPU. A tensor may be empty. Training also
  changes the dicts and lists.
- Only the submitted work writes the file. Do not wait for that work. Your call may already turn
  `state` into bytes in CPU memory. The next call may come before that work has started.
- The budget for extra GPU memory is the size of the largest tensor.
- Tied weights (entries with the same cells, shape and strides) still share memory in the file.

You can assume: no tensor requires grad.
"""

import copy
import io
import tempfile
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

import torch

from stridewise.course import also_right, mistake


def save_safely(state: Any, path: str) -> None:
    """Use this in place of torch.save. If the writing fails, the old file is still complete."""
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as scratch:
        torch.save(state, unfinished := Path(scratch, "unfinished.pt"))
        unfinished.replace(path)


def save_in_background(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """The snapshot is made before submit, on the CPU, and it has its own dicts and lists.

    `copies` remembers each tensor that was copied, so tied entries get the same copy. It is an
    argument because an inner function that calls itself is in a reference cycle. A variable that
    such a function captures stays alive until the garbage collector runs.
    """

    def snapshot(thing: Any, copies: dict[Any, torch.Tensor]) -> Any:
        if isinstance(thing, torch.Tensor):
            layout = (thing.storage_offset(), thing.dtype, thing.shape, thing.stride())
            cells = (thing.untyped_storage(), layout)
            if cells not in copies:
                copies[cells] = thing.detach().to("cpu", copy=True)
            return copies[cells]
        if isinstance(thing, dict):
            copied = copy.copy(thing)  # keeps the type, such as the Counter of a scheduler
            for key, value in thing.items():
                copied[key] = snapshot(value, copies)
            return copied
        if isinstance(thing, list | tuple):
            return type(thing)(snapshot(item, copies) for item in thing)
        return copy.deepcopy(thing)

    return executor.submit(save_safely, snapshot(state, {}), path)


@also_right
def save_to_memory_first(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """torch.save already handles containers and ties, so the bytes are a complete snapshot.

    Training waits a little longer here, because only the write to the disk is in the background.
    """
    file = io.BytesIO()
    torch.save(state, file)

    def write() -> None:
        with tempfile.TemporaryDirectory(dir=Path(path).parent) as scratch:
            unfinished = Path(scratch, "unfinished.pt")
            unfinished.write_bytes(file.getbuffer())
            unfinished.replace(path)

    return executor.submit(write)


@also_right
def load_it_back_on_the_cpu(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """Saving and loading makes a snapshot on the CPU. For a moment, it needs two copies there."""
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    snapshot = torch.load(file, map_location="cpu", weights_only=False)  # we wrote these bytes
    return executor.submit(save_safely, snapshot, path)


@mistake(caught_by="test_the_gpu_tensors_are_from_the_call")
def copy_in_the_background(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """The copy is part of the submitted work, so training may change the tensors first."""
    return executor.submit(lambda: torch.save(copy.deepcopy(state), path))


@mistake(caught_by="test_it_fits_on_the_gpu")
def copy_on_the_gpu(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """The file is right, but deepcopy puts the copy of a GPU tensor on the GPU."""
    return executor.submit(torch.save, copy.deepcopy(state), path)


@mistake(caught_by="test_the_cpu_tensors_are_from_the_call")
def move_to_the_cpu(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """cpu() does not copy a tensor that is already on the CPU, such as Adam's count of steps."""

    def snapshot(thing: Any) -> Any:
        if isinstance(thing, dict):
            return {key: snapshot(value) for key, value in thing.items()}
        return thing.cpu() if isinstance(thing, torch.Tensor) else copy.deepcopy(thing)

    return executor.submit(torch.save, snapshot(state), path)


@mistake(caught_by="test_the_lists_and_dicts_are_from_the_call")
def keep_the_lists(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """The snapshot holds the same list objects as the state, and training appends to them."""

    def snapshot(thing: Any) -> Any:
        if isinstance(thing, dict):
            return {key: snapshot(value) for key, value in thing.items()}
        return thing.to("cpu", copy=True) if isinstance(thing, torch.Tensor) else thing

    return executor.submit(torch.save, snapshot(state), path)


@mistake(caught_by="test_a_tied_weight_is_saved_once")
def copy_each_entry(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """A tied weight is copied once for each of its names, so the file holds it twice."""

    def snapshot(thing: Any) -> Any:
        if isinstance(thing, dict):
            return {key: snapshot(value) for key, value in thing.items()}
        if isinstance(thing, list | tuple):
            return type(thing)(snapshot(item) for item in thing)
        return thing.to("cpu", copy=True) if isinstance(thing, torch.Tensor) else thing

    return executor.submit(torch.save, snapshot(state), path)


@mistake(caught_by="test_the_file_is_written_in_the_background")
def wait_for_the_file(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """The file is right, but training stops until the file is written."""
    future = executor.submit(torch.save, state, path)
    future.result()
    return future


@mistake(caught_by="test_the_lists_and_dicts_are_from_the_call")
def keep_the_tuples(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """A tuple cannot change, but a list or a tensor inside the tuple can."""

    def snapshot(thing: Any) -> Any:
        if isinstance(thing, dict):
            return {key: snapshot(value) for key, value in thing.items()}
        if isinstance(thing, list):
            return [snapshot(item) for item in thing]
        return thing.to("cpu", copy=True) if isinstance(thing, torch.Tensor) else thing

    return executor.submit(torch.save, snapshot(state), path)


@mistake(caught_by="test_an_empty_tensor_keeps_its_dtype")
def find_ties_by_address(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """Every empty tensor has the address 0, so an int64 tensor gets the copy of a float32 one."""
    copies = {}

    def snapshot(thing: Any) -> Any:
        if isinstance(thing, torch.Tensor):
            cells = (thing.data_ptr(), thing.shape, thing.stride())
            if cells not in copies:
                copies[cells] = thing.to("cpu", copy=True)
            return copies[cells]
        if isinstance(thing, dict):
            return {key: snapshot(value) for key, value in thing.items()}
        if isinstance(thing, list | tuple):
            return type(thing)(snapshot(item) for item in thing)
        return thing

    return executor.submit(save_safely, snapshot(state), path)


@mistake(caught_by="test_each_call_has_its_own_snapshot")
def reuse_the_copies(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """The second call overwrites the snapshot of the first call, which is not yet in its file."""
    copies = vars(executor).setdefault("copies", {})

    def snapshot(thing: Any) -> Any:
        if isinstance(thing, torch.Tensor):
            cells = (thing.data_ptr(), thing.dtype, thing.shape, thing.stride())
            if cells not in copies:
                copies[cells] = torch.empty_like(thing, device="cpu")
            return copies[cells].copy_(thing)
        if isinstance(thing, dict):
            return {key: snapshot(value) for key, value in thing.items()}
        if isinstance(thing, list | tuple):
            return type(thing)(snapshot(item) for item in thing)
        return thing

    return executor.submit(save_safely, snapshot(state), path)


@mistake(caught_by="test_the_old_file_stays_until_the_work_runs")
def remove_the_old_file(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    """If the process stops before the submitted work runs, there is no checkpoint at all."""
    file = io.BytesIO()
    torch.save(state, file)
    Path(path).unlink(missing_ok=True)
    return executor.submit(Path(path).write_bytes, file.getbuffer())
