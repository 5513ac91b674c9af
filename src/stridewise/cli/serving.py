"""`stridewise start`: serve the site, and grade on every save."""

from contextlib import suppress
from pathlib import Path
from threading import Thread

from stridewise.cli.watching import watch_with
from stridewise.course.catalogue import load_course
from stridewise.course.files import write_atomically
from stridewise.course.workspace import Workspace
from stridewise.grading.supervisor import Grader
from stridewise.site.serve import GrowingSite, open_server

_FIRST_PORT = 8000


def _usual_port(note: Path) -> int:
    """A browser keeps the answers to predictions for one address, so the port must not change."""
    with suppress(OSError, ValueError):
        if 0 < (port := int(note.read_bytes())) < 2**16:
            return port
    return _FIRST_PORT


def serve_and_watch(chosen_port: int | None) -> int:
    workspace = Workspace.around(Path.cwd(), load_course())
    note = workspace.private / "port"
    port = _usual_port(note) if chosen_port is None else chosen_port
    with (
        GrowingSite(workspace) as site,
        open_server(site, port) as server,
        Grader(workspace.course) as grader,
    ):
        if chosen_port is None and not note.exists():
            with suppress(OSError):
                write_atomically(note, str(server.server_port).encode())
        if port not in (0, server.server_port):
            print(f"Port {port} is taken, so the site is on port {server.server_port}.")
        address = f"http://127.0.0.1:{server.server_port}/"
        print(f"Read the course at {address}")
        print(
            "The first time, a page takes a few seconds to open, because its code runs.\n",
            flush=True,
        )
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            return watch_with(workspace, grader, address)
        finally:
            server.shutdown()
