"""Serves the site to this machine alone, while another process builds its pages."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import partial
from html import escape
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Condition, Thread
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import psutil

from stridewise.course.catalogue import Course
from stridewise.course.errors import CourseError
from stridewise.course.workspace import Workspace
from stridewise.site.wheel import build_wheel, wheel_name

EVERYTHING = "*"
_MOST_PORTS = 100
_PATIENCE = 20  # seconds, after which the browser gets a page that asks again
_PROGRESS_MARK = b'<meta name="sw-progress" content="/progress.json"></head>'
_PLAIN_PAGE = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><title>Stridewise</title>{}'
    '<body style="font-family: sans-serif; max-width: 40em; margin: 3em auto">{}</body></html>'
)
_STILL_BUILDING = _PLAIN_PAGE.format(
    '<meta http-equiv="refresh" content="1">',
    "<p>The code of this page is running for the first time. The page will appear by itself.</p>",
)


def page_names(course: Course) -> list[str]:
    """In the order in which they are built: the first lesson, the home page, and then the rest."""
    folder, lessons = course.root / "lessons", [it.path.name for it in course.lessons]
    everything = sorted(it.relative_to(folder).as_posix() for it in folder.rglob("*.md"))
    return list(dict.fromkeys([lessons[0], "index.md", *lessons, *everything]))


def stop_process(pid: int) -> None:
    """With its kernels."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for it in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                it.kill()


class GrowingSite:
    """The site of a workspace. Use it in a `with` block."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.folder = workspace, workspace.private / "site"
        self.pages = page_names(workspace.course)
        self.failure = ""
        self._published: set[str] = set()
        self._wanted: set[str] = set()
        self._news = Condition()
        program = [sys.executable, "-P", "-m", "stridewise.site.background"]
        self._process = subprocess.Popen(
            [*program, str(workspace.course.root), str(workspace.private)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,  # the terminal is for verdicts
            env={**os.environ, "NO_MKDOCS_2_WARNING": "1", "PYTHONIOENCODING": "utf-8"},
            encoding="utf-8",
            errors="replace",
        )
        Thread(target=self._listen, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        assert self._process.stdin
        if self._process.poll() is None:
            stop_process(self._process.pid)
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()

    def _listen(self) -> None:
        assert self._process.stdout
        said = []
        with self._process.stdout as replies:
            for line in replies:
                if line.strip() not in (*self.pages, EVERYTHING):
                    said.append(line)
                    continue
                with self._news:
                    self._published.add(line.strip())
                    self._news.notify_all()
        with self._news:
            if EVERYTHING not in self._published:
                self.failure = "".join(said[-20:]) or "Its process was stopped."
            self._news.notify_all()

    def wait_for(self, page: str, seconds: float) -> bool:
        """Asks for the page to be built next, and says whether it is ready."""
        assert self._process.stdin

        def is_ready() -> bool:
            return not self._published.isdisjoint((page, EVERYTHING))

        with self._news:
            if not is_ready() and page not in self._wanted and page != EVERYTHING:
                self._wanted.add(page)
                with suppress(OSError, ValueError):
                    print(page, file=self._process.stdin, flush=True)
            self._news.wait_for(lambda: is_ready() or self.failure, seconds)
            return is_ready()


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, *args: Any, site: GrowingSite) -> None:
        self._site = site
        super().__init__(*args, directory=str(site.folder))

    def do_GET(self) -> None:
        site, name = self._site, unquote(urlsplit(self.path).path).lstrip("/") or "index.html"
        stem, _, suffix = name.rpartition(".")
        is_of_a_page = f"{stem}.md" in site.pages and suffix in ("html", "ipynb", "py")
        if name == "progress.json":
            standings = site.workspace.standings()
            self._send(HTTPStatus.OK, json.dumps(standings).encode(), "application/json")
        elif name == wheel_name():
            self._send(HTTPStatus.OK, build_wheel(site.workspace.course), "application/zip")
        elif not site.wait_for(f"{stem}.md" if is_of_a_page else site.pages[0], _PATIENCE):
            self._send(HTTPStatus.SERVICE_UNAVAILABLE, self._why_not_ready().encode())
        elif is_of_a_page and suffix == "html":
            page = (site.folder / name).read_bytes()
            self._send(HTTPStatus.OK, page.replace(b"</head>", _PROGRESS_MARK, 1))
        elif Path(self.translate_path(self.path)).is_file():
            super().do_GET()
        else:
            self._send(HTTPStatus.NOT_FOUND, (site.folder / "404.html").read_bytes())

    def _why_not_ready(self) -> str:
        if not self._site.failure:
            return _STILL_BUILDING
        lessons = escape(str(self._site.workspace.course.root / "lessons"))
        advice = (
            "<h1>The site could not be built</h1><p>Grading still works, and you can read the "
            f"lessons as text in {lessons}. This is what went wrong:</p>"
        )
        return _PLAIN_PAGE.format("", f"{advice}<pre>{escape(self._site.failure)}</pre>")

    def _send(self, status: int, body: bytes, kind: str = "text/html; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-cache")  # the search index is replaced later
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal is for verdicts."""


class _Server(ThreadingHTTPServer):
    allow_reuse_address = os.name != "nt"  # on Windows, it would take over a port that is in use

    def handle_error(self, request: Any, client_address: Any) -> None:
        has_the_browser_left = isinstance(sys.exception(), ConnectionError)
        if not has_the_browser_left:
            super().handle_error(request, client_address)


def open_server(site: GrowingSite, port: int) -> ThreadingHTTPServer:
    """On the first free port from `port`, so that the next start takes the same one."""
    ports = range(port, min(port + _MOST_PORTS, 2**16))
    for candidate in ports:
        with suppress(OSError):
            return _Server(("127.0.0.1", candidate), partial(_Handler, site=site))
    raise CourseError(
        f"The ports from {ports[0]} to {ports[-1]} are all taken. Choose another with --port."
    )
