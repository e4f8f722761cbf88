"""A batched simulator as the copies of an Env: for the collector as a whole, and as turns for `start` and `step`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from runner.core.arrays import beside, to_host
from runner.envs.batch import ResumableBatch
from runner.envs.copies import Move
from runner.envs.game import DEFAULT, Turn
from runner.envs.spaces import Spaces
from runner.envs.vector import VectorAdapter, VectorPlan


class VectorCopies:
    def __init__(self, batch: ResumableBatch, plan: VectorPlan, time_limit: int) -> None:
        self.batch, self.plan, self._time_limit = batch, plan, time_limit
        self.uses_globals: bool = batch.uses_globals

    def adapter(self, episode: int) -> VectorAdapter:
        self._adapter = VectorAdapter(self.batch, self.plan, episode)
        return self._adapter

    def spaces(self) -> dict[str, Spaces]:
        return {DEFAULT: self.plan.spaces}

    def time_limit(self) -> int:
        return self._time_limit

    def start(self, episodes: Mapping[int, int]) -> list[Turn]:
        self.adapter(max(episodes.values()))
        return self._first_turns()

    def step(self, moves: Mapping[int, Move]) -> list[Turn]:
        """A copy that resets in this step needs no move."""
        adapter, codec = self._adapter, self.plan.spaces.action
        actions, numbers = np.zeros((self.plan.copies, *codec.shape), codec.dtype), adapter.episodes
        for copy, move in moves.items():
            actions[copy] = move.get(DEFAULT, 0)
        new = adapter.step({DEFAULT: beside(actions, adapter.observe()[DEFAULT].first)})[DEFAULT]
        adapter.drain()
        rows, turns = {name: to_host(column) for name, column in new.columns.items()}, []
        for copy in range(self.plan.copies) if new.valid is None else np.flatnonzero(to_host(new.valid)).tolist():
            mask = rows["next_mask"][copy] if "next_mask" in rows else None
            outcome = [rows[name][copy].item() for name in ("reward", "terminated", "truncated")]
            seen = (rows["next_observation"][copy], mask, *outcome, False)
            turns.append(Turn(copy, numbers[copy], DEFAULT, DEFAULT, *seen))  # type: ignore[arg-type]
        return sorted(turns + self._first_turns(), key=lambda turn: turn.copy)

    def save(self) -> dict[str, Any]:
        return self._adapter.save()

    def load(self, saved: Mapping[str, Any]) -> list[Turn]:
        return self._first_turns() if self._adapter.load(saved) else []

    def close(self) -> None:
        self.batch.close()

    def _first_turns(self) -> list[Turn]:
        seen, numbers = self._adapter.observe()[DEFAULT], self._adapter.episodes
        observation, masks = to_host(seen.observation), None if seen.mask is None else to_host(seen.mask)
        turns = []
        for copy in np.flatnonzero(to_host(seen.first)).tolist():
            mask = None if masks is None else masks[copy]
            turns.append(Turn(copy, numbers[copy], DEFAULT, DEFAULT, observation[copy], mask, 0.0, False, False, True))
        return turns
