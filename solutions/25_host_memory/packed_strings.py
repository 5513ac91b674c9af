"""Store many strings so that DataLoader workers do not copy them.

A dataset has millions of file names. Write a class that stores them in a few tensors. len(packed)
is the number of strings, and packed[i] returns string i. Workers must be able to share the data
with the main process, both with fork and with spawn.

>>> packed = PackedStrings(["cat.jpg", "", "café.png"])
>>> len(packed), packed[2], packed[1]
(3, 'café.png', '')
>>> import pickle
>>> many = PackedStrings(["cat.jpg"] * 1000)
>>> others = [value for value in vars(many).values() if not torch.is_tensor(value)]
>>> len(pickle.dumps(others)) < 100  # the bytes that spawn would copy to each worker
True

Also checked:
- The object holds at most 4 tensors. Its other attributes do not grow with the number of strings.
- The tensors take at most the UTF-8 bytes of the strings, plus 16 bytes for each string.
- A string may be empty, and may contain any character, including a newline or the character chr(0).
- packed[i] does not copy the other strings, or their offsets. It keeps nothing after it returns.
- A negative i counts from the end, as in a list, or raises an error. An i that is out of range
  raises an error.

You can assume: at least one string is not empty. string.encode() works for every string (there are
no lone surrogates). There is no limit on temporary memory in __init__.
"""

import itertools

import torch

from stridewise.course import also_right, mistake


class PackedStrings:
    """One tensor holds the bytes of all the strings, and another tensor holds the offsets.

    A read makes a new str, so no Python object is stored for any string.
    """

    def __init__(self, strings: list[str]) -> None:
        encoded = [string.encode() for string in strings]
        self.values = torch.frombuffer(bytearray(b"".join(encoded)), dtype=torch.uint8)
        self.offsets = torch.tensor([0, *map(len, encoded)]).cumsum(0)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, i: int) -> str:
        i = range(len(self))[i]  # counts a negative i from the end, or raises IndexError
        start, end = self.offsets[i], self.offsets[i + 1]
        return self.values[start:end].numpy().tobytes().decode()


@also_right
class StartsAndEnds:
    """Each row of spans has the start and the end of one string. This needs 16 bytes a string."""

    def __init__(self, strings: list[str]) -> None:
        text, spans = bytearray(), []
        for string in strings:
            start = len(text)
            text += string.encode()
            spans.append((start, len(text)))
        self.text = torch.tensor(list(text), dtype=torch.uint8)
        self.spans = torch.tensor(spans)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, i: int) -> str:
        start, end = self.spans[i].tolist()
        return bytes(self.text[start:end].tolist()).decode()


@also_right
class OnlyTheEnds:
    """A string starts where the previous string ends, so the ends are enough."""

    def __init__(self, strings: list[str]) -> None:
        encoded = [string.encode() for string in strings]
        self.values = torch.frombuffer(bytearray(b"".join(encoded)), dtype=torch.uint8)
        self.ends = torch.tensor(list(itertools.accumulate(map(len, encoded))))

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, i: int) -> str:
        i = range(len(self))[i]
        start = int(self.ends[i - 1]) if i else 0
        return bytes(self.values[start : int(self.ends[i])].numpy()).decode()


@mistake(caught_by="test_the_data_is_in_tensors")
class KeepsATuple:
    """A tuple cannot change, but each string in the tuple still has a reference count."""

    def __init__(self, strings: list[str]) -> None:
        self.strings = tuple(strings)

    def __len__(self) -> int:
        return len(self.strings)

    def __getitem__(self, i: int) -> str:
        return self.strings[i]


@mistake(caught_by="test_the_data_is_in_tensors")
class OffsetsInAList:
    """The text is in a tensor, but each offset is still a Python object."""

    def __init__(self, strings: list[str]) -> None:
        encoded = [string.encode() for string in strings]
        self.values = torch.frombuffer(bytearray(b"".join(encoded)), dtype=torch.uint8)
        self.offsets = [0, *itertools.accumulate(map(len, encoded))]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, i: int) -> str:
        start, end = self.offsets[i], self.offsets[i + 1]
        return self.values[start:end].numpy().tobytes().decode()


@mistake(caught_by="test_any_character_comes_back")
class CountsCharacters:
    """The offsets count characters, but the tensor holds bytes. An é takes two bytes."""

    def __init__(self, strings: list[str]) -> None:
        encoded = [string.encode() for string in strings]
        self.values = torch.frombuffer(bytearray(b"".join(encoded)), dtype=torch.uint8)
        self.offsets = torch.tensor([0, *map(len, strings)]).cumsum(0)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, i: int) -> str:
        start, end = self.offsets[i], self.offsets[i + 1]
        return self.values[start:end].numpy().tobytes().decode(errors="ignore")


@mistake(caught_by="test_there_are_few_tensors")
class OneTensorForEachString:
    """Each tensor object is a Python object too. So each one has a reference count."""

    def __init__(self, strings: list[str]) -> None:
        self.rows = [torch.tensor(list(string.encode()), dtype=torch.uint8) for string in strings]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, i: int) -> str:
        return bytes(self.rows[i].tolist()).decode()


@mistake(caught_by="test_the_tensors_are_small")
class PadsToTheLongest:
    """One long string makes every row long."""

    def __init__(self, strings: list[str]) -> None:
        encoded = [string.encode() for string in strings]
        width = max(map(len, encoded))
        padded = bytearray(b"".join(row.ljust(width) for row in encoded))
        self.rows = torch.frombuffer(padded, dtype=torch.uint8).view(-1, width)
        self.lengths = torch.tensor([len(row) for row in encoded])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, i: int) -> str:
        return self.rows[i, : self.lengths[i]].numpy().tobytes().decode()


@mistake(caught_by="test_a_read_copies_one_string")
class ConvertsBeforeSlicing:
    """Every read copies the bytes of all the strings."""

    def __init__(self, strings: list[str]) -> None:
        encoded = [string.encode() for string in strings]
        self.values = torch.frombuffer(bytearray(b"".join(encoded)), dtype=torch.uint8)
        self.offsets = torch.tensor([0, *map(len, encoded)]).cumsum(0)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, i: int) -> str:
        start, end = self.offsets[i], self.offsets[i + 1]
        return self.values.numpy().tobytes()[start:end].decode()


@mistake(caught_by="test_a_read_copies_one_string")
class AddsUpTheLengths:
    """Every read computes the offsets of all the strings again."""

    def __init__(self, strings: list[str]) -> None:
        encoded = [string.encode() for string in strings]
        self.values = torch.frombuffer(bytearray(b"".join(encoded)), dtype=torch.uint8)
        self.lengths = torch.tensor([len(row) for row in encoded])

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, i: int) -> str:
        end = self.lengths.cumsum(0)[i]
        return self.values[end - self.lengths[i] : end].numpy().tobytes().decode()


@mistake(caught_by="test_an_index_never_gives_the_wrong_string")
class ForgetsNegativeIndices:
    """packed[-1] goes from the last offset to the first offset, so it is an empty string."""

    def __init__(self, strings: list[str]) -> None:
        encoded = [string.encode() for string in strings]
        self.values = torch.frombuffer(bytearray(b"".join(encoded)), dtype=torch.uint8)
        self.offsets = torch.tensor([0, *map(len, encoded)]).cumsum(0)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, i: int) -> str:
        start, end = self.offsets[i], self.offsets[i + 1]
        return self.values[start:end].numpy().tobytes().decode()


@mistake(caught_by="test_an_index_never_gives_the_wrong_string")
class WrapsEveryIndex:
    """No index raises IndexError, so `for string in packed` never ends."""

    def __init__(self, strings: list[str]) -> None:
        encoded = [string.encode() for string in strings]
        self.values = torch.frombuffer(bytearray(b"".join(encoded)), dtype=torch.uint8)
        self.offsets = torch.tensor([0, *map(len, encoded)]).cumsum(0)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, i: int) -> str:
        i %= len(self)
        start, end = self.offsets[i], self.offsets[i + 1]
        return self.values[start:end].numpy().tobytes().decode()
