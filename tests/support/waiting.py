"""Statements that make the host wait on a GPU, and some that do not.

`test_syncs.py` checks them in the simulator, and on the null GPU where that can run them.
`variables` makes the names that they use.
"""

import copy
import io
from pathlib import Path

import numpy as np
import torch
import torch.utils.checkpoint

WAITS = [
    "s.item()",
    "bool(s)",
    "torch.equal(x, x + 1)",
    "torch.allclose(x, x)",
    "x.cpu()",
    "x.new_tensor([1.0, 2.0])",
    "x.nonzero()",
    "x.masked_select(m)",
    "x[m]",
    "x[torch.tensor([0, 1])]",
    "x[[0, 1]]",
    "x[i[0]]",
    "x[:i[1]]",
    "x[[0, 1]] = s",
    "x[m] = s",
    "x.index_put_((m,), torch.tensor(1.0), accumulate=True)",
    "x.masked_fill(m, s)",
    "torch.zeros(2).fill_(s)",
    "x.index_fill(0, i, s)",
    "x.clamp(min=s, max=1.0)",
    "x.add(x, alpha=s)",
    "torch.where(m, x, torch.tensor(0.0))",
    "F.one_hot(i)",
    "i.repeat_interleave(i)",
    "torch.bincount(i, minlength=4)",
    "torch.histc(x, 4)",
    "i.unique()",
    "i.unique_consecutive()",
    "x.unique(dim=0)",
    "torch.distributions.Normal(x, s.exp(), validate_args=True)",
    "x.new_zeros(3000).mode()",
    "torch.searchsorted(x[0], x, sorter=x[0].argsort())",
    "torch.isin(i, i.repeat(20))",
    "F.ctc_loss(x[:, None].log_softmax(2), i[None, 1:], torch.tensor([4]), torch.tensor([1]))",
    "x.requires_grad_().prod().backward()",
    "x.requires_grad_().prod(0).sum().backward()",
    "x.requires_grad_().cumprod(0).sum().backward()",
    "x.requires_grad_().masked_scatter(m, x + 1).sum().backward()",
    "torch.linalg.eig(x[:3])",
    "torch.arange(i[1], device=x.device)",
    "torch.linspace(s, s + 1, 3, device=x.device)",
    "x.narrow(0, i[0], 1)",
    "torch.cov(x)",
    "torch.corrcoef(x)",
    "torch.nn.utils.rnn.pack_padded_sequence(x, torch.tensor([1, 4, 2]), enforce_sorted=False)",
    "scaled_step(x)",
    "x.grad = x + 1; nn.utils.clip_grad_norm_([x], 1.0, error_if_nonfinite=True)",
    "torch.allclose(x[:0], x[:0])",
    "x[:0].nonzero()",
    "x[:0][m[:0]]",
    "x[:0].masked_select(m[:0])",
    "x[[True, False, True, False]]",
    "x[range(2)]",
    "x[np.array([0, 1])]",
    "x[0] = torch.ones(3)",
    "x[m] += 1",
    "x.tolist()",
    'f"{s:.2f}"',
    "torch.tensor(1.0, device=x.device)",
    "torch.as_tensor([1, 2], device=x.device)",
    "torch.tensor([s, s])",
    "torch.full((2,), s, device=x.device)",
    "torch.ones(2).cuda()",
    "torch.ones(2).pin_memory().cuda()",
    "torch.ones(2).type_as(x)",
    'x.T.to("cpu", torch.half, non_blocking=True)',
    "x.copy_(torch.tensor(1.0))",
    "x.copy_(torch.ones(3))",
    "s.copy_(torch.tensor(1.0))",
    "nn.Linear(2, 2).cuda()",
    "nn.init.trunc_normal_(x)",
    "torch.save(x, io.BytesIO())",
    "x.untyped_storage().cpu()",
    "x.untyped_storage()[0]",
    "F.cross_entropy(x[:2].requires_grad_(), i, x[0], label_smoothing=0.1).backward()",
    "torch.distributions.Categorical(logits=x).sample()",
    "torch.isin(i, i.repeat(20), assume_unique=True)",
    "x.repeat_interleave(i.repeat(2), 0)",
    "x.repeat_interleave(i[1], 0)",
    "x.split(i[1])",
    "torch.addcmul(x, x, x, value=s)",
    "torch._foreach_copy_([x], [torch.ones(4, 3)])",
    "torch.slice_scatter(x, torch.ones(4, 3))",
    "torch.diagonal_scatter(x, torch.ones(3))",
    "x.bernoulli_(torch.tensor(0.5))",
    "x.requires_grad_().masked_fill(m, s.requires_grad_()).sum().backward()",
    "x.requires_grad_()[:, :1].prod(1).sum().backward()",
    "(x.requires_grad_() * torch.tensor(2.0, requires_grad=True)).sum().backward()",
    "nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, device=x.device), "
    "1)(x.new_ones(3, 1, 4), x.new_zeros(3, 3))",
    "torch.linalg.matrix_exp(x[:3])",
    "torch.linalg.cholesky(x[:0, :0])",
    "step(torch.optim.ASGD, x)",
    "step(torch.optim.Adafactor, x)",
    "step(torch.optim.ASGD, x, foreach=False)",
    "step(torch.optim.Adafactor, x, foreach=False)",
    "step(torch.optim.SGD, x, lr=s)",
]

DOES_NOT_WAIT = [
    "torch.isclose(x, x).all()",
    "torch.nonzero_static(m, size=2)",
    "x[i]",
    "x[torch.tensor([True, False, True, False])]",
    "x[torch.tensor([True, False, True, False])] = s",
    "x[0] = 1.0",
    "x[0, 0] = s",
    "x[i] = s",
    "x[m] = 1.0",
    "x[:, m[0]] = 1.0",
    "x[m] = torch.ones(1)",
    "x.index_put_((i,), s, accumulate=True)",
    "x.masked_fill(m, 1.0)",
    "x.masked_fill(m, torch.tensor(1.0))",
    "x.fill_(s)",
    "x.fill_(torch.tensor(1.0))",
    "x.index_fill(0, i, 1.0)",
    "x.clamp(min=s)",
    "x * torch.tensor(2.0)",
    "torch.where(m, x, s)",
    "torch.where(m, x, 0.0)",
    "x.masked_scatter(m, x + 1)",
    "F.one_hot(i, 4)",
    "x.repeat_interleave(2, dim=0)",
    "i.repeat_interleave(i, output_size=1)",
    "torch.histc(x, 4, 0, 1)",
    "torch.multinomial(x.abs(), 1)",
    "torch.multinomial(x.abs(), 2, replacement=True)",
    "torch.normal(x, 1.0)",
    "torch.bernoulli(x.sigmoid())",
    "torch.randperm(5, device=x.device)",
    "x.median(0)",
    "x.median()",
    "x.kthvalue(2)",
    "x.mode()",
    "x.quantile(0.5)",
    "x.quantile(s.sigmoid())",
    "torch.searchsorted(x[0].sort().values, x)",
    "torch.isin(x, x[0])",
    "F.embedding(i, x, max_norm=1.0)",
    "F.embedding(i, x.requires_grad_(), scale_grad_by_freq=True).sum().backward()",
    "F.embedding_bag(i[None], x.requires_grad_()).sum().backward()",
    "F.cross_entropy(x[:2].requires_grad_(), i).backward()",
    "x.requires_grad_().max().backward()",
    "x.requires_grad_()[i].sum().backward()",
    "x.tensor_split(torch.tensor([1, 2]))",
    "torch.nn.utils.rnn.pack_padded_sequence(x, torch.tensor([4, 2, 1]))",
    "torch._assert_async(m.any())",
    "torch._amp_foreach_non_finite_check_and_unscale_([x], x.new_zeros(1), x.new_ones(1))",
    "torch._amp_update_scale_(x.new_ones(1), i.new_zeros(1).int(), x[0, :1], 2.0, 0.5, 10)",
    "x.grad = x + 1; torch.nn.utils.clip_grad_norm_([x], 1.0)",
    "x.grad = x + 1; torch.optim.Adam([x]).step()",
    "x.grad = x + 1; torch.optim.Adam([x], fused=True).step()",
    "scaled_step(x, fused=True)",
    "torch.amp.GradScaler().scale(s)",
    "x.grad = x + 1; nn.utils.clip_grad_norm_([x], 1.0, foreach=False)",
    'x.grad = x + 1; nn.utils.clip_grad_norm_([x], 1.0, "inf")',
    "x.grad = x + 1; nn.utils.clip_grad_value_([x], 1.0)",
    "torch.equal(x, x)",
    "torch.equal(i, i)",
    "torch.equal(x[:0], x[:0] + 1)",
    "i[:0].unique()",
    "i[:0].bincount()",
    "i[:0].repeat_interleave(i[:0])",
    "x[:0].cpu()",
    "x[[]]",
    "x[True]",
    "x[0] = torch.tensor(1.0)",
    "x[:, 0] = 0",
    "x[i] = torch.ones(3).cuda(non_blocking=True)",
    "x[i] += 1",
    "x[m] = torch.tensor(1.0)",
    "torch.full((2,), 1.0, device=x.device)",
    "torch.scalar_tensor(1.0, device=x.device)",
    "torch.ones(2).cuda(non_blocking=True)",
    "torch.ones(2).to(x.device, torch.half, non_blocking=True)",
    'x.to("cpu", non_blocking=True)',
    'x[:, 0].to("cpu", non_blocking=True)',
    "nn.Linear(2, 2, device=x.device)",
    "nn.Embedding(4, 2, padding_idx=0, device=x.device)",
    "copy.deepcopy(x)",
    "x.untyped_storage().resize_(400)",
    "torch.manual_seed(0); torch.cuda.get_rng_state()",
    "torch.utils.checkpoint.checkpoint(F.dropout, x.requires_grad_(), "
    "use_reentrant=False).sum().backward()",
    "F.embedding(i.repeat(2000), x.requires_grad_()).sum().backward()",
    "F.embedding(i.repeat(2000), x.requires_grad_(), scale_grad_by_freq=True).sum().backward()",
    "F.embedding(i.repeat(2000), x, max_norm=1.0)",
    'F.embedding_bag(i.repeat(2000)[None], x.requires_grad_(), mode="max").sum().backward()',
    "F.embedding_bag(i.repeat(2000)[None], x.requires_grad_(), padding_idx=0).sum().backward()",
    "F.cross_entropy(x[:2].requires_grad_(), i, label_smoothing=0.1).backward()",
    "F.cross_entropy(x[:2].requires_grad_(), i, x[0]).backward()",
    "F.scaled_dot_product_attention(*[x.new_ones(1, 2, 16, 16).half().requires_grad_()] * 3, "
    "dropout_p=0.1).sum().backward()",
    "F.scaled_dot_product_attention(*[x.new_ones(1, 2, 16, 16).requires_grad_()] * 3, "
    "dropout_p=0.1).sum().backward()",
    "x.repeat(9000, 1).sort(0)",
    "x.repeat(9000, 1).flatten().topk(5000)",
    "x.repeat(9000, 1).flatten().cumsum(0)",
    "x.repeat(9000, 1).median()",
    "x.repeat(9000, 1).nanmedian()",
    "x.repeat(9000, 1).kthvalue(5, 0)",
    "x.new_zeros(2048).mode()",
    "torch.randperm(50000, device=x.device)",
    "torch.multinomial(x.abs().repeat(1, 9000), 5)",
    "torch.distributions.Categorical(logits=x, validate_args=False).sample()",
    "torch.poisson(x.abs())",
    "torch.isin(i, torch.tensor([1, 2]).cuda(non_blocking=True))",
    "torch.tril_indices(3, 3, device=x.device)",
    "x.roll(1)",
    "torch.bucketize(x, x[0])",
    "torch.lerp(x, x, s)",
    "torch._foreach_mul_([x], s)",
    "torch._foreach_add_([x], s, alpha=1)",
    "torch._foreach_div_([x], torch.tensor(1.0))",
    "torch._foreach_copy_([x], [torch.ones(4, 3)], non_blocking=True)",
    "x.requires_grad_()[:, :1].cumprod(1).sum().backward()",
    "x.requires_grad_().norm().backward()",
    "nn.utils.rnn.pad_sequence([x, x[:2]])",
    "nn.utils.rnn.pad_packed_sequence(nn.utils.rnn.pack_padded_sequence(x, torch.tensor([4, 2, "
    "1])))",
    "nn.utils.parameters_to_vector([x])",
    "nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, device=x.device), "
    "1)(x.new_ones(3, 1, 4))",
    'torch.autocast("cuda")(torch.mm)(x, x.T)',
    "torch.linalg.solve_triangular(x[:3], x[:3], upper=True)",
    "step(torch.optim.Adagrad, x)",
    "step(torch.optim.Muon, x)",
    "step(torch.optim.Adagrad, x, foreach=False)",
    "step(torch.optim.SGD, x, fused=True)",
    "step(torch.optim.AdamW, x, fused=True)",
    "step(torch.optim.Adagrad, x, fused=True)",
    "step(torch.optim.AdamW, x, capturable=True)",
    "step(torch.optim.SGD, x, momentum=0.9)",
]
for _name in ("SGD", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Rprop", "Adadelta"):
    DOES_NOT_WAIT += [f"step(torch.optim.{_name}, x, foreach={flag})" for flag in (None, False)]

# The null GPU has no cuSOLVER, so these are from torch's source.
WAITS_BY_THE_SOURCE = [
    "torch.linalg.inv(x[:3])",
    "torch.linalg.inv_ex(x[:3], check_errors=True)",
    "torch.linalg.solve(x[:3], x[3])",
    "torch.linalg.cholesky(x.T @ x)",
    "torch.linalg.svd(x)",
    "torch.linalg.eigh(x.T @ x)",
    "torch.linalg.lstsq(x, x)",
]
DOES_NOT_WAIT_BY_THE_SOURCE = [
    "torch.linalg.inv_ex(x[:3])",
    "torch.linalg.solve_ex(x[:3], x[3])",
    "torch.linalg.cholesky_ex(x.T @ x)",
    "torch.linalg.det(x[:3])",
]

# Torch 2.13 copies the number to the GPU. Torch 2.16 gives it to a kernel that fills.
_INDEXING = Path(torch.__file__).parent / "include/ATen/TensorIndexing.h"
(DOES_NOT_WAIT if b"try_dispatch_index_fill_" in _INDEXING.read_bytes() else WAITS).extend(
    ["x[0, 0] = 1.0", "x[i] = 1.0", "x[i, i] = 0"]
)
# Torch 2.14 checks in a kernel that no deviation is negative.
(WAITS if torch.__version__ < "2.14" else DOES_NOT_WAIT).append("torch.normal(x, x.abs())")


def variables():
    x = torch.randn(4, 3, generator=torch.Generator().manual_seed(0)).cuda()
    mask = (x.cpu() > 0).cuda()  # no kernel of the null GPU writes anything
    made = {"x": x, "i": torch.tensor([0, 1]).cuda(), "m": mask, "s": torch.tensor(0.5).cuda()}
    modules = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "np": np, "copy": copy}
    return {**modules, **made, "io": io, "step": step, "scaled_step": scaled_step}


def step(optimizer_class, x, **options):
    """Two steps, because the first makes the state."""
    optimizer = optimizer_class([x.requires_grad_()], **options)
    for _ in range(2):
        x.square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def scaled_step(x, **options):
    optimizer, scaler = torch.optim.AdamW([x.requires_grad_()], **options), torch.amp.GradScaler()
    scaler.scale(x.sum()).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()
