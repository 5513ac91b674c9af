"""Which variable a report of growth names, when one line allocates for several."""

import gc
from collections import deque

import pytest
import torch

import stridewise as sw
from stridewise._text import frames
from stridewise.memory import holders

KIB = 256  # elements


def make(*sizes):
    return [torch.zeros(size * KIB) for size in sizes]


def growth(found):
    return {row.holder: row.nbytes // 1024 for row in found.growth}


@pytest.mark.parametrize("steps", [3, 4, 20])
def test_a_variable_that_keeps_its_size_is_not_named(steps):
    history, first = [], None
    with sw.profile() as found:
        for _ in range(steps):
            large, same_size, kept = make(64, 1, 1)  # noqa: RUF059
            first = large if first is None else first
            history.append(kept)
            found.step()
    growing = growth(found)
    assert "history[i]" in growing and not {"first", "same_size", "kept"} & growing.keys()


def test_each_growing_variable_gets_its_own_bytes():
    small, large, by_name = [], [], {}
    with sw.profile() as found:
        for name in "abcdefgh":
            a, b, by_name[name], latest = make(1, 8, 4, 64)  # noqa: RUF059
            small, large = [*small, a], [*large, b]
            found.step()
    assert growth(found) == {"large[i]": 8, "by_name[key]": 4, "small[i]": 1}


def test_a_tensor_that_is_replaced_by_a_larger_one():
    with sw.profile() as found:
        for step in range(1, 9):
            batch, joined = make(64, 2 * step)  # noqa: RUF059
            found.step()
    assert growth(found) == {"joined": 2}


def test_a_cache_that_has_filled_up_is_not_named():
    recent, by_name, history = deque(maxlen=4), {}, []
    with sw.profile() as found:
        for step in range(11):
            a, by_name[f"step{step}"], b = make(8, 8, 1)
            by_name.pop(f"step{step - 3}", None)
            recent.append(a)
            history.append(b)
            found.step()
    assert list(growth(found)) == ["history[i]"]


def test_a_variable_of_a_package_that_runs_the_loop(tmp_path):
    source = """
def evaluate(model, found):
    outputs = []
    for _ in range(4):
        outputs.append(model.new_zeros(256))
        found.step()
"""
    package, filename = {}, str(tmp_path / "site-packages" / "trainer.py")
    assert frames.is_installed(filename)
    exec(compile(source, filename, "exec"), package)
    with sw.profile() as found:
        package["evaluate"](torch.zeros(1), found)
    assert growth(found) == {"outputs[i] in evaluate()": 1}


def test_a_growing_tensor_on_a_gpu_whose_block_once_shrinks():
    with sw.simulate_cuda(values=False), sw.profile() as found:
        blocks = []
        for mib in (11.1, 11.3, 11.4, 11.6, 13.0, 13.1, 15.0):
            joined = None
            if mib == 13.1:  # so that the next block is cut from a large one, to the exact size
                torch.cuda.empty_cache()
                torch.empty(64 * 1024 * KIB, device="cuda")
            joined = torch.empty(int(mib * 1024) * KIB, device="cuda")  # noqa: F841
            blocks.append(torch.cuda.memory_allocated())
            found.step()
    assert blocks != sorted(blocks)
    assert list(growth(found)) == ["joined"]


def test_the_variables_of_the_test_runner_are_not_searched(monkeypatch):
    """They lead to every test of the run, so each search took minutes."""
    searched, original = [], holders.variables_of
    monkeypatch.setattr(
        holders, "variables_of", lambda frame: searched.append(frame.f_code) or original(frame)
    )
    with sw.profile() as run:
        for _ in range(4):
            gc.garbage.append(torch.ones(8))  # where no variable leads
            run.step()
    del gc.garbage[-4:]
    assert searched and not any("pluggy" in code.co_filename for code in searched)
