import os
import signal

import pytest
from commands import own_copy_with, run_module, save
from running import Running, are_gone, wait_until

RIGHT = "return x.clone(memory_format=torch.contiguous_format)"
posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs a pseudo-terminal or a signal")


def stuck(marker):
    """An answer that never returns, and shows when it has begun."""
    return own_copy_with(f"open({str(marker)!r}, 'w').close()\n    while True: pass")


def test_it_follows_each_save_and_shows_no_stale_verdict(workspace, course, tmp_path):
    folder = workspace.root / "exercises"
    with Running("stridewise", "watch", cwd=folder, STRIDEWISE_TIME_LIMIT="1000") as watch:
        assert f"0 of {len(course.exercises)} solved" in watch.until("01_identity.md")

        path = save(workspace, "own_copy", own_copy_with("return 1"))
        watch.until("has type int")
        stamp = path.stat().st_mtime_ns  # the same size and the same time stamp
        save(workspace, "own_copy", own_copy_with("return x"))
        os.utime(path, ns=(stamp, stamp))
        watch.until("not a copy")

        draft = path.with_name("draft")
        draft.write_text(own_copy_with(f"print('mine'); {RIGHT}"))
        path.unlink()
        draft.rename(path)
        watch.until("04_views_and_copies.md")
        said = watch.until("own_copy: solved.") + watch.until("04_views_and_copies.md")
        assert "1 of" in said and "    mine" in said and "missing" not in said

        assert "Hint 1 of 3" in run_module("stridewise", "hint", "centred").stdout
        save(workspace, "centred", f"breakpoint()\n{course.exercises['centred'].solution.text}")
        watch.until("centred: solved.")
        assert "pytest 04_views_and_copies" in watch.until("Lesson:").replace("\\", "/")
        assert workspace.progress.read()["centred"].hints == 1

        save(workspace, "own_copy", stuck(tmp_path / "begun"))
        wait_until((tmp_path / "begun").exists)
        save(workspace, "own_copy", own_copy_with("return None"))
        assert watch.until("is None").count("own_copy: ") == 1

        workers = watch.children()
        watch.press("q\n")
        assert watch.process.wait(60) == 0 and workers and are_gone(workers)
        assert "\x1b" not in watch.text


@pytest.mark.slow
def test_a_save_during_grading_loses_no_verdict(workspace, tmp_path):
    marker = tmp_path / "begun"
    slow = f"import time\nopen({str(marker)!r}, 'w').close()\ntime.sleep(2)\n"
    with Running("stridewise", "watch", cwd=workspace.root) as watch:
        watch.until("Lesson:")
        save(workspace, "own_copy", slow + own_copy_with(RIGHT))
        wait_until(marker.exists)
        save(workspace, "centred")
        wait_until(lambda: "centred: solved" in watch.text and "own_copy: solved" in watch.text)
        (workspace.root / "new_handle (1).py").write_text("mine = 1")
        watch.until("looks like your answer")


@posix_only
def test_single_keys_on_a_terminal(workspace):
    save(workspace, "own_copy", own_copy_with("return x"))
    with Running("stridewise", "watch", cwd=workspace.root, terminal=True) as watch:
        watch.until("\x1b[31mown_copy: the values are right")
        for key, words in [
            ("h", "Hint 1 of 3 for own_copy"),
            ("l", "Lesson 18, "),
            ("r", "Grading own_copy"),
            ("", "not a copy"),
            ("n", "Read the lesson"),
        ]:
            watch.press(key)
            watch.until(words)
        watch.press("q")
        assert watch.process.wait(60) == 0


@posix_only
def test_the_headline_stays_visible_in_a_small_panel(workspace):
    save(workspace, "own_copy", own_copy_with("return x"))
    size = {"LINES": "12", "COLUMNS": "72", "NO_COLOR": "1"}
    with Running("stridewise", "watch", cwd=workspace.root, terminal=True, **size) as watch:
        for key, words in [("", "x itself"), ("h", "Hint 1 of 3")]:
            watch.press(key)
            rows = (watch.until(words) + watch.until("q quit")).split("\x1b[3J")[-1].splitlines()
            assert any("the result is not a copy" in row for row in rows[-11:])
            assert max(map(len, rows)) <= 72


@posix_only
def test_no_color_is_obeyed(workspace):
    for setting in ("", "1"):
        with Running(
            "stridewise", "list", cwd=workspace.root, terminal=True, NO_COLOR=setting
        ) as listing:
            assert ("\x1b[" in listing.until("Grade:")) is not bool(setting)


@posix_only
@pytest.mark.parametrize(
    ("program", "how"),
    [
        (["pytest"], signal.SIGINT),
        (["stridewise", "grade"], signal.SIGINT),
        (["stridewise", "watch"], signal.SIGINT),
        (["stridewise", "watch"], getattr(signal, "SIGKILL", None)),
    ],
)
@pytest.mark.slow_after(1)
def test_stopping_does_not_wait_and_leaves_no_process(workspace, tmp_path, program, how):
    # A suite that was started as a background job ignores Ctrl-C, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    save(workspace, "own_copy", stuck(tmp_path / "begun"))
    with Running(*program, cwd=workspace.root, STRIDEWISE_TIME_LIMIT="1000") as running:
        wait_until((tmp_path / "begun").exists, lambda: running.text)
        workers = running.children()
        running.process.send_signal(how)
        running.process.wait(60)
        wait_until(lambda: are_gone(workers))
        assert workers and "Traceback" not in running.text
