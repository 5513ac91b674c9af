import json
import random
from collections import Counter
from itertools import product
from math import prod

import pytest
import torch

PAGE = "reference/explorer.html"
CHAINS = 1500


def numbers(values):
    return ", ".join(map(str, values)) or "()"


def random_step(rng, shape):
    """Mostly valid, so that chains run deep, with a slip now and then."""

    def slip(value):
        return value + rng.choice([-2, -1, 1, 2]) * (rng.random() < 0.04)

    def dimension():
        return slip(rng.randrange(-len(shape), len(shape)) if shape else 0)

    def part(size):
        start, stop = (rng.choice(["", "", rng.randint(-size - 1, size + 1)]) for _ in "ab")
        steps = f"{start}:{stop}:{slip(rng.randint(1, 3))}"
        return rng.choice([steps, ":", "::2", "1:", slip(rng.randint(-size, max(size - 1, 0)))])

    def new_shape():
        sizes, left = [], prod(shape)
        for _ in range(rng.randrange(4)):
            sizes.append(rng.choice([n for n in range(1, (left or 3) + 1) if left % n == 0]))
            left //= sizes[-1]
        sizes.append(rng.choice([-1, left]))
        return numbers(map(slip, rng.sample(sizes, len(sizes))))

    parts = [part(size) for size in shape[: rng.randint(1, 3)]]
    parts.insert(rng.randint(0, len(parts)), rng.choice(["None", "...", "..."]))
    wide = [rng.randint(1, 3) if size == 1 else rng.choice([size, -1]) for size in shape]
    return rng.choice(
        [
            f"[{numbers(parts)}]",
            ".T" if len(shape) == 2 else f".transpose({dimension()}, {dimension()})",
            f".permute({numbers(map(slip, rng.sample(range(len(shape)), len(shape))))})",
            f".expand({numbers(map(slip, [rng.randint(1, 2)] * rng.randrange(2) + wide))})",
            f".unfold({dimension()}, {slip(rng.randint(1, 2))}, {slip(rng.randint(1, 2))})",
            f".view({new_shape()})",
            f".reshape({new_shape()})",
            ".contiguous()",
            ".clone()",
        ]
    )


def facts(kind, t):
    storage = torch.empty(0, dtype=t.dtype).set_(t.untyped_storage()).tolist()
    layout = {"shape": list(t.shape), "strides": list(t.stride()), "offset": t.storage_offset()}
    return [kind, {**layout, "storage": storage}, t.is_contiguous()]


def random_chain(rng):
    """The start, the steps, and what torch makes of each."""
    shape = [rng.choice([1, 2, 2, 3, 4]) for _ in range(rng.randint(1, 3))]
    x = torch.arange(10, 10 + prod(shape)).view(shape)
    steps, expected = [], [facts("new", x)]
    while len(steps) < 6:
        step = random_step(rng, x.shape)
        try:
            y = eval(f"x{step}", {"x": x})
        except (RuntimeError, IndexError, ValueError):
            return numbers(shape), [*steps, step], [*expected, ["raises", None, None]]
        if y.dim() > 6 or prod(size or 1 for size in y.shape) > 240 or min(y.shape, default=0) < 0:
            break
        is_view = y.untyped_storage() is x.untyped_storage()
        steps.append(step)
        expected.append(facts("same" if y is x else "view" if is_view else "copy", y))
        x = y
    return numbers(shape), steps, expected


def test_it_agrees_with_torch(visit):
    rng = random.Random(0)
    chains = [random_chain(rng) for _ in range(CHAINS)]
    answers = visit(PAGE).evaluate(
        """chains => JSON.stringify(chains.map(([shape, steps]) => strideExplorer.run(shape, steps)
        .map(({kind, tensor: t}) => [kind, t, t && strideExplorer.isContiguous(t)])))""",
        [chain[:2] for chain in chains],
    )
    for (shape, steps, expected), got in zip(chains, json.loads(answers), strict=True):
        assert got == expected, (shape, steps)
    kinds = Counter(kind for *_, expected in chains for kind, *_ in expected)
    assert min(kinds[kind] for kind in ("same", "view", "copy", "raises")) > 200


VALUES = "0|1|-1|12|True|False|1.0|None|...|'a'|()|[]|(12,)|(1)|(0, 1)|[1, 0]|(3, 4)|(1, False)"
VALUES += "|(True, 12)|(3, 4.0)|((3, 4),)|torch.contiguous_format|torch.preserve_format"
KEYWORDS = "dim dim0 dim1 dims dimension size shape step implicit memory_format self"
CALLS = """
0, 1, 1|0, 1, 1, 1|True, 1, 1|0, True, 1|0, 1, True|0, 1.0, 1|0, 1, 1.0|(0, 1, 1)|2, True, 3, 4
dim0=0, dim1=1|dim1=0, dim0=1|dim0=0, 1|dim0=0, dim0=1|dim0=True, dim1=0|dimension=0, size=2, step=1
0, 2, step=1|0, step=1, size=2|3, 4, implicit=True|size=(3, 4), implicit=False|size=[2, 2 * 3]
*(0, 1)|*[3], 4|*3|0, 1,|0,, 1|,|+1, -0|--1, 0|- 1|01, 0|00, 1|1_2|1 2|1e0, 0|24 // 2|24 / 2|1 // 0
2 + 2 * 5|(2 + 2) * 3|-True|torch.Size([3, 4])|torch.Size([3.0])|torch.Size(12)|[3, 4)|(3, 4
"""
PARTS = "0|-1|1.0|'a'|None|...|:|1:|True:|::False|1.0:|None:None:None|(1):|:(1,)|:::|1 + 1|"
METHODS = "transpose permute expand unfold view reshape contiguous clone"
FORMATS = ["contiguous_format", "preserve_format", "channels_last", "channels_last_3d"]


def argument_forms():
    values, parts = VALUES.split("|"), PARTS.split("|")
    named = [f"{name}={value}" for name in KEYWORDS.split() for value in values]
    calls = ["", *values, *map(", ".join, product(values, repeat=2)), *named]
    calls += [f"{first}, {it}" for first in ("0", "(3, 4)") for it in named]
    calls += CALLS.strip().replace("\n", "|").split("|")
    steps = [f".{method}({call})" for method in METHODS.split() for call in calls]
    steps += [f"[{', '.join(it)}]" for n in (1, 2) for it in product(parts, repeat=n)]
    steps += [f"[{', '.join(it)}]" for it in product(["...", "None", "0", ":"], repeat=3)]
    steps += ["[()]", "[(0, 1)]", "[(0, None),,]", ".T()", ". T", ".T T", ".vi ew(12)"]
    yield from (((3, 4), step) for step in steps)
    shapes = [(), (3,), (2, 3), (2, 3, 2, 2), (2, 1, 2, 2), (2, 0, 2, 2), (2, 3, 1, 2, 2)]
    for shape, first in product(shapes, ["", ".T", ".transpose(0, -1)"]):
        yield from ((shape, f"{first}.{method}()") for method in METHODS.split())
        for method, name in product(["clone", "contiguous"], FORMATS):
            call = f".{method}(memory_format=torch.{name})"
            yield from ((shape, first + call + again) for again in ("", call))


@pytest.mark.filterwarnings("ignore")  # torch advises against .T on other than two dimensions
def test_it_accepts_the_arguments_that_torch_accepts(visit):
    cases = list(argument_forms())
    answers = visit(PAGE).evaluate(
        """cases => JSON.stringify(JSON.parse(cases)
        .map(([shape, step]) => strideExplorer.run(`${shape}`, [step])[1])
        .map(({kind, tensor: t}) => [kind, t, t && strideExplorer.isContiguous(t)]))""",
        json.dumps(cases),
    )
    wrong = []
    for (shape, step), got in zip(cases, json.loads(answers), strict=True):
        x = torch.arange(10, 10 + prod(shape)).view(shape)
        try:
            y = eval(f"x{step}", {"x": x, "torch": torch})
        except SyntaxError:
            agrees = got[0] in {"raises", "unread"}
        except (TypeError, RuntimeError, IndexError, ValueError, ZeroDivisionError):
            agrees = got[0] == "raises"
        else:
            is_view = y.untyped_storage() is x.untyped_storage()
            agrees = got == facts("same" if y is x else "view" if is_view else "copy", y)
        if not agrees:
            wrong.append((shape, step, got[0]))
    assert wrong == []


def chain(page):
    return page.locator(".sw-explorer input").evaluate_all("all => all.map(it => it.value)")


def control(page, name):
    return page.locator(".sw-explorer").get_by_role("button", name=name, exact=True)


def test_the_address_keeps_the_chain(visit):
    page = visit(PAGE)
    page.get_by_label("x has shape").fill("2, 6")
    page.locator("#things-to-try .headerlink").dispatch_event("click")
    page.get_by_label("b = a").fill("[+1] & #%;é")
    typed = ["2, 6", "[:, 1:]", "[+1] & #%;é"]
    assert page.url.endswith("#things-to-try")
    page.go_back()
    page.wait_for_function("location.search.includes('%23')")
    page.reload()
    assert chain(page) == typed
    page.goto("about:blank")
    page.go_back()
    assert chain(page) == typed
    control(page, "Reset").click()
    assert page.url.endswith(PAGE)


def test_a_link_shows_the_explorer_of_a_lesson(visit):
    page = visit("02_strides.html?shape=6&step=.view(2,3)&steps=1", "sub-path")
    assert chain(page) == ["6", ".view(2,3)"]
    page.locator(".sw-explorer").evaluate("it => it.classList.add('sw-waiting')")
    assert 0 <= page.get_by_label("x has shape").bounding_box()["y"] < 720


def test_a_damaged_address_is_reported(visit):
    page = visit(f"{PAGE}?shape=6&step=.vi")
    assert "A part of it is missing" in page.get_by_role("alert").inner_text()
    assert chain(page) == ["3, 4", "[:, 1:]", ".reshape(-1)"]
    control(page, "clone").click()
    assert page.get_by_role("alert").count() == 0
    for query, said in {
        "step=.T&steps=1": "one shape",
        f"shape=6{'&step=.T' * 11}&steps=11": "more than 10",
        f"shape={'(' * 5000}&steps=0": "too long",
        "shape=%E0%A4&steps=0": "cannot be read",
    }.items():
        page.evaluate("query => history.replaceState(null, '', `?${query}`)", query)
        assert said in page.evaluate("strideExplorer.addressOf(0).read().damage")
        assert page.evaluate("strideExplorer.addressOf(1).read()") == {}


def test_a_double_click_acts_once_and_each_change_can_be_undone(visit):
    page = visit(PAGE)
    seen = [chain(page)]
    control(page, "clone").dblclick()
    seen.append(chain(page))
    control(page, "remove a").dblclick()
    seen.append(chain(page))
    assert seen[1:] == [[*seen[0], ".clone()"], ["3, 4", ".reshape(-1)", ".clone()"]]
    page.get_by_label("b = a").press_sequentially("[0]")
    seen.append(chain(page))
    control(page, "Reset").click()
    page.keyboard.press("ControlOrMeta+z")
    assert chain(page) == seen.pop()
    while seen:
        control(page, "Undo").click()
        assert chain(page) == seen.pop()
    assert control(page, "Undo").is_disabled()


def test_no_key_reaches_the_shortcuts_of_the_theme(visit):
    page = visit(f"{PAGE}?shape=2{'&step=.T' * 9}&steps=9")
    page.evaluate("escaped = []; addEventListener('keydown', event => escaped.push(event.key))")
    # After its click, clone, Undo and Reset each become disabled, and the remove button is gone.
    targets = [control(page, it) for it in ("clone", "Undo", "remove i", "Reset")]
    for target in [*targets, page.locator(".sw-cell").first, page.locator(".sw-layout").first]:
        target.click()
        page.keyboard.type(".,nps/f")
        assert page.evaluate("escaped") == []


def lit(explorer):
    cells = explorer.locator(".sw-lit").all()
    return [cell.get_attribute("aria-label").partition(" is ")[0] for cell in cells]


@pytest.mark.parametrize("page", [PAGE, "02_strides.html"])
def test_by_mouse(visit, page):
    explorer = visit(page).locator(".sw-explorer")
    explorer.evaluate("box => delete box.dataset.waiting")  # a prediction may hold it back
    for name in "ba":
        explorer.get_by_role("button", name=f"remove {name}").click()
    explorer.get_by_label("x has shape").fill("4")
    explorer.get_by_role("button", name="unfold").click()
    assert "strides (1, 1)" in explorer.inner_text()
    explorer.get_by_label("a[1, 0] is 11").hover()
    assert lit(explorer) == ["x[1]", "Cell 1", "a[0, 1]", "a[1, 0]", "Cell 1"]
    assert "also changes x[1], a[0, 1]" in explorer.get_by_role("status").inner_text()

    explorer.get_by_role("button", name="reshape").click()
    explorer.get_by_label("b[1] is 11").hover()
    assert lit(explorer) == ["b[1]", "Cell 1"] and "storage B" in explorer.inner_text()
    assert explorer.locator(".sw-kind").all_inner_texts() == ["view", "copy"]


def test_by_keyboard(visit):
    page = visit(PAGE)
    explorer = page.locator(".sw-explorer")
    explorer.get_by_label("a = x").focus()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type(".T")
    for key in ("Tab", "Tab", "ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    assert lit(explorer) == ["x[1, 1]", "Cell 5", "a[1, 1]", "Cell 5"]
    explorer.get_by_role("button", name="clone").press("Enter")
    assert explorer.locator(".sw-kind").all_inner_texts() == ["view", "copy", "copy"]


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (".T.view(-1)", "would have to merge"),
        (".expand(999, 3, 4)", "up to 240 elements"),
        (".constructor()", "does not support constructor"),
        (".view(1 2)", "expected a comma"),
        ("[[0, 1]]", "advanced indexing"),
        (".transpose((0, 1))", "dim0 must be an integer"),
        ("<img src=x onerror=alert(1)>", "A step is an index"),
    ],
)
def test_a_bad_step_says_why_and_keeps_the_later_ones(visit, step, said):
    explorer = visit(PAGE).locator(".sw-explorer")
    explorer.get_by_label("a = x").fill(step)
    assert said in explorer.locator(".sw-verdict").inner_text()
    assert explorer.get_by_label("b = a").input_value() == ".reshape(-1)"
    assert explorer.locator("img").count() == 0
