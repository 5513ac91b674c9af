"""A bidirectional LSTM with packed sequences, forward and backward."""

import copy
import os

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
reference = nn.LSTM(4, 8, num_layers=2, batch_first=True, bidirectional=True)
model = copy.deepcopy(reference).to(device)
model.flatten_parameters()
x, lengths = torch.randn(3, 6, 4), torch.tensor([4, 6, 2])


def run(lstm: nn.LSTM, inputs: torch.Tensor) -> list[torch.Tensor]:
    packed = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
    output, (hidden, _) = lstm(packed)
    padded, _ = pad_packed_sequence(output, batch_first=True)
    padded.square().sum().backward()
    return [padded, hidden, lstm.weight_ih_l0.grad]


results = run(model, x.to(device))
assert {result.device.type for result in results} == {device}
if "NO_VALUES" not in os.environ:
    torch.testing.assert_close(results, run(reference, x), atol=2e-3, rtol=2e-3, check_device=False)
