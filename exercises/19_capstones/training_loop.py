"""Repair a training loop: its cached data, best weights, moving average and loss meter.

This program trains a model that predicts the next music track in a listening session. The program
runs, and the loss goes down, but it has five bugs. Fix all five. After your repair, reading the
data does not change the caller's array:

>>> features = np.array([[2.0], [6.0]], dtype=np.float32)
>>> ids, mean, std = np.array([0, 1], dtype=np.int64), np.array([4.0]), np.array([2.0])
>>> data = Sessions(features, ids, ids, mean, std, batch_size=2)
>>> for epoch in range(2):
...     print([batch[0].tolist() for batch in data])
[[[-1.0], [1.0]]]
[[[-1.0], [1.0]]]
>>> features.tolist()
[[2.0], [6.0]]

The users reported:

1. "With our production data, the same weights give a different validation loss every time. After
   that, the statistics of our features look wrong too. I cannot reproduce it with random data."
2. "The log shows one good epoch, and then overfitting. The model that we get at the end of that run
   is worse than the best epoch in the log."
3. "The averaged model is noisier than it should be. I calculated the average myself, from the
   weights at each step. Only some of the numbers match."
4. "Validation runs out of memory on the full data set. One batch fits easily, and the result is
   small."
5. "The process uses a little more memory after every step, and is killed on the second day. The
   total size of the tensors that I can find does not grow."

You may change any code. These names and this behaviour must stay:

- Sessions(features, last, target, mean, std, batch_size) never changes its arrays. Every loop over
  it yields the same batches, in order. The final batch may be smaller.
- A batch is three tensors: (features, last, target). Its features are (features - mean) / std, in
  float32. The caller may keep the batches.
- Recommender(tracks, columns, width) is a module. model(features, last) returns one row of scores
  for each session, with one score for each track. embed.weight and head.weight are the same
  Parameter. Every parameter gets a gradient.
- evaluate(model, data) takes any module that is called in that way, and a Sessions. It runs the
  model in eval mode, and returns two things. The first is the mean cross-entropy of the sessions,
  as a float. The second is a tensor with no autograd graph. That tensor has one row for each batch:
  the scores of the session with the highest loss in that batch.
- Trainer(model, optimizer, decay) trains any such module, and never replaces its Parameters.
  - step(batch) takes one optimizer step on the mean cross-entropy of the batch, in train mode.
  - mean_loss() returns the mean loss of all the sessions in all the steps so far, as a float.
  - ema is the averaged model, a module that starts as a copy of the model. At the end of each step,
    each parameter and float buffer of ema becomes decay * its value + (1 - decay) * the model's
    value. The other buffers are copied from the model.
  - fit(train, validation, epochs) runs the epochs. An epoch is a step on each batch of train, and
    then evaluate on validation. fit returns the list of validation losses. It leaves the model with
    the parameters and buffers that had the lowest loss. It does not restore ema or the optimizer.

The budget (the limits on memory):

- Creating and reading a Sessions uses at most the memory of four batches of features, in any dtype.
- evaluate uses at most the memory of four batches of scores, plus twice the size of its result.
- ema is no larger than the model.
- A step allocates only what forward, backward and the optimizer allocate, plus a few small tensors.
  The trainer keeps no part of the autograd graphs of earlier steps.
- fit keeps at most eight copies of the weights, including gradients, for any number of epochs.

You can assume: torch.from_numpy accepts every array. features has a float dtype, and one row for
each session. last and target hold one int64 track id for each session. mean and std hold one number
for each column. The caller never writes to a batch. epochs is at least 1. Every loss is finite. A
model's state_dict() has all of its buffers.
"""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Sessions:
    def __init__(
        self,
        features: np.ndarray,
        last: np.ndarray,
        target: np.ndarray,
        mean: np.ndarray,
        std: np.ndarray,
        batch_size: int,
    ) -> None:
        self.features, self.batch_size = features, batch_size
        self.last, self.target = torch.from_numpy(last), torch.from_numpy(target)
        self.mean, self.std = torch.from_numpy(mean).float(), torch.from_numpy(std).float()

    def __iter__(self) -> Iterator[Batch]:
        # The data is already shuffled, so a batch is a range of consecutive rows.
        for start in range(0, len(self.features), self.batch_size):
            rows = slice(start, start + self.batch_size)
            features = torch.as_tensor(self.features[rows], dtype=torch.float32)
            yield features.sub_(self.mean).div_(self.std), self.last[rows], self.target[rows]


class Recommender(nn.Module):
    def __init__(self, tracks: int, columns: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(tracks, width)
        self.context = nn.Linear(columns, width)
        self.head = nn.Linear(width, tracks)
        self.head.weight = self.embed.weight
        nn.init.normal_(self.embed.weight, std=width**-0.5)

    def forward(self, features: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
        hidden = self.context(features)
        hidden += self.embed(last)
        return self.head(hidden.relu_())


class Meter:
    """A weighted mean. The total is a tensor, so that add() never waits for a GPU."""

    def __init__(self) -> None:
        self.total, self.count = 0.0, 0

    def add(self, value: torch.Tensor, count: int) -> None:
        self.total += value.double() * count
        self.count += count

    def mean(self) -> float:
        return (self.total / self.count).item()


@torch.no_grad()
def evaluate(model: nn.Module, data: Sessions) -> tuple[float, torch.Tensor]:
    model.eval()
    meter, hardest = Meter(), []
    for features, last, target in data:
        scores = model(features, last)
        losses = cross_entropy(scores, target, reduction="none")
        meter.add(losses.mean(), len(target))
        worst = int(losses.argmax())
        hardest.append(scores[worst])
    return meter.mean(), torch.stack(hardest)


def _weights(module: nn.Module) -> list[torch.Tensor]:
    return list(module.state_dict().values())


class Trainer:
    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer, decay: float) -> None:
        self.model, self.optimizer, self.decay = model, optimizer, decay
        self.ema = copy.deepcopy(model).requires_grad_(False)
        self._meter = Meter()

    def step(self, batch: Batch) -> None:
        features, last, target = batch
        self.model.train()
        self.optimizer.zero_grad()
        loss = cross_entropy(self.model(features, last), target)
        loss.backward()
        self.optimizer.step()
        self._meter.add(loss, len(target))
        with torch.no_grad():
            for average, live in zip(_weights(self.ema), _weights(self.model), strict=True):
                if average.is_floating_point():
                    average.mul_(self.decay).add_(live, alpha=1 - self.decay)
                else:
                    average.copy_(live)

    def mean_loss(self) -> float:
        return self._meter.mean()

    def fit(self, train: Sessions, validation: Sessions, epochs: int) -> list[float]:
        history = []
        for _ in range(epochs):
            for batch in train:
                self.step(batch)
            loss, _ = evaluate(self.model, validation)
            if not history or loss < min(history):
                best = self.model.state_dict()
            history.append(loss)
        self.model.load_state_dict(best)
        return history
