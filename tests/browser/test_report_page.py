"""The page that --html writes, as a colleague opens it."""

import json

import pytest
from reports import report_of, row

from stridewise.cli import main

SCRIPT = """
import torch
name = "<img src=x onerror=alert(1)>"
inner = torch.nn.ModuleDict({name: torch.nn.Linear(2**16, 2**16)}).cuda()
class Net(torch.nn.Module):
    def forward(self, x): return self.inner[name](x)  # </td><script>alert(1)</script>
net = Net(); net.inner = inner
net(torch.ones(8, 2**16).cuda()).sum().backward()
"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    script, first, second = (str(folder / name) for name in ("train.py", "a.json", "b.json"))
    (folder / "train.py").write_text(SCRIPT)
    (folder / "a.json").write_text(json.dumps(report_of(row(1, "other", "Net.inner.x", 1, "x"))))
    options = ["--json", second, "--html", str(folder / "fit.html")]
    assert main(["fit", "--gpu", "l4", *options, script]) == 1
    assert main(["compare", "--html", str(folder / "compare.html"), first, second]) == 0
    return folder


@pytest.mark.parametrize("width", [360, 1280])
@pytest.mark.parametrize("name", ["fit", "compare"])
def test_it_works_alone_at_any_width_in_light_and_dark(browser, pages, name, width):
    page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (pages / f"{name}.html").as_uri())
    assert requests == [address] and not page.locator("script, img").count()
    assert page.locator("svg:visible").count() == (1 if name == "fit" else 2)
    assert "the card's memory: 22.05 GiB" in page.locator("svg:visible").last.text_content()

    part = page.locator(".leaf", has_text="<img src=x onerror=alert(1)>")
    assert not part.is_visible()
    page.locator("summary", has_text="inner").press("Enter")
    assert part.is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.querySelector('svg')).fill"))
    assert len(colours) == 2
    page.close()
