"""Randomness: named streams derived from the seed, and control of the global generators that users' code draws on."""

import hashlib
import random
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from runner.core import python_random


@dataclass(frozen=True)
class Streams:
    """A node in the tree of random streams. No two paths of names, and no two seeds, share a stream."""

    root: int
    path: tuple[str | int, ...] = ()

    def child(self, *names: str | int) -> "Streams":
        return Streams(self.root, self.path + names)

    def seed(self, *names: str | int) -> int:
        """A 63-bit seed for the stream with these names."""
        digest = hashlib.blake2b(repr((self.root, self.path + names)).encode(), digest_size=8).digest()
        return int.from_bytes(digest) >> 1

    def generator(self, *names: str | int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed(*names)))


def seed_globals(seed: int, with_torch: bool = True) -> None:
    """Seed `random`, `np.random` and, if it is loaded, torch.

    The driver does this before each piece of work. So a plugin that draws from them is repeatable, whatever
    callbacks and evaluators drew in between, and their state needs no place in a checkpoint.
    """
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    for generator in _torch_generators() if with_torch else ():
        generator.manual_seed(seed)


def _torch_generators() -> tuple[Any, ...]:
    """The CPU's, and those of the GPUs once CUDA is up. A run on a GPU brings it up before it builds any part."""
    torch = sys.modules.get("torch")
    return (torch.default_generator, *torch.cuda.default_generators) if torch else ()


class _Blank(ISeedSequence):
    """For a generator that is seeded before it is used. Spreading a real seed would take most of its making."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return [1] * n_words


class MT19937(np.random.MT19937):
    """NumPy's default for `np.random`, under the name that `get_state` and `set_state` insist on.

    `np.random` makes normal numbers in pairs, and forgets the spare one when its bit generator is replaced. Only
    `get_state` and `set_state` reach that number, and they are slow unless this class leaves its 624 words out.
    """

    brief = False

    @property
    def state(self) -> Any:
        return {"bit_generator": "MT19937", "state": None} if self.brief else super().state

    @state.setter
    def state(self, value: Any) -> None:
        if value["state"] is not None:
            np.random.MT19937.state.__set__(self, value)  # type: ignore[attr-defined]


def _spare_normal(bits: Any) -> float | None:
    """The normal number that `np.random`, which draws on `bits`, has made and not yet given out."""
    if type(bits) is MT19937:
        bits.brief = True
        state = np.random.get_state(legacy=False)
        bits.brief = False
    elif isinstance(bits, np.random.MT19937):
        state = np.random.get_state(legacy=False)
    else:
        return None
    return state["gauss"] if state["has_gauss"] else None


class OwnGlobals:
    """A state of the global generators, such as one env copy's own, that is in force inside a `with` block."""

    def __init__(self, seed: int, with_torch: bool) -> None:
        self.with_torch = with_torch
        #: The state that is not in force: NumPy's bit generator and spare normal number, Python's, and torch's.
        self._other: tuple[Any, Any, Any, list[Any]] = (MT19937(_Blank()), None, python_random.get_state(), [])  # type: ignore[arg-type]
        with self:
            self.seed(seed)

    def seed(self, seed: int) -> None:
        """Begin anew. Call it inside the block."""
        seed_globals(seed, self.with_torch)

    def _swap(self) -> None:
        wanted, self._other = self._other, self._in_force()
        self._put(wanted)

    def _in_force(self) -> tuple[Any, Any, Any, list[Any]]:
        bits, torch_states = (
            get_bit_generator(),
            [it.get_state() for it in _torch_generators()] if self.with_torch else [],
        )
        return bits, _spare_normal(bits), python_random.get_state(), torch_states

    def _put(self, state: tuple[Any, Any, Any, list[Any]]) -> None:
        bits, spare, python_state, torch_states = state
        set_bit_generator(bits)
        if spare is not None:
            words = {"bit_generator": "MT19937", "state": None} if type(bits) is MT19937 else bits.state
            np.random.set_state(words | {"has_gauss": 1, "gauss": spare})
        python_random.set_state(python_state)
        if self.with_torch:
            for generator, saved in zip(_torch_generators(), torch_states, strict=False):
                generator.set_state(saved)

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *error: object) -> None:
        self._swap()

    def state_dict(self) -> dict[str, Any]:
        bits, spare, python_state, torch_states = self._other
        version, words, gauss = python_random.unpacked(python_state)
        state = {"numpy": bits.state, "spare": spare, "python": (version, np.array(words), gauss)}
        return state | {"torch": next(iter(torch_states), None), "gpus": torch_states[1:]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        bits, (version, words, gauss), torch_states = self._other[0], state["python"], self._other[3]
        if (name := state["numpy"]["bit_generator"]) != type(bits).__name__:
            bits = next(it for it in np.random.BitGenerator.__subclasses__() if it.__name__ == name)(0)
        bits.state = state["numpy"]
        # A worker that never loaded torch has saved nothing for it.
        saved = [] if state["torch"] is None else [state["torch"], *state["gpus"]]
        python_state = python_random.packed((version, words.tolist(), gauss))
        self._other = (bits, state["spare"], python_state, saved + torch_states[len(saved) :])
