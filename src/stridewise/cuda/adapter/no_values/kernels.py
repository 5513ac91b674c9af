"""Gives each operator's results their layouts and their blocks, and runs nothing."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import modes_off, operator_named, operators_named
from stridewise.cuda.adapter.hollow import (
    Layout,
    as_scalar,
    forget_a_part,
    forget_values,
    has_no_values,
    hollow,
    resize,
    set_stand_in,
    spread_of,
    stand_in_of,
)
from stridewise.cuda.adapter.kernels import ITEM, Kernels, why_it_waits
from stridewise.cuda.adapter.no_values import stand_ins
from stridewise.cuda.adapter.no_values.known import SMALL, is_float, is_weight
from stridewise.cuda.adapter.no_values.routing import HISTOGRAMS, LARGEST_SPREAD
from stridewise.cuda.adapter.no_values.transfers import TransfersWithNoValues
from stridewise.cuda.adapter.operands import Operands
from stridewise.cuda.adapter.operators import Traits, traits_of
from stridewise.cuda.adapter.placing import Placement, lay_out
from stridewise.cuda.adapter.plans import Argument, is_bounded, layouts_in, map_results
from stridewise.cuda.adapter.refusals import NotSimulatedError
from stridewise.cuda.adapter.table.launch import by_name
from stridewise.cuda.guesses import Assumption, Guess
from stridewise.cuda.machine import Touch
from stridewise.profiling.watching import Args, Kwargs, map_tensors, tensors_in

_BOUNDED = (
    "The size of the result of {} depends on values. It was given the largest size that is "
    "possible, so a GPU may need less memory."
)
_UNKNOWN = "The results of the operator {} are counted. Any temporaries inside it are not."
_IS_LEFT_ALIGNED = operator_named("_nested_tensor_from_mask_left_aligned")  # of TransformerEncoder
_EQUAL, _PACK = operator_named("equal"), operator_named("_pack_padded_sequence")
_UNINITIALISED = traits_of(operator_named("empty.memory_format"))
_INDEX, _COPY = operator_named("index.Tensor"), operator_named("copy_.default")
_FILLING = operators_named("copy_ fill_ zero_ random_")
# They change some elements at most, so the tensor's made-up value stays.
_WRITING_A_PART = operators_named(
    "index_put_ masked_fill_ masked_scatter_ _amp_update_scale_ "
    "_amp_foreach_non_finite_check_and_unscale_"
)


class KernelsWithNoValues(Kernels):
    _transfers: TransfersWithNoValues

    def _metadata(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        is_resize = traits.row.resizes and not args[0].is_meta
        if is_resize and not has_no_values(args[0]):
            self._memory.before_write(args[0])
        if is_resize and (has_no_values(args[0]) or not args[0].numel()):
            layout = self._plan(func, args, kwargs, traits).results.layout
            is_large = not self._transfers.known.is_result_on_cpu(layout, _UNINITIALISED, [])
            if is_large and not args[0].untyped_storage().nbytes():
                forget_values(args[0].untyped_storage())
            if has_no_values(args[0]):
                self._make_room(args[0], layout)
                return func(*args, **kwargs)
        return super()._metadata(func, args, kwargs, traits)

    def _make_room(self, tensor: Tensor, layout: Layout) -> None:
        storage = tensor.untyped_storage()
        needed = layout.nbytes + int(tensor.storage_offset()) * tensor.itemsize
        if needed > storage.nbytes():
            with modes_off():
                resize(storage, needed)
                if self._memory.on_device(storage):
                    self._transfers.follow_resize(storage)
                elif self._memory.is_pinned(storage):
                    self._memory.pin(tensor)

    def _make_on_device(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        if traits.row.is_uninitialised:
            result = self._without_running(func, args, kwargs, traits, on_device=True)
            Placement(self._memory, (), self._new_among(result, traits))
            return result
        return self._make_and_queue(func, args, kwargs, traits, [])

    def _on_host(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        tensors = tensors_in([args, *kwargs.values()])
        is_meta = str(kwargs.get("device")) == "meta" or any(it.is_meta for it in tensors)
        is_unknown = any(map(has_no_values, tensors))
        if is_meta or (not is_unknown and traits.row.is_a_question):
            return func(*args, **kwargs)
        if traits.is_factory or not is_unknown:
            layouts = self._layouts_on_host(func, args, kwargs, traits, tensors)
            known = self._transfers.known
            if all(known.is_result_on_cpu(layout, traits, tensors) for layout in layouts) and not (
                is_unknown and any(_is_large_float(layout) for layout in layouts)
            ):
                for tensor in tensors_in(traits.written_arguments(args, kwargs)):
                    self._memory.before_write(tensor)
                result = func(*args, **kwargs)
                if any(layout.nbytes > SMALL for layout in layouts):
                    known.count(tensors_in(result))
                return result
        if traits.row.is_a_question:
            return self._read(func, args, kwargs)
        return self._unknown(func, args, kwargs, traits, tensors, on_device=False)

    def _layouts_on_host(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, tensors: list[Tensor]
    ) -> list[Layout]:
        """Of the results that may be too large to compute."""
        is_resized = traits.may_resize and _has_empty_out(kwargs)
        if traits.written and not is_resized and not traits.is_random:
            return []
        if traits.waits or not all(tensor.layout is torch.strided for tensor in tensors):
            return []
        try:
            return layouts_in(self._plan(func, args, kwargs, traits).results)
        except (NotSimulatedError, RuntimeError, IndexError, ValueError, TypeError):
            return []  # the real kernel can do it, or gives the real error

    def _known(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, given: list[Tensor]
    ) -> Any:
        """Really runs an operator of the GPU, if its results are known. Or gives NotImplemented."""
        if func in _FILLING and not any(map(has_no_values, given[1:])):
            with modes_off():
                self._transfers.before_filling(args[0])
        is_unknown = any(map(has_no_values, given)) or any(map(is_weight, given))
        if traits.is_foreign or (is_unknown and not traits.is_factory):
            return NotImplemented
        known = self._transfers.known
        try:
            layouts = layouts_in(self._plan(func, args, kwargs, traits).results)
        except (NotSimulatedError, RuntimeError, IndexError):  # only values can give the shape
            if traits.is_factory:
                return NotImplemented
            layouts = []
        has_floats = any(is_float(layout.dtype) for layout in layouts)
        if (is_unknown and traits.is_like and has_floats) or not all(
            known.is_result_on_gpu(layout, traits) for layout in layouts
        ):
            return NotImplemented
        try:
            result = (traits.row.on_cpu or func)(*args, **kwargs)
        except NotImplementedError:  # the CPU has no such kernel, or none for this dtype
            return NotImplemented
        for tensor in tensors_in(result):
            self._follow_growth(tensor)
        new = self._new_among(result, traits)
        if has_floats and not traits.waits:
            lay_out(new, layouts)
        for tensor in new.values():
            if known.fits_on_gpu(tensor.dtype, tensor.untyped_storage().nbytes()):
                known.count([tensor])
            else:
                forget_values(tensor.untyped_storage())
        return result

    def _unknown(
        self,
        func: Any,
        args: Args,
        kwargs: Kwargs,
        traits: Traits,
        given: list[Tensor],
        *,
        on_device: bool,
    ) -> Any:
        routing = self._transfers.routing
        if routing.is_used and not traits.is_factory:
            with modes_off():
                if traits.row.masks:
                    routing.note_masks(traits.row.masks(by_name(func, args, kwargs)))
                if routing.reaches_result(func, traits, args, given) and self._fits_a_spread(
                    func, args, kwargs, traits
                ):
                    return routing.run(func, traits, args, kwargs)
        if func in HISTOGRAMS:
            with modes_off():
                if (counts := routing.count_evenly(func, args, kwargs)) is not None:
                    return counts
        result = self._without_running(func, args, kwargs, traits, on_device=on_device)
        if func in stand_ins.CHOOSING:
            with modes_off():
                routing.choose(func, args, kwargs, result)
        return result

    def _fits_a_spread(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> bool:
        try:
            layouts = layouts_in(self._plan(func, args, kwargs, traits).results)
        except NotSimulatedError:  # only values can give the shape
            return True
        return all(layout.nbytes <= LARGEST_SPREAD for layout in layouts)

    def _upload_if_filled(self, tensor: Tensor) -> None:
        """There is nothing to upload."""

    def _check_on_cpu(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        """`one_hot` checks its smallest and largest index, and 0 passes both checks."""
        is_checked = func is ITEM and has_no_values(args[0])
        return 0 if is_checked else self._read(func, args, kwargs)

    def _wait_and_run(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, operands: Operands
    ) -> Any:
        result = self._launch(func, args, kwargs, traits, operands)
        self._transfers.finish_stream(why_it_waits(func, traits, operands))
        return result

    def _read(self, func: Any, args: Args, kwargs: Kwargs) -> Any:
        """For an operator that answers with a number, such as `item` or `equal`."""
        unknown = [it for it in tensors_in(args) if has_no_values(it)]
        if not unknown:
            return func(*args, **kwargs)
        with modes_off():
            self._transfers.note_a_read(unknown[0] if func is ITEM else None)
            if func is ITEM and (spread := spread_of(args[0])):
                return func(spread.seen_as(args[0]))
        if func is _IS_LEFT_ALIGNED:
            return False
        if func is _EQUAL and args[0].shape != args[1].shape:
            return False
        with modes_off():
            return func(*map_tensors(as_scalar, args), **kwargs)

    def _launch(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, operands: Operands
    ) -> Any:
        if traits.row.is_a_question:
            placement = Placement(self._memory, self._steps(func, args, kwargs, traits), {})
            self._queue(traits, operands.touches + placement.touches, ())
            return self._read(func, args, kwargs)
        if func is _PACK:
            return self._pack(traits, operands, *args)
        return self._make_and_queue(func, args, kwargs, traits, operands.touches)

    def _make_and_queue(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, touches: list[Touch]
    ) -> Any:
        given = tensors_in([args, *kwargs.values()])
        result = self._known(func, args, kwargs, traits, given)
        if result is NotImplemented:
            result = self._unknown(func, args, kwargs, traits, given, on_device=True)
        new = self._new_among(result, traits)
        placement = Placement(self._memory, self._steps(func, args, kwargs, traits), new)
        if traits.may_resize:
            touches = Operands(self._memory, traits, args, kwargs).touches
        self._queue(traits, touches + placement.touches, list(new.values()))
        return result

    def _pack(
        self, traits: Traits, operands: Operands, x: Tensor, lengths: Tensor, batch_first: bool
    ) -> tuple[Tensor, Tensor]:
        """The lengths are on the CPU, so they usually have values. If not, none is shortened."""
        with modes_off():
            if has_no_values(lengths):
                self._machine.note(_BOUNDED.format("pack_padded_sequence"), Guess.LARGEST_SIZE)
                lengths = torch.full(lengths.shape, x.shape[int(batch_first)])
            rows, batch_sizes = _PACK(torch.empty(x.shape[:2]), lengths, batch_first)
            shape = (len(rows), *x.shape[2:])
            data = hollow(Layout.of(x.new_empty(shape, device="meta")), 1)
            self._memory.put_on_device(data)
        self._queue(traits, operands.touches, data)
        return data, batch_sizes

    def _queue(self, traits: Traits, touches: list[Touch], made: Any) -> None:
        for tensor in tensors_in(made):
            if (buffer := self._memory.find(tensor)) is not None:
                touches += buffer.touch(tensor, True)
        self._machine.launch("kernel", traits.name, touches, None)

    def _without_running(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, *, on_device: bool
    ) -> Any:
        if is_bounded(func, traits, args, kwargs):
            what = "x[mask]" if func is _INDEX else traits.name
            self._machine.note(_BOUNDED.format(what), Guess.LARGEST_SIZE)
        if on_device and traits.is_foreign and not traits.row.kernel:
            self._machine.note(Assumption(_UNKNOWN.format(func.name())))
        plan = self._plan(func, args, kwargs, traits)
        made = partial(self._made, func, args, kwargs, traits, on_device=on_device)
        with modes_off():
            result = map_results(made, plan.results)
            if traits.written:
                self._follow_writes(func, args, kwargs, traits)
        return result

    def _made(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, result: Any, *, on_device: bool
    ) -> Any:
        """Not a closure: a traceback would keep its tensors alive, even after `clear_frames`."""
        if isinstance(result, Argument):
            tensor = tensors_in([args, *kwargs.values()])[result.position]
            return tensor if tensor.shape == result.layout.shape else self._reshaped(tensor, result)
        if isinstance(result, Layout):
            if on_device:
                self._memory.require_room_for(result.nbytes)
                self._transfers.routing.note_result(result)
            return hollow(result, stand_ins.of_result(func, traits, args, kwargs, result.dtype))
        return result

    def _reshaped(self, out: Tensor, result: Argument) -> Tensor:
        if has_no_values(out):
            self._make_room(out, result.layout)
            return out.as_strided_(result.layout.shape, result.layout.strides)
        storage = hollow(result.layout, stand_in_of(out)).untyped_storage()
        return out.set_(storage, 0, result.layout.shape, result.layout.strides)

    def _follow_writes(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> None:
        for tensor in traits.written_arguments(args, kwargs):
            if not isinstance(tensor, Tensor):  # a list, as for an optimizer's step
                for part in tensors_in(tensor):
                    forget_values(part.untyped_storage())
                continue
            if func in _WRITING_A_PART:
                forget_a_part(tensor)
                continue
            # `generate` writes one token at a time, into a buffer that is full of padding.
            is_a_token = func is _COPY and not is_float(tensor.dtype) and has_no_values(args[1])
            stand_in = stand_ins.of_result(func, traits, args, kwargs, tensor.dtype)
            set_stand_in(tensor, stand_in, for_all=is_a_token)


def _has_empty_out(kwargs: Kwargs) -> bool:
    return any(not it.numel() for it in tensors_in(list(kwargs.values())))


def _is_large_float(layout: Layout) -> bool:
    return is_float(layout.dtype) and layout.nbytes > SMALL
