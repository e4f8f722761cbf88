"""The learner's side of the pool: it starts the workers, keeps them up to date, and replaces those that are lost."""

from collections.abc import Callable, Mapping
from typing import Any

import runner
from runner import provisional

from .actors import Weights
from .pool_worker import Played, PoolWorker

_START_SECONDS = 60


class Pool:
    """Copy `c` lives in worker `c % workers`. Workers start when they are first needed, and stay."""

    def __init__(self, stage: runner.Stage, start: Callable[..., Any], env: Any, workers: int, max_steps: int) -> None:
        """`start` makes a worker, as `provisional.Worker` does. `env` is the env's settings."""
        self.stage, self.env, self.count = stage, env, workers
        self.copies: int = env.copies
        context = _portable(stage.context)
        self._start = lambda: start(f"{PoolWorker.__module__}:PoolWorker", context, max_steps)
        self.lesson: int | None = None
        self._workers: dict[int, Any] = {}
        #: The behaviours that each worker has an actor for, and the workers whose weights are the latest.
        self._known: dict[int, set[str]] = {}
        self._current: set[int] = set()
        self._strangers: dict[str, runner.Spaces] = {}
        self._restarts = 0

    def spaces(self, behaviour: str) -> runner.Spaces:
        return self._strangers[behaviour]

    def set_lesson(self, lesson: int) -> None:
        self.lesson = lesson

    def send_weights(self) -> None:
        """The latest go to each worker before its next episode."""
        self._current.clear()

    def play(self, episodes: Mapping[int, int]) -> dict[int, Played]:
        """Play the episode with this number in each of these copies."""
        played: dict[int, Played] = self._ask("play", episodes)
        while strangers := {copy: it.stranger for copy, it in played.items() if it.stranger}:
            for name, spaces in strangers.values():
                self._strangers[name] = spaces
                self.stage.behaviour(name, self)  # type: ignore[arg-type]
            self.send_weights()
            played |= self._ask("play", {copy: episodes[copy] for copy in strangers})
        return played

    def save(self) -> dict[int, Any]:
        return self._ask("save", {copy: None for copy in range(self.env.copies) if copy % self.count in self._workers})

    def load(self, saved: Mapping[int, Any]) -> None:
        if inexact := [copy for copy, exact in self._ask("load", saved).items() if not exact]:
            self.stage.context.note("inexact_copies", copies=inexact)

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _ask(self, method: str, by_copy: Mapping[int, Any]) -> dict[int, Any]:
        """Give each worker its share, and gather the answers by copy. What a lost worker was given is asked again."""
        shares: dict[int, dict[int, Any]] = {}
        for copy, value in by_copy.items():
            shares.setdefault(copy % self.count, {})[copy] = value
        answers: dict[int, Any] = {}
        while shares:
            expected = {number: self._send(number, method, share) for number, share in shares.items()}
            for number, timeouts in expected.items():
                try:
                    answers |= [self._workers[number].receive(timeout) for timeout in timeouts][-1]
                    del shares[number]
                except provisional.WorkerLostError as error:
                    self._lose(number, sorted(shares[number]), error)
        return dict(sorted(answers.items()))

    def _send(self, number: int, method: str, share: Mapping[int, Any]) -> list[float]:
        """Returns how long to wait for each of the answers that are now due."""
        timeouts = []
        if number not in self._workers:
            self._workers[number], self._known[number] = self._start(), set()
            timeouts.append(self.env.timeout + _START_SECONDS)
        if number not in self._current:
            behaviours = self.stage.behaviours
            new = {name: _portable(it.context) for name, it in behaviours.items() if name not in self._known[number]}
            weights = {name: Weights.of(it.agent) for name, it in behaviours.items()}
            self._workers[number].send("brief", new, weights, self.lesson)
            self._known[number] |= new.keys()
            self._current.add(number)
            timeouts.append(self.env.timeout + (_START_SECONDS if new else 0))
        self._workers[number].send(method, share)
        return [*timeouts, self.env.timeout * len(share)]

    def _lose(self, number: int, copies: list[int], error: Exception) -> None:
        self._workers.pop(number).close(grace=0)
        self._current.discard(number)
        self._restarts += 1
        if self._restarts > self.env.restarts:
            raise runner.RunError(
                f"{error}\nIt played the copies {copies}, and env.restarts={self.env.restarts} is used up.\n"
                "To see the fault in this process, run with trainer=episodes. For long episodes, raise env.timeout."
            )
        runner.tell(f"{error}\nStarting it again; the copies {copies} play their episodes afresh.", "warning")
        self.stage.context.note("worker_restarts", copies=copies, cause=str(error))


def _portable(context: runner.Context) -> runner.Context:
    """The context as another process can have it: on the CPU, and without the run's folder."""
    return runner.Context(context.config, context.streams, "cpu", context.behaviour, context.spaces)
