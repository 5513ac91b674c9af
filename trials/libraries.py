"""Compares the memory of jobs that use bitsandbytes, flash_attn and Triton with the null GPU's.

`--record`, on the null GPU, writes the reference. Without it, the simulator runs with no values,
and the exit code is 1 if a peak differs by more than 2%. Words after the options choose jobs.
"""

import argparse
import gc
import json
import os
import sys
import tempfile
import traceback
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import stridewise as sw
from stridewise.cuda.adapter.patches.supplied import supplying
from stridewise.cuda.adapter.table import flash_attn as flash_kernels

REFERENCE = Path(__file__).with_name("libraries.json")
IDS = (torch.bool, torch.int32, torch.int64)
GOAL = 0.02
BATCH, LENGTH, VOCABULARY = 4, 512, 2048
LENGTHS = [512, 300, 170, 40]


def on_cpu(x: torch.Tensor) -> torch.Tensor:
    """The null GPU can copy only plain bytes."""
    storage = x.untyped_storage().cpu()
    return torch.empty(0, dtype=x.dtype).set_(storage, x.storage_offset(), x.shape, x.stride())


class RealIntegers(TorchDispatchMode):
    """The null GPU computes nothing, but masks and positions choose the kernel and the sizes."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        is_on_gpu = any(x.is_cuda for x in tensors) or "cuda" in str(kwargs.get("device"))
        are_ids = all(x.dtype in IDS and x.nbytes <= 2**20 for x in tensors)
        is_factory = not tensors and func.overloadpacket is not torch.ops.aten.arange
        if not (is_on_gpu and are_ids) or is_factory or func.is_view or func._schema.is_mutable:
            return func(*args, **kwargs)
        if "cpu" in [str(kwargs.get("device")), *(x.device.type for x in tensors if x.dim())]:
            return func(*args, **kwargs)
        args, kwargs = tree_map_only(torch.Tensor, on_cpu, (args, kwargs))
        result = func(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        return tree_map_only(torch.Tensor, lambda x: x.contiguous().cuda(), result)


def real_integers() -> Any:
    return RealIntegers() if torch.cuda.get_device_name() == "Null GPU" else nullcontext()


def save_model(names: list[str]) -> None:
    if not any(getattr(JOBS[name], "func", None) is language_model for name in names):
        return
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=2,
        num_attention_heads=16,
        num_key_value_heads=4,
    )
    with torch.device("meta"):
        model = LlamaForCausalLM(config).bfloat16()
    model.to_empty(device="cpu").save_pretrained(FOLDER)


def train(model: Any, optimizer: Any, loss_of: Any) -> None:
    for _ in range(2):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()


def layer(kind: str, rows: int, **options: Any) -> None:
    import bitsandbytes as bnb

    linear = getattr(bnb.nn, kind)(2048, 4096, **options).cuda()
    x = torch.zeros(rows, 2048, dtype=torch.float16, device="cuda", requires_grad=True)
    torch.cuda.reset_peak_memory_stats()  # loading is in the jobs with a whole model
    with torch.set_grad_enabled(rows > 1):
        result = linear(x)
    if rows > 1:
        result.sum().backward()


def optimizer(name: str) -> None:
    import bitsandbytes as bnb

    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, device="cuda") for _ in range(3)))
    x = torch.zeros(8, 2048, device="cuda")
    steps = getattr(bnb.optim, name)(model.parameters(), lr=0.1)
    train(model, steps, lambda model: model(x).sum())


def batch_of(form: str) -> dict[str, torch.Tensor]:
    tokens = torch.ones(BATCH, LENGTH, dtype=torch.int64)
    batch = {"input_ids": tokens, "labels": tokens}
    if form == "padded":
        batch["attention_mask"] = (torch.arange(LENGTH) < torch.tensor(LENGTHS)[:, None]).long()
    if form == "packed":
        positions = torch.cat([torch.arange(length) for length in LENGTHS])[None]
        batch = {"input_ids": positions, "labels": positions, "position_ids": positions}
    return {name: tensor.cuda() for name, tensor in batch.items()}


def language_model(
    form: str = "full",
    attention: str = "sdpa",
    lora: bool = False,
    trains: bool = True,
    **quantization: Any,
) -> None:
    from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    options = {"quantization_config": BitsAndBytesConfig(**quantization)} if quantization else {}
    model = AutoModelForCausalLM.from_pretrained(
        FOLDER, device_map={"": 0}, dtype=torch.bfloat16, attn_implementation=attention, **options
    )
    torch.cuda.reset_peak_memory_stats()  # threads load the weights, in an order that varies
    batch = batch_of(form)
    if not trains:
        with torch.no_grad(), real_integers():
            model(**batch)
        return
    if quantization:  # backward has no real integers, so flash attention must not run again there
        model = prepare_model_for_kbit_training(model, attention != FLASH)
    if lora:
        model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))

    def loss_of(model: Any) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16), real_integers():
            return model(**batch, use_cache=False).loss

    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    train(model.train(), torch.optim.AdamW(learning), loss_of)


def flash(is_packed: bool, groups: int, width: int) -> None:
    from flash_attn import flash_attn_func, flash_attn_varlen_func

    q, k, v = (
        torch.zeros(4, 2000, heads, width, dtype=torch.float16, device="cuda", requires_grad=True)
        for heads in (16, groups, groups)
    )
    if is_packed:
        starts = torch.tensor([0, 100, 3000, 3500, 7000, 8000], dtype=torch.int32, device="cuda")
        parts = (part.flatten(0, 1) for part in (q, k, v))
        result = flash_attn_varlen_func(*parts, starts, starts, 3500, 3500, causal=True)
    else:
        result = flash_attn_func(q, k, v, dropout_p=0.1, causal=True)
    result.sum().backward()


def liger_loss() -> None:
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    weight = torch.zeros(32000, 1024, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    x = torch.zeros(4096, 1024, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    labels = torch.ones(4096, dtype=torch.int64).cuda()
    LigerFusedLinearCrossEntropyLoss()(weight, x, labels).backward()


NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": "bfloat16"}
DOUBLE = {**NF4, "bnb_4bit_use_double_quant": True}
FOUR_BITS = {"quant_type": "nf4", "compute_dtype": torch.float16}
FLASH = "flash_attention_2"
JOBS = {
    "Linear4bit, 4,096 rows": partial(layer, "Linear4bit", 4096, **FOUR_BITS),
    "Linear4bit, 64 rows": partial(layer, "Linear4bit", 64, **FOUR_BITS),
    "Linear4bit, 1 row": partial(layer, "Linear4bit", 1, **FOUR_BITS),
    "Linear8bitLt": partial(layer, "Linear8bitLt", 4096, has_fp16_weights=False, threshold=6.0),
    "Linear8bitLt, 16-bit weights": partial(layer, "Linear8bitLt", 4096),
    **{
        name: partial(optimizer, name)
        for name in ("AdamW8bit", "AdamW32bit", "Lion8bit", "PagedAdamW8bit", "PagedAdamW32bit")
    },
    "LoRA": partial(language_model, lora=True),
    "QLoRA, nf4": partial(language_model, lora=True, **NF4),
    "QLoRA, double quantization": partial(language_model, lora=True, **DOUBLE),
    "QLoRA, flash, padded": partial(language_model, "padded", FLASH, lora=True, **DOUBLE),
    "LoRA, 8-bit weights": partial(language_model, lora=True, load_in_8bit=True),
    "inference, nf4": partial(language_model, trains=False, **DOUBLE),
    "inference, 8-bit weights": partial(language_model, trains=False, load_in_8bit=True),
    **{
        f"{FLASH}, {form}": partial(language_model, form, FLASH)
        for form in ("full", "padded", "packed")
    },
    "flash_attn_func": partial(flash, False, 16, 64),
    "flash_attn_func, grouped": partial(flash, False, 4, 100),
    "flash_attn_varlen_func": partial(flash, True, 16, 128),
    "flash_attn_varlen_func, grouped": partial(flash, True, 2, 80),
    "Liger's loss": liger_loss,
}


def peak_of(job: Any) -> int:
    """It leaves out cuBLAS's workspaces, which the first products of a process make."""
    x = torch.zeros(8, 8, device="cuda", requires_grad=True)
    (x @ torch.nn.functional.linear(x, x, x[0])).sum().backward()
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    job()
    return torch.cuda.max_memory_allocated() - before


def record(names: list[str]) -> bool:
    """Our flash_attn calls torch's own flash kernels here."""
    torch.library.impl("stridewise::flash_attention", "CUDA", flash_kernels.torchs_forward)
    torch.library.impl(
        "stridewise::flash_attention_backward", "CUDA", flash_kernels.torchs_backward
    )
    peaks = json.loads(REFERENCE.read_text()) if REFERENCE.exists() else {}
    with supplying():
        import flash_attn  # noqa: F401  (before transformers looks for it)

        save_model(names)
        for name in names:
            gc.collect()
            torch.cuda.empty_cache()
            peaks[name] = peak_of(JOBS[name])
            print(f"{name:34}{peaks[name]:14,}", flush=True)
            REFERENCE.write_text(json.dumps(peaks, indent=1) + "\n")
    return True


def compare(names: list[str]) -> bool:
    save_model(names)
    peaks, agreed = json.loads(REFERENCE.read_text()), 0
    for name in names:
        try:
            with sw.simulate_cuda(values=False, gpu="a100-80gb"):
                peak = peak_of(JOBS[name])
        except Exception:
            traceback.print_exc(limit=-5)
            continue
        error = peak / peaks[name] - 1
        agreed += abs(error) <= GOAL
        print(
            f"{name:34}{peaks[name] / 2**20:9.1f}{peak / 2**20:9.1f} MiB{error:+8.2%}", flush=True
        )
    print(f"{agreed} of {len(names)} are within {GOAL:.0%}.")
    return agreed == len(names)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true")
    parser.add_argument("words", nargs="*")
    chosen = parser.parse_args()
    os.environ |= {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "NO"}  # as in the simulator
    names = [name for name in JOBS if any(word in name for word in chosen.words or [""])]
    with tempfile.TemporaryDirectory() as FOLDER:
        sys.exit(not (record if chosen.record else compare)(names))
