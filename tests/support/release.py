"""Earlier releases, read from git's history."""

import io
import subprocess
import tarfile

import pytest

from stridewise.course.catalogue import Course, load_course

RELEASES = ("4d91e1a", "841d6eb")
RELEASE = RELEASES[0]  # the oldest one, from which an upgrade changes the most


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-C", str(folder), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True).stdout


def released_course(folder, release=RELEASE):
    try:
        archive = git(load_course().root, "archive", release)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"this copy of the project has no git history back to {release}")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return Course(folder)
