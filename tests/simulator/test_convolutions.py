"""Convolutions allocate what they do in torch's CUDA build."""

import pytest
import torch
import torch.nn.functional as F

import stridewise as sw

MIB = 2**20


def x(*shape, order=None):
    order = order or tuple(range(len(shape)))
    return torch.empty_permuted(shape, order, device="cuda").requires_grad_()


LAST, SWAPPED = (0, 2, 3, 1), (0, 1, 3, 2)
# Whether cuDNN is on, the call, and the peaks of forward and backward on the null GPU, in MiB.
CASES = {
    "plain": (True, lambda: (F.conv2d, x(8, 64, 128, 128), x(64, 64, 1, 1)), 32, 96),
    "strided": (
        True,
        lambda: (F.conv2d, x(8, 64, 128, 128, order=SWAPPED), x(64, 64, 1, 1)),
        64,
        128,
    ),
    "mixed": (True, lambda: (F.conv2d, x(8, 64, 128, 128), x(64, 64, 3, 3, order=LAST)), 64, 128),
    "permuted": (True, lambda: (F.conv1d, x(8, 64, 16384, order=(0, 2, 1)), x(64, 64, 1)), 64, 128),
    "columns": (False, lambda: (F.conv2d, x(8, 64, 128, 128), x(64, 64, 3, 3)), 67, 130),
    "pointwise": (False, lambda: (F.conv2d, x(2, 64, 256, 256), x(64, 64, 1, 1)), 32, 112),
    "transposed": (False, lambda: (F.conv_transpose2d, x(8, 64, 128, 128), x(64, 8, 4, 4)), 12, 48),
    "volume": (
        False,
        lambda: (F.conv_transpose3d, x(1, 64, 32, 64, 64), x(64, 8, 1, 1, 1)),
        36,
        68,
    ),
}


def peaks(convolve, *operands):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    output = convolve(*operands)
    forward = torch.cuda.max_memory_allocated()
    output.sum().backward()
    return [round((peak - before) / MIB) for peak in (forward, torch.cuda.max_memory_allocated())]


@pytest.mark.parametrize("name", CASES)
def test_the_peaks_are_those_of_the_cuda_build(name, monkeypatch):
    has_cudnn, call, *expected = CASES[name]
    monkeypatch.setattr(torch.backends.cudnn, "enabled", has_cudnn)
    with sw.simulate_cuda(values=False):
        assert peaks(*call()) == expected


def test_a_t4_has_no_cudnn_for_bfloat16():
    def forward_peak(gpu):
        with sw.simulate_cuda(values=False, gpu=gpu):
            return peaks(F.conv2d, x(1, 64, 258, 258).bfloat16(), x(64, 64, 3, 3).bfloat16())[0]

    assert forward_peak("t4") - forward_peak("l4") == 72  # 64 * 3 * 3 rows of 256 * 256 numbers


@pytest.mark.parametrize("has_cudnn", [True, False])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_with_values_the_gradients_are_the_cpus(has_cudnn, groups, monkeypatch):
    def gradients(device):
        torch.manual_seed(0)
        layer = torch.nn.Conv1d(4, 8, 3, groups=groups).to(device)
        signal = torch.randn(2, 9, 4).to(device).requires_grad_()
        layer(signal.mT).square().sum().backward()
        return [tensor.grad.cpu() for tensor in (signal, *layer.parameters())]

    monkeypatch.setattr(torch.backends.cudnn, "enabled", has_cudnn)
    with sw.simulate_cuda():
        simulated = gradients("cuda")
    torch.testing.assert_close(simulated, gradients("cpu"))


def reserved_beyond_tensors(*, size=3, order=None, **card):
    with sw.simulate_cuda(values=False, **card):
        F.conv2d(x(8, 64, 128, 128, order=order), x(64, 64, size, size), padding=size // 2)
        assert torch.cuda.max_memory_allocated() < 65 * MIB
        return torch.cuda.max_memory_reserved() // MIB - 66


@pytest.mark.parametrize(
    ("options", "mib"),
    [
        ({"gpu": "l4"}, 66),
        ({}, 0),
        ({"gpu": "l4", "memory": "100MiB"}, 0),  # torch then takes a kernel that needs less
        ({"gpu": "l4", "order": LAST}, 0),
        ({"gpu": "l4", "size": 1}, 0),
        ({"gpu": "t4"}, 0),  # it has no TF32
    ],
)
def test_a_named_card_reserves_an_estimate_of_cudnns_workspace(options, mib):
    assert reserved_beyond_tensors(**options) == mib
