"""With no values, a model's weights are neither downloaded nor read. Only their shapes are.

We do not depend on Hugging Face's packages. This code runs only inside the user's calls of them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.patches.weights import from_config, hub, on_disk, outlines
from stridewise.cuda.adapter.patches.wrapping import wrapping


@contextmanager
def not_loaded() -> Iterator[None]:
    if active.require().memory.has_values:
        yield
        return
    folder = outlines.Folder()
    downloads = hub.Downloads(folder)
    wrappers: dict[str, Callable[..., Any]] = {
        "torch.serialization.load": on_disk.load,
        "safetensors.safe_open": on_disk.safe_open,
        "safetensors.torch.load": on_disk.load_bytes,
        "safetensors.torch.save_file": outlines.save_file,
        "huggingface_hub.file_download.hf_hub_download": downloads.file,
        "huggingface_hub.file_download.try_to_load_from_cache": downloads.cached,
        "huggingface_hub._snapshot_download.snapshot_download": downloads.snapshot,
        "transformers.utils.hub.cached_file": from_config.cached_file,
        f"transformers.modeling_utils.{from_config.FIND_FILES}": partial(
            from_config.find_files, folder
        ),
    }
    try:
        with wrapping(wrappers):
            yield
    finally:
        folder.remove()
