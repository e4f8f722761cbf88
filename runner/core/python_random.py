"""The state of Python's global generator, which a user's env is given its own of on every step.

`random.getstate` and `setstate` make and read 625 ints, which takes several times a small env's step. So the same words
are copied as bytes, where the generator's memory is seen to hold them as CPython's does.
"""

import ctypes
import random
import struct
from typing import Any

#: The position and then the words, and the spare normal number.
State = tuple[bytes, float | None]

_LAYOUT = struct.Struct("625I")
_GENERATOR: Any = random.getstate.__self__  # type: ignore[attr-defined]


def packed(state: tuple[Any, ...]) -> State:
    """From the form of `random.getstate`."""
    _, words, spare = state
    return _LAYOUT.pack(words[-1], *words[:-1]), spare


def unpacked(state: State) -> tuple[Any, ...]:
    position, *words = _LAYOUT.unpack(state[0])
    return random.Random.VERSION, (*words, position), state[1]


def _find_memory() -> memoryview | None:
    start = object.__basicsize__
    if type(_GENERATOR).__mro__[-2].__basicsize__ < start + _LAYOUT.size:
        return None
    memory = memoryview((ctypes.c_char * _LAYOUT.size).from_address(id(_GENERATOR) + start)).cast("B")
    return memory if memory == packed(random.getstate())[0] else None


_MEMORY = _find_memory()


def get_state() -> State:
    return packed(random.getstate()) if _MEMORY is None else (_MEMORY.tobytes(), _GENERATOR.gauss_next)


def set_state(state: State) -> None:
    if _MEMORY is None:
        random.setstate(unpacked(state))
    else:
        _MEMORY[:], _GENERATOR.gauss_next = state
