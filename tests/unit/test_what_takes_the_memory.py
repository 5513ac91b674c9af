"""The report when a library does the work: modules, the library's lines, caches and checkpoints."""

import random
import runpy
from collections import Counter

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import stridewise as sw
from stridewise.profiling.module_groups import grouped
from stridewise.trace.growth import Growth
from stridewise.trace.usage import Item, Kind, Phase, Site, Usage

MIB = 2**20
LIBRARY = """\
import torch
from torch import nn

class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(64, 1024), nn.Linear(1024, 64)
    def forward(self, x):
        return self.down(self.up(x).sin())

class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp, self.norm = Mlp(), nn.LayerNorm(64)
    def forward(self, x):
        return self.mlp(self.norm(x))

def train():
    model = nn.Sequential(Layer(), Layer()).cuda()
    model(torch.ones(1024, 64, device="cuda")).repeat(1, 32).log_softmax(-1).mean().backward()
"""
CACHE = """\
import torch

def update(old, new):
    return torch.cat([old, new], dim=1)
"""


def installed(folder, name, source):
    path = folder / "site-packages" / name
    path.parent.mkdir(parents=True)
    path.write_text(source)
    return runpy.run_path(str(path), run_name="installed")


def words(report):
    return " ".join(str(report).split())


def test_one_line_of_the_user_is_divided_by_module_and_by_the_librarys_line(tmp_path):
    train = installed(tmp_path, "trainer/models.py", LIBRARY)["train"]
    with sw.simulate_cuda(), sw.profile() as found:
        torch.cuda.memory._record_memory_history()
        train()
        torch.cuda.memory._dump_snapshot(tmp_path / "run.pickle")
    report, recorded = words(found), words(sw.read_snapshot(tmp_path / "run.pickle"))
    assert "Activations and temporaries, by module" in report
    assert "% Sequential.*.mlp " in report and "(in backward: LogSoftmaxBackward0)" in report
    assert "MiB in trainer models.py:9 return self.down(self.up(x).sin())" in report
    assert "MiB in trainer models.py:9" in recorded
    assert "% the module called at models.py:16" in recorded


def test_the_note_of_running_out_of_memory_has_the_librarys_line(tmp_path):
    train = installed(tmp_path, "trainer/models.py", LIBRARY)["train"]
    with sw.simulate_cuda("30MiB"), pytest.raises(torch.OutOfMemoryError) as caught:
        train()
    note = words(caught.value.__notes__[0])
    assert "in trainer models.py:9" in note and "Activations, by module" in note


def test_groups_of_modules_count_each_byte_once():
    choose = random.Random(0)
    for _ in range(200):
        names = (choose.choices(["a", "ab", "*", "c"], k=choose.randrange(5)) for _ in range(12))
        sizes = {".".join(name): choose.randrange(1, 10) ** 3 for name in names}
        groups = grouped(sizes, choose.randrange(1, 7))
        assert sum(nbytes for _, nbytes in groups) == sum(sizes.values())
        for group, nbytes in groups:
            inside = [name for name in sizes if f"{name}.".startswith(f"{group.name}.")]
            assert nbytes == sum(map(sizes.get, inside if group.is_whole else [group.name]))


def test_each_sample_has_the_kinds_that_were_alive_then():
    choose, usage, alive, expected = random.Random(0), Usage(), [], {0: Counter()}
    for _ in range(1500):
        alive.append(Item(choose.randrange(1, 100), choose.choice(list(Kind)), Site()))
        usage.add(alive[-1], Phase.NONE, ())
        expected[usage.time] = sum((Counter({item.kind: item.nbytes}) for item in alive), Counter())
        while len(alive) > choose.randrange(40):
            usage.remove(alive.pop(choose.randrange(len(alive))))
    for sample in usage.samples()[:-1]:
        assert sample.by_kind == expected[sample.time]


def test_a_snapshot_with_no_history_has_no_peak(tmp_path):
    with sw.simulate_cuda():
        kept = torch.ones(MIB, device="cuda")  # noqa: F841
        torch.cuda.memory._dump_snapshot(tmp_path / "run.pickle")
    report = words(sw.read_snapshot(tmp_path / "run.pickle"))
    assert report.startswith("The snapshot has no history, so its peak is not known.")
    assert "4 MiB" in report and "peak was" not in report and "at the peak" not in report.lower()


class Passed(nn.Module):
    def __init__(self):
        super().__init__()
        self.key = nn.Linear(64, 64)

    def forward(self, x, past_kv=None):
        keys = self.key(x)
        keys = keys if past_kv is None else torch.cat([past_kv[0], keys], dim=1)
        return x * 2, (keys,)


class Kept(Passed):
    k_cache = None

    def forward(self, x, _):
        self.rope_cache = x * 2
        keys = self.key(x)
        self.k_cache = keys if self.k_cache is None else torch.cat([self.k_cache, keys], dim=1)
        return x * 2, None


def generate(model, steps=5):
    with torch.no_grad(), sw.profile() as found:
        state = None
        for _ in range(steps):
            result, state = model(torch.ones(256, 4, 64, device="cuda"), state)  # noqa: RUF059
            found.step()
    return found


def cache_at_the_peak(found):
    return sum(row.nbytes for row in found.at_peak if row.is_kv_cache)


@pytest.mark.parametrize("kind", [Passed, Kept])
def test_a_hand_written_cache_is_called_a_cache(kind):
    with sw.simulate_cuda():
        found = generate(kind().cuda())
    each = MIB // 4
    assert cache_at_the_peak(found) in (5 * each, 9 * each)  # the old one lives during the cat
    assert [(row.nbytes, row.is_kv_cache) for row in found.growth] == [(each, True)]
    assert "% KV cache" in words(found) and "A KV cache is not a leak" in words(found)
    assert "K KV cache" in repr(sw.show(found))
    assert {row.kind for row in found.at_peak if row.is_kv_cache} == {"activations"}


def test_the_cache_of_transformers_is_known_by_its_code(tmp_path):
    update = installed(tmp_path, "transformers/cache_utils.py", CACHE)["update"]
    with sw.simulate_cuda(), sw.profile() as found:
        torch.cuda.memory._record_memory_history()
        kept = update(*torch.ones(2, 256, 4, 128, device="cuda"))  # noqa: F841
        torch.cuda.memory._dump_snapshot(tmp_path / "run.pickle")
    recorded = sw.read_snapshot(tmp_path / "run.pickle")
    assert cache_at_the_peak(found) == cache_at_the_peak(recorded) == MIB


def test_a_leak_is_not_called_a_cache():
    class Leaky(Passed):
        def forward(self, x, past_values):
            return None, [*(past_values or ()), self.key(x)]

    with sw.simulate_cuda():
        found = generate(Leaky().cuda())
    assert found.growth and "KV cache" not in words(found)


def test_the_start_of_a_growing_tensor_is_no_growth():
    growth = Growth()
    growth.end_step({"prompt": (1000, 1)})
    for step in range(1, 4):
        growth.end_step({"prompt": (0, 0), "joined": (1000 + step, 1)})
    assert growth.bytes_per_step() == {"joined": 1}


class Block(nn.Module):
    gradient_checkpointing = False

    def __init__(self, how):
        super().__init__()
        self.how, self.inner = how, nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))

    def forward(self, x):
        if self.gradient_checkpointing and self.training and self.how is not None:
            return checkpoint(self.inner, x, use_reentrant=self.how)
        return self.inner(x)


def tune(how=False, *, training, is_on=True, needs_grad=True, device="meta"):
    model = nn.Sequential(*(Block(how) for _ in range(12))).to(device).requires_grad_(False)
    for module in (model, *model):
        module.gradient_checkpointing = is_on
    x = torch.ones(2048, 64, device=device, requires_grad=needs_grad)
    (model.train(training)(x) * torch.ones(1, device=device, requires_grad=True)).sum().backward()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"training": False}, "is in eval mode"),
        ({"training": True, "how": None}, "never called torch.utils.checkpoint"),
        ({"training": True}, None),
        ({"training": True, "how": True}, None),
        ({"training": False, "is_on": False}, None),
        ({"training": False, "needs_grad": False}, None),
    ],
)
def test_checkpointing_that_is_on_and_did_not_run(options, cause):
    with sw.profile("meta") as found:
        tune(**options)
    if cause:
        assert "Checkpointing is switched on in Sequential.*, but it did not run" in words(found)
        assert cause in words(found)
    else:
        assert "Checkpointing" not in words(found)


def test_a_librarys_own_checkpoint_counts():
    class Again(torch.autograd.Function):
        @staticmethod
        def forward(ctx, block, x):
            ctx.block, ctx.x = block, x.detach().requires_grad_()
            return block(x)

        @staticmethod
        def backward(ctx, grad):
            with torch.enable_grad():
                return None, *torch.autograd.grad(ctx.block(ctx.x), ctx.x, grad)

    with sw.profile("meta") as found:
        block = Block(None).to("meta")
        block.gradient_checkpointing = True
        Again.apply(
            block, torch.ones(2**16, 64, device="meta", requires_grad=True)
        ).sum().backward()
    assert "activations" in words(found) and "Checkpointing" not in words(found)


def test_running_out_of_memory_before_backward_names_the_checkpointing():
    with sw.simulate_cuda("40MiB", values=False), pytest.raises(torch.OutOfMemoryError) as caught:
        tune(training=False, device="cuda")
    assert "is in eval mode" in words(caught.value.__notes__[0])
