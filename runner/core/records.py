"""What a run reports: its episodes, updates and evaluations, and how a launch ended."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Episode:
    """One player's finished episode. `total_reward` is the env's own; `step` is the run's count when it ended.

    Those with the same `copy` and `number` were played together. `lesson` is the index of the one that it began in.
    `metrics` has its `success`, if the env reports that, and the keys of `env.log`.
    """

    behaviour: str
    total_reward: float
    length: int
    terminated: bool
    step: int
    copy: int = 0
    player: str = ""
    number: int = 0
    team: str = ""
    lesson: int = 0
    metrics: Mapping[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Update:
    """One call of an updater's `update`. `metrics` is empty before it."""

    behaviour: str
    number: int
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    """An evaluator's verdict. `returns` has one entry for each episode, of which `capped` were cut short."""

    returns: tuple[float, ...] = ()
    lengths: tuple[int, ...] = ()
    capped: int = 0
    metrics: Mapping[str, float] = field(default_factory=dict)
    #: Each named behaviour's own verdict, and the name of the lesson that was played.
    behaviours: Mapping[str, Evaluation] = field(default_factory=dict)
    lesson: str | None = None

    @property
    def mean(self) -> float | None:
        return float(sum(self.returns) / len(self.returns)) if self.returns else None

    @property
    def success(self) -> float | None:
        """The share of episodes that succeeded, if the env reports that."""
        return self.metrics.get("success")

    def plain(self) -> dict[str, Any]:
        """As JSON holds it, though the evaluator gave NumPy's numbers."""
        more = {"lesson": self.lesson, "behaviours": {name: it.plain() for name, it in self.behaviours.items()}}
        return {
            "mean": self.mean,
            **({} if self.success is None else {"success": float(self.success)}),
            "returns": list(map(float, self.returns)),
            "lengths": list(map(int, self.lengths)),
            "capped": int(self.capped),
            "metrics": {key: float(value) for key, value in self.metrics.items()},
            **{key: it for key, it in more.items() if it},
        }


@dataclass(frozen=True)
class Outcome:
    """How a launch ended."""

    status: Literal["finished", "stopped", "failed"]
    error: str | None = None
