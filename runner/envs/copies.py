"""Copies of a game in one process, stepped and saved together."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from runner.core.game import Game, Turn
from runner.core.spaces import Spaces
from runner.envs.copy import Copy, CopyPlan, Move
from runner.envs.randomness import EnvsOnlyBlock
from runner.envs.resuming import DIVERGED, UNSEEDED, resume
from runner.envs.state.saver import StateSaver, state_savers

_TOO_LONG = "the actions of its running episode were not kept"


class Copies:
    """Some of an env's copies. The same class serves this process and each worker."""

    def __init__(self, make_game: Callable[[], Game], indices: Iterable[int], plan: CopyPlan) -> None:
        self._spaces: dict[str, Spaces] = {}
        self._problems: dict[int, str] = {}
        self.copies: dict[int, Copy] = {}
        try:
            for index in indices:
                self.copies[index] = Copy(make_game, index, plan, self._spaces)
        except BaseException:
            self.close()
            raise
        self._shared: StateSaver | None = None
        if watched := [copy for copy in self.copies.values() if copy.remembers and plan.resumable]:
            # No object of the env's may stop a run that is never resumed.
            with contextlib.suppress(Exception):
                self._shared, own = state_savers([copy.game.holders() for copy in watched])
                for copy, saver in zip(watched, own, strict=True):
                    copy.saver = saver
        self.uses_globals = any(copy.game.uses_globals for copy in self.copies.values())
        #: A block around the stepping of several copies, which halves the cost of their own generators.
        self.block: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if drawing := [copy._globals for copy in self.copies.values() if copy._globals]:
            self.block = block = EnvsOnlyBlock(any(it.with_torch for it in drawing))
            for generators in drawing:
                generators.block = block

    def start(self, episodes: Mapping[int, int]) -> list[Turn]:
        return [turn for index, episode in episodes.items() for turn in self.copies[index].start(episode)]

    def step(self, moves: Mapping[int, Move]) -> list[Turn]:
        """A copy begins its next episode as soon as one is over."""
        turns = []
        with self.block:
            for index, move in moves.items():
                copy = self.copies[index]
                turns += copy.play(move)
                if copy.game.over:
                    turns += copy.start(copy.episode + 1)
        return turns

    def step_alone(self, actions: list[Any], at_end: Callable[[Copy, Any], None]) -> list[Any]:
        """Step every copy by its game's `step_alone`. The caller notes the moves, and hears of an end at once."""
        results = []
        with self.block:
            for copy, action in zip(self.copies.values(), actions):  # noqa: B905
                if copy._globals is None:
                    results.append(result := copy.game.step_alone(action))  # type: ignore[misc]
                else:
                    with copy._globals:
                        results.append(result := copy.game.step_alone(action))  # type: ignore[misc]
                if result[2] or result[3]:
                    at_end(copy, result)
        return results

    def spaces(self) -> dict[str, Spaces]:
        return dict(self._spaces)

    def possible_behaviours(self) -> set[str]:
        return {name for copy in self.copies.values() for name in copy.game.possible_behaviours()}

    def keeps_to_itself(self) -> bool:
        saver = next(iter(self.copies.values())).saver
        return bool(saver and self._shared and saver.keeps_to_itself(self._shared))

    def time_limit(self) -> int:
        return max(copy.game.time_limit for copy in self.copies.values())

    def set_lesson(self, lesson: int) -> None:
        for copy in self.copies.values():
            copy.next_lesson = lesson

    def save(self) -> list[dict[str, Any]]:
        saved = [copy.save() for copy in self.copies.values()]
        saved[0]["shared"] = self._shared and self._shared.save() | {"copies": list(self.copies)}
        return saved

    def load(self, saved: Sequence[Any] | Mapping[int, Any]) -> list[Turn]:
        """Returns the first turns of the copies that had to begin new episodes."""
        saved = saved if isinstance(saved, Mapping) else dict(enumerate(saved))
        for index, copy in self.copies.items():
            if copy.episode < 0:
                # An env may open its simulator in its first reset, which no snapshot must make it skip.
                copy.start(saved[index]["episode"])
        turns, self._problems = [], {}
        for it in resume(list(self.copies.values()), self._shared, saved):
            turns += it.copy.settle(it.saved, it.arrived)
            problem = UNSEEDED if it.copy.unseeded else it.problem
            if problem or not it.arrived:
                self._problems[it.copy.index] = _TOO_LONG if it.saved["moves"] is None else problem or DIVERGED
        return turns

    def problems(self) -> dict[int, str]:
        """By copy, why the last `load` is not known to have been exact."""
        return self._problems

    def close(self) -> None:
        for copy in self.copies.values():
            copy.game.close()
