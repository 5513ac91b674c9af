import tempfile
from collections import OrderedDict
from concurrent.futures import Executor, Future
from pathlib import Path

import torch

from stridewise.checks import SLACK, assert_unchanged, assert_values, fail, for_each, generator
from stridewise.checks.peaks import assert_fits_in
from stridewise.checks.streams import assert_no_race, busy, simulate_cuda

SIMULATED = True

HINTS = [
    'See the section "Saving in the background". The submitted work may start much later. What '
    "must you copy before you call submit, and on which device is there room for the copy?",
    "Write a function that calls itself for each item of a dict, a list or a tuple, and builds a "
    "new container. For a tensor, it returns a copy on the CPU, also for a CPU tensor.",
    "Copy a tensor with to('cpu', copy=True). Keep the copies in a dict whose key is the tensor's "
    "untyped_storage(), storage_offset(), dtype, shape and stride(), so that tied entries get the "
    "same copy.",
]


class Unfinished(Future):
    def result(self, timeout=None):
        if not self.done():
            fail("Your code waits for the result of the future")
        return super().result(timeout)

    exception = result


class LateExecutor(Executor):
    """It starts no thread. The work runs when the check says so, as late as a thread could."""

    def __init__(self):
        self.futures, self._work = [], []

    def submit(self, function, /, *arguments, **options):
        self.futures.append(Unfinished())
        self._work.append(lambda: function(*arguments, **options))
        return self.futures[-1]

    def finish(self):
        for future, work in zip(self.futures, self._work, strict=True):
            future.set_result(work())


def train(thing):
    """Changes every tensor, dict and list in place."""
    if isinstance(thing, torch.Tensor):
        thing.add_(1)
    elif isinstance(thing, dict):
        train(tuple(thing.values()))
        thing["added later"] = 1
    elif isinstance(thing, list | tuple):
        for item in thing:
            train(item)
        if isinstance(thing, list):
            thing.append(1)


def written(save_in_background, state, meanwhile=train):
    executor = LateExecutor()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.pt")
        future = save_in_background(state, str(path), executor)
        if path.exists() and path.stat().st_size:
            fail("The file was written before the submitted work ran")
        if future not in executor.futures:
            fail("The result is not a future that executor.submit returned")
        meanwhile(state)
        executor.finish()
        if not path.exists():
            fail("The submitted work has finished, but there is no file")
        return torch.load(path, map_location="cpu")


def no_training(state):
    pass


def test_the_file_is_written_in_the_background(save_in_background):
    """The submitted work must write the file, and your function must return without waiting for it.

    Call executor.submit(function, *arguments), and return its result. The executor calls the
    function later. Pass the function itself: do not call it yourself.
    """
    with simulate_cuda():
        written(save_in_background, {"weight": torch.zeros(2, device="cuda")}, no_training)


def test_the_copies_have_finished(save_in_background):
    """Your code has a race when the GPU is still busy with the last training step.

    With non_blocking=True, a copy to the CPU returns before the values have arrived. The file must
    not be written before then. A copy without non_blocking=True waits for the values.
    """
    with simulate_cuda() as gpu:
        weight = torch.zeros(2, device="cuda")
        busy()
        written(save_in_background, {"weight": weight.add_(1)}, no_training)
        assert_no_race(gpu)


def test_the_gpu_tensors_are_from_the_call(save_in_background):
    """The file does not hold the values that a GPU tensor had at the time of the call.

    Here training added 1 to the weight before the submitted work started. Copy the tensors before
    you call submit, and not inside the submitted work.
    """
    with simulate_cuda():
        file = written(save_in_background, {"model": {"weight": torch.zeros(2, device="cuda")}})
        assert_values(file["model"]["weight"], torch.zeros(2), "weight")


def test_the_cpu_tensors_are_from_the_call(save_in_background):
    """The GPU tensors are right, but a CPU tensor in the file is from a later step.

    cpu() and to("cpu") return the same object if the tensor is already on the CPU. Adam keeps its
    count of steps in such a tensor. Use an operation that always copies.
    """
    with simulate_cuda():
        file = written(save_in_background, {"optimizer": {"step": torch.tensor(5.0)}})
        assert_values(file["optimizer"]["step"], torch.tensor(5.0), "step")


def test_the_lists_and_dicts_are_from_the_call(save_in_background):
    """The tensors are right, but a list or a dict in the file is not as it was at the call.

    Training also changes lists and dicts. For example, it appends each loss to a list. So the
    snapshot needs its own lists and dicts, at every depth. A tuple must stay a tuple, but it may
    hold a list.
    """

    def state():
        return {"losses": [0.5], "groups": [{"lr": 0.25}], "pair": (1, [2]), "new": [[], {}]}

    with simulate_cuda():
        if (file := written(save_in_background, state())) != state():
            fail(f"The file holds {file}, and should hold {state()}")


def containers():
    yield "a list", {"wrap": lambda x: [x]}
    yield "a tuple", {"wrap": lambda x: (x, "a name")}
    yield "an OrderedDict", {"wrap": lambda x: OrderedDict({0: x})}


@for_each(containers)
def test_every_container_is_searched(save_in_background, wrap):
    """A tensor inside a container is from a later step.

    A tensor can be inside a list, a tuple or a dict. state_dict() returns an OrderedDict, which is
    a subclass of dict. So test with isinstance, and not with type().
    """
    with simulate_cuda():
        for device in ("cuda", "cpu"):
            file = written(save_in_background, {"inner": wrap(torch.zeros(2, device=device))})
            assert_values(file["inner"][0], torch.zeros(2), "the_tensor")


def test_the_state_is_left_alone(save_in_background):
    """The file is right, but your code changed `state`.

    The inner dicts of an optimizer's state dict belong to the optimizer. If you put CPU tensors
    into them, the next training step fails. Build new dicts and lists.
    """
    with simulate_cuda():
        state = {"state": {0: {"exp_avg": torch.zeros(2, device="cuda")}}, "losses": [0.5]}
        with assert_unchanged(state=state):
            written(save_in_background, state, no_training)


def test_it_fits_on_the_gpu(save_in_background):
    """The file is right, but the snapshot needs too much GPU memory.

    Here the state holds eight tensors of 64 KiB. clone() and deepcopy put the copy of a GPU tensor
    on the GPU. Copy each tensor directly to the CPU.
    """
    with simulate_cuda():
        weights = [torch.zeros(128, 128, device="cuda") for _ in range(8)]
        state = {
            "model": dict(enumerate(weights[:4])),
            "averages": weights[4:6],
            "pair": (weights[6], weights[7].T),
        }
        with assert_fits_in(9 * weights[0].nbytes + SLACK, state, device="cuda"):
            written(save_in_background, state, no_training)


def tied_weights():
    yield "a weight on the GPU", {"device": "cuda", "view": lambda x: x}
    yield "a weight on the CPU", {"device": "cpu", "view": lambda x: x}
    yield "a weight that is a transposed slice", {"device": "cuda", "view": lambda x: x[1:].T}


@for_each(tied_weights)
def test_a_tied_weight_is_saved_once(save_in_background, device, view):
    """The values are right, but the file holds a tied weight twice.

    In a state dict, the entries of a tied weight are different tensor objects, so `is` and id() do
    not find the tie. The entries have the same storage, offset, dtype, shape and strides. Copy the
    first entry, and use that copy for the other entry too.
    """
    with simulate_cuda():
        weight = view(torch.zeros(3, 2, device=device))
        state = {"embed": weight.detach(), "head": weight.detach(), "decoder": [weight.detach()]}
        file = written(save_in_background, state)
        if file["embed"].data_ptr() != file["head"].data_ptr():
            fail("After loading, embed and head do not share memory")
        if file["embed"].data_ptr() != file["decoder"][0].data_ptr():
            fail("After loading, embed and decoder[0] do not share memory")


def test_equal_tensors_stay_separate(save_in_background):
    """Two tensors that only have equal values share memory in the file.

    After loading, a write to one tensor would change the other tensor too. Find a tie by the
    storages of the original tensors, and not by their values or by the address of a temporary copy.
    """
    with simulate_cuda():
        state = {name: torch.zeros(2, device="cuda") for name in ("exp_avg", "exp_avg_sq")}
        file = written(save_in_background, state)
        if file["exp_avg"].data_ptr() == file["exp_avg_sq"].data_ptr():
            fail("After loading, exp_avg and exp_avg_sq share memory")


def test_different_views_keep_their_own_values(save_in_background):
    """Two different views of one storage are not both right in the file.

    A matrix, its first row and its transpose all start at the same cell. Two entries may use the
    same copy only if they also have the same shape and the same strides. Two rows have the same
    storage, but a different storage_offset().
    """
    with simulate_cuda():
        matrix = torch.tensor([[1.0, 2.0], [3.0, 4.0]], device="cuda")
        state = {
            "matrix": matrix,
            "row": matrix[:1],
            "last_row": matrix[1:],
            "transposed": matrix.T,
        }
        file = written(save_in_background, state, no_training)
        for name, view in state.items():
            assert_values(file[name], view.cpu(), name)


def test_an_empty_tensor_keeps_its_dtype(save_in_background):
    """The state has two empty tensors with different dtypes, and one of them is wrong in the file.

    Empty tensors can all have the same data_ptr(), so an address does not prove a tie. Compare the
    storages, from untyped_storage(), and compare the dtypes too.
    """
    with simulate_cuda():
        for device in ("cpu", "cuda"):
            losses, ids = torch.zeros(0, device=device), torch.zeros(0, device=device).long()
            file = written(save_in_background, {"losses": losses, "ids": ids}, no_training)
            for name, wanted in (("losses", torch.float32), ("ids", torch.int64)):
                if (got := file[name].dtype) != wanted:
                    fail(f"The entry {name!r} has the dtype {got}, and should have {wanted}")


def test_each_call_has_its_own_snapshot(save_in_background):
    """One call is right. But with two calls, a file has the values from the other call.

    Here the weight was 0 at the first call, and 1 at the second call. Both files were written
    after the second call. Make new copies in each call, and keep nothing for the next call.
    """
    with simulate_cuda(), tempfile.TemporaryDirectory() as folder:
        state, executor = {"weight": torch.zeros(2, device="cuda")}, LateExecutor()
        for name in ("first", "second"):
            save_in_background(state, f"{folder}/{name}.pt", executor)
            state["weight"].add_(1)
        executor.finish()
        for step, name in enumerate(("first", "second")):
            weight = torch.load(f"{folder}/{name}.pt", map_location="cpu")["weight"]
            assert_values(weight, torch.full((2,), float(step)), f"{name}_weight")


def test_the_old_file_stays_until_the_work_runs(save_in_background):
    """Your code is wrong when there is already a checkpoint at the path.

    Only the submitted work may change that file. If the process stops before the work runs, the old
    checkpoint is all that you have. open(path, "wb") empties the file immediately.
    """
    with simulate_cuda(), tempfile.TemporaryDirectory() as folder:
        path, executor = Path(folder, "run.pt"), LateExecutor()
        torch.save({"step": 1}, path)
        old_bytes = path.read_bytes()
        save_in_background({"step": 2}, str(path), executor)
        if not path.exists() or path.read_bytes() != old_bytes:
            fail("The old file was changed or removed before the submitted work ran")
        executor.finish()
        if torch.load(path) != {"step": 2}:
            fail("The submitted work has finished, but the file does not hold the new state")


def plain_run(save_in_background):
    state = {"weight": torch.zeros(2, device="cuda"), "step": torch.tensor(5.0)}
    file = written(save_in_background, state)
    return {key: x.tolist() for key, x in file.items()}, {"weight": [0.0, 0.0], "step": 5.0}


def save_and_train(save_in_background, state):
    return {"the file": written(save_in_background, state)}


@generator(use=save_and_train, ignoring=["state"], runs=10)
def inputs(draw):
    draw.note("Every tensor, dict and list of state is changed before the submitted work runs.")

    def item(depth):
        kind = draw.choice("tensor", "other", *([dict, list, tuple] if depth else []))
        if kind == "tensor":
            x = draw.tensor(draw.shape(1, 2), (torch.float32, torch.bfloat16, torch.int64))
            return x.to(draw.choice("cuda", "cpu"))
        if kind == "other":
            return draw.choice(3, 0.5, "adam", None)
        items = [item(depth - 1) for _ in range(draw.integer(1, 2))]
        return dict(enumerate(items)) if kind is dict else kind(items)

    return {"state": {"first": item(2), "second": item(2)}}
