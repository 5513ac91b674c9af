"""Starts our code in a Python that may not have Stridewise installed. It is run by its path.

Only the package itself is made importable, so nothing else of our environment reaches the user's.
An old Python must be able to read this file, in order to say that it is too old.
"""

import importlib.util
import sys
from pathlib import Path

AS_WORKER = "stridewise in a worker"
OLDEST_PYTHON = (3, 11)


def _load_package() -> None:
    spec = importlib.util.spec_from_file_location(
        "stridewise", Path(__file__).with_name("__init__.py")
    )
    assert spec and spec.loader
    sys.modules["stridewise"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


if __name__ == "__main__":
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(
            f"{sys.executable} is Python {sys.version.split()[0]}, and the simulator needs Python "
            "3.11 or later. Give --python an environment with a newer Python."
        )
    if sys.path and Path(sys.path[0]).resolve() == Path(__file__).resolve().parent:
        del sys.path[0]  # our modules would hide others of the same names, such as `site`
    _load_package()
    __name__ = "stridewise._boot"  # or a report could take this file for the user's script
    importlib.import_module("stridewise.running.child").main(Path(sys.argv[1]))
elif __name__ == AS_WORKER:
    _load_package()
    importlib.import_module("stridewise.guard.python").guard_for_good(*globals()["GUARD"])
