import gc
import os
from collections import Counter
from pathlib import Path

import pytest
from commands import make_workspace, run_module
from filelock import FileLock
from hypothesis import HealthCheck, settings

from stridewise.cli import main
from stridewise.course.catalogue import load_course
from stridewise.trace.settings import ALL_VARIABLES

# As in the grader's worker. The suite's processes would only fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Commands run as they do for a learner, with cached bytecode, where a stale .pyc would show.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
for name in ALL_VARIABLES:
    os.environ.pop(name, None)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    cases = Counter()
    for item in items:
        cases[test := item.nodeid.partition("[")[0]] += 1
        limit = item.get_closest_marker("slow_after")
        if "browser" in getattr(item, "fixturenames", ()) or (
            limit and cases[test] > limit.args[0]
        ):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module", autouse=True)
def _older_objects_frozen():
    """As in the grader's worker. Many tools search all objects, and most of those are torch's."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def course():
    return load_course()


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """Fresh starters in a folder of their own, so that no test sees a learner's work."""
    workspace = make_workspace(tmp_path / "course work é")
    monkeypatch.chdir(workspace.root)
    monkeypatch.setenv("STRIDEWISE_LAUNCHER", "python course.py")
    return workspace


@pytest.fixture
def run(workspace, capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def built_site(tmp_path_factory, course):
    """The site, from one strict build that all the processes of a run share."""
    if built := os.environ.get("STRIDEWISE_TEST_SITE"):  # for quick rounds on a script or a style
        return Path(built).resolve()
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    site, config = shared / "site", course.root / "mkdocs.yml"
    with FileLock(shared / "site.lock"):
        if not (shared / "site.built").exists():
            done = run_module("mkdocs", "build", "--strict", "-f", config, "-d", site)
            assert done.returncode == 0, done.stdout + done.stderr
            (shared / "site.built").touch()
    return site


@pytest.fixture(scope="session")
def lacking():
    """Skip for want of a tool; under CI, which installs every tool, fail instead."""
    return pytest.fail if os.environ.get("STRIDEWISE_REQUIRE_TOOLS") else pytest.skip
