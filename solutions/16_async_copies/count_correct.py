"""Remove the hidden waits from an evaluation loop.

`batches` yields pairs of GPU tensors, (logits, labels). A label of -100 marks padding. Return two
Python ints: how many labels equal the argmax of their logits, and how many labels are not padding.
The code below counts correctly, but the CPU waits several times in each batch. Fix that.

>>> def batches():
...     logits, labels = torch.eye(3).cuda(), torch.tensor([0, 2, -100]).cuda()
...     torch.cuda._sleep(1_000_000_000)  # keeps the GPU busy, as a model would
...     yield logits, labels
...     print("GPU finished:", torch.cuda.current_stream().query())
>>> correct, counted = count_correct(batches())  # the CPU does not wait in the loop
GPU finished: False
>>> correct, counted
(1, 2)

Also checked:
- Before `batches` has ended, the CPU must not wait, print a tensor or sleep.
- After the loop, the CPU may wait. But the number of waits must not grow with the number of
  batches.
- You can loop over `batches` only once. The logits of all the batches do not fit on the GPU.

You can assume: there is at least one batch. logits has shape (N, classes). labels is int64, with
shape (N,). N may differ between batches. Each label is -100 or the index of a class. Each row of
logits has only one largest value. When you take a pair, the model's work for that pair is queued on
the current stream.
"""

from collections.abc import Iterable

import torch

from stridewise.course import also_right, mistake

Batches = Iterable[tuple[torch.Tensor, torch.Tensor]]


def count_correct(batches: Batches) -> tuple[int, int]:
    """The sums stay on the GPU until the loop has ended. An argmax is never -100, so a padding
    label never counts as correct, and no mask is needed.
    """
    correct = counted = 0
    for logits, labels in batches:
        correct += (logits.argmax(1) == labels).sum()
        counted += (labels != -100).sum()
    return int(correct), int(counted)


@also_right
def add_up_at_the_end(batches: Batches) -> tuple[int, int]:
    """This keeps two numbers for each batch on the GPU. It adds them up there, and reads once."""
    counts = [
        torch.stack([(logits.argmax(1) == labels).sum(), (labels != -100).sum()])
        for logits, labels in batches
    ]
    correct, counted = torch.stack(counts).sum(0).tolist() if counts else (0, 0)
    return correct, counted


@also_right
def with_one_hot(batches: Batches) -> tuple[int, int]:
    """On a GPU, one_hot reads no value if you give it the number of classes."""
    correct = counted = 0
    for logits, labels in batches:
        picked = torch.nn.functional.one_hot(logits.argmax(1), logits.shape[1])
        correct += (picked.gather(1, labels.clamp(min=0)[:, None])[:, 0] * (labels >= 0)).sum()
        counted += (labels >= 0).sum()
    return int(correct), int(counted)


@mistake(caught_by="test_no_copy_blocks")
def assign_a_number(batches: Batches) -> tuple[int, int]:
    """`picked[rows, columns] = 1` makes the 1 on the CPU, and sends it with a blocking copy."""
    correct = counted = 0
    for logits, labels in batches:
        picked = torch.zeros_like(logits, dtype=torch.int64)
        rows = torch.arange(len(labels), device="cuda")
        picked[rows, logits.argmax(1)] = 1
        correct += (picked[rows, labels.clamp(min=0)] * (labels >= 0)).sum()
        counted += (labels >= 0).sum()
    return int(correct), int(counted)


@mistake(caught_by="test_the_loop_reads_no_value", starter=True)
def as_on_the_cpu(batches: Batches) -> tuple[int, int]:
    """The `if`, both uses of the mask, and item() each make the CPU wait for the GPU."""
    correct = counted = 0
    for logits, labels in batches:
        real = labels != -100
        if real.any():
            hits = logits.argmax(1)[real] == labels[real]
            correct += hits.sum().item()
            counted += len(hits)
    return correct, counted


@mistake(caught_by="test_the_loop_reads_no_value")
def int_for_item(batches: Batches) -> tuple[int, int]:
    """int() needs the value on the CPU, so it waits just as item() does."""
    correct = counted = 0
    for logits, labels in batches:
        correct += int((logits.argmax(1) == labels).sum())
        counted += int((labels != -100).sum())
    return correct, counted


@mistake(caught_by="test_the_loop_reads_no_value")
def show_progress(batches: Batches) -> tuple[int, int]:
    """To print a value, the CPU must first wait until the GPU has computed that value."""
    correct = counted = 0
    for logits, labels in batches:
        correct += (logits.argmax(1) == labels).sum()
        counted += (labels != -100).sum()
        print(f"{correct} right so far")
    return int(correct), int(counted)


@mistake(caught_by="test_no_shape_depends_on_a_value")
def keep_the_mask(batches: Batches) -> tuple[int, int]:
    """The length of x[mask] depends on the values in the mask. So the CPU waits for the GPU to
    count them.
    """
    correct = counted = 0
    for logits, labels in batches:
        real = labels != -100
        hits = logits.argmax(1)[real] == labels[real]
        correct += hits.sum()
        counted += len(hits)
    return int(correct), int(counted)


@mistake(caught_by="test_no_copy_blocks")
def start_from_a_tensor(batches: Batches) -> tuple[int, int]:
    """torch.tensor makes the zero on the CPU, and sends it to the GPU with a blocking copy."""
    correct = torch.tensor(0, device="cuda")
    counted = torch.tensor(0, device="cuda")
    for logits, labels in batches:
        correct += (logits.argmax(1) == labels).sum()
        counted += (labels != -100).sum()
    return int(correct), int(counted)


@mistake(caught_by="test_nothing_else_stops_the_loop")
def synchronize_each_batch(batches: Batches) -> tuple[int, int]:
    """This wait is not needed. The stream already runs the sums after the model's work."""
    correct = counted = 0
    for logits, labels in batches:
        torch.cuda.synchronize()
        correct += (logits.argmax(1) == labels).sum()
        counted += (labels != -100).sum()
    return int(correct), int(counted)


@mistake(caught_by="test_there_is_no_race")
def copy_without_waiting(batches: Batches) -> tuple[int, int]:
    """The CPU does not wait for the copies, so it adds up numbers that may not have arrived."""
    correct = counted = 0
    for logits, labels in batches:
        correct += (logits.argmax(1) == labels).sum().to("cpu", non_blocking=True)
        counted += (labels != -100).sum().to("cpu", non_blocking=True)
    return int(correct), int(counted)


@mistake(caught_by="test_the_waits_do_not_grow_with_the_batches")
def read_each_afterwards(batches: Batches) -> tuple[int, int]:
    """The item() calls come after the loop, but there are still two of them for every batch."""
    correct, counted = [], []
    for logits, labels in batches:
        correct.append((logits.argmax(1) == labels).sum())
        counted.append((labels != -100).sum())
    return sum(n.item() for n in correct), sum(n.item() for n in counted)


@mistake(caught_by="inputs")
def count_in_the_dtype_of_the_logits(batches: Batches) -> tuple[int, int]:
    """float16 cannot hold every whole number above 2,048, and bfloat16 cannot hold every whole
    number above 256. So a large count is rounded.
    """
    correct = counted = 0
    for logits, labels in batches:
        correct += (logits.argmax(1) == labels).sum()
        counted += (labels != -100).to(logits.dtype).sum()
    return int(correct), int(counted)


@mistake(caught_by="test_every_batch_is_counted")
def look_at_the_first_batch(batches: Batches) -> tuple[int, int]:
    """Looking at the first batch takes it out of `batches`. The loop starts at the second batch."""
    _, labels = next(iter(batches))
    correct, counted = labels.new_zeros(()), labels.new_zeros(())
    for logits, labels in batches:
        correct += (logits.argmax(1) == labels).sum()
        counted += (labels != -100).sum()
    return int(correct), int(counted)


@mistake(caught_by="test_a_batch_is_freed_after_its_turn")
def make_a_list_first(batches: Batches) -> tuple[int, int]:
    """The CPU does not wait in the loop, but the list keeps the logits of every batch alive."""
    batches = list(batches)
    correct = sum((logits.argmax(1) == labels).sum() for logits, labels in batches)
    counted = sum((labels != -100).sum() for _, labels in batches)
    return int(correct), int(counted)
