"""How a part asks for a stage of its own before training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from runner.core.intervals import Budget

#: The name of the stage that trains the agents. Of several, it is the last.
TRAIN = "train"


class Advancing(Protocol):
    """What a stage drives: a trainer, or a coach."""

    def advance(self) -> None: ...

    def close(self) -> None: ...


class Training(Advancing, Protocol):
    """A stage's trainer."""

    whole_episodes: ClassVar[bool]


@dataclass(frozen=True)
class StagePlan:
    name: str
    budget: Budget
    #: It is given the stage.
    make_trainer: Callable[[Any], Training]
