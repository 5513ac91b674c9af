"""With no values, no file of the user's changes."""

import re
import sys
from pathlib import Path

import pytest
import writers
from writers import IN_C, IN_PYTHON, REAL, script, state_of

from stridewise.cli import main

LATER = """
def work():
    open("best.pt", "w").close()
class Samples(torch.utils.data.Dataset):
    def __len__(self): return 2
    def __getitem__(self, index): return work() or 0
"""
ELSEWHERE = {
    "an exit handler": "atexit.register(work)",
    "a thread": "threading.Thread(target=work).start()",
    "a worker": "list(torch.utils.data.DataLoader(Samples(), num_workers=1))",
    "a spawned process": "p = multiprocessing.get_context('spawn').Process(target=work); "
    "p.start(); p.join()",
}


def unchanged_by(fit, project, source):
    Path("train.py").write_text(source)
    before = state_of(project.parent)
    result = fit(None, arguments=["train.py"])
    assert state_of(project.parent) == before
    return result


def in_main(*statements):
    body = "".join(f"    {it}\n" for it in statements)
    head = writers.HEAD.replace("model =", "if __name__ == '__main__': model =")
    return f"{head}{LATER}if __name__ == '__main__':\n{body}"


def test_every_writer_is_diverted(fit, project, diverted):
    again = "os.makedirs('checkpoint-100', exist_ok=True); pathlib.Path('best.pt').unlink(True)"
    again += f"; pathlib.Path('best.pt').write_bytes({REAL})"
    steps = [it for way in {**IN_PYTHON, **IN_C}.values() for it in (way, again)]
    result = unchanged_by(fit, project, in_main(*steps, *ELSEWHERE.values()))
    assert result.code == 0, result.text
    for change in ("replaced best.pt", "replaced ../data/features.npy", "deleted checkpoint-100"):
        assert change in result.text


def test_the_script_sees_its_own_writes_and_the_report_says_where_they_are(fit, project, diverted):
    source = script("""
        import io
        model = torch.nn.Linear(2**15, 2**15, device="cuda")
        tied = {"a": model.weight, "b": model.weight.detach()[1:], "step": torch.tensor(7)}
        torch.save(tied, buffer := io.BytesIO())  # as Lightning does
        pathlib.Path("draft").write_bytes(buffer.getvalue())
        os.replace("draft", "best.pt")
        before = torch.cuda.memory_allocated()
        assert torch.load("best.pt", map_location="cpu")["b"].shape == (2**15 - 1, 2**15)
        loaded = torch.load("best.pt")
        assert loaded["a"].is_cuda and loaded["step"] == 7
        assert torch.cuda.memory_allocated() - before == 2**32
        os.rename("checkpoint-100", "old")
        assert not os.path.exists("checkpoint-100") and os.listdir("old") == ["model.pt"]
    """)
    result = unchanged_by(fit, project, source)
    assert result.code == 0, result.text
    kept = Path(re.search(r"two weeks in: (\S+)", result.text)[1])
    assert (kept / "old/model.pt").read_bytes() == REAL
    assert (kept / "best.pt").stat().st_size < 10_000


@pytest.mark.slow
def test_simulate_with_no_values_is_confined_and_with_values_is_not(project, either_route):
    Path("train.py").write_text(script("torch.save(model.weight, 'best.pt')"))
    main(["simulate", "--no-values", "train.py"])
    assert Path("best.pt").read_bytes() == REAL
    assert main(["simulate", "train.py"]) == 0
    assert Path("best.pt").read_bytes().startswith(b"PK")


@pytest.mark.parametrize("way", [IN_PYTHON["torch.save"], IN_PYTHON["a shell"], IN_C["fopen"]])
@pytest.mark.slow_after(1)
def test_with_no_overlay_the_script_is_stopped_before_the_write(fit, project, guarded, way):
    body = f"try: {way}\nexcept BaseException: pass\nprint('carried', 'on')"
    result = unchanged_by(fit, project, script(body))
    assert result.code == 3 and "dry run may not do, at train.py:8" in result.answer
    assert "best.pt" in result.text and "carried on" not in result.text


@pytest.mark.slow
@pytest.mark.parametrize("way", ELSEWHERE)
def test_with_no_overlay_nothing_else_writes_either(fit, project, guarded, way):
    result = unchanged_by(fit, project, in_main(ELSEWHERE[way]))
    assert "may not do" in result.answer or "PermissionError" in result.text, result.text


@pytest.mark.slow
def test_with_no_overlay_the_folder_that_the_report_names_gets_a_verdict(fit, project, guarded):
    source = script("torch.save(model.state_dict(), os.path.join(sys.argv[1], 'best.pt'))")
    folder = re.search(r"output folder: (\S+)", fit(source, arguments=["."]).text)[1]
    assert fit(source, arguments=[folder]).code == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it breaks the guard for Linux")
def test_a_system_on_which_the_guard_does_not_work_runs_nothing(fit, project, guarded, monkeypatch):
    (project.parent / "sitecustomize.py").write_text(
        "import stridewise.guard.elf as elf; elf.libraries = list"
    )
    monkeypatch.setenv("PYTHONPATH", str(project.parent))
    result = unchanged_by(fit, project, script(IN_PYTHON["open"]))
    assert result.code == 2 and "cannot stop a write" in result.text
