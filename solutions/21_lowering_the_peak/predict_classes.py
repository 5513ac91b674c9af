"""Classify many samples, with memory for only a few at a time.

model(x) returns logits of shape (N, C): a score for each of N samples and C classes. Return the
index of each sample's largest logit, as an int64 tensor of shape (N,). Give the model at most
`size` samples in each call. The code below needs too much memory. Fix it.

>>> model = torch.nn.ReLU()
>>> seen = []
>>> _ = model.register_forward_pre_hook(lambda model, inputs: seen.append(len(inputs[0])))
>>> predict_classes(model, torch.tensor([[1.0, 2.0], [4.0, 3.0], [5.0, 6.0]]), 2)
tensor([1, 0, 1])
>>> max(seen) <= 2  # the model never got all three samples together
True

Also checked:
- The budget: at the peak, new tensors take at most 3 times the memory that `model(x[:size])`
  needs when autograd records nothing. The model has many layers, and its weights require grad.
- x and the model may each be larger than the budget. x may require grad.
- size may not divide N, and may be greater than N.

You can assume: N and size are at least 1. The caller has already called model.eval(). The result
is small compared with the budget.
"""

import torch

from stridewise.course import also_right, mistake


def predict_classes(model: torch.nn.Module, x: torch.Tensor, size: int) -> torch.Tensor:
    """Under no_grad, each activation is freed when the next layer has used it. The list keeps one
    integer for each sample, and no logits.
    """
    with torch.no_grad():
        return torch.cat([model(part).argmax(dim=1) for part in x.split(size)])


@also_right
def fill_the_result(model: torch.nn.Module, x: torch.Tensor, size: int) -> torch.Tensor:
    """inference_mode gives the same peak as no_grad. The result is made outside that mode, so
    the caller gets an ordinary tensor.
    """
    classes = torch.empty(len(x), dtype=torch.int64, device=x.device)
    with torch.inference_mode():
        for start in range(0, len(x), size):
            logits = model(x[start : start + size])
            classes[start : start + size] = logits.argmax(dim=1)
    return classes


@also_right
def through_a_list(model: torch.nn.Module, x: torch.Tensor, size: int) -> torch.Tensor:
    """The two names keep the previous micro-batch's tensors during the next call of the model.
    That costs some memory, but the cost does not grow with the number of samples.
    """
    classes = []
    for part in x.split(size):
        with torch.no_grad():
            logits = model(part)
        best = logits == logits.amax(dim=1, keepdim=True)
        classes += best.byte().argmax(dim=1).tolist()
    return torch.tensor(classes, device=x.device)


@mistake(caught_by="test_one_micro_batch_fits", starter=True)
def keep_every_graph(model: torch.nn.Module, x: torch.Tensor, size: int) -> torch.Tensor:
    """The list keeps all the logits, and the logits keep all the activations."""
    logits = [model(part) for part in x.split(size)]
    return torch.cat(logits).argmax(dim=1)


@mistake(caught_by="test_one_micro_batch_fits")
def detach_afterwards(model: torch.nn.Module, x: torch.Tensor, size: int) -> torch.Tensor:
    """detach() comes too late. The forward pass has already saved the output of every layer."""
    return torch.cat([model(part).detach().argmax(dim=1) for part in x.split(size)])


@mistake(caught_by="test_many_micro_batches_fit")
def keep_the_logits(model: torch.nn.Module, x: torch.Tensor, size: int) -> torch.Tensor:
    """There is no graph, but the list keeps C numbers for each sample."""
    with torch.no_grad():
        return torch.cat([model(part) for part in x.split(size)]).argmax(dim=1)


@mistake(caught_by="test_the_model_gets_few_samples")
def chunk_is_not_split(model: torch.nn.Module, x: torch.Tensor, size: int) -> torch.Tensor:
    """The argument of chunk is the number of parts, and not the size of a part."""
    with torch.no_grad():
        return torch.cat([model(part).argmax(dim=1) for part in x.chunk(size)])


@mistake(caught_by="test_the_model_is_left_alone")
def freeze_the_model(model: torch.nn.Module, x: torch.Tensor, size: int) -> torch.Tensor:
    """This fits, but the caller's model no longer trains."""
    model.requires_grad_(False)
    return torch.cat([model(part).argmax(dim=1) for part in x.split(size)])


@mistake(caught_by="test_the_arguments_are_not_copied")
def contiguous_first(model: torch.nn.Module, x: torch.Tensor, size: int) -> torch.Tensor:
    """If x is transposed, contiguous() copies all the samples at once."""
    with torch.no_grad():
        return torch.cat([model(part).argmax(dim=1) for part in x.contiguous().split(size)])


@mistake(caught_by="test_autograd_is_left_alone")
def autograd_stays_off(model: torch.nn.Module, x: torch.Tensor, size: int) -> torch.Tensor:
    """Without `with`, autograd stays off after the call, and the next training step fails."""
    torch.set_grad_enabled(False)
    return torch.cat([model(part).argmax(dim=1) for part in x.split(size)])
