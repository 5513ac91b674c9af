"""Losses."""

from stridewise.cuda.adapter.table.rows import give

# These have no meta kernel. Each gives a gradient for its second argument.
give(
    "_ctc_loss_backward.default _ctc_loss_backward.Tensor fractional_max_pool3d_backward.default "
    "multi_margin_loss_backward.default multilabel_margin_loss_backward.default",
    kernel=lambda launch: launch.args[1].new_empty(launch.args[1].shape),
)
