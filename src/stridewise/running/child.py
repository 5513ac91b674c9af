"""The child's first steps. Torch is loaded only after the guard is in force."""

import pickle
import sys
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

from stridewise.running.report import Ending, Report
from stridewise.running.request import REPORT, REQUEST, Request

_OLDEST = {"torch": (2, 11), "numpy": (1, 24)}


def main(channel: Path) -> None:
    request: Request = pickle.loads((channel / REQUEST).read_bytes())
    with ExitStack() as stack:
        try:
            _require_packages()
            rules = None
            if request.guard:
                from stridewise.guard.python import guarding, require_a_refusal
                from stridewise.guard.rules import Rules

                if sys.platform == "darwin":  # its sandbox must be what refuses
                    require_a_refusal(str(channel.with_name("probe")))
                stack.enter_context(guarding(rules := Rules(*request.guard)))
        except (NotImplementedError, OSError) as error:
            (channel / REPORT).write_bytes(pickle.dumps(Report(Ending.NOT_STARTED, str(error))))
            return
        from stridewise.running.inside.session import Session

        Session(request, channel, rules).run()


def _require_packages() -> None:
    for package, oldest in _OLDEST.items():
        try:
            version = metadata.version(package)
        except metadata.PackageNotFoundError:
            version = ""
        if tuple(int(it) for it in version.split(".")[:2] if it.isdecimal()) < oldest:
            has = f"has {package} {version}" if version else f"does not have {package}"
            raise NotImplementedError(
                f"{sys.executable} {has}, and the simulator needs {package} "
                f"{'.'.join(map(str, oldest))} or later. Give --python the Python of an "
                "environment that has it."
            )
