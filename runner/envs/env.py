"""An env steps many copies of a task, and says whose turn it is."""

import copy
import weakref
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from runner.core.errors import tell
from runner.core.game import DEFAULT, GROUP, Game, Turn
from runner.core.settings import setting
from runner.core.spaces import Spaces
from runner.core.streams import Streams
from runner.envs.contract import Meet, Simulator, StandIn
from runner.envs.copies import Copies
from runner.envs.copy import CopyPlan, Move
from runner.envs.episode_metrics import Reduction, check_log
from runner.envs.factory import SecondCopyError
from runner.envs.groups import Groups
from runner.envs.plain import PlainAdapter, are_plain
from runner.envs.remote import RemoteCopies, make_copies
from runner.envs.resuming import advice
from runner.envs.turns import TurnAdapter
from runner.envs.vector.copies import VectorCopies
from runner.parts.base import Context, Part

#: The most copies that are given a process each without being asked.
_MOST_ALONE = 32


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
        log: dict[str, Reduction] = setting(
            {}, "Keys of info to log for each episode, each as its sum, mean or last value.", identity=False
        )

    transient: ClassVar[tuple[str, ...]] = ("_games", "_spaces", "_closed", "lessons")
    #: Whether some copies can wait while others step, which whole episodes need.
    steps_subsets: ClassVar[bool] = True
    #: Whether its games can have several players, with teams and a global state.
    many_players: ClassVar[bool] = False
    #: Whether a copy is a scene that never ends, in which games overlap. It gives no turns after its first.
    endless: ClassVar[bool] = False
    #: False where there is nothing to play in, and so nothing to score.
    simulates: ClassVar[bool] = True
    #: The envs that have copies open in this process.
    open_here: ClassVar[weakref.WeakSet["Env"]] = weakref.WeakSet()

    @classmethod
    def make_game(cls, settings: Any, render_mode: str | None = None) -> Game:
        raise NotImplementedError

    @classmethod
    def worker_count(cls, settings: Any, config: Any) -> int:
        return min(settings.workers, settings.copies)

    def __init__(self, settings: Any, context: Context, copies: int | None = None, workers: int | None = None) -> None:
        super().__init__(settings, context)
        check_log(settings.log, context.config.part("env").where)
        self.copies: int = settings.copies if copies is None else copies
        self._spaces: dict[str, Spaces] = {}
        #: The run's lessons. The env is in the last until it is told otherwise.
        self.lessons = context.config.lessons
        self._closed = False
        try:
            self._games = self.open(settings.workers if workers is None else workers)
        except SecondCopyError:
            if copies is not None or workers is not None or self.copies > _MOST_ALONE:
                raise
            tell("A process can hold only one copy of this env, so each gets a worker.", "note")
            self._games = self.open(self.copies)
        if not isinstance(self._games, RemoteCopies):
            self.open_here.add(self)

    def open(self, workers: int) -> Copies | RemoteCopies | VectorCopies:
        context, settings = self.context, self.settings
        config, facts = context.config, (context.agent_normalises, context.resumable, context.early_seeds)
        extras = self.wanted_extras()
        plan = CopyPlan(
            context.streams, settings.frame_stack, settings.masks, extras, self.lessons, *facts, settings.log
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

    @property
    def time_limit(self) -> int:
        """A number of steps that no episode exceeds, or 0 if the task states none."""
        return self._games.time_limit()

    @property
    def only_one(self) -> bool:
        """Whether no other can be made, not even after it is closed. Evaluations then borrow it, through `lend`."""
        return False

    def expect(self, behaviours: Collection[str]) -> None:
        """An evaluation will score these. An `endless` env makes its games last until each has played."""

    def open_games(self) -> Collection[tuple[int, int]]:
        """If it is `endless`: the copy and number of each game that still has a player."""
        return ()

    def possible_behaviours(self) -> set[str]:
        """Once it has started. Empty if it cannot tell, as when a lesson may bring other players."""
        if not self.many_players:
            return self._games.spaces().keys() & {DEFAULT}
        return set() if self.lessons else self._games.possible_behaviours()

    def known_behaviours(self) -> set[str]:
        """Once it has started: those whose spaces it has, though they may not have had a turn."""
        return set(self._games.spaces())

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

    def batched(self, meet: Meet, stand_in: StandIn | None, episode: int) -> Simulator:
        """Begin the episode with this number in every copy, and present them by the contract that agents act on."""
        if type(self).step is Env.step and type(self).start is Env.start and stand_in is None:
            if isinstance(self._games, VectorCopies):
                meet(DEFAULT)
                return self._games.adapter(episode)
            if are_plain(self._games):
                return PlainAdapter(self, self._games, meet, episode, self.settings.log)
        return TurnAdapter(self, meet, stand_in, episode, self.settings.log, self.make_groups(episode))

    def make_groups(self, episode: int) -> Groups | None:
        """What marks the turns of a simulator that begins with this episode, if a part has asked for groups."""
        wanted = GROUP in self.wanted_extras()
        return Groups(self.copies, self.context.streams.seed("groups", episode)) if wanted else None

    def tolerates_another(self) -> bool:
        """Whether a second simulator may share this process. It could break the first without any error."""
        return not isinstance(self._games, RemoteCopies) and self._games.keeps_to_itself()

    def task(self) -> Any:
        """Its first game or its batched simulator, unless that is in a worker."""
        if isinstance(self._games, VectorCopies):
            return self._games.batch.env
        return None if isinstance(self._games, RemoteCopies) else next(iter(self._games.copies.values())).game

    def lend(self, streams: Streams) -> "Env | None":
        """An env that plays in this one's batched simulator, which is as it was once that env is closed."""
        if not isinstance(self._games, VectorCopies):
            return None
        borrower = copy.copy(self)
        borrower._games = self._games.lend(streams)
        return borrower

    def save(self) -> Any:
        """The state of the copies, as a tree of arrays and JSON values."""
        return self._games.save()

    def load(self, saved: Any) -> list[Turn]:
        """Go back to a saved state. Returns the first turns of any copies that had to begin new episodes instead."""
        turns = self._games.load(saved)
        problems = self._games.problems() if hasattr(self._games, "problems") else {}
        for problem in dict.fromkeys(problems.values()):
            copies = [index for index in problems if problems[index] == problem]
            self.context.note("inexact_copies", copies=copies, cause=advice(problem))
        return turns

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.open_here.discard(self)
            self._games.close()
