"""Starts a confined child in the best way that this system allows."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from stridewise.running.confinement.gate import Gate

Start = Callable[..., "subprocess.Popen[bytes]"]  # takes the command and Popen's options

# Trackers would wait for an answer that the gate cannot give. Xet is not plain HTTP.
_QUIET_SERVICES = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "OFFLINE",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "HF_HUB_DISABLE_XET": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
# Where no write can be diverted, libraries are sent to the scratch folder for these.
_OWN_FOLDERS = ("TMPDIR", "TEMP", "TMP", "HF_DATASETS_CACHE", "HF_MODULES_CACHE", "MPLCONFIGDIR")
_MORE_FOLDERS = ("HF_METRICS_CACHE", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "WANDB_DIR")
_MACOS_PROFILE = """(version 1) (allow default)
(deny file-write*) (allow file-write* (subpath "/dev") {folders})
(deny network-outbound (remote ip)) (allow network-outbound (remote ip "localhost:{port}"))"""


def start_diverted(
    start: Start, command: list[str], scratch: Path, gate: Gate, likely: list[Path]
) -> "subprocess.Popen[bytes] | None":
    """None if this system cannot divert writes. `likely` are folders that the child may write."""
    if sys.platform != "linux":
        return None
    usual = [Path.cwd(), Path.home() / ".cache", Path(tempfile.gettempdir()), Path("/var/tmp")]
    usual += [Path(it) for name, it in os.environ.items() if name.endswith(("_HOME", "_CACHE"))]
    plan = {
        "scratch": str(scratch),
        "channel": str(gate.channel),
        "port": gate.server_port,
        "likely": [os.path.realpath(it) for it in (*usual, *likely)],
        "command": command,
    }
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            launcher = [sys.executable, "-I", "-S", str(Path(__file__).with_name("namespaces.py"))]
            child = start(
                [*launcher, json.dumps(plan), str(theirs.fileno())],
                env={**os.environ, **_QUIET_SERVICES, **gate.environment()},
                pass_fds=[theirs.fileno()],
            )
        _, doors, _, _ = socket.recv_fds(ours, 4096, 1)
    if not doors:
        child.wait()
        return None
    gate.open(socket.socket(fileno=doors[0]))
    return child


def start_guarded(
    start: Start, command: list[str], folders: tuple[str, ...], gate: Gate
) -> "subprocess.Popen[bytes]":
    """The child must put `stridewise.guard` in force, for these folders."""
    (temporary := gate.channel / "tmp").mkdir()
    settings = dict.fromkeys((*_OWN_FOLDERS, *_MORE_FOLDERS), str(temporary))
    settings["TORCHINDUCTOR_CACHE_DIR"] = str(temporary)
    if sys.platform == "darwin":
        # The guard lets only the downloaders write to their caches.
        caches = [Path.home() / ".cache" / it for it in ("huggingface/hub", "torch/hub")]
        allowed = " ".join(f"(subpath {json.dumps(str(it))})" for it in (*folders, *caches))
        profile = _MACOS_PROFILE.format(folders=allowed, port=gate.server_port)
        command = ["/usr/bin/sandbox-exec", "-p", profile, *command]
    gate.open()
    return start(command, env={**os.environ, **_QUIET_SERVICES, **gate.environment(), **settings})
