"""One test for each private torch name, so that a new torch says which one it broke."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from stridewise._torch.dispatch import TorchDispatchMode
from stridewise._torch.engine import next_node_number, node_name, node_number, running_node
from stridewise._torch.lookup import look_up
from stridewise._torch.modes import (
    decompose,
    default_device_for,
    default_device_restored,
    entered_once,
    format_elements,
    format_tensor,
    functions_off,
    has_own_dispatch,
    is_composite,
    modes_off,
    parse_to,
    schema_of,
    with_lazy_signs,
)
from stridewise._torch.process import ambient_state
from stridewise._torch.profiler import (
    mark_in_recording,
    profiler_is_running,
    start_recording_allocations,
    stop_recording_allocations,
)
from stridewise._torch.replaced import (
    CUDA_SLEEP,
    CUDA_START,
    GROUP_BY_DEVICE,
    NEXT_BATCH,
    PUSH_SAVED_TENSOR_HOOKS,
    RUN_BACKWARD,
    START_LOADER,
    THREAD_ENTRIES,
    WRITE_STORAGE,
    pin_batch,
    take_over_pinning,
)
from stridewise._torch.saved import checkpointed_inputs, saved_slots
from stridewise._torch.tensors import (
    borrowed_address,
    hook_count,
    is_copy_on_write,
    jagged_parts,
    mkldnn_block,
    share_version_counter,
    sparse_parts,
    version,
    wrapped_tensors,
)


def test_version():
    x = torch.zeros(2).add_(1)
    with torch.inference_mode():
        uncounted = torch.zeros(2)
    assert (version(x), version(uncounted)) == (1, None)


def test_share_version_counter():
    x = torch.zeros(2)
    assert share_version_counter(x, x.detach())
    assert not share_version_counter(x, x.data)
    assert x._version == 0


def test_is_copy_on_write():
    x = torch.zeros(2)
    assert not is_copy_on_write(x)
    address, lazy = x.data_ptr(), x._lazy_clone()
    assert borrowed_address(lazy[1:]) == address + 4 and is_copy_on_write(lazy)


def test_profiler_is_running():
    with torch.autograd.profiler.profile():
        assert profiler_is_running()
    assert not profiler_is_running()


def test_profile_has_marks_and_addresses():
    start_recording_allocations()
    mark_in_recording("here")
    x = torch.empty(5)
    events = stop_recording_allocations()
    assert [it.name for it in events] == ["here", ""]
    assert [(it.address, it.nbytes) for it in events if it.nbytes] == [(x.data_ptr(), 20)]


def test_modes_off_hides_ops_from_modes_autograd_and_versions():
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(schema_of(func).name)
            return func(*args, **(kwargs or {}))

    x = torch.ones(1, requires_grad=True)
    with Watch():
        x.neg()
        with modes_off():
            x.add_(1)
    assert (seen, x._version, x.item()) == (["aten::neg"], 0, 2)


def test_entered_once_and_functions_off():
    mode = torch.overrides.BaseTorchFunctionMode()
    with entered_once(mode), entered_once(mode):
        assert torch._C._len_torch_function_stack() == 1
        with functions_off():
            assert not torch.overrides.has_torch_function([torch.ones(1)])


def test_composite_operators():
    square = torch.ops.aten.square.default
    assert is_composite(square) and not is_composite(torch.ops.aten.neg.default)
    assert decompose(square, (torch.tensor(3),), {}) == 9


def test_parse_to():
    assert parse_to()("cuda", torch.int8, True) == (
        torch.device("cuda"),
        torch.int8,
        True,
        None,
    )


def test_has_own_dispatch():
    jagged = torch.nested.nested_tensor([torch.ones(1)], layout=torch.jagged)
    assert has_own_dispatch(jagged) and not has_own_dispatch(torch.ones(1))


def test_lazy_signs():
    z = torch.tensor([1j])
    assert with_lazy_signs(z.imag, False, True).tolist() == [-1]


def test_formatting_in_two_steps():
    x = torch.ones(2, 2, requires_grad=True)
    assert format_tensor(x, format_elements(x)) == repr(x)


def test_the_default_device():
    with default_device_restored():
        torch.set_default_device("meta")
        assert default_device_for(torch.ones).type == "meta"
        assert default_device_for(torch.sin) is None
    assert default_device_for(torch.ones) is None


def test_node_numbers_and_the_running_node():
    number, seen = next_node_number(), []
    y = torch.ones((), requires_grad=True) * 2
    y.register_hook(lambda _: seen.append(running_node()))
    y.backward()
    assert seen == [y.grad_fn] and node_number(y.grad_fn) == number


@pytest.mark.parametrize(
    "name",
    [
        CUDA_SLEEP,
        CUDA_START,
        START_LOADER,
        NEXT_BATCH,
        WRITE_STORAGE,
        GROUP_BY_DEVICE,
        PUSH_SAVED_TENSOR_HOOKS,
        *RUN_BACKWARD,
        *THREAD_ENTRIES,
    ],
)
def test_what_the_simulator_replaces_is_there(name):
    assert callable(look_up(name))


def test_pinning_by_a_loader():
    iterator = iter(torch.utils.data.DataLoader([1]))
    assert isinstance(iterator, torch.utils.data.dataloader._BaseDataLoaderIter)
    assert not take_over_pinning(iterator)
    assert pin_batch(["text"]) == ["text"]


def test_sparse_parts():
    values, indices = sparse_parts(torch.tensor([0.0, 5.0]).to_sparse())
    assert (values.tolist(), indices.tolist()) == ([5.0], [[1]])


def test_jagged_parts_and_wrapped_tensors():
    x, offsets = torch.zeros(3, 2), torch.tensor([0, 1, 3])
    jagged = torch.nested.nested_tensor_from_jagged(x, offsets)
    values, dim = jagged_parts(jagged.transpose(1, 2))
    assert values.shape[dim] == 3 and values.untyped_storage() is x.untyped_storage()
    assert any(part is offsets for part in wrapped_tensors(jagged).values())
    assert wrapped_tensors(x) is None


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no mkldnn")
def test_mkldnn_block():
    assert mkldnn_block(torch.zeros(3).to_mkldnn())[1] == 12
    assert mkldnn_block(torch.zeros(3)) is None


def test_saved_slots_and_checkpointed_inputs():
    x = torch.ones(2, requires_grad=True)
    y = x.sin()
    [slot] = saved_slots(y.grad_fn)
    assert (slot.name, slot.unpack_hook, slot.changed) == ("self", None, False) and slot.data is x
    y = torch.utils.checkpoint.checkpoint(torch.exp, x, use_reentrant=False)
    [slot] = saved_slots(y.grad_fn)
    assert any(it is x for it in checkpointed_inputs(slot.unpack_hook))


def test_hook_count():
    layer = torch.nn.Linear(1, 1)
    things = [layer, layer.weight, torch.optim.SGD(layer.parameters())]
    assert list(map(hook_count, things)) == [0, 0, 0]
    layer.register_forward_pre_hook(print), layer.weight.register_hook(print)
    things[2].register_step_post_hook(print)
    assert list(map(hook_count, things)) == [1, 1, 1]


def test_ambient_state():
    before = ambient_state()
    with (
        torch.device("meta"),
        torch.autograd.graph.save_on_cpu(),
        torch.nn.modules.module.register_module_forward_hook(print),
        torch._tensor_str.printoptions(precision=1),
        torch.autograd.profiler.profile(),
        TorchDispatchMode(),
    ):
        during = ambient_state()
    assert all(during[name] != before[name] for name in before)
    assert ambient_state() == before


WITHOUT = """
import torch, pytest
del torch.{}
import stridewise as sw
from stridewise.course.catalogue import load_course
from stridewise.grading.attempt import grade
assert sw.relate(x := torch.ones(2), x[1:]).same_storage
exercise = load_course().exercises["own_copy"]
assert grade(exercise, exercise.solution.reference.source.encode()).solved
with pytest.raises(Exception, match=r"simulate_cuda.. needs a private part of PyTorch.*{}"):
    with sw.simulate_cuda():
        torch.ones(1).cuda()
"""


@pytest.mark.parametrize("name", ["cuda._sleep", "_C._nn._parse_to", "_C._ExcludeDispatchKeyGuard"])
@pytest.mark.slow
def test_a_missing_name_breaks_only_its_own_feature(name):
    program = WITHOUT.format(name, name.rpartition(".")[2])
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_nodes_name_is_the_same_on_windows():
    on_windows = SimpleNamespace(name=lambda: "struct torch::autograd::AccumulateGrad")
    [(leaf, _)] = torch.ones(1, requires_grad=True).exp().grad_fn.next_functions
    assert node_name(on_windows) == node_name(leaf) == "torch::autograd::AccumulateGrad"
