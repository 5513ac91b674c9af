"""flash_attn, bitsandbytes and Triton. Small packages of our own stand in for the last two."""

import importlib
import importlib.metadata
import importlib.util
import json
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import stridewise as sw
from stridewise.cuda.adapter.refusals import NotSimulatedError

MIB = 2**20
RECORDED = json.loads((Path(__file__).parents[2] / "trials" / "libraries.json").read_text())


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes a package, and forgets it after the test."""
    packages = set()

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]

    def write(files):
        packages.update(Path(name).parts[0].removesuffix(".py") for name in files)
        if any(map(importlib.util.find_spec, packages)):
            pytest.skip("the real package is installed")
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path)

    yield write
    if packages and all(
        str(tmp_path) in repr(sys.modules.get(name, tmp_path)) for name in packages
    ):
        forget()


# flash_attn


def plain_attention(q, k, v, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None):
    """One query at a time, for one sequence of S, H, D."""
    k, v = (part.repeat_interleave(q.shape[1] // k.shape[1], 1) for part in (k, v))
    rows = []
    for row, query in enumerate(q):
        own, (left, right) = row + len(k) - len(q), window_size
        first = 0 if left < 0 else max(0, own - left)
        last = own if causal else len(k) - 1 if right < 0 else min(len(k) - 1, own + right)
        seen = torch.arange(first, max(first, last + 1))
        scores = (k[seen] * query).sum(-1) / q.shape[-1] ** 0.5
        scores = softcap * torch.tanh(scores / softcap) if softcap else scores
        if alibi_slopes is not None:
            scores = scores - (seen - own).abs()[:, None] * alibi_slopes
        rows.append((scores.softmax(0)[..., None] * v[seen]).sum(0))
    return torch.stack(rows)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(("queries", "keys", "width"), [(6, 6, 8), (3, 7, 12), (7, 3, 8)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True},
        {"window_size": (2, 1), "softcap": 1.5},
        {"causal": True, "window_size": (1, 1), "alibi_slopes": torch.tensor([0.5, 0.2, 0.1, 1])},
    ],
)
def test_flash_attn_gives_the_values_and_gradients_of_plain_attention(
    is_packed, queries, keys, width, options
):
    torch.manual_seed(0)
    shapes = (queries, 4), (keys, 2), (keys, 2), (queries, 4)
    *parts, upstream = (torch.randn(2, *shape, width).half() for shape in shapes)
    exact = [part.float().requires_grad_() for part in parts]
    expected = torch.stack([plain_attention(*one, **options) for one in zip(*exact, strict=True)])
    expected.backward(upstream.float())
    with sw.simulate_cuda() as gpu, torch.autocast("cuda", torch.bfloat16):
        from flash_attn import flash_attn_func, flash_attn_varlen_func

        parts = [part.cuda().requires_grad_() for part in parts]
        given = {name: x.cuda() if torch.is_tensor(x) else x for name, x in options.items()}
        if is_packed:
            starts = [torch.arange(3, dtype=torch.int32).cuda() * n for n in (queries, keys)]
            tokens = [part.flatten(0, 1) for part in parts]
            result = flash_attn_varlen_func(*tokens, *starts, queries, keys, **given)
        else:
            result = flash_attn_func(*parts, **given)
        result.view_as(upstream).backward(upstream.cuda())
    assert not gpu.races and "flash_attn" in gpu.notes[0]
    for got, right in zip(
        [result.view_as(upstream), *(part.grad for part in parts)],
        [expected, *(part.grad for part in exact)],
        strict=True,
    ):
        torch.testing.assert_close(got.float(), right, atol=4e-3, rtol=4e-3)


def test_flash_attn_drops_the_same_weights_in_backward():
    with sw.simulate_cuda():
        from flash_attn import flash_attn_func

        q = torch.zeros(1, 8, 1, 8, dtype=torch.float16, device="cuda")
        v = torch.eye(8, dtype=torch.float16, device="cuda").view_as(q).requires_grad_()
        weights = flash_attn_func(q, q, v, dropout_p=0.5)
        weights.backward(v.detach())
    assert weights.unique().tolist() == [0, 0.25]
    assert torch.equal(v.grad.view(8, 8), weights.view(8, 8).T)


@pytest.mark.parametrize(
    ("job", "groups", "width"),
    [
        ("flash_attn_func", 16, 64),
        ("flash_attn_func, grouped", 4, 100),
        ("flash_attn_varlen_func", 16, 128),
        ("flash_attn_varlen_func, grouped", 2, 80),
    ],
)
def test_flash_attn_needs_the_memory_of_torchs_kernel(job, groups, width):
    with sw.simulate_cuda(values=False):
        from flash_attn import flash_attn_func, flash_attn_varlen_func

        options = {"dtype": torch.float16, "device": "cuda", "requires_grad": True}
        parts = [torch.zeros(4, 2000, heads, width, **options) for heads in (16, groups, groups)]
        if "varlen" in job:
            starts = torch.tensor([0, 100, 3000, 3500, 7000, 8000], dtype=torch.int32).cuda()
            tokens = [part.flatten(0, 1) for part in parts]
            result = flash_attn_varlen_func(*tokens, starts, starts, 3500, 3500)
        else:
            result = flash_attn_func(*parts)
        result.sum().backward()
        assert torch.cuda.max_memory_allocated() == pytest.approx(RECORDED[job], rel=0.002)


@pytest.mark.parametrize(
    ("card", "dtype", "words"),
    [("t4", torch.float16, "Ampere GPUs or newer"), ("l4", torch.float32, "fp16 and bf16")],
)
def test_flash_attn_raises_the_errors_of_the_real_package(card, dtype, words):
    with sw.simulate_cuda(gpu=card), pytest.raises(RuntimeError, match=words):
        q = torch.zeros(1, 2, 1, 8, dtype=dtype, device="cuda")
        importlib.import_module("flash_attn").flash_attn_func(q, q, q)


def test_a_test_for_flash_attn_gets_the_true_answer_and_a_plain_import_gets_ours():
    if importlib.util.find_spec("flash_attn"):
        pytest.skip("the real package is installed")
    with sw.simulate_cuda():
        assert importlib.util.find_spec("flash_attn") is None
        try:
            import flash_attn
        except ImportError:
            flash_attn = None
        assert flash_attn is None
        from flash_attn.bert_padding import pad_input, unpad_input

        assert importlib.metadata.version("flash-attn").startswith("2.")
        x, mask = torch.arange(1, 7).view(2, 3, 1), torch.tensor([[1, 1, 0], [0, 0, 1]])
        tokens, indices, starts, longest, _ = unpad_input(x, mask)
        assert (tokens.flatten().tolist(), starts.tolist(), longest) == ([1, 2, 6], [0, 2, 3], 2)
        assert torch.equal(pad_input(tokens, indices, 2, 3), x * mask[..., None])
        with pytest.raises(NotSimulatedError, match=r"flash_attn\.ops"):
            import flash_attn.ops
    assert "flash_attn" not in sys.modules and importlib.util.find_spec("flash_attn") is None


def test_an_installed_flash_attn_keeps_only_its_other_modules(install):
    install({"flash_attn/__init__.py": "import flash_attn_2_cuda", "flash_attn/layers.py": "X = 3"})
    with sw.simulate_cuda():
        assert importlib.util.find_spec("flash_attn")
        from flash_attn import flash_attn_with_kvcache, layers

        assert layers.X == 3
        with pytest.raises(NotSimulatedError, match="flash_attn_with_kvcache"):
            flash_attn_with_kvcache()


# bitsandbytes

BITSANDBYTES = {
    "bitsandbytes/__init__.py": """
        import torch
        from . import functional
        from .backends.cuda import ops

        library = torch.library.Library("bitsandbytes", "DEF")
        library.define("gemv_4bit(Tensor A) -> Tensor")
        library.impl("gemv_4bit", ops.multiply, "CUDA")
        library.impl("gemv_4bit", lambda A: A * 2, "CPU")
        library.define("optimizer_update_32bit(Tensor(a!) p, Tensor(b!) state1) -> ()")
        def update(p, state1):
            p.sub_(state1.add_(1))
        library.impl("optimizer_update_32bit", update, "CPU")
        library.impl("optimizer_update_32bit", lambda p, state1: None, "Meta")
    """,
    "bitsandbytes/functional.py": """
        get_paged = fill = prefetch_tensor = get_ptr = id
        name2qmap = {}
    """,
    "bitsandbytes/backends/cuda/ops.py": """
        import functools, torch
        lib, _get_raw_stream = None, torch._C._cuda_getCurrentRawStream

        @functools.cache
        def copies():
            return torch.cuda.get_device_properties().major

        def multiply(A):
            unpacked, out = A.new_empty(copies(), *A.shape), torch.empty_like(A)
            lib.multiply(unpacked.data_ptr(), out.data_ptr(), _get_raw_stream(A.device.index))
            return out
    """,
}


def test_bitsandbytes_has_the_memory_of_its_cuda_kernels_and_the_values_of_the_cpus(install):
    install(BITSANDBYTES)
    for values, card, copies in (True, "t4", 7), (False, "t4", 7), (False, "h100", 9):
        with sw.simulate_cuda(values=values, gpu=card) as gpu:
            import bitsandbytes
            from bitsandbytes import functional

            x = functional.name2qmap.setdefault("dynamic", torch.ones(MIB // 4, device="cuda"))
            y = torch.ops.bitsandbytes.gemv_4bit(x)
            assert torch.cuda.max_memory_allocated() == (2 + copies) * MIB
            functional.fill(state := functional.get_paged(len(x)), 0)
            for _ in range(2):
                torch.ops.bitsandbytes.optimizer_update_32bit(y, state)
            assert torch.cuda.memory_allocated() == 2 * MIB
            assert not values or (y[0].item(), state[0].item()) == (2 - 1 - 2, 2)
            with pytest.raises(RuntimeError, match="same device"):
                torch.ops.bitsandbytes.optimizer_update_32bit(y, torch.zeros(len(x)))
            with pytest.raises(NotSimulatedError, match="C library of bitsandbytes"):
                functional.get_ptr(x)
        assert any("paged optimizer" in note for note in gpu.notes)
        assert functional.get_paged is id and bitsandbytes.ops.lib is None


# Kernels that we do not know

TRITON = {
    "triton/__init__.py": "from .runtime import autotuner, jit",
    "triton/runtime/__init__.py": "driver = object()",
    "triton/runtime/autotuner.py": "class Autotuner:\n    run = None",
    "triton/runtime/jit.py": """
        import inspect

        class JITFunction:
            def __init__(self, fn):
                self.fn, self.arg_names = fn, list(inspect.signature(fn).parameters)
            def __getitem__(self, grid):
                return lambda *args, **kwargs: self.run(*args, grid=grid, warmup=False, **kwargs)
            def run(self, *args, **kwargs):
                raise RuntimeError("0 active drivers")
    """,
}


def count_labels(labels, counts, other, tl=None, helper=None):
    label = tl.load(labels + tl.program_id(0))
    place = counts + label
    tl.atomic_add(place, 1)
    helper(other)


def test_a_triton_kernel_makes_unknown_only_what_it_may_write(install):
    install(TRITON)
    for position, is_known in enumerate([True, False, False]):
        with sw.simulate_cuda(values=False) as gpu:
            from triton.runtime.jit import JITFunction

            tensors = [torch.tensor([7, 5]).cuda() for _ in range(3)]
            JITFunction(count_labels)[(2,)](*tensors[:2], other=tensors[2])
            assert (tensors[position].tolist() == [7, 5]) == is_known
        assert any("Triton kernel count_labels" in note for note in gpu.notes)
    with sw.simulate_cuda(), pytest.raises(NotSimulatedError, match="Triton kernel count_labels"):
        JITFunction(count_labels)[(2,)](torch.zeros(2).cuda())


def test_a_missing_triton_is_not_the_programs_bug():
    if importlib.util.find_spec("triton"):
        pytest.skip("the real package is installed")
    with sw.simulate_cuda(), pytest.raises(NotSimulatedError, match="triton") as caught:
        import triton  # noqa: F401
    assert isinstance(caught.value, ModuleNotFoundError)


def test_an_operator_that_we_do_not_know_is_noted():
    @torch.library.custom_op("some_library::loss", mutates_args=())
    def loss(x: torch.Tensor) -> torch.Tensor:
        return x.sum()

    loss.register_fake(lambda x: x.new_empty(()))
    with sw.simulate_cuda(values=False) as gpu:
        loss(torch.zeros(4, device="cuda"))
    assert any("some_library::loss" in note for note in gpu.notes)


# Questions about the card


@pytest.mark.parametrize(
    ("card", "name", "is_ampere", "processors"),
    [("t4", "Tesla T4", False, 40), ("l4", "NVIDIA L4", True, 58)],
)
def test_answers_follow_the_card(card, name, is_ampere, processors):
    with sw.simulate_cuda(gpu=card):
        cuda, backends = torch.cuda, torch.backends.cuda
        assert cuda.get_device_name() == name
        assert cuda.is_bf16_supported()  # as on a real T4, which emulates it
        assert cuda.is_bf16_supported(including_emulation=False) == is_ampere
        assert cuda.is_tf32_supported() == is_ampere
        assert cuda.get_device_properties(0).multi_processor_count == processors
        assert (cuda.get_device_capability(cuda.device(0))[0] >= 8) == is_ampere
        q = torch.zeros(1, 2, 8, 64, dtype=torch.float16, device="cuda")
        params = backends.SDPAParams(q, q, q, None, 0.0, False, False)
        assert backends.can_use_flash_attention(params) == is_ampere


def test_a_program_sees_a_build_for_cuda_only_inside_the_block():
    before = torch.version.cuda, torch.backends.cuda.is_built()
    with sw.simulate_cuda():
        assert torch.version.cuda and torch.backends.cuda.is_built()
        assert torch.backends.cudnn.is_available() and torch._C._cuda_getDeviceCount() == 1
        properties = torch.cuda.get_device_properties(0)
        assert properties.memory_clock_rate * properties.memory_bus_width * properties.clock_rate
        assert not hasattr(torch._C, "_cuda_no_such_name")
        if not before[1]:
            with pytest.raises(NotSimulatedError, match=r"torch\._C\._cuda_getArchFlags"):
                torch._C._cuda_getArchFlags()
    assert (torch.version.cuda, torch.backends.cuda.is_built()) == before


@pytest.mark.parametrize(
    ("options", "has_graphs"),
    [
        ({"mode": "reduce-overhead"}, True),
        ({"mode": "max-autotune"}, True),
        ({"options": {"triton.cudagraphs": True}}, True),
        ({"mode": "max-autotune-no-cudagraphs"}, False),
        ({}, False),
    ],
)
def test_a_note_says_when_compiled_code_would_use_cuda_graphs(options, has_graphs):
    with sw.simulate_cuda() as gpu:
        torch.nn.ReLU().compile(**options)
    assert any("CUDA graphs" in note for note in gpu.notes) == has_graphs


def test_compiled_code_is_noted_only_when_it_runs():
    with sw.simulate_cuda() as gpu:
        double = torch.compile(lambda x: x * 2)
        assert not gpu.notes
        double(torch.ones(2, device="cuda"))
        assert "ran eagerly" in gpu.notes[0]


TRANSFORMERS = {
    "transformers/__init__.py": "",
    "transformers/utils/import_utils.py": """
        import functools, importlib.metadata, importlib.util

        @functools.cache
        def is_flash_attn_2_available():
            found = importlib.util.find_spec("flash_attn")
            return bool(found and importlib.metadata.version("flash_attn"))
    """,
    "transformers/modeling_utils.py": """
        from .utils.import_utils import is_flash_attn_2_available

        class PreTrainedModel:
            def _check_and_adjust_attn_implementation(self, attn_implementation):
                return attn_implementation, is_flash_attn_2_available()
    """,
}


def test_transformers_finds_flash_attn_once_a_model_asks_for_it(install):
    install(TRANSFORMERS)
    from transformers.modeling_utils import PreTrainedModel

    def choose(name):
        return PreTrainedModel()._check_and_adjust_attn_implementation(name)

    with sw.simulate_cuda():
        assert choose("sdpa") == ("sdpa", False)
        assert choose("kernels-community/flash-attn2") == ("flash_attention_2", True)
        with pytest.raises(NotSimulatedError, match="flash_attention_3"):
            choose("flash_attention_3")
    assert choose("flash_attention_2") == ("flash_attention_2", False)
