"""Makes the README's pictures, from a real verdict and the built site. It needs Chromium."""

import os
import shutil
import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from stridewise.course.catalogue import Course, load_course
from stridewise.course.launcher import LAUNCHER_VARIABLE
from stridewise.grading.supervisor import Grader

ANSWER = "def own_copy(x):\n    return x.contiguous()\n"
TERMINAL = """<pre style="display: inline-block; margin: 0; padding: 20px; background: #14181f;
color: #e5e7eb; font: 14px/1.4 monospace"><span style="color: #93c5fd">{}</span>
<b style="color: #fca5a5">{}</b>\n{}</pre>"""


def diagnosis(page: Page, course: Course, picture: Path) -> None:
    os.environ[LAUNCHER_VARIABLE] = "python course.py"
    exercise = course.exercises["own_copy"]
    with Grader(course) as grader:
        report = grader.grade(exercise, ANSWER.encode(), exercise.relative_path).report(exercise)
    page.set_content(TERMINAL.format(*map(escape, [ANSWER, *report.split("\n", 1)])))
    page.locator("pre").screenshot(path=picture)


def lesson(page: Page, course: Course, picture: Path) -> None:
    with tempfile.TemporaryDirectory() as site:
        build = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--strict", "-d", site]
        subprocess.run(build, cwd=course.root, check=True)
        page.goto(Path(site, "02_strides.html").as_uri() + "#a-view-is-another-layout")
        page.wait_for_load_state("networkidle")
        # A section's figure stays hidden until its prediction is answered or skipped.
        heading = "#a-view-is-another-layout"
        page.locator(f"{heading} ~ * button", has_text="Skip").first.click()
        page.locator(f"{heading} ~ * details").first.evaluate("it => it.open = false")
        page.locator(heading).evaluate("it => it.scrollIntoView()")
        page.screenshot(path=picture, animations="disabled")


def main() -> None:
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        sys.exit("There is no chromium on PATH. Install it, or set CHROMIUM to a browser's path.")
    course = load_course()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for draw in (diagnosis, lesson):
            page = browser.new_page(viewport={"width": 1280, "height": 1080})
            draw(page, course, course.root / "docs" / "pictures" / f"{draw.__name__}.png")


if __name__ == "__main__":
    main()
