"""What earlier dry runs downloaded. Their own files are thrown away, so the gate keeps a copy."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

_VERSION_HEADERS = ("etag", "last-modified")
_SECONDS_ON_TRUST = 24 * 3600  # if the server does not say whether the file has changed
_PIECE = 2**20


class Kept(NamedTuple):
    headers: dict[str, str]  # with names in lower case
    path: Path
    age: float

    def is_current(self, now: Mapping[str, str]) -> bool:
        """`now` is the server's answer to a HEAD request, or empty if it gave none."""
        shared = [it for it in (*_VERSION_HEADERS, "content-length") if it in now]
        if any(self.headers.get(it, now[it]) != now[it] for it in shared):
            return False
        is_confirmed = any(it in now and it in self.headers for it in _VERSION_HEADERS)
        return is_confirmed or self.age < _SECONDS_ON_TRUST

    def pieces(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.readline()
            while piece := file.read(_PIECE):
                yield piece


class Downloads:
    """Each file is one line of headers, and then the body."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha256(key.encode()).hexdigest()

    def find(self, key: str) -> Kept | None:
        with suppress(OSError, ValueError), (path := self._path(key)).open("rb") as file:
            return Kept(json.loads(file.readline()), path, time.time() - path.stat().st_mtime)
        return None

    def keeping(self, key: str, headers: dict[str, str], body: Iterable[bytes]) -> Iterator[bytes]:
        """Passes the body on, and keeps it if all of it arrives."""
        has_version = any(it in headers for it in _VERSION_HEADERS)
        if "json" in headers.get("content-type", "") and not has_version:  # an answer, not a file
            yield from body
            return
        with NamedTemporaryFile(dir=self._folder, delete=False) as draft:
            try:
                draft.write(json.dumps(headers).encode() + b"\n")
                last = b""
                for piece in body:
                    draft.write(piece)
                    yield last
                    last = piece
                draft.close()
                Path(draft.name).replace(self._path(key))
                yield last  # only now, because the script may end as soon as it has the file
            finally:
                draft.close()
                Path(draft.name).unlink(missing_ok=True)
