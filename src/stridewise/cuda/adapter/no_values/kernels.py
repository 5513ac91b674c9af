"""Gives each operator's results their layouts and their blocks, and runs nothing."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import modes_off, operator_named, operators_named
from stridewise.cuda.adapter.hollow import (
    Layout,
    as_scalar,
    forget_values,
    has_no_values,
    hollow,
    keeps_values,
    resize,
    set_stand_in,
    stand_in_of,
)
from stridewise.cuda.adapter.kernels import ITEM, Kernels, why_it_waits
from stridewise.cuda.adapter.no_values import stand_ins
from stridewise.cuda.adapter.no_values.transfers import TransfersWithNoValues
from stridewise.cuda.adapter.operands import Operands
from stridewise.cuda.adapter.operators import Traits
from stridewise.cuda.adapter.placing import Placement
from stridewise.cuda.adapter.plans import Argument, is_bounded, layouts_in, map_results
from stridewise.cuda.adapter.refusals import NotSimulatedError
from stridewise.cuda.guesses import Assumption, Guess
from stridewise.cuda.machine import Touch
from stridewise.profiling.watching import Args, Kwargs, map_tensors, tensors_in
from stridewise.trace.settings import MIB

# On the host, small tensors are real. A sampler, a schedule and an optimizer's count need that.
_LARGEST_REAL, _LARGEST_REAL_INTEGERS = MIB, 64 * MIB
_BOUNDED = (
    "The size of the result of {} depends on values. It was given the largest size that is "
    "possible, so a GPU may need less memory."
)
_UNKNOWN = "The results of the operator {} are counted. Any temporaries inside it are not."
_IS_LEFT_ALIGNED = operator_named("_nested_tensor_from_mask_left_aligned")  # of TransformerEncoder
_EQUAL, _PACK = operator_named("equal"), operator_named("_pack_padded_sequence")
_INDEX = operator_named("index.Tensor")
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
            if _is_too_large(layout) and not args[0].untyped_storage().nbytes():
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
        if traits.is_factory or not any(map(has_no_values, tensors)):
            if is_meta or not self._is_large(func, args, kwargs, traits, tensors):
                for tensor in tensors_in(traits.written_arguments(args, kwargs)):
                    self._memory.before_write(tensor)
                return func(*args, **kwargs)
        elif is_meta:
            return func(*args, **kwargs)
        if traits.row.is_a_question:
            return self._read(func, args, kwargs)
        return self._without_running(func, args, kwargs, traits, on_device=False)

    def _is_large(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, tensors: list[Tensor]
    ) -> bool:
        if traits.written and not (traits.may_resize and _has_empty_out(kwargs)):
            return False
        if traits.waits or not all(it.layout is torch.strided for it in tensors):
            return False
        try:
            layouts = layouts_in(self._plan(func, args, kwargs, traits).results)
        except (NotSimulatedError, RuntimeError, IndexError, ValueError, TypeError):
            return False  # the real kernel can do it, or gives the real error
        return any(map(_is_too_large, layouts))

    def _gives_known_values(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> bool:
        """Token ids, masks and lengths decide shapes and branches, and are cheap to compute."""
        given = [] if traits.is_factory else tensors_in([args, *kwargs.values()])
        if traits.is_foreign or any(map(has_no_values, given)):
            return False
        try:
            layouts = layouts_in(self._plan(func, args, kwargs, traits).results)
        except (NotSimulatedError, RuntimeError, IndexError):  # only values can give the shape
            return bool(given)
        return all(keeps_values(it.dtype, it.nbytes) for it in layouts)

    def _really_run(self, func: Any, args: Args, kwargs: Kwargs) -> Any:
        result = func(*args, **kwargs)
        for tensor in tensors_in(result):
            self._follow_growth(tensor)
            if not keeps_values(tensor.dtype, tensor.untyped_storage().nbytes()):
                forget_values(tensor.untyped_storage())
        return result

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
        self._transfers.note_a_read(unknown[0] if func is ITEM else None)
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
        if self._gives_known_values(func, args, kwargs, traits):
            result = self._really_run(func, args, kwargs)
        else:
            result = self._without_running(func, args, kwargs, traits, on_device=True)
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
            forget_values(tensor.untyped_storage())
            if func not in _WRITING_A_PART:
                set_stand_in(tensor, stand_ins.of_result(func, traits, args, kwargs, tensor.dtype))


def _has_empty_out(kwargs: Kwargs) -> bool:
    return any(not it.numel() for it in tensors_in(list(kwargs.values())))


def _is_too_large(layout: Layout) -> bool:
    is_integer = not (layout.dtype.is_floating_point or layout.dtype.is_complex)
    return layout.nbytes > (_LARGEST_REAL_INTEGERS if is_integer else _LARGEST_REAL)
