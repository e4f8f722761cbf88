"""The calls that changed a worker's copies, so that its replacement can repeat them."""

import time
from collections.abc import Sequence
from typing import Any

from runner.core.game import Turn
from runner.system.workers import Worker, request_for

#: A longer history is exchanged for a saved state. They bound its memory, and the time that a replacement takes.
_MOST_CALLS, _MOST_SECONDS = 20_000, 60.0


class History:
    """The calls that a worker has answered since it began or loaded a state, and enough of the answers to compare."""

    def __init__(self) -> None:
        self._calls: list[bytes] = []
        self._rewards: list[float] = []
        self._latest: list[Turn] = []
        self._ends = time.monotonic() + _MOST_SECONDS

    @classmethod
    def from_state(cls, saved: Any) -> "History":
        history = cls()
        history.add(request_for("load", saved), [])
        return history

    def add(self, request: bytes, turns: list[Turn] | None) -> None:
        self._calls.append(request)
        self._rewards.append(_reward(turns))
        self._latest = turns or self._latest

    def __bool__(self) -> bool:
        return bool(self._calls)

    def is_long(self) -> bool:
        return len(self._calls) >= _MOST_CALLS or time.monotonic() > self._ends

    def repeat(self, worker: Worker, timeout: float) -> bool:
        """Returns whether the new worker has answered as the old one did."""
        latest: list[Turn] = []
        for request, reward in zip(self._calls, self._rewards, strict=True):
            worker.post(request)
            turns = worker.receive(timeout)
            if _reward(turns) != reward:
                return False
            latest = turns or latest
        return _seen(latest) == _seen(self._latest)


def _reward(turns: list[Turn] | None) -> float:
    """With the number of turns, so that a copy which ends early shows too."""
    return sum([turn.reward for turn in turns], len(turns)) if turns else 0.0


def _seen(turns: Sequence[Turn]) -> list[tuple[Any, ...]]:
    return [(turn.copy, turn.episode, turn.player, turn.observation.tobytes()) for turn in turns]
