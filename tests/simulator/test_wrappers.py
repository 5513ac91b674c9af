"""A wrapper tensor counts for the tensors in it, or is refused. It never passes unseen."""

from contextlib import nullcontext

import pytest
import torch
from torch.nn.attention.bias import causal_lower_right
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_map_only

import stridewise as sw

MIB = 2**20


class Box(torch.Tensor):
    """It does not say what it is made of."""

    around = nullcontext
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        box = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=inner.device)
        box.inner = inner
        return box

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        with cls.around():
            result = func(*tree_map_only(Box, lambda box: box.inner, args), **(kwargs or {}))
        return tree_map_only(torch.Tensor, cls, result)


class Hiding(Box):
    around = no_dispatch


@pytest.mark.parametrize("values", [True, False])
def test_a_wrappers_results_gradient_and_state_are_counted(values):
    with sw.simulate_cuda(values=values):
        weight = torch.nn.Parameter(TwoTensor(torch.ones(MIB), torch.ones(MIB)).cuda())
        assert weight.is_cuda and weight.b.is_cuda and torch.cuda.memory_allocated() == 8 * MIB
        weight.square().sum().backward()
        (optimizer := torch.optim.Adam([weight])).step()
        assert torch.cuda.memory_allocated() == 32 * MIB and optimizer.state
        assert weight.detach().cpu().a.is_cpu


def test_a_race_inside_a_wrapper_is_found():
    with sw.simulate_cuda() as gpu:
        box = Box(torch.ones(2, device="cuda"))
        with torch.cuda.stream(torch.cuda.Stream()):
            doubled = box * 2
        assert doubled.is_cuda and len(gpu.races) == 1


def test_a_subclass_that_hides_its_operators_is_refused():
    with sw.simulate_cuda():
        with pytest.raises(NotImplementedError, match="Hiding, a subclass of Tensor"):
            Hiding(torch.ones(2, device="cuda")) * 2
        with pytest.raises(NotImplementedError, match="moving a Box"):
            Box(torch.ones(2)).cuda()


@pytest.mark.parametrize("tool", [sw.profile, sw.writes, sw.simulate_cuda])
def test_a_subclass_of_tensor_can_be_called_under_each_tool_and_afterwards(tool):
    class Labelled(torch.Tensor):
        pass

    with tool():
        made = [Labelled(torch.ones(2)), Labelled([1.0, 1.0]), Labelled(2).fill_(1)]
    made.append(Labelled(torch.ones(2)))
    assert [(type(tensor), tensor.tolist()) for tensor in made] == [(Labelled, [1, 1])] * 4


@pytest.mark.parametrize("values", [True, False])
def test_torchs_own_causal_bias_runs(values):
    with sw.simulate_cuda(values=values):
        q, k = (torch.ones(1, 2, n, 8, device="cuda", dtype=torch.bfloat16) for n in (4, 16))
        mask = causal_lower_right(4, 16)
        v = torch.arange(16.0, device="cuda").bfloat16()[:, None].expand_as(k).contiguous()
        means = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)[0, 0, :, 0]
        assert means.is_cuda and (not values or means.tolist() == [6, 6.5, 7, 7.5])
