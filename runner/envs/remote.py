"""Copies spread over worker processes, behind the same methods as `Copies`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from runner.config.schema import Config
from runner.envs.copies import Copies, CopyPlan, Move
from runner.envs.game import Turn
from runner.envs.making import Maker
from runner.envs.spaces import Spaces
from runner.errors import RunError, tell
from runner.workers import Worker, WorkerLostError

_START_SECONDS = 60


def make_copies(config: Config, indices: Sequence[int], plan: CopyPlan) -> Copies:
    env = config.part("env")
    return Maker(lambda: env.cls.make_game(env.new_settings()), plan.agent_normalises).copies(indices, plan)


class RemoteCopies:
    uses_globals = False

    def __init__(self, config: Config, copies: int, workers: int, plan: CopyPlan, note: Callable[..., None]) -> None:
        self._recipe = (config, plan)
        self._settings = config.part("env").settings
        self._note = note
        self._shares = [share.tolist() for share in np.array_split(range(copies), min(workers, copies))]
        #: The episode that each copy was last seen in.
        self._episodes: dict[int, int] = {}
        self._restarts = 0
        self._lesson = max(0, len(plan.lessons) - 1)
        #: The first turns of copies whose worker was replaced. They are handed over with the next turns.
        self._restarted: dict[int, list[Turn]] = {}
        self._workers = [self._spawn(share) for share in self._shares]
        try:
            for number, worker in enumerate(self._workers):
                try:
                    worker.receive(self._settings.timeout + _START_SECONDS)
                except WorkerLostError as error:
                    self._replace(number, error)
        except BaseException:
            self.close()
            raise

    def start(self, episodes: Mapping[int, int]) -> list[Turn]:
        answers = self._ask("start", {number: (mine,) for number, mine in self._split(episodes).items()})
        for index in episodes:
            self._restarted.pop(index, None)
        return self._hand_over([turn for turns in answers for turn in turns])

    def step(self, moves: Mapping[int, Move]) -> list[Turn]:
        # A move that was chosen in a lost episode is not played in the next.
        shares = self._split({index: move for index, move in moves.items() if index not in self._restarted})
        for number, mine in shares.items():
            self._workers[number].send("step", mine)
        turns = []
        for number in shares:
            try:
                turns += self._workers[number].receive(self._settings.timeout)
            except WorkerLostError as error:
                self._replace(number, error)
        return self._hand_over(turns)

    def spaces(self) -> dict[str, Spaces]:
        return {name: spaces for found in self._ask_all("spaces") for name, spaces in found.items()}

    def time_limit(self) -> int:
        return max(self._ask_all("time_limit"))

    def set_lesson(self, lesson: int) -> None:
        self._lesson = lesson
        self._ask_all("set_lesson", lesson)

    def save(self) -> list[dict[str, Any]]:
        saved = [state for states in self._ask_all("save") for state in states]
        for index in self._restarted:
            # The collector is still in the lost episode, which no load can bring back.
            saved[index] |= {"episode": self._episodes[index], "moves": None}
        return saved

    def load(self, saved: Sequence[Mapping[str, Any]]) -> list[Turn]:
        self._episodes = {index: state["episode"] for index, state in enumerate(saved)}
        self._lesson = saved[0]["lessons"][1]
        turns = [turn for turns in self._ask_all("load", saved) for turn in turns]
        self._restarted.clear()
        return self._hand_over(turns)

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def _spawn(self, share: list[int]) -> Worker:
        config, plan = self._recipe
        return Worker(f"{__name__}:make_copies", config, share, plan)

    def _split(self, by_copy: Mapping[int, Any]) -> dict[int, dict[int, Any]]:
        shares = ({index: by_copy[index] for index in share if index in by_copy} for share in self._shares)
        return {number: mine for number, mine in enumerate(shares) if mine}

    def _ask_all(self, method: str, *arguments: Any) -> list[Any]:
        return self._ask(method, dict.fromkeys(range(len(self._shares)), arguments))

    def _ask(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        """Call these workers. What a lost one was asked, its replacement is."""
        for number, mine in arguments.items():
            self._workers[number].send(method, *mine)
        answers: dict[int, Any] = {}
        for number, mine in arguments.items():
            while number not in answers:
                try:
                    answers[number] = self._workers[number].receive(self._settings.timeout)
                except WorkerLostError as error:
                    self._replace(number, error)
                    self._workers[number].send(method, *mine)
        return list(answers.values())

    def _hand_over(self, turns: list[Turn]) -> list[Turn]:
        if self._restarted:
            turns += [turn for first in self._restarted.values() for turn in first]
            turns.sort(key=lambda turn: turn.copy)
            self._restarted.clear()
        for turn in turns:
            self._episodes[turn.copy] = turn.episode
        return turns

    def _replace(self, number: int, error: WorkerLostError) -> None:
        """Start a worker again. Its copies begin new episodes, so the run is no longer the unbroken one."""
        share = self._shares[number]
        self._workers.pop(number).close(grace=0)
        self._restarts += 1
        if self._restarts > self._settings.restarts:
            raise RunError(
                f"{error}\nIt stepped the copies {share}, and env.restarts={self._settings.restarts} is used up.\n"
                "To see the fault in this process, run with env.workers=0. For a slow env, raise env.timeout."
            )
        tell(f"{error}\nStarting it again; the copies {share} begin new episodes.", "warning")
        self._note("worker_restarts", copies=share, cause=str(error))
        self._workers.insert(number, worker := self._spawn(share))
        try:
            worker.receive(self._settings.timeout + _START_SECONDS)
            worker.send("set_lesson", self._lesson)
            worker.receive(self._settings.timeout)
            if begun := {index: self._episodes[index] + 1 for index in share if index in self._episodes}:
                worker.send("start", begun)
                turns = worker.receive(self._settings.timeout)
                self._restarted |= {index: [turn for turn in turns if turn.copy == index] for index in begun}
        except WorkerLostError as again:
            self._replace(number, again)
