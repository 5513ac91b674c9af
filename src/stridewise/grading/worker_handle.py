"""The parent's handle on one worker: its pipes, its scratch folder, and what it is using.

Nothing that grading needs is a file, so it works on a full disk.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Lock, Thread
from typing import Any, cast

import psutil

from stridewise.course.catalogue import Course
from stridewise.grading import confining
from stridewise.trace.settings import ALL_VARIABLES

END_OF_OUTPUT = b"\0end of this answer's output\0"
_SECONDS_FOR_LAST_WORDS = 1
_MOST_OUTPUT_KEPT = 20_000


class _Output:
    """What the worker prints. Only the start is kept, and the rest is counted."""

    def __init__(self, pipe: BufferedReader) -> None:
        self.nbytes = 0
        self._start = b""
        self._lock, self._has_ended = Lock(), Event()
        Thread(target=self._collect, args=(pipe,), daemon=True).start()

    def _collect(self, pipe: BufferedReader) -> None:
        tail = b""
        with pipe:
            while more := pipe.read1(65536):
                with self._lock:
                    self._start += more[: _MOST_OUTPUT_KEPT - len(self._start)]
                    self.nbytes += len(more)
                    if END_OF_OUTPUT in tail + more:
                        self._start = self._start.partition(END_OF_OUTPUT)[0]
                        self.nbytes -= len(END_OF_OUTPUT)
                        self._has_ended.set()
                tail = b"" if self._has_ended.is_set() else (tail + more)[-len(END_OF_OUTPUT) :]
        self._has_ended.set()

    def take(self, most: int) -> str:
        self._has_ended.wait(_SECONDS_FOR_LAST_WORDS)  # the reply can overtake the output
        with self._lock:
            shown, hidden = self._start[:most], max(self.nbytes - most, 0)
            self._start, self.nbytes = b"", 0
            self._has_ended.clear()
        text = shown.decode(errors="replace").replace("\r\n", "\n")
        return f"{text}\n... and {hidden:,} more bytes" if hidden else text


class WorkerProcess:
    def __init__(self, course: Course, hidden: list[Path] | None) -> None:
        """With `hidden`, the worker is confined, and those paths are hidden wherever they are."""
        environment, packs, confinement = dict(os.environ), course.packs, None
        self._temporary: Path | None = None
        if hidden is not None:
            self._temporary = Path(tempfile.mkdtemp(prefix="stridewise-"))
            environment = confining.environment_for_a_student(self._temporary)
            packs = confining.copies_of(packs, self._temporary)
            confinement = {"temporary": str(self._temporary), "hidden": list(map(str, hidden))}
        # No exercise needs a real GPU, and any optimizer would open a context on it.
        environment["CUDA_VISIBLE_DEVICES"] = "-1"
        for name in ALL_VARIABLES:  # a verdict must not depend on the settings of a learner's work
            environment.pop(name, None)
        environment["PYTHONIOENCODING"] = "utf-8:backslashreplace"
        if environment.get("PYTHONBREAKPOINT") != "0":  # no other debugger has a terminal there
            environment.pop("PYTHONBREAKPOINT", None)
        # Its current folder, so that a stray file lands in no workspace.
        self._scratch: Path | None = None
        try:
            self._scratch = Path(tempfile.mkdtemp(prefix="stridewise-"))
        except OSError:  # then torch cannot make its own cache folder either
            environment.setdefault("TORCHINDUCTOR_CACHE_DIR", str(course.root))
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self._dump: list[str] = []
        self.is_warm = False
        program = [sys.executable, "-P", "-u", "-m", "stridewise.grading.worker_main"]
        self._process = subprocess.Popen(
            [*program, str(course.root), str(self._scratch or "."), *map(str, packs)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
        )
        self._status = psutil.Process(self._process.pid)
        # Only a thread can wait on a pipe with a time-out on every system.
        self.output = _Output(cast(BufferedReader, self._process.stderr))
        self._listener = Thread(target=self._collect_replies, daemon=True)
        self._listener.start()
        self.send({"confinement": confinement})

    def _collect_replies(self) -> None:
        """A line that is not a reply is part of the report of a crash."""
        assert self._process.stdout
        with self._process.stdout as pipe:
            for line in pipe:
                try:
                    self._replies.put(dict(json.loads(line)))
                except (ValueError, TypeError):
                    self._dump.append(line.decode(errors="replace"))

    def send(self, request: dict[str, Any]) -> None:
        assert self._process.stdin
        with suppress(OSError):  # a dead worker shows as a missing reply
            self._process.stdin.write(f"{json.dumps(request)}\n".encode())
            self._process.stdin.flush()

    def receive(self, seconds: float) -> dict[str, Any]:
        """The next message, or an empty one if none comes in time."""
        with suppress(Empty):
            return dict(self._replies.get(timeout=seconds))
        return {}

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [self._status, *self._status.children(recursive=True)]
        return []

    def resident_bytes(self) -> int:
        # On Windows, a virtual environment's python.exe only launches the real one.
        with suppress(psutil.Error):
            processes = self._family() if os.name == "nt" else [self._status]
            return sum(process.memory_info().rss for process in processes)
        return 0

    def written_bytes(self) -> int:
        """Prints that have not been taken, and the files in its current folder."""
        total = self.output.nbytes
        with suppress(OSError):
            files = self._scratch.rglob("*") if self._scratch else ()
            total += sum(path.lstat().st_size for path in files)
        return total

    def clear_scratch(self) -> None:
        for path in self._scratch.glob("*") if self._scratch else ():
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()

    def last_words(self) -> str:
        """End it, and return its report of why it died or where it was."""
        assert self._process.stdin
        family = self._family()
        with suppress(OSError, subprocess.TimeoutExpired):
            self._process.stdin.close()
            self._process.wait(_SECONDS_FOR_LAST_WORDS)
        _kill(family)
        self._listener.join(_SECONDS_FOR_LAST_WORDS)
        return "".join(self._dump)

    def stop(self) -> None:
        assert self._process.stdin
        _kill(self._family())
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()
        for folder in filter(None, (self._scratch, self._temporary)):
            shutil.rmtree(folder, ignore_errors=True)


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
