"""`simulate_cuda(values=False)`: the right sizes, with no kernels and no bytes."""

import copy
import gc
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stridewise as sw

GIB = 2**30
LARGE = (1024, 1024)  # such a tensor has no values on the CPU either
on_both_devices = pytest.mark.parametrize("device", ["cuda", "cpu"])


@pytest.fixture
def gpu():
    with sw.simulate_cuda(values=False) as gpu:
        yield gpu


def notes_with(gpu, words):
    return sum(words in it for it in gpu.notes)


def train(model, x, *, amp=False, **options):
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    scaler = torch.amp.GradScaler(init_scale=1.0, enabled=amp)
    for _ in range(2):
        with torch.autocast("cuda", enabled=amp):
            loss = model(x).float().square().mean()
        scaler.scale(loss).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return optimizer


def small_model():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(8 * 14 * 14, 32), nn.LayerNorm(32))


# Memory


@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"fused": True, "amp": True}])
def test_the_peak_is_that_of_a_run_with_values_and_no_cycle_keeps_a_tensor(options):
    def peak_and_rest(values):
        with sw.simulate_cuda("1GiB", values=values):
            train(small_model().cuda(), torch.randn(4, 3, 16, 16).cuda(), **options)
            return torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated()

    peak, _ = peak_and_rest(True)
    gc.disable()
    try:
        assert peak_and_rest(False) == (peak, 0)
    finally:
        gc.enable()


def test_a_grad_scaler_does_not_skip_the_step(gpu):
    optimizer = train(nn.Linear(4, 4).cuda(), torch.ones(4).cuda(), amp=True)
    assert [it["step"] for it in optimizer.state.values()] == [2, 2]


def test_running_out_gives_the_real_error_and_what_was_alive():
    with sw.simulate_cuda("24GiB", values=False), pytest.raises(torch.OutOfMemoryError) as caught:
        train(nn.Linear(2**15, 2**16).cuda(), torch.ones(2**15).cuda())
    assert str(caught.value).startswith("CUDA out of memory")
    assert "when the memory ran out" in caught.value.__notes__[0]


def test_attention_keeps_no_score_matrix(gpu):
    query = torch.randn(1, 8, 8192, 64, device="cuda", dtype=torch.half, requires_grad=True)
    F.scaled_dot_product_attention(query, query, query, dropout_p=0.1).sum().backward()
    # As in torch's CUDA build. The scores alone would be 128 times the query.
    assert torch.cuda.max_memory_allocated() // query.nbytes == 9


def test_a_convolution_keeps_channels_last(gpu):
    layer = nn.Conv2d(4, 4, 3).to("cuda", memory_format=torch.channels_last)
    y = layer(torch.randn(2, 4, 8, 8).cuda())
    (gradient,) = torch.autograd.grad(y.sum(), layer.weight)
    assert y.stride(1) == gradient.stride(1) == 1


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_saves_its_gates_and_gets_a_note(gpu, kind):
    layer, x = kind(16, 16).cuda(), torch.randn(4, 256, 16).cuda()
    before = torch.cuda.memory_allocated()
    y, _ = layer(x)
    assert torch.cuda.memory_allocated() - before > 4 * y.nbytes
    assert notes_with(gpu, "cuDNN, which") == 1


def test_a_race_is_still_found(gpu):
    x = torch.ones(4, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x.sum()
    assert [it.kind for it in gpu.races] == ["RAW"]


# Stand-ins


@on_both_devices
def test_every_read_gives_the_stand_in_with_one_note(gpu, device):
    x = torch.randn(LARGE, device=device)
    assert x[0, 0].item() == x.cpu().numpy()[5, 5] == copy.deepcopy(x)[1, 1].item() == 1
    assert x[0, :2].tolist() == torch.tensor([x[0, 0], x[0, 1]]).tolist() == [1, 1]
    assert f"{x.mean():.1f}" == "1.0" and repr(x).startswith("tensor([[1., 1.")
    assert x.isfinite().all() and not x.isnan().any() and not torch.equal(x, x[:2])
    assert notes_with(gpu, "made-up") == 1


def test_small_cpu_tensors_are_real_until_one_with_no_values_is_written_into_them(gpu):
    a, b = torch.full((2,), 5.0), torch.full((2,), 5.0)
    assert (a + b).tolist() == [10, 10] and not notes_with(gpu, "made-up")
    a.copy_(torch.zeros(2, device="cuda"))
    b.add_(torch.randn(LARGE)[0, :2])
    assert (a.tolist(), b.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize("is_done", [False, True])
def test_the_flag_that_ends_generation_is_followed(gpu, is_done):
    unfinished = torch.ones(2, dtype=torch.int64, device="cuda")
    unfinished = unfinished & ~torch.full((2,), is_done, device="cuda")
    assert bool(unfinished.max() == 0) is is_done


def test_distributions_accept_their_arguments(gpu):
    x = torch.randn(3, 5, device="cuda")
    assert torch.distributions.Categorical(x.softmax(-1)).sample().shape == (3,)
    assert torch.distributions.Normal(x, x.exp()).log_prob(x).shape == (3, 5)


# Shapes


def test_a_shape_that_depends_on_values_is_bounded_or_refused(gpu):
    x = torch.randn(3, 5, device="cuda")
    assert x[x > 0].shape == (15,) and notes_with(gpu, "x[mask]") == 1
    with pytest.raises(NotImplementedError, match=r"bincount.*depends on values"):
        x.long().flatten().bincount()


def test_packed_sequences_use_their_real_lengths(gpu):
    x = torch.randn(2, 5, 3, device="cuda", requires_grad=True)
    packed = nn.utils.rnn.pack_padded_sequence(x, [4, 2], batch_first=True)
    assert packed.data.is_cuda and packed.data.shape == (6, 3)
    assert packed.batch_sizes.tolist() == [2, 2, 1, 1]
    nn.utils.rnn.pad_packed_sequence(packed)[0].sum().backward()
    assert x.grad.is_cuda


def test_an_encoder_evaluates_with_a_padding_mask(gpu):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)
    x, mask = torch.randn(2, 3, 8).cuda(), torch.zeros(2, 3, dtype=torch.bool).cuda()
    with torch.no_grad():
        assert encoder.cuda().eval()(x, src_key_padding_mask=mask).shape == x.shape


def test_ctc_loss_has_a_gradient(gpu):
    x = torch.randn(6, 2, 4, device="cuda", requires_grad=True)
    F.ctc_loss(x, torch.ones(2, 3, dtype=torch.int64), [6, 6], [3, 3]).backward()
    assert x.grad.is_cuda and x.grad.shape == x.shape
    with pytest.raises(NotImplementedError, match="concatenated targets"):
        F.ctc_loss(x, torch.ones(5).long(), torch.tensor([6, 6]), x[0, :, 0].long())


def test_a_custom_operator_needs_a_fake_kernel(gpu):
    @torch.library.custom_op("no_values::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        raise AssertionError("no kernel may run")

    x = torch.ones(3, device="cuda")
    with pytest.raises(NotImplementedError, match=r"no_values::twice.*register_fake"):
        twice(x)
    twice.register_fake(lambda x: x.new_empty(2 * len(x)))
    assert twice(x).shape == (6,)


# The bytes


@on_both_devices
def test_the_bytes_cannot_leave(gpu, device):
    x = torch.randn(LARGE, device=device)
    exports = [torch.from_dlpack, torch.utils.dlpack.to_dlpack, torch.Tensor.to_sparse]
    for export in exports:
        with pytest.raises(NotImplementedError, match="no values"):
            export(x)


def test_ids_masks_and_lengths_keep_their_values_on_the_gpu(gpu):
    ids = torch.tensor([[7, 5, 0], [3, 0, 0]]).cuda()
    mask = ids.ne(0)
    assert mask.sum(1).tolist() == [2, 1] and ids[mask].cpu().tolist() == [7, 5, 3]
    assert torch.randn(2, 3, 8, device="cuda")[mask].shape == (3, 8) and gpu.notes[1:] == []
    ids.copy_(torch.randn(2, 3, device="cuda").argsort())
    assert ids.tolist() == [[1] * 3] * 2 and notes_with(gpu, "made-up") == 1


HUGE = """
import copy, resource, torch, stridewise as sw
with sw.simulate_cuda(values=False):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model = copy.deepcopy(torch.nn.Linear(2**14, 2**14).share_memory()).cuda()
    model(torch.ones(2**14, device="cuda")).sum().backward()
    print(torch.cuda.max_memory_allocated())
    for device in ("cpu", "cuda"):
        x = torch.empty(0, device=device).resize_(2**28).fill_(2)
        torch.randn(2**28, out=torch.empty(0, device=device))
        x.untyped_storage().resize_(0).resize_(x.nbytes).fill_(1)
        torch.vmap(torch.sin)(x.view(2, -1)).cpu().numpy()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no resource module")
def test_gigabytes_of_tensors_take_no_real_memory():
    done = subprocess.run([sys.executable, "-c", HUGE], capture_output=True, text=True, check=False)
    if not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):  # torch 2.11
        assert "Resizing a tensor that has no values needs" in done.stderr
        assert 2 * GIB < float(done.stdout) < 2.01 * GIB
        return
    assert done.returncode == 0, done.stderr
    peak, growth = map(float, done.stdout.split())
    assert 2 * GIB < peak < 2.01 * GIB and growth < 1.5


@pytest.mark.parametrize(("no_graph", "kept"), [(torch.no_grad, 2**19), (torch.inference_mode, 0)])
def test_autocast_keeps_its_copy_of_a_weight_where_torch_does(no_graph, kept):
    with sw.simulate_cuda(values=False):
        layer, x = torch.nn.Linear(512, 512, bias=False).cuda(), torch.ones(512, device="cuda")
        before = torch.cuda.memory_allocated()
        with torch.autocast("cuda"):
            with no_graph():
                layer(x)
            assert torch.cuda.memory_allocated() - before == kept
            assert layer(x).requires_grad
