"""A Unity game with the ML-Agents package (Juliani et al. 2020): a build, or the Editor."""

import copy
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import runner
from runner import InputError, setting

from . import builds

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


class Unity(runner.Env):
    """A Unity game with ML-Agents: a build, or the Editor's Play button."""

    @dataclass
    class Settings(runner.Env.Settings):
        path: str | None = setting(None, "The built game, or its folder. If null, Runner waits for the Editor.")
        args: list[str] = setting([], "Further arguments for the game.")
        copies: int = setting(1, "Instances of the game.", low=1, high=1024)
        areas: int = setting(1, "The areas that a TrainingAreaReplicator makes in each.", low=1, high=100_000)
        parameters: dict[str, float] = setting({}, "Environment parameters. A curriculum's replace these.")
        behaviours: list[str] | None = setting(
            None, "The only behaviours that it may have; any if null.", identity=False
        )
        graphics: bool | None = setting(None, "Whether it draws, as cameras need; if null, where there is a display.")
        time_scale: float = setting(20, "How much faster than real time it runs.", low=0.001, high=100)
        width: int = setting(84, "Of its window.", low=1, high=65_536)
        height: int = setting(84, "Of its window.", low=1, high=65_536)
        quality_level: int = setting(5, "The index of one of its quality levels.", low=0, high=1000)
        target_frame_rate: int = setting(-1, "Frames a second; -1 is as many as it can.", low=-1, high=100_000)
        capture_frame_rate: int = setting(
            60, "Frames in a second of game time; 0 follows the clock.", low=0, high=100_000
        )
        port: int | None = setting(
            None,
            "Of the first instance; if null, any free one, or 5004 for the Editor.",
            low=1,
            high=65_535,
            identity=False,
        )
        timeout: float = setting(120, "Seconds before a silent game counts as hung.", low=0.1, identity=False)
        restarts: int = setting(10, "Crashed or hung games that one launch may replace.", low=0, identity=False)

    transient = ("_expected", "_simulator", "_lent_in")
    steps_subsets = False
    many_players = endless = True
    _games: Any

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        for module in ("grpc", "google.protobuf", "PIL"):
            runner.require(module, "unity")
        env = config.part("env")
        if settings.path:
            builds.executable(settings.path)
        elif settings.copies > 1 or settings.args:
            raise InputError(
                "The Editor is one instance and takes no arguments. For env.copies or env.args, give env.path."
            )
        elif env.place:
            raise InputError(
                f"The Editor is one game, which evaluations borrow. Give {env.where}.path, or no {env.where}."
            )
        if settings.workers:
            raise InputError("env.workers does not apply to env=unity, as each game is a process. Use env.copies.")
        if settings.log:
            raise InputError(
                "env.log does not apply to env=unity. What a game gives its StatsRecorder is logged as stats/NAME."
            )
        if (settings.port or 0) + settings.copies > 65_536:
            raise InputError(f"env.port={settings.port} leaves no ports for {settings.copies} copies. Leave it out.")
        for values in (settings.parameters, *(it.draw(np.random.default_rng(0)) for it in config.lessons)):
            for key, value in values.items():
                if not (key.isascii() and isinstance(value, int | float) and math.fabs(value) <= _LARGEST_FLOAT):
                    raise InputError(f"A Unity game's parameters are numbers with ASCII names, and {key} is {value!r}.")

    @classmethod
    def input_files(cls, settings: Settings) -> Sequence[bytes]:
        return [builds.digest(builds.executable(settings.path))] if settings.path else []

    @classmethod
    def worker_count(cls, settings: Settings, config: runner.Config) -> int:
        """With one copy, the game and Runner take turns."""
        return settings.copies - 1

    @classmethod
    def make_game(cls, settings: Settings, render_mode: str | None = None) -> runner.Game:
        raise InputError(
            "A Unity game draws in its own window, and records its own .demo files.\n"
            "To watch a policy: runner eval RUN env.graphics=true env.time_scale=1 env.capture_frame_rate=0 "
            "env.width=1280 env.height=720"
        )

    def __init__(
        self, settings: Settings, context: runner.Context, copies: int | None = None, workers: Any = None
    ) -> None:
        # An evaluation starts no more games than training does.
        super().__init__(settings, context, min(copies or settings.copies, settings.copies), 0)
        self._expected: set[str] = set()
        self._simulator: Any = None
        #: If its games are borrowed, the lesson that they were in.
        self._lent_in: int | None = None

    @property
    def only_one(self) -> bool:
        return not self.settings.path

    def open(self, workers: int) -> Any:
        from .games import Games

        return Games(self.settings, self.context, self.copies)

    def expect(self, behaviours: Collection[str]) -> None:
        self._expected = set(behaviours)

    def open_games(self) -> Collection[tuple[int, int]]:
        return self._simulator.open_games() if self._simulator else ()

    def batched(self, meet: Any, stand_in: Any, episode: int) -> Any:
        from .simulator import Simulator

        trains = self.context.resumable
        groups = self.make_groups(episode) if trains else None
        self._simulator = Simulator(self._games, meet, stand_in, episode, None if trains else self._expected, groups)
        return self._simulator

    def start(self, episode: int = 0, copies: Iterable[int] | None = None) -> list[runner.Turn]:
        turns: list[runner.Turn] = []
        self.batched(self.spaces, turns.append, episode)
        return turns

    def step(self, moves: Any) -> list[runner.Turn]:
        raise InputError("env=unity gives batches and not turns. Step it with a runner.Collector.")

    def task(self) -> None:
        """It is in another process."""

    def lend(self, streams: Any) -> runner.Env:
        borrower = copy.copy(self)
        borrower.context, borrower._lent_in = self.context.child(resumable=False), self._games.lesson
        return borrower

    def close(self) -> None:
        if self._lent_in is None:
            super().close()
        else:
            self._games.lesson, self._games.stale = self._lent_in, True
