"""`fit --advise`. Each remedy is compared with the same change, made by hand."""

import gc
import re
from pathlib import Path

import pytest
import torch
from torch import nn

from stridewise.cuda.adapter.simulation import simulating
from stridewise.cuda.cards import CARDS
from stridewise.running.inside import remedies
from stridewise.running.remedies import PRICES, SECTIONS, Remedy

SCRIPT = """
import contextlib, os, torch
from torch import nn
from torch.utils.checkpoint import checkpoint
hand = {hand!r}
if "expandable segments" in hand: os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
WIDTH, ROWS = {width}, {rows}

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.ModuleList(Block() for _ in range(6)), nn.Linear(WIDTH, 20_000)
    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if "checkpointing" in hand else block(x)
        return self.head(x)

def only_if(remedy, context):
    return context if remedy in hand else contextlib.nullcontext()

def loss_of(rows):
    x, y = torch.randn(rows, WIDTH, device="cuda"), torch.zeros(rows, dtype=torch.long).cuda()
    is_narrow = "autocast" in hand or "16-bit weights" in hand
    with torch.autocast("cuda", torch.bfloat16) if is_narrow else contextlib.nullcontext():
        with only_if("on the CPU", torch.autograd.graph.save_on_cpu(pin_memory=True)):
            logits = model(x)
        return nn.functional.cross_entropy(logits, y)

model = Net().to(torch.bfloat16 if "16-bit weights" in hand else torch.float32).cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused="fused" in hand or None)
for step in range(3):
    loss = loss_of(ROWS)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if "zero_grad" in hand: optimizer.zero_grad()
model.eval()
with only_if("no_grad", torch.no_grad()):
    loss_of({evaluated}).item()
"""
SHAPES = {
    "large weights": {"width": 4096, "rows": 64, "evaluated": 64},
    "large activations": {"width": 512, "rows": 30_000, "evaluated": 64},
    "a large evaluation": {"width": 1024, "rows": 4000, "evaluated": 30_000},
}
BY_HAND = set(Remedy) - {Remedy.EXPANDABLE, Remedy.EIGHT_BITS, Remedy.ONE_BY_ONE}
BY_HAND -= {Remedy.AUTOCAST_FLOAT16, Remedy.MORE_RANKS}  # test_launchers.py has the latter


def run(source, *chosen, card="l4"):
    """The peak, and the lines of each remedy that applies."""
    gc.collect()
    with (
        simulating(None, None, has_values=False),
        remedies.trying(frozenset(chosen), CARDS[card].chip) as offers,
    ):
        exec(source, {"torch": torch, "nn": nn, "__name__": "script"})
        return torch.cuda.max_memory_allocated(), offers()


@pytest.mark.parametrize("remedy", sorted(BY_HAND))
@pytest.mark.slow_after(2)
def test_a_remedy_does_what_the_change_by_hand_does(remedy):
    savings = []
    for shape in SHAPES.values():
        before, offers = run(SCRIPT.format(hand="", **shape))
        ours, _ = run(SCRIPT.format(hand="", **shape), remedy)
        by_hand, afterwards = run(SCRIPT.format(hand=remedy.value, **shape))
        assert ours == pytest.approx(by_hand, rel=0.01)
        assert remedy in offers and (remedy not in afterwards or remedy is Remedy.OFFLOAD)
        savings.append(1 - ours / before)
    assert max(savings) > 0.005


def test_the_8_bit_state_has_a_byte_for_each_element_and_a_scale_for_each_block():
    step = "w = nn.Parameter(torch.ones(2**20).cuda()); w.sum().backward()\n"
    peak, _ = run(step + "torch.optim.AdamW([w]).step()", Remedy.EIGHT_BITS)
    assert peak == (4 + 4 + 2) * 2**20 + 2 * 4 * 2**20 // 256


TRAIN = """
def block(): return nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 64), nn.Tanh())
class Parts(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = block(), block(), block()
    def forward(self, x): return self.third(self.second(self.first(x)))
model = ({model}).cuda()
{lines}
optimizer = torch.optim.{optimizer}(model.parameters())
{call}(torch.ones(9999, 64).cuda()).sum().backward()
optimizer.step()
"""


@pytest.mark.parametrize(
    ("model", "call", "said"),
    [
        ("nn.Sequential(nn.Linear(64, 64), *[block() for _ in range(4)])", "model", "model[1:5]:"),
        ("Parts()", "torch.compile(model)", "[model.first, model.second, model.third]"),
        ("nn.ModuleDict({'net': Parts()})", "model['net']", "model.net.first"),
        (
            "nn.Sequential(*[nn.Sequential(block(), block()) for _ in range(2)])",
            "model",
            '*model.get_submodule("1")]',
        ),
        ("nn.Sequential(*block(), *block(), *block(), *block())", "model", "model, 4, use_"),
    ],
)
@pytest.mark.slow_after(2)
def test_the_lines_for_checkpointing_can_be_pasted(model, call, said):
    def script(lines=""):
        return TRAIN.format(model=model, lines=lines, optimizer="SGD", call=call)

    before, offers = run(script())
    assert said in offers[Remedy.CHECKPOINTING]
    pasted, afterwards = run(script(offers[Remedy.CHECKPOINTING]))
    assert pasted == run(script(), Remedy.CHECKPOINTING)[0] < before
    assert Remedy.CHECKPOINTING not in afterwards


def test_the_remedies_depend_on_the_card_and_on_the_optimizer():
    script = TRAIN.format(model="block()", lines="", optimizer="RMSprop", call="model")
    _, offers = run(script, card="t4")
    assert {Remedy.AUTOCAST_FLOAT16, Remedy.ONE_BY_ONE} <= offers.keys()
    assert not {Remedy.AUTOCAST, Remedy.FUSED, Remedy.EIGHT_BITS, Remedy.ZERO_GRAD} & offers.keys()


def test_no_grad_is_not_offered_for_a_model_that_trains_in_eval_mode():
    script = TRAIN.format(model="block().eval()", lines="", optimizer="SGD", call="model")
    assert Remedy.NO_GRAD not in run(script)[1]


@pytest.mark.parametrize(
    "section", sorted({*SECTIONS.values(), *(price.section for price in PRICES.values())}), ids=str
)
def test_each_section_that_a_report_names_exists(course, section):
    text = course.lessons[section.lesson - 1].path.read_text("utf-8").replace("`", "")
    assert re.search(rf"^##+ {re.escape(section.heading)}$", text, re.MULTILINE)


def test_with_no_flag_the_report_names_the_largest_kind_and_the_cards(fit):
    result = fit(SCRIPT.format(hand="", width=6144, rows=8, evaluated=8))
    assert result.code == 1 and "advice" not in result.json
    assert "The largest kind of memory is optimizer state" in result.text
    assert ": a100-40gb, h100 and a100-80gb." in result.text and "Add --advise" in result.text


@pytest.mark.slow
def test_the_command_finds_a_set_and_its_figures_are_those_by_hand(fit):
    shape = {"width": 4096, "rows": 32_000, "evaluated": 8}
    result = fit(SCRIPT.format(hand="", **shape), "--advise", card=("--gpu", "a100-40gb"))
    assert Path("train.py").read_text() == SCRIPT.format(hand="", **shape)
    rows = {row["remedy"]: row for row in result.json["advice"]}
    assert result.code == 1 and "Activation checkpointing" in result.text
    for name in ("checkpointing", "autocast to bfloat16", "expandable segments"):
        by_hand = fit(SCRIPT.format(hand=name, **shape), card=("--gpu", "a100-40gb"))
        assert rows[name]["needed_bytes"] == pytest.approx(by_hand.json["needed_bytes"], rel=0.03)

    shape["rows"] = 20_000
    result = fit(SCRIPT.format(hand="", **shape), "--advise")
    [best] = [row for row in result.json["advice"] if row["is_recommended"]]
    assert " + " in best["remedy"] and best["verdict"] == "fits" and "together" in result.text


@pytest.mark.slow
def test_the_command_says_so_if_nothing_is_enough(fit):
    result = fit(SCRIPT.format(hand="", width=16384, rows=8, evaluated=8), "--advise")
    assert "no set of them is" in result.text
    assert not any(row["is_recommended"] for row in result.json["advice"])
