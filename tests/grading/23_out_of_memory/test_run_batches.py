import torch

from stridewise.checks import Table, assert_items, assert_values, fail, generator, numbered
from stridewise.checks.peaks import alive_at_the_peak, peak_of
from stridewise.checks.streams import read_back, simulate_cuda

SIMULATED = True
MIB = 2**20

HINTS = [
    'See the section "When the sizes change". Which order of sizes needs only one segment?',
    "A small request can use a large unused segment. So call the model on the largest batch first. "
    "The results must still be in the order of `batches`.",
    "Sort the indices of the batches by numel(), with the largest first. Call the model in that "
    "order, and store each result at the index of its batch.",
]

GROWING = [(4, length) for length in (10, 15, 20, 25, 30, 12)]


def row_sums(batch):
    """The size is added, so that padding or joining the batches changes the result."""
    return batch.sum(1) + batch.numel()


def separate(shapes):
    return [torch.ones(shape, device="cuda") for shape in shapes]


def slices(shapes):
    data = torch.ones(40, 40, device="cuda")
    return [data[:rows, :length] for rows, length in shapes]


def after_earlier_work(shapes):
    torch.empty(12 * MIB, dtype=torch.uint8, device="cuda")  # this leaves an unused segment
    return separate(shapes)


def measure(run_batches, shapes, make=separate, scale=1):
    """The MiB that the model requested at each call, the allocator's statistics, and a profile."""
    requests = []

    def model(batch):
        requests.append(scale * batch.numel())
        _hidden = torch.empty(requests[-1], MIB, dtype=torch.uint8, device="cuda")
        return row_sums(batch)

    with simulate_cuda(values=False):
        batches = make(shapes)
        with peak_of(batches, device="cuda") as profile:
            run_batches(model, batches)
        return requests, torch.cuda.memory_stats(), profile


def assert_reserves_little(run_batches, shapes, make=separate, scale=1):
    requests, stats, profile = measure(run_batches, shapes, make, scale)
    peak = stats["reserved_bytes.all.peak"] // MIB
    # The batches and the results share one more segment, of 2 MiB.
    budget = (scale * max(rows * length for rows, length in shapes) + 2) * 1.25
    if peak > budget:
        rows = [
            ["shapes of the batches", ", ".join(map(str, shapes))],
            ["MiB for each call, in your order", ", ".join(map(str, requests))],
        ]
        fail(
            f"The peak of reserved memory was {peak} MiB, and the budget is {budget:.0f} MiB",
            Table(rows),
            *alive_at_the_peak(profile),
        )


def test_the_results_are_in_order(run_batches):
    """The results are not the model's results in the order of `batches`.

    You may call the model in any order. But result[i] must belong to batches[i], even if two
    batches have the same size. Give each batch to the model as it is, with no padding. In this
    check, the model returns batch.sum(1) + batch.numel().
    """
    batches = [numbered(2, length, start=10 * i) for i, length in enumerate((2, 4, 1, 4, 3))]
    with simulate_cuda():
        results = run_batches(row_sums, [batch.cuda() for batch in batches])
        assert_items(results, len(batches))
        for i, batch in enumerate(batches):
            assert_values(read_back(results[i]), row_sums(batch), f"result[{i}]")


def test_no_memory_is_given_back(run_batches):
    """Your code gives memory back to the driver.

    empty_cache() waits for the GPU, and the next batch has to ask the driver for memory again.
    Choose an order of the calls in which one segment is enough.
    """
    _, stats, _ = measure(run_batches, GROWING, after_earlier_work)
    if released := stats["reserved_bytes.all.freed"]:
        fail(f"The allocator gave back {released // MIB} MiB in all, and should give back nothing")


def test_growing_batches_share_one_segment(run_batches):
    """The results are right, but too much memory is reserved.

    A request cannot use a smaller segment, and segments are never joined. So each call that is
    larger than all the earlier calls reserves a new segment. The older segments stay reserved.
    """
    assert_reserves_little(run_batches, GROWING)
    assert_reserves_little(run_batches, [(4, length) for length in (28, 29, 30, 30, 5)], scale=3)
    assert_reserves_little(run_batches, [(4, length) for length in range(5, 25)])


def test_both_sizes_count(run_batches):
    """Too much memory is reserved when the batches differ in both rows and length.

    The largest batch is the batch with the most elements. It may be neither the longest batch nor
    the batch with the most rows.
    """
    assert_reserves_little(run_batches, [(2, 40), (30, 3), (10, 12), (4, 25)])


def test_a_slice_counts_with_its_own_size(run_batches):
    """Too much memory is reserved when the batches are slices of one larger tensor.

    All these batches have the same storage. Compare numel(), and not the size of the storage.
    """
    assert_reserves_little(run_batches, GROWING, slices)


def plain_run(run_batches):
    results = run_batches(torch.sum, [torch.ones(2, n, device="cuda") for n in (1, 3, 2)])
    return [result.item() for result in results], [2, 6, 4]


def with_row_sums(run_batches, batches):
    return {"result": run_batches(row_sums, batches)}


@generator(use=with_row_sums, runs=12)
def inputs(draw):
    draw.note("The model returns batch.sum(1) + batch.numel().")
    return {"batches": [draw.tensor(draw.shape(2, 2)).cuda() for _ in range(draw.integer(1, 4))]}
