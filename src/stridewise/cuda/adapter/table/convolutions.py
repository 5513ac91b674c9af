"""Convolutions. Torch chooses between cuDNN, its depthwise kernels and its slow kernels."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor

from stridewise._torch.modes import suggested_format
from stridewise.cuda.adapter.table.launch import Launch
from stridewise.cuda.adapter.table.rows import give, kernel_of

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_LARGEST_INDEX = 2**31 - 1

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]  # of the input, weight and bias


@dataclass(frozen=True)
class _Convolution:
    """In two or three dimensions. Torch gives a convolution in one dimension a height of 1."""

    launch: Launch
    input: Tensor
    weight: Tensor
    output_shape: Size

    @classmethod
    def of(cls, launch: Launch, output_shape: Size) -> "_Convolution":
        if launch.weight.dim() > 3:
            return cls(launch, launch.input, launch.weight, output_shape)
        shape = Size((*output_shape[:2], 1, output_shape[2]))
        return cls(
            launch, launch.input.contiguous().unsqueeze(2), launch.weight.unsqueeze(2), shape
        )

    @property
    def is_depthwise(self) -> bool:
        return not self.launch.transposed and 1 < self.launch.groups == self.input.shape[1]

    @property
    def is_pointwise(self) -> bool:
        """The input is then its own matrix of patches."""
        steps = (*self.weight.shape[2:], *self.launch.stride, *self.launch.dilation)
        return max(steps) == 1 and not any(self.launch.padding)

    @property
    def format(self) -> torch.memory_format:
        """The one that cuDNN is given."""
        last = _CHANNELS_LAST[self.input.dim()]
        is_last = last in (suggested_format(self.input), suggested_format(self.weight))
        return last if is_last and self.input.dtype != torch.float64 else torch.contiguous_format

    @property
    def uses_cudnn(self) -> bool:
        launch = self.launch
        if not torch.backends.cudnn.enabled:
            return False
        if self.input.dtype == torch.bfloat16 and launch.chip.capability < (8, 0):
            return False
        if np.greater_equal(launch.output_padding, launch.stride).any():
            return False
        return not self.is_depthwise or self._is_depthwise_for_cudnn()

    def _is_depthwise_for_cudnn(self) -> bool:
        if self.format != torch.contiguous_format or self.input.numel() > _LARGEST_INDEX:
            return True
        # Torch also sends it some small filters with a stride of 2. The tensors are the same.
        filter_height, filter_width = self.weight.shape[-2:]
        is_usual = filter_height == filter_width in (1, 3, 5) and self.input.shape[-1] >= 7
        return (
            (self.input.dtype, self.input.dim()) == (torch.float16, 4)
            and max(*self.launch.stride, *self.launch.dilation) == 1
            and self.input.shape[1] >= 32
            and (is_usual or self.input.shape[2] == 1)
        )

    def new(self, shape: Size, format: torch.memory_format = torch.contiguous_format) -> Tensor:
        return torch.empty(shape, dtype=self.input.dtype, device="meta", memory_format=format)

    def columns(self) -> Tensor:
        """The patches of one sample, side by side, which the slow kernels multiply."""
        image = self.input.shape if self.launch.transposed else self.output_shape
        return self.new(Size((prod(self.weight.shape[1:]), prod(image[2:]))))

    def contiguous(self) -> "_Convolution":
        return replace(self, input=self.input.contiguous(), weight=self.weight.contiguous())

    def group(self, index: int) -> "_Convolution":
        groups, (batch, channels, *image) = self.launch.groups, self.output_shape
        return _Convolution(
            self.launch,
            _part(self.input, 1, groups, index),
            _part(self.weight, 0, groups, index),
            Size((batch, channels // groups, *image)),
        )


def _part(tensor: Tensor, dim: int, groups: int, index: int) -> Tensor:
    size = tensor.shape[dim] // groups
    return tensor.narrow(dim, index * size, size).contiguous()


def _bias_gradient(grad: Tensor) -> Tensor:
    return grad.sum([0, *range(2, grad.dim())])


@kernel_of("convolution.default")
def _forward(launch: Launch) -> Any:
    if not launch.input.numel():
        return launch.results()
    conv = _Convolution.of(launch, launch.shapes().shape)
    if conv.uses_cudnn:
        output = _cudnn_forward(conv)
    elif conv.is_depthwise:
        conv = conv.contiguous()
        output = conv.new(conv.output_shape)
    elif launch.groups == 1:
        output = _slow_forward(conv.contiguous())
    else:
        conv = conv.contiguous()
        output = torch.cat([_slow_forward(conv.group(index)) for index in range(launch.groups)], 1)
    return output.squeeze(2) if launch.weight.dim() == 3 else output


@kernel_of("convolution_backward.default")
def _backward(launch: Launch) -> Any:
    if not launch.input.numel():
        return launch.results()
    launch.shapes()  # it checks the arguments
    conv = _Convolution.of(launch, launch.grad_output.shape)
    is_flat = launch.weight.dim() == 3
    grad = launch.grad_output.unsqueeze(2) if is_flat else launch.grad_output
    if conv.uses_cudnn:
        *gradients, for_bias = _cudnn_backward(conv, grad)
    elif conv.is_depthwise:
        *gradients, for_bias = _depthwise_backward(conv, grad)
    else:
        conv = conv.contiguous()
        *gradients, for_bias = _slow_backward_by_groups(conv, grad)
    if launch.output_mask[2] and for_bias is None:
        for_bias = _bias_gradient(grad)
    if is_flat:
        gradients = [None if tensor is None else tensor.squeeze(2) for tensor in gradients]
    return (*gradients, for_bias)


# cuDNN


def _cudnn_forward(conv: _Convolution) -> Tensor:
    image = conv.input.contiguous(memory_format=conv.format)
    return _times_weight(conv, image, conv.output_shape)


def _times_weight(conv: _Convolution, image: Tensor, shape: Size) -> Tensor:
    result = conv.new(shape, conv.format)
    _copies = [tensor.contiguous(memory_format=conv.format) for tensor in (conv.weight, image)]
    return result


def _cudnn_backward(conv: _Convolution, grad: Tensor) -> Gradients:
    wants_input, wants_weight, _ = conv.launch.output_mask
    image = conv.input.contiguous(memory_format=conv.format) if wants_weight else conv.input
    if conv.launch.transposed or suggested_format(grad) != suggested_format(image):
        grad = grad.contiguous(memory_format=suggested_format(image))
    for_input = _times_weight(conv, grad, conv.input.shape) if wants_input else None
    if not wants_weight:
        return for_input, None, None
    _grad = grad.contiguous(memory_format=conv.format)
    return for_input, conv.new(conv.weight.shape, conv.format), None


def _cudnn_workspace(launch: Launch) -> int:
    """An estimate: room to convert all three tensors to channels_last, for the tensor cores."""
    is_backward = "grad_output" in launch.given
    output = launch.grad_output if is_backward else launch.shapes()
    conv = _Convolution.of(launch, output.shape)
    if not conv.uses_cudnn or conv.is_depthwise or conv.is_pointwise:
        return 0
    precision = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
    has_tf32 = launch.chip.capability >= (8, 0) and precision == "tf32"
    uses_tensor_cores = output.itemsize == 2 or (output.dtype == torch.float32 and has_tf32)
    if not uses_tensor_cores or conv.format != torch.contiguous_format:
        return 0
    return int(launch.input.nbytes + launch.weight.nbytes + output.nbytes)


give("convolution.default convolution_backward.default", workspace=_cudnn_workspace)


# Torch's own kernels


def _depthwise_backward(conv: _Convolution, grad: Tensor) -> Gradients:
    wants_input, wants_weight, wants_bias = conv.launch.output_mask
    if conv.input.dim() == 5:
        for_input = conv.new(conv.input.shape) if wants_input else None
        for_weight = conv.new(conv.weight.shape) if wants_weight else None
        _grad = grad.contiguous()
        if wants_input:
            conv.weight.contiguous()
        if wants_weight:
            conv.input.contiguous()
        return for_input, for_weight, _bias_gradient(grad) if wants_bias else None
    _grad = grad.contiguous()
    for_weight = for_input = None
    if wants_weight:
        for_weight = conv.new(conv.weight.shape)
        conv.input.contiguous()  # each copy is freed before the next step
    if wants_input:
        for_input = conv.new(conv.input.shape)
        conv.weight.contiguous()
    return for_input, for_weight, None


def _slow_forward(conv: _Convolution) -> Tensor:
    is_volume = conv.input.dim() == 5
    if conv.launch.transposed and is_volume:
        output = conv.new(conv.input.shape).resize_(conv.output_shape)
    else:
        output = conv.new(conv.output_shape)
    if conv.launch.transposed or is_volume or not conv.is_pointwise:
        _columns = conv.columns()
    if conv.launch.transposed and conv.launch.bias is not None:
        _ones = conv.new(conv.output_shape[2:])
    return output


def _slow_backward_by_groups(conv: _Convolution, grad: Tensor) -> Gradients:
    backward, groups = _slow_backward, conv.launch.groups
    if conv.launch.transposed:
        backward = _slow_transposed_backward
    if groups == 1:
        return backward(conv, grad)
    # Torch copies a group's gradient first, so the arguments are in that order.
    parts = [
        backward(grad=_part(grad, 1, groups, index), conv=conv.group(index))
        for index in range(groups)
    ]
    for_input, for_weight, for_bias = (
        torch.cat(pieces, dim) if is_wanted else None
        for pieces, dim, is_wanted in zip(
            zip(*parts, strict=True), (1, 0, 0), conv.launch.output_mask, strict=True
        )
    )
    return for_input, for_weight, for_bias


def _slow_backward(conv: _Convolution, grad: Tensor) -> Gradients:
    wants_input, wants_weight, wants_bias = conv.launch.output_mask
    grad = grad.contiguous()
    for_input = conv.new(conv.input.shape) if wants_input else None
    for_weight = conv.new(conv.weight.shape) if wants_weight else None
    _columns = conv.columns() if wants_input or wants_weight else None
    return for_input, for_weight, _bias_gradient(grad) if wants_bias else None


def _slow_transposed_backward(conv: _Convolution, grad: Tensor) -> Gradients:
    """It makes two passes, and each copies the gradient."""
    wants_input, wants_weight, wants_bias = conv.launch.output_mask

    def one_pass(shape: Size | None) -> Tensor | None:
        _grad = grad.contiguous()
        result = None if shape is None else conv.new(shape)
        _columns = None if conv.is_pointwise else conv.columns()
        return result

    for_input = one_pass(conv.input.shape) if wants_input else None
    for_weight = conv.new(conv.weight.shape) if wants_weight else None
    for_bias = conv.new(conv.output_shape[1:2]) if wants_bias else None
    if wants_weight or wants_bias:
        one_pass(None)
    return for_input, for_weight, for_bias
