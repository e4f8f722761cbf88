"""The learner's side of the pool: it starts the workers, keeps them up to date, and replaces those that are lost."""

import copy as copying
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import runner
from runner import provisional

from .actors import Weights
from .pool_worker import Played, PoolWorker

_START_SECONDS = 60
#: A longer history is exchanged for the workers' state. They bound its memory, and the time that a replacement takes.
_MOST_BYTES, _MOST_CALLS, _MOST_SECONDS = 1 << 26, 5000, 60.0


class _Call(NamedTuple):
    """One that changed a worker's copies. An env may remember its episodes, so a replacement makes it again."""

    weights: dict[str, Weights]
    lesson: int | None
    method: str
    share: Mapping[int, Any]
    outcome: Any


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
        self._new_spaces: dict[str, runner.Spaces] = {}
        self._restarts = 0
        #: By worker, how often it has been lost since it last answered a new call.
        self._losses = Counter[int]()
        self._weights: dict[str, Weights] | None = None
        self._clear_history()

    def spaces(self, behaviour: str) -> runner.Spaces:
        return self._new_spaces[behaviour]

    def set_lesson(self, lesson: int) -> None:
        self.lesson = lesson

    def send_weights(self) -> None:
        """The latest go to each worker before its next episode."""
        self._current.clear()
        self._weights = None

    def play(self, episodes: Mapping[int, int]) -> dict[int, Played]:
        """Play the episode with this number in each of these copies."""
        calls = max(map(len, self._history.values()), default=0)
        if calls > 1 and (self._bytes > _MOST_BYTES or calls > _MOST_CALLS or time.monotonic() > self._ends):
            saved = self.save()
            self._clear_history()
            for number, share in self._split(saved).items():
                self._add_to_history(number, "load", share, {copy: [] for copy in share})
        played: dict[int, Played] = self._ask("play", episodes)
        while unknown := {copy: it.new_behaviour for copy, it in played.items() if it.new_behaviour}:
            for name, spaces in unknown.values():
                self._new_spaces[name] = spaces
                self.stage.behaviour(name, self)  # type: ignore[arg-type]
            self.send_weights()
            played |= self._ask("play", {copy: episodes[copy] for copy in unknown})
        return played

    def save(self) -> dict[int, Any]:
        return self._ask("save", {copy: None for copy in range(self.env.copies) if copy % self.count in self._workers})

    def load(self, saved: Mapping[int, Any]) -> None:
        for copy, causes in self._ask("load", saved).items():
            for cause in causes:
                self.stage.context.note("inexact_copies", copies=[copy], cause=cause)

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _ask(self, method: str, by_copy: Mapping[int, Any]) -> dict[int, Any]:
        """Give each worker its share, and gather the answers by copy. What a lost worker was given is asked again."""
        shares, answers = self._split(by_copy), dict[int, Any]()
        while shares:
            expected = {number: self._send(number, method, share) for number, share in shares.items()}
            lost = {}
            for number, timeouts in expected.items():
                try:
                    answer = [self._workers[number].receive(timeout) for timeout in timeouts][-1]
                except provisional.WorkerLostError as error:
                    lost[number] = error
                    continue
                answers |= answer
                self._losses[number], share = 0, shares.pop(number)
                if method != "save":
                    self._add_to_history(number, method, share, answer)
            for number, cause in lost.items():
                self._replace(number, sorted(shares[number]), cause)
        return dict(sorted(answers.items()))

    def _split(self, by_copy: Mapping[int, Any]) -> dict[int, dict[int, Any]]:
        shares: dict[int, dict[int, Any]] = {}
        for copy, value in by_copy.items():
            shares.setdefault(copy % self.count, {})[copy] = value
        return shares

    def _latest_weights(self) -> dict[str, Weights]:
        if self._weights is None:
            self._weights = copying.deepcopy({name: Weights.of(it.agent) for name, it in self.stage.behaviours.items()})
            self._bytes += sum(array.nbytes for it in self._weights.values() for array in it.tensors.values())
        return self._weights

    def _clear_history(self) -> None:
        self._history: dict[int, list[_Call]] = {}
        self._bytes, self._ends = 0, time.monotonic() + _MOST_SECONDS

    def _add_to_history(self, number: int, method: str, share: Mapping[int, Any], answer: Mapping[int, Any]) -> None:
        call = _Call(self._latest_weights(), self.lesson, method, share, _outcome(answer))
        self._history.setdefault(number, []).append(call)

    def _send(self, number: int, method: str, share: Mapping[int, Any]) -> list[float]:
        """Returns how long to wait for each of the answers that are now due."""
        timeouts = []
        if number not in self._workers:
            self._workers[number], self._known[number] = self._start(), set()
            timeouts.append(self.env.timeout + _START_SECONDS)
        if number not in self._current:
            self._current.add(number)
            timeouts.append(self._send_update(number, self._latest_weights(), self.lesson))
        self._workers[number].send(method, share)
        return [*timeouts, self.env.timeout * len(share)]

    def _send_update(self, number: int, weights: Mapping[str, Weights], lesson: int | None) -> float:
        """Returns how long to wait for the answer: a new behaviour's actor must be built first."""
        new = {it: _portable(self.stage.behaviours[it].context) for it in weights if it not in self._known[number]}
        self._known[number] |= new.keys()
        self._workers[number].send("update", new, weights, lesson)
        return self.env.timeout + (_START_SECONDS if new else 0)

    def _replace(self, number: int, copies: list[int], error: provisional.WorkerLostError) -> None:
        self._workers.pop(number).close(grace=0)
        self._current.discard(number)
        self._losses[number] += 1
        # A simulator may crash whenever it is given this history. Finding that out costs no restart.
        recurs = error.may_recur(self._losses[number]) and bool(self._history.pop(number, None))
        self._restarts += not recurs
        if self._restarts > self.env.restarts:
            raise runner.RunError(
                f"{error}\nIt played the copies {copies}, and env.restarts={self.env.restarts} is used up.\n"
                "To see the fault in this process, run with trainer=episodes. For long episodes, raise env.timeout."
            )
        runner.tell(f"{error}\nStarting it again; the copies {copies} play their episodes afresh.", "warning")
        self._workers[number], self._known[number] = self._start(), set()
        try:
            exact = self._repeats(number) and not recurs
        except provisional.WorkerLostError as again:
            return self._replace(number, copies, again)
        self.stage.context.note("worker_restarts", copies=copies, cause=str(error), exact=exact)

    def _repeats(self, number: int) -> bool:
        """Repeat the old worker's calls in the new one. Returns whether it has answered as the old one did."""
        worker, timeout, same = self._workers[number], self.env.timeout, True
        worker.receive(timeout + _START_SECONDS)
        for call in self._history.get(number, ()):
            worker.receive(self._send_update(number, call.weights, call.lesson))
            worker.send(call.method, call.share)
            same &= _outcome(worker.receive(timeout * len(call.share))) == call.outcome
        return same


def _outcome(answer: Mapping[int, Any]) -> list[Any]:
    """Enough of a worker's answer to compare another with."""
    played = (it.counts.episodes if isinstance(it, Played) else it for it in answer.values())
    return [[it if isinstance(it, str) else (it.total_reward, it.length) for it in items] for items in played]


def _portable(context: runner.Context) -> runner.Context:
    """The context as another process can have it: on the CPU, and without the run's folder."""
    portable = runner.Context(context.config, context.streams, "cpu", context.behaviour, context.spaces)
    return portable.child(agent_normalises=context.agent_normalises, early_seeds=context.early_seeds)
