"""The changes that `fit --advise` tries, with what each costs. `inside/remedies/` applies them."""

from enum import StrEnum
from typing import NamedTuple

from stridewise.trace.usage import KV_CACHE, Kind


class Remedy(StrEnum):
    """The cheapest first. The values are stored in the JSON, so they never change."""

    NO_GRAD = "no_grad in evaluation"
    ZERO_GRAD = "earlier zero_grad"
    EXPANDABLE = "expandable segments"
    FUSED = "fused optimizer"
    ONE_BY_ONE = "foreach=False"
    CHECKPOINTING = "checkpointing"
    AUTOCAST = "autocast to bfloat16"
    AUTOCAST_FLOAT16 = "autocast to float16"
    EIGHT_BITS = "8-bit optimizer state"
    OFFLOAD = "activations on the CPU"
    SMALL_WEIGHTS = "16-bit weights"
    MORE_RANKS = "more ranks"


class Section(NamedTuple):
    lesson: int
    heading: str

    def __str__(self) -> str:
        return f'lesson {self.lesson}, "{self.heading}"'


class Price(NamedTuple):
    changes_results: bool  # by more than rounding
    costs_time: bool
    words: str
    section: Section


PRICES = {
    Remedy.NO_GRAD: Price(
        False,
        False,
        "The results stay the same, and it costs no time.",
        Section(21, "Evaluate without a graph"),
    ),
    Remedy.ZERO_GRAD: Price(
        False,
        False,
        "The results stay the same, and it costs no time. Between two steps, .grad is None.",
        Section(21, "Free the gradients before the forward pass"),
    ),
    Remedy.EXPANDABLE: Price(
        False,
        False,
        "The results stay the same, and it usually costs no time. It works only on Linux.",
        Section(23, "expandable_segments"),
    ),
    Remedy.FUSED: Price(
        False,
        False,
        "The results differ only by rounding, and the step is usually faster.",
        Section(21, "foreach and fused"),
    ),
    Remedy.ONE_BY_ONE: Price(
        False,
        True,
        "The results differ only by rounding. The optimizer's step is usually slower.",
        Section(21, "foreach and fused"),
    ),
    Remedy.CHECKPOINTING: Price(
        False,
        True,
        "The gradients stay the same, but batch normalization updates its running statistics "
        "twice. Each step takes about one more forward pass of time.",
        Section(21, "Activation checkpointing"),
    ),
    Remedy.AUTOCAST: Price(
        True,
        False,
        "The results change a little, because activations have fewer digits. It is usually faster.",
        Section(22, "What autocast does"),
    ),
    Remedy.AUTOCAST_FLOAT16: Price(
        True,
        False,
        "The results change a little, and a large activation can overflow. It is usually faster. "
        "This card has no fast bfloat16.",
        Section(22, "float16 needs gradient scaling"),
    ),
    Remedy.EIGHT_BITS: Price(
        True,
        False,
        "The results change a little, because the state has fewer digits. It costs little time. It "
        "needs the package bitsandbytes, which cannot resume from the old optimizer's state.",
        Section(27, "Smaller optimizer state"),
    ),
    Remedy.OFFLOAD: Price(
        False,
        True,
        "The results stay the same. A step can be several times slower, because each saved tensor "
        "goes to the CPU and back. The computer needs RAM for all of them.",
        Section(27, "Activations on the CPU"),
    ),
    Remedy.SMALL_WEIGHTS: Price(
        True,
        False,
        "The results change. An update that is much smaller than its weight is lost, so the model "
        "may learn less. That does not matter for frozen weights. It costs no time.",
        Section(22, "Training with bfloat16 weights"),
    ),
    Remedy.MORE_RANKS: Price(
        True,
        False,
        "It needs more GPUs, and it helps only if the script shards its model or its optimizer. "
        "The batch of all the ranks together becomes larger, and that changes the results.",
        Section(30, "What sharding divides"),
    ),
}

# Where to read about each kind of memory, if it is the largest.
SECTIONS: dict[str, Section] = {
    Kind.PARAMETERS: Section(27, "Weights in 8 and 4 bits"),
    Kind.OPTIMIZER_STATE: Section(27, "Smaller optimizer state"),
    Kind.GRADIENTS: Section(21, "Gradients and the optimizer"),
    Kind.ACTIVATIONS: Section(21, "Keep fewer activations"),
    Kind.TEMPORARIES: Section(21, "Which remedy to choose"),
    Kind.OTHER: Section(20, "Which line allocated the memory?"),
    KV_CACHE: Section(28, "The KV cache"),
}
