import re
import time

import pytest

SYMPTOMS = "reference/by_symptom.html"
FRAMES = """Traceback (most recent call last):
  File "/home/ana/my-project/train.py", line 212, in <module>
    loss = model(batch["input_ids"]).view(-1)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
"""
IPYTHON = """-----------------------------------
RuntimeError                    Traceback (most recent call last)
Cell In[7], line 3
----> 3 loss.backward()
File ~/venv/torch/_tensor.py:581, in Tensor.backward(self, gradient, retain_graph, create_graph)
"""
CHAINED = (
    f"{FRAMES}IndexError: index out of range in self\n\n"
    f"During handling of the above exception, another exception occurred:\n\n{FRAMES}"
)
WARNING = "/venv/torch/utils.py:91: UserWarning: None of the inputs have requires_grad=True.\n"
IN_STATE_DICT = (
    "RuntimeError: Error(s) in loading state_dict for BertModel:\n\tWhile copying the parameter "
    'named "embeddings.position_ids", whose dimensions in the model are torch.Size([8, 512]) and '
    "whose dimensions in the checkpoint are torch.Size([8, 512]), an exception occurred : ('{}',)."
)
TORCHRUN = (
    "api.py:1002] failed (exitcode: {0}) local_rank: 0\n" + FRAMES + "torch.distributed.elastic."
    "multiprocessing.errors.ChildFailedError: \ntrain.py FAILED\n  exitcode  : {0} (pid: 2137)"
)
# Messages as other programs print them, with the start of the id of their entry.
VARIANTS = {
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total "
    "capacity of 79.15 GiB of which 1.2 GiB is free. Of the allocated memory 70 GiB is allocated "
    "by PyTorch, and 6 GiB is reserved by PyTorch but unallocated.": "torch-outofmemoryerror",
    f"{FRAMES}ValueError: step must be greater than zero\n{TORCHRUN.format(1)}": "a-slice-has",
    TORCHRUN.format(-9): "my-program-prints-killed",
    "trainer exited with exit code 137": "my-program-prints-killed",
    "DefaultCPUAllocator": "defaultcpuallocator",
    "RuntimeError: data. DefaultCPUAllocator: not enough memory: you tried": "defaultcpuallocator",
    "CUBLAS_STATUS_ALLOC_FAILED": "cuda-error-cublas",
    "RuntimeError: CUDA error: out of memory": "cuda-error-out-of-memory",
    "can't convert cuda:0 device type tensor to numpy": "a-tensor-on-the-gpu",
    "RuntimeError: Trying to resize storage that is not resizable": "the-storage-is-not",
    "RuntimeError: cannot pin 'torch.cuda.LongTensor' only dense CPU tensors can be pinned": "can",
    "run.sh: line 4: 9182 Killed   python train.py": "my-program-prints-killed",
    "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.": "my-program-prints",
    "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.": "unexpected-bus",
    "OSError: [Errno 24] Too many open files: '/data/1.png'": "too-many-open-files",
    "RuntimeError: received 0 items of ancdata": "too-many-open-files",
    "ValueError: Attempting to unscale FP16 gradients.": "valueerror-attempting",
    "Bus error (core dumped)": "bus-error",
    "UserWarning: expandable_segments not supported on this platform": "expandable_segments",
    "UserWarning: for fc.weight: copying from a non-meta parameter in the checkpoint to a meta "
    "parameter in the current model, which is a no-op. (Did you mean…)": "copying-from",
    "RuntimeError: Attempting to deserialize object on a CUDA device but": "after-torch-load",
    "RuntimeError: Some tensors share memory, this will lead to": "saving-with-safetensors",
    IN_STATE_DICT.format("Cannot copy out of meta tensor; no data!"): "cannot-copy-out",
    IN_STATE_DICT.format(
        "unsupported operation: more than one element of the written-to tensor refers to a "
        "single memory location."
    ): "loading-a-state-dict",
    "RuntimeError: key_cache must be contiguous": "a-tensor-must-be-contiguous",
    "RuntimeError: self.stride(-1) must be 1 to view BFloat16 as Long (different element sizes), "
    "but got 64": "the-last-stride",
    "RuntimeError: one of the variables needed for gradient computation has been modified by an "
    "inplace operation: [torch.cuda.HalfTensor [8, 9]], which is output 0 of ReluBackward0, is at "
    "version 3; expected version 2 instead.": "a-tensor-that-backward-needs",
    "RuntimeError: Output 2 of UnbindBackward0 is a view and is being modified inplace. This view "
    "is the output of a function that returns multiple views.": "one-of-multiple-views",
    "RuntimeError: a view of a leaf Variable that requires grad is being used in an in-place "
    "operation.": "a-leaf-is-used",
    "RuntimeError: Trying to backward through the graph a second time, but the buffers have "
    "already been freed.": "backward-through",
    "RuntimeError: _unsafe_view does not support automatic differentiation for outputs with "
    "complex dtype.": "an-operation-does-not-support",
    "a.py:3: UserWarning: Use of index_put_ on expanded tensors is deprecated.": "you-write-to",
    "\x1b[0;31mValueError\x1b[0m: step must be greater than zero": "a-slice-has",
    f"ValueError: step must be greater than zero\n{WARNING}": "a-slice-has",
    '"must be contiguous"': "a-tensor-must-be-contiguous",
    "Can't call numpy()": "a-tensor-that-requires-grad",
    '"invalid for input of size"': "the-shape-is-invalid",
}
NOT_COVERED = [
    TORCHRUN.format(1),
    "Process finished with exit code 1",
    f"{WARNING}{FRAMES}KeyError: 'labels'",
    "IndexError: list index out of range",
    "RuntimeError: grad can be implicitly created only for scalar outputs",
    "RuntimeError: The size of tensor a (3) must match the size of tensor b (4) at non-singleton "
    "dimension 1",
    'RuntimeError: Error(s) in loading state_dict for Net: Missing key(s) in state_dict: "w".',
    "RuntimeError: DataLoader worker (pid 7) is killed by signal: Aborted.",
]
WEAK_MATCHES = [
    "exit code",
    "FutureWarning: weight_norm is deprecated.",
    *["data_ptr", "OOM", "shared", "memory leak", "retain_graph=True", "of the tensor", "", "12"],
]
# The page that explains an out-of-memory message comes before the entry, and has its own test.
FIRST_ENTRIES = """all => all.map(text => searchMatch.entriesFor(text)
    .find(entry => !entry.location.includes("oom_message"))?.location ?? "")"""


def first_ids(page, queries):
    found = page.evaluate(FIRST_ENTRIES, list(queries))
    return {query: it.partition("#")[2] for query, it in zip(queries, found, strict=True)}


def search(page, text):
    """Pastes as a mouse does, with no key. Returns the results."""
    box, results = page.locator(".md-search__input"), page.locator(".md-search-result__item")
    box.fill("")
    results.first.wait_for(state="detached")
    box.fill(text)
    results.first.wait_for()
    return results


def test_each_message_and_term_leads_to_its_entry_and_a_weak_match_does_not(visit):
    page = visit(SYMPTOMS)
    shown = page.locator("pre.sw-error").evaluate_all("""all => all.map(output => {
        let heading = output;
        while (heading.tagName !== "H3") heading = heading.previousElementSibling;
        return [output.textContent, heading.id];
    })""")
    assert len(shown) > 25
    wanted = {
        (before + re.sub(r"\b\d+\b", "4096", message)).replace("\n", line_end): name
        for message, name in shown
        for before in ["", FRAMES, IPYTHON, CHAINED, WARNING + FRAMES]
        for line_end in [" ", ""]
        if before != CHAINED or "Warning: " not in message
    }
    assert first_ids(page, wanted) == wanted
    for query, name in first_ids(page, VARIANTS).items():
        assert name.startswith(VARIANTS[query]) and page.locator(f"#{name}").count() == 1, query
    assert set(first_ids(page, NOT_COVERED).values()) == {"if-your-error-is-not-here"}
    assert page.locator("#if-your-error-is-not-here").count() == 1
    assert first_ids(page, WEAK_MATCHES) == dict.fromkeys(WEAK_MATCHES, "")

    page = visit("reference/glossary.html")
    terms = page.locator("article p > strong:first-child").evaluate_all(
        "all => all.map(it => [it.textContent, it.parentElement.id, it.nextSibling.hash])"
    )
    assert len(terms) > 100 and all(link == f"#{name}" for _, name, link in terms)
    wanted = {term: name for term, name, _ in terms}
    wanted |= {"strides": "stride", "pss": "rss-uss-and-pss", '"pinned memory"': "pinned-memory"}
    assert first_ids(page, wanted) == wanted


@pytest.mark.parametrize("way", ["file", "sub-path"])
def test_the_search_box_lists_the_entry_first_and_enter_opens_it(visit, way):
    page = visit("reference/summary.html", way)
    for words, wanted in [
        ("data_ptr", "01_identity"),
        ("record_stream", "18_allocator"),
        ("map_location", "24_loading"),
        ("OOM", "by_symptom"),
        ('"the version counter of"', "12_saved_tensors"),
        ("view size is not compatible with input tensor's size and stride", "04_views_and_copies"),
    ]:
        links = search(page, words).locator("> a:first-child")
        assert wanted in " ".join(links.evaluate_all("all => all.slice(0, 4).map(it => it.href)"))

    started = time.monotonic()
    results = search(page, FRAMES * 500 + "RuntimeError: Cannot copy out of meta tensor; no data!")
    assert time.monotonic() - started < 10
    entry = "#cannot-copy-out-of-meta-tensor-no-data"
    assert results.first.locator("a").first.get_attribute("href").endswith(entry)
    assert "No matching" not in page.locator(".md-search-result__meta").inner_text()
    assert page.locator(".md-search-result__link:not([href$='h='], [href*='h=#'])").count() == 0
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/{SYMPTOMS}{entry}")
    assert page.locator("tr:target").is_visible()

    search(page, "version counter").first.locator("a").first.click()
    page.wait_for_url("**/glossary.html*#version-counter")
    assert (
        page.locator("p:target .headerlink").evaluate("it => getComputedStyle(it).opacity") == "1"
    )
