"""Jobs for rank 0 of 8. They run on the simulator, and on the null GPU, which records them."""

import contextlib
import gc
import time
from functools import partial

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed import fsdp
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import Replicate, Shard, parallel

RANKS = 8


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.head_size = nn.LayerNorm(width), width // 16
        self.q, self.k, self.v, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        normed = self.norm(x)
        heads = [
            part(normed).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
            for part in (self.q, self.k, self.v)
        ]
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(x)))


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embedding = nn.Embedding(4 * width, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(3)))
        self.head = nn.Linear(width, 4 * width, bias=False)

    def forward(self, tokens):
        logits = self.head(self.blocks(self.embedding(tokens)))
        return F.cross_entropy(logits.flatten(0, 1).float(), tokens.flatten())


def ddp(model, hook=None, **options):
    model = nn.parallel.DistributedDataParallel(model.cuda(), [0], init_sync=False, **options)
    if hook:
        model.register_comm_hook(None, hook)
    return model


def fsdp1(model, **options):
    policy = ModuleWrapPolicy([Block])
    return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=0, **options)


def fsdp2(model, shape=(RANKS,), **options):
    mesh = init_device_mesh("cuda", shape, mesh_dim_names=("copies", "shards")[-len(shape) :])
    for part in (*model.blocks, model):
        fsdp.fully_shard(part, mesh=mesh, **options)
    return model


def tensor_parallel(model, mesh=None):
    columns, rows = parallel.ColwiseParallel, parallel.RowwiseParallel
    plan = {f"blocks.*.{name}": columns() for name in ("q", "k", "v", "up")}
    plan |= {f"blocks.*.{name}": rows() for name in ("out", "down")}
    plan["embedding"] = rows(input_layouts=Replicate())
    plan["head"] = columns(output_layouts=Replicate())
    return parallel.parallelize_module(
        model.cuda(), mesh or init_device_mesh("cuda", (RANKS,)), plan
    )


def both(model):
    mesh = init_device_mesh("cuda", (4, 2), mesh_dim_names=("data", "tensor"))
    for part in (*tensor_parallel(model, mesh["tensor"]).blocks, model):
        fsdp.fully_shard(part, mesh=mesh["data"])
    return model


def redistributed(model):
    """It goes from rows to columns, which is an all-to-all."""
    plan = {"head": parallel.ColwiseParallel(output_layouts=Shard(1))}
    parallel.parallelize_module(model.cuda(), init_device_mesh("cuda", (RANKS,)), plan)
    model.forward = lambda tokens: model.head(model.embedding(tokens)).square().mean()
    return model


BFLOAT16 = {"param_dtype": torch.bfloat16, "reduce_dtype": torch.float32}
WRAPS = {
    "ddp": ddp,
    "ddp with views": partial(ddp, gradient_as_bucket_view=True),
    "ddp with a static graph": partial(ddp, static_graph=True, bucket_cap_mb=5),
    "ddp with a hook": partial(ddp, hook=bf16_compress_hook),
    "fsdp1": fsdp1,
    "fsdp1 in bfloat16": partial(
        fsdp1, mixed_precision=fsdp.MixedPrecision(**BFLOAT16), use_orig_params=True
    ),
    "fsdp1, stage 2": partial(fsdp1, sharding_strategy=fsdp.ShardingStrategy.SHARD_GRAD_OP),
    "fsdp1 with offload": partial(fsdp1, cpu_offload=fsdp.CPUOffload(offload_params=True)),
    "fsdp2": fsdp2,
    "fsdp2 in bfloat16": partial(fsdp2, mp_policy=fsdp.MixedPrecisionPolicy(**BFLOAT16)),
    "fsdp2, stage 2": partial(fsdp2, reshard_after_forward=False),
    "fsdp2 with offload": partial(fsdp2, offload_policy=fsdp.CPUOffloadPolicy()),
    "fsdp2 in two groups": partial(fsdp2, shape=(2, 4)),
    "tensor parallel": tensor_parallel,
    "tensor parallel with fsdp2": both,
    "tensor parallel with an all-to-all": redistributed,
}
JOBS = [*WRAPS, *(f"{name}, with no sync" for name in ("ddp with views", "fsdp1", "fsdp2"))]


def sync_only_if(is_last, model):
    if hasattr(model, "set_requires_gradient_sync"):
        model.set_requires_gradient_sync(is_last)
    return (
        model.no_sync() if hasattr(model, "no_sync") and not is_last else contextlib.nullcontext()
    )


def peaks_of(name, width=1024, length=512):
    """Of allocated and of reserved memory. Call it with a process group."""
    torch.cuda.set_device(0)
    model = WRAPS[name.removesuffix(", with no sync")](Model(width))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False if "parallel" in name else None)
    for _ in range(3):
        for is_last in (False, True) if "no sync" in name else (True,):
            with sync_only_if(is_last, model):
                model(torch.zeros(2, length, dtype=torch.long).cuda()).backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        time.sleep(0.3)  # torch's watchdog needs 0.1 s to see that a collective has ended
    peaks = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    del model, optimizer
    gc.collect()
    return peaks


def join():
    store = dist.HashStore() if hasattr(dist, "HashStore") else None  # the simulator needs none
    dist.init_process_group("nccl", store=store, rank=0, world_size=RANKS)
