"""What the docs say about the size of the course must be true of the course."""

import re

from stridewise.course import times
from stridewise.course.catalogue import load_course

COURSE = load_course()
LESSONS = [it for it in COURSE.lessons if not it.has_capstones]
CAPSTONES = sum(len(it.exercise_ids) for it in COURSE.lessons if it.has_capstones)
COUNTS = {
    "lessons": len(LESSONS),
    "exercises": len(COURSE.exercises) - CAPSTONES,
    "capstones": CAPSTONES,
}
COUNT = re.compile(r"\b(\d+|three|four|five)\s+(lessons|exercises|capstones)\b")
WORDS = {"three": 3, "four": 4, "five": 5}


def read(name):
    return (COURSE.root / name).read_text("utf-8")


def test_every_count_is_right():
    pages = [COURSE.root / "README.md", COURSE.root / "lessons/index.md"]
    for page in [*pages, *COURSE.root.glob("docs/*.md")]:
        for number, noun in COUNT.findall(read(page)):
            assert int(WORDS.get(number, number)) == COUNTS[noun], (page.name, number, noun)
    assert {noun for _, noun in COUNT.findall(read("README.md"))} == set(COUNTS)


def test_the_timetable_has_every_lesson_once_with_its_hours():
    rows = re.findall(r"\| (\d+)(?: to (\d+))? \| (\d+)(½?) \|", read("docs/instructors.md"))
    numbers = []
    for first, last, hours, half in rows:
        numbers += (part := range(int(first), int(last or first) + 1))
        minutes = sum(it.minutes for it in COURSE.lessons if it.number in part)
        assert int(hours) * 2 + bool(half) == round(minutes / 30), (first, minutes)
    assert numbers == [it.number for it in COURSE.lessons]


def test_the_minutes_of_the_short_path_come_from_the_formula():
    row = r"^\| (\d+) \| \[Lesson \d+\]\((\S+)\) \|.*\| (?:`(\w+)` )?\|$"
    rows = re.findall(row, read("lessons/index.md"), re.MULTILINE)
    assert len(rows) > 5
    for stated, page, exercise in rows:
        minutes = times.minutes_to_read(read(f"lessons/{page}").partition("## A real bug")[0])
        minutes += times.minutes_to_solve(COURSE.exercises[exercise].solution) if exercise else 0
        assert int(stated) == times.rounded(minutes), page


def test_the_test_yourself_page_counts_its_questions():
    page = read("lessons/reference/test_yourself.md")
    assert f"has {page.count('```predict')} questions" in page
