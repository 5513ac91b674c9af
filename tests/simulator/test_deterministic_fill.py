"""In deterministic mode, torch.empty and its relatives launch a kernel that fills."""

import driver
import pytest
import torch
from waiting_samples import deterministic

import stridewise as sw

FILLED = [
    "torch.empty(4, device=x.device)",
    "torch.empty(4, device=x.device, dtype=torch.int32)",
    "torch.empty(4, device=x.device, dtype=torch.bool)",
    "torch.empty(4, device=x.device, dtype=torch.cfloat)",
    "torch.empty_like(x)",
    "torch.empty_strided((2,), (3,), device=x.device)",
    "torch.empty_permuted((2, 2), (1, 0), device=x.device)",
    "x.new(3)",
    "x.new_empty(3)",
    "x.new_empty_strided((2,), (3,))",
    "x.resize_(9)[4:]",
    "x.resize_as_(larger)[4:]",
]
NOT_FILLED = ["x.new_empty(0)", "x.resize_(2)", "x[:1].resize_(3)", "x.resize_(9)[:0]"]
with_values_and_none = pytest.mark.parametrize("values", [True, False])


def operands(device="cuda"):
    return {
        "torch": torch,
        "x": torch.ones(4, device=device),
        "larger": torch.ones(9, device=device),
    }


def write_on_a_side_stream(statement, *, waits_after):
    names, main, side = operands(), torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    result = eval(statement, names)
    if waits_after:
        side.wait_stream(main)
    with torch.cuda.stream(side):
        result.zero_()
    main.wait_stream(side)


@with_values_and_none
def test_the_fill_races_with_a_stream_that_waited_before_it(values):
    with sw.simulate_cuda(values=values) as gpu, deterministic():
        for waits_after in (True, False):
            assert not gpu.races
            for statement in FILLED + NOT_FILLED:
                code = compile(statement, f"<{statement}>", "eval")
                write_on_a_side_stream(code, waits_after=waits_after)
    assert [race.first.filename[1:-1] for race in gpu.races] == FILLED
    assert all(race.kind == "WAW" for race in gpu.races)
    assert "fill_uninitialized_memory" in repr(gpu.races[0])


@with_values_and_none
@pytest.mark.parametrize("is_deterministic", [True, False])
def test_both_settings_are_needed(values, is_deterministic):
    settings = torch.utils.deterministic
    with sw.simulate_cuda(values=values) as gpu, deterministic(is_deterministic):
        settings.fill_uninitialized_memory = not is_deterministic
        try:
            write_on_a_side_stream(FILLED[0], waits_after=False)
        finally:
            settings.fill_uninitialized_memory = True
    assert not gpu.races


def test_the_values_are_torchs_own():
    with deterministic():
        expected = [eval(statement, operands("cpu")).tolist() for statement in FILLED]
        with sw.simulate_cuda() as gpu:
            torch.zeros(99, device="cuda")  # the next tensors get its block
            read = [eval(statement, operands()).tolist() for statement in FILLED]
            computed = [eval(statement, operands()).clone().tolist() for statement in FILLED]
            kept = operands()["x"].resize_(9)[:4].tolist()
            pinned = torch.empty(2, dtype=torch.int8, pin_memory=True).tolist()
    assert repr(read) == repr(computed) == repr(expected)
    assert kept == [1] * 4 and pinned == [127, 127]
    assert "to GPU" not in [operation.name for operation in gpu.timeline.operations]


def test_a_late_fill_overwrites_the_result():
    with sw.simulate_cuda(), deterministic():
        torch.cuda._sleep(10_000_000)
        result = torch.empty(2, device="cuda")
        with torch.cuda.stream(torch.cuda.Stream()):
            result.zero_()
        torch.cuda.synchronize()
        assert result.isnan().all()


@pytest.mark.skipif(not driver.IS_NULL_GPU, reason="this is not the null GPU")
@pytest.mark.parametrize("statement", FILLED + NOT_FILLED[:3])
def test_on_the_null_gpu(statement):
    for is_on in (False, True):
        names = operands()
        with deterministic(is_on), driver.logged() as calls:
            eval(statement, names)
        assert any(call.name == "kernel" for call in calls) == (is_on and statement in FILLED)
