"""With no values, a tensor is known or unknown. A known tensor holds real values."""

import numpy as np
import pytest
import torch
from torch import nn

import stridewise as sw
from stridewise.cuda.adapter.hollow import has_no_values
from stridewise.cuda.adapter.no_values import known

MIB = 2**20


@pytest.fixture
def gpu():
    with sw.simulate_cuda(values=False) as gpu:
        yield gpu


def read_a_made_up_value(gpu):
    return any("made-up" in note for note in gpu.notes)


def from_ids(device):
    ids = torch.tensor([[7, 512, 3, 0], [9, 4, 0, 0]], device=device)
    mask = ids.ne(0)
    additive = (1.0 - mask.half()) * torch.finfo(torch.half).min
    frequencies = 1 / 10_000 ** (torch.arange(0, 8, 2, device=device) / 8)
    angles = torch.arange(4.0, device=device)[:, None] @ frequencies[None]
    bins = torch.histc(ids.int() if device == "cuda" else ids.float(), 4, 0, 12)
    results = [ids, mask.sum(1).float().mean(), additive, (additive == 0).all(), angles.cos(), bins]
    return [result.tolist() for result in results]


def test_what_is_computed_from_ids_is_real():
    with sw.simulate_cuda(values=False) as gpu:
        results = from_ids("cuda")
    assert results == from_ids("cpu") and not read_a_made_up_value(gpu)


@pytest.mark.skipif(torch.__version__ < "2.12", reason="a storage cannot move there")
def test_a_buffer_for_ids_is_known_once_it_is_filled(gpu):
    buffer = torch.empty(3, dtype=torch.int64, device="cuda")
    assert buffer.copy_(torch.tensor([4, 5, 6])).tolist() == [4, 5, 6]
    buffer.copy_(torch.randn(3, device="cuda").argsort())
    assert has_no_values(buffer)
    assert buffer.fill_(9).tolist() == [9, 9, 9]


def test_cpu_work_on_large_real_data_is_real():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 512, 512), dtype=np.uint8)

    def preprocess():
        canvas = torch.zeros(3, 600, 600)
        canvas[:, :512, :512] = torch.from_numpy(pixels).float() / 255
        image = nn.functional.interpolate(canvas[None], size=400, mode="bilinear")
        return image.mean().item(), image.numpy()[0, 1, 5, 7]

    with sw.simulate_cuda(values=False) as gpu:
        results = preprocess()
    assert results == preprocess() and not read_a_made_up_value(gpu)


def test_weights_and_what_comes_from_them_are_unknown(gpu):
    layer, x = nn.Linear(2, 2).cuda(), torch.ones(2, device="cuda")
    scale = nn.Parameter(torch.ones(2, device="cuda"), requires_grad=False)
    large = nn.Parameter(torch.from_numpy(np.ones(MIB, np.float32)))
    unknown = [layer.weight, layer(x), x * scale, torch.zeros_like(layer.weight), large * 2]
    assert all(map(has_no_values, unknown)) and not has_no_values(x)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_no_random_numbers_are_drawn_for_a_large_tensor(gpu, device):
    state = torch.get_rng_state()
    tensors = [torch.randn(MIB, device=device), torch.zeros(MIB).to(device).normal_()]
    assert all(map(has_no_values, tensors)) and torch.equal(state, torch.get_rng_state())


def test_known_floats_have_a_total_size(gpu, monkeypatch):
    monkeypatch.setattr(known, "_TOTAL", 2 * MIB)
    source = torch.from_numpy(np.ones(MIB // 4, np.float32))
    copies = [source.cuda() for _ in range(3)]
    assert list(map(has_no_values, copies)) == [False, False, True]
    copies.clear()
    assert not has_no_values(source.cuda())


@pytest.mark.parametrize("end", [0, 1, 2, 63])
@pytest.mark.parametrize("pick", [lambda p: p.argmax(-1), lambda p: p.multinomial(1)[:, 0]])
def test_a_generated_token_never_ends_the_text(gpu, end, pick):
    ids = torch.tensor([[end, 5], [end, 6]]).cuda()
    unfinished = torch.ones(2, dtype=torch.int64, device="cuda")
    while unfinished.max() != 0 and ids.shape[1] < 6:
        tokens = pick(torch.rand(2, 64, device="cuda")) * unfinished + end * (1 - unfinished)
        ids = torch.cat([ids, tokens[:, None]], 1)
        unfinished = unfinished & (ids[:, -1] != end)
    assert (ids[:, 2:] != end).sum(1).tolist() == [4, 4]


def test_a_buffer_of_padding_counts_as_full_once_a_token_is_written(gpu):
    buffer = torch.full((2, 6), -1, device="cuda")
    buffer[:, 0] = torch.randn(2, 64, device="cuda").argmax(1)
    assert (buffer + 1).bool().sum(1).max() == 6


def test_an_unfinished_beam_can_still_improve(gpu):
    scores = torch.randn(2, 4, device="cuda")
    is_finished = torch.isin(scores.argsort(), torch.tensor([1]).cuda())
    assert (scores > torch.where(is_finished, scores, -1e9)).any()


def test_predictions_are_right_so_that_a_best_model_is_saved(gpu):
    labels = torch.full((32,), 3).cuda()
    predictions = torch.randn(32, 4, device="cuda").argmax(1)
    assert (predictions == labels).sum().item() == 32
    assert (predictions != labels).sum().item() == 0
