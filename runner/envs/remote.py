"""Copies spread over worker processes, behind the same methods as `Copies`."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from runner.core.errors import RunError, tell
from runner.core.game import Turn
from runner.core.spaces import Spaces
from runner.envs.copies import Copies
from runner.envs.copy import CopyPlan, Move
from runner.envs.factory import EnvFactory
from runner.envs.history import History
from runner.envs.randomness import imports_torch
from runner.identity.hashing import code_files
from runner.parts.config import Config
from runner.system.workers import Worker, WorkerLostError, request_for

_START_SECONDS = 60
#: The methods that change the copies.
_CHANGING = ("step", "start", "set_lesson", "load")


def make_copies(config: Config, indices: Sequence[int], plan: CopyPlan) -> Copies:
    env = config.part("env")
    # Its generator can be seeded only once it is loaded, and the env may draw on it as soon as it has imported it.
    if "torch" not in sys.modules and any(map(imports_torch, code_files(config).values())):
        importlib.import_module("torch")
    factory = EnvFactory(lambda: env.cls.make_game(env.new_settings()), plan.agent_normalises)
    return factory.guarded(Copies(factory, indices, plan))


class RemoteCopies:
    uses_globals = False

    def __init__(self, config: Config, copies: int, workers: int, plan: CopyPlan, note: Callable[..., None]) -> None:
        self._config, self._plan = config, plan
        self._settings = config.part("env").settings
        self._note = note
        self._shares = [share.tolist() for share in np.array_split(range(copies), min(workers, copies))]
        #: The episode that each copy was last seen in.
        self._episodes: dict[int, int] = {}
        self._restarts = 0
        self._lesson = max(0, len(plan.lessons) - 1)
        #: The first turns of copies that a new worker could not bring back. They are handed over with the next turns.
        self._restarted: dict[int, list[Turn]] = {}
        self._histories = [History() for _ in self._shares]
        #: By worker, how often it has been lost since it last answered a new call.
        self._losses = [0] * len(self._shares)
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
        answers = self._ask("start", self._split(episodes))
        for index in episodes:
            self._restarted.pop(index, None)
        return self._hand_over(answers)

    def step(self, moves: Mapping[int, Move]) -> list[Turn]:
        # A move that was chosen in a lost episode is not played in the next.
        shares = self._split({index: move for index, move in moves.items() if index not in self._restarted})
        turns = self._hand_over(self._ask("step", shares))
        for number in shares:
            if self._histories[number].is_long() and not self._restarted:
                self._shorten_history(number)
        return turns

    def spaces(self) -> dict[str, Spaces]:
        return {name: spaces for found in self._ask_all("spaces") for name, spaces in found.items()}

    def possible_behaviours(self) -> set[str]:
        return set().union(*self._ask_all("possible_behaviours"))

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
        self._histories = [History() for _ in self._shares]
        answers = self._ask_all("load", saved)
        self._restarted.clear()
        return self._hand_over(answers)

    def problems(self) -> dict[int, str]:
        return {index: problem for found in self._ask_all("problems") for index, problem in found.items()}

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def _spawn(self, share: list[int]) -> Worker:
        return Worker(f"{__name__}:make_copies", self._config, share, self._plan)

    def _split(self, by_copy: Mapping[int, Any]) -> dict[int, tuple[Any, ...]]:
        """By worker, the arguments of a call that concerns these copies."""
        shares = ({index: by_copy[index] for index in share if index in by_copy} for share in self._shares)
        return {number: (mine,) for number, mine in enumerate(shares) if mine}

    def _ask_all(self, method: str, *arguments: Any) -> list[Any]:
        return self._ask(method, dict.fromkeys(range(len(self._shares)), arguments))

    def _ask(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        """Call these workers. The replacement of a lost one gets the same call."""
        requests = {number: request_for(method, *mine) for number, mine in arguments.items()}
        for number, request in requests.items():
            self._workers[number].post(request)
        return [self._answer(number, method, request) for number, request in requests.items()]

    def _answer(self, number: int, method: str, request: bytes) -> Any:
        """A step is dropped if its episodes are lost."""
        while True:
            try:
                answer = self._workers[number].receive(self._settings.timeout)
            except WorkerLostError as error:
                if not self._replace(number, error) and method == "step":
                    return []
                self._workers[number].post(request)
                continue
            self._losses[number] = 0
            if method in _CHANGING:
                self._histories[number].add(request, answer)
            return answer

    def _shorten_history(self, number: int) -> None:
        saved = dict(zip(self._shares[number], self._ask("save", {number: ()})[0], strict=True))
        if not self._restarted:
            self._histories[number] = History.from_state(saved)

    def _hand_over(self, answers: list[list[Turn]]) -> list[Turn]:
        turns = [turn for answer in answers for turn in answer]
        if self._restarted:
            turns += [turn for first in self._restarted.values() for turn in first]
            turns.sort(key=lambda turn: turn.copy)
            self._restarted.clear()
        for turn in turns:
            self._episodes[turn.copy] = turn.episode
        return turns

    def _replace(self, number: int, error: WorkerLostError) -> bool:
        """Start a worker again, and take it through the old one's history. Returns whether its episodes go on."""
        share, timeout = self._shares[number], self._settings.timeout
        self._workers.pop(number).close(grace=0)
        self._losses[number] += 1
        # A simulator may crash whenever it gets these actions. Finding that out costs no restart.
        recurs = error.may_recur(self._losses[number]) and bool(self._histories[number])
        self._restarts += not recurs
        if self._restarts > self._settings.restarts:
            raise RunError(
                f"{error}\nIt stepped the copies {share}, and env.restarts={self._settings.restarts} is used up.\n"
                "To see the fault in this process, run with env.workers=0. For a slow env, raise env.timeout."
            )
        tell(f"{error}\nStarting it again, for the copies {share}.", "warning")
        self._workers.insert(number, worker := self._spawn(share))
        try:
            worker.receive(timeout + _START_SECONDS)
            repeated = not recurs and self._repeats(number)
            if not repeated:
                self._begin_anew(number)
            worker.send("problems")
            exact = not worker.receive(timeout) and repeated
        except WorkerLostError as again:
            return self._replace(number, again)
        self._note("worker_restarts", copies=share, cause=str(error), exact=exact)
        return repeated

    def _repeats(self, number: int) -> bool:
        try:
            return self._histories[number].repeat(self._workers[number], self._settings.timeout)
        except WorkerLostError:
            raise
        except RunError:
            # An env that has diverged may refuse an action.
            return False

    def _begin_anew(self, number: int) -> None:
        share, worker, history = self._shares[number], self._workers[number], History()
        tell(f"The copies {share} cannot be brought back to where they were, and begin new episodes.", "warning")
        begun = {index: self._episodes[index] + 1 for index in share if index in self._episodes}
        self._histories[number] = history
        for request in (request_for("set_lesson", self._lesson), request_for("start", begun)):
            worker.post(request)
            history.add(request, turns := worker.receive(self._settings.timeout))
        self._restarted |= {index: [turn for turn in turns if turn.copy == index] for index in begun}
        self._losses[number] = 0
