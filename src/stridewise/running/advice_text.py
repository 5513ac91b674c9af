"""What to change, in words: the next step, the search for the largest number, and the remedies."""

from collections import Counter

from stridewise._text.evidence import Drawing, Table
from stridewise._text.words import listing, size
from stridewise.cuda.cards import CARDS
from stridewise.running.advice import Advice, Trial
from stridewise.running.remedies import PRICES, SECTIONS, Remedy
from stridewise.running.search import Search, has_no_effect
from stridewise.running.text import Parts
from stridewise.running.verdict import Answer, Obstacle, Verdict, has_room

_WORTH_SHOWING = 0.01  # of the need
_TOO_CLOSE = (Obstacle.TOO_CLOSE, Obstacle.DEPENDS_ON_THE_CARD)


def in_a_word(verdict: Verdict) -> str:
    if verdict.obstacle in _TOO_CLOSE:
        return "too close to tell"
    return verdict.answer.value.replace("_", " ")


def in_a_line(label: str, verdict: Verdict) -> str:
    need = f", {size(verdict.needed or 0)}" if verdict.is_whole else ""
    return f"{label[0].upper()}{label[1:]}: {in_a_word(verdict)}{need}"


def about_the_next_step(verdict: Verdict, *, has_advice: bool) -> Parts:
    found, needed = verdict.report.findings, verdict.needed
    if not (found and needed and (verdict.is_whole or verdict.answer is Answer.DOES_NOT_FIT)):
        return
    kinds = Counter[str]()
    for row in found.at_peak:
        kinds[row.label] += row.nbytes
    kind, nbytes = kinds.most_common(1)[0]
    offer = " Add --advise to measure what each remedy would save in your script."
    yield (
        f"The largest kind of memory is {kind}, with {size(nbytes)}. See {SECTIONS[kind]}."
        f"{'' if has_advice or verdict.has_room else offer}"
    )
    if not (cards := [name for name, card in CARDS.items() if has_room(card, needed)]):
        yield "None of the cards that we know is large enough."
    elif verdict.is_whole:
        names = "All the cards that we know are" if len(cards) == len(CARDS) else "These cards are"
        yield (
            f"{names} large enough for {size(needed)}: {listing(cards)}. Another card may choose "
            "other kernels, so check it with --gpu."
        )


def search_headline(search: Search) -> str:
    """Empty if the search found no number."""
    if search.largest is None:
        return ""
    if search.largest == search.high:
        return f"The largest number that you allowed, {search.high}, fits."
    following = search.tried[search.largest + 1]
    if following.answer is Answer.DOES_NOT_FIT:
        return f"The largest number that fits is {search.largest}."
    return f"The largest number that is sure to fit is {search.largest}."


def about_the_search(search: Search) -> Parts:
    shown, tried = search.tried[search.shown], search.tried
    fitting = [number for number in tried if tried[number].answer is Answer.FITS]
    if search.largest is None and shown.is_too_large:
        yield f"Even the smallest number, {search.low}, needs too much memory."
    elif search.largest is None:
        why = "failed" if shown.answer is Answer.FAILED else "gave no answer"
        step = "Give a HIGH below that number, or remove" if fitting else "Remove"
        yield (
            f"The search has no result, because the run with {search.shown} {why}. That does not "
            f"show that the number is too large. {step} the cause, which the report shows below."
        )
    yield f"The script ran with each of these numbers. The report is about {search.shown}."
    yield Table(
        [[str(number), _need(verdict), in_a_word(verdict)] for number, verdict in tried.items()],
        ["number", "needs", "answer"],
    )
    if has_no_effect(search):
        yield (
            "The peak was the same with each number. Check that the script uses the number, and "
            "that it has enough data."
        )
    if any(tried[number].is_too_large for number in tried if number < max(fitting, default=0)):
        yield "A smaller number needed more memory. Fragmentation can cause that."


def _need(verdict: Verdict) -> str:
    return size(verdict.needed or 0) if verdict.is_whole else "-"


def about_the_advice(advice: Advice, base: Verdict) -> Parts:
    measured = [trial for trial in advice.trials if trial.verdict.is_whole]
    yield _conclusion(advice, base, measured)
    if measured:
        rows = [_row(trial, base) for trial in measured]
        headings = ["remedy", "needs", "change", "answer", "results", "time"]
        yield Table([["(as it is)", _need(base), "", in_a_word(base), "", ""], *rows], headings)
    for trial in advice.trials:
        if not trial.verdict.is_whole:
            problem = trial.verdict.report.problem.partition("\n")[0] or "The run ended early."
            yield f"With {trial.name}, the script did not run to its end. {problem}"
    helpful = [trial for trial in measured if _saving(trial, base) >= _WORTH_SHOWING]
    first = advice.best.remedies if advice.best else ()
    others = [remedy for trial in helpful for remedy in trial.remedies if remedy not in first]
    for position, remedy in enumerate(dict.fromkeys([*first, *others])):
        if first and position == len(first):
            yield "You do not need the other remedies, but you can choose among them too."
        yield from _about_a_remedy(remedy, advice.lines[remedy])


def _saving(trial: Trial, base: Verdict) -> float:
    return 1 - (trial.verdict.needed or 0) / (base.needed or 1)


def _conclusion(advice: Advice, base: Verdict, measured: list[Trial]) -> str:
    ran = "We ran the script again with each remedy that applies."
    if base.has_room:
        return f"The card has room already, so you need no remedy. {ran}"
    if best := advice.best:
        need = f"It then needs {_need(best.verdict)}."
        if len(best.remedies) == 1:
            return f"To make the script fit, use {best.name}. {need} {ran}"
        return (
            f"To make the script fit, use {listing(best.name.split(' + '))} together. {need} {ran}"
        )
    lowest = min([base.needed or 0, *(trial.verdict.needed or 0 for trial in measured)])
    return (
        f"No remedy that we can apply is enough, and no set of them is. The lowest need was "
        f"{size(lowest)}. Try a smaller batch, which --largest can find for you. Or train fewer "
        "parameters, or take a larger card."
    )


def _row(trial: Trial, base: Verdict) -> list[str]:
    prices = [PRICES[remedy] for remedy in trial.remedies]
    percent = round(-100 * _saving(trial, base))
    return [
        trial.name,
        _need(trial.verdict),
        f"{percent:+d}%" if percent else "0%",
        in_a_word(trial.verdict),
        "change" if any(price.changes_results for price in prices) else "same",
        "slower" if any(price.costs_time for price in prices) else "no cost",
    ]


def _about_a_remedy(remedy: Remedy, lines: str) -> Parts:
    price = PRICES[remedy]
    yield f"To use {remedy}, add the lines below. {price.words} See {price.section}."
    yield Drawing(lines)
