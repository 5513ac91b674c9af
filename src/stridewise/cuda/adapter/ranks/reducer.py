"""The buckets of DistributedDataParallel. Torch's reducer is C++, and would put them on the CPU."""

import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from stridewise._text.words import size
from stridewise._torch.distributed import assign_buckets, logging_data
from stridewise._torch.engine import after_backward
from stridewise._torch.modes import functions_off
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.guesses import Assumption
from stridewise.cuda.races import region_of
from stridewise.trace.usage import Kind

_MOST_BROADCASTS_AT_ONCE = 2
_UNFINISHED = (
    "Expected to have finished reduction in the prior iteration before starting a new one. Some "
    "parameters were not used in producing the loss. Pass find_unused_parameters=True to "
    "DistributedDataParallel, or use all the outputs of forward. Parameters which did not receive "
    "grad: {}"
)
_OLD_BUCKETS = (
    "DDP makes new buckets before its second step. We assume that the old buckets are freed first. "
    "On a GPU that depends on timing, so for a few steps the job may need up to {} more."
)
_TWICE = (
    "Expected to mark a variable ready only once. The parameter {} got a gradient twice in one "
    "iteration, as it does in several reentrant checkpoints. Use use_reentrant=False."
)


class Bucket:
    """A hook gets it in place of torch's `GradBucket`."""

    def __init__(self, index: int, is_last: bool, places: list[int], weights: list[Tensor]) -> None:
        self._index, self._is_last, self.places = index, is_last, places
        self._weights = [weights[place] for place in places]
        self.flat = self._given = self._weights[0].new_empty(sum(map(Tensor.numel, self._weights)))
        self.views, self.missing = self.views_of(self.flat), len(places)
        self.future: Any = None

    def views_of(self, flat: Tensor) -> list[Tensor]:
        views = []
        for weight, part in zip(
            self._weights,
            flat.split_with_sizes(list(map(Tensor.numel, self._weights))),
            strict=True,
        ):
            is_dense = region_of(weight.shape, weight.stride(), 0, 1).is_dense
            views.append(
                part.as_strided(weight.shape, weight.stride()) if is_dense else part.view_as(weight)
            )
        return views

    def index(self) -> int:
        return self._index

    def is_last(self) -> bool:
        return self._is_last

    def buffer(self) -> Tensor:
        return self._given

    def set_buffer(self, buffer: Tensor) -> None:
        self._given = buffer

    def parameters(self) -> list[Tensor]:
        return self._weights

    def gradients(self) -> list[Tensor]:
        return self.views_of(self._given)


class Reducer:
    """DistributedDataParallel decides the names of the methods."""

    def __init__(self, weights: list[Tensor], groups: list[list[int]], *more: Any) -> None:
        _, self._group, _, largest, self._finds_unused, self._gives_views, *more = more  # type: ignore[assignment]
        self._names, first = more[:2]
        self._weights, self._limits = weights, (more[4:5] and more[4]) or [first, largest]
        self.hook: Callable[[Bucket], Any] | None = None
        self._buckets: list[Bucket] = []
        self._homes: dict[int, tuple[Bucket, Tensor]] = {}  # by the place of the parameter
        self._order: dict[int, None] = {}  # in which the gradients were ready
        self._ready: set[int] = set()
        self._unused: set[int] = set()
        self._fired = Counter[int]()
        self._usual: Counter[int] | None = None  # for a static graph, after its first iteration
        self._is_static = self._is_expecting = self._has_rebuilt = False
        self._next = 0
        self._allocate(groups)
        self._accumulators = [torch.autograd.graph.get_gradient_edge(one).node for one in weights]
        self._handles = [
            node.register_hook(partial(_arrive, weakref.ref(self), place))
            for place, node in enumerate(self._accumulators)
        ]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise refusal(f"the option of DistributedDataParallel that needs {name}")

    def _do_nothing(self, *_: Any) -> None:
        pass

    set_logger = prepare_for_forward = _set_ddp_runtime_logging_sample_rate = _do_nothing

    def _set_static_graph(self) -> None:
        self._is_static = True

    def _set_forward_pass_work_handle(self, work: Any, _: bool) -> None:
        work.wait()

    def _remove_autograd_hooks(self) -> None:
        for handle in self._handles:
            handle.remove()

    @torch.no_grad()
    def _allocate(self, groups: list[list[int]]) -> None:
        self._buckets.clear()
        self._homes.clear()
        for index, places in enumerate(groups):
            bucket = Bucket(index, index == len(groups) - 1, places, self._weights)
            self._buckets.append(bucket)
            for tracker in active.require().memory.listeners:
                with functions_off():
                    tracker.inventory.label(bucket.flat, Kind.GRADIENTS, "")
            for place, view in zip(places, bucket.views, strict=True):
                self._homes[place] = bucket, view
                if self._gives_views and (weight := self._weights[place]).grad is not None:
                    weight.grad = view.copy_(weight.grad)

    def _check_reducer_finalized(self) -> None:
        if self._is_expecting and self._ready:
            missing = (self._names.get(place, place) for place in self._homes.keys() - self._ready)
            raise RuntimeError(_UNFINISHED.format(", ".join(map(str, missing))))

    def _rebuild_buckets(self) -> bool:
        """Once, in the order in which the first backward pass made the gradients."""
        self._check_reducer_finalized()
        if self._has_rebuilt or not self._order or (self._finds_unused and not self._is_static):
            return False
        self._has_rebuilt, order = True, list(self._order)
        groups = assign_buckets([self._weights[place] for place in order], self._limits)
        # The ranks agree on the number of buckets, and then on their sizes. The CPU waits for both.
        for numbers in ([len(groups)], list(map(len, groups))):
            sent = torch.tensor(numbers, device=self._weights[0].device)
            self._group.broadcast([sent]).wait()
            sent.cpu()
        if self._group.size() > 1 and self._weights[0].is_cuda:
            nbytes = sum(bucket.flat.nbytes for bucket in self._buckets)
            active.require().note(Assumption(_OLD_BUCKETS.format(size(nbytes))))
        self._allocate([[order[position] for position in group] for group in groups])
        return True

    def prepare_for_backward(self, outputs: list[Tensor]) -> None:
        self._is_expecting, self._next = True, 0
        self._ready.clear()
        self._fired.clear()
        for bucket in self._buckets:
            bucket.missing = len(bucket.places)
        if self._usual is not None:
            self._unused = self._homes.keys() - self._usual.keys()
        elif self._finds_unused and not self._is_static:
            used = set(_nodes_below(outputs))
            self._unused = {at for at, node in enumerate(self._accumulators) if node not in used}

    def arrive(self, place: int) -> None:
        if not self._is_expecting:
            return
        self._fired[place] += 1
        if self._is_static and (self._usual is None or self._fired[place] < self._usual[place]):
            return
        for unused in sorted(self._unused - self._ready):
            self._mark_ready(unused)
        self._mark_ready(place)

    def _delay_all_reduce(self) -> None:
        """A static graph reduces everything at the end of its first backward pass."""
        self._usual = self._fired.copy()
        for place in range(len(self._weights)):
            self._mark_ready(place)
        self._order.clear()

    @torch.no_grad()
    def _mark_ready(self, place: int) -> None:
        if place in self._ready:
            raise RuntimeError(_TWICE.format(self._names.get(place, place)))
        self._ready.add(place)
        self._order.setdefault(place)
        (bucket, view), weight = self._homes[place], self._weights[place]
        if weight.grad is None:
            view.zero_()
        elif weight.grad.untyped_storage() is not view.untyped_storage():
            view.copy_(weight.grad)
            if self._gives_views:
                weight.grad = view
        bucket.missing -= 1
        while self._next < len(self._buckets) and not self._buckets[self._next].missing:
            self._reduce(self._buckets[self._next])
            self._next += 1
            if self._next == len(self._buckets):
                after_backward(self._finish)

    def _reduce(self, bucket: Bucket) -> None:
        if self.hook:
            bucket.future = self.hook(bucket)
            bucket.set_buffer(bucket.flat)
        else:
            bucket.future = self._group.allreduce(
                [bucket.flat.div_(self._group.size())]
            ).get_future()

    @torch.no_grad()
    def _finish(self) -> None:
        self._is_expecting = False
        for bucket in self._buckets:
            result = bucket.future.wait()
            flat = result if isinstance(result, Tensor) else result[0]
            is_in_place = flat.untyped_storage() is bucket.flat.untyped_storage()
            views = bucket.views if is_in_place else bucket.views_of(flat)
            for place, own, view in zip(bucket.places, bucket.views, views, strict=True):
                if (gradient := self._weights[place].grad) is None:
                    continue  # no rank has used it
                if not (self._gives_views and view is own):
                    gradient.copy_(view)


def _arrive(reducer: "weakref.ref[Reducer]", place: int, *_: Any) -> None:
    if (alive := reducer()) is not None:
        alive.arrive(place)


def _nodes_below(outputs: list[Tensor]) -> Iterator[Any]:
    pending: list[Any] = [output.grad_fn for output in outputs]
    seen = {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += [child for child, _ in node.next_functions]


class Logger:
    """It only keeps statistics, so each method does nothing."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *_, **__: logging_data() if name == "_get_ddp_logging_data" else None


@torch.no_grad()
def broadcast_in_buckets(group: Any, tensors: list[Tensor], limit: int, source: int = 0) -> None:
    """How DistributedDataParallel gives every rank the same weights and buffers."""

    def finish(parts: list[Tensor], flat: Tensor, work: Any) -> None:
        work.wait()
        if group.rank() == source:  # torch writes the same bytes back, which no reader can notice
            return
        for part, values in zip(parts, flat.split(list(map(Tensor.numel, parts))), strict=True):
            part.data.copy_(values.view(part.shape))  # autograd may have saved a buffer

    running: deque[tuple[list[Tensor], Tensor, Any]] = deque()
    for places in assign_buckets(tensors, [limit]):
        if len(running) == _MOST_BROADCASTS_AT_ONCE:
            finish(*running.popleft())
        parts = [tensors[place] for place in places]
        flats = [part.contiguous().view(-1) for part in parts]
        flat = flats[0] if len(flats) == 1 else torch.cat(flats)
        running.append((parts, flat, group.broadcast([flat], SimpleNamespace(rootRank=source))))
        del flats, flat
    while running:
        finish(*running.popleft())
