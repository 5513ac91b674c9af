import json
import tempfile
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from writers import real_work

from stridewise.cli import main
from stridewise.running.confinement import routes


@pytest.fixture
def project(tmp_path, tmp_path_factory, monkeypatch):
    """The current folder. The runs' own folders are elsewhere, and go with the test."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("scratch")))
    monkeypatch.chdir(folder := real_work(tmp_path))
    return folder


@pytest.fixture
def fit(project, tmp_path_factory, capfd):
    def fit(source, *options, arguments=(), card=("--gpu", "l4")):
        if source is not None:
            Path("train.py").write_text(textwrap.dedent(source))
        file = tmp_path_factory.mktemp("json") / "fit.json"
        program = ["train.py"] if source is not None else []
        code = main(["fit", *card, "--json", str(file), *options, *program, *arguments])
        text, errors = capfd.readouterr()
        return SimpleNamespace(
            code=code,
            answer=text.partition("\n")[0],
            text=" ".join(text.split()),
            errors=errors,
            json=json.loads(file.read_text()) if file.exists() else None,
        )

    return fit


@pytest.fixture
def guarded(monkeypatch):
    """As on a system that has no overlays."""
    monkeypatch.setattr(routes, "start_diverted", lambda *_: None)


@pytest.fixture
def diverted(monkeypatch):
    start = routes.start_diverted

    def or_skip(*given):
        return start(*given) or pytest.skip("this system cannot divert writes")

    monkeypatch.setattr(routes, "start_diverted", or_skip)


@pytest.fixture(params=["diverted", "guarded"])
def either_route(request):
    request.getfixturevalue(request.param)
