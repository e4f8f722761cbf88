"""The adapter for an env that gives turns: copies of a game, here or in workers, whose players come and go."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from runner.core.errors import RunError
from runner.core.game import Turn
from runner.core.records import Episode
from runner.envs.contract import Meet, Observations, StandIn, Transitions
from runner.envs.copy import Move
from runner.envs.episode_metrics import UNKNOWN, Accumulator, Log
from runner.envs.episodes import Tally
from runner.envs.groups import Groups

_STATE = ("players", "episodes", "slots", "steps", "total", "ended", "stood_in")


@dataclass(slots=True)
class Player:
    """One player in its running episode."""

    turn: Turn
    #: Who plays: the behaviour's name, or a stand-in's.
    actor: str
    slot: int
    #: Whether it has acted on `turn`.
    acted: bool = False
    total_reward: float = 0.0
    length: int = 0
    metrics: dict[str, Accumulator] = field(default_factory=dict)

    def log(self, values: Mapping[str, float]) -> None:
        for key, value in values.items():
            (self.metrics.get(key) or self.metrics.setdefault(key, Accumulator())).add(value)


@dataclass
class Slots:
    """One actor's. A slot is free again when its player's episode ends."""

    stand_in: bool
    width: int = 0
    free: list[int] = field(default_factory=list)

    def index(self, slots: list[int]) -> np.ndarray | None:
        return None if slots == list(range(self.width)) else np.array(slots, np.int64)


@dataclass
class _Changes:
    """What some turns did to one behaviour: each row's slot with the turns before and after it, and abandoned slots."""

    rows: list[tuple[int, Turn, Turn]] = field(default_factory=list)
    abandoned: list[int] = field(default_factory=list)


class TurnAdapter:
    steps_together = False

    def __init__(
        self,
        env: Any,
        meet: Meet,
        stand_in: StandIn | None,
        episode: int,
        log: Log | None = None,
        groups: Groups | None = None,
    ) -> None:
        """`env` has the `copies`, `start` and `step` of an Env. With `groups`, the rows say who acted together."""
        self.groups = groups
        self.env, self.meet, self.stand_in, self.log = env, meet, stand_in, log or {}
        self.players: list[dict[str, Player]] = [{} for _ in range(env.copies)]
        self.episodes = [episode] * env.copies
        self.slots: dict[str, Slots] = {}
        self.total, self.steps, self.ended, self.stood_in = 0, dict[str, int](), list[Episode](), list[Episode]()
        self._asked: dict[str, list[Player]] = {}
        self._copies: Sequence[int] = ()
        self.receive(env.start(episode))

    def widths(self) -> dict[str, int]:
        return {actor: it.width for actor, it in self.slots.items() if not it.stand_in}

    def observe(self, copies: Collection[int] | None = None) -> dict[str, Observations]:
        self._copies, self._asked = range(self.env.copies) if copies is None else sorted(copies), {}
        for copy in self._copies:
            for player in self.players[copy].values():
                if not player.acted:
                    self._asked.setdefault(player.actor, []).append(player)
        found = {}
        for actor, players in self._asked.items():
            turns, slots = [it.turn for it in players], self.slots[actor]
            observation, mask = np.array([it.observation for it in turns]), _masks(turns)
            self._check(turns, observation, mask)
            index = slots.index([it.slot for it in players])
            found[actor] = Observations(observation, np.array([it.first for it in turns]), mask, index, slots.stand_in)
        return found

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, Transitions]:
        moves: dict[int, Move] = {copy: {} for copy in self._copies}
        for actor, players in self._asked.items():
            for player, action in zip(players, actions[actor].tolist(), strict=True):
                player.acted, moves[player.turn.copy][player.turn.player] = True, action
        return self.receive(self.env.step(moves))

    def receive(self, turns: list[Turn]) -> dict[str, Transitions]:
        new: dict[str, _Changes] = {}
        if self.groups:
            self.groups.mark(turns)
        for turn in turns:
            if turn.episode != self.episodes[turn.copy]:
                self.episodes[turn.copy] = turn.episode
                self._abandon(turn.copy, new)
            if (player := self.players[turn.copy].get(turn.player)) is not None:
                self._go_on(player, turn, new)
            elif not (turn.terminated or turn.truncated):
                self._join(turn)
        return {name: self._transitions(name, it) for name, it in new.items()}

    def running(self, copy: int) -> Tally:
        own, others = list[Episode](), list[Episode]()
        for player in self.players[copy].values():
            (others if self.slots[player.actor].stand_in else own).append(self._episode(player))
        return Tally(episodes=own, stood_in=others)

    def cut(self, copy: int) -> dict[str, Transitions]:
        running = self.running(copy)
        self.ended += running.episodes
        self.stood_in += running.stood_in
        return self.receive(self.env.start(self.episodes[copy] + 1, [copy]))

    def drain(self) -> Tally:
        counts = Tally(self.total, self.steps, self.ended, self.stood_in)
        self.total, self.steps, self.ended, self.stood_in = 0, {}, [], []
        return counts

    def save(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in _STATE} | (
            {"groups": self.groups.state_dict()} if self.groups else {}
        )
        return own | {"copies": self.env.save(), "logged": list(self.log)}

    def load(self, saved: Mapping[str, Any]) -> dict[str, Transitions]:
        restarted = self.env.load(saved["copies"])
        vars(self).update({name: saved[name] for name in _STATE})
        if self.groups:
            self.groups.load_state_dict(saved["groups"])
        added = dict.fromkeys(self.log.keys() - set(saved.get("logged", ())), UNKNOWN)
        for player in (it for players in self.players for it in players.values() if it.length):
            player.log(added)
            player.metrics = {key: it for key, it in player.metrics.items() if key in self.log}
        if restarted:
            copies = sorted({turn.copy for turn in restarted})
            self.env.context.note("inexact_copies", copies=copies, cause="They begin new episodes.")
        return self.receive(restarted)

    def _join(self, turn: Turn) -> None:
        self.meet(turn.behaviour)
        stand_in = self.stand_in and self.stand_in(turn)
        actor = stand_in or turn.behaviour
        slots = self.slots.get(actor) or self.slots.setdefault(actor, Slots(bool(stand_in)))
        if not slots.free:
            slots.free.append(slots.width)
            slots.width += 1
        # What a player got before its first move belongs to its return, and to no row.
        self.players[turn.copy][turn.player] = Player(turn, actor, slots.free.pop(0), total_reward=turn.reward)

    def _go_on(self, player: Player, turn: Turn, new: dict[str, _Changes]) -> None:
        actor, slots = player.actor, self.slots[player.actor]
        if player.acted:
            player.length += 1
            if not slots.stand_in:
                (new.get(actor) or new.setdefault(actor, _Changes())).rows.append((player.slot, player.turn, turn))
                self.total += 1
                self.steps[actor] = self.steps.get(actor, 0) + 1
        player.turn, player.acted = turn, False
        player.total_reward += turn.reward if turn.task_reward is None else turn.task_reward
        if turn.logged:
            player.log(turn.logged)
        if turn.terminated or turn.truncated:
            (self.stood_in if slots.stand_in else self.ended).append(self._episode(player))
            self._check([turn], turn.observation, None)
            del self.players[turn.copy][turn.player]
            self._free(player, len(slots.free))

    def _abandon(self, copy: int, new: dict[str, _Changes]) -> None:
        """A copy began a new episode without ending the last."""
        while self.players[copy]:
            _, player = self.players[copy].popitem()
            if not self.slots[player.actor].stand_in:
                new.setdefault(player.actor, _Changes()).abandoned.append(player.slot)
            self._free(player, 0)

    def _free(self, player: Player, place: int) -> None:
        slots = self.slots[player.actor]
        slots.free.insert(place, player.slot)
        # Self-play has ever new stand-ins.
        if slots.stand_in and len(slots.free) == slots.width:
            del self.slots[player.actor]

    def _episode(self, player: Player) -> Episode:
        turn = player.turn
        facts = (player.total_reward, player.length, turn.terminated, self.total, turn.copy, turn.player)
        metrics = {key: it.reduced(self.log.get(key, "last")) for key, it in player.metrics.items()}
        return Episode(turn.behaviour, *facts, turn.episode, turn.team, turn.lesson, metrics)

    def _transitions(self, behaviour: str, new: _Changes) -> Transitions:
        slots = self.slots[behaviour]
        if not new.rows:
            return Transitions({}, slots.width, abandoned=new.abandoned)
        index, before, after = map(list, zip(*new.rows, strict=True))
        columns = _columns(before, after)
        self._check(after, columns["next_observation"], columns.get("next_mask"))
        return Transitions(columns, slots.width, slots.index(index), abandoned=new.abandoned)

    def _check(self, turns: list[Turn], observations: np.ndarray, masks: np.ndarray | None) -> None:
        spaces = self.meet(turns[0].behaviour)
        if not spaces.observation.finite(observations):
            turn = next(it for it in turns if not spaces.observation.finite(it.observation))
            raise RunError(f"The env gave an observation with NaN or infinity, {self._where(turn)}.")
        if masks is not None and not (possible := spaces.action.possible(masks)).all():
            turn = turns[int(possible.argmin())]
            raise RunError(f"The env gave an action mask that allows nothing, {self._where(turn)}.")

    def _where(self, turn: Turn) -> str:
        player = self.players[turn.copy].get(turn.player)
        step = f"at step {player.length}" if player and player.turn is turn else "at the end"
        return f"in copy {turn.copy} {step} of its episode {turn.episode}"


def _columns(before: list[Turn], after: list[Turn]) -> dict[str, np.ndarray]:
    """A missing `info` value is NaN."""
    columns: dict[str, Any] = {
        "observation": np.array([turn.observation for turn in before]),
        "next_observation": np.array([turn.observation for turn in after]),
        "reward": np.array([turn.reward for turn in after], np.float32),
        "terminated": np.array([turn.terminated for turn in after]),
        "truncated": np.array([turn.truncated and not turn.terminated for turn in after]),
        "first": np.array([turn.first for turn in before]),
    }
    both = before + after
    if (masks := _masks(both)) is not None:
        columns |= {"mask": masks[: len(before)], "next_mask": masks[len(before) :]}
    for key, sample in {key: it for turn in both if turn.extras for key, it in turn.extras.items()}.items():
        missing = np.full_like(sample, np.nan)
        for prefix, turns in (("info", before), ("next_info", after)):
            columns[f"{prefix}/{key}"] = np.array([(turn.extras or {}).get(key, missing) for turn in turns])
    return columns


def _masks(turns: list[Turn]) -> np.ndarray | None:
    """A turn that has none allows everything."""
    for turn in turns:
        if turn.mask is not None:
            return np.array([np.ones_like(turn.mask) if it.mask is None else it.mask for it in turns])
    return None
