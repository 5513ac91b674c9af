"""A report as JSON. Every later release must read these files, so keys are only ever added."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stridewise._text.frames import SourceLine
from stridewise._text.words import plain, size
from stridewise.course.commands import shown_path
from stridewise.course.errors import CourseError
from stridewise.profiling.result import Findings, Row
from stridewise.running.advice import Advice, Trial
from stridewise.running.remedies import PRICES
from stridewise.running.search import Search
from stridewise.running.verdict import Answer, Verdict
from stridewise.trace.ids import SIMULATED, DeviceId
from stridewise.trace.usage import Kind, Phase, Sample

FORMAT = 1
MARK = b'"verdict"'  # near the start of each file that we write
_LARGEST_FILE = 2**25
_HOW_TO_MAKE = "Write a report with `fit --json FILE` or `profile --json FILE`."

Json = dict[str, Any]


def _object(required: Json, optional: Json | None = None) -> Json:
    properties = {**required, **(optional or {})}
    return {"type": "object", "required": list(required), "properties": properties}


_TEXT, _COUNT = {"type": "string"}, {"type": "integer", "minimum": 0, "maximum": 2**62}
_COUNT_OR_NULL = {**_COUNT, "type": ["integer", "null"]}
_SIZES = {"type": "object", "additionalProperties": _COUNT}
_PHASE = {"enum": [phase.value for phase in Phase]}
_LINE = {"file": _TEXT, "line": _COUNT, "code": _TEXT}
_ROW = _object(
    {"bytes": _COUNT, "kind": _TEXT, "module": _TEXT, **_LINE},
    {"library": _object(_LINE), "node": _TEXT, "is_kv_cache": {"type": "boolean"}},
)
_SCHEMA = _object(
    {
        "verdict": {"enum": [*(answer.value for answer in Answer), None]},
        **dict.fromkeys(["peak_bytes", "needed_bytes", "capacity_bytes"], _COUNT_OR_NULL),
        "by_kind": _SIZES,
    },
    {
        "answer": _TEXT,
        "is_whole": {"type": "boolean"},
        "device": _TEXT,
        "versions": {"type": "object", "additionalProperties": _TEXT},
        "peak_phase": _PHASE,
        "at_peak": {"type": "array", "items": _ROW},
        "over_time": {"type": "array", "items": _object({"phase": _PHASE, "by_kind": _SIZES})},
    },
)


@dataclass(frozen=True)
class Stored:
    """A report or a snapshot, as far as a comparison needs it."""

    name: str
    findings: Findings
    is_a_snapshot: bool = False
    is_whole: bool = True
    answer: str = ""
    needed: int | None = None
    capacity: int | None = None
    versions: dict[str, str] = field(default_factory=dict)


def of_a_verdict(
    verdict: Verdict, answer: str, search: Search | None, advice: Advice | None
) -> Json:
    figures: Json = {
        "verdict": verdict.answer.value,
        "answer": answer,
        "needed_bytes": verdict.needed,
        "capacity_bytes": verdict.card.total,
        "ranks": verdict.report.ranks,
    }
    if search:
        figures["largest"] = search.largest
        figures["tried"] = [
            {"number": number, **_outcome(tried)} for number, tried in search.tried.items()
        ]
    if advice:
        measured = [trial for trial in advice.trials if trial.verdict.is_whole]
        figures["advice"] = [_advice_row(trial, advice) for trial in measured]
    report = verdict.report
    return of_a_profile(report.findings, report.versions, verdict.is_whole, figures)


def of_a_profile(
    found: Findings | None, versions: dict[str, str], is_whole: bool, figures: Json | None = None
) -> Json:
    rows = found.at_peak if found else []
    return {
        "format": FORMAT,
        "verdict": None,
        "peak_bytes": found.peak_bytes if found else None,
        "needed_bytes": None,
        "capacity_bytes": None,
        "by_kind": {
            kind.value: sum(row.nbytes for row in rows if row.kind == kind) for kind in Kind
        },
        "kv_cache_bytes": sum(row.nbytes for row in rows if row.is_kv_cache),
        **(figures or {}),
        "is_whole": is_whole,
        "versions": versions,
        "device": found.device.kind if found else "",
        "peak_phase": found.phase.value if found else "",
        "at_peak": list(map(_row, rows)),
        "over_time": [
            {"phase": sample.phase.value, "by_kind": dict(+sample.by_kind)}
            for sample in (found.samples if found else ())
        ],
    }


def as_bytes(report: Json) -> bytes:
    return f"{json.dumps(report, indent=1)}\n".encode()


def _outcome(verdict: Verdict) -> Json:
    is_whole = verdict.is_whole
    return {
        "verdict": verdict.answer.value,
        "peak_bytes": verdict.peak if is_whole else None,
        "needed_bytes": verdict.needed if is_whole else None,
    }


def _advice_row(trial: Trial, advice: Advice) -> Json:
    prices = [PRICES[remedy] for remedy in trial.remedies]
    return {
        "remedy": trial.name,
        **_outcome(trial.verdict),
        "ranks": trial.verdict.report.ranks,
        "is_recommended": trial is advice.best,
        "changes_results": any(price.changes_results for price in prices),
        "costs_time": any(price.costs_time for price in prices),
        "lines": "\n".join(advice.lines[remedy] for remedy in trial.remedies),
        "lessons": sorted({price.section.lesson for price in prices}),
    }


def _line(line: SourceLine) -> Json:
    file = shown_path(Path(line.filename)) if Path(line.filename).is_absolute() else line.filename
    return {"file": file, "line": line.lineno, "code": line.code}


def _row(row: Row) -> Json:
    stored = {"bytes": row.nbytes, "kind": row.kind, "module": row.module, **_line(row)}
    library = row.library_line and _line(row.library_line)
    more = {"library": library, "node": row.node, "is_kv_cache": row.is_kv_cache}
    return stored | {key: value for key, value in more.items() if value}


def read(path: Path) -> Stored:
    name = plain(str(path))
    if path.stat().st_size > _LARGEST_FILE:
        raise CourseError(
            f"{name} is over {size(_LARGEST_FILE)}, so it is no report. {_HOW_TO_MAKE}"
        )
    try:
        report = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CourseError(
            f"{name} is not a snapshot, and it is not valid JSON ({error}). If it was a report, it "
            f"is damaged. {_HOW_TO_MAKE}"
        ) from None
    _require_a_report(report, name)
    return Stored(
        name,
        _findings(report),
        is_whole=report.get("is_whole", True),
        answer=report.get("answer", ""),
        needed=report["needed_bytes"],
        capacity=report["capacity_bytes"],
        versions=report.get("versions", {}),
    )


def _require_a_report(report: Any, name: str) -> None:
    from jsonschema import Draft202012Validator

    is_ours = isinstance(report, dict) and "verdict" in report
    if not is_ours or type(report.get("format")) is not int or report["format"] < 1:
        raise CourseError(f"{name} is JSON, but Stridewise did not write it. {_HOW_TO_MAKE}")
    if report["format"] > FORMAT:
        raise CourseError(
            f"{name} has format {report['format']}, and this version of Stridewise reads up to "
            f"format {FORMAT}. Upgrade Stridewise."
        )
    for error in Draft202012Validator(_SCHEMA).iter_errors(report):
        place = ".".join(map(str, error.path)) or "the top"
        raise CourseError(f"{name} is damaged, at {place}: {error.message[:200]}. {_HOW_TO_MAKE}")
    if not report["peak_bytes"]:
        raise CourseError(
            f"{name} has no figures, because its script used no memory or did not start. Run the "
            "script again, and read what that run says."
        )
    sums = {"by_kind": sum(report["by_kind"].values())}
    if "at_peak" in report:
        sums["at_peak"] = sum(row["bytes"] for row in report["at_peak"])
    for key, total in sums.items():
        if total != report["peak_bytes"]:
            raise CourseError(
                f"{name} is damaged: {key} does not add up to peak_bytes. {_HOW_TO_MAKE}"
            )


def _findings(report: Json) -> Findings:
    def line(stored: Json) -> SourceLine:
        return SourceLine(stored["file"], int(stored["line"]), stored["code"])

    def row(stored: Json) -> Row:
        place = line(stored)
        return Row(
            *(place.filename, place.lineno, place.code),
            *(int(stored["bytes"]), stored["kind"], stored["module"]),
            library_line=line(stored["library"]) if "library" in stored else None,
            node=stored.get("node", ""),
            is_kv_cache=stored.get("is_kv_cache", False),
        )

    nowhere = Row("", 0, "", 0, "", "")
    by_kind = [replace(nowhere, nbytes=int(n), kind=kind) for kind, n in report["by_kind"].items()]
    samples = [
        Sample(time, sum(each["by_kind"].values()), Phase(each["phase"]), Counter(each["by_kind"]))
        for time, each in enumerate(report.get("over_time", ()))
    ]
    return Findings(
        device=DeviceId(report.get("device") or SIMULATED.kind),
        peak_bytes=int(report["peak_bytes"]),
        start_bytes=0,
        at_peak=list(map(row, report["at_peak"])) if "at_peak" in report else by_kind,
        outlived_backward=[],
        phase=Phase(report.get("peak_phase", "")),
        step=0,
        line=SourceLine("", 0, ""),
        samples=samples,
        peak_time=1,
        growth=[],
        steps=0,
    )
