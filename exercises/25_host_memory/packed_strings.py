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

import torch


class PackedStrings:
    def __init__(self, strings: list[str]) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, i: int) -> str:
        raise NotImplementedError
