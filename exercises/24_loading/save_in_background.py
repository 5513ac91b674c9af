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

import tempfile
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

import torch


def save_safely(state: Any, path: str) -> None:
    """Use this in place of torch.save. If the writing fails, the old file is still complete."""
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as scratch:
        torch.save(state, unfinished := Path(scratch, "unfinished.pt"))
        unfinished.replace(path)


def save_in_background(state: dict[str, Any], path: str, executor: Executor) -> Future[Any]:
    raise NotImplementedError
