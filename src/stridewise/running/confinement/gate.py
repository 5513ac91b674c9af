"""A dry run's only way to the network: a proxy that lets downloads in, and no data out.

To tell a download from an upload, it must read HTTPS too. So it has a certificate authority of its
own, which only the child trusts, and whose key is never written down.
"""

import re
import socket
import ssl
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
import trustme
import urllib3

from stridewise.running.confinement.downloads import Downloads
from stridewise.running.request import HAS_READ_A_VALUE

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_TRUST_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_TRUST_VARIABLES += ("AWS_CA_BUNDLE", "PIP_CERT", "HTTPLIB2_CA_CERTS")  # type: ignore[assignment]
_OF_ONE_CONNECTION = {"connection", "proxy-connection", "keep-alive", "transfer-encoding", "host"}
_OF_ONE_CONNECTION |= {"proxy-authorization", "upgrade", "te", "expect"}
_POST_THAT_READS = re.compile(r"/api/.+/paths-info/[^/]+|.*/git-upload-pack")  # the Hub's, git's
_ON_THE_HUB = re.compile(r"/api/(models|datasets|resolve-cache)\b.*|.*/resolve/.*")
_PIECE, _SECONDS = 2**20, (30, 300)


class Gate(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, channel: Path, downloads: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Visit)
        self.withheld: Counter[str] = Counter()
        self.downloads, self.authority, self.channel = Downloads(downloads), trustme.CA(), channel
        self.redirected_from: dict[str, str] = {}

    def server_bind(self) -> None:
        """The base class looks its own name up, which can take seconds."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The script's own client reports a broken connection."""

    def environment(self) -> dict[str, str]:
        trusted, settings = self.channel / "authority.pem", self.channel / "wgetrc"
        self.authority.cert_pem.write_to_path(trusted)
        settings.write_text(f"ca_certificate = {trusted}\n", "utf-8")
        proxies = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{self.server_port}")
        proxies["no_proxy"] = ""
        return {
            **proxies,
            **{name.upper(): value for name, value in proxies.items()},
            **dict.fromkeys(_TRUST_VARIABLES, str(trusted)),
            "WGETRC": str(settings),
        }

    def open(self, door: socket.socket | None = None) -> None:
        """`door` takes the place of our socket, for a child with a network of its own."""
        if door is not None:
            self.socket.close()
            self.socket = door
        Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class _Visit(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Gate
    _origin = ""  # inside a tunnel, a request names only a path

    def log_message(self, format: str, *args: Any) -> None:
        """The report says what matters."""

    def do_CONNECT(self) -> None:
        self.send_response_only(HTTPStatus.OK)
        self.end_headers()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        host = urlsplit(f"//{self.path}").hostname or ""
        self.server.authority.issue_cert(host).configure_cert(context)
        self._origin = f"https://{self.path.removesuffix(':443')}"
        with context.wrap_socket(self.connection, server_side=True) as self.request:
            self.setup()
            self.handle()
        self.close_connection = True

    def _serve(self) -> None:
        url = self._origin + self.path
        parts = urlsplit(url)
        if self.command == "POST" and _POST_THAT_READS.fullmatch(parts.path):
            self._fetch(url, b"".join(self._body()))
            return
        for _ in self._body():
            pass
        if self.command in ("GET", "HEAD") and not self._may_carry_a_number(url):
            self._fetch(url)
        else:  # a script that only logs can carry on
            self.server.withheld[f"{self.command} {parts.hostname}{parts.path}"] += 1
            self._reply(200, {"content-type": "application/json", "content-length": "2"}, [b"{}"])

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _may_carry_a_number(self, url: str) -> bool:
        """Some services take their data in the address, as in `?loss=1.0`."""
        parts = urlsplit(url)
        if url in self.server.redirected_from or _ON_THE_HUB.fullmatch(parts.path):
            return False
        has_number = re.search(r"\d", parts.query) or re.search(r"/-?\d+\.\d+/?$", parts.path)
        return bool(has_number) and (self.server.channel / HAS_READ_A_VALUE).exists()

    def _body(self) -> Iterator[bytes]:
        if "chunked" in self.headers.get("transfer-encoding", ""):
            while nbytes := int(self.rfile.readline().partition(b";")[0], 16):
                yield self.rfile.read(nbytes)
                self.rfile.readline()
            self.rfile.readline()
        left = int(self.headers.get("content-length", 0))
        while piece := self.rfile.read(min(left, _PIECE)):
            left -= len(piece)
            yield piece

    def _fetch(self, url: str, body: bytes | None = None) -> None:
        gate, headers = self.server, _passed_on(dict(self.headers))
        headers.pop("content-length", None)
        headers["accept-encoding"] = "identity"  # so that one copy serves every client
        ask = partial(
            requests.request,
            url=url,
            headers=headers,
            auth=lambda request: request,  # only the script's own credentials
            allow_redirects=False,
            stream=True,
            timeout=_SECONDS,
        )
        # The address that a server redirects to is often signed anew each time.
        source = gate.redirected_from.get(url)
        key = f"{source} {url.partition('?')[0]}" if source else url
        is_whole_file = self.command == "GET" and "range" not in headers
        if is_whole_file and (kept := gate.downloads.find(key)):
            now: Mapping[str, str] = {}
            with suppress(requests.RequestException), ask("HEAD") as answer:
                now = answer.headers if answer.status_code == HTTPStatus.OK else {}
            if kept.is_current(now):
                self._reply(HTTPStatus.OK, kept.headers, kept.pieces())
                return
        try:
            answer = ask(self.command, data=body)
        except requests.RequestException:
            self.close_connection = True  # the client then knows that it is offline
            return
        with answer, suppress(urllib3.exceptions.HTTPError):
            given, pieces = _passed_on(answer.headers), answer.raw.stream(_PIECE, False)
            if answer.is_redirect:  # requests has read its body already
                pieces = [answer.content]
                gate.redirected_from[urljoin(url, given["location"])] = source or url
            if is_whole_file and answer.status_code == HTTPStatus.OK:
                pieces = gate.downloads.keeping(key, given, pieces)
            self._reply(answer.status_code, given, pieces)

    def _reply(self, status: int, headers: Mapping[str, str], body: Iterable[bytes]) -> None:
        """In chunks if the length is not known, so that a broken download does not look whole."""
        has_body = self.command != "HEAD" and status not in (204, 304)
        is_chunked = has_body and "content-length" not in headers
        self.send_response_only(status)
        for name, value in {**headers, "connection": "close"}.items():
            self.send_header(name, value)
        if is_chunked:
            self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for piece in filter(None, body if has_body else ()):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if is_chunked else piece)
        self.wfile.write(b"0\r\n\r\n" if is_chunked else b"")


def _passed_on(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        name.lower(): it for name, it in headers.items() if name.lower() not in _OF_ONE_CONNECTION
    }
