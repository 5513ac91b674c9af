"""A figure in the manual must be the one in the code or in the recorded data."""

import json
import re
from html import unescape

import pytest
from operator_cases import DATA, read_cases

from stridewise.course import limits
from stridewise.course.catalogue import load_course
from stridewise.cuda.cards import CARDS, CONTEXT
from stridewise.cuda.world import MOST_FOR_NCCL, NCCL

ROOT, MIB = load_course().root, 2**20


def page(name):
    return " ".join((ROOT / "docs" / name).read_text("utf-8").split())


def test_the_cards_and_the_allowances():
    rows = re.findall(r"\| `([\w-]+)` \| (\d+) \| ([\d.]+) \|", page("fit.md"))
    assert {name: (int(sold), float(gib)) for name, sold, gib in rows} == {
        name: (card.sold_as, round(card.total / 2**30, 2)) for name, card in CARDS.items()
    }
    assert f"| the CUDA context | {CONTEXT // MIB} MiB" in page("fit.md")
    assert f"{NCCL // MIB} MiB for each group. If {MOST_FOR_NCCL // MIB:,} MiB" in page("ranks.md")


def test_the_graders_limits():
    for limit in (limits.TIME, limits.MEMORY, limits.OUTPUT, limits.FILE_SIZE):
        assert f"| {limit.default} {limit.unit} | `{limit.variable}` |" in page("limits.md")


def test_what_was_recorded_on_the_null_gpu():
    cases, text = read_cases(), page("null_gpu.md")
    assert f"has {len(cases):,} calls" in text
    assert f"of {len({case.operator for case in cases if case.figures.get('2.14')})} (" in text
    for jobs in json.loads((DATA / "ranks.json").read_text()).values():
        assert f"records {len(jobs)} jobs" in page("ranks.md")
    for job, nbytes in json.loads((ROOT / "trials" / "libraries.json").read_text()).items():
        assert f"| {job} | {nbytes / MIB:.1f} |" in page("libraries.md")


def test_lesson_27s_table_has_the_peaks_that_the_page_measures(built_site):
    html = unescape((built_site / "27_fine_tuning.html").read_text("utf-8"))
    measured = re.findall(
        r"peak ([\d.]+) GiB",
        " ".join(re.findall(r"<pre class=.sw-output.*?</pre>", html, re.DOTALL)),
    )
    table = html.partition('id="the-switches-in-libraries"')[2].partition("</table>")[0]
    stated = re.findall(r"(?<!calculated\))</td>\n<td[^>]*>([\d.]+) GiB", table)
    assert len(stated) == 4 and set(stated) <= set(measured)


@pytest.mark.parametrize("folder", ["src", "tools", "docs/architecture.md"])
def test_a_file_of_ours_that_is_named_exists(folder):
    place = ROOT / folder
    ours = [
        path.as_posix()
        for top in ("src", "tools", "tests", "trials")
        for path in (ROOT / top).glob("[!.]*/**/*.*")
    ]
    ours += [path.as_posix() for path in (*ROOT.glob("*.*"), *ROOT.glob("t*/*.*"))]
    for path in place.rglob("*.py") if place.is_dir() else [place]:
        for name in re.findall(r"`([\w/]+\.py)`", path.read_text("utf-8")):
            assert any(own.endswith(f"/{name}") for own in ours), (path.name, name)
