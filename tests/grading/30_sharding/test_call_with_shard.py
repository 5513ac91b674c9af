import torch
import torch.distributed as dist
import torch.nn.functional as F

from stridewise.checks import (
    SLACK,
    assert_type,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
    size,
)
from stridewise.checks.peaks import assert_fits_in, following_the_gpu, peak_of
from stridewise.checks.streams import assert_no_race, on_every_rank, read_back, simulated_job

SIMULATED = True
RANKS = 2

HINTS = [
    "Autograd keeps a view of the weight. How can you free the bytes while that view lives? See "
    "'How FSDP frees a weight' in the lesson.",
    "A hook on the result runs just before the function's backward, and a hook on the input runs "
    "just after it. Which hook gathers, and which hook frees?",
    "Allocate the weight once. To gather, resize its storage to weight.nbytes, and call all_gather "
    "on the chunks of weight.data. To free, resize the storage to 0. Register the two hooks only "
    "if result.requires_grad.",
]

WIDTH = 256
WEIGHT_BYTES = 4 * WIDTH * WIDTH


def two_views(x, weight):
    return (x @ weight.T).square()[..., 1:] @ weight[1:]


def scale(x, weight):
    return x.sum() * weight


def test_every_rank_gets_its_result_and_its_gradient(call_with_shard):
    """A rank gets a wrong result, or a wrong gradient of x.

    The ranks have different shards here. Before backward reads the weight, the storage that
    autograd saved must have its bytes and its values again.

    If it raises: Resize the same storage before you write to it. Write through weight.data, so that
    the version counter does not change.
    """
    whole = numbered(4, 3) - 14

    def program(rank, gpu):
        x = (numbered(1, 3) - 10 + rank).requires_grad_()
        wanted = two_views(x, whole)
        wanted.sum().backward()
        x_on_gpu, shard = x.detach().cuda().requires_grad_(), whole.chunk(RANKS)[rank].cuda()
        result = call_with_shard(two_views, x_on_gpu, shard)
        assert_type(result, torch.Tensor)
        assert_no_race(gpu)
        assert_values(read_back(result.detach()), wanted, f"result_of_rank{rank}", close=True)
        if not result.requires_grad:
            fail("x requires grad, but the result does not")
        result.sum().backward()
        assert_no_race(gpu)
        if x_on_gpu.grad is None:
            fail("After backward, x.grad is None")
        if not torch.allclose(read_back(x_on_gpu.grad), x.grad):
            fail(f"On rank {rank}, x.grad should be {x.grad.tolist()}, and has other values")

    on_every_rank(RANKS, program)


def large_inputs(ranks=RANKS, calls=1):
    shards = [torch.zeros(WIDTH // ranks, WIDTH, device="cuda") for _ in range(calls)]
    return torch.ones(1, WIDTH, device="cuda", requires_grad=True), *shards


def assert_no_weight_since(before, when, alive_now):
    if (kept := torch.cuda.memory_allocated() - before) > WEIGHT_BYTES // 8:
        fail(
            f"{when}, {size(kept)} more is allocated. The whole weight has {size(WEIGHT_BYTES)}",
            *alive_now("These new GPU tensors are alive:"),
        )


@for_each(lambda: [("a function that saves two views of the weight", {})])
def test_the_weight_is_freed_after_forward(call_with_shard):
    """The values are right, but gathered memory is still allocated after the call.

    Autograd saved views of the weight, so deleting your name frees nothing. Resize the storage.
    Also keep no list of the gathered parts.
    """
    with simulated_job(RANKS):
        x, shard = large_inputs()
        before = torch.cuda.memory_allocated()
        with following_the_gpu() as alive_now:
            _result = call_with_shard(two_views, x, shard)
            assert_no_weight_since(before, "After forward", alive_now)


def test_the_weight_is_not_kept_on_the_cpu(call_with_shard):
    """The weight leaves the GPU, but your code copies it to the CPU.

    Every rank would then keep the whole model in CPU memory. Gather the weight again instead.
    """
    with simulated_job(RANKS):
        x, shard = large_inputs()
        with peak_of(device="cpu") as found:
            _result = call_with_shard(F.linear, x, shard)
        if found.peak_bytes >= WEIGHT_BYTES // 2:
            fail(f"The call allocated {size(found.peak_bytes)} on the CPU")


def test_the_function_runs_once(call_with_shard):
    """The function does not run exactly once.

    A second forward pass costs time. Keep the graph of the first call, and restore only the weight.
    """
    calls = []

    def counted(x, weight):
        calls.append(None)
        return F.linear(x, weight)

    with simulated_job(RANKS):
        call_with_shard(counted, *large_inputs()).sum().backward()
    if len(calls) != 1:
        fail(f"In one forward and one backward, the function ran {len(calls)} times")


def without_backward():
    yield "an x that does not require grad", {"requires_grad": False, "grad_mode": True}
    yield "a call under torch.no_grad()", {"requires_grad": True, "grad_mode": False}


@for_each(without_backward)
def test_there_may_be_no_backward(call_with_shard, requires_grad, grad_mode):
    """The call goes wrong when no backward will follow.

    The weight must be freed in evaluation too, and the result needs no graph.

    If it raises: Register hooks only if the result requires grad.
    """
    with simulated_job(RANKS), torch.set_grad_enabled(grad_mode):
        x, shard = large_inputs()
        before = torch.cuda.memory_allocated()
        with following_the_gpu() as alive_now:
            result = call_with_shard(F.linear, x.requires_grad_(requires_grad), shard)
            assert_no_weight_since(before, "After forward", alive_now)
        assert_values(read_back(result.detach()), torch.zeros(1, WIDTH))
        if result.requires_grad:
            fail("The result requires grad")


def eight_calls():
    yield "a chain of eight calls on 4 ranks", {"is_a_chain": True}
    yield "eight calls that all get the same x, on 4 ranks", {"is_a_chain": False}


@for_each(eight_calls)
def test_backward_frees_each_weight(call_with_shard, is_a_chain):
    """Backward gathers the weights, but does not free each weight after its use.

    A hook that refers to the weight keeps it alive for as long as the graph lives. Free the weight
    when the gradient of the input has been computed. A hook on x itself waits for every call that
    uses x. A hook on a new view of x waits for only one call.
    """
    with simulated_job(4) as gpu:
        x, *shards = large_inputs(4, calls=8)
        before, results = torch.cuda.memory_allocated(), [x]
        with assert_fits_in(5 * WEIGHT_BYTES + WEIGHT_BYTES // 8 + SLACK):
            for shard in shards:
                results.append(call_with_shard(F.linear, results[-1] if is_a_chain else x, shard))
            (results[-1] if is_a_chain else sum(results)).sum().backward()
        assert_no_race(gpu)
        if (kept := torch.cuda.memory_allocated() - before) > WEIGHT_BYTES // 2:
            fail(
                f"After backward, {size(kept)} more is allocated than before forward. One whole "
                f"weight has {size(WEIGHT_BYTES)}"
            )


def plain_run(call_with_shard):
    x = torch.ones(1, 2, device="cuda", requires_grad=True)
    call_with_shard(F.linear, x, torch.ones(3, 2, device="cuda")).sum().backward()
    return x.grad.tolist(), [[3.0 * dist.get_world_size()] * 2]


def two_calls(call_with_shard, function, x, shard):
    function = {"linear": F.linear, "two views": two_views, "scale": scale}[function]
    x, shards = x.cuda().requires_grad_(), [shard.cuda(), shard.cuda() + 1]
    results = [call_with_shard(function, x, each) for each in shards]
    (results[0] + 2 * results[1]).sum().backward()
    return {
        "results": [read_back(result.detach()) for result in results],
        "x.grad": read_back(x.grad),
        "x afterwards": read_back(x.detach()),
        "the shards afterwards": [read_back(each) for each in shards],
    }


@generator(use=two_calls, close=True, runs=4)
def inputs(draw):
    draw.note("Two calls use the same x, with shard and with shard + 1. One backward follows.")
    function, dtype = draw.choice("linear", "two views", "scale"), torch.float64
    rest = draw.choice((), (2, 2)) if function == "scale" else (3,)
    return {
        "function": function,
        "x": draw.layout(numbered(2, 3, dtype=dtype)),
        "shard": numbered(draw.integer(1, 3), *rest, dtype=dtype),
    }
