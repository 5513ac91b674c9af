import copy

import torch
from torch import nn

from stridewise.checks import (
    SLACK,
    assert_unchanged,
    assert_values,
    call_for_its_effect,
    for_each,
    generator,
)
from stridewise.checks.peaks import assert_fits_in

HINTS = [
    "The head needs only the output of the backbone. Why are the outputs of all the other layers "
    "still alive when the backbone has finished?",
    "Autograd saves tensors during forward. So nothing that you do after backbone(x) can lower "
    'this peak. See "Does eval() save memory?" in the lesson.',
    "Run the backbone inside `with torch.no_grad():`. Run the head, the loss and backward outside "
    "that `with` block.",
]


def linear(inputs, outputs):
    layer = nn.Linear(inputs, outputs)
    nn.init.constant_(layer.weight, 1 / inputs)
    nn.init.zeros_(layer.bias)
    return layer


def arguments(layers, x):
    width = x.shape[1]
    blocks = [nn.Sequential(linear(width, width), nn.ReLU()) for _ in range(layers)]
    head = linear(width, 1)
    return {
        "backbone": nn.Sequential(*blocks).eval(),
        "head": head,
        "optimizer": torch.optim.SGD(head.parameters(), lr=0.25),
        "x": x,
        "y": torch.zeros(len(x), 1),
    }


def assert_one_step(train_head, given):
    train_head(*given.values())
    assert_values(given["head"].weight.detach(), torch.zeros(1, 2), "head.weight")
    assert_values(given["head"].bias.detach(), torch.tensor([-0.5]), "head.bias")


def give_old_gradients(module):
    for p in module.parameters():
        p.grad = torch.ones_like(p)


def test_the_head_takes_one_step(train_head):
    """The head does not have the right parameters after the step.

    Compute mse_loss(head(backbone(x)), y), call backward, and call optimizer.step() once.

    If it raises: Backward needs the graph of the head and of the loss. So the head and the loss
    must not run under no_grad.
    """
    assert_one_step(train_head, arguments(2, torch.ones(4, 2)))


def test_old_gradients_do_not_count(train_head):
    """The step is wrong when the head has gradients from an earlier step.

    backward adds to the gradients that are already there. Call optimizer.zero_grad() before
    backward.
    """
    given = arguments(2, torch.ones(4, 2))
    give_old_gradients(given["head"])
    assert_one_step(train_head, given)


def test_the_optimizer_makes_the_update(train_head):
    """One step of plain SGD is right, but two steps with momentum are wrong.

    The optimizer has its own settings, and state that lasts from step to step. Call its step()
    once, and leave its state in place.
    """
    given = arguments(1, torch.ones(4, 2))
    twin = copy.deepcopy(given["head"])
    given["optimizer"], optimizer = (
        torch.optim.SGD(head.parameters(), lr=0.125, momentum=0.5) for head in (given["head"], twin)
    )
    for _ in range(2):
        train_head(*given.values())
        optimizer.zero_grad()
        nn.functional.mse_loss(twin(given["backbone"](given["x"]).detach()), given["y"]).backward()
        optimizer.step()
    assert_values(given["head"].weight.detach(), twin.weight.detach(), "head.weight", close=True)


def test_the_head_stays_in_its_mode(train_head):
    """The step is wrong when the head has dropout.

    Call the head in the mode that it has. Here it is in training mode, and its dropout drops every
    feature, so only its bias learns.
    """
    given = arguments(1, torch.ones(4, 2))
    last = given["head"]
    given["head"], given["y"] = nn.Sequential(nn.Dropout(1.0), last), torch.ones(4, 1)
    train_head(*given.values())
    assert_values(last.weight.detach(), torch.full((1, 2), 0.5), "head[1].weight")
    assert_values(last.bias.detach(), torch.tensor([0.5]), "head[1].bias")


def deep_backbones():
    for description, shape, frozen in (
        ("a backbone of 16 layers", (2048, 32), slice(0)),
        ("a backbone of 16 layers whose first layer is frozen", (2048, 32), slice(1)),
        ("a backbone of 16 layers, all frozen but the first", (2048, 32), slice(1, None)),
        ("a backbone of 4 MiB", (256, 256), slice(0)),
    ):
        yield f"{description}, and an x of 256 KiB", {"shape": shape, "frozen": frozen}


@for_each(deep_backbones)
def test_the_step_fits_in_the_budget(train_head, shape, frozen):
    """The head is trained correctly, but the step needs too much memory.

    If a parameter of the backbone requires grad, autograd saves activations while the backbone
    runs. Eval mode does not prevent that. A later detach() frees the activations, but only after
    the peak. A copy of the backbone counts too.
    """
    given = arguments(16, torch.ones(shape))
    given["backbone"][frozen].requires_grad_(False)
    tensors = [*given["backbone"].parameters(), *given["head"].parameters(), given["x"], given["y"]]
    budget = sum(t.nbytes for t in tensors) + 6 * given["x"].nbytes + SLACK
    with assert_fits_in(budget, *given.values()):
        train_head(*given.values())


def partly_frozen():
    yield "a backbone whose first layer is frozen", {"has_gradients": False}
    yield "a backbone that has gradients from earlier training", {"has_gradients": True}


@for_each(partly_frozen)
def test_the_backbone_is_left_alone(train_head, has_gradients):
    """The step fits, but it changes the backbone or the batch.

    The caller may train the backbone later. So the backbone must be as it was before the call. Each
    of its parameters must have the same .grad and the same requires_grad.
    """
    given = arguments(2, torch.ones(4, 2))
    given["backbone"][0].requires_grad_(False)
    given["backbone"][1][0].bias.requires_grad_(False)
    if has_gradients:
        give_old_gradients(given["backbone"])
    with assert_unchanged(backbone=given["backbone"], x=given["x"], y=given["y"]):
        train_head(*given.values())


@generator(
    use=call_for_its_effect,
    close=True,
    changes=["head.weight", "head.bias"],
    ignoring=["head.*.grad", "optimizer"],
    runs=12,
)
def inputs(draw):
    given = arguments(draw.integer(1, 3), draw.tensor(draw.shape(2, 2)))
    given["y"] = draw.tensor(given["y"].shape)
    for block in given["backbone"]:
        block.requires_grad_(not draw.boolean())
    given["head"].train(draw.boolean())
    given["head"].bias.requires_grad_(not draw.boolean())
    if draw.boolean():
        draw.note("The head has gradients from an earlier step.")
        give_old_gradients(given["head"])
    return given
