"""The site as `stridewise start` serves it, while its pages are still being built."""

import json
import re
import socket
from contextlib import ExitStack, suppress
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from commands import make_workspace, save
from running import Running, are_gone, page_at, wait_until

fetch = build_opener(ProxyHandler({})).open


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("work"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with Running("stridewise", "start", "--port", port, cwd=workspace.root) as start:
            address = re.search(r"http\S+", start.until("Read the course") + start.until("/\n"))[0]
            assert f"Port {port} is taken" in start.text
            yield workspace, start, address
            children = start.children()
    wait_until(lambda: are_gone(children))  # it was killed, with no chance to stop them


def open_when_ready(page, address):
    page.goto(address)
    page.locator(".md-content h1").wait_for(timeout=120_000)


def test_the_page_that_is_asked_for_comes_first_and_shows_what_is_solved(started, browser):
    workspace, start, address = started
    page = browser.new_page()
    page.set_default_timeout(120_000)
    open_when_ready(page, f"{address}17_streams.html#exercises")
    assert page.locator(".sw-figure").count() > 2
    assert not (workspace.private / "cache" / "lessons-16_async_copies.json").exists()
    save(workspace, "add_when_ready")
    start.until("add_when_ready: solved")
    page.locator("[data-exercise=add_when_ready] .sw-solved").wait_for()
    assert re.search(r"1 of \d exercises solved", page.locator(".sw-byline").first.inner_text())

    with page.expect_download() as download:
        page.get_by_role("link", name="the notebook").click()
    first_cell = "".join(json.loads(download.value.path().read_bytes())["cells"][1]["source"])
    assert f'SITE = "{address}"' in first_cell
    assert fetch(address + re.search(r"stridewise-\S+\.whl", first_cell)[0]).read(2) == b"PK"

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    example = page.locator("[data-copy^='# From earlier']:visible").first
    assert "import torch" not in example.inner_text()
    example.get_by_role("button").click()  # fails if there are two controls
    assert "import torch" in page.evaluate("navigator.clipboard.readText()")

    page.route("**/progress.json", lambda route: route.abort())  # as if `start` had stopped
    page.wait_for_event("requestfailed")
    page.unroute("**/progress.json")
    workspace.reset(workspace.course.exercises["add_when_ready"])
    page.locator("[data-exercise=add_when_ready] .sw-solved").wait_for(state="detached")

    save(workspace, "add_when_ready")
    open_when_ready(page, address)
    page.locator("tr", has_text="17.").get_by_text(re.compile(r"1 of \d solved")).wait_for()
    page.close()


def test_the_screen_keeps_the_home_pages_address(started):
    _, start, address = started
    wait_until(lambda: "Home:" in start.text and start.text.endswith("\n"))
    assert re.search(rf"Home: +{re.escape(address)}\s", start.text)


@pytest.mark.slow
def test_the_port_of_the_first_start_is_kept_when_port_8000_becomes_free(tmp_path):
    def address():
        with Running("stridewise", "start", cwd=workspace.root) as start:
            return re.search(r"http\S+", start.until("Read the course") + start.until("/\n"))[0]

    workspace = make_workspace(tmp_path)
    with ExitStack() as taken:
        with suppress(OSError):  # another program may have it already
            taken.enter_context(socket.create_server(("127.0.0.1", 8000)))
        first = address()
    assert ":8000/" not in first and address() == first


@pytest.mark.slow
@pytest.mark.parametrize("name", ["no/such/page.html", "assets/", "../progress.json"])
def test_a_wrong_address_gets_the_sites_own_page(started, name):
    page_at(f"{started[2]}01_identity.html")
    with pytest.raises(HTTPError) as error:
        fetch(started[2] + name)
    assert error.value.code == 404 and b"Stridewise" in error.value.read()
