"""Where the steps of a loop end, and what grows from one to the next."""

from collections import Counter
from enum import IntEnum

from stridewise.memory.holders import holders_of_storages
from stridewise.profiling.inventory import Inventory
from stridewise.profiling.result import Row, row
from stridewise.trace.growth import Growth
from stridewise.trace.ids import DeviceId
from stridewise.trace.usage import Kind, Site

Place = tuple[DeviceId, Site]


class Clock(IntEnum):
    """What can mark the end of a step. The last of these that the program uses is believed."""

    MODEL = 0
    OPTIMIZER = 1
    USER = 2


class Steps:
    def __init__(self, inventory: Inventory, *, finds_growth: bool) -> None:
        self.clock, self.done = Clock.MODEL, (0,) * len(Clock)
        self._inventory, self._finds_growth = inventory, finds_growth
        self._growth: Growth[Place] = Growth()
        self._explained: dict[Place, tuple[Kind, str]] = {}

    def end(self, clock: Clock) -> None:
        if clock < self.clock:
            return
        if clock > self.clock:
            self.clock, self._growth, self._explained = clock, Growth(), {}
        self.done = tuple(done + (it == clock) for it, done in enumerate(self.done))
        if self._finds_growth:
            self._inventory.catch_up()
            usages = self._inventory.usages.items()
            self._growth.end_step(
                {(device, site): n for device, it in usages for site, n in it.by_site.items()}
            )
            if new := self._growth.bytes_per_step().keys() - self._explained.keys():
                self._explain(new)

    def _explain(self, places: set[Place]) -> None:
        """Now, because the variables of a function are gone when the profile ends."""
        oldest: dict[Place, int] = {}
        entries = dict(self._inventory.entries)
        for key, entry in sorted(entries.items(), key=lambda it: it[1].item.born):
            if (place := (entry.device, entry.item.site)) in places:
                oldest.setdefault(place, key)
        paths = holders_of_storages(set(oldest.values()))
        for place, key in oldest.items():
            item = entries[key].item
            self._explained[place] = (item.if_kept or item.kind, paths.get(key, ""))

    def growth(self, main_device: DeviceId) -> list[Row]:
        sizes: Counter[tuple[DeviceId, Site, Kind, str]] = Counter()
        for place, nbytes in self._growth.bytes_per_step().items():
            sizes[*place, *self._explained.get(place, (Kind.OTHER, ""))] += nbytes
        return [
            row(site, n, kind, holder=holder, device=None if on == main_device else on)
            for (on, site, kind, holder), n in sizes.items()
        ]
