import torch

from stridewise import saved_tensors
from stridewise.checks import (
    SLACK,
    Table,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
)
from stridewise.checks.peaks import following_the_gpu
from stridewise.checks.streams import simulate_cuda

SIMULATED = True

HINTS = [
    "Which dtype does softmax return under autocast? Which tensor does softmax save for backward, "
    "and which tensor does the matrix product save?",
    "softmax saves its own result, so a conversion after softmax comes too late. softmax itself "
    'must return 16 bits. The lesson\'s section "Choosing the dtype yourself" shows two ways.',
    "Pass dtype=scores.dtype to softmax. Or switch autocast off in a `with` block, and give "
    "softmax an input that has the dtype of scores.",
]


def dtypes():
    yield "autocast to bfloat16", {"dtype": torch.bfloat16}
    yield "autocast to float16", {"dtype": torch.float16}


NAMES = ("scores", "bias", "values")


def gradient_cases():
    for description, case in dtypes():
        yield description, {**case, "names": NAMES}
    for name in NAMES:
        yield f"requires_grad on {name} only", {"dtype": torch.bfloat16, "names": (name,)}


def large_cases():
    for description, case in gradient_cases():
        yield description, {**case, "sizes": {"queries": 128, "keys": 256}}
    case = {"dtype": torch.float16, "names": NAMES}
    yield "a bias for each query", {**case, "sizes": {"queries": 128, "keys": 256, "full": True}}
    yield "few queries and wide values", {**case, "sizes": {"keys": 256, "width": 64}}


def make(dtype, queries=3, keys=4, width=2, full=False):
    return {
        "scores": numbered(2, queries, keys).cos().to("cuda", dtype),
        "bias": (numbered(queries, keys) if full else numbered(keys)).sin().cuda(),
        "values": numbered(2, keys, width).sin().to("cuda", dtype),
    }


def with_gradients(tensors, names=NAMES):
    """The leaves, and inputs that are computed from those leaves, as in a model."""
    leaves = {name: it.detach().requires_grad_(name in names) for name, it in tensors.items()}
    return leaves, {name: it.clone() for name, it in leaves.items()}


def in_float32(scores, bias, values):
    return ((scores.float() + bias).softmax(dim=-1) @ values.float()).to(scores.dtype)


def under_autocast(attend, scores, bias, values):
    with torch.autocast("cuda", dtype=scores.dtype):
        return attend(scores, bias, values)


@for_each(dtypes)
def test_the_values_are_right(attend_in_16_bits, dtype):
    """The result is not softmax(scores + bias) @ values.

    Take the softmax over the last dimension.

    If it raises: With autocast off, both inputs of a matrix product must have the same dtype. bias
    is float32, so scores + bias is float32 too. scores may be bfloat16 or float16.
    """
    with simulate_cuda():
        expected = in_float32(**make(dtype)).cpu()
        result = under_autocast(attend_in_16_bits, **make(dtype))
    assert_values(result, expected, close=True)


@for_each(dtypes)
def test_the_inputs_are_left_alone(attend_in_16_bits, dtype):
    """The result is right, but your code changed an input.

    `scores += bias` and scores.add_(bias) write to the caller's tensor. Use `+`, which makes a new
    tensor. The caller may still need scores, even if scores is not a leaf.

    If it raises: The inputs may be leaves that require grad. Autograd does not allow an in-place
    change of such a tensor.
    """
    with simulate_cuda():
        leaves, computed = with_gradients(make(dtype))
        for given in (make(dtype), computed, leaves):
            torch.cuda.synchronize()
            with assert_unchanged(**given):
                under_autocast(attend_in_16_bits, **given)
                torch.cuda.synchronize()


@for_each(dtypes)
def test_autocast_is_still_on(attend_in_16_bits, dtype):
    """The result is right, but your code changed the caller's autocast setting.

    Use `with torch.autocast("cuda", enabled=False):`. At the end of that block, the caller's
    setting comes back.
    """
    with simulate_cuda(), torch.autocast("cuda", dtype=dtype):
        attend_in_16_bits(*make(dtype).values())
        if not torch.is_autocast_enabled("cuda"):
            fail("Autocast is off after the call")
        if (after := torch.get_autocast_dtype("cuda")) != dtype:
            fail(f"The dtype of autocast is {after} after the call")


@for_each(gradient_cases)
def test_every_input_gets_its_gradient(attend_in_16_bits, dtype, names):
    """The result is right, but a gradient is missing or wrong.

    detach() and no_grad() save memory only because they cut the graph. Keep the graph, and make
    the tensor that it saves smaller.
    """
    with simulate_cuda():
        expected, given = with_gradients(make(dtype), names)
        in_float32(**given).sum().backward()
        got, given = with_gradients(make(dtype), names)
        result = under_autocast(attend_in_16_bits, **given)
        if result.requires_grad:
            result.sum().backward()
    for name in names:
        leaf = got[name]
        if leaf.grad is None:
            fail(f"{name} got no gradient")
        wanted = expected[name].grad.bfloat16()
        assert_values(leaf.grad.bfloat16(), wanted, f"{name}.grad", close=True)


@for_each(large_cases)
def test_the_graph_keeps_two_bytes_for_each_score(attend_in_16_bits, dtype, names, sizes):
    """The result is right, but too much memory stays alive until backward.

    Under autocast, softmax returns float32 for any input, and it saves that result for backward.
    The matrix product then saves a 16-bit copy. If softmax itself returns 16 bits, both operations
    save the same tensor. A copy of values or of bias also counts, if the graph saves that copy.
    """
    with simulate_cuda():
        _, given = with_gradients(make(dtype, **sizes), names)
        before = torch.cuda.memory_allocated()
        with following_the_gpu() as alive_now:
            result = under_autocast(attend_in_16_bits, **given)
            alive = alive_now("This new memory was alive after the call:")
        kept = torch.cuda.memory_allocated() - before - result.nbytes
    count = given["scores"].numel()
    if kept > 2 * count + SLACK:
        rows = [
            [node.name, str(saved.dtype), str(saved.shape)]
            for node in saved_tensors(result).nodes
            for saved in node.saved
        ]
        fail(
            f"The call kept {kept / count:.1f} bytes for each element of scores, and the budget is "
            "2 bytes. The table shows what the graph saved",
            Table([["saved by", "dtype", "shape"], *rows]),
            *alive,
        )


def attend(answer, scores, bias, values):
    return {"result": under_autocast(answer, scores, bias, values)}


@generator(use=attend, close=True, runs=10)
def inputs(draw):
    dtype = draw.choice(torch.bfloat16, torch.float16)
    *batch, queries, keys = draw.shape(2, 4)
    scores = numbered(*batch, queries, keys).cos().to("cuda", dtype)
    bias = numbered(*draw.choice((keys,), (queries, keys))).sin().cuda()
    values = numbered(*batch, keys, draw.integer(1, 3)).sin().to("cuda", dtype)
    return {"scores": draw.layout(scores), "bias": draw.layout(bias), "values": draw.layout(values)}


def plain_run(attend_in_16_bits):
    _, given = with_gradients(make(torch.bfloat16, 128, 256))
    under_autocast(attend_in_16_bits, **given)  # the first matrix product allocates a workspace
    before = torch.cuda.memory_allocated()
    result = under_autocast(attend_in_16_bits, **given)
    kept = torch.cuda.memory_allocated() - before
    return (result.dtype, kept // given["scores"].numel()), (torch.bfloat16, 2)
