"""A batched simulator as the copies of an Env: for the collector as a whole, and as turns for `start` and `step`."""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from runner.core.arrays import beside, to_host
from runner.core.errors import InputError, tell
from runner.core.game import DEFAULT, Turn
from runner.core.spaces import Spaces
from runner.core.streams import Streams
from runner.envs.copy import Move
from runner.envs.vector.adapter import VectorAdapter, VectorPlan
from runner.envs.vector.resumable import ResumableBatch
from runner.parts.base import Context

#: The kinds of part that handle observations or Steps.
_ON_THE_PATH = ("trainer", "agent", "encoder", "exploration", "updater", "replay", "reward", "aux")


class VectorCopies:
    def __init__(
        self,
        batch: ResumableBatch,
        context: Context,
        spaces: Spaces,
        mode: AutoresetMode,
        masks: bool,
        extras: Sequence[str],
        time_limit: int,
    ) -> None:
        self.batch, self._time_limit, self.uses_globals = batch, time_limit, batch.uses_globals
        self._close: Callable[[], None] = batch.close
        parts = [it for it in context.config.selections() if it.kind in _ON_THE_PATH]
        on_host = [f"{it.key}={it.name} takes no tensors" for it in parts if not it.cls.takes_tensors]
        on_host += ["observations of images and numbers together are NumPy's records"] * spaces.observation.structured
        #: Why a simulator's tensors would have to leave their device, if they would.
        self._obstacle = next(iter(on_host), None)
        device = None if self._obstacle else context.device
        log = context.config.part("env").settings.log
        self.plan = VectorPlan(spaces, batch.env.num_envs, mode, masks, extras, device, log)
        self._trains = context.resumable

    def adapter(self, episode: int) -> VectorAdapter:
        self._adapter = VectorAdapter(self.batch, self.plan, episode)
        if self._obstacle and self._adapter.converter.elsewhere and self._trains:
            tell(f"Each step is copied from the simulator's device to the host, as {self._obstacle}.", "note")
        return self._adapter

    def lend(self, streams: Streams) -> "VectorCopies":
        borrower, loan = copy.copy(self), contextlib.ExitStack()
        loan.enter_context(self.batch.lent(streams))
        borrower._close, borrower._trains = loan.close, False
        return borrower

    def spaces(self) -> dict[str, Spaces]:
        return {DEFAULT: self.plan.spaces}

    def possible_behaviours(self) -> set[str]:
        return {DEFAULT}

    def set_lesson(self, lesson: int) -> None:
        raise InputError("A lesson sets parameters for each episode, and a batched env resets itself.")

    def keeps_to_itself(self) -> bool:
        return self.batch.keeps_to_itself()

    def time_limit(self) -> int:
        return self._time_limit

    def start(self, episodes: Mapping[int, int]) -> list[Turn]:
        self.adapter(max(episodes.values()))
        return self._first_turns()

    def step(self, moves: Mapping[int, Move]) -> list[Turn]:
        """A copy that resets in this step needs no move."""
        adapter, codec = self._adapter, self.plan.spaces.action
        actions, numbers = np.zeros((self.plan.copies, *codec.shape), codec.dtype), adapter.episodes
        for index, move in moves.items():
            actions[index] = move.get(DEFAULT, 0)
        new = adapter.step({DEFAULT: beside(actions, adapter.observe()[DEFAULT].first)})[DEFAULT]
        adapter.drain()
        rows, turns = {name: to_host(column) for name, column in new.columns.items()}, []
        logged = {key: to_host(it).tolist() for key, it in adapter.logged.items()}
        for index in range(self.plan.copies) if new.valid is None else np.flatnonzero(to_host(new.valid)).tolist():
            mask = rows["next_mask"][index] if "next_mask" in rows else None
            outcome = [rows[name][index].item() for name in ("reward", "terminated", "truncated")]
            extras = {key.partition("/")[2]: it[index] for key, it in rows.items() if key.startswith("next_info/")}
            seen = (rows["next_observation"][index], mask, *outcome, False, extras or None)
            turns.append(Turn(index, numbers[index], DEFAULT, DEFAULT, *seen))  # type: ignore[arg-type]
            turns[-1].logged = {key: it[index] for key, it in logged.items() if not np.isnan(it[index])}
        return sorted(turns + self._first_turns(), key=lambda turn: turn.copy)

    def save(self) -> dict[str, Any]:
        return self._adapter.save()

    def load(self, saved: Mapping[str, Any]) -> list[Turn]:
        return self._first_turns() if self._adapter.load(saved) else []

    def close(self) -> None:
        self._close()

    def _first_turns(self) -> list[Turn]:
        seen, numbers = self._adapter.observe()[DEFAULT], self._adapter.episodes
        observation, masks = to_host(seen.observation), None if seen.mask is None else to_host(seen.mask)
        turns = []
        for index in np.flatnonzero(to_host(seen.first)).tolist():
            mask = None if masks is None else masks[index]
            turns.append(
                Turn(index, numbers[index], DEFAULT, DEFAULT, observation[index], mask, 0.0, False, False, True)
            )
        return turns
