"""Runs a page's code in a fresh kernel."""

import tempfile
from typing import Any

from stridewise.site.source import LessonError

Output = dict[str, Any]  # in the notebook format

_CELL_SECONDS = 300
# Warnings name the file that they came from, which is a path on the builder's machine.
_SET_UP = """
import logging as _logging, os as _os, warnings as _warnings
_logging.getLogger("torch.fx._symbolic_trace").disabled = True  # notices for torch's developers
_os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # a page must be the same on every machine
from stridewise.trace.settings import ALL_VARIABLES as _settings
for _name in _settings:
    _os.environ.pop(_name, None)
_os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"
_warnings.formatwarning = lambda message, category, *_, **__: (
    f"{category.__name__}: {str(message).partition(' (Triggered internally')[0]}\\n"
)
get_ipython().InteractiveTB.set_mode("Minimal")
"""


def run_cells(sources: list[str], *, may_fork: bool = True) -> list[list[Output]]:
    """The outputs of each cell. An exception is an output like any other."""
    # These take a second to import, which a build with a full cache need not pay.
    import nbformat
    from jupyter_core.utils import run_sync
    from nbconvert.preprocessors import ExecutePreprocessor

    from stridewise.site.kernels import new_kernel

    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(source) for source in [_SET_UP, *sources]]
    )
    with tempfile.TemporaryDirectory(prefix="sw-", ignore_cleanup_errors=True) as folder:
        runner = ExecutePreprocessor(
            timeout=_CELL_SECONDS,
            startup_timeout=_CELL_SECONDS,
            allow_errors=True,
            coalesce_streams=True,
            extra_arguments=["--HistoryManager.enabled=False", f"--ipython-dir={folder}"],
        )
        kernel = new_kernel(folder, may_fork=may_fork)
        try:
            runner.preprocess(notebook, {"metadata": {"path": folder}}, km=kernel)
        except (RuntimeError, TimeoutError) as error:
            raise LessonError(f"The kernel did not finish the page: {error}") from error
        finally:  # nbconvert leaves a kernel that it was given running
            if runner.kc is not None:
                runner.kc.stop_channels()
            if kernel.has_kernel:
                run_sync(kernel.shutdown_kernel)(now=True)
    return [cell.outputs for cell in notebook.cells[1:]]
