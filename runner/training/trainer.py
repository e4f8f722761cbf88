"""A trainer decides when and where steps are collected. An evaluator scores the agents."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from runner.core.intervals import Interval
from runner.core.records import Evaluation
from runner.core.settings import setting
from runner.parts.base import Context, Part

if TYPE_CHECKING:
    from runner.training.behaviour import Behaviour
    from runner.training.stage import Stage


class Trainer(Part):
    """A subclass implements `advance`. It holds no learning hyperparameter and knows no algorithm."""

    transient: ClassVar[tuple[str, ...]] = ("stage",)
    #: How many updates old the policy behind its steps can be.
    lag: ClassVar[int] = 0
    #: Whether it hands over only episodes that are complete.
    whole_episodes: ClassVar[bool] = False
    #: Whether it hands over recorded games, once, in place of the agent's own steps.
    offline: ClassVar[bool] = False

    def __init__(self, settings: Any, stage: Stage, context: Context) -> None:
        super().__init__(settings, context)
        self.stage = stage

    def advance(self) -> None:
        """Collect, hand over and run the updates that are due. Return with nothing in flight."""
        raise NotImplementedError


class Evaluator(Part):
    """A subclass implements `evaluate`, on envs and streams of its own. It changes nothing that training reads.

    It is not saved in checkpoints: each evaluation should draw its streams anew, from `context.streams`.
    """

    @dataclass
    class Settings:
        every: Interval | None = setting(None, "How often to evaluate during training. The last policy always is.")
        env: dict[str, Any] = setting({}, "Keys of env that differ in evaluation, such as {kwargs: {csv: test.csv}}.")

    def evaluate(self, behaviours: Mapping[str, Behaviour]) -> Evaluation:
        raise NotImplementedError
