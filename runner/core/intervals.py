"""How far a run has come, and things that fall due as it goes."""

import math
import re
from dataclasses import dataclass
from typing import Self

_UNITS = {
    "": ("steps", 1),
    "step": ("steps", 1),
    "episode": ("episodes", 1),
    "update": ("updates", 1),
    "sec": ("seconds", 1),
    "second": ("seconds", 1),
    "min": ("seconds", 60),
    "minute": ("seconds", 60),
    "h": ("seconds", 3600),
    "hour": ("seconds", 3600),
}
_INTERVAL = re.compile(r"([0-9.][0-9_.]*(?:e[-+]?[0-9]+)?)\s*([a-z]*)")


@dataclass
class Counters:
    """What a stage, or one behaviour in it, has done so far."""

    steps: int = 0
    episodes: int = 0
    updates: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Budget:
    """Limits on the counters. The first one reached ends the work."""

    steps: int | None = None
    episodes: int | None = None
    updates: int | None = None

    def spent(self, counters: Counters) -> float:
        """The share of the budget that is used, from 0 to 1."""
        return min(
            1.0,
            max(
                counters.steps / self.steps if self.steps else 0.0,
                counters.episodes / self.episodes if self.episodes else 0.0,
                counters.updates / self.updates if self.updates else 0.0,
            ),
        )


@dataclass(frozen=True)
class Interval:
    """An amount of one counter: `5000` (steps), `20episodes`, `5updates`, `90s`, `10min` or `3h`."""

    amount: float
    unit: str = "steps"

    @classmethod
    def parse(cls, value: object) -> Self:
        match = _INTERVAL.fullmatch(str(value).strip().lower())
        try:
            if match is None:
                raise ValueError
            unit, scale = _UNITS["sec" if match[2] == "s" else match[2].removesuffix("s")]
            amount = float(match[1]) * scale
            if not 0 < amount < math.inf or (unit != "seconds" and not amount.is_integer()):
                raise ValueError
        except (KeyError, ValueError):
            raise ValueError("an interval above 0, such as 5000, 20episodes, 5updates, 90s, 10min or 3h") from None
        return cls(amount, unit)

    def plain(self) -> int | str:
        amount = int(self.amount) if self.amount == int(self.amount) else self.amount
        return int(amount) if self.unit == "steps" else f"{amount}{'s' if self.unit == 'seconds' else self.unit}"

    def read(self, counters: Counters) -> float:
        """The counter that this interval measures."""
        return getattr(counters, self.unit)


class Cadence:
    """Counts the multiples of an interval that were crossed, whether or not they were hit."""

    def __init__(self, interval: Interval | None, start: Counters | None = None) -> None:
        self.interval = interval
        self.last = interval.read(start) if interval and start else 0

    def due(self, counters: Counters) -> int:
        """How many times the interval has fallen due since the last call."""
        if self.interval is None:
            return 0
        before, self.last = self.last, self.interval.read(counters)
        return max(0, int(self.last // self.interval.amount - before // self.interval.amount))

    def state_dict(self) -> dict[str, float]:
        return {self.interval.unit: self.last} if self.interval else {}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.last = state.get(self.interval.unit, self.last) if self.interval else 0
