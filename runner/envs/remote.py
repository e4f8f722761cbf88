"""Copies spread over worker processes, behind the same methods as `Copies`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from runner.config.schema import Config
from runner.envs.copies import Copies, CopyPlan, Move
from runner.envs.game import Turn
from runner.envs.spaces import Spaces
from runner.errors import RunError, tell
from runner.workers import Worker, WorkerLostError


def make_copies(config: Config, indices: Sequence[int], plan: CopyPlan) -> Copies:
    env = config.part("env")
    return Copies(functools.partial(env.cls.make_game, env.settings), indices, plan)


class RemoteCopies:
    uses_globals = False

    def __init__(self, config: Config, copies: int, workers: int, plan: CopyPlan, note: Callable[..., None]) -> None:
        self._recipe = (config, plan)
        self._settings = config.part("env").settings
        self._note = note
        self._shares = [share.tolist() for share in np.array_split(range(copies), min(workers, copies))]
        self._episodes = dict.fromkeys(range(copies), 0)
        self._restarts = 0
        self._lesson = max(0, len(plan.lessons) - 1)
        self._workers = [self._spawn(share) for share in self._shares]
        try:
            for worker in self._workers:
                worker.receive(self._settings.timeout + 60)
        except BaseException:
            self.close()
            raise

    def start(self, episodes: Mapping[int, int]) -> list[Turn]:
        return self._turns("start", episodes)

    def step(self, moves: Mapping[int, Move]) -> list[Turn]:
        return self._turns("step", moves)

    def spaces(self) -> dict[str, Spaces]:
        return {name: spaces for found in self._ask_all("spaces") for name, spaces in found.items()}

    def set_lesson(self, lesson: int) -> None:
        self._lesson = lesson
        self._ask_all("set_lesson", lesson)

    def save(self) -> list[dict[str, Any]]:
        return [state for states in self._ask_all("save") for state in states]

    def load(self, saved: Sequence[Mapping[str, Any]]) -> list[Turn]:
        self._episodes = {index: state["episode"] + 1 for index, state in enumerate(saved)}
        self._lesson = saved[0]["lessons"][1]
        return [turn for turns in self._ask_all("load", saved) for turn in turns]

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def _spawn(self, share: list[int]) -> Worker:
        config, plan = self._recipe
        return Worker(f"{__name__}:make_copies", config, share, plan)

    def _ask_all(self, method: str, *arguments: Any) -> list[Any]:
        for worker in self._workers:
            worker.send(method, *arguments)
        return [worker.receive(self._settings.timeout) for worker in self._workers]

    def _turns(self, method: str, by_copy: Mapping[int, Any]) -> list[Turn]:
        busy = []
        for number, share in enumerate(self._shares):
            if mine := {index: by_copy[index] for index in share if index in by_copy}:
                self._workers[number].send(method, mine)
                busy.append(number)
        turns = []
        for number in busy:
            try:
                turns += self._workers[number].receive(self._settings.timeout)
            except WorkerLostError as error:
                turns += self._replace(number, error)
        for turn in turns:
            self._episodes[turn.copy] = turn.episode
        return turns

    def _replace(self, number: int, error: WorkerLostError) -> list[Turn]:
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
            worker.receive(self._settings.timeout + 60)
            worker.send("set_lesson", self._lesson)
            worker.receive(self._settings.timeout)
            worker.send("start", {index: self._episodes[index] + 1 for index in share})
            return worker.receive(self._settings.timeout)
        except WorkerLostError as again:
            return self._replace(number, again)
