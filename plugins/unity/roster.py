"""The agents of one behaviour, in all copies and teams, as arrays with a row for each seat.

An agent keeps its seat for an episode. Python works for an agent only when its episode begins or ends.
"""

import heapq
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import runner
from runner import RunError

from .specs import Spec

_NUMBERS = operator.attrgetter("id", "reward", "group_reward", "group_id", "done", "max_step_reached")
_ARRAYS = ("observation", "mask", "action", "total_reward", "length", "slot", "actor")


@dataclass(frozen=True)
class Brain:
    """The agents of one behaviour and team in one copy. The game lists them together, under `name`."""

    number: int
    copy: int
    name: str
    behaviour: str
    team: str


@dataclass(slots=True)
class Player:
    """An agent in its running episode."""

    brain: Brain
    name: str
    key: int
    game: int
    lesson: int
    #: Whether its episode is reported.
    counts: bool


@dataclass
class Numbers:
    """Gives out the lowest number that is free."""

    width: int = 0
    free: list[int] = field(default_factory=list)

    def take(self) -> int:
        if self.free:
            return heapq.heappop(self.free)
        self.width += 1
        return self.width - 1

    def give_back(self, number: int) -> None:
        heapq.heappush(self.free, number)


class Reports:
    """What a behaviour's agents have sent in one step, with a row for each, brain after brain."""

    def __init__(self, roster: "Roster", lists: Sequence[tuple[Brain, Any]], masks: bool) -> None:
        self.name, self.brains = roster.name, [brain for brain, _ in lists]
        agents = [agent for _, listed in lists for agent in listed]
        ids, own, self.group_reward, self.group, done, limit = np.array(list(map(_NUMBERS, agents)), float).T
        self.reward, self.done, self.truncated = own + self.group_reward, done != 0, done * limit != 0
        #: Each row's place in `brains`.
        self.source = np.repeat(np.arange(len(lists)), [len(listed) for _, listed in lists])
        self.ids = ids.astype(np.int64)
        #: An id is unique only within one game.
        self.keys = self.ids + np.array([it.number << 33 for it in self.brains])[self.source]
        #: The seat of each row's running episode, or −1.
        self.seats = np.full(len(agents), -1)
        try:
            self.observation = roster.spec.encoded(agents, roster.spaces)
            self.mask = roster.spec.masks(agents) if masks else None
        except (ValueError, OSError) as error:
            raise RunError(f"The game sent what does not fit the behaviour {self.name}: {error}.") from None
        self._check(roster.spaces)

    def player(self, row: int) -> str:
        return f"{self.name}_{self.ids[row]}"

    def _check(self, spaces: runner.Spaces) -> None:
        if not spaces.observation.finite(self.observation):
            self._refuse("an observation with NaN or infinity", [*map(spaces.observation.finite, self.observation)])
        if not (fine := np.isfinite(self.reward)).all():
            self._refuse("a reward of NaN or infinity", fine)
        if self.mask is not None and not (fine := spaces.action.possible(self.mask)).all():
            if not (fine | self.done).all():
                self._refuse("an action mask that allows nothing", fine | self.done)
            self.mask[~fine] = True

    def _refuse(self, what: str, fine: Any) -> None:
        row = int(np.argmin(fine))
        copy = self.brains[self.source[row]].copy
        raise RunError(f"The game gave {what}, for the agent {self.ids[row]} of {self.name} in copy {copy}.")


class Roster:
    def __init__(self, name: str, spec: Spec, spaces: runner.Spaces, slots: Numbers) -> None:
        self.name, self.spec, self.spaces, self.slots = name, spec, spaces, slots
        self.observation = np.zeros((0, *spaces.observation.shape), spaces.observation.dtype)
        self.mask = np.zeros((0, sum(spec.branches)), bool)
        self.action = np.zeros((0, len(spec.branches) + spec.continuous), np.float32)
        self.total_reward, self.length = np.zeros(0), np.zeros(0, np.int64)
        #: Who plays: the behaviour or a stand-in. Only the behaviour's own agents have a slot; the others' is −1.
        self.actor, self.slot = np.zeros(0, object), np.zeros(0, np.int64)
        #: By key, what is kept for a part that has asked for it.
        self.extras: dict[str, np.ndarray] = {}
        self.masked = False
        self.players: dict[int, Player] = {}
        #: By brain, the seats that wait for an action, in the order in which the game expects them.
        self.waiting: dict[Brain, np.ndarray] = {}
        self._seats, self._seat_of = Numbers(), dict[int, int]()

    def find(self, reports: Reports) -> None:
        """Fill in the seats. An agent may keep its id from one episode to the next, so those that end go first."""
        keys, done = reports.keys, reports.done
        reports.seats[done] = [self._seat_of.pop(it, -1) for it in keys[done].tolist()]
        reports.seats[~done] = [self._seat_of.get(it, -1) for it in keys[~done].tolist()]

    def advance(self, reports: Reports, extras: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Count a step for those that have acted. Returns the learners' rows, and their slots, in rising order."""
        (rows,) = (reports.seats >= 0).nonzero()
        seats = reports.seats[rows]
        if self.spaces.observation.frames > 1:
            self._stack(reports.observation, rows, seats)
        self.total_reward[seats] += reports.reward[rows]
        self.length[seats] += 1
        order = self.slot[seats].argsort()[np.count_nonzero(self.slot[seats] < 0) :]
        rows, seats = rows[order], seats[order]
        columns = {
            "observation": self.observation[seats],
            "next_observation": reports.observation[rows],
            "reward": reports.reward[rows].astype(np.float32),
            "terminated": (reports.done & ~reports.truncated)[rows],
            "truncated": reports.truncated[rows],
            "first": self.length[seats] == 1,
        }
        self.masked |= reports.mask is not None
        if self.masked:
            before = self.mask[seats]
            columns |= {
                "mask": before,
                "next_mask": np.ones_like(before) if reports.mask is None else reports.mask[rows],
            }
        for key, values in extras.items() if len(rows) else ():
            columns |= {f"info/{key}": self.extras[key][seats], f"next_info/{key}": values[rows]}
        return columns, self.slot[seats]

    def join(self, player: Player, stand_in: str | None) -> int:
        """What it got before its first decision is not counted: after a reset, that is from the episode before."""
        seat = self._seat_of[player.key] = self._seats.take()
        if seat == len(self.length):
            for name in _ARRAYS:
                setattr(self, name, _grown(getattr(self, name), 2 * seat + 1))
        self.players[seat], self.total_reward[seat], self.length[seat] = player, 0.0, 0
        self.actor[seat], self.slot[seat] = (stand_in, -1) if stand_in else (self.name, self.slots.take())
        return seat

    def leave(self, seat: int) -> Player:
        player = self.players.pop(seat)
        self._seat_of.pop(player.key, None)
        self._seats.give_back(seat)
        if self.slot[seat] >= 0:
            self.slots.give_back(int(self.slot[seat]))
        return player

    def ask(self, reports: Reports, extras: dict[str, np.ndarray]) -> None:
        """Keep what those that want a decision have seen."""
        (rows,) = (~reports.done).nonzero()
        seats = reports.seats[rows]
        self.observation[seats] = reports.observation[rows]
        self.mask[seats] = True if reports.mask is None else reports.mask[rows]
        for key, values in extras.items():
            self.extras[key] = _grown(self.extras.get(key, values[:0]), len(self.length))
            self.extras[key][seats] = values[rows]
        for index, brain in enumerate(reports.brains):
            if len(own := seats[reports.source[rows] == index]):
                self.waiting[brain] = own

    def actors(self, seats: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each actor with its share of these seats. The behaviour's own are in the order of their slots."""
        slots = self.slot[seats]
        others = np.count_nonzero(slots < 0)
        if others < len(seats):
            yield self.name, seats[slots.argsort()[others:]]
        for name in dict.fromkeys(self.actor[seats[slots < 0]]) if others else ():
            yield name, seats[self.actor[seats] == name]

    def answer(self, brain: Brain, message: Any, early: bool) -> None:
        """Add a brain's actions to a message for its game."""
        actions, count = self.action[self.waiting.pop(brain)], len(self.spec.branches)
        add = message.input.step.brains.add(name=brain.name).actions.agents.add
        for choices, reals in zip(
            actions[:, :count].astype(int).tolist(), actions[:, count:].clip(-1, 1).tolist(), strict=True
        ):
            if early:
                add(vector_actions_deprecated=choices + reals)
            else:
                add(discrete_actions=choices, continuous_actions=reals)

    def _stack(self, observation: np.ndarray, rows: np.ndarray, seats: np.ndarray) -> None:
        """Put each seat's earlier frames before its new one."""
        codec = self.spaces.observation
        for new, old in zip(codec.split(observation).values(), codec.split(self.observation).values(), strict=True):
            depth = new.shape[1] // codec.frames
            new[rows, :-depth] = old[seats, depth:]


def _grown(array: np.ndarray, rows: int) -> np.ndarray:
    if len(array) >= rows:
        return array
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])
