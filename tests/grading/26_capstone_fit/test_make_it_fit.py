from functools import cache
from math import isclose

import torch
from torch.nn import functional

from stridewise.checks import (
    EvidenceError,
    about_growth,
    assert_type,
    assert_values,
    count,
    dtype_name,
    fail,
    for_each,
    generator,
    lines_table,
    size,
    symptom,
)
from stridewise.checks.peaks import assert_fits_in, peak_of
from stridewise.checks.streams import simulate_cuda

SIMULATED = True

HINTS = [
    "Take one symptom at a time. What is the largest thing that is alive at the peak, and does the "
    "program need all of it at that moment? The table in 'Which remedy to choose', in lesson 21, "
    "leads from each kind of memory to its remedies.",
    "Symptom 1 is about lesson 24, symptoms 2 and 3 are about lesson 21, and symptom 4 is about "
    "lesson 10. A training step has two large parts: the activations of the layers, and the "
    "tensors that have the size of the logits. No single remedy makes both parts small enough.",
    "Symptom 1: load_state_dict can copy from CPU tensors. Symptom 2: use any two of these: "
    "micro-batches of one sequence, checkpointing each transformer layer, and checkpointing each "
    "chunk of a few hundred tokens in the loss. Symptom 3: use no_grad, and compute the loss of "
    "each sequence before you start the next sequence. Symptom 4: how large is the storage of "
    "gradient_row?",
]

GPU, CPU, GROWTH = 4 * 2**30, 8 * 2**20, 64 * 2**10
PADDING, SEQUENCES, TOKENS = -100, 4, 1024
MOST_TO_EVALUATE = 500  # sequences
FULL = {"vocabulary": 65536, "width": 2048, "heads": 16, "blocks": 8}
ONE_BLOCK = FULL | {"blocks": 1}  # the simulator's time depends on the blocks, and not on the sizes
TINY = {"vocabulary": 11, "width": 8, "heads": 2, "blocks": 1}


def shapes_of(config):
    words, n = config["vocabulary"], config["width"]
    block = {"qkv": (3 * n, n), "out": (n, n), "up": (4 * n, n), "down": (n, 4 * n)}
    shapes = {"embed.weight": (words, n), "head.weight": (words, n)}
    for i in range(config["blocks"]):
        shapes |= {f"blocks.{i}.{name}.weight": shape for name, shape in block.items()}
    return shapes


def is_trained(name):
    return name.endswith(".out.weight")


def empty_weights(config):
    return {name: torch.empty(shape) for name, shape in shapes_of(config).items()}


def random_weights(config):
    source = torch.Generator().manual_seed(0)
    return {name: torch.randn(it, generator=source) / 3 for name, it in shapes_of(config).items()}


def load(program, config, weights=None):
    return program.load_model(program.Config(**config), weights or empty_weights(config))


def batch_of(lengths, seed=0):
    """Each sequence has this many targets. Every second one has its padding first, as a prompt."""
    source = torch.Generator().manual_seed(seed)
    text = torch.randint(TINY["vocabulary"], (2, len(lengths), max(lengths)), generator=source)
    is_padding = torch.arange(max(lengths)) >= torch.tensor(lengths)[:, None]
    is_padding[1::2] = is_padding[1::2].flip(1)
    return text[0], text[1].masked_fill(is_padding, PADDING)


def full_batch(sequences=SEQUENCES):
    return tuple(torch.zeros(sequences, TOKENS, dtype=torch.int64) for _ in range(2))


def plain_loss(config, weights, inputs, targets):
    def layer(x, name):
        return x @ weights[f"{name}.weight"].T

    def normalize(x):
        return functional.layer_norm(x, x.shape[-1:])

    x = weights["embed.weight"][inputs]
    for block in (f"blocks.{i}" for i in range(config["blocks"])):
        heads = layer(normalize(x), f"{block}.qkv").unflatten(-1, (3, config["heads"], -1))
        mixed = functional.scaled_dot_product_attention(
            *heads.movedim(1, 3).unbind(1), None, 0, True
        )
        x = x + layer(mixed.transpose(1, 2).flatten(2), f"{block}.out")
        x = x + layer(functional.gelu(layer(normalize(x), f"{block}.up")), f"{block}.down")
    return functional.cross_entropy(layer(normalize(x), "head").flatten(0, 1), targets.flatten())


@cache
def plain_results(blocks, lengths, steps):
    """What `results_of` should return. It is computed on the CPU, with no remedy."""
    config, found = TINY | {"blocks": blocks}, {}
    weights = random_weights(config)
    trained = [it.requires_grad_() for name, it in weights.items() if is_trained(name)]
    optimizer = torch.optim.AdamW(trained, lr=1e-3, eps=1e-6)
    for step in range(1, steps + 1):
        loss = plain_loss(config, weights, *batch_of(lengths, step))
        loss.backward()
        found[f"the loss of step {step}"] = loss.item()
        found[f"step {step}'s gradient_row"] = trained[-1].grad[0]
        optimizer.step()
        optimizer.zero_grad()
        if step == 1:
            found |= {f"after step 1, {name}": it.detach().clone() for name, it in weights.items()}
            loss = plain_loss(config, weights, *batch_of(lengths, step))
            found["after step 1, the result of evaluate"] = loss.item()
    return found | {f"at the end, {name}": it.detach() for name, it in weights.items()}


def results_of(program, config, weights, batches):
    model, found, rows = load(program, config, weights), {}, {}

    def weights_now(when):
        return {f"{when}, {name}": it.detach().cpu() for name, it in model.named_parameters()}

    for step, record in enumerate(program.fine_tune(model, iter(batches)), 1):
        found[f"the loss of step {step}"] = record.loss
        assert_type(record.gradient_row, torch.Tensor, name="gradient_row")
        rows[f"step {step}'s gradient_row"] = record.gradient_row
        if step == 1:
            found |= weights_now("after step 1")
            found["after step 1, the result of evaluate"] = program.evaluate(model, *batches[0])
    # The rows are read last, because a later step may have overwritten them.
    return found | {name: it.cpu() for name, it in rows.items()} | weights_now("at the end")


def test_the_whole_model_is_on_the_gpu(program):
    """load_model does not return the model that the statement describes.

    A smaller model, a smaller dtype or more frozen weights would all need less memory, but they
    would change the results. On the CPU, the model would train far too slowly. Keep the model as it
    is, and change what else is alive at the same time.
    """
    with simulate_cuda(values=False):
        parameters = dict(load(program, FULL).named_parameters())
        for name, shape in shapes_of(FULL).items():
            if (it := parameters.get(name)) is None:
                fail(f"The model has no parameter {name}")
            for what, got, wanted in (
                ("shape", tuple(it.shape), shape),
                ("dtype", dtype_name(it.dtype), "float32"),
                ("device", it.device.type, "cuda"),
                ("requires_grad", it.requires_grad, is_trained(name)),
            ):
                if got != wanted:
                    fail(f"The {what} of {name} is {got}, and should be {wanted}")


def test_there_is_one_record_for_each_batch(program):
    """fine_tune does not yield exactly one Record for each batch.

    Training with fewer steps, or with more steps on smaller batches, gives a different model. You
    may split a batch into micro-batches. Add up their gradients, and then take one step.

    If it raises: The checks first run a very small model, so this error is not about memory. If
    you added a checkpoint, pass use_reentrant=False. The embedding is frozen, so with
    use_reentrant=True the blocks get no gradients.
    """
    with simulate_cuda():
        records = list(program.fine_tune(load(program, TINY), [batch_of([3, 3])] * 2))
    if len(records) != 2:
        fail(
            f"For 2 batches of 2 sequences each, fine_tune yielded {count(len(records), 'Record')}"
        )


def calls():
    yield "one training step", {"run": lambda it, model, batch: list(it.fine_tune(model, [batch]))}
    yield "one call of evaluate", {"run": lambda it, model, batch: it.evaluate(model, *batch)}


@for_each(calls)
def test_the_work_stays_on_the_gpu(program, run):
    """Part of the work, or part of its memory, has moved to the CPU.

    The CPU computes far more slowly than the GPU, and large copies to the CPU are slow too. The
    script can fit with all its work on the GPU, if fewer tensors are alive at the same time.
    """
    with simulate_cuda(values=False):
        model, batch = load(program, ONE_BLOCK), full_batch(1)
        with peak_of(device="cpu") as found:
            run(program, model, batch)
    if found.peak_bytes > CPU:
        raise EvidenceError(
            f"The new tensors on the CPU took {size(found.peak_bytes)}, and the budget is "
            f"{size(CPU)}. This is what was alive at the peak:",
            lines_table(found.at_peak, ""),
        )


@for_each(calls)
def test_every_token_is_used(program, run):
    """Some tokens of the batch never reach the model.

    Fewer sequences or shorter sequences need less memory, but they give different results. You may
    give the model a part of the batch at a time, if you use all the parts.
    """
    seen = []
    with simulate_cuda(values=False):
        model = load(program, ONE_BLOCK)
        model.embed.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].numel()))
        run(program, model, full_batch())
    # An answer may read embed.weight without calling embed. Then the next check judges it.
    if 0 < sum(seen) < SEQUENCES * TOKENS:
        fail(
            f"The model read {sum(seen):,} tokens. The batch has {SEQUENCES} sequences of "
            f"{TOKENS:,} tokens, which is {SEQUENCES * TOKENS:,} tokens"
        )


def small_runs():
    """One run has 8 blocks and one has a full batch, so an answer cannot skip part of either."""
    for description, blocks, lengths, steps in (
        ("a small model of 8 blocks, and a batch of 1 sequence", 8, (5,), 1),
        ("a small model, and sequences of 6, 1, 0, 4 and 2 targets", 1, (6, 1, 0, 4, 2), 3),
        ("a small model, and 4 sequences of up to 1,024 targets", 1, (700, 1024, 300, 900), 1),
    ):
        yield description, {"blocks": blocks, "lengths": lengths, "steps": steps}


@for_each(small_runs)
def test_the_results_are_the_same(program, blocks, lengths, steps):
    """The script no longer gives the results that it gave before.

    The result above is the first one that changed. If it is a loss or a gradient, check that every
    target that is not padding counts equally. Add up the losses of all the parts, and divide by the
    number of such targets in the whole batch. If it is a weight, check that the same optimizer
    takes one step for each batch. A smaller dtype, or autocast, changes all the results.
    """
    config, expected = TINY | {"blocks": blocks}, plain_results(blocks, lengths, steps)
    weights, batches = random_weights(config), [batch_of(lengths, i + 1) for i in range(steps)]
    with simulate_cuda():
        found = results_of(program, config, weights, batches)
    for name, wanted in expected.items():
        if isinstance(wanted, torch.Tensor):
            assert_values(found.get(name), wanted, name, close=True)
            continue
        assert_type(found.get(name), float, name=name)
        if not isclose(found[name], wanted, rel_tol=1e-5):
            fail(f"{name.capitalize()} is {found[name]:.6g}, and should be {wanted:.6g}")


def test_a_second_call_starts_again(program):
    """One call of fine_tune is right, but a second call on the same model gives other weights.

    Something from the first call is still in use: a hook, an optimizer or a gradient. If you
    register hooks, remove them when fine_tune ends.
    """
    with simulate_cuda():
        used = load(program, TINY, random_weights(TINY))
        list(program.fine_tune(used, [batch_of([3], 1)]))
        fresh = load(program, TINY, {name: x.cpu() for name, x in used.state_dict().items()})
        for model in (used, fresh):
            list(program.fine_tune(model, [batch_of([3], 2)]))
        for name, wanted in fresh.state_dict().items():
            assert_values(used.state_dict()[name].cpu(), wanted.cpu(), name, close=True)


@symptom
def test_loading_fits(program):
    """load_model needs more memory than the GPU has.

    The weights take 2.5 GiB. How many copies of them are on the GPU at the peak?
    """
    with simulate_cuda(values=False):
        weights = empty_weights(FULL)
        with assert_fits_in(GPU, device="cuda"):
            _model = load(program, FULL, weights)  # freed weights would be shown as temporaries


@symptom
def test_a_training_step_fits(program):
    """A training step needs more memory than the GPU has.

    The parameters and the optimizer's state must stay. Which of the other rows come from the
    blocks, and which come from the loss? The logits of a whole batch take 1 GiB, and backward makes
    temporaries of the same size as the logits. If a remedy lowered the peak, but not enough, keep
    that remedy and add a second remedy. This check calls evaluate between two steps, so a remedy
    must still work after evaluate has called model.eval().
    """
    with simulate_cuda(values=False):
        model = load(program, FULL)
        # The second step is the first one that begins with the optimizer's state.
        with assert_fits_in(GPU, model, device="cuda"):
            for step, _ in enumerate(program.fine_tune(model, [full_batch(), full_batch()])):
                if step == 0:
                    program.evaluate(model, *batch_of([2]))  # too short to raise the peak


def validation_sets():
    yield "5 sequences of 1,024 tokens", {"sequences": 5}


@symptom
@for_each(validation_sets)
def test_evaluation_fits(program, sequences):
    """evaluate needs more memory than the GPU has.

    evaluate returns one number, and it never calls backward. When the model starts a sequence, what
    is still alive from the earlier sequences?
    """
    with simulate_cuda(values=False):
        model = load(program, FULL)
        trained = [it for it in model.parameters() if it.requires_grad]
        optimizer = torch.optim.AdamW(trained)
        for it in trained:
            optimizer.state[it] = {key: torch.empty_like(it) for key in ("exp_avg", "exp_avg_sq")}
        with assert_fits_in(GPU, model, optimizer, device="cuda") as found:
            program.evaluate(model, *full_batch(sequences))
    # Running the largest validation set would take too long, so its peak is calculated.
    few, more = (evaluation_peak(program, it) for it in (8, 16))
    each = (more.peak_bytes - few.peak_bytes) // 8
    if found.peak_bytes + each * (MOST_TO_EVALUATE - sequences) > GPU:
        raise EvidenceError(
            f"The peak fits. But each further sequence adds {size(each)}, so {MOST_TO_EVALUATE} "
            "sequences would not fit. With one block and 16 sequences, this was alive at the peak:",
            lines_table(more.at_peak, ""),
        )


def evaluation_peak(program, sequences):
    with simulate_cuda(values=False):
        model = load(program, ONE_BLOCK)
        with peak_of(device="cuda") as found:
            program.evaluate(model, *full_batch(sequences))
    return found


@symptom
def test_memory_does_not_grow(program):
    """Every training step leaves more memory in use than the step before it.

    This check keeps every Record in a list, as main does. Compare the size of the tensor in a
    Record with the size of the memory that the tensor keeps alive.
    """
    records, allocated = [], []
    with simulate_cuda(values=False):
        model = load(program, ONE_BLOCK)
        with peak_of(model, device="cuda") as found:
            for record in program.fine_tune(model, [batch_of([8])] * 4):
                records.append(record)
                allocated.append(torch.cuda.memory_allocated())
                found.step()
    if (growth := (allocated[-1] - allocated[1]) // 2) > GROWTH:
        sentence = f"A step left {size(growth)} more on the GPU, and the budget is {size(GROWTH)}."
        raise EvidenceError(
            sentence,
            *about_growth(found.findings),
            "This is what was alive at the peak:",
            lines_table(found.at_peak, "(it existed before your code ran)"),
        )


def plain_run(program):
    lengths = (6, 1, 0, 4, 2)
    expected = plain_results(1, lengths, 2)
    batches = [batch_of(lengths, step) for step in (1, 2)]
    found = results_of(program, TINY, random_weights(TINY), batches)
    different = [
        name
        for name, wanted in expected.items()
        if not torch.allclose(torch.as_tensor(found[name]), torch.as_tensor(wanted), atol=1e-4)
    ]
    return different, []


@generator(use=results_of, close=True, runs=2)
def generated_runs(draw):
    draw.note("The check calls load_model and fine_tune. After step 1, it calls evaluate.")
    config, batches = TINY | {"heads": draw.choice(1, 2)}, []
    for step in range(draw.integer(1, 2)):
        lengths = [draw.integer(1, 5), *(draw.integer(0, 5) for _ in range(draw.integer(0, 2)))]
        batches.append(tuple(draw.layout(it) for it in batch_of(lengths, step)))
    return {"config": config, "batches": batches, "weights": random_weights(config)}
