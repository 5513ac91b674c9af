import io
import pickle

import torch

from stridewise.checks import (
    SLACK,
    Table,
    assert_allocates_at_most,
    assert_holds_at_most,
    assert_type,
    fail,
    for_each,
    generator,
    nothing_else_changes,
    size,
)

HINTS = [
    'Read the sections "Fixing the first example" and "Strings and other objects". What are the '
    "values here, and what do the offsets count?",
    "Encode each string. Join all the bytes into one uint8 tensor. Compute the offsets from the "
    "lengths of the encoded strings, and store the offsets in a tensor too.",
    'The values are torch.frombuffer(bytearray(b"".join(encoded)), dtype=torch.uint8). To read, '
    "slice the values first. Then call .numpy().tobytes().decode() on the slice.",
]
COUNT = 4000


class Sent(pickle.Pickler):
    """What spawn would send to a worker: the tensors are shared, and the rest is copied."""

    def __init__(self, state):
        file = io.BytesIO()
        super().__init__(file)
        self.tensors = {}
        self.dump(state)
        self.copied_bytes = file.tell()
        storages = {x.untyped_storage() for x in self.tensors.values()}
        self.shared_bytes = sum(storage.nbytes() for storage in storages)

    def persistent_id(self, thing):
        if not isinstance(thing, torch.Tensor):
            return None
        self.tensors[id(thing)] = thing
        return 0


def contents(packed):
    """What each attribute keeps alive, for a verdict."""
    state = packed.__getstate__()
    rows = []
    for name, value in state.items() if isinstance(state, dict) else [("(all of them)", state)]:
        sent = Sent(value)
        rows.append(
            [name, f"{len(sent.tensors):,}", size(sent.shared_bytes), size(sent.copied_bytes)]
        )
    return Table(rows, ["attribute", "tensors", "in tensors", "outside tensors"])


def assert_strings(packed, strings):
    if len(packed) != len(strings):
        fail(f"len(packed) is {len(packed)}, and should be {len(strings)}")
    for i, wanted in enumerate(strings):
        got = packed[i]
        assert_type(got, str, name=f"packed[{i}]")
        if got != wanted:
            fail(f"packed[{i}] is {got!r}, and should be {wanted!r}")


def cases(*lists):
    return lambda: ((f"the strings {it!r}", {"strings": list(it)}) for it in lists)


plain = cases(["cat.jpg", "a.png", "horse.jpg"], ["one"], ["", "a", "", "bc", ""])
unusual = cases(
    ["café", "dog"],
    ["5 €", "½", "cat"],
    ["a\nb", " c ", "d\0", "e"],
    ["\U0001f408", "e\u0301", "\ufeffa", "b\r\n"],
)


@for_each(plain)
def test_the_strings_come_back(packed_strings, strings):
    """The object does not return the strings that it was given.

    String i goes from offsets[i] up to offsets[i + 1]. So N strings need N + 1 offsets, and the
    first offset is 0.

    If it raises: torch.frombuffer raises an error for an empty buffer. Join the bytes of all the
    strings first, and make one tensor from the result.
    """
    assert_strings(packed_strings(strings), strings)


@for_each(unusual)
def test_any_character_comes_back(packed_strings, strings):
    """Simple strings come back, but a string with other characters does not.

    In UTF-8, one character takes 1 to 4 bytes. The offsets must count bytes, so take len() of the
    encoded string. Do not mark the end of a string with a special character, because a string may
    contain that character.

    If it raises: One character can take several bytes. If the offsets count characters, a slice
    can end in the middle of a character. Take len() of the encoded string.
    """
    assert_strings(packed_strings(strings), strings)


test_the_list_is_left_alone = nothing_else_changes(plain, "The caller still uses the list.")


def file_names():
    strings = [f"datasets/animals/train/images/{i:06}.jpg" for i in range(COUNT - 1)]
    yield f"{COUNT:,} file names, of which one is long", {"strings": [*strings, "x" * 400]}


def long_and_short():
    yield from file_names()
    yield "30,000 strings of one character", {"strings": ["a", "é"] * 15_000}


def test_a_large_offset_fits(packed_strings):
    """A few short strings come back, but strings with more than 16 million bytes do not.

    An offset or a length can be large. uint8 and int16 cannot hold such a number, and float32
    rounds it. Use int64 at every step, also for a tensor that you pass to torch.cat.

    If it raises: An offset or a length can be too large for uint8 or int16. Use int64.
    """
    strings = ["a" * (2**24 + 1), "last"]
    packed = packed_strings(strings)
    for i, wanted in enumerate(strings):
        if packed[i] != wanted:
            fail(f"packed[{i}] is not the string of {len(wanted):,} characters that was given")


@for_each(file_names)
def test_there_are_few_tensors(packed_strings, strings):
    """The strings come back, but the object holds too many tensors.

    A tensor object is a Python object, and has a reference count. So a list of tensors has the same
    problem as a list of strings. Put the bytes of all the strings into one tensor.

    If it raises: spawn sends your object to a worker with pickle. So every attribute must be
    something that pickle can store.
    """
    packed = packed_strings(strings)
    count = len(Sent(packed.__getstate__()).tensors)
    if count > 4:
        fail(f"the object holds {count:,} tensors, and the limit is 4", contents(packed))


@for_each(file_names)
def test_the_data_is_in_tensors(packed_strings, strings):
    """The strings come back, but the object keeps data outside tensors.

    With spawn, each worker gets its own copy of every list, str, bytes object and NumPy array. Only
    tensors are shared. Store both the text and the offsets in tensors, and do not keep the list.
    """
    packed = packed_strings(strings)
    copied = Sent(packed.__getstate__()).copied_bytes
    if copied > 3 * 1024:
        fail(f"spawn would copy about {size(copied)} to each worker", contents(packed))


@for_each(long_and_short)
def test_the_tensors_are_small(packed_strings, strings):
    """The data is in tensors, but the tensors are too large.

    Use the dtype uint8 for the text: the default dtype for integers takes 8 bytes for each element.
    Do not pad the strings to the same length. Use offsets instead. One offset for each string is
    enough.
    """
    packed = packed_strings(strings)
    held = Sent(packed.__getstate__()).shared_bytes
    limit = sum(len(string.encode()) for string in strings) + 16 * len(strings) + SLACK
    if held > limit:
        fail(f"the tensors take {size(held)}, and the limit is {size(limit)}", contents(packed))


@for_each(long_and_short)
def test_a_read_copies_one_string(packed_strings, strings):
    """The object is small, but reading one string allocates too much memory.

    Slice the tensor first, and then convert only the slice. tobytes() and tolist() copy every
    element of the tensor that you call them on. Compute the offsets once, in __init__.
    """
    packed = packed_strings(strings)
    for i in (len(strings) // 2, 0, len(strings) - 1):
        with assert_allocates_at_most(SLACK):
            packed[i]


def test_a_read_keeps_nothing(packed_strings):
    """Your memory grows while 100 strings of 2,000 characters are read, one after the other.

    Do not cache the strings. After one epoch, each worker would hold every string as a Python
    object again.
    """
    packed = packed_strings([f"{i:02000}" for i in range(100)])
    with assert_holds_at_most(2 * SLACK):
        for i in range(100):
            packed[i]


def test_an_index_never_gives_the_wrong_string(packed_strings):
    """An index that is negative, or out of range, gives a wrong string and no error.

    There is one more offset than there are strings, so offsets[-1] is not the start of the last
    string. Also, `for string in packed` stops only at an IndexError. `range(len(self))[i]` converts
    a negative i, and raises IndexError if i is out of range.
    """
    strings = ["cat.jpg", "a.png", "horse.jpg"]
    packed = packed_strings(strings)
    for i in (-1, -2, -3, 3, 4, -4, -5):
        try:
            got = packed[i]
        except Exception:  # any error is safe, because the caller gets no wrong string
            continue
        if not -len(strings) <= i < len(strings):
            fail(f"For the strings {strings}, packed[{i}] is {got!r}, and should raise an error")
        if got != strings[i]:
            fail(f"For the strings {strings}, packed[{i}] is {got!r}, and should be {strings[i]!r}")


def read_all(packed_strings, strings, order):
    packed = packed_strings(strings)
    packed_strings(["another", "object"])
    return {"len(packed)": len(packed), **{f"packed[{i}]": packed[i] for i in order}}


@generator(use=read_all)
def inputs(draw):
    pieces = ("a", "bc", " ", "é", "€", "\n", "\0")
    strings = [
        "".join(draw.choice(*pieces) for _ in range(draw.integer(0, 3)))
        for _ in range(draw.integer(0, 4))
    ]
    strings.insert(draw.integer(0, len(strings)), "x")
    draw.note("A second object is made from other strings. Then the first object is read.")
    return {"strings": strings, "order": draw.order(range(len(strings)))}
