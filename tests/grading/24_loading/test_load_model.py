import copy
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from torch import nn

from stridewise.checks import (
    SLACK,
    assert_holds_at_most,
    assert_type,
    assert_values,
    fail,
    for_each,
    generator,
)
from stridewise.checks.mapped_files import watching_mapped_files
from stridewise.checks.peaks import assert_fits_in

HINTS = [
    "build() makes one copy of the weights, and torch.load makes another. Which copy can you "
    "avoid? See 'One copy on the CPU' in the lesson, and its two subsections.",
    "Call build() on the meta device, and let the model adopt the loaded tensors. Which tensors "
    "of the model are still on the meta device after that?",
    "Load with assign=True. Then, outside the `with` block, loop over model.modules(), and call "
    "reset_buffers() on each module that has that method. To find the ties, call "
    "named_parameters(remove_duplicate=False) before you load: tied names have the same object.",
]


class Positions(nn.Sequential):
    def __init__(self, *layers):
        super().__init__(*layers)
        self.reset_buffers()

    def reset_buffers(self):
        self.register_buffer("table", torch.tensor([0.25, 1.5, 2.75]), persistent=False)


def make_model(width=2, positions_depth=1, frozen_layer=None, dtype=torch.float32):
    layers = [nn.Linear(width, width, bias=False, dtype=dtype) for _ in range(4)]
    if frozen_layer is not None:
        layers[frozen_layer].requires_grad_(False)
    positions = Positions()
    for _ in range(positions_depth - 1):
        positions = nn.Sequential(positions)
    return nn.Sequential(*layers, nn.BatchNorm1d(2), positions)


@contextmanager
def saved_model(build):
    """Yields a path, and the state dict that is saved there."""
    state = build().state_dict()
    for value, tensor in enumerate(state.values(), start=2):
        tensor.fill_(value)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        torch.save(state, path := f"{folder}/model.pt")
        yield path, state


def loaded(load_model, build):
    with saved_model(build) as (path, state):
        # The model may use the file, and Windows cannot delete a mapped file.
        model = copy.deepcopy(load_model(build, path))
    assert_type(model, nn.Module)
    return model, state


def test_the_weights_are_loaded(load_model):
    """The model does not have the saved weights and the saved buffers.

    A tensor on the meta device has no memory, so load_state_dict cannot copy values into it. Pass
    assign=True, or allocate memory first. to_empty throws away all values, so it must not come
    after loading.
    """
    model, state = loaded(load_model, make_model)
    for name, saved in state.items():
        weight = model.state_dict()[name]
        if weight.is_meta:
            fail(f"The tensor {name} is still on the meta device")
        if not torch.equal(weight, saved):  # Unwritten memory has no values that we could quote.
            fail(f"The tensor {name} has other values than it has in the file")


def places():
    def two_blocks():
        return nn.ModuleDict({"blocks": nn.ModuleList([make_model(), make_model()])})

    yield "a buffer in a nested module", {"build": partial(make_model, positions_depth=2)}
    yield "a buffer in the model itself", {"build": lambda: Positions(*make_model()[:4])}
    yield "a buffer in each of two blocks", {"build": two_blocks}
    yield "a buffer in the model and in its child", {"build": lambda: Positions(*make_model())}


@for_each(places)
def test_every_buffer_is_ready(load_model, build):
    """The weights are right, but a buffer that is not in the file does not have its values.

    load_state_dict does not touch such a buffer. Call reset_buffers() on every module that has this
    method. model.modules() lists the model itself, and the modules at every depth. Make the calls
    outside the block `with torch.device("meta")`.
    """
    model, state = loaded(load_model, build)
    for name, wanted in build().named_buffers():
        if name in state:
            continue
        if model.get_buffer(name).is_meta:
            fail(f"The buffer {name} is still on the meta device")
        if not torch.equal(model.get_buffer(name), wanted):
            fail(f"The buffer {name} has memory, but it has the wrong values")


def test_a_frozen_weight_stays_frozen(load_model):
    """The values are right, but a Parameter does not have the requires_grad that build() gave it.

    The file does not say which weights are frozen, and a new Parameter requires grad by default.
    load_state_dict keeps the setting of each Parameter, also with assign=True.
    """
    build = partial(make_model, frozen_layer=1)
    model, _ = loaded(load_model, build)
    for name, built in build().named_parameters():
        if model.get_parameter(name).requires_grad != built.requires_grad:
            fail(f"The Parameter {name} should have requires_grad={built.requires_grad}")


@contextmanager
def mapped_in_advance(path):
    """The answer gets a mapping that is older than the measurement, so the file does not count."""
    mapping = torch.UntypedStorage.from_file(path, False, Path(path).stat().st_size)
    with patch.object(torch.UntypedStorage, "from_file", return_value=mapping) as from_file:
        yield from_file
    from_file.return_value = None  # Windows cannot delete a mapped file.


def test_there_is_only_one_copy(load_model):
    """The model is right, but two copies of the weights were in memory at the same time.

    Here the weights take 4 MiB. build() allocates one copy, unless it runs on the meta device.
    to_empty also allocates one copy. So does torch.load, unless it maps the file. Clones of the
    mapped tensors are a copy too.
    """
    build = partial(make_model, width=512)
    with saved_model(build) as (path, state):
        budget = sum(it.nbytes for it in state.values()) * 3 // 2 + SLACK
        with mapped_in_advance(path) as mapping:
            load_model(build, path)
        if not mapping.called:  # This diagnosis says more, but it would count a mapped file.
            with assert_fits_in(budget, device="cpu"):
                load_model(build, path)
        with mapped_in_advance(path), assert_holds_at_most(budget):
            load_model(build, path)


def test_the_dtype_is_kept(load_model):
    """The values are right, but a weight does not have the dtype that build() gave it.

    The file already has the model's dtypes, so there is nothing to convert.
    """
    model, state = loaded(load_model, partial(make_model, dtype=torch.bfloat16))
    for name, x in model.state_dict().items():
        if x.dtype != state[name].dtype:
            fail(f"The tensor {name} has the dtype {x.dtype}, and should have {state[name].dtype}")


def test_the_model_does_not_use_the_file(load_model):
    """The values are right, but the model still uses the memory-mapped file.

    With assign=True, the model adopts the mapped tensors. A save to the same path can then destroy
    the weights, or stop the process with "Bus error". Use mmap=True or assign=True, but not both.
    """
    with saved_model(make_model) as (path, _), watching_mapped_files() as is_mapped:
        for name, x in load_model(make_model, path).state_dict().items():
            if is_mapped(x):
                fail(f"The storage of {name} is a part of the file")


def tied_model():
    model = nn.ModuleDict({"embed": nn.Embedding(2, 2), "body": make_model()})
    model.body[3].weight = model.body[2].weight = model.embed.weight
    return model


def test_tied_weights_stay_tied(load_model):
    """The values are right, but the model does not have the ties that build() gave it.

    assign=True and to_empty give each name its own Parameter, and an optimizer trains each
    Parameter separately. Before you load, named_parameters(remove_duplicate=False) lists a tied
    Parameter under each of its names. Give those names one Parameter again.
    """
    model, state = loaded(load_model, tied_model)
    for name in ("body.2.weight", "body.3.weight"):
        if model.get_parameter(name) is not model.embed.weight:
            fail(f"The names embed.weight and {name} have two Parameters, and should have one")
    if model.body[0].weight is model.body[1].weight:
        fail("The names body.0.weight and body.1.weight have one Parameter, and should have two")
    assert_values(model.embed.weight, state["embed.weight"], "embed.weight")


def load_and_look(load_model, **options):
    model, _ = loaded(load_model, partial(make_model, **options))
    return {
        "parameters": {name: it.detach() for name, it in model.named_parameters()},
        "buffers": dict(model.named_buffers()),
        "requires_grad": {name: it.requires_grad for name, it in model.named_parameters()},
    }


@generator(use=load_and_look, runs=6)
def inputs(draw):
    draw.note("build() makes four Linear layers, a BatchNorm1d, and a buffer that is not saved.")
    return {
        "positions_depth": draw.integer(1, 3),
        "frozen_layer": draw.choice(None, 0, 3),
    }
