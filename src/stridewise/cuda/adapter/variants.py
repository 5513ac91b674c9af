"""Functions whose C++ code asks a tensor for its device, and would choose the CPU's variant."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import mkldnn_off, unpad, unwrapped
from stridewise.cuda.adapter import fused, recurrent
from stridewise.cuda.adapter.attention import attention
from stridewise.cuda.adapter.autocast import Autocast
from stridewise.cuda.adapter.devices import CUDA
from stridewise.cuda.adapter.hollow import has_no_values, spread_of
from stridewise.cuda.adapter.memory import Memory
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.guesses import Guess
from stridewise.cuda.machine import Machine
from stridewise.profiling.watching import tensors_in

_CTC_ARGUMENTS = ["log_probs", "targets", "input_lengths", "target_lengths", "blank", "reduction"]
_CTC_ARGUMENTS += ["zero_infinity"]
_ATTENTION = ["query", "key", "value", "attn_mask", "dropout_p", "is_causal"]
_LOWER_RIGHT = "The mask of causal_lower_right was made as a tensor, which a GPU may not need."
_MEAN = 1
_RECURRENT = "A GPU runs an LSTM, a GRU or an RNN in cuDNN, which needs another amount of memory."


class Variants:
    def __init__(self, machine: Machine, memory: Memory, autocast: Autocast, mode: Any) -> None:
        self._machine, self._memory, self._autocast, self._mode = machine, memory, autocast, mode

    def handlers(self) -> dict[Any, Any]:
        quantiles = [torch.quantile, torch.nanquantile, Tensor.quantile, Tensor.nanquantile]
        softmaxes = [torch.softmax, torch.log_softmax, Tensor.softmax, Tensor.log_softmax]
        return {
            **dict.fromkeys(recurrent.CELLS, self._recurrent),
            **dict.fromkeys(quantiles, self._quantile),
            torch.nn.functional.one_hot: self._one_hot,
            torch.nn.functional.scaled_dot_product_attention: self._attention,
            torch.ctc_loss: self._ctc_loss,
            torch.dropout: partial(self._fused, fused.dropout),
            torch.rms_norm: partial(self._fused, fused.rms_norm),
            torch.nn.functional.linear: self._linear,
            torch.batch_norm: partial(self._fused, fused.batch_norm),
            torch.group_norm: partial(self._fused, fused.group_norm),
            **{func: partial(self._fused, partial(fused.softmax, func)) for func in softmaxes},
            torch.lstm_cell: partial(self._fused, recurrent.lstm_cell),
            torch.gru_cell: partial(self._fused, recurrent.gru_cell),
            unpad(): self._unpad,
        }

    def _one_hot(self, func: Any, tensor: Tensor, num_classes: int = -1) -> Any:
        if num_classes == -1 and has_no_values(tensor) and not spread_of(tensor):
            raise refusal("one_hot with no values and no num_classes", "Pass num_classes.")
        return self._mode.call(func, (tensor, num_classes), {}, reads_on_cpu_only=num_classes != -1)

    def _quantile(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Torch 2.11 reads `q` to check its range, but only on the CPU."""
        return self._mode.call(func, args, kwargs, reads_on_cpu_only=True)

    def _is_on_device(self, *values: Any) -> bool:
        return any(map(self._memory.on_device, tensors_in(values)))

    def _attention(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        operands = tensors_in([*args, *kwargs.values()])
        if not self._is_on_device(operands):
            return self._mode.call(func, args, kwargs)
        if any(type(operand).__name__ == "CausalBias" for operand in operands):
            return self._causal_bias(func, **dict(zip(_ATTENTION, args, strict=False)), **kwargs)
        if not all(map(self._memory.on_device, operands)):
            raise RuntimeError("Expected query, key, value and the mask on the same device")
        on_the_card = partial(attention, self._memory.chip)
        return self._mode.call(partial(self._autocast.as_for, func, on_the_card), args, kwargs)

    def _causal_bias(self, func: Any, attn_mask: Any, **given: Any) -> Any:
        """Torch's `CausalBias` only describes a mask, and is on no device."""
        rows, columns = attn_mask.seq_len_q, attn_mask.seq_len_kv
        if rows == columns or attn_mask.variant.name == "UPPER_LEFT":
            return self._attention(func, **given | {"is_causal": True})
        self._machine.note(_LOWER_RIGHT, Guess.OTHER_KERNEL)
        with self._mode:
            mask = given["query"].new_ones(rows, columns, dtype=torch.bool).tril_(columns - rows)
        return self._attention(func, attn_mask=mask, **given)

    def _fused(self, on_gpu: Any, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Under vmap or torch.func, torch takes such a function apart on a GPU too."""
        operands = tensors_in([*args, *kwargs.values()])
        is_wrapped = any(unwrapped(tensor) is not None for tensor in operands)
        if is_wrapped or not self._is_on_device(operands):
            return self._mode.call(func, args, kwargs)
        return self._mode.call(partial(self._autocast.as_for, func, on_gpu), args, kwargs)

    def _linear(self, func: Any, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
        if bias is None or input.dim() == 2 or input.is_contiguous():
            return self._mode.call(func, (input, weight, bias), {})
        return self._fused(fused.linear, func, input, weight, bias)

    def _recurrent(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_on_device(args):
            return self._mode.call(func, args, kwargs)
        is_plain = not kwargs and isinstance(args[3], bool)  # not a packed sequence
        has_projections = func is torch.lstm and is_plain and args[1][0].shape != args[1][1].shape
        if is_plain and not has_projections and not torch.backends.cudnn.enabled:
            return self._fused(partial(recurrent.layers, recurrent.CELLS[func]), func, *args)
        self._machine.note(_RECURRENT, Guess.RECURRENT)
        if self._memory.has_values:
            return self._mode.call(func, args, kwargs)
        with mkldnn_off():  # its meta kernel saves no gates for backward, and a GPU does
            return self._mode.call(func, args, kwargs)

    def _ctc_loss(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = {**dict(zip(_CTC_ARGUMENTS, args, strict=False)), **kwargs}
        if not self._memory.on_device(given["log_probs"]):
            return self._mode.call(func, args, kwargs)
        given["targets"] = self._mode.to(given["targets"], CUDA)
        if given["targets"].dim() == 1 and any(
            map(has_no_values, tensors_in([given["target_lengths"]]))
        ):
            what = "ctc_loss with concatenated targets, whose lengths have no values"
            raise refusal(what, "Keep the lengths on the CPU.")
        for name in ("input_lengths", "target_lengths"):
            if isinstance(given[name], Tensor):
                given[name] = self._mode.fetch(given[name], "ctc_loss").flatten().tolist()
        operands = given.pop("log_probs"), given.pop("targets")
        if given.get("reduction", _MEAN) != _MEAN:
            return self._mode.call(func, operands, given)
        # The mean divides by lengths that C++ puts on the device where no mode sees it.
        losses = self._mode.call(func, operands, {**given, "reduction": 0})
        with self._mode:
            return (losses / losses.new_tensor(given["target_lengths"]).clamp_min(1)).mean()

    def _unpad(self, func: Any, data: Tensor, batch_sizes: Tensor, *rest: Any) -> Any:
        padded, _ = self._mode.call(func, (data, batch_sizes, *rest), {})
        return padded, (batch_sizes[:, None] > torch.arange(int(batch_sizes[0]))).sum(0)
