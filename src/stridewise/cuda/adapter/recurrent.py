"""An LSTM, a GRU or an RNN as a GPU runs it without cuDNN: one cell for each step in time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from stridewise._torch.modes import operator_named
from stridewise.cuda.adapter.fused import dropout as drop

Cell = Callable[..., Any]

_LSTM_CELL = operator_named("_thnn_fused_lstm_cell")
_GRU_CELL = operator_named("_thnn_fused_gru_cell")


def lstm_cell(x: Tensor, state: Any, w_ih: Tensor, w_hh: Tensor, *biases: Any) -> Any:
    return _LSTM_CELL(linear(x, w_ih), linear(state[0], w_hh), state[1], *biases)[:2]


def gru_cell(x: Tensor, state: Tensor, w_ih: Tensor, w_hh: Tensor, *biases: Any) -> Any:
    return _GRU_CELL(linear(x, w_ih), linear(state, w_hh), state, *biases)[0]


CELLS: dict[Any, Cell] = {
    torch.lstm: lstm_cell,
    torch.gru: gru_cell,
    torch.rnn_tanh: torch.rnn_tanh_cell,
    torch.rnn_relu: torch.rnn_relu_cell,
}


def _one_direction(cell: Cell, x: Tensor, state: Any, weights: Any, is_reversed: bool) -> Any:
    outputs, order = [], -1 if is_reversed else 1
    for step in x.unbind()[::order]:
        state = cell(step, state, *weights)
        outputs.append(state[0] if cell is lstm_cell else state)
    return torch.stack(outputs[::order]), state


def layers(
    cell: Cell,
    /,
    x: Tensor,
    first: Any,
    weights: list[Tensor],
    has_biases: bool,
    count: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    each, directions = 4 if has_biases else 2, (False, True)[: 1 + bidirectional]
    states: list[Any] = list(zip(*first, strict=True) if cell is lstm_cell else first)
    x = x.transpose(0, 1) if batch_first else x
    for layer in range(count):
        outputs = []
        for at, is_reversed in enumerate(directions, layer * len(directions)):
            own = weights[at * each : (at + 1) * each]
            output, states[at] = _one_direction(cell, x, states[at], own, is_reversed)
            outputs.append(output)
        x = torch.cat(outputs, -1) if bidirectional else outputs[0]
        del output, outputs
        x = drop(x, dropout, train) if layer < count - 1 else x
    last: Any = zip(*states, strict=True) if cell is lstm_cell else [states]
    return (x.transpose(0, 1) if batch_first else x, *(torch.stack(list(parts)) for parts in last))
