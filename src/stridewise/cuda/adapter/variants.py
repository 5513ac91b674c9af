"""Functions whose C++ code asks a tensor for its device, and would choose the CPU's variant."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import mkldnn_off, unpad
from stridewise.cuda.adapter import fused
from stridewise.cuda.adapter.autocast import Autocast
from stridewise.cuda.adapter.devices import CUDA
from stridewise.cuda.adapter.hollow import has_no_values
from stridewise.cuda.adapter.memory import Memory
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.guesses import Guess
from stridewise.cuda.machine import Machine
from stridewise.profiling.watching import tensors_in

_CTC_ARGUMENTS = ["log_probs", "targets", "input_lengths", "target_lengths", "blank", "reduction"]
_CTC_ARGUMENTS += ["zero_infinity"]
_KEEPS_SCORES = (
    "Attention with dropout kept its score matrix, because the CPU has no fused kernel for it. A "
    "GPU needs less memory. For the GPU's figure, use values=False."
)
_MEAN = 1
_RECURRENT = "A GPU runs an LSTM, a GRU or an RNN in cuDNN, which needs another amount of memory."


class Variants:
    def __init__(self, machine: Machine, memory: Memory, autocast: Autocast, mode: Any) -> None:
        self._machine, self._memory, self._autocast, self._mode = machine, memory, autocast, mode

    def handlers(self) -> dict[Any, Any]:
        recurrent = [torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu]
        quantiles = [torch.quantile, torch.nanquantile, Tensor.quantile, Tensor.nanquantile]
        return {
            **dict.fromkeys(recurrent, self._recurrent),
            **dict.fromkeys(quantiles, self._quantile),
            torch.nn.functional.one_hot: self._one_hot,
            torch.nn.functional.scaled_dot_product_attention: self._attention,
            torch.ctc_loss: self._ctc_loss,
            torch.dropout: self._dropout,
            torch.rms_norm: self._rms_norm,
            unpad(): self._unpad,
        }

    def _one_hot(self, func: Any, tensor: Tensor, num_classes: int = -1) -> Any:
        if num_classes == -1 and has_no_values(tensor):
            raise refusal("one_hot with no values and no num_classes", "Pass num_classes.")
        return self._mode.call(func, (tensor, num_classes), {}, reads_on_cpu_only=num_classes != -1)

    def _quantile(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Torch 2.11 reads `q` to check its range, but only on the CPU."""
        return self._mode.call(func, args, kwargs, reads_on_cpu_only=True)

    def _attention(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`sdpa_kernel` may have allowed only kernels that the CPU does not have."""
        flags = torch.backends.cuda
        operands = tensors_in([*args, *kwargs.values()])
        if not any(map(self._memory.on_device, operands)):
            return self._mode.call(func, args, kwargs)
        if not self._memory.has_values:
            if not all(map(self._memory.on_device, operands)):
                raise RuntimeError("Expected query, key, value and the mask on the same device")
            attention = partial(
                fused.attention, self._memory.chip.capability, self._machine.on_guess
            )
            return self._mode.call(
                partial(self._autocast.in_lower_precision, attention), args, kwargs
            )
        if kwargs.get("dropout_p", args[4] if len(args) > 4 else 0):
            self._machine.note(_KEEPS_SCORES)
        if flags.math_sdp_enabled():
            return self._mode.call(func, args, kwargs)
        flags.enable_math_sdp(True)
        try:
            return self._mode.call(func, args, kwargs)
        finally:
            flags.enable_math_sdp(False)

    def _dropout(self, func: Any, input: Tensor, p: float, train: bool) -> Any:
        """A GPU saves a mask of bools for backward, where the CPU saves floats."""
        if train and 0 < p < 1 and input.numel() and self._memory.on_device(input):
            return self._mode.call(torch.native_dropout, (input, p, train), {})[0]
        return self._mode.call(func, (input, p, train), {})

    def _rms_norm(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        operands = tensors_in([*args, *kwargs.values()])
        is_fused = not self._memory.has_values and all(map(self._memory.on_device, operands))
        return self._mode.call(fused.rms_norm if is_fused else func, args, kwargs)

    def _recurrent(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._memory.has_values or not any(map(self._memory.on_device, args)):
            return self._mode.call(func, args, kwargs)
        self._machine.note(_RECURRENT, Guess.RECURRENT)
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
