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

from stridewise.course import also_right, mistake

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
            features = torch.tensor(self.features[rows], dtype=torch.float32)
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
        self.total += value.detach().double() * count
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
        hardest.append(scores[worst].clone())
    return meter.mean(), torch.stack(hardest)


def _weights(module: nn.Module) -> list[torch.Tensor]:
    return [*module.parameters(), *module.buffers()]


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
                best = copy.deepcopy(self.model.state_dict())
            history.append(loss)
        self.model.load_state_dict(best)
        return history


@mistake(caught_by="test_the_data_is_the_same_every_time", starter=True)
def standardises_the_cache() -> dict[str, str]:
    """torch.as_tensor copies only if it must change the dtype. So a float32 batch used the memory
    of the caller's array, and sub_ and div_ changed that array in every epoch.

    NumPy's random data is float64, so random data did not show the bug. The fix is to copy each
    batch before the first write (lesson 9).
    """
    return {"torch.tensor(self.features[rows]": "torch.as_tensor(self.features[rows]"}


@mistake(caught_by="test_the_best_epoch_comes_back", starter=True)
def keeps_the_live_weights() -> dict[str, str]:
    """The tensors in state_dict() are views of the model's weights. So the saved best weights
    changed as training continued.

    Loading them only copied the last epoch's weights onto themselves. The fix is to give the saved
    weights their own memory, with copy.deepcopy (lesson 11).
    """
    return {"copy.deepcopy(self.model.state_dict())": "self.model.state_dict()"}


@mistake(caught_by="test_the_average_follows_the_decay", starter=True)
def averages_the_tied_weight_twice() -> dict[str, str]:
    """A state dict lists a tied weight once for each of its names. So each step averaged that
    weight twice.

    The fix is to use parameters() and buffers(), which list each object only once (lesson 11).
    """
    return {"[*module.parameters(), *module.buffers()]": "list(module.state_dict().values())"}


@mistake(caught_by="test_validation_fits_in_memory", starter=True)
def keeps_a_view_of_every_batch() -> dict[str, str]:
    """One row of the scores is a view, so each saved row kept the scores of its whole batch alive.

    torch.stack made a small result, but only after the loop. The fix is to clone each row when you
    save it (lesson 10).
    """
    return {"scores[worst].clone()": "scores[worst]"}


@mistake(caught_by="test_training_does_not_grow", starter=True)
def sums_the_graphs() -> dict[str, str]:
    """Autograd recorded each addition of a loss to the total. So the total kept the graph of every
    step alive.

    backward() frees the saved tensors of a graph, but not its nodes. The fix is to detach any
    tensor that you keep after the step (lesson 14).
    """
    return {"value.detach().double()": "value.double()"}


@also_right
def out_of_place_and_python_floats() -> dict[str, str]:
    """An ordinary subtraction makes a new tensor for the batch. item() returns a Python float,
    which has no graph.

    The best weights are cloned one key at a time. That stores the tied weight twice, which the
    budget allows.
    """
    return {
        "torch.tensor(self.features[rows]": "torch.as_tensor(self.features[rows]",
        "features.sub_(self.mean)": "(features - self.mean)",
        " The total is a tensor, so that add() never waits for a GPU.": "",
        "value.detach().double()": "value.item()",
        "(self.total / self.count).item()": "self.total / self.count",
        "copy.deepcopy(self.model.state_dict())": (
            "{key: x.clone() for key, x in self.model.state_dict().items()}"
        ),
    }


@also_right
def rebuilt_on_memory_of_its_own() -> dict[str, str]:
    """Assigning to an index copies the values, and so does load_state_dict. So the result of
    evaluate and the copy of the best weights are allocated once, and filled later.

    NumPy computes each batch in a new array. The average visits each address in the state dict only
    once.
    """
    return {
        "torch.from_numpy(mean).float(), torch.from_numpy(std).float()": "mean, std",
        "torch.tensor(self.features[rows], dtype=torch.float32)": (
            'np.subtract(self.features[rows], self.mean, dtype="float32")\n'
            "            features /= self.std"
        ),
        "features.sub_(self.mean).div_(self.std)": "torch.from_numpy(features)",
        "Meter(), []\n    for features, last, target in data:": (
            "Meter(), None\n    for i, (features, last, target) in enumerate(data):"
        ),
        "hardest.append(scores[worst].clone())": (
            "if hardest is None:\n"
            "            batches = -(-len(data.features) // data.batch_size)\n"
            "            hardest = scores.new_empty(batches, scores.shape[1])\n"
            "        hardest[i] = scores[worst]"
        ),
        "torch.stack(hardest)": "hardest",
        "[*module.parameters(), *module.buffers()]": (
            "list({x.data_ptr(): x for x in module.state_dict().values()}.values())"
        ),
        "history = []": "history, spare = [], copy.deepcopy(self.model)",
        "best = copy.deepcopy(self.model.state_dict())": (
            "spare.load_state_dict(self.model.state_dict())"
        ),
        "load_state_dict(best)": "load_state_dict(spare.state_dict())",
    }


@mistake(caught_by="test_the_data_is_the_same_every_time")
def clones_the_batch_too_late() -> dict[str, str]:
    """The clone is made after sub_ and div_, so the caller's array has already been changed (lesson
    9).
    """
    return {
        "torch.tensor(self.features[rows]": "torch.as_tensor(self.features[rows]",
        ".div_(self.std)": ".div_(self.std).clone()",
    }


@mistake(caught_by="test_the_data_is_the_same_every_time")
def standardises_the_cache_once() -> dict[str, str]:
    """Every epoch now gets the same batches. But the constructor changes the caller's array, and
    other code may read that array (lesson 9).
    """
    return {
        "\n    def __iter__": (
            "        features -= mean\n        features /= std\n\n    def __iter__"
        ),
        "features.sub_(self.mean).div_(self.std)": "features",
    }


@mistake(caught_by="test_the_best_epoch_comes_back")
def moves_the_best_weights_to_the_cpu() -> dict[str, str]:
    """cpu() copies a GPU tensor. But for a CPU tensor, it returns the same object and copies
    nothing (lesson 11).
    """
    return {
        "copy.deepcopy(self.model.state_dict())": (
            "{key: x.detach().cpu() for key, x in self.model.state_dict().items()}"
        )
    }


@mistake(caught_by="test_the_best_epoch_comes_back")
def keeps_only_the_best_parameters() -> dict[str, str]:
    """This saves the parameters, but not the buffers. So the running statistics still come from the
    last epoch (lesson 11).
    """
    return {
        "self.model.state_dict())\n": "dict(self.model.named_parameters()))\n",
        "load_state_dict(best)": "load_state_dict(best, strict=False)",
    }


@mistake(caught_by="test_the_best_epoch_comes_back")
def compares_with_the_epoch_before() -> dict[str, str]:
    """The saved weights have their own memory. But any epoch that is better than the epoch before
    it replaces them, even if it is not the best epoch.
    """
    return {"min(history)": "history[-1]"}


@mistake(caught_by="test_the_average_follows_the_decay")
def looks_for_repeated_objects() -> dict[str, str]:
    """state_dict() calls detach() once for each name. So a tied weight appears as two different
    objects, and id() does not find the tie (lesson 11).
    """
    return {
        "[*module.parameters(), *module.buffers()]": (
            "list({id(x): x for x in module.state_dict().values()}.values())"
        )
    }


@mistake(caught_by="test_validation_fits_in_memory")
def makes_the_row_contiguous() -> dict[str, str]:
    """A row is already contiguous, so contiguous() returns the view and copies nothing
    (lesson 10).
    """
    return {"scores[worst].clone()": "scores[worst].detach().contiguous()"}


@mistake(caught_by="test_training_does_not_grow")
def clones_the_loss() -> dict[str, str]:
    """A clone has its own memory, but it is still connected to the autograd graph of the loss
    (lesson 14).
    """
    return {"value.detach().double()": "value.clone().double()"}


@mistake(caught_by="test_training_does_not_grow")
def records_the_average() -> dict[str, str]:
    """Without no_grad, each update adds nodes to the autograd graph of the averaged weights (lesson
    14).
    """
    return {"with torch.no_grad():": "with torch.enable_grad():"}


@mistake(caught_by="test_the_average_has_its_own_memory")
def adopts_the_other_buffers() -> dict[str, str]:
    """Assigning to .data copies nothing. The averaged model then shares the buffer with the model
    (lesson 11).
    """
    return {"average.copy_(live)": "average.data = live"}


@mistake(caught_by="test_the_average_covers_parameters_and_buffers")
def averages_only_the_parameters() -> dict[str, str]:
    """parameters() lists the tied weight once. But it leaves out buffers, such as running
    statistics (lesson 11).
    """
    return {"[*module.parameters(), *module.buffers()]": "list(module.parameters())"}


@mistake(caught_by="test_the_average_follows_a_buffer_that_is_replaced")
def lists_the_weights_once() -> dict[str, str]:
    """The list is made once, and holds tensor objects. If the module later assigns a new tensor to
    a buffer, the list still holds the old tensor (lesson 1).
    """
    return {
        "self._meter = Meter()": "self._meter, self._live = Meter(), _weights(model)",
        "_weights(self.model)": "self._live",
    }


@mistake(caught_by="test_the_model_stays_tied")
def unties_the_model() -> dict[str, str]:
    """Now no weight is averaged twice. But without the tie this is a different model, and it stores
    its largest weight twice (lesson 11).
    """
    return {
        "= self.embed.weight": "= nn.Parameter(self.embed.weight.detach().clone())",
        "[*module.parameters(), *module.buffers()]": "list(module.state_dict().values())",
    }


@mistake(caught_by="test_fit_keeps_the_parameters")
def adopts_the_snapshot() -> dict[str, str]:
    """assign=True puts new Parameters into the model. The optimizer still holds the old Parameters
    (lesson 11).
    """
    return {"load_state_dict(best)": "load_state_dict(best, assign=True)"}


@mistake(caught_by="test_the_features_are_not_copied_whole")
def copies_the_cache_at_every_pass() -> dict[str, str]:
    """The writes go to a copy, so the caller's array is safe. But the copy doubles the memory. It
    is enough to copy one batch (lesson 9).
    """
    return {
        "        for start in": "        cache = self.features.copy()\n        for start in",
        "torch.tensor(self.features[rows]": "torch.as_tensor(cache[rows]",
    }


@mistake(caught_by="test_the_features_are_not_copied_whole")
def converts_the_cache_once() -> dict[str, str]:
    """For float32 features, this copies nothing. For any other dtype, it makes a second copy of all
    the features (lesson 9).
    """
    return {"= features, batch_size": "= features.astype(np.float32, copy=False), batch_size"}


@mistake(caught_by="test_the_average_is_no_larger_than_the_model")
def clones_every_weight_of_the_average() -> dict[str, str]:
    """Each name gets its own copy, so no weight is averaged twice. But the tied weight is now
    stored twice (lesson 11).
    """
    return {
        "        self._meter = Meter()": (
            "        clones = {key: x.clone() for key, x in model.state_dict().items()}\n"
            "        self.ema.load_state_dict(clones, assign=True)\n"
            "        self._meter = Meter()"
        ),
        "[*module.parameters(), *module.buffers()]": "list(module.state_dict().values())",
    }


@mistake(caught_by="test_a_step_copies_no_weights")
def clones_everything_in_a_step() -> dict[str, str]:
    """These clones are not needed, because the step only reads those tensors (lesson 4)."""
    return {
        "features, last, target = batch": "features, last, target = (x.clone() for x in batch)",
        ".add_(live,": ".add_(live.clone(),",
    }


@mistake(caught_by="test_fit_does_not_collect_snapshots")
def keeps_every_epoch() -> dict[str, str]:
    """This saves the weights of every epoch. Only the best weights so far can ever be needed
    (lesson 11).
    """
    return {
        "history = []": "history, states = [], []",
        "if not history or loss < min(history):\n"
        "                best = copy.deepcopy(self.model.state_dict())": (
            "states.append(copy.deepcopy(self.model.state_dict()))"
        ),
        "load_state_dict(best)": "load_state_dict(states[history.index(min(history))])",
    }


@mistake(caught_by="generated_training")
def restores_the_average_too() -> dict[str, str]:
    """The statement says that fit restores only the model. This also overwrites ema, so the average
    of all the steps is lost.
    """
    return {
        "        return history": "        self.ema.load_state_dict(best)\n        return history"
    }


@mistake(caught_by="generated_training")
def looks_for_repeated_storages() -> dict[str, str]:
    """Two different parameters can be parts of one storage. This treats them as one tied weight, so
    the averages are wrong (lesson 11).
    """
    return {
        "[*module.parameters(), *module.buffers()]": (
            "list({x.untyped_storage(): x for x in module.state_dict().values()}.values())"
        )
    }
