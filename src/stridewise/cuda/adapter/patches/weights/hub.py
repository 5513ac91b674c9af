"""In place of a model's safetensors file, the Hub's client gets an outline of that file.

The outline is made from the file's header, and is kept outside the client's cache.
"""

import inspect
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from stridewise.cuda.adapter.patches.weights import outlines
from stridewise.cuda.adapter.patches.weights.outlines import Entry
from stridewise.cuda.adapter.refusals import refusal

_FIRST_REQUEST, _LONGEST_HEADER = 2**16, 10**8
_SECONDS, _REQUESTS_AT_ONCE = 60, 8


def _arguments(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return {**dict(zip(inspect.signature(function).parameters, args, strict=False)), **kwargs}


def _is_a_model(given: dict[str, Any]) -> bool:
    return given.get("repo_type") in (None, "model") and not given.get("dry_run")


class Downloads:
    def __init__(self, folder: outlines.Folder) -> None:
        self._folder = folder
        self._outlines: dict[tuple[str, str, str], Path] = {}  # by repository, commit and name

    def file(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        constants = import_module("huggingface_hub.constants")
        given = _arguments(original, args, kwargs)
        name = "/".join(filter(None, [given.get("subfolder"), given.get("filename")]))
        is_offline = given.get("local_files_only") or constants.HF_HUB_OFFLINE
        if not name.endswith(".safetensors") or not _is_a_model(given) or is_offline:
            return original(*args, **kwargs)
        try:
            return original(**given | {"local_files_only": True, "force_download": False})
        except FileNotFoundError:
            outline = self._outline(name, given)
        if not given.get("local_dir"):
            return str(outline)
        # The script will look in its own folder. A dry run diverts this write, or stops it.
        wanted = Path(given["local_dir"], name)
        if wanted.resolve().is_relative_to(Path(constants.HF_HUB_CACHE).resolve()):
            return str(outline)
        wanted.parent.mkdir(parents=True, exist_ok=True)
        return str(shutil.copyfile(outline, wanted))

    def cached(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """transformers looks in the cache for the files that it has just downloaded."""
        given, found = _arguments(original, args, kwargs), original(*args, **kwargs)
        if found is not None or not _is_a_model(given):
            return found
        for (repository, _, name), path in reversed(list(self._outlines.items())):
            if (repository, name) == (given["repo_id"], Path(given["filename"]).as_posix()):
                return str(path)
        return None

    def snapshot(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """The result is a folder of ours, with the outlines beside the repository's other files."""
        given, real = _arguments(original, args, kwargs), original(*args, **kwargs)
        if not _is_a_model(given) or given.get("local_dir"):
            return real
        absent = {
            name: path
            for (repository, commit, name), path in self._outlines.items()
            if (repository, commit) == (given["repo_id"], Path(real).name)
        }
        if not absent:
            return real
        folder = self._folder.new()
        present = (path for path in Path(real).rglob("*") if path.is_file())
        for name, path in ({p.relative_to(real).as_posix(): p for p in present} | absent).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                (folder / name).symlink_to(path.resolve())
            except OSError:  # Windows needs a privilege for links
                shutil.copyfile(path, folder / name)
        return str(folder)

    def _outline(self, name: str, given: dict[str, Any]) -> Path:
        hub = import_module("huggingface_hub")
        repository = given["repo_id"]
        place = {"revision": given.get("revision"), "endpoint": given.get("endpoint")}
        url = hub.hf_hub_url(repository, name, **place)
        try:
            commit = hub.get_hf_file_metadata(url, token=given.get("token")).commit_hash
        except hub.errors.HfHubHTTPError:
            raise
        except Exception as error:  # each version of the client has other errors for no network
            raise hub.errors.LocalEntryNotFoundError(f"Cannot reach {url}: {error}") from error
        key = (repository, commit, name)
        if key not in self._outlines:
            headers = hub.utils.build_hf_headers(token=given.get("token"))
            path = self._folder.new() / Path(name).name
            _write_outline(path, partial(_read, url, headers))
            self._outlines[key] = path
        outlines.note(repository, "the headers of its files on the Hub")
        return self._outlines[key]


def _write_outline(path: Path, read: Any) -> None:
    first, start = read(0, _FIRST_REQUEST), outlines.LENGTH.size
    end = start + outlines.LENGTH.unpack_from(first.ljust(start))[0]
    if end > _LONGEST_HEADER:
        raise OSError(f"{path.name} on the Hub is not a safetensors file.")
    header = json.loads(first[start:end] + read(len(first), end))
    metadata = header.pop(outlines.METADATA, None) or {}
    entries = {name: Entry(fields["dtype"], fields["shape"]) for name, fields in header.items()}
    absent = {name: entry for name, entry in entries.items() if entry.is_a_weight()}

    def fetch(name: str) -> tuple[str, tuple[Entry, bytes]]:
        return name, (entries[name], read(*(end + at for at in header[name]["data_offsets"])))

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        present = dict(pool.map(fetch, [name for name in entries if name not in absent]))
    outlines.write(path, absent, metadata, present)


def _read(url: str, headers: dict[str, str], start: int, end: int) -> bytes:
    """As a stream, because a server that ignores the range would send the whole file."""
    client = import_module("huggingface_hub.utils")
    if start >= end:
        return b""
    session, wanted = client.get_session(), {**headers, "range": f"bytes={start}-{end - 1}"}
    is_requests = not callable(session.stream)  # the client used requests before version 1
    ask = partial(session.get, stream=True) if is_requests else partial(session.stream, "GET")
    with ask(url, headers=wanted, timeout=_SECONDS) as answer:
        client.hf_raise_for_status(answer)
        skipped = 0 if "content-range" in answer.headers else start
        if skipped > _LONGEST_HEADER:
            what = f"loading {url} from a server that cannot send a part of a file"
            raise refusal(what, "Download the model first.")
        data = bytearray()
        for piece in answer.iter_content(_FIRST_REQUEST) if is_requests else answer.iter_bytes():
            data += piece
            if len(data) >= skipped + end - start:
                break
    return bytes(data[skipped : skipped + end - start])
