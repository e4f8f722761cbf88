"""The sources of randomness that an env may draw on, besides the seed of its `reset`."""

import contextlib
import functools
import os
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.utils import seeding
from numpy.random import bit_generator
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from runner.core.streams import OwnGlobals, Streams

#: Many simulators take their seed as a signed 32-bit integer.
LARGEST_SEED = 2**31 - 1

_numpy: Any = bit_generator
_gymnasium: Any = seeding
_SYSTEM_BITS, _NP_RANDOM, _PYTHON_SEED = _numpy.randbits, seeding.np_random, random.Random.seed


class EnvsOnlyBlock(OwnGlobals):
    """A block in which only envs draw, one after another. The caller's state is put aside once, for all of them."""

    active = False

    def __init__(self, with_torch: bool) -> None:
        self.with_torch = with_torch

    def __enter__(self) -> None:
        self._other, self.active = self._in_force(), True

    def __exit__(self, *error: object) -> None:
        self.active = False
        self._put(self._other)


class EnvGlobals(OwnGlobals):
    """An env's own global generators, and a seed for each generator that it makes without one.

    Such a generator would get its seed from the operating system. It gets one from the env's stream instead while the
    env is made or reset. Gymnasium's, which a space makes when it is first sampled, all draw on `fallback`.
    """

    #: Whether a step has asked the operating system for a seed, so that it cannot be repeated.
    unseeded = False
    block = EnvsOnlyBlock(with_torch=False)
    _gives_seeds = False

    def seed(self, seed: int) -> None:
        super().seed(seed)
        self._streams, self._given = Streams(seed), 0
        self._fallback: np.random.Generator | None = None

    @contextlib.contextmanager
    def making(self, seed: int, pcg64: bool = False) -> Iterator[None]:
        def python_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            _PYTHON_SEED(generator, self._randbits(63) if a is None else a, version)

        with self.resetting(seed, pcg64):
            random.Random.seed = python_seed  # type: ignore[method-assign, assignment]
            try:
                yield
            finally:
                random.Random.seed = _PYTHON_SEED  # type: ignore[method-assign]

    @contextlib.contextmanager
    def resetting(self, seed: int, pcg64: bool = False) -> Iterator[None]:
        """`pcg64` puts that bit generator behind `np.random`, for a run that began with it."""
        with self:
            if not (pcg64 or isinstance(get_bit_generator(), np.random.MT19937)):
                set_bit_generator(np.random.MT19937(0))
            self.seed(seed)
            if pcg64:
                set_bit_generator(np.random.PCG64(seed))
            self._gives_seeds = True
            try:
                yield
            finally:
                self._gives_seeds = False

    def fallback(self) -> np.random.Generator:
        if self._fallback is None:
            self._fallback = self._streams.generator("fallback")
        return self._fallback

    def __enter__(self) -> None:
        if self.block.active:
            self._put(self._other)
        else:
            self._swap()
        self._outer = (_IN_FORCE[0], _numpy.randbits, _gymnasium.np_random)
        _IN_FORCE[0], _numpy.randbits, _gymnasium.np_random = self, self._randbits, _np_random

    def __exit__(self, *error: object) -> None:
        _IN_FORCE[0], _numpy.randbits, _gymnasium.np_random = self._outer
        if self.block.active:
            self._other = self._in_force()
        else:
            self._swap()

    def state_dict(self) -> dict[str, Any]:
        fallback = self._fallback and self._fallback.bit_generator.state
        return super().state_dict() | {"fallback": fallback, "unseeded": self.unseeded}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.unseeded |= state["unseeded"]
        self._fallback = None
        if state["fallback"]:
            self.fallback().bit_generator.state = state["fallback"]

    def _randbits(self, bits: int) -> int:
        if self._gives_seeds:
            self._given += 1
            return self._streams.seed(self._given)
        # `RandomState(seed)` and a copy of a generator ask for one too, and then replace it.
        caller = sys._getframe(1)
        module = caller.f_globals.get("__name__", "")
        self.unseeded |= "RandomState" not in caller.f_code.co_names and "numpy." not in module
        return _SYSTEM_BITS(bits)


def imports_torch(file: str | os.PathLike[str] | None) -> bool:
    """Whether a Python file does so anywhere, even inside a function."""
    try:
        return file is not None and _imports_torch(Path(file), Path(file).stat().st_mtime_ns)
    except OSError:
        return False


@functools.lru_cache(4096)
def _imports_torch(file: Path, changed: int) -> bool:
    return file.suffix == ".py" and bool(re.search(rb"(?m)^\s*(import [\w, ]*|from )torch\b", file.read_bytes()))


_IN_FORCE: list[EnvGlobals | None] = [None]


class Unseeded(np.random.Generator):
    """Draws on the stream of whichever copy is running. A space on an env's class is shared by all of them."""

    def __init__(self) -> None:
        super().__init__(np.random.PCG64(_SYSTEM_BITS(128)))

    def __getattribute__(self, name: str) -> Any:
        copy = _IN_FORCE[0]
        return super().__getattribute__(name) if copy is None or name[0] == "_" else getattr(copy.fallback(), name)

    def __reduce__(self) -> Any:
        return Unseeded, ()


def _np_random(seed: int | None = None) -> tuple[np.random.Generator, int]:
    return (Unseeded(), 0) if seed is None else _NP_RANDOM(seed)
