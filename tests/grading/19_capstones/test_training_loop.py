import copy
import gc
import weakref
from itertools import cycle
from math import isclose

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from stridewise import audit
from stridewise.checks import (
    SLACK,
    allocations,
    assert_holds_at_most,
    assert_independent,
    assert_items,
    assert_type,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
    size,
    symptom,
)

HINTS = [
    "Take one report at a time, and reproduce it in about ten lines. Which tensors are kept after "
    "a batch, a step or an epoch has ended? For each of them, ask: does it share memory with "
    "something, and what does it keep alive? Most of the views and in-place writes in this "
    "program are correct.",
    "Report 1 is about lesson 9. Reports 2 and 3 are about lesson 11. Report 4 is about lesson "
    "10, and report 5 is about lesson 14. In each lesson, the section 'A real bug' lists the "
    "changes that only look like fixes.",
    "Report 1: which memory does sub_ write to when the features are already float32? Report 2: "
    "what values does `best` have one epoch later? Report 3: how many times does _weights list "
    "the embedding's weight? Report 4: how large is the storage of each tensor in `hardest`? "
    "Report 5: what is the grad_fn of the meter's total?",
]

COLUMNS = 3


def waves(*shape):
    """Varied values that do not depend on the random numbers that the answer has drawn."""
    return np.sin(np.arange(1, np.prod(shape) + 1) ** 2).reshape(shape)


class Scorer(nn.Module):
    """Another team's model. Its norm layer has buffers, and tells train mode from eval mode."""

    def __init__(self, tracks=5, width=4, tied=True):
        super().__init__()
        self.table = nn.Embedding(tracks, width)
        self.mix = nn.Linear(COLUMNS, width, bias=False)
        self.mix.weight = nn.Parameter(torch.empty(COLUMNS, width).T)  # not contiguous
        self.norm = nn.BatchNorm1d(width, momentum=0.5)
        self.out = nn.Linear(width, tracks, bias=False)
        if tied:
            self.out.weight = self.table.weight
        for layer in (self.table, self.mix, self.out):
            layer.weight.detach().copy_(torch.from_numpy(waves(*layer.weight.shape) / width**0.5))

    def forward(self, features, last):
        return self.out(self.norm(self.mix(features) + self.table(last)))


class Lookup(nn.Embedding):
    """A model of one operation, since measuring allocations makes every operation slow."""

    def __init__(self, rows, tracks):
        super().__init__(rows, tracks, _weight=torch.zeros(tracks, rows).T)

    def forward(self, features, last):
        return super().forward(last)


def export(rows=8, columns=COLUMNS, dtype="float64"):
    """The arrays of a Sessions. A second pass over float32 is the first symptom's business."""
    features = (10 + np.round(4 * waves(rows, columns))).astype(dtype)
    mean, std = 9 + np.arange(columns) % 3, 2 + 2 * (np.arange(columns) % 2)
    ids = np.arange(rows, dtype=np.int64)
    return features, ids % 5, ids * 2 % 5, mean.astype(dtype), std.astype(dtype)


def batches_of(arrays, batch_size):
    features, last, target, mean, std = map(torch.tensor, arrays)
    columns = ((features - mean) / std).float(), last, target
    return list(zip(*(column.split(batch_size) for column in columns), strict=True))


def trainer_of(program, model, lr=0.1):
    return program.Trainer(model, torch.optim.SGD(model.parameters(), lr=lr), 0.9)


def plain_step(model, batch):
    features, last, target = batch
    model.train().zero_grad()
    loss = cross_entropy(model(features, last), target)
    loss.backward()
    for parameter in model.parameters():
        parameter.detach().add_(parameter.grad, alpha=-0.1)
    return loss.item()


def plain_loss(model, arrays):
    [(features, last, target)] = batches_of(arrays, len(arrays[0]))
    return cross_entropy(model.eval()(features, last), target).item()


def weight_bytes(module):
    return audit(state=module.state_dict()).retained_bytes


def assert_number(value, expected, name):
    assert_type(value, float, name=name)
    if not isclose(value, expected, rel_tol=1e-4):
        fail(f"{name} is {value:.5g}, and should be {expected:.5g}")


def assert_state(module, expected, name):
    state = module.state_dict()
    for key, value in expected.items():
        assert_values(state.get(key), value, f"{name}.{key}", close=True)


def dtypes():
    for dtype in ("float64", "float32", "float16"):
        yield f"8 sessions of {dtype} features in batches of 3", {"dtype": dtype}


@for_each(dtypes)
def test_the_batches_are_right(program, dtype):
    """The first loop over a Sessions does not give the batches that the statement describes.

    This check collects all the batches in a list before it looks at them. A caller may do that too.
    """
    arrays = export(dtype=dtype)
    expected = batches_of(arrays, 3)
    batches = list(program.Sessions(*arrays, 3))
    assert_items(batches, len(expected), "the list of batches")
    for i, (batch, wanted) in enumerate(zip(batches, expected, strict=True)):
        assert_items(batch, 3, "a batch")
        for name, got, value in zip(("features", "last", "target"), batch, wanted, strict=True):
            assert_values(got, value, f"batch {i}'s {name}", close=True)


def test_the_model_stays_tied(program):
    """The Recommender is no longer the model that the statement describes.

    embed.weight and head.weight must be the same Parameter, and every parameter must get a
    gradient. Keep the model, and change the rest of the program so that it works with a tied
    weight.
    """
    model = program.Recommender(5, COLUMNS, 4)
    if model.head.weight is not model.embed.weight:
        fail("head.weight and embed.weight are two objects, so the weight is not tied")
    [(features, last, _)] = batches_of(export(), 8)
    scores = model(features, last)
    assert_type(scores, torch.Tensor, name="model(features, last)")
    if scores.shape != (8, 5):
        fail(f"The scores of 8 sessions and 5 tracks have shape {tuple(scores.shape)}")
    scores.sum().backward()
    for name, parameter in model.named_parameters():
        if parameter.grad is None:
            fail(f"{name} gets no gradient")


def test_evaluate_is_right(program):
    """evaluate does not return what the statement describes.

    evaluate runs the model in eval mode, and builds no autograd graph. Every session counts equally
    in the mean, even if its batch is smaller than the others.
    """
    twin, arrays = Scorer().eval(), export()
    result = program.evaluate(Scorer(), program.Sessions(*export(), 3))
    assert_items(result, 2)
    assert_number(result[0], plain_loss(twin, arrays), "the loss")
    rows = []
    for features, last, target in batches_of(arrays, 3):
        scores = twin(features, last)
        rows.append(scores[cross_entropy(scores, target, reduction="none").argmax()])
    assert_values(result[1], torch.stack(rows), "scores", close=True)
    if result[1].requires_grad:
        fail("The scores that evaluate returns have an autograd graph")


def test_a_step_trains_the_model(program):
    """Three steps do not give the same results as a plain training loop.

    Each step starts with no gradients, and runs in train mode. Every session counts equally in
    mean_loss().
    """
    model, twin = Scorer().eval(), Scorer()
    trainer, total, seen = trainer_of(program, model), 0.0, 0
    for batch in batches_of(export(), 3):
        total += plain_step(twin, batch) * len(batch[0])
        seen += len(batch[0])
        trainer.step(batch)
        assert_state(model, twin.state_dict(), "model")
        assert_number(trainer.mean_loss(), total / seen, f"mean_loss() after {seen} sessions")


def test_the_average_covers_parameters_and_buffers(program):
    """Part of ema is not updated as the statement describes.

    The model in this check has a batch norm layer. Its running statistics are float buffers, so
    they are averaged like the parameters. Its count of batches is an integer buffer, so it is
    copied.
    """
    model = Scorer(tied=False)
    expected = copy.deepcopy(model.state_dict())
    trainer = trainer_of(program, model)
    assert_type(trainer.ema, nn.Module, name="ema")
    for batch in batches_of(export(), 4):
        trainer.step(batch)
        for key, live in model.state_dict().items():
            expected[key] = expected[key].lerp(live, 0.1) if live.is_floating_point() else live
        assert_state(trainer.ema, expected, "ema")


def test_the_average_has_its_own_memory(program):
    """After a step, ema shares memory with the model.

    Any write to the model then changes ema too. For example, fit writes to the model when it
    restores the best epoch.
    """
    model = Scorer(tied=False)
    trainer = trainer_of(program, model)
    trainer.step(*batches_of(export(), 8))
    for key, live in model.state_dict().items():
        assert_independent(**{f"ema.{key}": trainer.ema.state_dict()[key], f"model.{key}": live})


def test_the_average_follows_a_buffer_that_is_replaced(program):
    """ema is not updated correctly after the model assigns a new tensor to a buffer.

    A line such as `self.level = self.level + 1` makes the name refer to a new tensor. A list of
    buffers that you made earlier still holds the old tensor.
    """
    model = Scorer(tied=False)
    model.register_buffer("level", torch.tensor(0.0))
    trainer = trainer_of(program, model)
    model.register_forward_pre_hook(lambda it, _: setattr(it, "level", it.level + 1))
    trainer.step(*batches_of(export(), 8))
    assert_state(trainer.ema, {"level": torch.tensor(0.1)}, "ema")


def test_fit_reports_every_epoch(program):
    """fit does not return the validation loss of each epoch.

    An epoch is one step on every training batch, and then one call of evaluate.
    """
    train, validation, twin = export(), export(rows=5), Scorer()
    history = trainer_of(program, Scorer()).fit(
        program.Sessions(*export(), 4), program.Sessions(*export(rows=5), 4), 2
    )
    assert_items(history, 2, "the result of fit for 2 epochs")
    for epoch, loss in enumerate(history, 1):
        for batch in batches_of(train, 4):
            plain_step(twin, batch)
        assert_number(loss, plain_loss(twin, validation), f"the loss of epoch {epoch}")


def test_fit_keeps_the_parameters(program):
    """fit replaces the model's Parameters, so the optimizer can no longer train the model.

    An optimizer holds the Parameter objects that it was given. If you put new Parameters into the
    model, the optimizer does not update them.
    """
    model, data = Scorer(), program.Sessions(*export(), 8)
    before = dict(model.named_parameters(remove_duplicate=False))
    trainer_of(program, model).fit(data, data, 1)
    for name, parameter in before.items():
        if model.get_parameter(name) is not parameter:
            fail(f"model.{name} is a new object, and the optimizer still holds the old one")


@symptom
@for_each(dtypes)
def test_the_data_is_the_same_every_time(program, dtype):
    """Reading the data changes the data.

    Does a batch share memory with the caller's array? sw.shares_memory accepts NumPy arrays as well
    as tensors.
    """
    arrays, model = export(dtype=dtype), Scorer()
    data = program.Sessions(*arrays, 3)
    first, second = (program.evaluate(model, data)[0] for _ in range(2))
    if not isclose(first, second, rel_tol=1e-6):
        fail(f"The same model had a validation loss of {first:.2f}, and then {second:.2f}")
    names = ("features", "last", "target", "mean", "std")
    for name, now, before in zip(names, arrays, export(dtype=dtype), strict=True):
        if not np.array_equal(now, before):
            fail(
                f"The caller's {name} array had a mean of {before.mean():.2f} at the start, and "
                f"{now.mean():.2f} after two validations"
            )


def courses_of_training():
    """A negative learning rate makes an epoch worse."""
    yield "a run of 3 epochs that gets worse after epoch 2", {"rates": (0.3, 0.3, -1.0)}
    yield "a run of 3 epochs whose first epoch is the best", {"rates": (0.3, -1.0, -1.0)}
    yield "a run of 3 epochs whose last epoch is the best", {"rates": (0.3, 0.3, 0.3)}
    yield "a run of 3 epochs that gets worse, then a bit better", {"rates": (0.3, -1.0, 0.3)}


@symptom
@for_each(courses_of_training)
def test_the_best_epoch_comes_back(program, rates):
    """After fit, the model does not have the weights of the best epoch.

    What does fit save, and when? What does a later step do to the saved values? sw.audit can
    compare the memory of whole models and dicts.
    """
    model, states = Scorer(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)

    def after_step(*_):
        states.append({key: x.clone() for key, x in model.state_dict().items()})
        optimizer.param_groups[0]["lr"] = rates[len(states) % len(rates)]

    optimizer.register_step_post_hook(after_step)
    data = program.Sessions(*export(), 8)
    history = program.Trainer(model, optimizer, 0.9).fit(data, data, 3)
    best, shipped = states[history.index(min(history))], plain_loss(model, export())
    if all(torch.equal(x, best[name]) for name, x in model.named_parameters()):
        for name, buffer in model.named_buffers():
            if not torch.equal(buffer, best[name]):
                fail(f"fit restored the best epoch's parameters, but not its buffer {name}")
    if not isclose(shipped, min(history), rel_tol=1e-4):
        logged = "{:.2f}, {:.2f} and {:.2f}".format(*history)
        fail(f"fit reported losses of {logged}, and left a model whose loss is {shipped:.2f}")
    assert_state(model, best, "model")


def tied_models():
    yield "a Recommender", {"make": lambda program: program.Recommender(5, COLUMNS, 4)}
    yield "another team's model", {"make": lambda program: Scorer()}


@symptom
@for_each(tied_models)
def test_the_average_follows_the_decay(program, make):
    """Part of the averaged model changes at the wrong rate.

    Some weights are averaged correctly, and some are not. What is special about the wrong weights?
    """
    model = make(program)
    trainer = trainer_of(program, model, lr=1.0)
    for batch in batches_of(export(), 4):
        before = copy.deepcopy(trainer.ema.state_dict())
        trainer.step(batch)
        after = trainer.ema.state_dict()
        for key, live in model.state_dict().items():
            gap = (live - before[key]).double()
            if not live.is_floating_point() or gap.norm() < 1e-3:
                continue
            moved = ((after[key] - before[key]) * gap).sum() / gap.square().sum()
            if not isclose(moved, 0.1, abs_tol=0.005):
                fail(
                    f"One step moved ema.{key} {moved:.0%} of the way to the model's value. With "
                    "a decay of 0.9, it should move 10% of the way"
                )


@symptom
def test_validation_fits_in_memory(program):
    """Validation uses far more memory than one batch and the result need.

    Which tensors are still alive when the last batch starts? sw.audit compares the size of some
    tensors with the size of the memory that they keep alive.
    """
    batches, batch_size, tracks = 8, 32, 1024
    model = Lookup(5, tracks)
    data = program.Sessions(*export(batches * batch_size), batch_size)
    with allocations() as made:
        program.evaluate(model, data)
    scores, result = 4 * batch_size * tracks, 4 * batches * tracks
    if made.peak_bytes > 4 * scores + 2 * result + SLACK:
        fail(
            f"The scores of a batch take {size(scores)}, and the result for {batches} batches "
            f"takes {size(result)}. At its peak, evaluate used as much memory as "
            f"{round(made.peak_bytes / scores)} batches of scores. The budget is 4. "
            "This memory was alive at the peak",
            made.peak_table(),
        )


class Tag:
    """Put on a node of a graph, it lives as long as the node does."""


@symptom
def test_training_does_not_grow(program):
    """Every step leaves something in memory that is never freed.

    A tensor can keep more alive than its own storage. sw.saved_tensors shows the autograd graph
    that a tensor keeps alive.
    """
    model, tags = Scorer(), weakref.WeakSet()

    def tag_the_graph(_module, _inputs, scores):
        if scores.grad_fn is not None:
            scores.grad_fn.metadata["tag"] = tag = Tag()
            tags.add(tag)

    model.register_forward_hook(tag_the_graph)
    trainer, [batch] = trainer_of(program, model), batches_of(export(), 8)
    was_collecting = gc.isenabled()
    gc.disable()  # or the verdict on a reference cycle would depend on when the collector ran
    try:
        for _ in range(5):
            trainer.step(batch)
        left = len(tags)
    finally:
        if was_collecting:
            gc.enable()
    if left > 1:
        fail(f"The trainer took 5 steps, and the graphs of {left} steps are still in memory")
    for key, average in trainer.ema.state_dict(keep_vars=True).items():
        if average.grad_fn is not None:
            fail(f"The trainer took 5 steps, and ema.{key} has an autograd graph")


@for_each(lambda: ((f"{it} features", {"dtype": it}) for it in ("float32", "float64")))
def test_the_features_are_not_copied_whole(program, dtype):
    """The symptoms are gone, but reading the data uses more memory than four batches.

    In this check, the features make 16 batches. The real features fill most of the machine's
    memory, so there is no room for a second copy. Copy or convert only the batch that you are about
    to yield.
    """
    arrays = export(rows=1024, columns=128, dtype=dtype)
    with assert_holds_at_most(4 * arrays[0][:64].nbytes + SLACK):
        for _ in program.Sessions(*arrays, 64):
            pass


def test_evaluate_holds_its_result_twice_at_most(program):
    """The symptoms are gone, but evaluate keeps too many copies of its result.

    This check has 16 batches with one session each. So the result is much larger than the scores of
    one batch.
    """
    model, data = Lookup(5, 4096), program.Sessions(*export(16), 1)
    with assert_holds_at_most((4 + 2 * 16) * 4 * 4096 + SLACK):
        program.evaluate(model, data)


def test_the_average_is_no_larger_than_the_model(program):
    """The symptoms are gone, but the averaged model uses more memory than the model.

    The tied weight is nearly all of the model's memory. If ema has one copy for each name of that
    weight, ema is almost twice as large.
    """
    model = Scorer(tracks=1024, width=16)
    trainer = trainer_of(program, model)
    trainer.step(*batches_of(export(), 8))
    average, live = weight_bytes(trainer.ema), weight_bytes(model)
    if average > live:
        fail(f"The weights of ema take {size(average)}, and the model's take {size(live)}")


def test_a_step_copies_no_weights(program):
    """The symptoms are gone, but a step allocates more memory than training needs.

    You pay this cost in every step. Do not copy a tensor that you only read, and update the average
    in place. sw.allocations lists the lines that allocate.
    """
    model, [batch] = Lookup(1024, 64), batches_of(export(), 8)
    trainer = trainer_of(program, model)
    trainer.step(batch)
    model.zero_grad()
    with allocations() as plain:
        plain_step(model, batch)
    model.zero_grad()
    with allocations() as made:
        trainer.step(batch)
    if (extra := made.total_bytes - plain.total_bytes) > SLACK:
        fail(
            f"The weights take {size(weight_bytes(model))}, and a step allocated "
            f"{made.spell(extra)} more than forward, backward and the optimizer do. "
            "These lines allocated memory",
            made.lines_table(),
        )


def test_fit_does_not_collect_snapshots(program):
    """The symptoms are gone, but fit keeps too many copies of the weights.

    Keep only the best weights so far. After a better epoch, the older weights are never needed
    again.
    """
    model, data = Lookup(1024, 64), program.Sessions(*export(rows=4), 4)
    trainer = trainer_of(program, model)
    with allocations() as made:
        trainer.fit(data, data, 8)
    weights = weight_bytes(model)
    if made.peak_bytes > 8 * weights + SLACK:
        fail(
            f"The weights take {size(weights)}. In a run of 8 epochs, fit used as much memory as "
            f"{round(made.peak_bytes / weights)} copies of them. The budget is 8. "
            "This memory was alive at the peak",
            made.peak_table(),
        )


def read_in_several_ways(program, batch_size, **arrays):
    data = program.Sessions(*arrays.values(), batch_size)
    next(iter(data))  # a loop that stops early
    together = list(zip(data, data, strict=False))
    return {
        "the batches of the first of two loops that run together": [it for it, _ in together],
        "the batches of the second of two loops that run together": [it for _, it in together],
        "the batches of a later loop": list(data),
    }


@generator(use=read_in_several_ways, close=True, runs=16)
def generated_data(draw):
    draw.note(
        "The check starts a loop over a Sessions and stops it. Then it runs three more loops."
    )
    rows, columns = draw.integer(1, 5), draw.integer(1, 3)
    dtype = draw.choice(torch.float32, torch.float64, torch.float16)
    features = torch.from_numpy(8 * waves(rows, columns))
    if dtype == torch.float16:  # whole numbers, so that arithmetic in float16 is exact too
        features = features.round()
    statistics = draw.choice(dtype, torch.float32, torch.float64)
    mean = torch.tensor([draw.choice(1.5, 0.0, -3.0) for _ in range(columns)], dtype=statistics)
    std = torch.tensor([draw.choice(2.0, 1.0, 2.0**-8) for _ in range(columns)], dtype=statistics)
    ids = torch.arange(rows)
    tensors = {"features": features.to(dtype), "last": ids, "target": ids + 3, "mean": mean}
    arrays = {name: draw.layout(it).numpy() for name, it in (tensors | {"std": std}).items()}
    return {"batch_size": draw.integer(1, 6), **arrays}


class Level(nn.Module):
    """Like a norm layer, it updates its buffers in train mode, and uses them in eval mode."""

    def __init__(self, replaces_buffers):
        super().__init__()
        self.replaces_buffers = replaces_buffers
        self.register_buffer("level", torch.ones(3))
        self.register_buffer("count", torch.tensor(2**24 + 1))
        self.register_buffer("is_odd", torch.tensor(True))

    def forward(self, x):
        if not self.training:
            return x - self.level
        level = (self.level + x.detach().mean(0)) / 2
        for name, value in (("level", level), ("count", self.count + 2), ("is_odd", ~self.is_odd)):
            if self.replaces_buffers:
                setattr(self, name, value)
            else:
                getattr(self, name).copy_(value)
        return x


class Mixer(nn.Module):
    """In float64, so that another order of arithmetic gives nearly the same training run."""

    def __init__(self, traits):
        super().__init__()
        self.norm = Level("buffers that forward replaces" in traits).double()
        values = torch.from_numpy(waves(3, 5, 3))
        is_flat = "parameters that are parts of one storage" in traits
        self.table, self.out, self.unused = (
            nn.Parameter(it if is_flat else it.clone()) for it in values
        )
        if "a tied parameter" in traits:
            self.out = self.table
        if "a layer with two names" in traits:
            self.same_norm = self.norm
        if "a frozen parameter" in traits:
            self.out.requires_grad_(self.out is self.table)
            self.unused.requires_grad_(False)
        if "old gradients" in traits:
            self.table.grad = torch.ones_like(self.table)
        if "one layer in eval mode" in traits:
            self.norm.eval()
        if "a forward hook" in traits:
            self.register_forward_hook(lambda *_: None)

    def forward(self, features, last):
        return self.norm(features + self.table[last]) @ self.out.T


TRAITS = (
    "a tied parameter",
    "a layer with two names",
    "parameters that are parts of one storage",
    "buffers that forward replaces",
    "a frozen parameter",
    "old gradients",
    "one layer in eval mode",
    "a forward hook",
)
OPTIMIZERS = {
    "SGD": torch.optim.SGD,
    "SGD with momentum": lambda it, lr: torch.optim.SGD(it, lr, momentum=0.5, weight_decay=0.1),
    "Adam": torch.optim.Adam,
}
# What step and fit may change. They may leave the model in either mode, with any gradients.
TRAINED = [
    "*.training",
    "*.grad",
    "model.table",
    "model.out",
    "model.unused",
    "*.level",
    "*.count",
    "*.is_odd",
    "optimizer.state",
    "*['lr']",
]


def make_one_call(program, trainer, model, call, train, validation):
    if call == "step":
        batch = batches_of(export(rows=3), 3)[0]
        with assert_unchanged(batch=batch):
            trainer.step(batch)
        return None
    if call.startswith("fit"):
        history = trainer.fit(train, validation, int(call.split()[2]))
        assert_type(history, list, tuple, name="the result of fit")
        return list(history)
    module = model if call == "evaluate(model)" else trainer.ema
    with assert_unchanged(["*.training"], model=module):
        result = program.evaluate(module, validation)
    assert_items(result, 2)
    assert_type(result[1], torch.Tensor, name="the scores")
    return {"loss": result[0], "scores": result[1].float(), "has a graph": result[1].requires_grad}


def train_and_evaluate(
    program, traits, optimizer_kind, learning_rates, decay, sessions, batch_size, calls
):
    model, rates = Mixer(traits), cycle(learning_rates)
    optimizer = OPTIMIZERS[optimizer_kind](model.parameters(), lr=0.1)
    optimizer.param_groups[0]["lr"] = next(rates)
    optimizer.register_step_post_hook(lambda *_: optimizer.param_groups[0].update(lr=next(rates)))
    arrays = {name: export(rows) for name, rows in sessions.items()}
    data = [program.Sessions(*it, batch_size) for it in arrays.values()]
    parameters, found, has_trained = dict(model.named_parameters(remove_duplicate=False)), {}, False
    with assert_unchanged(["*.training"], model=model, optimizer=optimizer):
        trainer = program.Trainer(model, optimizer, decay)
    with assert_unchanged(TRAINED, model=model, optimizer=optimizer, **arrays):
        for number, call in enumerate(calls, 1):
            found[f"the result of call {number}"] = make_one_call(
                program, trainer, model, call, *data
            )
            if not torch.is_grad_enabled():
                fail(f"call {number} turned grad mode off, and did not turn it on again")
            has_trained |= not call.startswith("evaluate")
            if has_trained:
                found[f"after call {number}, mean_loss()"] = trainer.mean_loss()
            for name, module in (("model", model), ("ema", trainer.ema)):
                for key, value in module.state_dict().items():
                    found[f"after call {number}, {name}.{key}"] = value.clone()
    for name, parameter in parameters.items():
        if model.get_parameter(name) is not parameter:
            fail(f"model.{name} is a new object, and the optimizer still holds the old one")
        found[f"at the end, model.{name}.requires_grad"] = parameter.requires_grad
    state = optimizer.state_dict()
    return found | {"at the end, optimizer.state_dict()": state}


@generator(use=train_and_evaluate, close=True, runs=16)
def generated_training(draw):
    draw.note(
        "The model has parameters, and float, integer and bool buffers. It also has `traits`."
    )
    draw.note("The steps use the learning rates in turn. A negative rate makes the model worse.")
    draw.note("The calls are numbered from 1. `step` is trainer.step on a batch of 3 sessions.")
    fits = ("fit for 1 epoch", "fit for 2 epochs", "fit for 3 epochs")
    calls = [
        draw.choice("step", *fits, "evaluate(model)", "evaluate(ema)")
        for _ in range(draw.choice(1, 2, 3, 3))
    ]
    return {
        "traits": [it for it in TRAITS if draw.boolean()],
        "optimizer_kind": draw.choice(*OPTIMIZERS),
        "learning_rates": draw.choice([0.3], [-0.3], [0.4, -0.3, -0.2], [-0.4, 0.3, 0.2, -0.1]),
        "decay": draw.choice(0.75, 0.0, 1.0, 0.999),
        "sessions": {"train": draw.integer(1, 4), "validation": draw.integer(1, 5)},
        "batch_size": draw.integer(2, 4),
        "calls": calls,
    }
