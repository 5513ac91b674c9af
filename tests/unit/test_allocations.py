import sys
import tracemalloc

import numpy as np
import pytest
import torch

import stridewise as sw
from stridewise._torch.profiler import stop_recording_allocations
from stridewise.profiling.allocations import AllocatingLine, Allocations


def test_views_allocate_nothing():
    x = torch.zeros(100, 100)
    with sw.allocations() as made:
        x.T[1:].unsqueeze(0)
    assert (made.total_bytes, made.peak_bytes, made.lines) == (0, 0, [])
    assert str(made) == "Nothing was allocated."


def test_total_counts_temporaries_and_peak_does_not():
    x = torch.zeros(1000)
    with sw.allocations() as made:
        for _ in range(5):
            x.clone()
    assert (made.total_bytes, made.peak_bytes) == (20_000, 4000)


def test_freeing_an_older_tensor_does_not_lower_the_peak():
    with sw.allocations():
        older = torch.zeros(1000)
    with sw.allocations() as made:
        del older
        torch.zeros(10)
    assert made.peak_bytes == 40


def test_each_line_gets_its_own_bytes():
    def helper():
        return torch.zeros(100)

    with sw.allocations() as made:
        torch.cat([helper(), helper(), helper()[:50]])
        torch.zeros(1)
    assert [(line.code, line.nbytes) for line in made.lines] == [
        ("return torch.zeros(100)", 1200),
        ("torch.cat([helper(), helper(), helper()[:50]])", 1000),
        ("torch.zeros(1)", 4),
    ]
    assert made.lines[0].filename == __file__


@pytest.mark.parametrize(
    "copy",
    [
        lambda x: np.array(x.numpy()),
        lambda x: x.tolist(),
        lambda x: [row.tolist() for row in x],
    ],
)
def test_a_copy_outside_torch_counts(copy):
    x = torch.rand(1024, 64)
    with sw.allocations() as made:
        copy(x)
    assert made.total_bytes >= made.peak_bytes >= x.nbytes
    assert made.lines[0].code.startswith("lambda x:")


def test_measuring_does_not_change_the_graph():
    x = torch.zeros(2, 3, requires_grad=True)
    with sw.allocations():
        measured = x.T.reshape(-1)
    assert measured.grad_fn.name() == x.T.reshape(-1).grad_fn.name()


def test_an_exception_leaves_nothing_running():
    tracer = sys.gettrace()
    with pytest.raises(KeyError), sw.allocations():
        raise KeyError
    assert sys.gettrace() is tracer and not tracemalloc.is_tracing()


def test_looking_is_free(capsys):
    x = torch.rand(300, 300).T
    with sw.allocations() as made:
        print(x, f"{x}", x.numpy(), sw.show(x=x), sw.relate(x, x[1:]))
        x.clone()
    assert made.total_bytes == x.nbytes and "tensor(" in capsys.readouterr().out


def test_a_long_loop_is_counted_exactly_and_recorded_in_short_pieces(monkeypatch):
    lengths, stop = [], stop_recording_allocations

    def stop_and_count():
        lengths.append(len(events := stop()))
        return events

    monkeypatch.setattr(
        "stridewise.profiling.line_tracer.stop_recording_allocations", stop_and_count
    )
    x = torch.zeros(10)
    with torch.profiler.record_function("its first use loads code"):
        pass
    with sw.allocations() as made:
        first = x.clone()
        for _ in range(10_000):
            x.clone()
        del first
        with torch.profiler.record_function("a range that is open for many lines"):
            for _ in range(2500):
                x.neg_()
        torch.zeros(15)
    assert (made.total_bytes, made.peak_bytes) == (40 + 400_000 + 60, 80)
    assert len(lengths) > 4 and max(lengths) < 15_000


def test_nesting_is_refused():
    with sw.allocations(), pytest.raises(RuntimeError, match="already running"), sw.allocations():
        pass


def test_lines_of_about_one_size_are_shown_in_the_order_of_the_code():
    sizes = {9: 2**22, 2: 2**21 + 64, 1: 2**21}
    lines = [AllocatingLine("a.py", lineno, "", nbytes, True) for lineno, nbytes in sizes.items()]
    places = [row[1] for row in Allocations(lines=lines).lines_table().rows]
    assert places == ["a.py:9", "a.py:1", "a.py:2"]
