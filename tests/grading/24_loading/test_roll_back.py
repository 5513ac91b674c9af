import tempfile
from contextlib import contextmanager

import torch
from torch import nn

from stridewise.checks import SLACK, assert_values, fail, for_each, generator
from stridewise.checks.mapped_files import watching_mapped_files
from stridewise.checks.peaks import assert_fits_in
from stridewise.checks.streams import simulate_cuda

SIMULATED = True

HINTS = [
    "While optimizer.load_state_dict puts the new state on the GPU, where is the old state?",
    "Keep the checkpoint on the CPU. Free the old state before you load the new state. The "
    "optimizer holds the old state in the dict optimizer.state.",
    "Load the file with map_location='cpu'. Call optimizer.state.clear(), and then call both "
    "load_state_dict methods.",
]

OPTIMIZERS = {
    "Adam": lambda weights: torch.optim.Adam(weights, lr=0.5),
    "SGD with momentum": lambda weights: torch.optim.SGD(weights, lr=0.5, momentum=0.5),
    "plain SGD": lambda weights: torch.optim.SGD(weights, lr=0.5),
}


def train(model, optimizer, gradient):
    for weight in model.parameters():
        weight.grad = torch.full_like(weight, gradient)
    optimizer.step()
    optimizer.zero_grad()
    model.steps_taken.add_(1)
    return torch.stack([it.detach() for it in model.parameters()]).cpu()


@contextmanager
def run_that_went_on(kind, steps=1, width=2):
    """Yields the arguments, and then the weights as they were one step after the checkpoint."""
    model = nn.ModuleList(nn.Linear(width, width, bias=False, device="cuda") for _ in range(4))
    for value, weight in enumerate(model.parameters()):
        nn.init.constant_(weight, value)
    model.register_buffer("steps_taken", torch.zeros(1, device="cuda"))
    weights = list(model.parameters())
    optimizer = OPTIMIZERS[kind]([{"params": weights[:3]}, {"params": weights[3:], "lr": 0.25}])
    for _ in range(steps):
        train(model, optimizer, 1.0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = f"{folder}/run.pt"
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
        next_weights = train(model, optimizer, -2.0)
        for group in optimizer.param_groups:
            group.update(lr=0.125, weight_decay=0.5)
        yield model, optimizer, path, next_weights
        optimizer.state.clear()  # It may use the file, and Windows cannot delete a mapped file.


def repeated_step(roll_back, kind, steps):
    with run_that_went_on(kind, steps) as (model, optimizer, path, expected):
        roll_back(model, optimizer, path)
        return train(model, optimizer, -2.0), expected


def checkpoints():
    yield "Adam, and a file from after the first step", {"kind": "Adam", "steps": 1}
    yield "Adam, and a file from before the first step", {"kind": "Adam", "steps": 0}
    yield "SGD with momentum", {"kind": "SGD with momentum", "steps": 1}
    yield "plain SGD, which has no state", {"kind": "plain SGD", "steps": 1}


@for_each(checkpoints)
def test_training_continues_from_the_checkpoint(roll_back, kind, steps):
    """After your function, a training step does not give the same weights as it did the first time.

    The weights, the optimizer's state and the settings of every parameter group must all go back to
    their saved values. Do not use assign=True: the optimizer would go on training the old
    Parameters.
    """
    with simulate_cuda():
        assert_values(*repeated_step(roll_back, kind, steps), "weights", close=True)


def test_the_model_is_restored_in_place(roll_back):
    """Training continues correctly, but the model is not as it should be.

    model.load_state_dict copies the saved values into the Parameters and the buffers that the model
    already has. Other code may still hold those Parameters. Loading does not change the mode.
    """
    for training in (True, False):
        with simulate_cuda(), run_that_went_on("Adam") as (model, optimizer, path, _):
            before = dict(model.train(training).named_parameters())
            roll_back(model, optimizer, path)
            for name, weight in model.named_parameters():
                if weight is not before[name] or not weight.is_cuda:
                    fail(f"The Parameter {name} is a new object, or it is not on the GPU")
            if model.steps_taken.item() != 1:
                fail("The buffer steps_taken does not have its saved value")
            if model.training != training:
                fail(f"model.training changed from {training} to {model.training}")


@for_each(checkpoints)
def test_it_fits_on_the_gpu(roll_back, kind, steps):
    """The values are right, but loading needs too much GPU memory.

    Here the weights take 256 KiB, and the state of Adam takes 512 KiB. There is no room for a
    second copy of either. Keep the checkpoint on the CPU. Free the optimizer's old state before
    the new state reaches the GPU. Clearing the result of state_dict() does not free the old state.
    """
    with simulate_cuda(), run_that_went_on(kind, steps, width=128) as (model, optimizer, path, _):
        weights = sum(it.nbytes for it in model.parameters())
        state = sum(x.nbytes for it in optimizer.state.values() for x in it.values() if x.is_cuda)
        with assert_fits_in(
            weights + state + weights // 2 + SLACK, model, optimizer, device="cuda"
        ):
            roll_back(model, optimizer, path)


def test_the_optimizer_does_not_use_the_file(roll_back):
    """The values are right, but the optimizer still uses the memory-mapped file.

    The optimizer makes no copy of a loaded tensor that can stay on the CPU, such as Adam's count of
    steps. The next save to the same path can then change that tensor, or stop the process with "Bus
    error". Load without mmap=True, or give the optimizer a copy of its entry.
    """
    with (
        simulate_cuda(),
        run_that_went_on("Adam") as (model, optimizer, path, _),
        watching_mapped_files() as is_mapped,
    ):
        roll_back(model, optimizer, path)
        for state in optimizer.state.values():
            for key, x in state.items():
                if torch.is_tensor(x) and is_mapped(x):
                    fail(f"The storage of the optimizer's {key!r} is a part of the file")


def test_it_can_go_back_again(roll_back):
    """The first call is right. But after a new save to the same path, a second call is wrong.

    Read the file in every call, and keep nothing from an earlier call.
    """
    with simulate_cuda(), run_that_went_on("Adam") as (model, optimizer, path, _):
        roll_back(model, optimizer, path)
        train(model, optimizer, 3.0)
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
        expected = train(model, optimizer, -2.0)
        roll_back(model, optimizer, path)
        assert_values(train(model, optimizer, -2.0), expected, "weights", close=True)


def plain_run(roll_back):
    got, expected = repeated_step(roll_back, "Adam", steps=1)
    return got.tolist(), expected.tolist()


def roll_back_and_step(roll_back, optimizer, steps_before_saving):
    return {
        "the weights one step later": repeated_step(roll_back, optimizer, steps_before_saving)[0]
    }


@generator(use=roll_back_and_step, close=True, runs=4)
def inputs(draw):
    draw.note("After the file was saved, the run took one more step and changed its settings.")
    return {"optimizer": draw.choice(*OPTIMIZERS), "steps_before_saving": draw.integer(0, 2)}
