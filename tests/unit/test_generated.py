"""The comparison with the reference, and the check that nothing else changed."""

import numpy as np
import pytest
import torch
from torch import nn

from stridewise.checks import DTYPES, assert_unchanged, call_for_its_effect, generator
from stridewise.checks.draws import Decks, Draw
from stridewise.checks.generated import Comparison
from stridewise.memory.relation import overlaps_itself


def failure(answer, reference, build=lambda draw: {"x": draw.tensor()}, **promises):
    comparison = Comparison(generator(**promises)(build), answer, reference, ranks=0)
    return comparison.smallest_failure("a seed", 40, lambda _: None)


def test_the_choices_make_the_same_input_again():
    decks, layouts = Decks("a seed"), set()
    for _ in range(200):
        x = (draw := Draw(decks)).tensor(dtype=DTYPES, infinite=True)
        again = Draw(tuple(draw.choices)).tensor(dtype=DTYPES, infinite=True)
        assert torch.equal(x, again) and x.stride() == again.stride() and not overlaps_itself(x)
        layouts.add((x.is_contiguous(), x.storage_offset() > 0))
    assert len(layouts) == 4


def test_every_option_comes_up_in_the_fewest_runs():
    decks = Decks("a seed")
    assert sorted(Draw(decks).integer(3, 12) for _ in range(10)) == list(range(3, 13))


def test_the_smallest_input_is_shown():
    found = failure(lambda x: x[:2] + 0, lambda x: x + 0)
    assert found.input_text.split("\n")[0].strip() == "x = [1, 2, 3]"


@pytest.mark.parametrize(
    ("answer", "reference", "promise", "said"),
    [
        (lambda x: x.clone(), lambda x: x[:], "sharing", "should share memory with x"),
        (lambda x: x.contiguous(), lambda x: x.clone(), "sharing", "and it should not"),
        (lambda x: [x + 0] * 2, lambda x: [x + 0, x + 0], "sharing", "with result[1]"),
        (lambda x: (2 * x).detach(), lambda x: 2 * x, "gradients", "requires_grad is False"),
        (lambda x: x + x.detach(), lambda x: 2 * x, "gradients", "gradient of x"),
    ],
)
def test_only_what_is_promised_is_compared(answer, reference, promise, said):
    def build(draw):
        return {"x": draw.tensor(requires_grad=True)}

    assert failure(answer, reference, build) is None
    assert said in str(failure(answer, reference, build, **{promise: True}).error)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (lambda x: setattr(x, "data", torch.zeros_like(x)), "in other memory"),
        (lambda x: x.untyped_storage().fill_(0), "not part of x"),
        (lambda x: None, "should be 0"),
    ],
)
def test_a_write_must_be_in_place_and_go_no_further(answer, said):
    found = failure(answer, torch.Tensor.zero_, use=call_for_its_effect, changes=["x"])
    assert said in str(found.error)


def training_state():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.ReLU(inplace=True))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.rand(3, 2)).sum().backward()
    optimizer.step()
    data = {"a": [torch.ones(2)], "b": np.ones(2)}
    return {"model": model, "optimizer": optimizer, "data": data}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("model[1].eval()", "model.1.training changed from True to False"),
        ("model[2].inplace = False", "model.2.inplace changed"),
        ("model(torch.rand(3, 2))", "model.1.running_mean"),
        ("model.zero_grad()", "model.0.weight.grad changed from a tensor to None"),
        ("model.requires_grad_(False)", "requires_grad of model.0.weight"),
        ("model[0].bias = nn.Parameter(model[0].bias.detach())", "replaced by another object"),
        ("model[0].register_forward_hook(print)", "hook count changed from 0 to 1"),
        ("model[0].bias.register_hook(print)", "hook count changed from 0 to 1"),
        ("model.note = 1", "model.note did not exist"),
        ("optimizer.param_groups[0]['lr'] = 1.0", "['lr'] changed from 0.001 to 1.0"),
        ("optimizer.state[model[0].bias]['step'].add_(1)", "optimizer.state[1]['step']"),
        ("optimizer.state.clear()", "no longer exists"),
        ("data['a'] = data.pop('a')", "to a dict with the keys 'b' and 'a'"),
        ("data['a'].pop()", "to a list of 0 items"),
        ("data['a'][0].add_(0)", "in-place write"),
        ("data['b'][1] = 2", "data['b'][1] changed from 1 to 2"),
        ("data['b'].flags.writeable = False", "read-only"),
    ],
)
def test_every_kind_of_change_is_named(change, said):
    state = training_state()
    with assert_unchanged(**state):
        state["model"].state_dict(), state["optimizer"].state_dict()
    with pytest.raises(AssertionError) as raised, assert_unchanged(**state):
        exec(change, {**state, "torch": torch, "nn": nn})
    assert said in str(raised.value)


def test_what_may_change_may_do_so_under_every_name():
    state = training_state()
    with assert_unchanged(["model.*.weight", "model.*.bias", "optimizer.state"], **state):
        state["optimizer"].step()
        state["optimizer"].zero_grad()
