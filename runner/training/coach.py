"""A coach decides what the learners face: the env's parameters, and who plays against them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from runner.core.errors import InputError
from runner.parts.base import Context, Part

if TYPE_CHECKING:
    from runner.core.game import Lesson, Turn
    from runner.core.records import Episode
    from runner.parts.agent import Agent
    from runner.parts.config import Config
    from runner.training.stage import Stage


class Coach(Part):
    """All of its methods are optional. What it changes holds for the episodes that begin afterwards."""

    transient: ClassVar[tuple[str, ...]] = ("stage",)
    #: Whether it implements `stand_in` and `agent`. A run has at most one coach that does.
    casts: ClassVar[bool] = False

    @classmethod
    def check(cls, settings: Any, config: Config) -> None:
        trainer, coaches = config.part("trainer"), config.parts("coach")
        if trainer.cls.offline:
            raise InputError(f"trainer={trainer.name} plays no episodes for a coach to change. Add coach=[]")
        if cls.casts and trainer.cls.lag:
            raise InputError(
                f"trainer={trainer.name} collects during updates, so a coach's opponents would change in mid-move.\n"
                "Use a trainer that collects between updates, as the default one does."
            )
        if sum(it.cls.casts for it in coaches) > 1 or sum(bool(it.declared("lessons")) for it in coaches) > 1:
            raise InputError("Only one coach can choose the opponents, and only one the lessons. Remove the other.")

    @classmethod
    def lessons(cls, settings: Any) -> Sequence[Lesson]:
        """Training begins in the first, and moves on with `stage.set_lesson`. Every other env is in the last."""
        return ()

    def __init__(self, settings: Any, stage: Stage, context: Context) -> None:
        super().__init__(settings, context)
        self.stage = stage

    def stand_in(self, turn: Turn) -> str | None:
        """Asked at a player's first turn: the name of an agent that plays its episode in place of the learner."""
        return None

    def agent(self, name: str) -> Agent:
        """The agent that `stand_in` named."""
        raise NotImplementedError

    def observe(self, episode: Episode, stood_in: bool) -> None:
        """Hear of a finished episode, which a behaviour or a stand-in has played."""

    def advance(self) -> None:
        """Called after each advance of the trainer."""
