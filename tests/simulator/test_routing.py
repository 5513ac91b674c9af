"""With no values, a router spreads the tokens evenly over the experts."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stridewise as sw
from stridewise.cuda.adapter import active

EXPERTS, PICKS, WIDTH, TOKENS = 4, 2, 24, 512


def with_masks(experts, x, gates, chosen):
    y = torch.zeros_like(x)
    for number, expert in enumerate(experts):
        mask = (chosen == number).any(-1)
        if mask.any():
            y[mask] += expert(x[mask]) * gates[mask, :1]
    return y


def with_one_hot(experts, x, gates, chosen):
    y, masks = torch.zeros_like(x), F.one_hot(chosen, EXPERTS).permute(2, 1, 0)
    for number in (masks.sum((1, 2)) > 0).nonzero():
        slots, rows = torch.where(masks[number[0]])
        y.index_add_(0, rows, experts[number](x[rows]) * gates[rows, slots, None])
    return y


def with_unique(experts, x, gates, chosen):
    numbers, counts = chosen.unique(return_counts=True)
    parts = x[chosen.flatten().argsort() // PICKS].split(counts.tolist())
    y = torch.cat([experts[n](part) for n, part in zip(numbers.tolist(), parts, strict=True)])
    return y * gates.mean(0)[0].expand(len(counts)).repeat_interleave(counts)[:, None]


def with_offsets(experts, x, gates, chosen):
    ends = chosen.flatten().bincount().cpu().numpy().cumsum()
    rows = x.repeat_interleave(PICKS, 0)[chosen.flatten().argsort()]
    spans = zip(experts, [0, *ends], ends, strict=False)
    return torch.cat([expert(rows[start:end]) for expert, start, end in spans])


def with_sparse_gates(experts, x, gates, chosen):
    gates = x.new_zeros(len(x), EXPERTS).scatter(1, chosen, gates)
    parts = x[gates.T.nonzero()[:, 1]].split((gates > 0).sum(0).tolist())
    return torch.cat([expert(part) for expert, part in zip(experts, parts, strict=True)])


def with_one_expert_alone(experts, x, gates, chosen):
    return experts[0](x[chosen[:, 0] == 0])


def with_a_capacity(experts, x, gates, chosen):
    capacity = int(chosen.flatten().bincount().max()) + 7
    return experts[0](x.new_empty(EXPERTS * capacity, WIDTH))


def with_padding(experts, x, gates, chosen):
    longest = max(chosen.flatten().bincount().tolist())
    return experts[0](x.new_empty(EXPERTS, longest, WIDTH))


class Mixture(nn.Module):
    def __init__(self, dispatch):
        super().__init__()
        self.router, self.dispatch = nn.Linear(WIDTH, EXPERTS), dispatch
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 400), nn.GELU(), nn.Linear(400, WIDTH))
            for _ in range(EXPERTS)
        )

    def forward(self, x):
        return self.dispatch(self.experts, x, *self.router(x).softmax(-1).topk(PICKS))


def step(dispatch, *, values, favourites=0.0, tokens=TOKENS):
    """The activations, the peak, and with no values what an uneven spread may add."""
    torch.manual_seed(0)
    with sw.simulate_cuda(values=values) as gpu:
        model = Mixture(dispatch).cuda()
        model.router.bias.data[:PICKS] += favourites * torch.tensor([2, 1]).cuda()
        before = torch.cuda.memory_allocated()
        loss = model(torch.randn(tokens, WIDTH, device="cuda")).sum()
        activations = torch.cuda.memory_allocated() - before
        loss.backward()
        peak = torch.cuda.max_memory_allocated()
        if values:
            return activations, peak, None
        assert sum("spread evenly" in note for note in gpu.notes) == 1
        assert not any("largest size" in note for note in gpu.notes)
        [unevenness] = active.require().transfers.routing.unevenness()
        return activations, peak, unevenness


@pytest.mark.parametrize(
    "dispatch", [with_masks, with_one_hot, with_unique, with_offsets, with_sparse_gates]
)
def test_the_activations_are_those_of_a_run_with_values(dispatch):
    activations, _, unevenness = step(dispatch, values=False)
    assert activations == pytest.approx(step(dispatch, values=True)[0], rel=0.02)
    assert not unevenness.may_be_less


@pytest.mark.parametrize(
    "dispatch", [with_one_hot, with_unique, with_one_expert_alone, with_a_capacity, with_padding]
)
def test_the_bound_holds_when_every_token_goes_to_the_same_experts(dispatch):
    _, peak, unevenness = step(dispatch, values=False)
    _, worst, _ = step(dispatch, values=True, favourites=100.0)
    assert peak < worst <= peak + unevenness.more


def test_later_work_does_not_raise_the_bound():
    with sw.simulate_cuda(values=False), torch.no_grad():
        routing = active.require().transfers.routing
        Mixture(with_one_hot).cuda()(torch.randn(TOKENS, WIDTH, device="cuda"))
        before = routing.unevenness()
        torch.randn(TOKENS * PICKS // EXPERTS, 2**20, device="cuda")
        assert routing.unevenness() == before


def test_there_is_no_bound_if_an_expert_got_no_token():
    assert step(with_one_hot, values=False, tokens=1)[2].more is None


def test_a_histogram_of_unknown_values_is_even():
    with sw.simulate_cuda(values=False):
        numbers = torch.randn(10, device="cuda").long()
        assert numbers.bincount(minlength=4).tolist() == [3, 3, 2, 2]
        assert numbers.histc(2, 0, 1).cumsum(0).tolist() == [5, 10]


def test_a_write_of_unknown_values_ends_the_spread():
    with sw.simulate_cuda(values=False):
        chosen = torch.randn(8, 4, device="cuda").argmax(1)
        assert (chosen == 0).nonzero().shape == (2, 1)
        chosen += torch.randn(8, device="cuda").long()
        assert (chosen == 0).nonzero().shape == (8, 1)


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_grouped_product_allocates_only_its_results(dtype, values):
    with sw.simulate_cuda(values=values):
        x = torch.zeros(64, 32, device="cuda", dtype=dtype, requires_grad=True)
        weights = torch.zeros(4, 16, 32, device="cuda", dtype=dtype, requires_grad=True)
        ends = torch.tensor([16, 32, 48, 64], device="cuda", dtype=torch.int32)
        before = torch.cuda.memory_allocated()
        y = F.grouped_mm(x, weights.mT, offs=ends)
        assert y.shape == (64, 16) and torch.cuda.max_memory_allocated() == before + y.nbytes
        y.backward(torch.ones_like(y))
        assert weights.grad.is_cuda
