"""The table in which ranks leave notes for each other. Torch has no `HashStore` on Windows."""

from typing import Any

import torch.distributed as dist

from stridewise.cuda.adapter.refusals import refusal


class _Store(dist.Store):  # type: ignore[name-defined,misc]
    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, bytes] = {}

    def set(self, key: str, value: bytes | str) -> None:
        self.values[key] = value.encode() if isinstance(value, str) else value

    def get(self, key: str) -> bytes:
        self.wait([key])
        return self.values[key]

    def add(self, key: str, amount: int) -> int:
        self.set(key, str(total := int(self.values.get(key, 0)) + amount))
        return total

    def check(self, keys: list[str]) -> bool:
        return all(key in self.values for key in keys)

    def wait(self, keys: list[str], *_: Any) -> None:
        if not self.check(keys):
            what = "waiting for a key that another rank would put into the store"
            raise refusal(what, "Send the value with a collective, such as broadcast_object_list.")


# C++ does not keep the Python half of a store alive, so there is one store, which is never freed.
_STORE = _Store()


def empty_store() -> Any:
    _STORE.values.clear()
    return _STORE
