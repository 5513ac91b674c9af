import pytest

LESSON = "04_views_and_copies.html"


def test_the_output_shows_only_after_a_choice(visit):
    prediction = visit(LESSON).locator(".sw-predict").first
    output = prediction.locator(".sw-output")
    prediction.locator(".sw-commit").click()
    assert not output.is_visible() and "Choose an answer first" in prediction.inner_text()
    prediction.get_by_label("6.0 6.0").check()
    prediction.locator(".sw-commit").click()
    assert output.inner_text() == "6.0 0.0"
    assert prediction.get_by_role("status").inner_text() == "That is not what happens."
    assert "behave in the same way" in prediction.locator(".sw-why").first.inner_text()
    assert prediction.get_by_label("6.0 0.0").is_disabled()


def test_the_keyboard_is_enough(visit):
    page = visit(LESSON)
    prediction = page.locator(".sw-predict").first
    prediction.get_by_role("radio").first.focus()
    steps = int(prediction.get_attribute("data-key"))
    for key in ("Space", *["ArrowDown"] * steps, "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.evaluate("document.activeElement.textContent") == "You were right."


def test_with_the_keyboard_the_feedback_comes_onto_the_screen(visit):
    page = visit(LESSON)
    page.set_viewport_size({"width": 1280, "height": 500})
    prediction = page.locator(".sw-predict").first
    prediction.get_by_role("radio").first.check()
    prediction.get_by_role("radio").first.evaluate("radio => radio.scrollIntoView(false)")
    page.keyboard.press("Enter")
    for part in (prediction.get_by_role("status"), prediction.locator(".sw-why").first):
        box = part.bounding_box()
        assert 48 <= box["y"] <= 500 - box["height"]


def test_a_lesson_waits_for_its_opening_question_unless_a_section_is_asked_for(visit):
    page = visit("15_hooks.html")
    examples = page.locator("h2 ~ [data-copy]:visible")
    assert examples.count() == 0 and page.locator("[data-exercise]").first.is_visible()
    page.locator(".md-sidebar--secondary").get_by_role("link", name="A real bug").click()
    examples.first.wait_for()
    assert 0 <= page.locator(":target").bounding_box()["y"] < 200
    page = visit("17_streams.html")
    page.get_by_role("button", name="Skip").first.click()
    assert examples.count() > 3


def figure_after_the_question(page):
    """In lesson 2, it shows the very strides that the question asks for."""
    prediction = page.locator("#a-view-is-another-layout ~ .sw-predict").first
    return prediction, prediction.locator(
        "xpath=following-sibling::div[contains(@class, 'sw-figure')]"
    ).first


def test_what_tells_the_answer_waits_for_an_answer_or_a_skip(visit):
    page = visit("02_strides.html#a-view-is-another-layout")
    prediction, figure = figure_after_the_question(page)
    assert not figure.is_visible() and "strides (4, 2)" in figure.text_content()
    assert page.locator("article :is(h2, h3):not(:visible)").count() == 0
    page.emulate_media(media="print")
    assert figure.is_visible() and prediction.locator(".sw-output").is_visible()
    page.emulate_media(media="screen")
    prediction.get_by_role("button", name="Skip").click()
    assert figure.is_visible() and prediction.locator(".sw-output").is_visible()


def test_without_javascript_everything_shows(visit):
    prediction, figure = figure_after_the_question(visit("02_strides.html", scripts=False))
    assert figure.is_visible() and prediction.locator(".sw-right").is_visible()


@pytest.mark.parametrize("way", ["file", "sub-path"])
def test_answers_are_kept_until_the_reader_forgets_them(visit, way):
    page = visit(LESSON, way)
    prediction = page.locator(".sw-predict").first
    prediction.get_by_label("6.0 6.0").check()
    prediction.locator(".sw-commit").click()
    page.locator(".md-footer__link--next").click()
    page.wait_for_url("**/05_overlap.html")
    assert page.locator(".sw-predict[data-answer]").count() == 0
    for come_back in (page.go_back, page.reload):
        come_back()
        assert prediction.get_by_role("status").inner_text() == "That is not what happens."
        assert prediction.get_by_label("6.0 6.0").is_checked()
    with page.expect_navigation():
        page.get_by_role("button", name="Forget my answers").click()
    assert prediction.get_by_label("6.0 6.0").is_enabled()
    page.evaluate("localStorage.setItem(`stridewise answers ${location.pathname}`, '{')")
    page.reload()
    assert prediction.locator(".sw-commit").is_visible()
