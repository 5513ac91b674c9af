"""`scaled_dot_product_attention` chooses its kernel by the card, and by the version of torch.

Only the plain kernel keeps the matrix of scores, so the choice can change the peak many times over.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend
from torch.nn.functional import pad

from stridewise._torch.modes import attention_priorities, cuda_autocast_off, operator_named
from stridewise.cuda.adapter import fused
from stridewise.cuda.adapter.hollow import has_no_values
from stridewise.cuda.cards import Chip

_HALF = (torch.float16, torch.bfloat16)
_ALIGNMENT = 8  # elements: of a head for flash, and of a mask's rows for the efficient kernel
_FLASH = operator_named("_scaled_dot_product_flash_attention")
_EFFICIENT = operator_named("_scaled_dot_product_efficient_attention")
_SAFE_SOFTMAX = operator_named("_safe_softmax")
_SINCE_2_14 = torch.__version__ >= "2.14"
_USUAL_ORDER = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass
class _Attention:
    chip: Chip
    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    @property
    def _operands(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.query, self.key, self.value

    @property
    def _learns(self) -> bool:
        return torch.is_grad_enabled() and any(part.requires_grad for part in self._operands)

    def _can_fuse(self, *, takes_groups: bool) -> bool:
        query, key, value = self._operands
        if any(
            part.dim() != 4 or part.stride(-1) != 1 or not part.numel() for part in self._operands
        ):
            return False
        heads, groups = query.shape[1], key.shape[1]
        has_groups = takes_groups and self.enable_gqa and heads % groups == 0
        return (
            len(query) == len(key) == len(value)
            and key.shape[1:3] == value.shape[1:3]
            and query.shape[-1] == key.shape[-1]
            and (heads == groups or has_groups)
        )

    def _can_use_flash(self) -> bool:
        width, capability = self.query.shape[-1], self.chip.capability
        is_too_wide = width > 192 and (width <= 224 or self.dropout_p > 0)
        return (
            torch.backends.cuda.flash_sdp_enabled()
            and self._can_fuse(takes_groups=True)
            and capability >= (8, 0)
            and self.query.dtype in _HALF
            and self.attn_mask is None
            and width == self.value.shape[-1] <= 256
            and not (self._learns and self.chip.has_little_shared_memory and is_too_wide)
            and (not self.is_causal or self.query.shape[2] == self.key.shape[2])
        )

    def _can_use_efficient(self) -> bool:
        dtype, is_older = self.query.dtype, self.chip.capability < (8, 0)
        alignment = 8 if dtype in _HALF else 1 if is_older else 4
        return (
            torch.backends.cuda.mem_efficient_sdp_enabled()
            and self._can_fuse(takes_groups=_SINCE_2_14)
            and dtype in (torch.float32, torch.float16, None if is_older else torch.bfloat16)
            and all(part.shape[-1] % alignment == 0 for part in self._operands)
            and (self.attn_mask is None or self.attn_mask.stride(-1) == 1)
        )

    def _can_use_cudnn(self) -> bool:
        return (
            torch.backends.cuda.cudnn_sdp_enabled()
            and self._can_fuse(takes_groups=True)
            and self.chip.capability >= (8, 0)
            and self.query.dtype in _HALF
            and all(part.shape[-1] % 8 == 0 and part.shape[-1] <= 128 for part in self._operands)
            and self.key.shape[2] > 1
            and not (self.attn_mask is not None and self.attn_mask.requires_grad)
            and not torch.are_deterministic_algorithms_enabled()
        )

    def with_a_batch(self) -> "_Attention":
        query, key, value = (part.unsqueeze(0) for part in self._operands)
        return replace(self, query=query, key=key, value=value)

    def run(self) -> Tensor:
        kernels = {
            SDPBackend.FLASH_ATTENTION: (self._can_use_flash, self._flash),
            SDPBackend.EFFICIENT_ATTENTION: (self._can_use_efficient, self._efficient),
            SDPBackend.CUDNN_ATTENTION: (self._can_use_cudnn, self._cudnn),
            SDPBackend.MATH: (torch.backends.cuda.math_sdp_enabled, self._plain),
        }
        order = [kernel for kernel in attention_priorities() if kernel in kernels]
        if order[:3] == _USUAL_ORDER and self.chip.capability[0] in (9, 10):
            order.insert(0, SDPBackend.CUDNN_ATTENTION)
        for can_use, use in map(kernels.__getitem__, order):
            if can_use():
                return use(self._mask_to_add())
        raise RuntimeError("No available kernel. Aborting execution.")

    def _mask_to_add(self) -> Tensor | None:
        mask = self.attn_mask
        return _to_add(mask, self.query) if mask is not None and mask.dtype is torch.bool else mask

    def _flash(self, _: Tensor | None) -> Tensor:
        width = self.query.shape[-1]
        missing = -width % _ALIGNMENT
        padded = [pad(part, (0, missing)) if missing else part for part in self._operands]
        scale = width**-0.5 if self.scale is None else self.scale
        result: Tensor = _FLASH(*padded, self.dropout_p, self.is_causal, scale=scale)[0]
        return result[..., :width] if missing else result

    def _efficient(self, mask: Tensor | None) -> Tensor:
        if mask is not None and any(stride % _ALIGNMENT for stride in mask.stride()[:-1]):
            keys = mask.shape[-1]
            mask = pad(mask, (0, _ALIGNMENT - keys % _ALIGNMENT))[..., :keys]
        return self._cudnn(mask)

    def _cudnn(self, mask: Tensor | None) -> Tensor:
        """It saves what the efficient kernel saves, and we take it to need the same workspace."""
        bias = None if mask is None else mask.expand(*self.query.shape[:3], self.key.shape[2])
        has_backward = self._learns or (bias is not None and bias.requires_grad)
        options = has_backward, self.dropout_p, self.is_causal
        result: Tensor = _EFFICIENT(*self._operands, bias, *options, scale=self.scale)[0]
        return result

    def _plain(self, mask: Tensor | None) -> Tensor:
        """Torch's own version would take the CPU's dropout, and would not add the mask in place."""
        dtype = self.query.dtype
        widens = dtype in _HALF and not torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
        query, key, value = (part.float() if widens else part for part in self._operands)
        scale = query.shape[-1] ** -0.5 if self.scale is None else self.scale
        root = math.sqrt(abs(scale))
        scaled = query * math.copysign(root, scale)
        if self.is_causal:
            if mask is not None:
                raise RuntimeError("Explicit attn_mask should not be set when is_causal=True")
            # With no values, a real mask would be computed in every layer, and never read.
            make = query.new_empty if has_no_values(query) else query.new_ones
            mask = _to_add(make((query.shape[-2], key.shape[-2]), dtype=torch.bool).tril(), query)
        keys, values = (self._for_each_head(part) for part in (key, value))
        scores = scaled @ (keys.mT * root)
        if mask is not None:
            scores.add_(mask)
        scores = _SAFE_SOFTMAX(scores, -1)
        scores = fused.dropout(scores, self.dropout_p, train=True)
        _weights = scores.to(dtype)  # the kernel returns them too
        return (scores @ values).to(dtype)

    def _for_each_head(self, part: Tensor) -> Tensor:
        if not self.enable_gqa or part.shape[-3] == self.query.shape[-3]:
            return part
        repeats, rest = divmod(self.query.shape[-3], part.shape[-3])
        if rest:
            raise RuntimeError("Number of heads in key and value must divide the number of heads")
        return part.repeat_interleave(repeats, -3)


def _to_add(mask: Tensor, query: Tensor) -> Tensor:
    return torch.where(mask, query.new_zeros(()), query.new_full((), -math.inf))


def can_use(kernel: SDPBackend, chip: Chip, params: Any) -> bool:
    """`params` is a `torch.backends.cuda.SDPAParams`."""
    tensors = params.query, params.key, params.value, params.attn_mask
    call = _Attention(chip, *tensors, params.dropout, params.is_causal, None, params.enable_gqa)
    return {
        SDPBackend.FLASH_ATTENTION: call._can_use_flash,
        SDPBackend.EFFICIENT_ATTENTION: call._can_use_efficient,
        SDPBackend.CUDNN_ATTENTION: call._can_use_cudnn,
    }[kernel]()


def attention(chip: Chip, /, *args: Any, **kwargs: Any) -> Tensor:
    call = _Attention(chip, *args, **kwargs)
    if not call.query.dtype == call.key.dtype == call.value.dtype:
        raise RuntimeError(
            "Expected query, key, and value to have the same dtype, but got query.dtype: "
            f"{call.query.dtype} key.dtype: {call.key.dtype} and value.dtype: {call.value.dtype}"
        )
    mask = call.attn_mask
    if mask is not None and mask.dtype not in (torch.bool, torch.float32, call.query.dtype):
        raise RuntimeError(
            "Expected attn_mask dtype to be bool or float or to match query dtype, but got "
            f"attn_mask.dtype: {mask.dtype} and query.dtype: {call.query.dtype}"
        )
    with cuda_autocast_off():
        if _SINCE_2_14 and call.query.dim() == call.key.dim() == call.value.dim() == 3:
            return call.with_a_batch().run().squeeze(0)
        return call.run()
