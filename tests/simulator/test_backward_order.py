"""What the engine orders between streams. `test_rules_on_null_gpu.py` checks it against torch."""

import torch
from torch import cuda

import stridewise as sw


def leaf():
    made = torch.ones(2, device="cuda", requires_grad=True)
    cuda.synchronize()
    return made


def test_a_stream_waits_for_a_gradient_only_when_it_needs_it():
    with sw.simulate_cuda() as gpu:
        a, b, shared, side = leaf(), leaf(), leaf().detach(), cuda.Stream()
        with cuda.stream(side):
            first, other = a * 2, b * 2
        cuda.synchronize()
        with cuda.stream(cuda.Stream()):
            writer = first * 3
        cuda.synchronize()
        writer.register_hook(lambda _: (shared.add_(1), None)[1])
        other.register_hook(lambda _: (shared.sum(), None)[1])
        (writer.sum() + other.sum()).backward()
    assert [race.kind for race in gpu.races] == ["RAW"]


def test_an_accumulator_keeps_the_stream_of_a_graph_that_is_still_alive():
    streams = []
    with sw.simulate_cuda():
        for is_kept in (True, False):
            weight, side = leaf(), cuda.Stream()
            weight.register_hook(lambda _: streams.append(cuda.current_stream() == side))  # noqa: B023
            warm_up = [weight * 2]
            if not is_kept:
                warm_up.clear()
            with cuda.stream(side):
                (weight * 3).sum().backward()
    assert streams == [False, True]
