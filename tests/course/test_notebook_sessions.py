"""A learner's session in a real kernel: saved answers, a restart, and the stop button."""

import json
import time
from contextlib import contextmanager

import pytest
from commands import make_workspace, own_copy_with, save
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from stridewise.course.notebook_answers import keep_answer
from stridewise.course.workspace import Workspace

HEAD = "%load_ext stridewise\n%%exercise own_copy\n"
WRONG = own_copy_with("return x.contiguous()")


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, source, when_started=lambda: None):
        """All that the cell shows, as text."""
        shown = []

        def collect(message):
            content = message["content"]
            if message["msg_type"] == "execute_input":
                when_started()
            shown.append(content.get("text", "") + content.get("data", {}).get("text/plain", ""))
            shown.extend(content.get("traceback", []))

        reply = self.client.execute_interactive(
            source, output_hook=collect, timeout=300, stop_on_error=False
        )
        self.status = reply["content"]["status"]
        return "".join(shown)


@contextmanager
def new_kernel(folder):
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.start_kernel(cwd=str(folder))
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(120)
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("workspace"))
    (workspace.root / "notebooks").mkdir()
    with new_kernel(workspace.root / "notebooks") as kernel:
        kernel.run("%load_ext stridewise")
        yield kernel, workspace


@pytest.fixture
def own_copy(course):
    return course.exercises["own_copy"]


def test_a_right_cell_counts_and_a_later_wrong_cell_does_not_undo_that(session, own_copy, tmp_path):
    kernel, workspace = session
    right = own_copy.solution.reference.source
    save(workspace, "own_copy", "# half of my own answer\n")
    assert "not a copy" in kernel.run(HEAD + WRONG)
    assert workspace.read(own_copy) == b"# half of my own answer\n"

    kernel.run(f"import os; os.chdir({str(tmp_path)!r})")
    said = kernel.run(HEAD + right)
    [backup] = (workspace.private / "backups").iterdir()
    assert backup.read_text() == "# half of my own answer\n" and backup.name in said
    assert "not a copy" in kernel.run(HEAD + WRONG)
    assert workspace.read(own_copy) == right.encode()
    assert Workspace(workspace.root, workspace.course).standings()["own_copy"] == "solved"
    assert json.loads((workspace.private / "progress.json").read_text())["format"] == 1


def test_a_verdict_counts_lines_as_the_cell_does(session):
    assert "own_copy.py:4" in session[0].run(f"{HEAD}def own_copy(x):\n    return missing")


@pytest.mark.parametrize("seconds", [0.3, 1.5])
@pytest.mark.slow
def test_the_stop_button_shows_no_traceback_and_the_next_cell_is_graded(session, seconds):
    kernel, _ = session

    def stop():
        time.sleep(seconds)
        kernel.manager.interrupt_kernel()

    said = kernel.run(HEAD + own_copy_with("while True: pass"), stop)
    assert said.strip() == "UsageError: You stopped this cell. To get a verdict, run it again."
    assert kernel.status == "error"  # so that "Run all" stops too
    assert "not a copy" in kernel.run(HEAD + WRONG)


def test_in_a_new_kernel_a_cell_says_what_to_run_and_then_works(tmp_path):
    cell = f"{HEAD}import os\nos._exit(3)"  # it must not run in the kernel
    with new_kernel(tmp_path) as kernel:
        assert "Run this cell again" in kernel.run(cell)
        assert "own_copy.py:4" in kernel.run(cell)


def test_a_file_that_has_passed_is_left_as_it_is(workspace, own_copy):
    source = save(workspace, "own_copy").read_bytes()
    workspace.record(own_copy, source, solved=True)
    assert "not changed" in keep_answer(own_copy, "# another answer\n", [workspace.root])
    assert workspace.read(own_copy) == source


def test_a_file_that_cannot_be_backed_up_is_not_replaced(workspace, own_copy):
    save(workspace, "own_copy", "# mine\n")
    workspace.private.mkdir()
    (workspace.private / "backups").touch()
    assert "does not count" in keep_answer(own_copy, "# right\n", [workspace.root])
    assert workspace.read(own_copy) == b"# mine\n"


def test_a_notebook_outside_any_workspace_changes_no_file(tmp_path, course, own_copy):
    in_the_checkout = course.root / own_copy.relative_path
    before = in_the_checkout.read_bytes()
    assert keep_answer(own_copy, "# right\n", [tmp_path]) == ""
    assert in_the_checkout.read_bytes() == before and not list(tmp_path.iterdir())
