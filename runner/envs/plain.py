"""A shorter way through the usual step of plain Gymnasium copies: one in which no episode ends and nothing is amiss."""

import math
from collections.abc import Collection, Mapping
from typing import Any, TypeGuard

import numpy as np

from runner.envs.contract import Meet, Observations, Transitions
from runner.envs.copies import Copies
from runner.envs.game import DEFAULT, TASK_REWARD
from runner.envs.observations import ObservationCodec
from runner.envs.spaces import MASK
from runner.envs.turns import TurnAdapter

_TELLING = frozenset({MASK, TASK_REWARD})


def are_plain(copies: Any) -> TypeGuard[Copies]:
    """Whether each is a game of one player in this process, whose observations are vectors that need only a cast."""
    if not isinstance(copies, Copies):
        return False
    first = copies.copies[0]
    alone = all(copy.game.step_alone for copy in copies.copies.values())
    if not alone or first.plan.extras or first.plan.frames > 1:
        return False
    return ObservationCodec(first.game.spaces(DEFAULT)[0]).is_plain_vector


class PlainAdapter(TurnAdapter):
    """It makes no Turns for such a step, and brings each player's latest up to date instead."""

    def __init__(self, env: Any, copies: Copies, meet: Meet, episode: int) -> None:
        #: What all the players must act on, if the last step was a usual one.
        self._next: dict[str, Observations] | None = None
        super().__init__(env, meet, None, episode)
        self._games, self._codec = copies, meet(DEFAULT).action
        self._seen: Observations | None = None
        self._none = np.zeros(env.copies, bool)
        self._none.flags.writeable = False

    def observe(self, copies: Collection[int] | None = None) -> dict[str, Observations]:
        whole = copies is None or len(copies) == len(self.players)
        found = self._next if whole and self._next else super().observe(copies)
        seen = found.get(DEFAULT)
        self._seen = seen if seen and seen.slots is None and seen.mask is None else None
        return found

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, Transitions]:
        if (seen := self._seen) is None:
            return super().step(actions)
        copies, moves = self._games.copies.values(), actions[DEFAULT].tolist()
        results, ended = self._games.step_alone(moves, self._codec.decode_each(actions[DEFAULT]))
        raw, given, _, _, infos = zip(*results, strict=True)
        try:
            usual = not ended and (not any(infos) or all(map(_TELLING.isdisjoint, infos)))
            following, rewards = np.array(raw, np.float32), [*map(float, given)]
        except (ValueError, TypeError):
            usual = False
        if not (
            usual
            and following.shape == seen.observation.shape
            and 0 not in np.isfinite(following).tobytes()
            and math.isfinite(sum(rewards))
        ):
            for players in self.players:
                players[DEFAULT].acted = True
            each = (ended.get(it.index) or it.conclude(result) for it, result in zip(copies, results, strict=True))
            return self.receive([turn for turns in each for turn in turns])

        for copy, players, observation, reward in zip(copies, self.players, following, rewards):  # noqa: B905
            player = players[DEFAULT]
            copy.latest[DEFAULT] = player.turn.observation = observation
            player.turn.first = False
            copy.earned += reward
            player.total_reward += reward
            player.length += 1
        self.total += len(moves)
        self.steps[DEFAULT] = self.steps.get(DEFAULT, 0) + len(moves)
        self._next = {DEFAULT: Observations(following, self._none)}
        columns = {
            "observation": seen.observation,
            "next_observation": following,
            "reward": np.array(rewards, np.float32),
            "terminated": self._none,
            "truncated": self._none,
            "first": seen.first,
        }
        return {DEFAULT: Transitions(columns, len(moves))}

    def receive(self, turns: list[Any]) -> dict[str, Transitions]:
        self._next = None
        return super().receive(turns)
