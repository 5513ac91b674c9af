import torch
from torch import nn

from stridewise.checks import (
    assert_type,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
)
from stridewise.checks.streams import (
    as_the_only_rank,
    assert_host_not_blocked,
    assert_no_race,
    busy,
    fail_with_timeline,
    launched_during,
    new_stream,
    on_every_rank,
    running_simulation,
    simulated_job,
)

SIMULATED = True
RANKS = 3

HINTS = [
    "Lesson 21 updates each parameter during backward. Which hook tells you that a .grad is "
    "complete?",
    "In the hook, start an asynchronous all_reduce, and keep its handle. Do not wait there. After "
    "backward, wait for each handle before you touch its tensor.",
    "Use register_post_accumulate_grad_hook. The hook sends p.grad.contiguous(), and keeps p, that "
    "tensor and the handle. After backward, remove the hooks. Then wait, divide, and copy each "
    "result into p.grad.",
]

COLLECTIVES = {"all_reduce", "all_gather", "all_to_all", "reduce_scatter"}
COLLECTIVES |= {"broadcast", "reduce", "gather", "scatter"}


class Chain(nn.Module):
    """One layer for each weight. Backward calls `between` after each layer."""

    def __init__(self, kinds, device="cuda"):
        super().__init__()
        self.kinds, self.weights = kinds, nn.ParameterList()
        for number, kind in enumerate(kinds):
            values = (torch.arange(6.0).view(2, 3) / 4 - number - 0.5).to(device)
            values = values.T.contiguous().T if kind == "transposed" else values
            self.weights.append(nn.Parameter(values, requires_grad=kind != "frozen"))

    def forward(self, x, between=None):
        x = x.detach().requires_grad_()
        for kind, weight in zip(self.kinds, self.weights, strict=True):
            x = x.clone()
            if between:
                x.register_hook(lambda _: between())
            x = x * weight + weight if kind == "used twice" else x * weight
        return x.sum()


PLAIN = ["plain", "plain"]


def input_of(rank):
    return torch.arange(6.0).view(2, 3) * (rank + 1) - rank


def start(kinds=PLAIN, rank=0, between=None):
    model = Chain(kinds)
    return model, model(input_of(rank).cuda(), between)


def read_gradients(model):
    """As the caller would: on its own stream, and with no wait for any other stream."""
    gradients = {}
    for name, p in model.named_parameters():
        if p.requires_grad:
            assert_type(p.grad, torch.Tensor, name=f"{name}.grad")
            gradients[f"{name}.grad"] = p.grad.clone()
    return gradients


def compare(backward_and_average, kinds, ranks):
    whole = Chain(kinds, "cpu")
    (sum(whole(input_of(rank)) for rank in range(ranks)) / ranks).backward()

    def program(rank, gpu):
        model, loss = start(kinds, rank)
        backward_and_average(model, loss)
        seen = {name: gradient.cpu() for name, gradient in read_gradients(model).items()}
        assert_no_race(gpu)
        for name, p in model.named_parameters():
            if kinds[int(name[-1])] == "transposed" and p.grad.stride() != p.stride():
                fail(f"{name} has the strides {p.stride()}, and its .grad has {p.grad.stride()}")
        return seen

    for rank, seen in enumerate(on_every_rank(ranks, program)):
        for name, wanted in read_gradients(whole).items():
            assert_values(seen[name], wanted, f"rank {rank}'s {name}", close=True)


def callers():
    yield "a caller on the default stream", {"own_stream": False}
    yield "a caller on another stream", {"own_stream": True}


@for_each(callers)
def test_there_is_no_race(backward_and_average, own_stream):
    """Each parameter must get a .grad, and nothing may use it while a collective does.

    Call wait() on each handle before you divide or copy its tensor, and before you return. Only the
    stream that is current at wait() waits.
    """
    with simulated_job(RANKS) as gpu, torch.cuda.stream(new_stream() if own_stream else None):
        model, loss = start()
        busy()
        backward_and_average(model, loss)
        read_gradients(model)
        assert_no_race(gpu)


def test_the_means(backward_and_average):
    """There is no race, but a .grad is not the mean over the ranks.

    all_reduce gives the sum. Divide it by dist.get_world_size(), once.
    """
    compare(backward_and_average, PLAIN, 3)


def unusual():
    yield "a frozen weight, and a weight that is used twice", {"kinds": ["frozen", "used twice"]}
    yield "a transposed weight", {"kinds": ["transposed", "plain"]}


@for_each(unusual)
def test_unusual_parameters(backward_and_average, kinds):
    """Your code is right for plain parameters, but not for a frozen, reused or transposed one.

    If contiguous() made a copy, the collective writes to that copy. After the wait, copy the result
    into the existing .grad.

    If it raises: A frozen parameter cannot have a hook. A transposed parameter has a transposed
    .grad, and all_reduce needs a contiguous tensor.
    """
    compare(backward_and_average, kinds, 2)


def test_no_hook_is_left(backward_and_average):
    """The means are right, but your code leaves the model changed.

    Each register function returns an object. Call its remove() when backward has ended.
    """
    with simulated_job(RANKS) as gpu:
        model, loss = start()
        backward_and_average(model, loss)
        model.zero_grad()
        with launched_during(gpu) as operations:
            model(input_of(0).cuda()).backward()
        if any(operation.name in COLLECTIVES for operation in operations):
            fail("A later loss.backward() calls a collective")
        model, loss = start(["frozen", "plain"])
        with assert_unchanged(["model.weights.1.grad"], model=model):
            backward_and_average(model, loss)


def test_the_cpu_does_not_wait(backward_and_average):
    """The means are right, but the CPU waits.

    A handle's wait() makes only the current stream wait, and that is enough.
    """
    with simulated_job(RANKS) as gpu:
        model, loss = start(["transposed", "plain"])
        with assert_host_not_blocked(gpu):
            backward_and_average(model, loss)


def test_sending_overlaps_backward(backward_and_average):
    """The means are right, but a gradient is not sent during the backward pass of the layer before.

    A collective starts after the work that is already queued, so launch it from a hook. A wait
    delays all the later work on its stream, so do not wait in that hook.
    """
    with simulated_job(RANKS) as gpu:
        slow = []

        def slow_kernel():
            busy()
            slow.append(gpu.timeline.operations[-1])

        model, loss = start(["plain", "transposed", "plain"], between=slow_kernel)
        with launched_during(gpu) as operations:
            backward_and_average(model, loss)
        sends = [operation for operation in operations if operation.name in COLLECTIVES]
        for layer, kernel in zip((2, 1), slow, strict=False):
            if not any(send.overlaps(kernel) for send in sends):
                sentence = (
                    f"The gradient of weights.{layer} is complete before a slow kernel of backward "
                    "starts, but no collective runs during that kernel"
                )
                fail_with_timeline(gpu, sentence, kernel, *sends)


def plain_run(backward_and_average):
    model = nn.Linear(2, 1, bias=False).cuda()
    backward_and_average(model, model(torch.tensor([2.0, 3.0]).cuda()).sum())
    return model.weight.grad.tolist(), [[2.0, 3.0]]


def one_step(backward_and_average, kinds, caller_is_on_default):
    with as_the_only_rank(), torch.cuda.stream(None if caller_is_on_default else new_stream()):
        model, loss = start(kinds)
        busy()
        with assert_host_not_blocked(running_simulation()):
            backward_and_average(model, loss)
        return {name: gradient.cpu() for name, gradient in read_gradients(model).items()}


@generator(use=one_step, close=True, runs=4)
def inputs(draw):
    draw.note("The model has one weight of each of these kinds. This job has only one rank.")
    kinds = [draw.choice("plain", "transposed", "used twice")]
    kinds += [draw.choice("plain", "frozen", "transposed") for _ in range(draw.integer(0, 2))]
    return {"kinds": draw.order(kinds), "caller_is_on_default": draw.choice(True, False)}
