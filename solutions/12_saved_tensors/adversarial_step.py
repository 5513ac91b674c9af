"""Train a GAN's generator and critic for one step, each with its own loss.

The code below computes the two losses correctly, but a backward raises an error. Fix it. Call each
optimizer's step() once. When a network's optimizer takes its step, each .grad of that network must
hold only the gradient of the network's own loss.

>>> import torch
>>> generator, critic = (torch.nn.Linear(1, 1, bias=False) for _ in range(2))
>>> _ = torch.nn.init.constant_(generator.weight, 2), torch.nn.init.constant_(critic.weight, 3)
>>> g_opt, c_opt = (torch.optim.SGD(net.parameters(), lr=1) for net in (generator, critic))
>>> _ = adversarial_step(generator, critic, g_opt, c_opt, torch.ones(1, 1), torch.ones(1, 1))
>>> generator.weight.item()  # 2 + 3: backward used the critic's old weight
5.0
>>> critic.weight.item()  # 3 - 1
2.0

Also checked:
- With fake = generator(noise), the critic's loss is critic(fake).mean() - critic(real).mean(), and
  the generator's loss is -critic(fake).mean().
- Both gradients are computed with the weights that the networks had before the call.
- Before the call, .grad may be None, or it may hold the gradients of the previous step.
- Every parameter still requires grad after the call.

You can assume: every parameter requires grad, and its network uses it. Each optimizer holds all the
parameters of its network. The networks share no parameters, use no random numbers, and have no
batch norm. noise and real have the same number of rows. You may run the networks as often as you
like, and leave anything in .grad after the steps. What you return is ignored.
"""

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from stridewise.course import also_right, mistake


def adversarial_step(
    generator: Module,
    critic: Module,
    g_opt: Optimizer,
    c_opt: Optimizer,
    noise: Tensor,
    real: Tensor,
) -> None:
    """Both backward calls come before both steps, so no saved weight is overwritten too early.
    `inputs` keeps the generator's loss out of the critic's gradients.
    """
    fake = generator(noise)
    c_loss = critic(fake.detach()).mean() - critic(real).mean()
    g_loss = -critic(fake).mean()
    g_opt.zero_grad()
    c_opt.zero_grad()
    c_loss.backward()
    g_loss.backward(inputs=[p for p in generator.parameters() if p.requires_grad])
    c_opt.step()
    g_opt.step()


@also_right
def generator_first(
    generator: Module,
    critic: Module,
    g_opt: Optimizer,
    c_opt: Optimizer,
    noise: Tensor,
    real: Tensor,
) -> None:
    """The backward of the critic's loss needs no weight of the generator, so the generator can take
    its step first. Then zero_grad() removes what the generator's loss added to the critic's
    gradients.
    """
    fake = generator(noise)
    c_loss = critic(fake.detach()).mean() - critic(real).mean()
    g_loss = -critic(fake).mean()
    g_opt.zero_grad()
    g_loss.backward()
    g_opt.step()
    c_opt.zero_grad()
    c_loss.backward()
    c_opt.step()


@also_right
def freeze_the_critic(
    generator: Module,
    critic: Module,
    g_opt: Optimizer,
    c_opt: Optimizer,
    noise: Tensor,
    real: Tensor,
) -> None:
    """While the critic is frozen, the gradient flows through the critic to `fake`, but nothing is
    added to the critic's .grad. A parameter that was frozen before the call stays frozen.
    """
    fake = generator(noise)
    g_opt.zero_grad()
    c_opt.zero_grad()
    (critic(fake.detach()).mean() - critic(real).mean()).backward()
    trained = [p for p in critic.parameters() if p.requires_grad]
    critic.requires_grad_(False)
    try:
        (-critic(fake).mean()).backward()
    finally:
        for p in trained:
            p.requires_grad_(True)
    c_opt.step()
    g_opt.step()


@mistake(caught_by="test_each_optimizer_steps_once", starter=True)
def step_between(
    generator: Module,
    critic: Module,
    g_opt: Optimizer,
    c_opt: Optimizer,
    noise: Tensor,
    real: Tensor,
) -> None:
    """g_loss saved the critic's weights. The critic's step overwrites those weights before
    g_loss.backward() reads them.
    """
    fake = generator(noise)
    c_loss = critic(fake.detach()).mean() - critic(real).mean()
    g_loss = -critic(fake).mean()
    c_opt.zero_grad()
    c_loss.backward()
    c_opt.step()
    g_opt.zero_grad()
    g_loss.backward()
    g_opt.step()


@mistake(caught_by="test_each_optimizer_steps_once")
def retain_the_graph(
    generator: Module,
    critic: Module,
    g_opt: Optimizer,
    c_opt: Optimizer,
    noise: Tensor,
    real: Tensor,
) -> None:
    """retain_graph=True keeps the saved tensors, but it does not copy them. The critic's step still
    overwrites them.
    """
    fake = generator(noise)
    c_loss = critic(fake.detach()).mean() - critic(real).mean()
    g_loss = -critic(fake).mean()
    c_opt.zero_grad()
    c_loss.backward(retain_graph=True)
    c_opt.step()
    g_opt.zero_grad()
    g_loss.backward()
    g_opt.step()


@mistake(caught_by="test_each_optimizer_steps_once")
def step_through_data(
    generator: Module,
    critic: Module,
    g_opt: Optimizer,
    c_opt: Optimizer,
    noise: Tensor,
    real: Tensor,
) -> None:
    """A write through .data hides the error. The generator's backward then uses the critic's new
    weights, so its gradient is wrong.
    """
    fake = generator(noise)
    c_loss = critic(fake.detach()).mean() - critic(real).mean()
    g_loss = -critic(fake).mean()
    c_opt.zero_grad()
    c_loss.backward()
    for p in critic.parameters():
        p.data -= c_opt.param_groups[0]["lr"] * p.grad
    g_opt.zero_grad()
    g_loss.backward()
    g_opt.step()


@mistake(caught_by="test_each_network_gets_only_its_own_gradient")
def both_steps_last(
    generator: Module,
    critic: Module,
    g_opt: Optimizer,
    c_opt: Optimizer,
    noise: Tensor,
    real: Tensor,
) -> None:
    """There is no error now. But g_loss.backward() also adds to the critic's gradients, so the
    critic learns from the wrong loss.
    """
    fake = generator(noise)
    c_loss = critic(fake.detach()).mean() - critic(real).mean()
    g_loss = -critic(fake).mean()
    g_opt.zero_grad()
    c_opt.zero_grad()
    c_loss.backward()
    g_loss.backward()
    c_opt.step()
    g_opt.step()


@mistake(caught_by="test_old_gradients_are_cleared")
def never_clears(
    generator: Module,
    critic: Module,
    g_opt: Optimizer,
    c_opt: Optimizer,
    noise: Tensor,
    real: Tensor,
) -> None:
    """This is right for the first step only. It never calls zero_grad(), so later steps include the
    old gradients.
    """
    fake = generator(noise)
    c_loss = critic(fake.detach()).mean() - critic(real).mean()
    g_loss = -critic(fake).mean()
    c_loss.backward()
    g_loss.backward(inputs=list(generator.parameters()))
    c_opt.step()
    g_opt.step()


@mistake(caught_by="test_both_gradients_are_taken_at_the_old_weights")
def forward_again(
    generator: Module,
    critic: Module,
    g_opt: Optimizer,
    c_opt: Optimizer,
    noise: Tensor,
    real: Tensor,
) -> None:
    """This is a valid way to train a GAN, but it is not the update that the statement asks for. The
    generator's gradient comes from the updated critic.
    """
    fake = generator(noise)
    c_opt.zero_grad()
    (critic(fake.detach()).mean() - critic(real).mean()).backward()
    c_opt.step()
    g_opt.zero_grad()
    (-critic(fake).mean()).backward()
    g_opt.step()


@mistake(caught_by="test_both_networks_can_go_on_training")
def never_thaws(
    generator: Module,
    critic: Module,
    g_opt: Optimizer,
    c_opt: Optimizer,
    noise: Tensor,
    real: Tensor,
) -> None:
    """This is right for one step. But the critic stays frozen, so it gets no gradients in later
    steps.
    """
    fake = generator(noise)
    g_opt.zero_grad()
    c_opt.zero_grad()
    (critic(fake.detach()).mean() - critic(real).mean()).backward()
    critic.requires_grad_(False)
    (-critic(fake).mean()).backward()
    c_opt.step()
    g_opt.step()
