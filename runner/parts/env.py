"""An env steps many copies of a task, and says whose turn it is."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from runner.envs.copies import Copies, CopyPlan, Move
from runner.envs.game import Game, Turn
from runner.envs.remote import RemoteCopies, make_copies
from runner.envs.spaces import Spaces
from runner.parts.base import Context, Part
from runner.settings import setting


class Env(Part):
    """A subclass supplies `make_game`. Seeding, workers, conversion of spaces and exact resume come with the base."""

    @dataclass
    class Settings:
        copies: int = setting(8, "Copies of the task that are stepped together.", low=1, high=65_536)
        workers: int = setting(
            0, "Processes that step them; 0 steps them in this one.", low=0, high=1024, identity=False
        )
        frame_stack: int = setting(1, "How many of the latest observations the agent sees.", low=1, high=256)
        masks: bool = setting(True, "Honour an action_mask in the observation or in info.")
        timeout: float = setting(300, "Seconds before a silent worker counts as hung.", low=0.1, identity=False)
        restarts: int = setting(3, "Dead or hung workers that one launch may replace.", low=0, identity=False)

    transient: ClassVar[tuple[str, ...]] = ("_games", "_spaces", "_closed", "lessons")
    #: Whether some copies can wait while others step, which whole episodes need.
    steps_subsets: ClassVar[bool] = True
    #: Whether its games can have several players, with teams and a global state.
    many_players: ClassVar[bool] = False

    @classmethod
    def make_game(cls, settings: Any, render_mode: str | None = None) -> Game:
        raise NotImplementedError

    @classmethod
    def worker_count(cls, settings: Any, config: Any) -> int:
        return min(settings.workers, settings.copies)

    def __init__(self, settings: Any, context: Context, copies: int | None = None, workers: int | None = None) -> None:
        super().__init__(settings, context)
        self.copies: int = settings.copies if copies is None else copies
        self._spaces: dict[str, Spaces] = {}
        #: The run's lessons. The env is in the last until it is told otherwise.
        self.lessons = context.config.lessons
        self._closed = False
        self._games = self.open(settings.workers if workers is None else workers)

    def open(self, workers: int) -> Copies | RemoteCopies:
        config = self.context.config
        plan = CopyPlan(
            self.context.streams, self.settings.frame_stack, self.settings.masks, self.wanted_extras(), self.lessons
        )
        if workers:
            return RemoteCopies(config, self.copies, workers, plan, self.context.note)
        return make_copies(config, range(self.copies), plan)

    def wanted_extras(self) -> tuple[str, ...]:
        """The keys of `info` that the run's parts have asked for."""
        return tuple(sorted({key for it in self.context.config.selections() for key in it.declared("env_extras")}))

    @property
    def uses_globals(self) -> bool:
        """Whether stepping it swaps the global generators of this process."""
        return self._games.uses_globals

    def spaces(self, behaviour: str) -> Spaces:
        """The spaces of a behaviour that has had a turn."""
        if behaviour not in self._spaces:
            self._spaces = self._games.spaces() | self._spaces
        return self._spaces[behaviour]

    def set_lesson(self, lesson: int) -> None:
        """Episodes that begin from now on are of the lesson with this index."""
        self._games.set_lesson(lesson)

    def start(self, episode: int = 0, copies: Iterable[int] | None = None) -> list[Turn]:
        """Begin the episode with this number in every copy, or in these."""
        return self._games.start(dict.fromkeys(range(self.copies) if copies is None else copies, episode))

    def step(self, moves: Mapping[int, Move]) -> list[Turn]:
        """Step the copies that are named, in rising order. One whose episode ends also gives the next one's turns."""
        return self._games.step(moves)

    def save(self) -> Any:
        """The state of the copies, as a tree of arrays and JSON values."""
        return self._games.save()

    def load(self, saved: Any) -> list[Turn]:
        """Go back to a saved state. Returns the first turns of any copies that had to begin new episodes instead."""
        return self._games.load(saved)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._games.close()
