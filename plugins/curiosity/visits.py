"""Which observations each slot has had in its present episode."""

import zlib
from typing import Any

import numpy as np

import runner

#: The observations that are remembered of one episode.
_REMEMBERED = 10_000
_BITS = 32


class Visits:
    """An observation is known by its checksum. A key holds that in its low bits, and the slot above them."""

    def __init__(self) -> None:
        #: The keys, sorted, and for each how many other observations its episode had before.
        self.keys, self.ranks = np.zeros(0, np.int64), np.zeros(0, np.int64)
        #: For each slot, how many observations its episode has had.
        self.counts = np.zeros(0, np.int64)

    def new(self, steps: runner.Steps) -> np.ndarray:
        """`[time, slot]`: whether a row leads to an observation that its episode has not had before."""
        slot, time = steps.valid.T.nonzero()
        (firsts,) = steps.first[time, slot].nonzero()
        # An episode's first observation is seen too, before that of its first row.
        openings = _checksums(steps.observation[time[firsts], slot[firsts]])
        seen = np.insert(_checksums(steps.next_observation[time, slot]), firsts, openings)
        slots, opens = np.insert(slot, firsts, slot[firsts]), np.insert(np.zeros(len(slot), bool), firsts, True)
        new = np.zeros_like(steps.valid)
        new[time, slot] = self._add(slots, seen, opens, steps.valid.shape[1])[~opens]
        return new

    def state_dict(self) -> dict[str, Any]:
        slots = self.keys >> _BITS
        oldest_first = (self.keys - (slots << _BITS))[np.lexsort((self.ranks, slots))]
        return {"slots": np.split(oldest_first, np.bincount(slots, minlength=len(self.counts)).cumsum())[:-1]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.keys, self.ranks = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self.counts = np.zeros(len(state["slots"]), np.int64)
        self._remember(np.concatenate([self.keys, *(slot << _BITS | it for slot, it in enumerate(state["slots"]))]))

    def _add(self, slots: np.ndarray, seen: np.ndarray, opens: np.ndarray, width: int) -> np.ndarray:
        """Which of these checksums are new. They are one slot's after another, and `opens` begins an episode."""
        begins = opens | (np.diff(slots, prepend=-1) != 0)
        episode, keys, new = begins.cumsum() - 1, slots << _BITS | seen, np.zeros(len(seen), bool)
        new[np.unique(episode << _BITS | seen, return_index=True)[1]] = True
        known = self.keys.searchsorted(keys, "right") > self.keys.searchsorted(keys)
        new &= opens[begins][episode] | ~known

        self.counts = np.pad(self.counts, (0, max(0, width - len(self.counts))))
        self.counts[slots[opens]] = 0
        self._keep(self.counts[self.keys >> _BITS] > 0)
        self._remember(keys[new & (episode == episode[slots.searchsorted(slots, "right") - 1])])
        self._keep(self.ranks >= self.counts[self.keys >> _BITS] - _REMEMBERED)
        return new

    def _remember(self, keys: np.ndarray) -> None:
        slots, order = keys >> _BITS, keys.argsort()
        ranks = self.counts[slots] + np.arange(len(keys)) - slots.searchsorted(slots)
        self.counts += np.bincount(slots, minlength=len(self.counts))
        places = self.keys.searchsorted(keys[order])
        self.keys, self.ranks = np.insert(self.keys, places, keys[order]), np.insert(self.ranks, places, ranks[order])

    def _keep(self, kept: np.ndarray) -> None:
        self.keys, self.ranks = self.keys[kept], self.ranks[kept]


def _checksums(observations: np.ndarray) -> np.ndarray:
    row = np.dtype((np.void, observations[:1].nbytes or 1))
    return np.fromiter(map(zlib.crc32, np.frombuffer(observations.tobytes(), row).tolist()), np.int64)
