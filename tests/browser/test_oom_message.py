import textwrap
from itertools import product

import pytest
import torch

import stridewise as sw
from stridewise.course.catalogue import load_course

NEW = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {}. GPU 0 has a total capacity "
    "of 24.00 GiB of which {} is free. {}Of the allocated memory {} is allocated by PyTorch, and "
    "{} is reserved by PyTorch but unallocated. If reserved but unallocated memory is large try"
)
OWN = "Including non-PyTorch memory, this process has {} memory in use. "
OLD = (
    "RuntimeError: CUDA out of memory. Tried to allocate {} (GPU 0; 12.00 GiB total capacity; {} "
    "already allocated; {} free; {})"
)
FULL = NEW.format("20.00 MiB", "8.00 MiB", OWN.format("23.98 GiB"), "23.20 GiB", "300.00 MiB")
GAPS = NEW.format("2.00 GiB", "1.00 GiB", OWN.format("23.00 GiB"), "15.00 GiB", "7.50 GiB")
SHARED = "Process 7 has 16.00 GiB memory in use. "
LARGE = NEW.replace("24.00", "79.15")
POOLS = "{} allocated in private pools (e.g., CUDA Graphs)"
ASYNC = (
    "Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently allocated   : "
    "{}\nRequested   : 30.00 MiB\nDevice limit   : 24.00 GiB\nFree (according to CUDA): 0 bytes\n"
    "PyTorch limit (set by user-supplied memory fraction)\n    : 17179869184.00 GiB"
)
XPU = (
    "XPU out of memory. Tried to allocate 5.00 GiB. GPU 0 has a total capacity of 16.00 GiB. Of "
    "the allocated memory {} is allocated by PyTorch, and 0 bytes is reserved by PyTorch but "
    "unallocated."
)
PREFIXES = [
    "",
    "trainer-1  | ",
    "[rank12]: ",
    "[default0]:",
    " 3: ",
    "node-7: ",
    "2031-01-05T10:11:{second:02}.{line}Z ",
    "Jan 05 10:11:{second:02} gpu1 python[812]: ",
    "(RayTrainWorker pid=4121, ip=10.0.0.12) ",
    "ERROR 01-05 10:11:{second:02} [core.py:588] ",
    "{line}.4s {line} ",
    "E   ",
    "> ",
]
MESSAGES = [
    ("tensors", FULL),
    ("tensors", FULL.replace("capacity", "capacty").replace("CUDA", "HIP")),
    ("tensors", NEW.format("9.00 GiB", "1.00 GiB", "", "18.00 GiB", "4.50 GiB")),
    (
        "tensors",
        NEW.format("1.00 GiB", "0 bytes", SHARED.replace("16", "24"), "23.00 GiB", "0 bytes"),
    ),
    ("tensors", OLD.format("2.00 MiB", "11.10 GiB", "0 bytes", "11.20 GiB reserved in total by")),
    ("tensors", OLD.format("1024.00 KiB", "11.50 GiB", "576.00 KiB", "30.00 MiB cached")),
    ("fragmentation", GAPS),
    ("fragmentation", "\n".join(f"│ {GAPS[at : at + 37]} │" for at in range(0, len(GAPS), 37))),
    ("fragmentation", f"Traceback:\n  <b>x</b>\n{GAPS}\n\nDuring handling:\n[rank0]: {FULL}"),
    ("fragmentation", LARGE.format("20.00 MiB", "9.00 MiB", "", "71.00 GiB", "7.50 GiB")),
    ("tensors", NEW.format("20.00 MiB", "0 bytes", "", "30.00 GiB", "6.00 GiB")),  # on Windows
    (
        "inconsistent",
        OLD.format("2.00 MiB", "11.10 GiB", "0 bytes", "111.20 GiB reserved in total"),
    ),
    (
        "inconsistent",
        OLD.format("2.00 MiB", "111.10 GiB", "0 bytes", "11.20 GiB reserved in total"),
    ),
    ("inconsistent", GAPS.replace("1.00 GiB is free", "11.00 GiB is free")),
    ("graphs", FULL.replace("PyTorch, and", f"PyTorch, with {POOLS.format('22.00 GiB')}, and")),
    ("tensors", FULL.replace("PyTorch, and", f"PyTorch, with {POOLS.format('2.00 MiB')}, and")),
    ("tensors", FULL.replace("23.98", "17179869184.00")),
    ("tensors", ASYNC.format("23.10 GiB")),
    ("partial", ASYNC.format("3.10 GiB")),
    ("incomplete", "torch.OutOfMemoryError: Allocation on device "),
    ("partial", XPU.format("0 bytes")),
    ("tensors", XPU.format("13.00 GiB")),
    ("cpu", "step 41: loss 2.1\n 12%|#2  | 3.1it/s]Killed\n$ nvidia-smi"),
    ("cpu", "failed (exitcode: -9) local_rank: 0"),
    ("unknown", "failed (exitcode: 1) local_rank: 0\nKilled by signal 2."),
    (
        "fragmentation",
        OLD.format("2.00 GiB", "6.00 GiB", "1.00 GiB", "10.20 GiB reserved in total"),
    ),
    ("fragmentation", OLD.format("2.00 GiB", "6.00 GiB", "1.00 GiB", "4.20 GiB cached")),
    (
        "process",
        NEW.format("1.00 GiB", "0 bytes", SHARED + OWN.format("8.00 GiB"), "7.50 GiB", "0 bytes"),
    ),
    ("process", OLD.format("36.00 MiB", "990.00 MiB", "8.00 MiB", "1010.00 MiB reserved in total")),
    ("outside", NEW.format("1.00 GiB", "0 bytes", OWN.format("24.00 GiB"), "2.00 GiB", "0 bytes")),
    ("limit", NEW.format("2.00 GiB", "12.00 GiB", "12.00 GiB allowed; ", "11.00 GiB", "0 bytes")),
    ("huge", OLD.format("900.00 GiB", "1.00 GiB", "10.00 GiB", "0 bytes cached")),
    ("huge", "CUDA out of memory. Tried to allocate more than 1EB memory."),
    ("unclear", OLD.format("12.50 MiB", "8.00 MiB", "9.00 GiB", "4.00 MiB cached")),
    ("incomplete", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB. GPU"),
    ("cpu", "DefaultCPUAllocator: can't allocate memory: you tried to allocate 4000000 bytes."),
    ("cpu", "Killed"),
    ("driver", "RuntimeError: CUDA error: out of memory"),
    ("mps", "MPS backend out of memory (MPS allocated: 8.00 GiB). Tried to allocate 1.00 GiB"),
    ("unknown", "<img src=x onerror=alert(1)>"),
]


PASTE = """text => {
    const clipboardData = new DataTransfer();
    clipboardData.setData('text', text);
    document.activeElement.dispatchEvent(new ClipboardEvent('paste', {clipboardData}));
    document.activeElement.value = text }"""
COLOURS = "button => ['color', 'backgroundColor'].map(name => getComputedStyle(button)[name])"


def paste(page, message):
    page.get_by_label("Your message").fill(message)
    return page.locator(".sw-oom-result")


def test_each_form_of_the_message_gets_its_cause(visit):
    page = visit("reference/oom_message.html")
    found = [paste(page, message).get_attribute("data-found") for _, message in MESSAGES]
    assert found == [cause for cause, _ in MESSAGES]
    assert paste(page, " ").inner_text() == ""


def logged(message, prefix, width, wraps_words):
    lines = textwrap.wrap(message, width)
    if not wraps_words:
        lines = [message[at : at + width] for at in range(0, len(message), width)]
    numbered = enumerate(["Traceback (most recent call last):", *lines, "done"], 7)
    return "\n".join(prefix.format(second=at, line=at * 11) + line for at, line in numbered)


def test_a_prefix_on_each_line_changes_no_number(visit):
    page = visit("reference/oom_message.html")
    read = "logs => logs.map(log => OomMessage.read(log).messages)"
    old = OLD.format("146.00 MiB", "7.10 GiB", "0 bytes", "7.30 GiB reserved in total by PyTorch")
    for message in (GAPS.replace("Including", SHARED + "Including"), old, XPU.format("1.00 GiB")):
        ways = product(PREFIXES, range(30, 160, 7), (True, False))
        logs = [logged(message, *way) for way in ways]
        clean, *found = page.evaluate(read, [message, *logs])
        assert len(clean) == 1 and clean[0]["total"]
        assert [log for log, numbers in zip(logs, found, strict=True) if numbers != clean] == []


def test_the_page_and_lesson_23_have_one_rule(visit):
    exec(load_course().exercises["oom_cause"].solution.reference.source, answer := {})
    rule = answer["oom_cause"]
    names = {"fragmentation": "fragmentation", "another process": "process"}
    total, margin, context, free = 24 * 1024, 0.05 * 24 * 1024, 500, 10
    messages, wanted = [], []
    for request, unused, others in product((20, 900, 5000), (0, 700, 1500, 7000), (0, 900, 8000)):
        in_use = total - free - others
        sizes = (request, free, in_use, in_use - context - unused, unused)
        asked, left, own, *rest = (f"{size}.00 MiB" for size in sizes)
        messages.append(NEW.format(asked, left, OWN.format(own), *rest))
        wanted.append(names.get(rule(request + margin, total, free, in_use, unused), "tensors"))
    causes = "all => all.map(text => OomCause.diagnose(OomMessage.read(text).messages[0]).cause)"
    assert visit("reference/oom_message.html").evaluate(causes, messages) == wanted
    assert len(set(wanted)) == 3


def test_several_ranks_messages_are_listed_and_each_can_be_chosen(visit):
    page = visit("reference/oom_message.html")
    result = paste(page, f"[rank0]: {FULL}\n[rank1]: {GAPS.replace('GPU 0', 'GPU 1')}\n{FULL}")
    assert "2 different messages" in page.locator(".sw-oom-several").inner_text()
    assert result.get_attribute("data-found") == "tensors"
    page.get_by_label("Message 2, GPU 1: Fragmentation").check()
    assert result.get_attribute("data-found") == "fragmentation"


@pytest.mark.parametrize("way", ["file", "sub-path"])
def test_search_opens_the_page_with_the_message_filled_in(visit, way):
    page = visit("index.html", way)
    page.locator(".md-search__input").focus()
    log = logged(GAPS, "trainer-1 | ", 44, True)
    page.evaluate(PASTE, log)
    page.keyboard.press("Enter")
    page.locator(".sw-oom-result[data-found=fragmentation]").wait_for()
    assert log.endswith(page.get_by_label("Your message").input_value())
    assert page.url.endswith("oom_message.html")


def test_every_number_is_explained_and_a_lesson_is_named(visit):
    result = paste(visit("reference/oom_message.html", "sub-path"), GAPS)
    sizes = result.locator("td:nth-child(2)").all_inner_texts()
    assert sorted(sizes) == sorted(f"{it:.2f} GiB" for it in (2, 24, 1, 23, 15, 7.5))
    result.get_by_role("link", name="Lesson 23").click()
    result.page.wait_for_url("**/23_out_of_memory.html")


def test_the_examples_show_the_three_usual_causes(visit):
    page, found = visit("reference/oom_message.html"), []
    page.add_style_tag(content="* { transition: none !important }")
    for button in page.locator("[data-example]").all():
        button.click()
        assert button.evaluate(COLOURS) == ["rgb(255, 255, 255)", "rgb(29, 78, 216)"]
        found.append(page.locator(".sw-oom-result").get_attribute("data-found"))
    assert found == ["tensors", "fragmentation", "process"]


def test_the_allocators_own_message_is_understood(visit):
    def new(mib):
        return torch.empty(mib * 2**20, dtype=torch.uint8, device="cuda")

    with sw.simulate_cuda("1GiB", values=False), pytest.raises(torch.OutOfMemoryError) as error:
        new(900)
        _ = new(2), new(950)
    result = paste(visit("reference/oom_message.html"), str(error.value))
    assert result.get_attribute("data-found") == "fragmentation"
