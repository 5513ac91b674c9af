"""The allocator's settings, as PYTORCH_CUDA_ALLOC_CONF spells them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

MIB = 2**20
GRAIN = 512
# Torch reads only the first of these that is set, even if it is empty.
_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_NO_CACHE = "PYTORCH_NO_CUDA_MEMORY_CACHING"
ALL_VARIABLES = (*_VARIABLES, _NO_CACHE)
# One number of divisions for each power of two, from 1 MiB to 32 GiB.
INTERVALS = 16
_NO_DIVISIONS = (0,) * INTERVALS
_UNMODELLED = ("backend:cudaMallocAsync", "throw_on_cudamalloc_oom:True")


class UnmodelledSettingError(NotImplementedError):
    """The message is the setting."""


def round_up(nbytes: int, grain: int) -> int:
    return -(-nbytes // grain) * grain


@dataclass(frozen=True)
class Settings:
    text: str = ""
    is_expandable: bool = False
    large_segment: int = 20 * MIB  # also the page of a large expandable segment
    max_split_size: int | None = None
    max_oversize_waste: int = 20 * MIB
    divisions: tuple[int, ...] = _NO_DIVISIONS
    collection_threshold: float = 0.0
    fraction: float = 1.0  # of the device; it counts only when CUDA starts

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Settings":
        if environment.get(_NO_CACHE) == "1":
            raise UnmodelledSettingError(f"{_NO_CACHE}=1")
        texts = (environment[name] for name in _VARIABLES if name in environment)
        return cls().updated(next(texts, ""))

    def updated(self, text: str) -> "Settings":
        """As in torch, three settings stay if the text leaves them out, and the rest are reset."""
        given = _options(text)
        large_segment = given.get("large_segment_size_mb", self.large_segment)
        for name in ("max_split_size_mb", "max_non_split_rounding_mb"):
            if given.get(name, large_segment) < large_segment:
                option = f"{name}:{given[name] // MIB}"
                raise _wrong(option, f"{name} must be {large_segment // MIB} or more")
        return Settings(
            text,
            given.get("expandable_segments", self.is_expandable),
            large_segment,
            given.get("max_split_size_mb"),
            given.get("max_non_split_rounding_mb", large_segment),
            given.get("roundup_power2_divisions", _NO_DIVISIONS),
            given.get("garbage_collection_threshold", 0.0),
            given.get("per_process_memory_fraction", self.fraction),
        )

    def rounded(self, nbytes: int) -> int:
        """The smallest block that a request can get."""
        if self.divisions is not _NO_DIVISIONS:
            power = max(nbytes.bit_length() - 1, 0)
            divisions = self.divisions[min(max(power - 20, 0), INTERVALS - 1)]
            if divisions > 1 and nbytes > GRAIN * divisions:
                return round_up(nbytes, 2**power // divisions)
        return round_up(nbytes, GRAIN)

    def is_oversize(self, size: int) -> bool:
        return self.max_split_size is not None and size >= self.max_split_size


def _wrong(option: str, reason: str) -> ValueError:
    return ValueError(f"The allocator's setting {option} is wrong: {reason}.")


def _options(text: str) -> dict[str, Any]:
    given = {}
    for option in re.findall(r"(?:\[[^\]]*\]|[^,])+", "".join(text.split())):
        name, colon, value = option.partition(":")
        if not colon:
            raise _wrong(option, "write each setting as name:value, with commas between them")
        if name not in _READERS:
            close = "".join(f"; use {other}" for other in get_close_matches(name, _READERS, 1))
            raise _wrong(option, f"torch 2.14 has no setting of this name{close}")
        if option in _UNMODELLED:
            raise UnmodelledSettingError(option)
        read, expected = _READERS[name]
        try:
            given[name] = read(value)
        except ValueError:
            raise _wrong(option, f"{name} must be {expected}") from None
    return given


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _leading(pattern: str, value: str) -> str:
    """Torch ignores what follows a number, so that 64MB is 64."""
    if not (found := re.fullmatch(f"({pattern})[^:]*", value)):
        raise ValueError
    return found[1]


def _whole(value: str) -> int:
    return int(_leading(r"\+?\d+", value))


def _size_from(least_mib: int) -> Callable[[str], int]:
    def read(value: str) -> int:
        _require(_whole(value) >= least_mib)
        return _whole(value) * MIB

    return read


def _power_of_two(value: str) -> int:
    _require(_whole(value).bit_count() == 1)
    return _whole(value)


def _fraction(value: str) -> float:
    fraction = float(_leading(r"\+?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", value))
    _require(fraction <= 1)
    return fraction


def _threshold(value: str) -> float:
    _require(0 < _fraction(value) < 1)
    return _fraction(value)


def _truth(value: str) -> bool:
    _require(value in ("True", "False"))
    return value == "True"


def _divisions(value: str) -> tuple[int, ...]:
    """The first size in a list also sets the sizes below it, and > sets those above the last."""
    if not (value.startswith("[") and value.endswith("]")):
        return (_power_of_two(value),) * INTERVALS
    divisions, last = list(_NO_DIVISIONS), None
    for pair in filter(None, value[1:-1].split(",")):
        size, _, number = pair.partition(":")
        parts = _whole(number) and _power_of_two(number)
        if size == ">":
            intervals = range((last or 0) + 1, INTERVALS)
        else:
            interval = min(_power_of_two(size).bit_length(), INTERVALS) - 1
            intervals, last = range(0 if last is None else interval, interval + 1), interval
        divisions[intervals.start : intervals.stop] = [parts] * len(intervals)
    return tuple(divisions)


_SWITCH, _SIZE = (_truth, "True or False"), (_size_from(0), "a whole number")
_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "expandable_segments": _SWITCH,
    "large_segment_size_mb": (_size_from(11), "a whole number, 11 or more"),
    "max_split_size_mb": _SIZE,
    "max_non_split_rounding_mb": _SIZE,
    "roundup_power2_divisions": (
        _divisions,
        "a power of two, or a list of powers of two such as [256:1,512:2,>:4]",
    ),
    "garbage_collection_threshold": (_threshold, "above 0 and below 1"),
    "per_process_memory_fraction": (_fraction, "a number from 0 to 1"),
    # The rest change nothing in the memory of the GPU, and are only checked.
    "backend": (lambda value: _require(value == "native"), "native or cudaMallocAsync"),
    "throw_on_cudamalloc_oom": _SWITCH,
    "release_lock_on_cudamalloc": _SWITCH,
    "release_lock_on_hipmalloc": _SWITCH,
    "graph_capture_record_stream_reuse": _SWITCH,
    "pinned_use_background_threads": _SWITCH,
    "pinned_use_cuda_host_register": _SWITCH,
    "pinned_use_hip_host_register": _SWITCH,
    "pinned_free_catch_all": _SWITCH,
    "pinned_max_round_threshold_mb": _SIZE,
    "pinned_max_cached_size_mb": _SIZE,
    "pinned_reserve_segment_size_mb": (_size_from(1), "a whole number, 1 or more"),
    "pinned_num_register_threads": (
        lambda value: _require(_power_of_two(value) <= 128),
        "a power of two, 128 or less",
    ),
}
