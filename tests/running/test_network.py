"""Downloads come in, once, and nothing goes out. Every server is a mock on this computer."""

import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme
from writers import script


class Service(BaseHTTPRequestHandler):
    def answer(self):
        self.server.requests.append(f"{self.command} {self.path}")
        self.send_response(302 if self.path == "/latest" else 200)
        self.send_header("Location", f"/weights?signature={len(self.server.requests)}")
        self.send_header("ETag", self.server.content.decode())
        self.send_header("Content-Length", len(self.server.content))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else self.server.content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def service(tmp_path_factory, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(trusted := tmp_path_factory.mktemp("tls") / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(trusted))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.requests, server.content = [], b"first"
        server.url = f"https://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow_after(1)
def test_a_tracker_gets_nothing_and_the_script_carries_on(fit, service, either_route):
    source = script(f"""
        import requests, urllib.request
        loss = model.weight.sum().item()
        requests.post("{service.url}/log", json=dict(loss=loss)).raise_for_status()
        requests.put("{service.url}/model", data=iter([b"made", b"up"]))
        requests.delete("{service.url}/old")
        urllib.request.urlopen(f"{service.url}/notify?loss={{loss}}")
        assert requests.get("{service.url}/config").text == "first"
    """)
    result = fit(source)
    assert result.code == 0, result.text
    assert service.requests == ["GET /config"]
    assert "not sent" in result.text and "1x POST 127.0.0.1/log" in result.text


@pytest.mark.slow_after(1)
def test_nothing_gets_out_past_the_proxy(fit, either_route):
    with socket.create_server(("127.0.0.1", 0)) as database:
        database.setblocking(False)
        result = fit(script(f"import socket; socket.create_connection({database.getsockname()})"))
        with pytest.raises(BlockingIOError):
            database.accept()
    assert result.code == 3 and "dry run may not do" in result.answer


@pytest.mark.slow
def test_a_download_is_repeated_only_if_the_file_has_changed(fit, service):
    source = script(f"""
        import urllib.request
        print("got", urllib.request.urlopen("{service.url}/latest").read().decode())
    """)
    for content, downloads in (("first", 1), ("first", 1), ("second", 2)):
        service.content = content.encode()
        assert f"got {content}" in fit(source).text
        assert sum(it.startswith("GET /weights") for it in service.requests) == downloads
