"""A GPU's own kernels give the CPU's values, and need a GPU's memory with values too."""

import pytest
import torch
import torch.nn.functional as F
from operator_cases import is_close, measure, read_cases
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import stridewise as sw
from stridewise._torch.lookup import MissingTorchNameError
from stridewise.cuda.adapter.table.rows import give

MIB = 2**20
both_modes = pytest.mark.parametrize("values", [True, False])


def new(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype).requires_grad_()


def with_gradients(function, inputs):
    results = function(*inputs)
    results = [results] if torch.is_tensor(results) else list(results)
    total = sum(
        (result * torch.arange(1, result.shape[-1] + 1).to(result)).sum() for result in results
    )
    return [*results, *torch.autograd.grad(total, [part for part in inputs if part.requires_grad])]


def attention(**options):
    return lambda *operands: F.scaled_dot_product_attention(*operands, **options)


def of_module(module):
    def run(*inputs):
        with torch.backends.cudnn.flags(enabled=False):
            results = module.to(inputs[0].device)(*inputs)
        return torch.utils._pytree.tree_leaves(results)

    return run


def qkv(width=8, groups=4, values=None, dtype=torch.float32):
    sizes = [(4, width), (groups, width), (groups, values or width)]
    return [new(2, heads, 5, last, dtype=dtype) for heads, last in sizes]


FUSED = {
    "flash, padded": lambda: (attention(is_causal=True), qkv(12, dtype=torch.float16)),
    "flash, grouped": lambda: (attention(enable_gqa=True), qkv(groups=2, dtype=torch.float16)),
    "efficient, masked": lambda: (attention(), [*qkv(), torch.ones(5, 5).triu(1).bool()]),
    "efficient, with a bias that learns": lambda: (attention(scale=0.3), [*qkv(), new(5, 5)]),
    "efficient, with wider values": lambda: (attention(is_causal=True), qkv(values=16)),
    "plain": lambda: (attention(enable_gqa=True, is_causal=True), qkv(6, groups=2)),
    "rms_norm": lambda: (lambda x, w: F.rms_norm(x, (4, 3), w), [new(2, 4, 3), new(4, 3)]),
    "rms_norm, twice": lambda: (
        lambda x: torch.autograd.grad(F.rms_norm(x, (3,)).exp().sum(), x, create_graph=True),
        [new(2, 3)],
    ),
    "softmax": lambda: (lambda x: x.softmax(1, torch.float32), [new(2, 5, dtype=torch.float16)]),
    "logsigmoid": lambda: (F.logsigmoid, [new(2, 5)]),
    "strided linear": lambda: (
        lambda x, w, b: F.linear(x.mT, w, b),
        [new(2, 3, 4), new(5, 3), new(5)],
    ),
    "group_norm": lambda: (lambda x: F.group_norm(x.permute(0, 3, 1, 2), 2), [new(2, 3, 3, 4)]),
    "LSTM": lambda: (of_module(nn.LSTM(3, 4, 2, bidirectional=True)), [new(5, 2, 3)]),
    "GRU": lambda: (of_module(nn.GRU(3, 4, 2, batch_first=True)), [new(5, 2, 3)]),
    "GRUCell": lambda: (of_module(nn.GRUCell(3, 4, bias=False)), [new(5, 3), new(5, 4)]),
    "maximum": lambda: (torch.maximum, [new(3, 1), new(4)]),
    "clamp": lambda: (torch.clamp, [new(50), new(50), new(50)]),
    "fmax": lambda: (torch.fmax, [new(4), new(4)]),
    "binary_cross_entropy_with_logits": lambda: (
        lambda x, y, w: F.binary_cross_entropy_with_logits(x, y, reduction="none", pos_weight=w),
        [new(2, 3), new(2, 3), torch.rand(3)],
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_the_values_and_gradients_are_the_cpus(name):
    torch.manual_seed(0)
    function, inputs = FUSED[name]()
    expected = with_gradients(function, inputs)
    with sw.simulate_cuda() as gpu:
        moved = [part.detach().cuda().requires_grad_(part.requires_grad) for part in inputs]
        got = with_gradients(function, moved)
        assert all(result.is_cuda for result in got)
    tolerance = 2e-2 if inputs[0].dtype is torch.float16 else 1e-4
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)
    assert not gpu.races


def test_attention_drops_the_same_weights_in_backward():
    with sw.simulate_cuda():
        query, key = torch.randn(2, 1, 1, 8, 8, device="cuda")
        value = torch.eye(8, device="cuda")[None, None].requires_grad_()
        weights, again = (
            F.scaled_dot_product_attention(query, key, value, None, 0.5) for _ in "ab"
        )
        weights.backward(value.detach())
    assert 0 < (weights == 0).sum() < 64 and not torch.equal(weights, again)
    torch.testing.assert_close(value.grad, weights.mT)


@both_modes
@pytest.mark.parametrize(
    ("card", "dtype", "kernel"),
    [
        ("t4", torch.bfloat16, "ToCopy"),  # the plain kernel works in float32
        ("t4", torch.float16, "ScaledDotProductEfficient"),
        ("l4", torch.bfloat16, "ScaledDotProductFlash"),
        ("l4", torch.float32, "ScaledDotProductEfficient"),
    ],
)
def test_attention_follows_the_card(card, dtype, kernel, values):
    with sw.simulate_cuda(values=values, gpu=card):
        result = F.scaled_dot_product_attention(*[part.cuda() for part in qkv(dtype=dtype)])
        assert result.grad_fn.name().startswith(kernel)


def test_an_h100_keeps_no_scores_for_a_mask_with_grouped_queries():
    with sw.simulate_cuda(values=False, gpu="h100"):
        query, key = (torch.empty(1, heads, 8192, 64).half().cuda() for heads in (8, 2))
        mask = torch.empty(8192, dtype=torch.bool, device="cuda")
        F.scaled_dot_product_attention(query, key, key, mask, enable_gqa=True)
        assert torch.cuda.max_memory_allocated() < 32 * MIB


def test_a_card_without_the_only_kernel_that_is_allowed():
    with sw.simulate_cuda(gpu="t4"), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        operands = [part.cuda() for part in qkv(dtype=torch.float16)]
        with pytest.raises(RuntimeError, match="No available kernel"):
            F.scaled_dot_product_attention(*operands)


@both_modes
@pytest.mark.parametrize("loss", [F.mse_loss, F.smooth_l1_loss, F.binary_cross_entropy])
def test_a_list_of_losses_is_a_leak(loss, values):
    with sw.simulate_cuda(values=values):
        x = torch.rand(MIB // 4, device="cuda")
        losses = [loss(x, x) for _ in range(5)]
        assert torch.cuda.memory_allocated() == 6 * MIB
        losses = [loss.clone() for loss in losses]
        assert torch.cuda.memory_allocated() < 2 * MIB


@pytest.mark.parametrize(
    "call",
    [
        "torch.sum(x(16384, 768), 0)",
        "Tensor.cpu(x(4096, 8192)[:, ::2].detach().requires_grad_())",
    ],
)
def test_a_run_with_values_has_the_temporaries_too(call):
    [case] = [case for case in read_cases() if (case.card, case.call) == ("a100-80gb", call)]
    with sw.simulate_cuda():
        assert is_close(measure(call), case.figures["2.13"])


@both_modes
def test_a_known_mask_decides_the_size_of_the_positions(values):
    with sw.simulate_cuda(values=values):
        x = torch.ones(1024, 1024, device="cuda")
        mask = (torch.arange(1024) < 256).expand(1024, -1).contiguous().cuda()
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        x[mask]
        assert torch.cuda.max_memory_allocated() - before == 256 * 1024 * (2 * 8 + 4)


@both_modes
def test_a_temporary_that_does_not_fit_raises_and_is_freed(values):
    with sw.simulate_cuda("40MiB", values=values):
        mask = torch.ones(8 * MIB, dtype=torch.bool, device="cuda")
        with pytest.raises(torch.OutOfMemoryError, match=r"Tried to allocate 64.00 MiB") as kept:
            mask.sum()
        assert kept and torch.cuda.memory_allocated() == 8 * MIB


def test_gradients_are_added_in_place_only_if_nothing_else_uses_them():
    def run(device):
        kept, x = [], torch.arange(4.0, device=device).requires_grad_()
        hidden, other = x * 1, x * 2
        first, second, third = hidden * 2, hidden + 1, hidden + other
        second.register_hook(kept.append)
        (first * second).sum().backward(retain_graph=True)
        (first * third).sum().backward()
        return x.grad, kept

    expected = run("cpu")
    with sw.simulate_cuda():
        got = run("cuda")
    torch.testing.assert_close(got, expected)


def test_the_encoder_layer_in_inference_gives_the_cpus_values():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        expected = layer(x, None, padding)
        with sw.simulate_cuda() as gpu:
            got = layer.cuda()(x.cuda(), None, padding.cuda())
    assert gpu.timeline.operations[-1].name == "_transformer_encoder_layer_fwd"
    torch.testing.assert_close(got, expected)


def test_the_table_refuses_an_unknown_operator_and_a_second_answer():
    with pytest.raises(MissingTorchNameError, match="renamed_operator"):
        give("renamed_operator", is_cheap=True)
    with pytest.raises(ValueError, match="already has kernel"):
        give("sort.stable", kernel=print)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adagrad, torch.optim.AdamW])
def test_a_fused_optimizer_with_no_values_allocates_only_its_state(kind):
    if kind is torch.optim.Adagrad and torch.__version__ < "2.13":
        pytest.skip("it has no fused kernel for a GPU yet")
    with sw.simulate_cuda(values=False):
        weight = nn.Parameter(torch.empty(MIB // 4, device="cuda"))
        weight.grad = torch.empty_like(weight)
        optimizer = kind([weight], lr=torch.tensor(0.1, device="cuda"), fused=True)
        optimizer.step()
        state = [part for part in optimizer.state[weight].values() if part.dim()]
        assert torch.cuda.max_memory_allocated() // MIB == 2 + len(state)
