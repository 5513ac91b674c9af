import weakref
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from operator import methodcaller
from types import SimpleNamespace

import torch

from stridewise.checks import (
    FLOATS,
    SLACK,
    EvidenceError,
    allocations,
    assert_items,
    assert_raises,
    assert_tensor,
    assert_unchanged,
    assert_values,
    count,
    dtype_name,
    fail,
    for_each,
    generator,
    numbered,
    opening,
    size,
    symptom,
)
from stridewise.checks.overlap import assert_no_overlapping_write
from stridewise.checks.streams import NotSimulatedError, simulate_cuda

HINTS = [
    "Take one report at a time. Reproduce it in a tiny cache, with values that are all different, "
    "and look at what export returns. Most reports also describe a case that works. What is "
    "different in memory between the case that works and the case that fails?",
    "Report 1 is about lesson 2 (reshape and transpose). Report 2 is about lesson 3 (which kinds "
    "of index copy). Report 3 is about lesson 5 (writing to memory that you are still reading). "
    "Report 4 is about lesson 7 (multiplying by zero). Report 5 is about lessons 4 and 10 "
    "(operations that only sometimes copy, and what a view keeps alive).",
    "Report 1: follow the numbers of one token through _by_head. Report 2: for slots [0, 2], does "
    "append write to the cache or to a copy? Report 3: draw both sides of the assignment in "
    "_forget_oldest. Report 4: what does release leave in self.values, and what does attend "
    "multiply that by? Report 5: does _by_token copy when there is one head?",
]


class Server:
    """Drives a cache, and keeps its own record of the tokens that each request should have."""

    def __init__(self, module, heads, *, n_slots=4, window=6, dim=3, dtype=torch.float32):
        self.cache = module.KVCache(n_slots, window, heads, dim, dtype=dtype)
        self.heads, self.dim, self.window, self.dtype = heads, dim, window, dtype
        self.record = {}  # for each slot, its keys and values as (2, tokens, features)
        self._random = torch.Generator().manual_seed(0)

    def tokens(self, n):
        """Keys and values, as the strided parts of one projection. Eighths are exact and short."""
        shape = (n, 2, self.heads * self.dim)
        eighths = torch.randint(-16, 17, shape, generator=self._random, dtype=self.dtype)
        return (eighths / 8).transpose(0, 1)

    def admit(self, lengths, kv=None):
        offsets = [0, *accumulate(lengths.values())]
        kv = self.tokens(offsets[-1]) if kv is None else kv
        for slot, (start, end) in zip(lengths, pairwise(offsets), strict=True):
            self.record[slot] = kv[:, start:end].clone()
        self.cache.admit(list(lengths), *kv, torch.tensor(offsets))

    def append(self, slots, kv=None):
        kv = self.tokens(len(slots)) if kv is None else kv
        for slot, token in zip(slots, kv.split(1, dim=1), strict=True):
            self.record[slot] = torch.cat([self.record[slot], token], dim=1)[:, -self.window :]
        self.cache.append(list(slots), *kv)

    def export(self, slot):
        pair = self.cache.export(slot)
        assert_items(pair, 2, "the result of export")
        for name, got, like in zip("kv", pair, self.record[slot], strict=True):
            assert_tensor(got, like, f"the exported {name}")
        return pair

    def assert_exports(self, *slots):
        for slot in slots:
            for name, got, wanted in zip("kv", self.export(slot), self.record[slot], strict=True):
                if wrong := int((got != wanted).any(1).sum()):
                    token, feature = (got != wanted).nonzero()[0].tolist()
                    fail(
                        f"The export of slot {slot} differs from the input in {wrong} of "
                        f"{len(wanted)} tokens: {name}[{token}, {feature}] is "
                        f"{got[token, feature]:.4g}, and should be {wanted[token, feature]:.4g}"
                    )

    def assert_answers(self, slots, ignoring=None):
        q = self.tokens(len(slots))[0]
        queries = q.clone().view(len(slots), self.heads, self.dim)
        answers = self.cache.attend(list(slots), q)
        assert_tensor(answers, q, "the result of attend")
        for slot, query, got in zip(slots, queries, answers, strict=True):
            k, v = self.record[slot].unflatten(2, query.shape)
            weights = ((k * query).sum(2, keepdim=True) / self.dim**0.5).softmax(0)
            wanted = (weights * v).sum(0).flatten()
            wrong = ~torch.isclose(got, wanted, rtol=0, atol=1e-3)
            if slot != ignoring and wrong.any():
                first = int(wrong.nonzero()[0])
                fail(
                    f"The answer for slot {slot} in the batch {slots} is wrong in "
                    f"{int(wrong.sum())} of {len(wrong)} elements: element {first} is "
                    f"{got[first]:.3f}, and should be {wanted[first]:.3f}"
                )


def cases(name, described):
    return for_each(lambda: ((words, {name: it}) for words, it in described.items()))


either_model = cases("heads", {"two heads": 2, "one head": 1})


# The starter passes these. Like the symptoms, each keeps clear of the bugs that it is not about:
# one head or one-token prompts, slots in a run, room in the window, and finite values.


@cases(
    "lengths",
    {"one head": (1, {0: 3, 1: 1, 2: 4}), "two heads": (2, {1: 1, 2: 1})},
)
def test_the_demo_still_works(module, lengths):
    """The cache no longer gives the right results for an ordinary batch.

    The original program passed this check. It admits a few prompts, adds two tokens to each
    request, and calls attend.
    """
    heads, prompts = lengths
    server, slots = Server(module, heads), list(prompts)
    server.admit(prompts)
    for _ in range(2):
        server.append(slots)
        server.assert_answers(slots)
    server.assert_exports(*slots)


def test_the_inputs_stay_the_callers(module):
    """The cache changes the caller's tensors, or still uses them after the call.

    The caller reuses those tensors for other data. If you assign an input to an index of the cache,
    the values are copied. If you keep a slice of the input, they are not copied.
    """
    server = Server(module, heads=1)
    prompts, step, q = server.tokens(5), server.tokens(2), server.tokens(2)[0].contiguous()
    with assert_unchanged(prompts=prompts, step=step, q=q):
        server.admit({0: 2, 1: 3}, prompts)
        server.append([0, 1], step)
        server.cache.attend([0, 1], q)
    prompts.zero_()
    step.zero_()
    server.assert_exports(0, 1)


@cases("n", {"an empty prompt": 0, "a prompt of 7 tokens for a window of 6": 7})
def test_a_prompt_that_does_not_fit_is_refused(module, n):
    """A prompt that is empty or too long is not rejected correctly.

    admit must raise ValueError, and the slots must stay free.

    If it raises: The statement asks for a ValueError here, before any prompt is written to the
    cache.
    """
    server = Server(module, heads=1)
    with assert_raises(ValueError, "admit did not raise an error"):
        server.admit({0: 2, 1: n})
    server.admit({0: 1, 1: 2})
    server.assert_exports(0, 1)


def test_a_refusal_admits_nothing(module):
    """A call of admit that raised ValueError affects a later request.

    In this check, one call had a prompt full of NaN and a prompt that was too long. Check the
    length of every prompt before you write any prompt to the cache.
    """
    server = Server(module, heads=1)
    with suppress(ValueError):
        server.admit({0: 3, 1: 7}, torch.full_like(server.tokens(10), torch.nan))
    server.admit({0: 1, 1: 3})
    server.assert_answers([0, 1])


@symptom
@cases(
    "shape",
    {
        "two heads and prompts of 4 and 5 tokens": (2, {0: 4, 1: 5}),
        "four heads and prompts of 2 and 4 tokens": (4, {0: 2, 1: 4}),
    },
)
def test_a_prompt_is_read_as_it_was_written(module, shape):
    """With several heads, the model answers as if it had been given a different prompt.

    The shapes are all correct. Admit a prompt whose numbers are all different. Where in the cache
    does each number go?
    """
    heads, prompts = shape
    server = Server(module, heads)
    server.admit(prompts)
    server.assert_answers([0, 1])
    server.assert_exports(0, 1)


@symptom
@cases(
    "slots",
    {f"a token added to slots {it}": it for it in ([0, 2, 3], [1, 0], [0, 2, 1, 3])},
)
def test_new_tokens_are_remembered_in_any_batch(module, slots):
    """After some requests have ended, the other requests forget their newest tokens.

    What is different about the list of slots after a request has ended? sw.shares_memory tells you
    whether two tensors share memory.
    """
    server = Server(module, heads=1)
    server.admit({0: 2, 1: 1, 2: 4, 3: 3})
    server.append(slots)
    server.assert_exports(0, 1, 2, 3)
    server.assert_answers(slots)


@symptom
@either_model
def test_a_conversation_can_outgrow_the_window(module, heads):
    """A conversation that gets longer than the window can give wrong results.

    The values may be right on your machine, but that does not prove that the code is right. A GPU
    can process the elements of an operation in any order. Would the values be right in every order?
    """
    server = Server(module, heads, window=4)
    server.admit({1: 1})
    for nth in range(2, 11):
        try:
            with assert_no_overlapping_write():
                server.append([1])
        except AssertionError as error:
            if "writes" not in str(error):
                raise
            break  # the error names the line, which is for the learner to find
        if nth in (4, 5, 10):
            server.assert_exports(1)
            server.assert_answers([1])
    else:
        return
    fail(
        f"Adding token {nth} to a window of 4 runs an operation whose result is undefined. The "
        "result depends on the order in which the cells are written"
    )


@symptom
@cases(
    "overflow",
    {
        "inf in the values of a request that has ended": (1, torch.inf),
        "NaN in the values of a request that has ended": (1, torch.nan),
        "NaN in the keys of a request that has ended": (0, torch.nan),
    },
)
def test_an_overflow_stays_in_its_own_request(module, overflow):
    """After one request has overflowed, a normal request gets a wrong answer.

    Which cells does attend read for a request in a batch, but not when that request runs alone?
    """
    part, value = overflow
    server = Server(module, heads=1)
    server.admit({0: 6})
    spoiled = server.tokens(5)
    spoiled[part, 1:] = value
    server.admit({1: 5}, spoiled)
    server.cache.release(1)
    server.admit({1: 2})
    server.assert_answers([0, 1])
    server.assert_answers([1, 0])


@symptom
@cases(
    "shape",
    {
        "one head and a request of 3 tokens": (1, 3),
        "two heads and a request of 1 token": (2, 1),
        "two heads and a request that fills its slot": (2, 64),
    },
)
def test_an_export_is_the_size_of_its_tokens(module, shape):
    """An exported request keeps far more memory alive than its tokens need.

    sw.audit compares the size of some tensors with the size of the memory that they keep alive.
    """
    heads, n = shape
    server = Server(module, heads, window=64, dim=8)
    server.admit({2: n})
    pair = server.export(2)
    shown = sum(it.nbytes for it in pair)
    held = sum(storage.nbytes() for storage in {it.untyped_storage() for it in pair})
    if held > shown:
        fail(f"The exported tokens need {size(shown)}, but torch.save would write {size(held)}")


@either_model
def test_an_export_does_not_change_afterwards(module, heads):
    """The symptoms are gone, but an export changes when its slot is used again.

    An export can have the right size and still be a view of the cache. export must copy every time.
    """
    server = Server(module, heads, n_slots=1, window=2)
    server.admit({0: 2})
    pair, wanted = server.export(0), server.record[0]
    server.cache.release(0)
    server.admit({0: 2})
    for name, got, before in zip("kv", pair, wanted, strict=True):
        assert_values(got, before, name)


def test_an_overflow_is_kept_as_it_came(module):
    """The symptoms are gone, but the cache changes the values of a request that has overflowed.

    The owner of that request can then no longer see the overflow. Clear only the cells that belong
    to no request.
    """
    server = Server(module, heads=1)
    server.admit({0: 2}, torch.full_like(server.tokens(2), torch.inf))
    server.admit({1: 3})
    server.assert_answers([0, 1], ignoring=0)
    server.assert_exports(0, 1)


@cases("dtype", {"two heads in float32": torch.float32, "two heads in float64": torch.float64})
def test_a_busy_day(module, dtype):
    """Each symptom is gone, but the cache gives a wrong result when several cases are combined.

    This check uses slots that are not consecutive, full and short requests in one batch, a request
    that overflows, and slots that are used again.
    """
    server = Server(module, heads=2, window=4, dtype=dtype)
    server.admit({2: 4, 0: 1, 3: 3, 1: 2})
    server.append([3, 0, 2])
    for _ in range(3):
        server.append([1], torch.full_like(server.tokens(1), torch.inf))
    server.assert_answers([0, 1, 2, 3], ignoring=1)
    server.cache.release(1)
    server.cache.release(2)
    server.admit({2: 1, 1: 2})
    for slots in ([2, 3], [3, 1, 0]):
        server.append(slots)
        server.assert_answers([0, 1, 2, 3])
    server.assert_answers([3, 2, 0])
    server.assert_exports(0, 1, 2, 3)


def test_padding_gets_no_weight(module):
    """The symptoms are gone, but a request with very low scores gets a wrong answer in a batch.

    The padding must get a weight of exactly 0. If the mask uses a number such as -10000, a real
    score can be lower than that number. Use -inf.
    """
    server = Server(module, heads=1)
    token = numbered(2, 1, 3, start=1)
    token[0] *= -1e6
    server.admit({0: 1}, token)
    server.admit({1: 3})
    answers = server.cache.attend([0, 1], torch.ones(2, 3))
    assert_values(answers[0], token[1, 0], "slot 0's answer", close=True)


def serve_on_the_gpu(module, device_of_offsets):
    cache = module.KVCache(3, 2, 2, 32, device="cuda")
    if (held := torch.cuda.memory_allocated()) < (needed := 2 * 3 * 2 * 2 * 32 * 4):
        fail(
            f"The keys and values of this cache need {size(needed)}, but the constructor "
            f"allocated {size(held)} on the GPU"
        )
    tokens = numbered(3, 64).cuda()
    cache.admit([0, 1], tokens, tokens, torch.tensor([0, 1, 3], device=device_of_offsets))
    cache.append([1], tokens[:1], tokens[:1])
    for slots in ([0, 1], [1, 0]):
        if not cache.attend(slots, tokens[:2]).is_cuda:
            fail("q is on the GPU, but the result of attend is on the CPU")
    assert_values(cache.export(1)[0].cpu(), numbered(3, 64)[[2, 0]], "k")
    cache.release(1)


def test_the_cache_is_on_its_device(module):
    """The symptoms are gone, but the cache does not work with device="cuda".

    This check uses a simulated GPU. Pass `device` when you allocate the keys and values.

    If it raises: This check uses device="cuda", on a simulated GPU. A new tensor, such as a mask,
    is on the CPU unless you pass a device.
    """
    with suppress(NotSimulatedError):  # that is a limit of the simulator, and not a mistake
        # The statement does not say where offsets is, so one of the two devices is enough.
        with suppress(RuntimeError, TypeError), simulate_cuda():
            serve_on_the_gpu(module, "cuda")
            return
        with simulate_cuda():
            serve_on_the_gpu(module, "cpu")


# In float64, which no CPU backend repacks for a matmul. Scores are 1/512 of the keys and values.
LARGE = {"heads": 2, "n_slots": 4, "window": 64, "dim": 256, "dtype": torch.float64}
TOKEN = 2 * 2 * 256 * 8
SLOT = 64 * TOKEN
SMALL_THINGS = 3 * SLACK


@contextmanager
def budget(call, nbytes):
    with allocations() as made:
        yield
    if made.total_bytes > nbytes + SMALL_THINGS:
        allowed = f"{size(nbytes)} and a few small tensors" if nbytes else "only small tensors"
        spent = f"{opening(call)} allocated {made.spell(made.total_bytes)}"
        fail(f"{spent}. The budget allows {allowed}", made.lines_table())


def test_attending_stays_within_its_budget(module):
    """The symptoms are gone, but attend copies more of the cache than the budget allows.

    attend runs for every new token, so a copy in attend copies all the earlier tokens again in each
    step. It is safe to read through a view. If some cells must be cleared, clear them once, in
    place.
    """
    server = Server(module, **LARGE)
    server.admit({0: 20, 1: 32, 2: 9})
    q = server.tokens(2)[0]
    with budget("attend on slots [1, 2]", 0):
        server.cache.attend([1, 2], q)
    with budget("attend on slot [1] alone", 0):
        server.cache.attend([1], q[:1])
    with budget("attend on slots [2, 0], of 9 and 20 tokens,", 2 * 20 * TOKEN):
        server.cache.attend([2, 0], q)


def test_the_other_calls_stay_within_their_budgets(module):
    """The symptoms are gone, but a call allocates more memory than the budget allows.

    A real cache fills the GPU, so there is no room for a copy of it. Write directly into the cache.
    If you need a copy, take a slice first, and copy only that slice.
    """
    n_slots, window, heads, dim = (LARGE[it] for it in ("n_slots", "window", "heads", "dim"))
    with budget("the constructor", n_slots * SLOT):
        module.KVCache(n_slots, window, heads, dim, dtype=LARGE["dtype"])
    server = Server(module, **LARGE)
    server.admit({0: 40, 1: window})
    cache, offsets = server.cache, torch.tensor([0, 4])
    prompt, step = server.tokens(4), server.tokens(2)
    with budget("admitting a prompt of 4 tokens", 2 * prompt.nbytes):
        cache.admit([2], *prompt, offsets)
    with budget("adding a token to slots [0, 2]", 2 * step.nbytes):
        cache.append([0, 2], *step)
    with budget("adding a token to slots [0, 1], one of them full,", 2 * step.nbytes + SLOT):
        cache.append([0, 1], *step)
    with budget("exporting a request of 5 tokens", 2 * 5 * TOKEN):
        cache.export(2)
    with budget("release", 0):
        cache.release(1)
    prompt, offsets = server.tokens(window), torch.tensor([0, window])
    with budget(f"admitting a prompt of {window} tokens", 2 * SLOT):
        cache.admit([3], *prompt, offsets)
    with budget(f"exporting a request of {window} tokens", 2 * SLOT):
        cache.export(3)
    server = Server(module, **(LARGE | {"n_slots": 48, "window": 2}))
    server.admit(dict.fromkeys(range(48), 1))
    step = server.tokens(48)
    with budget("adding a token to 48 slots", 2 * step.nbytes):
        server.cache.append(list(range(48)), *step)


LAYOUTS = {
    "contiguous": lambda x: x.clone(),
    "transposed": lambda x: x.T.clone(memory_format=torch.contiguous_format).T,
    "slices of wider tensors": lambda x: torch.cat([x, x], dim=1)[:, x.shape[1] :],
    "stepped": lambda x: x.repeat_interleave(2, dim=1)[:, ::2],
}
OVERFLOWS = {"k": 0, "v": 1}


class Session:
    """Makes generated calls on a cache, and compares each result with its own record."""

    def __init__(self, module, settings, layout):
        self.cache, self.settings = module.KVCache(**settings), SimpleNamespace(**settings)
        self.layout, self.record, self.answers = LAYOUTS[layout], {}, []
        self._random = torch.Generator().manual_seed(0)

    def tokens(self, n):
        shape = (2, n, self.settings.heads * self.settings.dim)
        sevenths = torch.randint(-14, 15, shape, generator=self._random).double() / 7
        return sevenths.to(self.settings.dtype)

    def call(self, method, slots, offsets=None, **tensors):
        given, given_slots = {name: self.layout(it) for name, it in tensors.items()}, list(slots)
        if offsets is not None:
            tensors["offsets"], given["offsets"] = offsets, offsets.repeat_interleave(2)[::2]
        storages = {name: weakref.ref(it.untyped_storage()) for name, it in given.items()}
        result = getattr(self.cache, method)(given_slots, *given.values())
        if given_slots != slots:
            fail(f"{method} changed the caller's list of slots to {given_slots}")
        for name, before in tensors.items():
            assert_values(given[name], before, f"after {method}, the caller's {name}")
        given.clear()
        for name, storage in storages.items():
            if storage() is not None:
                fail(f"After {method} has returned, its argument {name} is still in memory")
        return result

    def admit(self, slots, offsets, spare_rows, overflow):
        kv, spans = self.tokens(int(offsets[-1]) + spare_rows), list(pairwise(offsets.tolist()))
        if overflow:
            kv[OVERFLOWS[overflow[0]], slice(*spans[0])] = overflow[1]
        if all(0 < end - start <= self.settings.window for start, end in spans):
            self.call("admit", slots, offsets, k=kv[0], v=kv[1])
            self.record |= {slot: kv[:, a:b] for slot, (a, b) in zip(slots, spans, strict=True)}
        else:
            with assert_raises(ValueError, "admit did not raise ValueError"):
                self.call("admit", slots, offsets, k=kv[0], v=kv[1])

    def append(self, slots, overflow):
        kv = self.tokens(len(slots))
        if overflow:
            kv[OVERFLOWS[overflow[0]], 0] = overflow[1]
        self.call("append", slots, k=kv[0], v=kv[1])
        for slot, token in zip(slots, kv.split(1, dim=1), strict=True):
            self.record[slot] = torch.cat([self.record[slot], token], 1)[:, -self.settings.window :]

    def attend(self, slots, scale=1):
        q, dim = self.tokens(len(slots))[0] * scale, self.settings.dim
        answers = self.call("attend", slots, q=q)
        assert_tensor(answers, q, "the result of attend")
        self.answers.append((answers, answers.clone()))
        for slot, query, got in zip(slots, q.double(), answers.double(), strict=True):
            if not self.record[slot].isfinite().all():
                continue
            k, v = self.record[slot].double().unflatten(2, (-1, dim))
            weights = ((k * query.view(-1, dim)).sum(2, keepdim=True) / dim**0.5).softmax(0)
            wanted = (weights * v).sum(0).flatten()
            tolerance = max(1e-4 if scale == 1 else 0.02, 16 * torch.finfo(q.dtype).eps)
            is_near = (got - wanted).abs() <= tolerance
            if not is_near.all():
                assert_values(got, got.where(is_near, wanted), f"slot {slot}'s answer")

    def export(self, slot):
        pair = self.cache.export(slot)
        assert_items(pair, 2, "the result of export")
        for name, got, wanted in zip("kv", pair, self.record[slot], strict=True):
            assert_values(got, wanted, f"slot {slot}'s exported {name}")
        held = sum(storage.nbytes() for storage in {it.untyped_storage() for it in pair})
        if held > (needed := self.record[slot].nbytes):
            fail(f"The export of slot {slot} needs {size(needed)}, but keeps {size(held)} alive")
        for exported in pair:  # which must not affect the cache, or a later export
            exported.fill_(99)

    def release(self, slot):
        self.cache.release(slot)
        del self.record[slot]


def make_the_calls(module, settings, the_inputs_are, calls):
    session = Session(module, settings, the_inputs_are)
    for number, call in enumerate(calls, 1):
        if number == len(calls) // 2 + 1:
            Session(module, settings, the_inputs_are).admit([0], torch.tensor([0, 1]), 0, None)
        try:
            call(session)
        except EvidenceError as error:
            error.evidence = (error.evidence[0].after(f"In call {number}, "), *error.evidence[1:])
            raise
    for answers, at_first in session.answers:
        assert_values(answers, at_first, "after the last call, an earlier result of attend")
    return {}


def draw_an_overflow(draw):
    overflow = draw.choice(None, None, None, ("v", torch.inf), ("v", torch.nan), ("k", -torch.inf))
    if overflow is None:
        return None, ""
    return overflow, ", with {1} in the {0} of the first of these slots".format(*overflow)


def draw_a_call(draw, settings, running):
    """A call that the statement allows now, and its text. Updates the set of running slots."""
    free = [slot for slot in range(settings.n_slots) if slot not in running]
    methods = ["attend", "append", "release", "append", "export"] if running else []
    method = draw.choice(*methods, *(["admit"] * 2 if free else []))
    slots = free if method == "admit" else sorted(running)
    slots = (draw.order(slots) if draw.boolean() else slots)[draw.integer(0, len(slots) - 1) :]
    if method in ("release", "export"):
        if method == "release":
            running.remove(slots[0])
        return methodcaller(method, slots[0]), f"{method}({slots[0]})"
    if method == "attend":
        if settings.dtype == torch.float64 and draw.choice(False, True, True):
            return methodcaller(method, slots, 1000), f"attend({slots}, q * 1000)"
        return methodcaller(method, slots), f"attend({slots}, q)"
    overflow, words = draw_an_overflow(draw)
    if method == "append":
        return methodcaller(method, slots, overflow), f"append({slots}, k, v){words}"
    lengths = [draw.integer(1, settings.window) for _ in slots]
    if draw.integer(0, 4) == 4:
        lengths[draw.integer(0, len(slots) - 1)] = draw.choice(0, settings.window + 1)
    else:
        running.update(slots)
    offsets = list(accumulate(lengths, initial=draw.choice(0, 0, 2)))
    dtype, spare_rows = draw.choice(torch.int64, torch.int32), draw.choice(0, 0, 1)
    rows = count(offsets[-1] + spare_rows, "row")
    words = f"{dtype_name(dtype)} offsets {offsets}) on {rows}{words}"
    call = methodcaller(method, slots, torch.tensor(offsets, dtype=dtype), spare_rows, overflow)
    return call, f"admit({slots}, k, v, {words}"


@generator(use=make_the_calls, runs=40)
def inputs(draw):
    settings = SimpleNamespace(
        n_slots=draw.choice(1, 2, 3, 4, 4, 5),
        window=draw.integer(1, 4),
        heads=draw.integer(1, 3),
        dim=draw.integer(1, 4),
        dtype=draw.choice(*FLOATS),
    )
    layout, running = draw.choice(*LAYOUTS), set()
    calls = [draw_a_call(draw, settings, running) for _ in range(draw.integer(1, 12))]
    if slots := sorted(running):
        calls.append((methodcaller("attend", slots), f"attend({slots}, q)"))
        calls += [(methodcaller("export", slot), f"export({slot})") for slot in slots]
    draw.note("k, v and q hold numbers from -2 to 2. The check overwrites each export.")
    draw.note("After half of the calls, the check also makes and uses a second cache.")
    for number, (_, words) in enumerate(calls, 1):
        draw.note(f"Call {number}: {words}")
    return {"settings": vars(settings), "the_inputs_are": layout, "calls": [it for it, _ in calls]}
