import gc
import sys
import weakref
from collections import Counter, UserDict, deque
from contextlib import ExitStack, nullcontext
from xml.etree import ElementTree

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.checkpoint import checkpoint

import stridewise as sw
from stridewise.testing import assert_allocates_at_most, assert_no_growth, assert_peak_at_most
from stridewise.trace.ids import CPU

MIB = 2**20
PLACES = {
    "cpu": ("cpu", nullcontext),
    "meta": ("meta", nullcontext),
    "fake": ("cpu", FakeTensorMode),
    "simulated": ("cuda", sw.simulate_cuda),
    "no values": ("cuda", lambda: sw.simulate_cuda(values=False)),
}


def made_here(found):
    """Other tests leave tensors behind, and a profile counts them."""
    return [row for row in found.at_peak if row.filename == __file__]


def by_kind(found):
    sizes = Counter()
    for row in made_here(found):
        sizes[row.kind] += row.nbytes
    return sizes


def stack(layers=4, width=256):
    return nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(layers)))


@pytest.mark.parametrize("place", PLACES)
def test_each_kind_has_its_bytes_on_every_device(place):
    device, context = PLACES[place]
    with context(), sw.profile() as found:
        with torch.device(device):
            model, x = stack(), torch.ones(2048, 256)
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        for _ in range(2):
            model(x).sum().backward()
            optimizer.step()
    sizes = by_kind(found)
    assert sizes["parameters"] == sizes["optimizer state"] == MIB
    assert sizes["gradients"] == MIB
    assert 2 * MIB <= sizes["other"] < 2 * MIB + 2048
    assert 4 * MIB <= sizes["activations"] <= 8 * MIB + 512
    assert sum(row.nbytes for row in found.at_peak) == found.peak_bytes
    assert {row.module for row in made_here(found) if row.kind == "gradients"} == {"Sequential.*"}
    assert "of step 2" in " ".join(repr(found).split())


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize("profile_is_outside", [True, False])
def test_the_simulated_peak_is_the_allocators_and_leaves_out_the_simulators_own_bytes(
    values, profile_is_outside
):
    contexts = [sw.simulate_cuda(values=values), sw.profile(), sw.profile("cpu")]
    with ExitStack() as stack_:
        order = [1, 2, 0] if profile_is_outside else [0, 1, 2]
        entered = {it: stack_.enter_context(contexts[it]) for it in order}
        model = stack().cuda()
        model(torch.ones(4096, 256, device="cuda")).square().sum().backward()
        assert entered[1].peak_bytes == torch.cuda.max_memory_allocated()
    assert sum(by_kind(entered[2]).values()) == MIB


def test_a_profile_that_starts_late_in_a_simulation_finds_only_the_users_tensors():
    gc.collect()
    with sw.profile("cpu") as before:
        pass
    with sw.simulate_cuda():
        x = torch.ones(MIB, device="cuda") * 2
        with sw.profile() as on_gpu, sw.profile("cpu") as on_cpu:
            x.add_(1)
    assert (on_gpu.peak_bytes, on_cpu.peak_bytes) == (4 * MIB, before.peak_bytes)


def test_what_existed_before_counts_even_if_only_a_graph_holds_it():
    gc.collect()
    with sw.profile("meta") as before:
        pass
    weight = nn.Parameter(torch.ones(MIB, device="meta"))
    loss = weight.exp().sum()
    with sw.profile("meta") as found:
        pass
    assert found.peak_bytes - before.peak_bytes == 8 * MIB + loss.nbytes
    assert {"parameters", "activations"} <= {row.kind for row in found.at_peak}
    assert "All of it existed before the block" in " ".join(repr(found).split())


def language_model_steps(drops_logits):
    net, tokens = nn.Sequential(nn.Embedding(2048, 16), nn.Linear(16, 2048)), torch.arange(512)
    for _ in range(2):
        logits = net(tokens)
        loss = F.cross_entropy(logits, tokens)
        if drops_logits:
            del logits
        loss.backward()


def test_a_name_that_keeps_the_logits_through_backward_is_plain_to_see():
    reports = []
    for drops_logits in (False, True):
        with sw.simulate_cuda(values=False), sw.profile() as found, torch.device("cuda"):
            language_model_steps(drops_logits)
        reports.append(found)
    kept, dropped = reports
    assert kept.peak_bytes - dropped.peak_bytes == 4 * MIB
    assert "logits = net(tokens)" in repr(kept).partition("still alive when backward ended")[2]
    assert "still alive" not in repr(dropped)


def test_a_checkpoints_second_forward_makes_activations():
    with sw.profile() as found:
        model, x = stack(8), torch.ones(4096, 256, device="meta")
        checkpoint(model.to("meta"), x, use_reentrant=False).sum().backward()
    assert by_kind(found)["activations"] >= 6 * 4 * MIB
    assert "in backward" in repr(found)


def test_unlike_layers_are_not_folded():
    model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 8)).to("meta")
    with sw.profile() as found:
        model(torch.ones(4, device="meta"))
    assert {"Sequential.0", "Sequential.*"} == {row.module for row in found.at_peak} - {""}


def test_weights_that_arrive_in_a_meta_model_are_the_subject():
    with sw.profile() as found:
        with torch.device("meta"):
            model = stack()
        weights = {name: torch.ones(it.shape) for name, it in model.state_dict().items()}
        model.load_state_dict(weights, assign=True)
    assert "on the CPU" in repr(found)
    assert by_kind(found)["parameters"] == MIB


def test_resizes_and_sparse_tensors_are_followed():
    with sw.profile() as found:
        x = torch.empty(0).resize_(MIB)
        x.untyped_storage().resize_(0)
        y = torch.ones(MIB // 4).to_sparse()
        x.untyped_storage().resize_(8 * MIB)
    assert sum(by_kind(found).values()) == 8 * MIB + y.values().nbytes + y.indices().nbytes


def test_an_error_leaves_a_result_and_no_hook():
    with pytest.raises(RuntimeError), sw.profile() as found:
        stack()(torch.ones(3))
    assert by_kind(found)["parameters"] == MIB
    assert not torch.nn.modules.module._global_forward_pre_hooks
    with pytest.raises(RuntimeError, match="has ended"):
        found.step()


def test_a_wrong_device_is_named():
    with pytest.raises(ValueError, match="'gpu' is not a device"):
        sw.profile("gpu")


def test_a_profile_keeps_no_tensor_alive():
    kept = []

    def loop(found):
        for _ in range(4):
            x = torch.ones(4)
            kept.append(x + 1)
            found.step()  # it searches this frame for the holder
            watched = weakref.ref(x)
            del x
            assert watched() is None

    with sw.profile() as found:
        loop(found)
    assert found.growth


def run_steps(step, steps=8):
    with sw.profile() as found:
        for number in range(steps):
            step(number)
            found.step()
    return found


def test_growth_names_the_line_and_a_holder_that_is_gone_by_the_end():
    def train():
        model, history = stack(1), []
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(4):
            output = model(torch.ones(8, 256))
            output.sum().backward()
            optimizer.step()
            history.append(output.detach())

    with sw.profile() as found:
        train()
    [row] = found.growth
    assert (row.nbytes, row.holder) == (8 * 256 * 4, "history[i]")
    assert row.code == "output = model(torch.ones(8, 256))"


def test_growth_through_a_graph_is_found_with_no_optimizer_and_no_marks():
    model, total = stack(2), 0
    with sw.profile() as found:
        for _ in range(4):
            total = total + model(torch.ones(8, 256)).sum()
    assert found.growth[0].holder.startswith("the graph of total")
    assert "4 calls of the model" in repr(found)


def test_the_search_for_a_holder_loads_nothing():
    class OnDisk(UserDict):
        def __getitem__(self, key):
            raise OSError(key)

    weights, kept = OnDisk(a=1), []
    found = run_steps(lambda _: kept.append(torch.ones(len(weights))))
    assert found.growth[0].holder == "kept[i]"


@pytest.mark.parametrize("place", ["cpu", "simulated", "no values"])
@pytest.mark.parametrize(
    "select",
    [
        lambda x, at: x.gather(0, at),
        lambda x, at: x.index_select(0, at),
        lambda x, at: x[at],
        lambda x, at: x.max(0).values,
        lambda x, at: x.topk(2).values,
    ],
)
def test_watching_adds_no_tensor_to_a_backward_that_fills_zeros(place, select):
    device, context = PLACES[place]
    with context():
        x = torch.arange(MIB / 4, device=device, requires_grad=True)
        loss = select(x, torch.tensor([MIB // 4 - 1], device=device)).sum()
        with sw.profile() as found:
            loss.backward()
        assert place == "no values" or x.grad[-1].item() == 1
    assert MIB <= sum(by_kind(found).values()) < 1.1 * MIB


def test_a_tensor_that_only_gets_longer_and_a_rare_leak_are_growth():
    cache, kept = {"keys": torch.ones(0)}, []

    def step(number):
        cache["keys"] = torch.cat([cache["keys"], torch.ones(256)])
        if number % 3 == 0:
            kept.append(torch.ones(64))

    assert [row.holder for row in run_steps(step, 12).growth] == ["cache.keys", "kept[i]"]


def test_growth_on_another_device_is_reported():
    kept = []
    with sw.simulate_cuda():
        found = run_steps(lambda _: kept.append(torch.ones(64, device="cuda").cpu()))
    assert [(row.nbytes, row.device) for row in found.growth] == [(256, CPU)]


def test_a_full_cache_and_batches_of_many_sizes_are_not_growth():
    recent, last = deque(maxlen=3), {}

    def step(number):
        recent.append(torch.ones(64))
        last["batch"] = torch.ones([5, 9, 2, 3, 7, 8, 10, 12][number])

    assert run_steps(step).growth == []


def test_the_report_of_a_deep_model_fits_on_a_screen_and_the_figure_keeps_the_peak():
    with sw.profile() as found, torch.device("meta"):
        model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4096, 32, batch_first=True), 32)
        model(torch.ones(1, 512, 4096)).sum().backward()
    lines = repr(found).splitlines()
    assert len(lines) <= 30 and max(map(len, lines)) <= 100
    assert max(it.total for it in found.findings.samples) == found.peak_bytes
    assert all(sum(it.by_kind.values()) == it.total for it in found.findings.samples)
    figure = sw.show(found)
    labels = [it.text for it in ElementTree.fromstring(figure.svg).iter() if it.text]
    assert {"forward", "backward", "peak"} <= set(labels) and "backward" in figure.text


def test_the_samples_of_a_long_run_are_bounded():
    with sw.profile() as found:
        x = torch.ones(1)
        for _ in range(3000):
            x = x + 1
    assert len(found.findings.samples) < 300


def test_assert_peak_at_most_shows_what_was_alive():
    with sw.simulate_cuda(values=False):
        with assert_peak_at_most(4 * MIB):
            x = torch.ones(MIB, device="cuda")
        message = r"(?s)2 MiB over.*x\.clone\(\)"
        with pytest.raises(AssertionError, match=message), assert_peak_at_most("6MiB"):
            x.clone()


def test_assert_no_growth_fails_on_a_leak_and_refuses_too_few_steps():
    kept = []
    with pytest.raises(AssertionError, match=r"held by +kept\[i\]"), assert_no_growth() as run:
        for _ in range(3):
            kept.append(torch.ones(2))
            run.step()
    with pytest.raises(ValueError, match="at least 3 steps, and it saw 0"), assert_no_growth():
        kept.append(torch.ones(2))


@pytest.mark.parametrize("place", ["meta", "fake", "no values"])
def test_allocations_count_tensors_that_have_no_bytes(place):
    device, context = PLACES[place]
    gib = 1 if sys.platform == "win32" else 32  # Windows charges addresses to its page file
    with context():
        with sw.allocations() as made:
            x = torch.empty(gib * 2**28, device=device, requires_grad=True)
        assert made.total_bytes == gib * 2**30
        with assert_allocates_at_most(1024):
            x.detach().view(2, -1).mul_(2)
        with pytest.raises(AssertionError, match=f"{gib} GiB"), assert_allocates_at_most(1024):
            x.clone()
        loss = x.sin().sum()
        with pytest.raises(AssertionError, match="GiB"), assert_allocates_at_most(1024):
            loss.backward()


def test_allocations_leave_the_fast_path_of_attention_on():
    attention, x = nn.MultiheadAttention(8, 2, batch_first=True).eval(), torch.ones(1, 4, 8)
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch, sw.allocations():
        patch.delattr(F, "multi_head_attention_forward")  # the slow path
        assert attention(x, x, x)[0].shape == x.shape


def test_compiled_code_runs_eagerly_and_the_report_says_so():
    graphs = []
    compiled = torch.compile(lambda x: x.sin(), backend=lambda it, _: graphs.append(it) or it)
    x = torch.ones(10)
    with sw.profile() as found:
        compiled(x)
    with sw.allocations() as made:
        compiled(x)
    assert "without compiling it" in repr(found) and (made.total_bytes, graphs) == (40, [])
    compiled(x)
    assert len(graphs) == 1


def test_a_real_graph_that_is_alive_does_not_disturb_fake_tensors():
    graph = torch.ones(2, requires_grad=True).exp()
    with FakeTensorMode(), sw.profile() as found:
        torch.ones(2**20)
    assert found.peak_bytes >= 4 * 2**20 and graph.grad_fn


def test_a_profile_and_a_simulation_may_be_entered_in_either_order():
    def at_peak(*blocks):
        with ExitStack() as stack:
            entered = [stack.enter_context(it) for it in blocks]
            nn.Linear(512, 512).cuda()(torch.ones(64, 512, device="cuda")).sum().backward()
        return next(it.at_peak for it in entered if hasattr(it, "at_peak"))

    inside = at_peak(sw.simulate_cuda("1GiB"), sw.profile("cuda"))
    assert inside and inside == at_peak(sw.profile("cuda"), sw.simulate_cuda("1GiB"))
