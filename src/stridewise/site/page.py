"""Renders cells and their outputs as the Markdown of a page."""

import re
from hashlib import sha256
from html import escape

from stridewise.site.execute import Output
from stridewise.site.needs import standalone_blocks
from stridewise.site.results import Result

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def render_cells(cells: list[str | Result]) -> str:
    programs = iter(standalone_blocks([it for it in cells if isinstance(it, Result)]))
    return "\n\n".join(
        cell if isinstance(cell, str) else _code(cell, number, next(programs))
        for number, cell in enumerate(cells)
    )


def problem_box(problem: str) -> str:
    return (
        '<div class="admonition failure"><p class="admonition-title">'
        f"This part of the page did not run as its authors expect</p>{_pre(problem)}</div>"
    )


def _example(source: str, program: str) -> str:
    """The theme's icon copies `data-copy` in place of the text that is shown."""
    text = escape(program).replace("\n", "&#10;")
    return f'<div data-copy="{text}" markdown="1">\n\n```python\n{source}\n```\n\n</div>'


def _code(result: Result, number: int, program: str) -> str:
    parts = [] if result.code.hidden else [_example(result.code.source, program)]
    outputs = "\n\n".join(map(_output, result.outputs))
    if result.problem:
        parts += [outputs, problem_box(result.problem)]
    elif result.code.prediction:
        parts.append(_prediction(result, outputs, f"prediction-{number}"))
    else:
        parts.append(outputs)
    return "\n\n".join(parts)


def _pre(text: str, kind: str = "") -> str:
    # As entities, line ends cannot be taken for the end of a Markdown block.
    lines = escape(_COLOUR_CODE.sub("", text).rstrip()).replace("\n", "&#10;")
    return f'<pre class="sw-output {kind}" tabindex="0"><samp>{lines}</samp></pre>'


def _output(output: Output) -> str:
    if output["output_type"] == "error":
        return _pre(f"{output['ename']}: {output['evalue']}", "sw-error")
    if output["output_type"] == "stream":
        return _pre(output["text"], "sw-error" if output["name"] == "stderr" else "")
    data = output["data"]
    if svg := data.get("image/svg+xml"):
        # The type is figures.figure.NARROW_SVG. Importing that here would import torch.
        if narrow := data.get("application/vnd.stridewise.narrow-svg+xml"):
            svg = (
                f'<div class="sw-wide">{svg}</div>'
                f'<div class="sw-narrow" data-search-exclude>{narrow}</div>'
            )
        return f'<div class="sw-figure" tabindex="0">{svg}</div>'
    return str(data.get("text/markdown") or _pre(data["text/plain"]))


def _prediction(result: Result, outputs: str, name: str) -> str:
    """Without JavaScript, everything shows."""
    prediction = result.code.prediction
    assert prediction
    # A kept answer is dropped when the code or the choices change.
    asked = [result.code.source, *(it.output for it in prediction.choices)]
    identity = sha256(repr(asked).encode()).hexdigest()[:10]
    choices, explanations = [], []
    for number, choice in enumerate(prediction.choices):
        shown = escape(choice.output).replace("\n", "<br>")
        radio = f'<input type="radio" name="{name}" value="{number}">'
        choices.append(f"<label>{radio}<samp>{shown}</samp></label>")
        verdict = "Right" if number == result.key else "Wrong"
        explanations.append(
            f'<div class="sw-why sw-{verdict.lower()}" data-choice="{number}" markdown="1">\n'
            f'<p class="sw-why-title"><b>{verdict}:</b> <samp>{shown}</samp></p>\n\n'
            f"{choice.explanation}\n\n</div>"
        )
    return "\n".join(
        [
            f'<div class="sw-predict" data-key="{result.key}" data-id="{identity}" markdown="1">',
            f'<div class="sw-question" id="{name}" markdown="1">',
            f"**Predict.** {prediction.question}\n\n</div>",
            f'<div class="sw-choices" role="radiogroup" aria-labelledby="{name}">',
            f"{''.join(choices)}</div>",
            '<details class="sw-reveal" open markdown="1">',
            "<summary>The real output</summary>\n",
            outputs,
            "",
            *explanations,
            "</details>",
            "</div>",
        ]
    )
