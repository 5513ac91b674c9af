"""From what a run saw to an answer: the card, the allocator's need, and the doubts."""

import textwrap
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import stridewise as sw
from stridewise._text.frames import SourceLine
from stridewise.cuda.adapter.simulation import simulating
from stridewise.cuda.cards import CARDS, CONTEXT, GIB, card_sold_as
from stridewise.profiling.profile import tracking
from stridewise.profiling.tracker import Tracker
from stridewise.running.inside import schedules
from stridewise.running.inside.pacing import Pacer
from stridewise.running.inside.witness import Witness
from stridewise.running.report import Cause, Doubt, Ending, Need, Report
from stridewise.running.verdict import judge
from stridewise.trace.allocator import CachingAllocator, OutOfMemory
from stridewise.trace.demand import Demand
from stridewise.trace.ids import DEFAULT_STREAM

LINE = SourceLine("train.py", 1, "")
COMPILED = Doubt(Cause.COMPILED, LINE, 0, may_be_less=True)
KERNEL = Doubt(Cause.INSIDE_A_KERNEL, LINE, 3 * GIB)


@pytest.mark.parametrize(
    ("gib", "certain", "card", "doubts", "answer"),
    [
        (22.5, 22.5, CARDS["l4"], [], "does_not_fit"),
        (22.5, 22.5, CARDS["rtx4090"], [], "fits"),
        (22.5, 22.5, card_sold_as("24GB"), [], "cannot_tell"),
        (21.9, 21.9, CARDS["l4"], [], "does_not_fit"),  # because of the context
        (21.82, 21.82, CARDS["l4"], [], "cannot_tell"),  # it fits if the context is small
        (21.7, 21.7, CARDS["l4"], [], "cannot_tell"),
        (30, 10, CARDS["l4"], [COMPILED], "cannot_tell"),
        (30, 25, CARDS["l4"], [COMPILED], "does_not_fit"),
        (10, 5, CARDS["l4"], [COMPILED, KERNEL], "fits"),
        (20, 20, CARDS["l4"], [KERNEL], "cannot_tell"),
        (1, 1, CARDS["h100"], [Doubt(Cause.MADE_UP_SIZE, LINE)], "cannot_tell"),
    ],
)
def test_a_doubt_counts_only_if_it_could_change_the_answer(gib, certain, card, doubts, answer):
    need, found = Need(int(gib * GIB), 0, int(certain * GIB)), SimpleNamespace(peak_bytes=GIB)
    report = Report(Ending.FINISHED, findings=found, operations=1, need=need, doubts=doubts)
    assert judge(report, card).answer == answer


def test_a_size_is_as_it_is_sold():
    assert {card_sold_as(it).total for it in ("24", "24G", "24 gb", "24GiB")} == {CARDS["l4"].total}


def play(allocator, requests):
    alive = []
    for mib, freed in requests:
        alive.append(allocator.allocate(mib * 2**19, DEFAULT_STREAM))
        if freed < len(alive):
            allocator.free(block := alive.pop(freed))
            allocator.make_reusable(block)


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(1, 99), st.integers(0, 5)), min_size=1), st.integers(2, 300))
def test_the_need_is_within_the_room_exactly_if_the_real_allocator_succeeds(requests, mib):
    live, demand = CachingAllocator(room := mib * 2**20), Demand()
    live.ceiling, live.record = 2**40, demand.note
    play(live, requests)
    need = demand.room_needed(live)
    assert need >= live.most_ever_allocated
    if need <= room:
        play(CachingAllocator(room), requests)
    else:
        with pytest.raises(OutOfMemory):
            play(CachingAllocator(room), requests)
    play(CachingAllocator(need), requests)


def test_a_named_card_has_its_size_its_workspaces_and_its_attention():
    def peak(gpu):
        with sw.simulate_cuda(values=False, gpu=gpu):
            assert torch.cuda.mem_get_info() == (CARDS[gpu].total - CONTEXT, CARDS[gpu].total)
            x = torch.ones(8, 8, device="cuda", requires_grad=True)
            (x @ x).sum().backward()
            assert torch.cuda.memory_allocated() == 2 * CARDS[gpu].workspace + 1024
            query = torch.ones(1, 8, 8192, 64, device="cuda", dtype=torch.bfloat16)
            F.scaled_dot_product_attention(query, query, query)
            return torch.cuda.max_memory_allocated()

    assert peak("t4") > 2 * GIB > 10 * peak("h100")


SIZE, BRANCH = [Cause.MADE_UP_SIZE], [Cause.MADE_UP_BRANCH]
USES = {
    "print(loss, loss.item(), f'{loss:.2f}', round(float(loss), 2))": [],
    "total = 0\ntotal += (x.argmax() == 3).sum().item()\nprint(total / 8)": [],
    "history = [x.argmax().item()]\nfor i in range(len(history)): model(x)": [],
    "if torch.isnan(loss): model(x)": [],
    "if loss.item() < 0.1: torch.save(model.state_dict(), 'best.pt')": [],
    "if loss > 0.1: model(x)": [],
    "names = ['a', 'b']\nprint(names[x.argmax()], np.mean(x.argsort().tolist()))": [],
    "torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.SGD([x], 1)).step(loss)": [],
    "ids = torch.tensor([7, 512, 3]).cuda()\nassert len(torch.ones(int(ids.max()))) == 512": [],
    "n = x.argmax()\nmodel(x[:8].clone())\nn = n.item()\nn = 4\nmodel(x[:n].repeat(2))": [],
    "x[: x.argmax()]": SIZE,
    "torch.ones(x.argmax(), device='cuda')": SIZE,
    "n = (x > 0).sum().item()\nm = n * 2\nx.repeat(m)": SIZE,
    "for _ in range(round(loss.item() * 2)): model(x)": SIZE,
    "def length(): return max(x.argsort().tolist())\nx[:length()]": SIZE,
    "def make(n): return torch.ones(n)\nmake(int(loss))": SIZE,
    "n = 4096 if loss > 2 else 8\ntorch.ones(n)": SIZE,
    "n = 8\nif loss.item() > 2:\n    n = 4096\ntorch.ones(n)": SIZE,
    "v = x.tolist()\nkept = [i for i, c in enumerate(v) if c < 0.9]\nmodel(x)[kept].to(0)": SIZE,
    "v = x.cpu().numpy()\nmodel(x) + torch.tensor(v[v < 0.9]).sum().cuda()": [],
    "v = x.cpu().numpy()\ntorch.tensor(v[np.where(v < 0.9)[0]]).cuda()": SIZE,
    "for _ in range(3):\n    if model(x).argmax().item() == 3: break": [],
    "assert torch.equal((state := torch.get_rng_state()).cuda().cpu(), state)": [],
    "if loss < 0.1: model(x)": BRANCH,
    "value = loss.item()\nis_good = value < 0.1\nif is_good:\n    model(x)": BRANCH,
    "for _ in range(3):\n    if loss > 0.1:\n        continue\n    model(x)": BRANCH,
    "class M(torch.nn.Module):\n    def forward(self, x):\n        if x.sum() > 9:\n"
    "            x = x.repeat(99)\nM()(x)": BRANCH,
    "x[x > 0]": [Cause.LARGEST_SIZE],
    "assert len(x[torch.arange(8).cuda() < 3]) == 3": [],
}


@pytest.mark.parametrize("use", USES)
def test_a_made_up_value_is_a_doubt_only_if_it_matters(use, tmp_path):
    head = """
        import numpy as np, torch
        model, x = torch.nn.Linear(8, 8).cuda(), torch.randn(8, device="cuda")
        loss = model(x).sum().detach()
    """
    (path := tmp_path / "train.py").write_text(textwrap.dedent(head) + use)
    tracker = Tracker()
    with simulating(None, None, has_values=False) as gpu, tracking(tracker):
        witness = Witness(gpu, Pacer(tracker, int, None, None, None), tmp_path, finds_need=False)
        exec(compile(path.read_text(), path, "exec"), {"__name__": "__main__"})
        assert {doubt.cause for doubt, _ in witness.doubts(tracker.findings())} == set(USES[use])


SCHEDULES = {
    "x = data[i : i + 8]\n    opt.param_groups[0]['lr'] = 0.1 * i\n    log(i)": False,
    "x = data[np.random.randint(0, 99, 8)]\n    y = F.one_hot(x, 9).view(8, -1)": False,
    "total += len(x)\n    print(total, time.time() - start)": False,
    "t = torch.full((8,), i)": False,
    "make(64 if i < 10 else 4096)": True,
    "count += 1\n    make(64 * 2 ** (count // 4000))": True,
    "make(sizes.get(i, 8))": True,
    "make(random.choice(sizes))": True,
    "x = data[:, : 8 + i]": True,
    "model.requires_grad_(i > 3000)": True,
    "if i == 5:\n        layer.weight.requires_grad = True": True,
}


@pytest.mark.parametrize("body", SCHEDULES)
def test_a_loop_whose_iterations_may_differ_is_recognised(body, tmp_path):
    head = "import numpy as np, random, time, torch, torch.nn.functional as F\n"
    head += "def make(n): return torch.ones(n)\nfor i in range(10**6):\n    "
    (path := tmp_path / "train.py").write_text(head + body)
    assert bool(schedules.of_loop(str(path), 3).sizes) is SCHEDULES[body]


def test_a_block_that_waits_for_another_stream_needs_no_room():
    with simulating(None, CARDS["l4"], has_values=False) as gpu:
        pools, side = gpu.machine.pools, torch.cuda.Stream()
        pools.demand = Demand()
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**9)
        for _ in range(5):
            torch.empty(GIB, dtype=torch.uint8, device="cuda").record_stream(side)
        assert pools.allocator.reserved == 5 * GIB
        assert pools.demand.room_needed(pools.allocator) == GIB
