"""Pooling, padding and resizing. Most of these kernels copy an operand that is not contiguous."""

from typing import Any

from stridewise._torch.modes import suggested_format
from stridewise.cuda.adapter.table.launch import Launch
from stridewise.cuda.adapter.table.rows import give, kernel_of, temporaries


def _copies(*positions: int, model: int = 0) -> Any:
    """These arguments get the format of the argument at `model`, which may be channels_last."""

    def make(launch: Launch) -> object:
        wanted = suggested_format(launch.tensors[model])
        return [launch.tensors[at].contiguous(memory_format=wanted) for at in positions]

    return make


temporaries(
    "avg_pool2d max_pool2d_with_indices max_pool3d_with_indices "
    "max_unpool2d upsample_nearest2d.default _upsample_nearest_exact2d.default "
    "upsample_nearest2d_backward _upsample_nearest_exact2d_backward upsample_bilinear2d_backward",
    _copies(0),
)
temporaries("avg_pool2d_backward max_pool2d_with_indices_backward", _copies(0, 1, model=1))
temporaries("max_pool3d_with_indices_backward", _copies(0, model=1))
temporaries(
    "avg_pool3d avg_pool3d_backward _adaptive_avg_pool3d_backward "
    "adaptive_max_pool3d adaptive_max_pool3d_backward max_unpool3d "
    "reflection_pad1d reflection_pad2d reflection_pad3d reflection_pad1d_backward "
    "reflection_pad2d_backward upsample_nearest1d.default _upsample_nearest_exact1d.default "
    "upsample_nearest3d.default _upsample_nearest_exact3d.default upsample_nearest1d_backward "
    "upsample_nearest3d_backward upsample_linear1d_backward upsample_bicubic2d_backward "
    "upsample_trilinear3d_backward",
    lambda launch: launch.tensors[0].contiguous(),
)
temporaries("_adaptive_avg_pool2d", lambda launch: launch.self.dim() == 4 and _copies(0)(launch))
temporaries("adaptive_max_pool2d", lambda launch: launch.self.dim() == 4 and launch.contiguous())
temporaries("_adaptive_avg_pool3d", lambda launch: launch.self.dim() == 5 and launch.contiguous())
temporaries(
    "_adaptive_avg_pool2d_backward",
    lambda launch: launch.self.is_contiguous() and launch.grad_output.contiguous(),
)
give(
    "fractional_max_pool3d_backward.default",
    kernel=lambda launch: launch.self.new_empty(launch.self.shape),
)
temporaries("adaptive_max_pool2d_backward", Launch.contiguous)


@kernel_of("im2col.default col2im.default")
def _from_a_tensor_like_the_input(launch: Launch) -> Any:
    """The result starts with the input's size. A storage grows, but it never shrinks."""
    result = launch.self.new_empty(launch.self.shape)
    _copy = launch.self.contiguous()
    return result.resize_(launch.shapes().shape)


give("im2col.default col2im.default", has_own_layout=True)
