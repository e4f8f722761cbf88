"""Randomness: named streams derived from the seed, and control of the global generators that users' code draws on."""

import hashlib
import random
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.random.mtrand import get_bit_generator, set_bit_generator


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


class _Words(ISeedSequence):
    """Spreads a seed over a generator's state, as SeedSequence does, in a fifth of its time."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        return np.frombuffer(hashlib.blake2b(b"%d" % self.seed).digest(), dtype, n_words).copy()


def seed_globals(seed: int) -> None:
    """Seed `random`, `np.random` and, if it is loaded, torch.

    The driver does this before each piece of work. So a plugin that draws from them is repeatable, whatever
    callbacks and evaluators drew in between, and their state needs no place in a checkpoint.
    """
    random.seed(seed)
    set_bit_generator(np.random.PCG64(_Words(seed)))  # type: ignore[arg-type]
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)


class OwnGlobals:
    """One env copy's own state of the global generators, in force inside a `with` block."""

    def __init__(self, seed: int, with_torch: bool) -> None:
        self._torch = sys.modules.get("torch") if with_torch else None
        self._own: tuple[Any, Any, Any] = (
            np.random.PCG64(seed),
            random.Random(seed).getstate(),
            self._torch and self._torch.Generator().manual_seed(seed).get_state(),
        )

    def _swap(self) -> None:
        numpy_state, python_state, torch_state = self._own
        self._own = (get_bit_generator(), random.getstate(), self._torch and self._torch.get_rng_state())
        set_bit_generator(numpy_state)
        random.setstate(python_state)
        if self._torch:
            self._torch.set_rng_state(torch_state)

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *error: object) -> None:
        self._swap()

    def state_dict(self) -> dict[str, Any]:
        numpy_state, (version, words, gauss), torch_state = self._own
        return {"numpy": numpy_state.state, "python": (version, np.array(words), gauss), "torch": torch_state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        numpy_state = self._own[0]
        numpy_state.state = state["numpy"]
        version, words, gauss = state["python"]
        # A worker that never loaded torch has saved nothing for it.
        torch_state = self._own[2] if state["torch"] is None else state["torch"]
        self._own = (numpy_state, (version, tuple(words.tolist()), gauss), torch_state)
