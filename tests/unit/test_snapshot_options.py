"""Snapshots as people record them: with other settings, with events left out, and in old forms."""

import pickle

import allocator_programs as programs
import pytest
from allocator_programs import EXPANDABLE, MIB
from torch import cuda

import stridewise as sw

LENGTH = 120


@pytest.fixture
def read(tmp_path):
    def read(snapshot):
        (path := tmp_path / "run.pickle").write_bytes(pickle.dumps(snapshot))
        found = sw.read_snapshot(path)
        return found, " ".join(repr(found).split())

    return read


def new(mib):
    return programs.new(int(mib * MIB))


def random_run(kind, start=1, **options):
    """A snapshot that is recorded from step `start`, and the peak of that part."""
    with programs.environment_for(kind), sw.simulate_cuda(600 * MIB, values=False):
        cuda.memory._record_memory_history(**options, context=None)
        for step, _ in enumerate(programs.steps(kind, 1, LENGTH), 1):
            if step == start > 1:
                cuda.memory._record_memory_history(**options, context=None, clear_history=True)
                cuda.reset_peak_memory_stats()
            if step == LENGTH:
                return cuda.memory._snapshot(), cuda.max_memory_allocated()


def simple_run(**options):
    """Its peak is 44 MiB, of which the last MiB is too small to be split off."""
    with sw.simulate_cuda(values=False):
        cuda.memory._record_memory_history(**options)
        kept = new(12)
        new(31)
        cuda.empty_cache()
        for _ in range(5):
            new(3)
        assert kept.is_cuda and cuda.max_memory_allocated() == 44 * MIB
        return cuda.memory._snapshot()


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        *((kind, 1) for kind in ("default", "roundup", "max_split_size", "expandable")),
        *((kind, 50) for kind in ("roundup by size", "max_split_size", "expandable, other pages")),
    ],
)
def test_the_peak_is_torchs_with_each_setting(read, kind, start):
    snapshot, peak = random_run(kind, start)
    found, words = read(snapshot)
    assert found.peak_bytes == peak and "estimate" not in words
    assert ("history is incomplete" in words) == (start > 1)


def test_settings_that_changed_during_the_recording_are_noticed(read):
    with sw.simulate_cuda(values=False):
        cuda.memory._record_memory_history()
        programs.configure("roundup_power2_divisions:2")
        _both = new(2.5), new(2.5)
        del _both
        programs.configure("")
        snapshot = cuda.memory._snapshot()
    assert "may have changed during the run" in read(snapshot)[1]


def test_only_pages_that_hold_a_tensor_count_as_lost(read, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", EXPANDABLE)
    with sw.simulate_cuda(values=False):
        cuda.memory._record_memory_history()
        large, _kept = new(1010), new(55)
        del large
        snapshot = cuda.memory._snapshot()
        cuda.empty_cache()
        assert cuda.memory_reserved() == (55 + 25) * MIB
    assert "tensors used 55 MiB of it. 25 MiB (2%) was lost" in read(snapshot)[1]


@pytest.mark.parametrize(
    ("skipped", "said"),
    [
        ("free_requested", "no free_requested events"),
        ("free_completed", "no free_completed events"),
        ("segment_alloc", "If skip_actions left out the events"),
        ("segment_free", "lacks some events of segments"),
    ],
)
def test_a_skipped_action_leaves_the_peak_right_and_is_named(read, skipped, said):
    found, words = read(simple_run(skip_actions=[skipped]))
    assert found.peak_bytes == 44 * MIB and said in words
    assert said not in read(simple_run())[1]


@pytest.mark.parametrize("skipped", [["alloc"], ["free_requested", "free_completed"]])
def test_a_peak_that_cannot_be_known_is_refused(read, skipped):
    with pytest.raises(ValueError, match=f"no {skipped[0]} .*cannot be known.* used 12 MiB"):
        read(simple_run(skip_actions=skipped))


def test_the_simulator_refuses_an_unknown_action():
    with sw.simulate_cuda(), pytest.raises(RuntimeError, match="Unknown TraceEntry action: free"):
        cuda.memory._record_memory_history(skip_actions=["free"])


@pytest.mark.parametrize("most", [9, 10, 11])  # the cut may fall inside a free
def test_a_history_that_lost_its_peak_says_so(read, most):
    found, words = read(simple_run(max_entries=most))
    assert found.peak_bytes == 15 * MIB and "an earlier peak may have been higher" in words
    assert "estimate" not in words and "no free_" not in words


def test_a_gap_is_named(read):
    snapshot = simple_run()
    del snapshot["device_traces"][0][-5:-3]
    assert "has a gap" in read(snapshot)[1]


@pytest.mark.parametrize(
    "make", [lambda: simple_run(enabled="state"), lambda: simple_run()["segments"]]
)
def test_segments_with_no_history_give_the_end(read, make):
    found, words = read(make())
    assert found.peak_bytes == 12 * MIB and "has no history" in words
    assert found.at_peak[0].filename.endswith(".py")


def test_stacks_of_blocks_are_used_if_the_events_have_none(read):
    snapshot = simple_run()
    for event in snapshot["device_traces"][0]:
        event["frames"] = []
    found, words = read(snapshot)
    assert [row.nbytes for row in found.at_peak if row.filename] == [12 * MIB]
    assert "no stacks" not in words


def test_an_old_file_has_its_stacks_in_each_blocks_history(read):
    history = [
        {"addr": 0, "real_size": 9, "frames": [{"filename": "a.py", "line": 7, "name": "f"}]}
    ]
    blocks = [
        {"size": 512, "state": "active_allocated", "history": history},
        {"size": 2 * MIB - 512, "state": "inactive", "history": history},
    ]
    segment = {"device": 0, "address": 0, "total_size": 2 * MIB, "segment_type": "small"}
    found, words = read({"segments": [{**segment, "blocks": blocks}], "device_traces": [[]]})
    assert [(row.nbytes, row.filename, row.lineno) for row in found.at_peak] == [(512, "a.py", 7)]
    assert "no stacks" not in words
