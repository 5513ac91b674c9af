"""Reports as `fit --json` writes them, made from a few rows."""

from collections import Counter

MIB = 2**20


def row(mib, kind, module, line, code):
    place = {"file": "train.py", "line": line, "code": code}
    return {"bytes": mib * MIB, "kind": kind, "module": module, **place}


def report_of(*rows, **versions):
    by_kind = Counter()
    for each in rows:
        by_kind[each["kind"]] += each["bytes"]
    return {
        "format": 1,
        "verdict": "fits",
        "peak_bytes": by_kind.total(),
        "needed_bytes": by_kind.total() + 256 * MIB,
        "capacity_bytes": 1024 * MIB,
        "by_kind": by_kind,
        "versions": versions,
        "at_peak": rows,
        "over_time": [{"phase": "forward", "by_kind": by_kind}],
    }
