"""Readers copy the answers that `solution` shows, so each must be safe beyond its statement."""

import copy
import gc
import weakref
from contextlib import suppress
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import stridewise as sw
from stridewise.course.catalogue import load_course

COURSE = load_course()


def each_right_answer(exercise_id):
    solution, answers = COURSE.exercises[exercise_id].solution, []
    for answer in [solution.reference, *solution.others]:
        if answer.caught_by is None:
            names = {"__name__": "answer"}
            exec(answer.source, names)
            program = names[solution.name] if solution.name else SimpleNamespace(**names)
            answers.append(pytest.param(program, id=answer.name))
    return pytest.mark.parametrize("answer", answers)


@each_right_answer("cell_of")
def test_a_negative_index_has_a_cell(answer):
    assert answer(torch.ones(2, 3), (-1, -2)) == 4


@each_right_answer("sample_frames")
def test_a_negative_start_stays_inside_the_clip(answer):
    assert answer(torch.arange(20)[10:15], -2, 1).tolist() == [13, 14]


@each_right_answer("adversarial_step")
def test_frozen_layers_of_a_gan_stay_frozen(answer):
    networks = [nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 2)) for _ in "gc"]
    optimizers = [torch.optim.SGD(network.parameters(), lr=1) for network in networks]
    answer(*networks, *optimizers, torch.ones(3, 2), torch.ones(3, 2))
    for network in networks:
        assert [layer.weight.requires_grad for layer in network] == [False, True]


def with_spectral_norm():
    return nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 4)), nn.Dropout(), nn.Tanh())


def with_a_layer_twice():
    norm = nn.BatchNorm1d(4)
    return nn.Sequential(norm, nn.Linear(4, 4), norm, nn.Tanh())


@each_right_answer("checkpoint_block")
@pytest.mark.parametrize("make_block", [with_spectral_norm, with_a_layer_twice])
def test_checkpointing_changes_no_gradient_and_no_buffer(answer, make_block):
    outcomes = []
    for call in (answer, lambda block, x: block(x)):
        torch.manual_seed(0)
        block = make_block()
        for _ in range(2):
            call(block, call(block, torch.randn(5, 4))).square().sum().backward()
        outcomes.append([*(weight.grad for weight in block.parameters()), *block.buffers()])
    torch.testing.assert_close(*outcomes)


@each_right_answer("spare_buffers")
def test_a_layer_that_appears_twice_keeps_its_buffers(answer):
    block = with_a_layer_twice()
    before = copy.deepcopy(block.state_dict())
    answer(block, torch.arange(20.0).view(5, 4))
    torch.testing.assert_close(block.state_dict(), before)


@each_right_answer("remember_input")
def test_a_kept_input_does_not_leak_a_layer_with_a_backward_hook(answer):
    layer = nn.Linear(2, 2)
    answer(layer, {})
    layer.register_full_backward_hook(lambda *_: None)
    layer(torch.ones(3, 2, requires_grad=True)).sum().backward()
    weight = weakref.ref(layer.weight.untyped_storage())
    del layer
    gc.collect()
    assert weight() is None


@each_right_answer("sample_gradients")
def test_only_the_caller_keeps_the_sample_gradients(answer):
    layer = nn.Linear(2, 2)
    tracker = answer(layer)
    result = tracker.backward(layer(torch.ones(3, 2, requires_grad=True)).sum())
    storage = weakref.ref(result.untyped_storage())
    del result
    assert storage() is None


def loss_with_a_graph():
    return torch.zeros(4, device="cuda", requires_grad=True).exp().sum()


@each_right_answer("read_later")
def test_a_loss_that_is_read_later_keeps_no_graph(answer):
    with sw.simulate_cuda():
        read = answer(loss_with_a_graph())
        assert torch.cuda.memory_allocated() == 0
        assert read() == 4


@each_right_answer("one_step_late")
def test_late_losses_keep_no_graphs(answer):
    with sw.simulate_cuda():
        losses = answer(loss_with_a_graph() for _ in range(5))
        assert len({torch.cuda.memory_allocated() for _ in losses}) == 1


@each_right_answer("send_gradients")
def test_the_last_send_is_safe_after_an_error(answer):
    def compute(step):
        if step == 1:
            raise ValueError("a bad batch")
        return torch.ones(1, device="cuda")

    with sw.simulate_cuda() as gpu:
        bucket = torch.empty(1, device="cuda")
        with suppress(ValueError):
            answer(compute, torch.sum, 2, bucket, torch.cuda.Stream())
        bucket.zero_()
    assert not gpu.races


@each_right_answer("prefetch")
def test_prefetching_reserves_no_more_memory_in_later_epochs(answer):
    with sw.simulate_cuda():
        reserved = set()
        for _ in range(3):
            list(answer([torch.ones(4).pin_memory()] * 3))
            torch.cuda.synchronize()
            reserved.add(torch.cuda.memory_reserved())
    assert len(reserved) == 1


@each_right_answer("training_loop")
def test_the_averaged_model_keeps_its_attention_mask(answer):
    model = answer.Recommender(tracks=3, columns=2, width=2)
    model.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(2))
    trainer = answer.Trainer(model, torch.optim.SGD(model.parameters(), lr=0.1), decay=0.9)
    trainer.step((torch.ones(1, 2), torch.tensor([0]), torch.tensor([1])))
    assert torch.equal(trainer.ema.mask, model.mask)


@each_right_answer("shrink_frozen")
@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.LayerNorm])
def test_a_shrunk_model_with_normalization_still_runs(answer, norm):
    model = nn.Sequential(norm(4), nn.Linear(4, 4), norm(4)).requires_grad_(False)
    answer(model)
    with torch.autocast("cpu", torch.bfloat16):
        assert model(torch.randn(3, 4)).isfinite().all()
    assert model[1].weight.dtype == torch.bfloat16
