"""Measuring does not break the code that is measured, and a verdict lists what was alive."""

import weakref
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils import swap_tensors

import stridewise as sw
from stridewise.checks import assert_allocates_at_most, assert_holds_at_most, assert_unchanged
from stridewise.checks.peaks import assert_fits_in
from stridewise.testing import assert_freed

MIB = 2**20

TOOLS = {
    "nothing": lambda model: nullcontext(),
    "profile": lambda model: sw.profile(),
    "writes": lambda model: sw.writes(),
    "writes of a model": lambda model: sw.writes(model=model),
    "allocations": lambda model: sw.allocations(),
    "assert_freed": lambda model: assert_freed(weight=model.weight),
    "assert_fits_in": lambda model: assert_fits_in(MIB, model),
    "assert_unchanged": lambda model: assert_unchanged(["model.weight"], model=model),
    "a simulation": lambda model: sw.simulate_cuda("1GiB"),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_tensors_can_be_swapped_during_and_after(tool):
    model = nn.Linear(2, 2)
    with TOOLS[tool](model) as _result:
        model(torch.ones(2))
        swap_tensors(model.weight, nn.Parameter(model.weight.detach().double()))
    assert model.weight.dtype == torch.float64
    swap_tensors(model.weight, nn.Parameter(model.weight.detach().half()))
    assert model.weight.dtype == torch.float16


@pytest.mark.parametrize("values", [True, False])
def test_a_module_that_converts_by_swapping_is_profiled(values):
    model = nn.Linear(512, 512, bias=False)
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        with sw.simulate_cuda(values=values), sw.profile() as found:
            model.cuda()
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    assert [(row.kind, row.nbytes) for row in found.at_peak] == [("parameters", MIB)]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs MKL-DNN")
def test_a_watched_tensor_with_no_storage_can_be_swapped():
    opaque = torch.ones(4).to_mkldnn()
    with assert_freed(opaque=opaque):
        swap_tensors(opaque, torch.ones(4))


def test_the_weak_references_of_other_code_still_prevent_a_swap():
    model = nn.Linear(2, 2)
    _reference = weakref.ref(model.weight)
    with sw.profile(), pytest.raises(RuntimeError):
        swap_tensors(model.weight, nn.Parameter(torch.ones(2)))


def in_tensors():
    early = torch.ones(2 * MIB, dtype=torch.uint8)
    del early
    kept = torch.ones(MIB, dtype=torch.uint8)
    for _ in range(3):
        torch.ones(3 * MIB, dtype=torch.uint8)
    del kept
    _late = torch.ones(2 * MIB, dtype=torch.uint8)


def in_arrays():
    early = np.ones(2 * MIB, dtype=np.uint8)
    kept = np.ones(MIB, dtype=np.uint8)
    del early
    for _ in range(3):
        np.ones(3 * MIB, dtype=np.uint8)
    del kept
    _late = np.ones(2 * MIB, dtype=np.uint8)


def on_meta():
    early = torch.ones(2 * MIB, dtype=torch.uint8, device="meta")
    del early
    kept = torch.ones(MIB, dtype=torch.uint8, device="meta")
    for _ in range(3):
        torch.ones(3 * MIB, dtype=torch.uint8, device="meta")
    del kept


@pytest.mark.parametrize("work", [in_tensors, in_arrays, on_meta])
def test_allocations_knows_what_was_alive_at_the_peak(work):
    with sw.allocations() as made:
        work()
    assert [round(line.nbytes / MIB, 1) for line in made.at_peak] == [3, 1]
    assert made.at_peak[1].code.startswith("kept")


def test_small_objects_that_pile_up_are_alive_at_the_peak():
    with sw.allocations() as made:
        rows = []
        for _ in range(300):
            rows.append(bytes(1000))
        del rows
    assert [line.code for line in made.at_peak] == ["rows.append(bytes(1000))"]


@pytest.mark.parametrize("work", [in_tensors, in_arrays])
@pytest.mark.parametrize("limit", [assert_holds_at_most, assert_allocates_at_most])
def test_a_verdict_lists_what_was_alive_at_the_peak(limit, work):
    with pytest.raises(AssertionError) as caught, limit(MIB):
        work()
    alive = " ".join(str(caught.value).split()).partition("alive at the peak")[2]
    assert "kept =" in alive
    assert "early =" not in alive
    assert "late =" not in alive


def test_an_array_that_its_own_line_frees_later_was_alive_at_the_peak():
    def total(array):
        return int(array[0])

    with sw.allocations() as made:
        total(np.ones(MIB, dtype=np.uint8))
    assert [round(line.nbytes / MIB, 1) for line in made.at_peak] == [1]
