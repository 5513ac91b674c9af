"""Losses."""

from typing import Any

import torch

from stridewise.cuda.adapter.table.launch import Launch
from stridewise.cuda.adapter.table.rows import (
    copies_first,
    give,
    kernel_of,
    made_of_steps,
    temporaries,
)

_NO_REDUCTION = 0


def _reduced_in_place(launch: Launch, extra_copies: int) -> Any:
    """The scalar is written into the tensor of all the losses, and keeps its whole storage."""
    shape = torch.broadcast_shapes(launch.self.shape, launch.target.shape)
    if launch.reduction == _NO_REDUCTION or not shape.numel():
        return launch.results()
    dtype = torch.result_type(launch.self, launch.target)
    losses = launch.self.new_empty(shape, dtype=dtype)
    _more = [torch.empty_like(losses) for _ in range(extra_copies)]
    return losses.as_strided((), ())


give("mse_loss.default smooth_l1_loss.default", kernel=lambda launch: _reduced_in_place(launch, 1))
give(
    "binary_cross_entropy.default soft_margin_loss.default",
    kernel=lambda launch: _reduced_in_place(launch, 0),
)
made_of_steps("binary_cross_entropy_with_logits soft_margin_loss_backward")
copies_first("nll_loss_forward nll_loss2d_forward multi_margin_loss multilabel_margin_loss_forward")
give(
    "mse_loss_backward.default smooth_l1_loss_backward.default huber_loss_backward.default",
    kernel=lambda launch: launch.self.new_empty(launch.shapes().shape),
)
temporaries("huber_loss", lambda launch: launch.self - launch.target if launch.reduction else ())


@kernel_of("multi_margin_loss_backward.default multilabel_margin_loss_backward.default")
def _gradient_for_the_second(launch: Launch) -> Any:
    """These have no meta kernel."""
    _copies = launch.contiguous()
    return launch.args[1].new_empty(launch.args[1].shape)


@kernel_of("_ctc_loss_backward.default _ctc_loss_backward.Tensor")
def _ctc_backward(launch: Launch) -> Any:
    _log_beta = torch.empty_like(launch.log_alpha)
    gradient = launch.log_probs.new_empty(launch.log_probs.shape)
    length, batch, classes = gradient.shape
    if 2 * length + 2.4 * batch + 0.2 * classes > 450:  # a large problem sums the blanks first
        (launch.log_alpha[..., ::2] + 1).logsumexp(2)
    return gradient


give("mse_loss smooth_l1_loss binary_cross_entropy soft_margin_loss", has_own_layout=True)
