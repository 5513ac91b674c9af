"""Changes to libraries that let a confined script carry on. None of them is needed for safety."""

import errno
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial, partialmethod
from pathlib import Path
from typing import Any

from stridewise._text.frames import running_frames, variables_of
from stridewise.cuda.adapter.patches.imports import patched_once_imported

_UPLOADS = ("create_commit", "upload_file", "upload_folder", "upload_large_folder", "create_branch")
_NOTABLE = ("torch", "transformers", "accelerate", "peft", "trl", "diffusers", "timm", "lightning")
_for_good = ExitStack()


def _after_import(changes: dict[str, Callable[[Any], None]]) -> None:
    """A library reads its settings when it is imported, so we must not import it first."""

    def change(module: Any) -> tuple[()]:
        changes[module.__name__](module)
        return ()

    _for_good.enter_context(patched_once_imported(dict.fromkeys(changes, change)))


def versions() -> dict[str, str]:
    """Of the packages that the script has imported, and whose upgrade often changes its memory."""
    modules = {name: vars(sys.modules[name]) for name in _NOTABLE if sys.modules.get(name)}
    return {
        name: str(names["__version__"]) for name, names in modules.items() if "__version__" in names
    }


def end_lightnings_training() -> None:
    """Lightning validates after a whole epoch, or when it is asked to stop."""
    for frame in running_frames():
        if frame.f_globals.get("__name__", "").endswith(".loops.fit_loop"):
            loop: Any = variables_of(frame)["self"]
            loop.trainer.should_stop = True
            return


def end_trainers_training(has_short_epochs: Callable[[], bool]) -> None:
    """The Trainer of transformers may be waiting for a number of steps that will never come."""

    def change(callbacks: Any) -> None:
        original = callbacks.DefaultFlowCallback.on_epoch_end

        def on_epoch_end(flow: Any, args: Any, state: Any, control: Any, **more: Any) -> Any:
            if has_short_epochs():
                control.should_evaluate |= args.eval_strategy != "no"
                control.should_save |= args.save_strategy == "steps"
                control.should_training_stop = True
            return original(flow, args, state, control, **more)

        callbacks.DefaultFlowCallback.on_epoch_end = on_epoch_end

    _after_import({"transformers.trainer_callback": change})


def install(withheld: Counter[str]) -> None:
    """For the rest of this process. `withheld` counts what is not sent to the Hub."""
    changes: dict[str, Callable[[Any], None]] = {
        "huggingface_hub.hf_api": partial(_answer_for_the_hub, withheld),
        "mlflow.tracking._tracking_service.registry": _track_in_a_folder,
    }
    _after_import(changes)
    for name in ("rename", "replace"):
        setattr(os, name, partial(_rename, getattr(os, name)))


def _rename(original: Any, source: Any, target: Any, **options: Any) -> None:
    """An overlay cannot rename a real folder, or move anything to another overlay."""
    try:
        original(source, target, **options)
    except OSError as error:
        if error.errno != errno.EXDEV or options:
            raise
        if Path(source).is_dir() and not Path(source).is_symlink():
            if Path(target).is_dir():
                Path(target).rmdir()
            shutil.copytree(source, target, symlinks=True)
            shutil.rmtree(source)
        else:
            Path(target).unlink(missing_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)
            Path(source).unlink()


def _answer_for_the_hub(withheld: Counter[str], hub: Any) -> None:
    """The gate would drop these requests, but the client needs answers that look real."""

    def answer(api: Any, action: str, repo_id: str, *_: Any, **options: Any) -> Any:
        withheld[f"{action} for {repo_id}, on the Hugging Face Hub"] += 1
        address = f"{api.endpoint}/{repo_id if '/' in repo_id else f'you/{repo_id}'}"
        if action == "create_repo":
            return hub.RepoUrl(address, endpoint=api.endpoint)
        commit = hub.CommitInfo(f"{hub.constants.ENDPOINT}/you/dry-run/commit/0", "", "", "0")
        if not options.get("run_as_future"):
            return commit
        (future := Future[Any]()).set_result(commit)
        return future

    for action in ("create_repo", *_UPLOADS):
        setattr(hub.HfApi, action, partialmethod(answer, action))
        setattr(hub, action, getattr(hub.api, action))


def _track_in_a_folder(mlflow: Any) -> None:
    """MLflow has no offline mode, and reads back what it has just sent."""
    registry, folder = mlflow.TrackingStoreRegistry, Path(tempfile.gettempdir(), ".cache", "mlflow")
    original, os.environ["MLFLOW_ALLOW_FILE_STORE"] = registry.get_store, "true"
    registry.get_store = lambda stores, *_, **__: original(stores, folder.as_uri())
