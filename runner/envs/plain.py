"""A shorter way through the usual step of plain Gymnasium copies: one in which no episode ends and nothing is amiss."""

import functools
import operator
from collections.abc import Collection, Mapping
from typing import Any, TypeGuard

import numpy as np

from runner.core.game import DEFAULT, TASK_REWARD, Turn
from runner.core.observations import ObservationCodec
from runner.core.spaces import MASK
from runner.envs.contract import Meet, Observations, Transitions
from runner.envs.copies import Copies
from runner.envs.copy import Copy, Move
from runner.envs.episode_metrics import Log, NoNumberError, read_info
from runner.envs.episodes import Tally
from runner.envs.turns import TurnAdapter

#: The keys of `info` that make a step take the general way.
_SPECIAL_KEYS = (MASK, TASK_REWARD)
#: Bounds the memory of the steps that the copies have not caught up with.
_MOST_BEHIND = 256


def are_plain(copies: Any) -> TypeGuard[Copies]:
    """Whether each is a game of one player in this process, whose observations are vectors that need only a cast."""
    if not isinstance(copies, Copies):
        return False
    first = copies.copies[0]
    alone = all(copy.game.step_alone for copy in copies.copies.values())
    if not alone or first.plan.extras or first.plan.frames > 1:
        return False
    return ObservationCodec(first.game.spaces(DEFAULT)[0]).is_plain_vector


def _as_move(action: Any) -> Move:
    return {DEFAULT: action}


class PlainAdapter(TurnAdapter):
    """It makes no Turns for such a step. The copies and their players catch up when something is to read them."""

    steps_together = True

    def __init__(self, env: Any, copies: Copies, meet: Meet, episode: int, log: Log) -> None:
        # A worker imports this module, and never torch.
        from runner.toolkit import kernels

        #: What all the players must act on, if the last step was a usual one.
        self._next: dict[str, Observations] | None = None
        #: For each step since they last caught up, the moves and the rewards of all copies.
        self._moves: list[list[Any]] = []
        self._rewards: list[np.ndarray] = []
        super().__init__(env, meet, None, episode, log)
        self._games, self._codec, self._read = copies, meet(DEFAULT).action, kernels.fastest.read_steps
        self._seen: Observations | None = None
        self._concluded: dict[int, list[Turn]] = {}
        self._none = np.zeros(env.copies, bool)
        self._none.flags.writeable = False
        # A choice recurs, and its move need not be made again.
        self._as_move = functools.cache(_as_move) if self._codec.kind == "discrete" else _as_move

    def observe(self, copies: Collection[int] | None = None) -> dict[str, Observations]:
        if self._next and (copies is None or len(copies) == len(self.players)):
            self._seen = self._next[DEFAULT]
            return self._next
        self._catch_up()
        seen = (found := super().observe(copies)).get(DEFAULT)
        self._seen = seen if seen and seen.slots is None and seen.mask is None else None
        return found

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, Transitions]:
        if (seen := self._seen) is None:
            return super().step(actions)
        if len(self._moves) == _MOST_BEHIND:
            self._catch_up()
        self._moves.append(moves := actions[DEFAULT].tolist())
        results = self._games.step_alone(self._codec.decode_each(actions[DEFAULT]), self._conclude)
        if self._concluded or not (usual := self._read(results, seen.observation.shape[1], _SPECIAL_KEYS)):
            return self._step_by_turns(results)
        if self.log and not self._log_infos(results):
            return self._step_by_turns(results)
        following, rewards = usual
        self._rewards.append(rewards)
        self.total += len(moves)
        self.steps[DEFAULT] = self.steps.get(DEFAULT, 0) + len(moves)
        self._next = {DEFAULT: Observations(following, self._none)}
        columns = {
            "observation": seen.observation,
            "next_observation": following,
            "reward": rewards.astype(np.float32),
            "terminated": self._none,
            "truncated": self._none,
            "first": seen.first,
        }
        return {DEFAULT: Transitions(columns, len(moves))}

    def receive(self, turns: list[Turn]) -> dict[str, Transitions]:
        self._next = None
        return super().receive(turns)

    def running(self, copy: int) -> Tally:
        self._catch_up()
        return super().running(copy)

    def save(self) -> dict[str, Any]:
        self._catch_up()
        return super().save()

    def load(self, saved: Mapping[str, Any]) -> dict[str, Transitions]:
        self._catch_up()
        return super().load(saved)

    def _log_infos(self, results: list[Any]) -> bool:
        """False if a value is no number. The longer way then says where."""
        try:
            for players, result in zip(self.players, results, strict=True):
                if result[4]:
                    players[DEFAULT].log(read_info(result[4], self.log, False))
        except NoNumberError:
            return False
        return True

    def _conclude(self, copy: Copy, result: tuple[Any, ...]) -> None:
        self._catch_up()
        self._concluded[copy.index] = copy.conclude(result)

    def _step_by_turns(self, results: list[Any]) -> dict[str, Transitions]:
        self._catch_up()
        concluded, self._concluded, turns = self._concluded, {}, []
        for copy, players, result in zip(self._games.copies.values(), self.players, results, strict=True):
            players[DEFAULT].acted = True
            turns += concluded.get(copy.index) or copy.conclude(result)
        return self.receive(turns)

    def _catch_up(self) -> None:
        if not self._moves:
            return
        copies, rewards = self._games.copies.values(), self._rewards
        for copy, moves in zip(copies, zip(*self._moves, strict=True), strict=True):
            copy.note_moves(map(self._as_move, moves))
        self._moves, self._rewards = [], []
        if not (rewards and self._next):
            return
        each = zip(copies, self.players, self._next[DEFAULT].observation, np.array(rewards).T.tolist(), strict=True)
        for copy, players, observation, earned in each:
            player = players[DEFAULT]
            copy.latest[DEFAULT] = player.turn.observation = observation
            player.turn.first = False
            # In order, as a replay adds them. `sum` may round differently.
            copy.earned = functools.reduce(operator.add, earned, copy.earned)
            player.total_reward = functools.reduce(operator.add, earned, player.total_reward)
            player.length += len(earned)
