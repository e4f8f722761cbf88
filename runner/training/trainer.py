"""A trainer decides when and where steps are collected. An evaluator scores the agents."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from runner.core.intervals import Interval
from runner.core.records import Evaluation
from runner.core.settings import setting
from runner.parts.base import Context, Part

if TYPE_CHECKING:
    from runner.parts.config import Config
    from runner.training.behaviour import Behaviour
    from runner.training.stage import Stage


class Cluster(Protocol):
    """Machines on which a launch starts its other ranks."""

    def start(self, factory: str, *arguments: Any) -> Any:
        """Like `provisional.Worker`."""

    def address(self) -> str:
        """This machine's, as the workers reach it. Asked once they are started."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class RankPlan:
    """The processes of a distributed run. One that is silent for `timeout` seconds is lost."""

    ranks: int
    timeout: float
    #: Is told whether the ranks need GPUs. If None, they start on this machine, unless torchrun or srun started them.
    cluster: Callable[[bool], Cluster] | None = None


class Trainer(Part):
    """A subclass implements `advance`. It holds no learning hyperparameter and knows no algorithm."""

    transient: ClassVar[tuple[str, ...]] = ("stage",)
    #: How many updates old the policy behind its steps can be.
    lag: ClassVar[int] = 0
    #: Whether it hands over only episodes that are complete.
    whole_episodes: ClassVar[bool] = False
    #: Whether it hands over recorded games, once, in place of the agent's own steps.
    offline: ClassVar[bool] = False
    #: Whether it turns to whole episodes for an updater that needs them.
    can_play_episodes: ClassVar[bool] = False

    @classmethod
    def rank_plan(cls, settings: Any, config: Config) -> RankPlan | None:
        """For a trainer that is made in several processes, which advance together and talk through `stage.gather`."""
        return None

    @classmethod
    def default_env(cls, settings: Any) -> str | None:
        """The env to select in place of the default one, if the user names none."""
        return None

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
