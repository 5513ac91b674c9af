"""The fused cells of an LSTM and a GRU. Each saves its gates for backward, in a workspace."""

from typing import Any

import torch
from torch import Tensor

from stridewise.cuda.adapter.table.launch import Launch
from stridewise.cuda.adapter.table.rows import give, temporaries


def _plus(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm(of_input: Tensor, of_hidden: Tensor, cell: Tensor, *biases: Tensor | None) -> Any:
    gates = of_input + of_hidden + sum(bias for bias in biases if bias is not None)
    enter, forget, new, leave = gates.chunk(4, 1)
    saved = enter.sigmoid(), forget.sigmoid(), new.tanh(), leave.sigmoid()
    cell = saved[1] * cell + saved[0] * saved[2]
    return saved[3] * cell.tanh(), cell, torch.cat(saved, 1)


def _lstm_backward(
    for_hidden: Tensor | None,
    for_cell: Tensor | None,
    old: Tensor,
    cell: Tensor,
    saved: Tensor,
    has_bias: bool,
) -> Any:
    enter, forget, new, leave = saved.chunk(4, 1)
    for_hidden = torch.zeros_like(cell) if for_hidden is None else for_hidden
    for_cell = _plus(for_hidden * leave * (1 - cell.tanh() ** 2), for_cell)
    parts = [
        for_cell * new * enter * (1 - enter),
        for_cell * old * forget * (1 - forget),
        for_cell * enter * (1 - new**2),
        for_hidden * cell.tanh() * leave * (1 - leave),
    ]
    for_gates = torch.cat(parts, 1)
    return for_gates, for_cell * forget, for_gates.sum(0) if has_bias else None


def _gru(
    of_input: Tensor,
    of_hidden: Tensor,
    old: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> Any:
    first, second = (
        _plus(of_input, input_bias).chunk(3, 1),
        _plus(of_hidden, hidden_bias).chunk(3, 1),
    )
    reset, keep = (first[0] + second[0]).sigmoid(), (first[1] + second[1]).sigmoid()
    new = (first[2] + reset * second[2]).tanh()
    return new + keep * (old - new), torch.cat([reset, keep, new, old, second[2]], 1)


def _gru_backward(gradient: Tensor, saved: Tensor, has_bias: bool) -> Any:
    reset, keep, new, old, of_hidden = saved.chunk(5, 1)
    for_new = gradient * (1 - keep) * (1 - new**2)
    shared = [for_new * of_hidden * reset * (1 - reset), gradient * (old - new) * keep * (1 - keep)]
    gates = torch.cat([*shared, for_new], 1), torch.cat([*shared, for_new * reset], 1)
    return (*gates, gradient * keep, *(part.sum(0) if has_bias else None for part in gates))


def _gru_layouts(launch: Launch) -> Any:
    rows, width = launch.hx.shape
    saved = launch.hx.new_empty(rows, 5 * width)
    return launch.hx.new_empty(rows, width), saved


def _gru_backward_layouts(launch: Launch) -> Any:
    rows, width = launch.grad_hy.shape
    gates = [launch.grad_hy.new_empty(rows, 3 * width) for _ in range(2)]
    for_old = launch.grad_hy.new_empty(rows, width)
    return (*gates, for_old, *(part.sum(0) if launch.has_bias else None for part in gates))


give("_thnn_fused_lstm_cell.default", on_cpu=_lstm)
give("_thnn_fused_lstm_cell_backward_impl.default", on_cpu=_lstm_backward)
temporaries(
    "_thnn_fused_lstm_cell_backward_impl.default",
    lambda launch: launch.workspace.sum(0) if launch.has_bias else (),
)
give("_thnn_fused_gru_cell.default", on_cpu=_gru, kernel=_gru_layouts)
give("_thnn_fused_gru_cell_backward.default", on_cpu=_gru_backward, kernel=_gru_backward_layouts)
