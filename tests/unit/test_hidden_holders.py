"""`assert_freed` names a holder that is no variable, and says how to let go of it."""

import functools
import sys
from types import ModuleType

import pytest
import torch
from torch import nn

from stridewise.testing import assert_freed


class Session:
    shared = None

    def __init__(self, tensor=None):
        self.tensors = {"weight": tensor}

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def bounded(self):
        return 1

    @functools.cache  # noqa: B019
    def unbounded(self):
        return 1

    @functools.cached_property
    def first(self):
        return self.tensors.pop("weight")

    def method(self, *_):
        return None


@pytest.fixture(autouse=True)
def let_go():
    yield
    Session.shared = None
    Session.bounded.cache_clear()
    Session.unbounded.cache_clear()
    sys.modules.pop("a_library", None)


def in_a_cached_property(tensor):
    session = Session(tensor)
    assert session.first is tensor
    return session


def in_a_closure(tensor):
    other = 1
    return lambda *_: (other, tensor)


def in_a_module_hook(tensor):
    model = nn.Sequential(nn.Identity())
    model[0].register_forward_hook(in_a_closure(tensor))
    return model


def in_a_tensor_hook(tensor):
    weight = torch.ones(1, requires_grad=True)
    weight.register_hook(Session(tensor).method)
    return weight


def fail(batch):
    raise ValueError


def in_a_traceback(tensor):
    tensors = [tensor]
    del tensor
    try:
        fail(tensors.pop())
    except ValueError as error:
        return error


def in_a_generator(tensor):
    yield tensor


def in_a_library(tensor):
    sys.modules["a_library"] = library = ModuleType("a_library")
    library.registry = {"last": tensor}


def in_a_cached_graph(tensor):
    loss = (torch.ones(8, requires_grad=True) * tensor).sum()
    return functools.partial(print, loss)


HOLDERS = {
    "the functools.lru_cache of Session.bounded, which holds <Session object>.tensors['weight']. "
    "Such a cache": lambda tensor: Session(tensor).bounded(),
    "the functools.cache (an lru_cache with no limit) of Session.unbounded,": (
        lambda tensor: Session(tensor).unbounded()
    ),
    "the functools.cached_property holder.first. It keeps": in_a_cached_property,
    "the functools.partial holder. A partial": lambda tensor: functools.partial(print, end=tensor),
    "the closure of in_a_closure.<locals>.<lambda>(), which holds tensor.": in_a_closure,
    "a forward hook of holder.0, which holds the closure of": in_a_module_hook,
    "a hook of holder, which holds the bound method Session.method, which holds self.tensors": (
        in_a_tensor_hook
    ),
    "the traceback of holder, which holds fail()'s variable batch.": in_a_traceback,
    "the generator holder, which holds in_a_generator()'s variable tensor.": in_a_generator,
    "the class attribute Session.shared.": lambda tensor: setattr(Session, "shared", tensor),
    "a default argument of": lambda tensor: lambda kept=tensor: kept,
    "a_library.registry['last'].": in_a_library,
    "the functools.partial holder, which holds a graph (MulBackward0 saved it).": in_a_cached_graph,
}


@pytest.mark.parametrize("words", HOLDERS)
def test_the_holder_is_named(words):
    tensor = torch.zeros(8)
    holder = HOLDERS[words](tensor)  # noqa: F841
    with pytest.raises(AssertionError) as caught, assert_freed(x=tensor):
        del tensor
    assert f"It is held by {words}" in str(caught.value)


def test_an_exception_that_has_no_name():
    tensors = [torch.zeros(8)]
    check = assert_freed(x=tensors[0])
    try:
        fail(tensors.pop())
    except ValueError:
        with pytest.raises(AssertionError, match="traceback of the exception that is being"), check:
            pass


def test_an_ordinary_variable_gets_no_advice():
    kept = [torch.zeros(8)]
    with pytest.raises(AssertionError, match=r"It is held by kept\.0\.\n"), assert_freed(x=kept[0]):
        pass
