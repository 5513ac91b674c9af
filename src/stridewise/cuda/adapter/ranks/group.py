"""A process group in Python. It checks its arguments as NCCL's does, and says what to compute."""

# Torch declares several overloads of each method, with other names for the arguments.
# mypy: disable-error-code="override,assignment"

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from stridewise._torch.distributed import awaited
from stridewise._torch.modes import modes_off, suggested_format
from stridewise.cuda.adapter.device import Device
from stridewise.cuda.adapter.other_ranks import Held, reduced
from stridewise.cuda.adapter.ranks.communicator import Collective, Communicator
from stridewise.cuda.adapter.ranks.work import Work
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.adapter.wrappers import is_wrapper
from stridewise.cuda.guesses import Assumption
from stridewise.profiling.watching import tensors_in

_STRIDED = (
    "At {}, {} got a tensor that is not contiguous. Torch does not check that here. NCCL ignores "
    "the strides and uses the bytes as they lie, so the values are wrong, with no error. Pass "
    "a contiguous tensor."
)
_POINT_TO_POINT = "send and recv, which pipeline stages use. Each stage needs other memory"
_ONE_STAGE = "To measure one stage, run it as a model of its own."


def _operation(options: Any) -> Any:
    """A method also takes the `ReduceOp` itself."""
    return getattr(options, "reduceOp", dist.ReduceOp.SUM if options is None else options)


def _root(options: Any) -> int:
    return int(getattr(options, "rootRank", options or 0))


class Group(dist.ProcessGroup):
    is_simulated = True

    def __init__(
        self, gpu: Device, ranks: tuple[int, ...], own: int, name: str, backends: dict[str, str]
    ) -> None:
        """`backends` has the name of one for each kind of device."""
        super().__init__(own, len(ranks))  # type: ignore[call-arg]
        self._gpu, self._name, self._backends = gpu, name, backends
        self._communicator = Communicator(
            gpu, ranks, own, uses_nccl=backends.get("cuda") != "gloo", takes_cpu="cpu" in backends
        )

    @property
    def group_name(self) -> Any:
        return self._name

    group_desc = group_name

    @property
    def _device_types(self) -> list[torch.device]:
        return list(map(torch.device, self._backends))

    def name(self) -> str:
        return self._backends.get("cuda") or self._backends["cpu"]

    _get_backend_name = getBackendName = name

    def _get_backend(self, device: torch.device) -> Any:
        return SimpleNamespace(supports_coalescing=False, supports_splitting=False, name=self.name)

    # Arguments

    def _is_nccls(self, tensor: Tensor) -> bool:
        return self._communicator.uses_nccl and self._gpu.memory.on_device(tensor)

    def _plain(self, tensors: Any) -> list[Tensor]:
        plain = list(map(awaited, tensors_in(tensors)))
        for wrapper in filter(is_wrapper, plain):
            raise refusal(f"a collective on a {type(wrapper).__name__}", "Pass the tensor in it.")
        return plain

    def _bytes(self, tensors: Any, unchecked_by: str = "") -> list[Tensor]:
        """The tensors as NCCL sees them. Some collectives do not check that they are dense."""
        seen = []
        for tensor in self._plain(tensors):
            with modes_off():
                if self._is_nccls(tensor) and not tensor.is_contiguous():
                    if not tensor.is_contiguous(memory_format=suggested_format(tensor)):
                        if not unchecked_by:
                            raise ValueError("Tensors must be contiguous")
                        place = self._gpu.own_line().place
                        self._gpu.note(Assumption(_STRIDED.format(place, unchecked_by)))
                    tensor = tensor.as_strided((tensor.numel(),), (1,))
            seen.append(tensor)
        return seen

    def _reduction(self, options: Any, tensor: Tensor) -> Any:
        operation = _operation(options)
        name = getattr(operation, "op", operation).name
        if self._is_nccls(tensor) and name in ("BAND", "BOR", "BXOR"):
            raise ValueError(f"Cannot use ReduceOp.{name} with NCCL")
        if name == "AVG" and tensor.dtype is torch.bool:
            raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
        return operation

    def _one_for_each_rank(self, tensors: list[Tensor], name: str) -> list[Tensor]:
        if len(tensors) != self.size():
            raise ValueError(f"{name} needs a list of {self.size()} tensors, not of {len(tensors)}")
        return tensors

    def _joined(self, tensors: list[Tensor]) -> list[Tensor]:
        """NCCL needs one buffer, so torch makes one for a list of tensors that have one size."""
        first = tensors[0]
        is_joined = self._is_nccls(first) and all(each.shape == first.shape for each in tensors)
        return [first.new_empty(len(tensors) * first.numel())] if is_joined else []

    def _run(
        self,
        name: str,
        given: list[Tensor],
        outputs: list[Tensor],
        compute: Callable[[Held], Sequence[Tensor]],
        options: Any,
        **more: Any,
    ) -> Work:
        is_async = getattr(options, "asyncOp", True)
        return self._communicator.run(Collective(name, given, outputs, compute, is_async, **more))

    # The collectives

    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        return self._reduce("all_reduce", tensors, opts, gets_the_result=True)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Any, opts: Any = None) -> Work:
        return self._reduce("reduce", tensors, opts, gets_the_result=_root(opts) == self.rank())

    def _reduce(self, name: str, tensors: Any, opts: Any, *, gets_the_result: bool) -> Work:
        given = self._bytes(tensors)
        operation, outputs = self._reduction(opts, given[0]), given if gets_the_result else []

        def compute(held: Held) -> list[Tensor]:
            return [reduced(held.rows(index, out), operation) for index, out in enumerate(outputs)]

        return self._run(name, given, outputs, compute, opts)

    def broadcast(self, tensors: Any, opts: Any = None) -> Work:
        given, root = self._bytes(tensors), _root(opts)
        outputs = [] if root == self.rank() else given

        def compute(held: Held) -> list[Tensor]:
            return [held.from_root(root, index, out) for index, out in enumerate(outputs)]

        return self._run("broadcast", given, outputs, compute, opts, is_from_another=bool(outputs))

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        [output], [input] = self._bytes(output), self._bytes(input)
        if output.dtype != input.dtype:
            raise TypeError("output tensor must have the same type as input tensor")
        if output.numel() != input.numel() * self.size():
            raise ValueError(
                "output tensor size must be equal to world_size times input tensor size"
            )
        return self._run(
            "all_gather", [input], [output], lambda held: [held.rows(0, input).reshape(-1)], opts
        )

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        parts = self._one_for_each_rank(self._plain(outputs), "all_gather")
        given = self._bytes(inputs)
        compute = _from_each_rank(0, parts)
        return self._run("all_gather", given, parts, compute, opts, temporaries=self._joined(parts))

    def gather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        parts = self._bytes(outputs, unchecked_by="gather")
        if _root(opts) == self.rank():
            self._one_for_each_rank(parts, "gather")
        return self._run("gather", self._bytes(inputs), parts, _from_each_rank(0, parts), opts)

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        [output], root = self._bytes(outputs, unchecked_by="scatter"), _root(opts)
        is_root = root == self.rank()
        given = self._bytes(inputs, unchecked_by="scatter") if is_root else [output] * self.size()

        def compute(held: Held) -> list[Tensor]:
            return [held.from_root(root, self.rank(), output)]

        self._one_for_each_rank(given, "scatter")
        return self._run("scatter", given, [output], compute, opts, is_from_another=not is_root)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        output, input = self._bytes([output, input], unchecked_by="reduce_scatter")
        if output.dtype != input.dtype:
            raise TypeError("input tensor must be the same type as the output tensor.")
        if input.numel() != output.numel() * self.size():
            raise ValueError("input tensor must be the same size as output size times world size")
        operation = self._reduction(opts, input)

        def compute(held: Held) -> list[Tensor]:
            ours = held.rows(0, input).narrow(1, self.rank() * output.numel(), output.numel())
            return [reduced(ours, operation)]

        return self._run("reduce_scatter", [input], [output], compute, opts)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        [output] = self._bytes(outputs)
        given = self._one_for_each_rank(self._plain(inputs), "reduce_scatter")
        operation = self._reduction(opts, output)

        def compute(held: Held) -> list[Tensor]:
            return [reduced(held.rows(self.rank(), output), operation)]

        joined = self._joined(given)
        return self._run("reduce_scatter", given, [output], compute, opts, temporaries=joined)

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        parts = self._one_for_each_rank(self._bytes(outputs), "all_to_all")
        given = self._one_for_each_rank(self._bytes(inputs), "all_to_all")
        return self._run("all_to_all", given, parts, _from_each_rank(self.rank(), parts), opts)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, receives: list[int], sends: list[int], opts: Any = None
    ) -> Work:
        (parts, whole), (given, _) = self._split(output, receives), self._split(input, sends)
        from_each = _from_each_rank(self.rank(), parts)
        return self._run(
            "all_to_all", given, whole, lambda held: [torch.cat(from_each(held))], opts
        )

    def _split(self, tensor: Tensor, rows: list[int]) -> tuple[list[Tensor], list[Tensor]]:
        whole = self._bytes(tensor)
        if not rows and len(tensor) % self.size():
            raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
        rows = rows or [len(tensor) // self.size()] * self.size()
        if len(rows) != self.size() or sum(rows) != len(tensor):
            raise RuntimeError("Split sizes doesn't match total dim 0 size")
        with modes_off():
            return list(whole[0].view(tensor.shape).split(rows)), whole

    def barrier(self, opts: Any = None) -> Work:
        on_gpu = "cpu" not in self._backends
        token = [torch.zeros(1, device="cuda:0" if on_gpu else "cpu")]
        work = self._run("barrier", token, [], lambda _: [], opts)
        work.is_a_barrier = True
        return work

    def monitored_barrier(self, *_: Any, **__: Any) -> None:
        self.barrier().wait()

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        return _each(self.all_gather_single, outputs, inputs, opts)

    def reduce_scatter_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        return _each(self.reduce_scatter_single, outputs, inputs, opts)

    def _point_to_point(self, *_: Any, **__: Any) -> Any:
        raise refusal(_POINT_TO_POINT, _ONE_STAGE)

    def _unusual(self, *_: Any, **__: Any) -> Any:
        raise refusal("this way to join or split collectives", "Call them one by one.")

    send = recv = recv_anysource = _point_to_point
    allgather_coalesced = gather_single = split_group = _unusual
    _start_coalescing = _end_coalescing = _unusual
    # The names that torch 2.11 calls.
    _allgather_base, _reduce_scatter_base = all_gather_single, reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single


def _from_each_rank(index: int, parts: list[Tensor]) -> Callable[[Held], list[Tensor]]:
    return lambda held: [held.of(place, index, part) for place, part in enumerate(parts)]


def _each(run: Callable[..., Work], outputs: Any, inputs: Any, opts: Any) -> Work:
    """They share one stream, so a wait for the last is a wait for all."""
    works = [run(output, source, opts) for output, source in zip(outputs, inputs, strict=True)]
    return works[-1]
