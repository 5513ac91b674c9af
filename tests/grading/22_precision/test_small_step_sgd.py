import torch
from torch import nn

from stridewise.checks import (
    SLACK,
    assert_in_place,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
)
from stridewise.checks.peaks import assert_fits_in

HINTS = [
    "After one small update, the bfloat16 parameter has not changed. Where can you keep that "
    'update until the next step? Read the lesson\'s section "Master weights".',
    "In __init__, make a list of the trainable parameters, and a float32 copy of each of them. In "
    "step(), finish one parameter before you start the next.",
    "Under torch.no_grad(), skip a parameter if its .grad is None. Otherwise, subtract lr * grad "
    "from its float32 copy. Then write that copy into the parameter with copy_.",
]


def weight(*shape, value=1.0, grad=1.0):
    parameter = nn.Parameter(torch.full(shape, value, dtype=torch.bfloat16))
    if grad is not None:
        parameter.grad = torch.full_like(parameter, grad)
    return parameter


def assert_near(parameter, exact, when):
    if parameter.dtype != torch.bfloat16:
        fail(f"The parameter has the dtype {parameter.dtype} {when}")
    for got in parameter.flatten().tolist():
        if not abs(got - exact) <= abs(exact) * torch.finfo(torch.bfloat16).eps:
            fail(f"The parameter is {got:.4g} {when}, and should be about {exact:.4g}")


def small_updates():
    for value, grad in ((1.0, 1.0), (1.0, -0.25), (300.0, 200.0), (2.0**20, 2.0**19)):
        description = f"a parameter of {value:g}, a gradient of {grad:g} and lr=0.001"
        yield description, {"value": value, "grad": grad}


def test_a_large_update_is_applied(SmallStepSgd):
    """step() does not subtract lr * grad from the bfloat16 parameter.

    If you update a float32 copy, write that copy back into the parameter in every step.

    If it raises: A parameter requires grad, so change it only under torch.no_grad().
    """
    parameter = weight(2, value=3.0, grad=2.0)
    SmallStepSgd([parameter], 0.25).step()
    assert_near(parameter, 2.5, "after one step from 3, with a gradient of 2 and lr=0.25")


@for_each(small_updates)
def test_small_updates_add_up(SmallStepSgd, value, grad):
    """A large update works, but small updates do not add up correctly.

    A bfloat16 parameter cannot hold a change that is much smaller than its value. Computing in
    float32 does not help if the next step starts from the rounded parameter again. Keep a float32
    tensor from one step to the next.
    """
    parameter = weight(2, value=value, grad=grad)
    optimizer = SmallStepSgd([parameter], 0.001)
    for steps in range(1, 101):
        optimizer.step()
        assert_near(parameter, value - steps * 0.001 * grad, f"after step {steps}")


def tiny_updates():
    for tiny in (3 * 2.0**-20, 2.0**-22):  # float32 adds these to 1 with no rounding
        yield f"updates of {tiny:.1g}", {"tiny": tiny}


@for_each(tiny_updates)
def test_tiny_updates_add_up(SmallStepSgd, tiny):
    """Updates of 0.001 add up, but much smaller updates are lost.

    A remainder of 16 bits has the same problem as the parameter: it does not change when you add a
    much smaller number. Keep the master weight, or the remainder, in float32. Near 1, the loss
    would show only after thousands of steps. So this check ends by moving the parameter close to 0,
    where bfloat16 can show the sum of the tiny updates.
    """
    parameter, lr, small = weight(2), 2.0**-10, 3 * 2.0**-11
    optimizer = SmallStepSgd([parameter], lr)
    for update in (small, *[tiny] * 32, -small, 1.0, 0.0):
        parameter.grad = torch.full_like(parameter, update / lr)
        optimizer.step()
    history = f"1 - {small:.2g} - 32 * {tiny:.2g} + {small:.2g} - 1"
    assert_near(parameter, -32 * tiny, f"after the steps {history}")


def test_each_step_uses_the_current_gradient(SmallStepSgd):
    """The result is wrong when the gradient changes between steps.

    backward() may write into the old .grad, or make a new tensor. Read .grad again in each step,
    and write the result into the parameter in each step.
    """
    parameter, exact = weight(2, value=8.0), 8.0
    optimizer = SmallStepSgd([parameter], 0.25)
    for step, grad in enumerate((2.0, -4.0, 0.0, 1.0, 3.0), start=1):
        if step % 2:
            parameter.grad = torch.full_like(parameter, grad)
        else:
            parameter.grad.fill_(grad)
        optimizer.step()
        exact -= 0.25 * grad
        assert_near(parameter, exact, f"after step {step}, whose gradient is {grad:g}")


def test_two_optimizers_are_separate(SmallStepSgd):
    """One optimizer works, but two optimizers disturb each other.

    A list or a dict in the body of the class belongs to all the objects of that class. Make it in
    __init__ instead.
    """
    first, second = weight(2, value=3.0), weight(2, value=7.0)
    optimizers = [SmallStepSgd([first], 0.25), SmallStepSgd([second], 0.5)]
    for optimizer in optimizers:
        optimizer.step()
    assert_near(first, 2.75, "after one step from 3, with a gradient of 1 and lr=0.25")
    assert_near(second, 6.5, "after one step from 7, with a gradient of 1 and lr=0.5")


def test_parameters_stay_in_their_memory(SmallStepSgd):
    """The values are right, but a parameter moved to other memory, or its gradient changed.

    `parameter.data = ...` gives the parameter another storage, and older views keep the old values.
    Write with copy_ instead. Only read from .grad.
    """
    parameter = weight(2, 3)
    with assert_in_place(parameter=parameter), assert_unchanged(grad=parameter.grad):
        SmallStepSgd([parameter], 0.25).step()
    if parameter.grad is None:
        fail("parameter.grad is None after the step")


def test_a_generator_of_parameters_works(SmallStepSgd):
    """A list of parameters works, but a generator does not.

    model.parameters() is a generator, and you can loop over a generator only once. Make a list
    first, and use that list everywhere else.
    """
    parameter = weight(2)
    optimizer = SmallStepSgd((it for it in [parameter]), 0.25)
    optimizer.step()
    optimizer.step()
    assert_near(parameter, 0.5, "after two steps from 1, with a gradient of 1 and lr=0.25")


def test_a_missing_gradient_is_skipped(SmallStepSgd):
    """The result is wrong when a parameter has a gradient in some steps only.

    A parameter that has no gradient now may get one later. Test .grad in each step, and keep the
    earlier small updates of a parameter that you skip.

    If it raises: .grad is None if backward did not reach the parameter. Skip that parameter in
    this step.
    """
    sometimes, always = weight(2, grad=None), weight(2, value=2.0)
    optimizer = SmallStepSgd([sometimes, always], 0.001)
    for step in range(100):
        sometimes.grad = torch.ones_like(sometimes) if step % 2 else None
        optimizer.step()
    assert_near(sometimes, 0.95, "after 50 updates of -0.001 in 100 steps")
    assert_near(always, 1.9, "after 100 updates of -0.001")


def steps_within_the_budget(SmallStepSgd, frozen):
    trainable = [weight(128, 128) for _ in range(32)]
    given = [*frozen, *trainable, *(it.grad for it in trainable)]
    allowed = 5 * sum(it.numel() for it in trainable)
    with assert_fits_in(sum(it.nbytes for it in given) + allowed + SLACK, given):
        optimizer = SmallStepSgd(frozen + trainable, 0.001)
        for _ in range(3):
            optimizer.step()


def test_the_peak_is_within_the_budget(SmallStepSgd):
    """The values are right, but the optimizer uses too much memory.

    A float32 copy of the parameters takes 4 of the 5 bytes. So there is no room for float64, or for
    a copy of all the gradients. Make temporary tensors for one parameter at a time. (The budget
    shown here also includes the parameters and their gradients.)
    """
    steps_within_the_budget(SmallStepSgd, [])


def test_frozen_parameters_cost_nothing(SmallStepSgd):
    """The optimizer fits in the budget only if no parameter is frozen.

    A frozen parameter never gets an update, so it needs no float32 copy. Leave out the parameters
    that have requires_grad=False.
    """
    frozen = [weight(512, 512, grad=None).requires_grad_(False) for _ in range(2)]
    steps_within_the_budget(SmallStepSgd, frozen)


def run_steps(SmallStepSgd, parameters, lr, steps):
    optimizer = SmallStepSgd(parameters, lr)
    grads = [None if it.grad is None else it.grad.clone() for it in parameters]
    for _ in range(steps):
        optimizer.step()
    for index, (parameter, grad) in enumerate(zip(parameters, grads, strict=True)):
        if grad is not None:
            assert_values(parameter.grad, grad, f"parameters[{index}].grad")
    return {}


@generator(use=run_steps, changes=["parameters"], close=True, runs=15)
def inputs(draw):
    draw.note("step() is called `steps` times, with the same gradients.")
    parameters = []
    for _ in range(draw.integer(1, 3)):
        values = numbered(*draw.shape()).cos().bfloat16()
        kind = draw.choice("trainable", "trainable", "no gradient", "frozen")
        parameter = nn.Parameter(draw.layout(values), requires_grad=kind != "frozen")
        if kind == "trainable":
            parameter.grad = numbered(*values.shape).sin().bfloat16()
        parameters.append(parameter)
    lr, steps = draw.choice(0.25, 0.001, 0.0), draw.choice(1, 3, 30)
    return {"parameters": parameters, "lr": lr, "steps": steps}
