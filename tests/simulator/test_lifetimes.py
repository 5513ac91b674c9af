"""The simulator keeps no tensor alive that a GPU would free."""

import traceback

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stridewise as sw

MIB = 2**20


def new(mib):
    return torch.empty(mib * MIB // 4, device="cuda")


def under_autocast():
    with torch.autocast("cuda"):
        return new(28).view(-1, 4) @ torch.ones(4, 4, device="cuda")


def with_a_name():
    hidden = new(24)
    return torch.empty_like(hidden)


# A GPU runs these in C++, so no frame of the traceback has the failed call's argument.
NO_NAME = {
    "factory": lambda: torch.empty_like(new(24)),
    "operator": lambda: new(24).exp(),
    "conversion": lambda: new(24).double(),
    "to": lambda: new(24).to(torch.float64),
    "several inputs": lambda: torch.cat([new(12), new(12)]),
    "several results": lambda: new(12).sort(),
    "keyword": lambda: torch.exp(input=new(24)),
    "from data": lambda: torch.as_tensor(data=new(24), dtype=torch.float64),
    "autocast": under_autocast,
    "wrong shape": lambda: new(24) @ torch.ones(3, device="cuda"),
}
NAMED = {
    "variable": with_a_name,
    "function in Python": lambda: F.softmax(new(24), 0),
    "modules": lambda: nn.Sequential(nn.Tanh(), nn.ReLU())(new(16).requires_grad_()),
    "backward": lambda: new(12).requires_grad_().exp().exp().sum().backward(),
}


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize("name", NO_NAME)
def test_an_error_does_not_keep_the_arguments_of_an_operator(name, values):
    with sw.simulate_cuda(40 * MIB, values=values):
        with pytest.raises(RuntimeError) as caught:
            NO_NAME[name]()
        assert caught.value.__traceback__
        assert torch.cuda.memory_allocated() == 0


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize("name", NAMED)
def test_clear_frames_frees_the_tensors_of_a_failed_call(name, values):
    with sw.simulate_cuda(40 * MIB, values=values):
        with pytest.raises(torch.OutOfMemoryError) as caught:
            NAMED[name]()
        assert torch.cuda.memory_allocated() > 0
        traceback.clear_frames(caught.value.__traceback__)
        assert torch.cuda.memory_allocated() == 0


def test_an_older_model_is_freed_in_a_block_with_no_values():
    model, kept = nn.Sequential(nn.Linear(512, 512)), nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    weight = kept.weight.detach().clone()
    with sw.simulate_cuda(values=False):
        model.cuda()(torch.ones(512, device="cuda")).sum().backward()
        optimizer.step()
        del model, optimizer
        assert torch.cuda.memory_allocated() == 0
        kept.cuda()
    assert torch.equal(kept.weight, weight)
