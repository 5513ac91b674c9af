import pytest

from stridewise.course.catalogue import load_course

SOURCES = load_course().root / "lessons"
PAGES = sorted(
    it.relative_to(SOURCES).with_suffix(".html").as_posix() for it in SOURCES.rglob("*.md")
)
START = "a:text('Start with lesson 1')"
PHONE = {"width": 375, "height": 700}

# Contrast is slow to measure, and tokens of one class have one colour, so one of each is kept.
# Preloading would fetch the style sheets again, which file:// refuses.
VIOLATIONS = """() => {
    const seen = new Set();
    for (const token of document.querySelectorAll('pre > code > span[class]')) {
        if (seen.has(token.className)) token.replaceWith(token.textContent);
        seen.add(token.className);
    }
    return axe.run({resultTypes: ['violations'], preload: false}).then(it => it.violations) }"""
REVEAL = """for (const it of document.querySelectorAll('.sw-predict')) {
    it.querySelector('input').checked = true; it.querySelector('.sw-commit').click() }"""
# Whatever reaches past the screen must be in a box of its own that scrolls.
OVERFLOWING = """[...document.querySelectorAll('.md-content *')].filter(it => {
    if (it.getBoundingClientRect().right <= innerWidth + 1) return false;
    for (let box = it.parentElement; !box.matches('.md-content'); box = box.parentElement)
        if (getComputedStyle(box).overflowX == 'auto') return false;
    return true }).map(it => it.outerHTML.slice(0, 100))"""
# Each figure shows one layout, all of it, with text of at least `least` pixels.
UNREADABLE = """([layout, least]) =>
    [...document.querySelectorAll('.sw-figure')].flatMap(figure => {
    const shown = [...figure.querySelectorAll('svg')].filter(it => it.checkVisibility());
    const fault = words => [`${words}: ${figure.querySelector('svg').ariaLabel}`];
    if (shown.length != 1 || !shown[0].parentElement.matches(layout)) return fault('wrong layout');
    const [svg] = shown, frame = svg.getBoundingClientRect();
    if (figure.scrollWidth > figure.clientWidth || frame.right > innerWidth)
        return fault('cut off');
    const smallest = svg.getScreenCTM().a * Math.min(
        ...[...svg.querySelectorAll('text')].map(it => parseFloat(getComputedStyle(it).fontSize)));
    return smallest < least ? fault(`text of ${smallest} px`) : [] })"""
CLIPPED_OR_COLLIDING = """[...document.querySelectorAll('.sw-figure svg')].flatMap(svg => {
    if (!svg.checkVisibility()) return [];
    const frame = svg.getBoundingClientRect();
    const labels = [...svg.querySelectorAll('text')].filter(it => it.textContent.trim())
        .map(it => [it.textContent, it.getBoundingClientRect()]);
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
    return labels.filter(([_, a], i) => a.left < frame.left - 1 || a.right > frame.right + 1
        || a.top < frame.top - 1 || a.bottom > frame.bottom + 1
        || labels.slice(0, i).some(([_, b]) => meet(a, b))).map(([words]) => words) })"""


@pytest.fixture(scope="module")
def serious_findings(lacking):
    try:
        from axe_playwright_python.sync_playwright import Axe
    except ImportError:
        lacking("axe is not installed: pip install -r requirements-dev.txt")

    def find(page):
        if not page.evaluate("'axe' in window"):
            page.evaluate(Axe().axe_script)
        return [
            (it["id"], node["html"][:150], node["failureSummary"])
            for it in page.evaluate(VIOLATIONS)
            for node in it["nodes"][:3]
            if it["impact"] in ("serious", "critical")
        ]

    return find


@pytest.mark.parametrize("name", PAGES)
def test_light_on_a_laptop_and_then_dark_on_a_phone(visit, name, serious_findings):
    page = visit(name)
    page.evaluate(REVEAL)
    assert page.locator("body").get_attribute("data-md-color-scheme") == "default"
    assert page.locator("article > table, [data-waiting]").count() == 0
    assert page.evaluate(UNREADABLE, [".sw-wide", 0]) == []
    assert page.evaluate(CLIPPED_OR_COLLIDING) == []
    assert serious_findings(page) == []
    assert "`" not in "".join(page.locator(".sw-figure svg text").all_text_contents())

    page.add_style_tag(content="* { transition: none !important }")  # or axe sees half a change
    page.get_by_title("Switch to the dark theme").click()
    page.set_viewport_size(PHONE)
    page.locator("body[data-md-color-scheme=slate]").wait_for()
    page.evaluate("new Promise(requestAnimationFrame)")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.evaluate(OVERFLOWING) == []
    assert page.evaluate(UNREADABLE, [".sw-narrow", 10]) == []
    assert page.evaluate(CLIPPED_OR_COLLIDING) == []
    assert serious_findings(page) == []

    if page.locator(".sw-figure").count():
        page.emulate_media(media="print")
        narrow_in_print = page.locator(".sw-narrow:visible").count()
        page.emulate_media(media="null")
        assert narrow_in_print == 0


def test_the_first_screen_has_an_example_a_figure_and_the_command(visit):
    page = visit("index.html")
    for part in (".sw-output", ".sw-figure", "pre:has-text('python course.py')", START):
        box = page.locator(part).first.bounding_box()
        assert box["y"] + box["height"] <= page.viewport_size["height"]


def test_the_cause_of_a_symptom_has_room_for_a_sentence(visit):
    causes = visit("reference/by_symptom.html").locator(".sw-symptom td:nth-child(2)")
    assert min(causes.evaluate_all("cells => cells.map(cell => cell.offsetWidth)")) > 250
