"""Where transformers finds no weights, it gets an outline of the model that the config describes.

The rest of `from_pretrained` runs as usual, with its dtypes, its device map and its quantizer.
"""

import copy
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from stridewise._text.frames import running_frames, variables_of
from stridewise.cuda.adapter.patches.weights import outlines
from stridewise.cuda.adapter.patches.weights.outlines import Entry
from stridewise.cuda.adapter.refusals import refusal

FIND_FILES = "_get_resolved_checkpoint_files"
_GIT_LFS = b"version https://git-lfs"


def cached_file(original: Any, path_or_repo_id: Any, filename: str, **options: Any) -> Any:
    """A pickled file has no header that could be fetched alone, so it counts as absent."""
    if not filename.startswith("pytorch_model") or Path(path_or_repo_id).is_dir():
        return original(path_or_repo_id, filename, **options)
    if any(frame.f_code.co_name == FIND_FILES for frame in running_frames()):
        return None
    return original(path_or_repo_id, filename, **options)


def find_files(folder: outlines.Folder, original: Any, *args: Any, **options: Any) -> Any:
    name = options.get("pretrained_model_name_or_path")
    if name is None or options.get("gguf_file"):
        return original(*args, **options)
    try:
        files, about_shards = original(*args, **options)
        if all(_has_content(Path(file)) for file in files):
            return files, about_shards
    except OSError:
        # The script asked for a variant or a format that is not there, and a real run fails too.
        if any(map(_has_content, _weights_in(Path(name)))):
            raise
    caller = next(frame for frame in running_frames() if frame.f_code.co_name == "from_pretrained")
    path = folder.new() / "model.safetensors"
    _write_outline(path, str(name), variables_of(caller))
    return [str(path)], None


def _weights_in(folder: Path) -> list[Path]:
    return [*folder.glob("model*.safetensors"), *folder.glob("pytorch_model*.bin")]


def _has_content(file: Path) -> bool:
    """A clone without Git LFS has a short text in place of each large file."""
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(len(_GIT_LFS)) != _GIT_LFS


def _write_outline(path: Path, name: str, call: dict[str, Any]) -> None:
    """`call` has the variables of `from_pretrained`."""
    modeling_utils = import_module("transformers.modeling_utils")
    _quantize_while_loading(name, call.get("hf_quantizer"))
    config = copy.deepcopy(call["config"])
    dtype = getattr(config, "dtype", None) or vars(config).get("torch_dtype")
    source = "its config, because no safetensors file was found"
    if not isinstance(dtype, torch.dtype):
        dtype, source = torch.float32, f"{source}. The config names no dtype, so float32 is assumed"
    with torch.device("meta"):
        model = call["cls"](config, *call["model_args"], **call["model_kwargs"])
        # A checkpoint holds a tied weight only once.
        once = {
            id(tensor): key for key, tensor in reversed(model.state_dict(keep_vars=True).items())
        }
        state = {key: tensor for key, tensor in model.state_dict().items() if key in once.values()}
        # It holds each expert alone, and joining them takes memory while the model loads.
        if as_saved := getattr(modeling_utils, "revert_weight_conversion", None):
            state = as_saved(model, state)
    entries = {
        key: Entry.of(tensor.to(dtype) if tensor.is_floating_point() else tensor)
        for key, tensor in state.items()
    }
    outlines.write(path, entries, {"format": "pt"}, {})
    outlines.note(name, source)


def _quantize_while_loading(name: str, quantizer: Any) -> None:
    """A config does not say how a quantized checkpoint is packed. bitsandbytes can pack it anew."""
    if quantizer is None or not quantizer.pre_quantized:
        return
    if quantizer.quantization_config.quant_method != "bitsandbytes":
        raise refusal(
            f"the quantized model {name} without its files of weights",
            "Give from_pretrained the model's name on the Hub, which is not downloaded.",
        )
    quantizer.pre_quantized = False
