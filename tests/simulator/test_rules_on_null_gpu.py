"""The rules of docs/simulator.md, against the calls that torch's CUDA build really makes.

Run them with `python trials/on_null_gpu.py -- -m pytest tests/simulator -k null_gpu`.
"""

import random
from itertools import product
from unittest.mock import patch

import driver
import pytest
import torch
from driver import busy, logged
from torch import cuda

import stridewise as sw
from stridewise.cuda.machine import Machine

pytestmark = [
    pytest.mark.skipif(not driver.IS_NULL_GPU, reason="this is not the null GPU"),
    pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream"),
]
NON_BLOCKING = 1  # cudaStreamNonBlocking: not even the default stream is ordered with it
RECORD, WAIT = "cudaEventRecord", "cudaStreamWaitEvent"


@pytest.fixture
def x():
    return torch.ones(4).cuda()


@pytest.fixture
def side():
    return cuda.Stream()


def short(calls):
    """Without the allocators' questions about their own events."""
    return [(call.name, call.stream) for call in calls if call.name != "cudaEventQuery"]


def test_rule_1_a_launch_is_only_queued_on_the_current_stream(x, side):
    with logged() as calls:
        x.add_(1)
        with cuda.stream(side):
            x.add_(1)
    assert short(calls) == [("kernel", 0), ("kernel", side.cuda_stream)]


def test_rule_2_there_are_32_unordered_streams_for_each_priority():
    def repeats():
        streams = [cuda.Stream(priority=-level) for level in range(6) for _ in range(40)]
        return streams, [streams.index(stream) for stream in streams]

    streams, real = repeats()
    assert {driver.flags_of(stream) for stream in streams} == {NON_BLOCKING}
    assert real[:40] == [*range(32), *range(8)]
    with sw.simulate_cuda():
        assert repeats()[1] == real


def test_rule_3_wait_stream_records_an_event_and_waits_for_it(side):
    with logged() as calls:
        cuda.current_stream().wait_stream(side)
    assert short(calls) == [(RECORD, side.cuda_stream), (WAIT, 0)]
    assert calls[0].event == calls[1].event


def test_rule_4_an_event_is_recorded_again_and_does_nothing_until_it_is_recorded(side):
    event = cuda.Event()
    with busy(), logged() as calls:
        event.wait()
        event.synchronize()
        assert event.query()
    assert not calls
    with logged() as calls:
        event.record()
        event.record(side)
        event.wait()
    assert short(calls) == [(RECORD, 0), (RECORD, side.cuda_stream), (WAIT, 0)]
    assert len({call.event for call in calls}) == 1


def test_rule_5_each_wait_of_the_host_is_one_call_and_a_query_is_the_drivers_answer(side):
    event = side.record_event()
    with logged() as calls:
        side.synchronize()
        event.synchronize()
        cuda.synchronize()
    kinds = ["Stream", "Event", "Device"]
    assert [call.name for call in calls] == [f"cuda{kind}Synchronize" for kind in kinds]
    with busy(), logged() as calls:
        assert not side.query() and not event.query()
    assert side.query() and event.query() and not driver.blocks(calls)


@pytest.mark.parametrize(
    "read", ["x[0].item()", "x.cpu()", "x.tolist()", "x.nonzero()", "x[x > 0]", "str(x)"]
)
def test_rule_6_reading_waits_for_the_current_stream_alone(x, side, read):
    x.add_(1)
    with cuda.stream(side), logged() as calls:
        eval(read)
    assert ("cudaStreamSynchronize", side.cuda_stream) in short(calls)
    assert {stream for _, stream in short(calls)} == {side.cuda_stream}


@pytest.mark.parametrize("memory", ["pinned", "pageable"])
def test_rules_7_and_8_a_non_blocking_upload_is_one_copy_and_no_wait(memory):
    source = torch.ones(4, pin_memory=memory == "pinned")
    with logged() as calls:
        source.cuda(non_blocking=True)
    assert short(calls) == [(f"{memory} upload", 0)]


def test_rule_9_a_non_blocking_download_goes_to_pinned_memory(x):
    with logged() as calls:
        result = x.to("cpu", non_blocking=True)
        torch.ones(4).copy_(x, non_blocking=True)
    assert result.is_pinned()
    assert short(calls) == [("pinned download", 0), ("pageable download", 0)]


LAYOUTS = {
    "contiguous": lambda whole: whole[:2],
    "transposed": lambda whole: whole[:2].T,
    "gaps": lambda whole: whole[::2],
    "row": lambda whole: whole[0],
}


def copy_of(on_host, on_device, is_pinned, dtype, is_upload, non_blocking):
    host = LAYOUTS[on_host](torch.ones(4, 2, dtype=dtype, pin_memory=is_pinned))
    device = LAYOUTS[on_device](torch.ones(4, 2, device="cuda"))
    to, source = (device, host) if is_upload else (host, device)
    return None if to.dim() < source.dim() else lambda: to.copy_(source, non_blocking=non_blocking)


def test_rules_7_to_9_which_copies_wait_and_which_read_pinned_memory_late():
    yes_or_no, different = (True, False), []
    dtypes = (torch.float32, torch.float16)
    for case in product(LAYOUTS, LAYOUTS, yes_or_no, dtypes, yes_or_no, yes_or_no):
        if (copy := copy_of(*case)) is None:
            continue
        with logged() as calls:
            copy()
        is_late = not driver.blocks(calls) and ("pinned upload", 0) in short(calls)
        with sw.simulate_cuda() as gpu:
            copy = copy_of(*case)
            cuda.synchronize()
            copy()
            waits = len(gpu.syncs) > 1
            [host] = [cell.cell_contents for cell in copy.__closure__ if is_cpu(cell.cell_contents)]
            if case[4]:
                host.zero_()
        if (waits, bool(gpu.races)) != (driver.blocks(calls), is_late):
            different.append((case, waits, short(calls)))
    assert different == []


def is_cpu(thing):
    return getattr(thing, "is_cpu", False)


def address_of_new(**options):
    return torch.empty(12_345, **options).data_ptr()


def test_rule_10_a_freed_block_goes_to_its_own_stream_at_once(side):
    with busy(), logged() as calls:
        first = address_of_new(device="cuda")
        with cuda.stream(side):
            assert address_of_new(device="cuda") != first
        assert address_of_new(device="cuda") == first
    assert not short(calls)


def test_rule_11_record_stream_records_an_event_when_the_tensor_is_freed(side):
    tensor = torch.empty(12_345, device="cuda")
    address = tensor.data_ptr()
    with busy():
        with logged() as calls:
            tensor.record_stream(side)
            tensor.record_stream(cuda.current_stream())
        assert not calls
        with logged() as calls:
            del tensor
            assert address_of_new(device="cuda") != address
        assert short(calls) == [(RECORD, side.cuda_stream)]
    assert address_of_new(device="cuda") == address


def test_rule_12_a_pinned_block_waits_for_its_copy_and_a_write_does_not(side):
    pinned = torch.empty(12_345, pin_memory=True)
    address = pinned.data_ptr()
    with busy():
        with cuda.stream(side):
            pinned.cuda(non_blocking=True)
        with logged() as calls:
            pinned.zero_()
        assert not calls
        with logged() as calls:
            del pinned
            other = torch.empty(12_345, pin_memory=True)
        assert other.data_ptr() != address and short(calls) == [(RECORD, side.cuda_stream)]
    assert address_of_new(pin_memory=True) == address


def test_rule_13_backward_runs_on_the_forward_streams_between_two_waits(x, side):
    with cuda.stream(side):
        y = x.requires_grad_() * 2
    ones = torch.ones_like(y)
    with logged() as calls:
        ones.add_(1)
        y.backward(ones)
        ones.add_(1)
    assert driver.order_of(calls) == [(0, set()), (side.cuda_stream, {0}), (0, {0, 1})]


def random_program(seed, backward):
    """Each operation is one kernel or one copy."""
    draw = random.Random(seed)
    streams = [cuda.current_stream(), cuda.Stream(), cuda.Stream()]
    events, pinned = [cuda.Event(), cuda.Event()], torch.ones(1).pin_memory()
    x = torch.ones(1, device="cuda")
    values = [torch.ones(1, device="cuda", requires_grad=True) for _ in range(2)]
    steps = [
        lambda: x.add_(1),
        lambda: values.append(draw.choice(values) * 2),
        lambda: values.append(draw.choice(values) * draw.choice(values)),
        lambda: cuda.current_stream().wait_stream(draw.choice(streams)),
        lambda: draw.choice(events).record(),
        lambda: draw.choice(events).wait(),
        lambda: x.copy_(pinned, non_blocking=True),
    ] * 3 + [
        lambda: draw.choice(events).synchronize(),
        lambda: draw.choice(streams).synchronize(),
        lambda: pinned.copy_(x),
        cuda.synchronize,
    ]
    for _ in range(15):
        with cuda.stream(draw.choice(streams)):
            draw.choice(steps)()
    if backward:
        with cuda.stream(draw.choice(streams)):
            if backward == "backward":
                (values[-1] * values[-2]).backward(x)
            else:
                wanted = draw.sample(values, 2)
                torch.autograd.grad(values[-1] * values[-2], wanted, x, allow_unused=True)
            x.add_(1)
    for stream in streams:
        with cuda.stream(stream):
            x.add_(1)


def simulated_order(program):
    launch, clocks = Machine.launch, []

    def noting_the_clock(machine, *args, **kwargs):
        operation = launch(machine, *args, **kwargs)
        clocks.append((machine.current.lane, dict(machine.current.clock)))
        return operation

    with patch.object(Machine, "launch", noting_the_clock), sw.simulate_cuda():
        program()
    ticks = [(lane, clock[lane]) for lane, clock in clocks]
    return [
        (lane, {n for n, (other, tick) in enumerate(ticks[:count]) if tick <= clock.get(other, 0)})
        for count, (lane, clock) in enumerate(clocks)
    ]


def renumbered(order):
    numbers = {}
    return [(numbers.setdefault(stream, len(numbers)), before) for stream, before in order]


@pytest.mark.parametrize("backward", [None, "backward", "grad"])
def test_random_programs_have_the_order_that_torchs_calls_give(backward):
    different = []
    for seed in range(200):
        with logged() as calls:
            random_program(seed, backward)
        ours = simulated_order(lambda seed=seed: random_program(seed, backward))
        if renumbered(ours) != renumbered(driver.order_of(calls)):
            different.append(seed)
    assert different == []
