"""Where the steps of a loop end, and what grows from one to the next."""

from collections import defaultdict
from enum import IntEnum

from stridewise.memory.holders import holders_of_storages, running_calls
from stridewise.profiling.inventory import Entry, Inventory
from stridewise.profiling.kv_cache import is_in_cache_code
from stridewise.profiling.result import Row, row
from stridewise.trace.growth import Growth, Holders
from stridewise.trace.ids import DeviceId
from stridewise.trace.usage import Item, Kind, Site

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
        self._older_calls = running_calls() if finds_growth else set()
        self._growth: Growth[Place] = Growth()
        self._holders: dict[Place, Holders] = {}
        self._oldest: dict[tuple[Place, str], Item] = {}  # by holder

    def end(self, clock: Clock) -> None:
        if clock < self.clock:
            return
        if clock > self.clock:
            self.clock, self._growth, self._holders = clock, Growth(), {}
        self.done = tuple(done + (it == clock) for it, done in enumerate(self.done))
        if self._finds_growth:
            self._inventory.catch_up()
            usages = self._inventory.usages.items()
            self._growth.end_step(
                {(device, site): n for device, it in usages for site, n in it.by_site.items()},
                self._inventory.padding,
            )
            due = self._growth.risen() - self._holders.keys()
            self._holders.update({place: Holders() for place in due})
            for place in self._growth.bytes_per_step():
                if self._holders[place].is_due(self._growth.steps):
                    due.add(place)
            if due:
                self._explain(due)

    def _explain(self, places: set[Place]) -> None:
        """Now, because the variables of a function are gone when the profile ends."""
        entries = {
            key: entry
            for key, entry in dict(self._inventory.entries).items()
            if (entry.device, entry.item.site) in places
        }
        paths = holders_of_storages(set(entries), self._older_calls)
        found: dict[Place, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for key, entry in entries.items():
            found[entry.device, entry.item.site][paths.get(key, "")].append(entry)
        for place, by_path in found.items():
            held = {
                path: (sum(entry.storage_bytes for entry in each), len(each))
                for path, each in by_path.items()
            }
            for path, holder in self._holders[place].note(held, self._growth.steps).items():
                oldest = min(by_path[path], key=lambda entry: entry.item.born).item
                self._oldest[place, holder] = oldest

    def growth(self, main_device: DeviceId) -> list[Row]:
        rows = []
        for place, nbytes in self._growth.bytes_per_step().items():
            (device, site), unknown = place, Item(0, Kind.OTHER, Site())
            for holder, share in self._holders[place].shares_of(nbytes).items():
                oldest = self._oldest.get((place, holder), unknown)
                rows.append(
                    row(
                        site,
                        share,
                        oldest.if_kept or oldest.kind,
                        holder=holder,
                        device=None if device == main_device else device,
                        is_kv_cache=oldest.is_kv_cache or is_in_cache_code(site),
                    )
                )
        return rows
