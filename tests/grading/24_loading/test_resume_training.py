import copy
import tempfile
from contextlib import contextmanager

import torch
from torch import nn

from stridewise.checks import SLACK, assert_type, assert_values, fail, for_each, generator
from stridewise.checks.mapped_files import watching_mapped_files
from stridewise.checks.peaks import assert_fits_in
from stridewise.checks.streams import simulate_cuda

SIMULATED = True

HINTS = [
    "On which device does torch.load put a tensor that was saved from a GPU?",
    "Both load_state_dict methods accept CPU tensors, and copy the values to the GPU. So the "
    "checkpoint never needs to be on the GPU.",
    "Pass map_location='cpu' to torch.load. Take 'model' and 'optimizer' out of the dict with "
    "pop(), and return what is left.",
]


def new_run(width, kind, lr):
    model = nn.Sequential(*(nn.Linear(width, width, bias=False, device="cuda") for _ in range(4)))
    model.register_buffer("running_mean", torch.zeros(2, device="cuda"))
    return model, kind(model.parameters(), lr=lr)


@contextmanager
def stopped_run(width=2, kind=torch.optim.Adam, **others):
    """Yields a new model, its optimizer and a path, and then the model that was saved there."""
    old_model, old_optimizer = new_run(width, kind, lr=0.5)
    old_model.running_mean.fill_(3)
    for weight in old_model.parameters():
        weight.grad = torch.ones_like(weight)
    old_optimizer.step()
    states = {"model": old_model.state_dict(), "optimizer": old_optimizer.state_dict()}
    model, optimizer = new_run(width, kind, lr=0.1)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        torch.save(states | others, path := f"{folder}/run.pt")
        yield model, optimizer, path, old_model
        optimizer.state.clear()  # It may use the file, and Windows cannot delete a mapped file.


def optimizers():
    yield "Adam", {"kind": torch.optim.Adam, "states": 2}
    yield "plain SGD, which has no state", {"kind": torch.optim.SGD, "states": 0}


@for_each(optimizers)
def test_the_states_are_loaded(resume_training, kind, states):
    """The model or the optimizer does not have the values from the file.

    Call load_state_dict on the model, and also on the optimizer.
    """
    with simulate_cuda(), stopped_run(kind=kind) as (model, optimizer, path, old_model):
        resume_training(model, optimizer, path)
        for name, saved in old_model.state_dict().items():
            assert_values(model.state_dict()[name].cpu(), saved.cpu(), name)
        if (states and len(optimizer.state) != 4) or optimizer.param_groups[0]["lr"] != 0.5:
            fail("The optimizer does not have the saved state and the saved learning rate")


def test_the_model_keeps_its_parameters(resume_training):
    """The values are right, but the model no longer has its own Parameters on the GPU.

    With assign=True, the model gets new Parameters, on the device of the loaded tensors. The
    optimizer still holds the old Parameters, so training would not change the model. Let
    load_state_dict copy the values into the Parameters that the model already has.
    """
    with simulate_cuda(), stopped_run() as (model, optimizer, path, _):
        before = dict(model.named_parameters())
        resume_training(model, optimizer, path)
        for name, weight in model.named_parameters():
            if weight is not before[name]:
                fail(f"The Parameter {name} is a new object")
            if not weight.is_cuda:
                fail(f"The Parameter {name} is not on the GPU")


def test_the_optimizer_is_ready(resume_training):
    """The values are right, but the optimizer cannot train the model.

    optimizer.load_state_dict gives each Parameter its state, and moves that state to the device of
    the Parameter. So call it while the model is on the GPU.
    """
    with simulate_cuda(), stopped_run() as (model, optimizer, path, _):
        resume_training(model, optimizer, path)
        for name, weight in model.named_parameters():
            average = optimizer.state.get(weight, {}).get("exp_avg")
            if average is None or not average.is_cuda:
                fail(f"The optimizer has no state on the GPU for the Parameter {name}")


@for_each(optimizers)
def test_it_fits_on_the_gpu(resume_training, kind, states):
    """The values are right, but loading needs too much GPU memory.

    Here the weights take 256 KiB, and the state of Adam takes 512 KiB. The file has one other entry
    of 256 KiB. torch.load puts each tensor on the device that it was saved from, unless you choose
    another device. That is also true with mmap=True. load_state_dict accepts CPU tensors, so do not
    move them yourself. If you free the checkpoint afterwards, the peak has already happened.
    """
    with simulate_cuda():
        ema = {"weight": torch.ones(256, 256, device="cuda")}
        with stopped_run(128, kind, ema=ema) as (model, optimizer, path, _):
            weights = sum(it.nbytes for it in model.parameters())
            budget = (1 + states) * weights + weights // 2 + SLACK
            with assert_fits_in(budget, model, optimizer, device="cuda"):
                resume_training(model, optimizer, path)


def test_only_the_other_entries_are_returned(resume_training):
    """The result must hold the other entries of the file, on the CPU, and nothing else.

    The caller keeps the result for the whole run. If the result still holds "model" or "optimizer",
    those tensors are never freed.
    """
    with simulate_cuda():
        losses = torch.ones(2, device="cuda")
        others = {"epoch": 0, "best": None, "losses": losses, "model_ema": {"weight": losses + 1}}
        with stopped_run(**others) as (model, optimizer, path, _):
            result = copy.deepcopy(resume_training(model, optimizer, path))
        assert_type(result, dict)
        if set(result) != set(others):
            fail(f"The keys are {list(result)}, and should be {list(others)}")
        assert_type(result["model_ema"], dict, name="result['model_ema']")
        tensors = {
            "result['losses']": result["losses"],
            "result['model_ema']['weight']": result["model_ema"].get("weight"),
        }
        for name, x in tensors.items():
            assert_type(x, torch.Tensor, name=name)
            if x.is_cuda:
                fail(f"The tensor {name} is on the GPU")


def test_the_optimizer_does_not_use_the_file(resume_training):
    """The values are right, but the optimizer still uses the memory-mapped file.

    The optimizer makes no copy of a loaded tensor that can stay on the CPU, such as Adam's count of
    steps. The next save to the same path can then change that tensor, or stop the process with "Bus
    error". Load without mmap=True, or give the optimizer a copy of its entry.
    """
    with (
        simulate_cuda(),
        stopped_run() as (model, optimizer, path, _),
        watching_mapped_files() as is_mapped,
    ):
        resume_training(model, optimizer, path)
        for state in optimizer.state.values():
            for key, x in state.items():
                if torch.is_tensor(x) and is_mapped(x):
                    fail(f"The storage of the optimizer's {key!r} is a part of the file")


def test_the_result_does_not_use_the_file(resume_training):
    """The values are right, but a tensor in the result still uses the memory-mapped file.

    The next save to the same path can change that tensor, or stop the process with "Bus error".
    Load without mmap=True, or return copies, also of the tensors inside a dict or a list.
    """
    others = {"losses": torch.ones(2), "ema": {"weight": torch.ones(2)}, "rng": [torch.ones(2)]}
    with (
        simulate_cuda(),
        stopped_run(**others) as (model, optimizer, path, _),
        watching_mapped_files() as is_mapped,
    ):
        result = resume_training(model, optimizer, path)
        for name, x in {
            "result['losses']": result["losses"],
            "result['ema']['weight']": result["ema"]["weight"],
            "result['rng'][0]": result["rng"][0],
        }.items():
            if is_mapped(x):
                fail(f"The storage of {name} is a part of the file")


def plain_run(resume_training):
    with stopped_run(epoch=3) as (model, optimizer, path, old_model):
        result = resume_training(model, optimizer, path)
    return (result, model[0].weight.tolist()), ({"epoch": 3}, old_model[0].weight.tolist())


def resume_and_look(resume_training, width, training, other_entries):
    with stopped_run(width, **other_entries) as (model, optimizer, path, _):
        model.train(training)
        result = copy.deepcopy(resume_training(model, optimizer, path))
        return {
            "result": result,
            "model.state_dict()": dict(model.state_dict()),
            "model.training": model.training,
            "optimizer.state_dict()": copy.deepcopy(optimizer.state_dict()),
        }


@generator(use=resume_and_look, runs=4)
def inputs(draw):
    draw.note("The file holds a model with four layers, the state of Adam, and other_entries.")
    others = draw.choice({}, {"step": 7}, {"ema": {"weight": torch.ones(2)}, "best": 0.5})
    return {"width": draw.integer(1, 3), "training": draw.boolean(), "other_entries": others}
