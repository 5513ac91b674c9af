"""The counters behind `torch.cuda.memory_stats()`."""

from collections import defaultdict
from typing import Any

_BY_POOL = (
    *("allocation", "segment", "active", "inactive_split"),
    *("allocated_bytes", "reserved_bytes", "active_bytes", "inactive_split_bytes"),
    "requested_bytes",
)
_OVERSIZE = ("oversize_allocations", "oversize_segments")
_COUNTS = (
    *("num_alloc_retries", "num_ooms", "num_oom_rejections", "num_sync_all_streams"),
    *("num_device_alloc", "num_device_free"),
)


class Gauge:
    __slots__ = ("allocated", "current", "peak", "start")

    def __init__(self) -> None:
        self.current = self.peak = self.allocated = self.start = 0

    @property
    def freed(self) -> int:
        return self.allocated + self.start - self.current

    def change(self, amount: int) -> None:
        now = self.current = self.current + amount
        if amount > 0:
            self.allocated += amount
            if now > self.peak:
                self.peak = now

    def as_dict(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("current", "peak", "allocated", "freed")}


class Tally:
    """One pool's blocks or segments of some kind: their number, and their bytes."""

    __slots__ = ("_bytes", "_number")

    def __init__(self, number: tuple[Gauge, ...], nbytes: tuple[Gauge, ...]) -> None:
        self._number, self._bytes = number, nbytes

    def add(self, nbytes: int) -> None:
        for gauge in self._number:
            now = gauge.current = gauge.current + 1
            gauge.allocated += 1
            if now > gauge.peak:
                gauge.peak = now
        for gauge in self._bytes:
            now = gauge.current = gauge.current + nbytes
            gauge.allocated += nbytes
            if now > gauge.peak:
                gauge.peak = now

    def remove(self, nbytes: int) -> None:
        for gauge in self._number:
            gauge.current -= 1
        for gauge in self._bytes:
            gauge.current -= nbytes

    def change(self, number: int, nbytes: int) -> None:
        """Each amount may have either sign. Only a rise adds to the total."""
        if number:
            for gauge in self._number:
                gauge.change(number)
        for gauge in self._bytes:
            gauge.change(nbytes)


class Tallies:
    def __init__(self, of_pool: dict[str, tuple[Gauge, ...]], whole: dict[str, Gauge]) -> None:
        self.allocated = Tally(of_pool["allocation"], of_pool["allocated_bytes"])
        self.active = Tally(of_pool["active"], of_pool["active_bytes"])
        self.requested = Tally((), of_pool["requested_bytes"])
        self.split = Tally(of_pool["inactive_split"], of_pool["inactive_split_bytes"])
        self.segments = Tally(of_pool["segment"], of_pool["reserved_bytes"])
        self.oversize_blocks, self.oversize_segments = (Tally((whole[it],), ()) for it in _OVERSIZE)


class Statistics:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(_COUNTS, 0)
        self.max_split_size = -1
        self.gauges: defaultdict[str, Gauge] = defaultdict(Gauge)  # over both pools
        # For each name: the whole, then the large pool's, then the small pool's.
        self._pools = {name: (self.gauges[name], Gauge(), Gauge()) for name in _BY_POOL}
        self.of_pool = [  # by `is_small`
            Tallies({name: (it[0], it[pool]) for name, it in self._pools.items()}, self.gauges)
            for pool in (1, 2)
        ]

    def _all(self) -> list[Gauge]:
        return [*self.gauges.values(), *(it for gauges in self._pools.values() for it in gauges)]

    def reset_peaks(self) -> None:
        for gauge in self._all():
            gauge.peak = gauge.current

    def reset_totals(self) -> None:
        self.counts = dict.fromkeys(_COUNTS, 0)
        for gauge in self._all():
            gauge.allocated, gauge.start = 0, gauge.current

    def as_dict(self) -> dict[str, Any]:
        pools = ("all", "large_pool", "small_pool")
        by_pool = {
            name: {pool: gauge.as_dict() for pool, gauge in zip(pools, gauges, strict=True)}
            for name, gauges in self._pools.items()
        }
        oversize = {name: self.gauges[name].as_dict() for name in _OVERSIZE}
        rest = {"max_split_size": self.max_split_size, "reserved_bytes_by_private_pools": {}}
        return {**self.counts, **rest, **by_pool, **oversize}
