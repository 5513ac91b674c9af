"""What a guarded process may still do."""

import os
import stat
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from stridewise._text.frames import frames_from

_SHARED_MEMORY = ("/dev/shm/pym-", "/dev/shm/torch_", "/dev/shm/psm_", "/dev/shm/sem.")
_DOWNLOADERS = ("huggingface_hub.file_download", "huggingface_hub._snapshot_download", "torch.hub")


class Attempt(NamedTuple):
    verb: Literal["change", "read", "start", "connect to"]
    target: str

    def __str__(self) -> str:
        return f"{self.verb} {self.target}"


class GuardError(PermissionError, NotImplementedError):
    """An OSError, so that a library which tries an optional program carries on without it."""


@dataclass
class Rules:
    folders: tuple[str, ...]  # in which anything may change; real paths
    port: int | None = None  # the only one to connect to, on this computer; None for no limit
    # Real paths that may not be read, and paths inside those that may. The deepest one decides.
    hidden: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    applies: Callable[[], bool] = lambda: True  # to the calling thread
    on_refusal: Callable[[Attempt], None] = lambda _: None

    @property
    def limits(self) -> tuple[Any, ...]:
        """The arguments that give another process the same rules."""
        return self.folders, self.port, self.hidden, self.readable

    def is_hidden(self, path: Path) -> bool:
        for folder in map(str, (path, *path.parents)):
            if folder in self.readable or folder in self.folders:
                return False
            if folder in self.hidden:
                return True
        return False

    def may_read(self, name: str) -> bool:
        if not self.hidden or not self.applies():
            return True
        path = Path(os.path.realpath(name))
        is_there = self.is_hidden(path) and path.is_file()
        return not is_there or self.refuse(Attempt("read", str(path)))

    def may_change(self, name: str, *, follows_link: bool = True) -> bool:
        """Deleting or renaming a link changes the link. Writing to it changes its target."""
        if not self.applies():
            return True
        path = Path(name)
        is_entry = not follows_link and path.name not in ("", "..")
        path = path.parent.resolve() / path.name if is_entry else Path(os.path.realpath(path))
        if (
            any(map(path.is_relative_to, self.folders))
            or (follows_link and _is_no_file(name))
            or str(path).startswith(_SHARED_MEMORY)
            or (not self.hidden and _is_a_download(path))
        ):
            return True
        return self.refuse(Attempt("change", str(path)))

    def may_start(self, program: str) -> bool:
        """Nothing would guard it."""
        return not self.applies() or self.refuse(Attempt("start", program))

    def may_connect(self, address: object) -> bool:
        if self.port is None or not self.applies() or address == ("127.0.0.1", self.port):
            return True
        if isinstance(address, tuple):
            return self.refuse(Attempt("connect to", f"{address[0]}:{address[1]}"))
        name = os.fsdecode(address) if isinstance(address, str | bytes) else str(address)
        is_ours = name[:1] == "\0" or any(map(Path(name).resolve().is_relative_to, self.folders))
        return is_ours or self.refuse(Attempt("connect to", name))

    def refuse(self, attempt: Attempt) -> Literal[False]:
        self.on_refusal(attempt)
        return False


def _is_no_file(name: str) -> bool:
    """A terminal, a pipe, /dev/null, or wherever the output goes already."""
    try:
        found = Path(name).stat()
        is_output = any(os.path.samestat(found, os.fstat(stream)) for stream in (1, 2))
    except OSError:
        return False
    return is_output or stat.S_ISCHR(found.st_mode) or stat.S_ISFIFO(found.st_mode)


def _is_a_download(path: Path) -> bool:
    """Whether torch or the Hub's client is filling its own cache, as it would in a real run."""
    running = {it.f_globals.get("__name__") for it in frames_from(sys._getframe())}
    if running.isdisjoint(_DOWNLOADERS):
        return False
    caches = []
    if hub := sys.modules.get("huggingface_hub.constants"):
        caches += [hub.HF_HUB_CACHE, hub.HF_XET_CACHE]
    if hub := sys.modules.get("torch.hub"):
        caches.append(hub.get_dir())
    roots = [Path(it).resolve() for it in caches]
    return any(
        path.is_relative_to(root) or (root.is_relative_to(path) and not path.exists())
        for root in roots
    )


# The hooks ask these. A library may keep hold of a hook, which does nothing once this is empty.
in_force: list[Rules] = []


def may_change(name: str, *, follows_link: bool = True) -> bool:
    return all(rules.may_change(name, follows_link=follows_link) for rules in in_force)


def may_read(name: Callable[[], str | None]) -> bool:
    """The name is only worked out if it matters, because reading is common."""
    strict = [rules for rules in in_force if rules.hidden]
    return not strict or (path := name()) is None or all(rules.may_read(path) for rules in strict)


def may_start(program: str) -> bool:
    return all(rules.may_start(program) for rules in in_force)


def may_connect(address: object) -> bool:
    return all(rules.may_connect(address) for rules in in_force)
