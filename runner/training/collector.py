"""Agents playing in an env: from turns to Steps and finished episodes."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from runner.envs.copies import Move
from runner.envs.game import Turn
from runner.errors import RunError
from runner.events import Episode
from runner.parts.agent import Agent
from runner.parts.env import Env
from runner.steps import Steps
from runner.storage.state import Stateful
from runner.toolkit import kernels
from runner.training.rows import Row, masks_of, steps_from
from runner.training.timers import Timers


class Cast(Protocol):
    """Chooses stand-ins: agents that play an episode in a behaviour's place, and whose steps are not kept."""

    def stand_in(self, turn: Turn) -> str | None: ...

    def agent(self, name: str) -> Agent: ...


#: The slot of a stand-in.
NO_SLOT = -1


@dataclass(slots=True)
class Seat:
    """One player in its running episode. `choice` is None until it has acted on `turn`."""

    turn: Turn
    #: Who plays: the behaviour's name, or a stand-in's.
    role: str
    slot: int
    memory: np.ndarray | None
    choice: tuple[Any, ...] | None = None
    total_reward: float = 0.0
    length: int = 0


@dataclass
class Table:
    """One behaviour's slots. A slot is free again when its player's episode ends."""

    rows: list[list[Row]] = field(default_factory=list)
    free: list[int] = field(default_factory=list)
    count: int = 0
    choice_names: tuple[str, ...] = ()


@dataclass
class Tally:
    """Steps by behaviour, and finished episodes, whose `step` counts from the tally's start."""

    total: int = 0
    steps: dict[str, int] = field(default_factory=dict)
    episodes: list[Episode] = field(default_factory=list)
    #: The episodes of stand-ins, which count towards nothing.
    stood_in: list[Episode] = field(default_factory=list)


class Collector(Stateful):
    """The agents explore if there is an `rng`, and act greedily if not. With `record`, their rows are kept."""

    transient = ("env", "agent_for", "timers", "agents", "cast")

    def __init__(
        self,
        env: Env,
        agent_for: Callable[[str], Agent],
        rng: np.random.Generator | None = None,
        timers: Timers | None = None,
        record: bool = True,
        cast: Cast | None = None,
        episode: int = 0,
    ) -> None:
        self.env, self.agent_for, self.rng, self.record = env, agent_for, rng, record
        self.timers = Timers() if timers is None else timers
        self.cast = cast
        self.agents: dict[str, Agent] = {}
        self.seats: list[dict[str, Seat]] = [{} for _ in range(env.copies)]
        #: The number of the episode that each copy is in.
        self.episodes = [episode] * env.copies
        self.tables: dict[str, Table] = {}
        self.tally = Tally()
        self.receive(env.start(episode))

    def tick(self, copies: Container[int] | None = None) -> None:
        """Let every waiting player act, in all copies or in these, and step them."""
        waiting: dict[str, list[Seat]] = {}
        moves: dict[int, Move] = {}
        for copy, seats in enumerate(self.seats):
            if copies is None or copy in copies:
                moves[copy] = {}
                for seat in seats.values():
                    if seat.choice is None:
                        waiting.setdefault(seat.role, []).append(seat)
        with self.timers["train/collect/act"]:
            for role, group in waiting.items():
                self._act(role, group, moves)
        with self.timers["train/collect/env"]:
            turns = self.env.step(moves)
        self.receive(turns)

    def receive(self, turns: list[Turn]) -> None:
        for turn in turns:
            if turn.episode != self.episodes[turn.copy]:
                self.episodes[turn.copy] = turn.episode
                self._abandon(turn.copy)
            seat = self.seats[turn.copy].get(turn.player)
            if seat is not None:
                self._complete(seat, turn)
            elif not (turn.terminated or turn.truncated):
                self._seat(turn)

    def cut(self, copy: int) -> None:
        """End a copy's episode as a time limit would, and begin its next."""
        for seat in self.seats[copy].values():
            self._announce(seat)
        self.receive(self.env.start(self.episodes[copy] + 1, [copy]))

    def take(self, behaviour: str) -> Steps:
        """Hand over a behaviour's complete rows."""
        table = self.tables.get(behaviour)
        if table is None or not table.count:
            ready = ", ".join(name for name, it in self.tables.items() if it.count)
            others = f", but these have: {ready}" if ready else ""
            raise RunError(
                f"The behaviour {behaviour} has no complete rows to take{others}.\n"
                "A row is complete at the player's next turn. Call tick until drain().steps counts one for it."
            )
        rows, table.rows, table.count = table.rows, [[] for _ in table.rows], 0
        steps = steps_from(rows, table.choice_names)
        # Nothing has acted on the newest turns yet, so nothing has checked them.
        spaces = self._agent(behaviour).spaces
        if not spaces.observation.finite(steps.next_observation):
            for seat in self._seats_of(behaviour):
                self._check_finite(seat, seat.turn)
        if "next_mask" in steps.extras:
            seats = self._seats_of(behaviour)
            if (mask := masks_of([seat.turn for seat in seats])) is not None:
                _check_masks(seats, mask, spaces.action.choices)
        return steps

    def drain(self) -> Tally:
        """What has happened since the last call."""
        tally, self.tally = self.tally, Tally()
        return tally

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"env": self.env, "copies": self.env.save()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        restarted = self.env.load(state.pop("copies"))
        super().load_state_dict(state)
        self.receive(restarted)
        if restarted:
            copies, cause = sorted({turn.copy for turn in restarted}), "They begin new episodes."
            self.env.context.note("inexact_copies", copies=copies, cause=cause)

    def _agent(self, behaviour: str) -> Agent:
        if behaviour not in self.agents:
            self.agents[behaviour] = self.agent_for(behaviour)
        return self.agents[behaviour]

    def _seats_of(self, role: str) -> list[Seat]:
        return [seat for seats in self.seats for seat in seats.values() if seat.role == role]

    def _act(self, role: str, seats: list[Seat], moves: dict[int, Move]) -> None:
        cast = self.cast if seats[0].slot == NO_SLOT else None
        agent = self._agent(role) if cast is None else cast.agent(role)
        turns = [seat.turn for seat in seats]
        observation = kernels.fastest.stack([turn.observation for turn in turns])
        spaces = agent.spaces
        codec = spaces.observation
        if not (codec.finite if codec.images else kernels.fastest.all_finite)(observation):
            for seat in seats:
                self._check_finite(seat, seat.turn)
        memory = None if seats[0].memory is None else np.array([seat.memory for seat in seats])
        mask = masks_of(turns)
        if mask is not None:
            _check_masks(seats, mask, spaces.action.choices)
        action, extras = agent.act(observation, memory, mask, self.rng)
        spaces.action.check(action, len(seats))
        if cast is None:
            self.tables[role].choice_names = ("action", *extras)
        for seat, turn, move, choice in zip(seats, turns, action.tolist(), zip(action, *extras.values())):  # noqa: B905
            seat.choice = choice
            moves[turn.copy][turn.player] = move
        if memory is not None:
            for seat, row in zip(seats, memory, strict=True):
                seat.memory = row

    def _seat(self, turn: Turn) -> None:
        agent = self._agent(turn.behaviour)
        if self.cast is not None and (role := self.cast.stand_in(turn)):
            agent, slot = self.cast.agent(role), NO_SLOT
        else:
            table = self.tables.get(turn.behaviour) or self.tables.setdefault(turn.behaviour, Table())
            if not table.free:
                table.free.append(len(table.rows))
                table.rows.append([])
            role, slot = turn.behaviour, table.free.pop(0)
        size = agent.memory_size + agent.noise_size
        memory = np.zeros(size, np.float32) if size else None
        # What a player got before its first move belongs to its return, and to no row.
        self.seats[turn.copy][turn.player] = Seat(turn, role, slot, memory, total_reward=turn.reward)

    def _complete(self, seat: Seat, turn: Turn) -> None:
        table, tally = None if seat.slot == NO_SLOT else self.tables[seat.role], self.tally
        if seat.choice is not None:
            seat.length += 1
            if table is not None:
                if self.record:
                    table.rows[seat.slot].append((seat.turn, seat.choice, turn))
                    table.count += 1
                tally.total += 1
                tally.steps[seat.role] = tally.steps.get(seat.role, 0) + 1
        seat.turn, seat.choice = turn, None
        seat.total_reward += turn.reward if turn.task_reward is None else turn.task_reward
        if turn.terminated or turn.truncated:
            self._check_finite(seat, turn)
            del self.seats[turn.copy][turn.player]
            if table is not None:
                table.free.append(seat.slot)
            self._announce(seat)

    def _announce(self, seat: Seat) -> None:
        turn, tally = seat.turn, self.tally
        facts = (seat.total_reward, seat.length, turn.terminated, tally.total, turn.copy, turn.player)
        episode = Episode(turn.behaviour, *facts, turn.episode, turn.team, turn.lesson)
        (tally.stood_in if seat.slot == NO_SLOT else tally.episodes).append(episode)

    def _abandon(self, copy: int) -> None:
        """A copy began a new episode without ending the last. Its open rows go, and those before them are cut."""
        while self.seats[copy]:
            _, seat = self.seats[copy].popitem()
            seat.turn.truncated = True
            if seat.slot != NO_SLOT:
                self.tables[seat.role].free.insert(0, seat.slot)

    def _check_finite(self, seat: Seat, turn: Turn) -> None:
        if not self._agent(turn.behaviour).spaces.observation.finite(turn.observation):
            raise RunError(f"The env gave an observation with NaN or infinity, {_where(seat)}.")


def _where(seat: Seat) -> str:
    return f"in copy {seat.turn.copy} at step {seat.length} of its episode {seat.turn.episode}"


def _check_masks(seats: list[Seat], mask: np.ndarray, choices: tuple[int, ...]) -> None:
    allowed = np.logical_or.reduceat(mask, np.cumsum((0, *choices[:-1])), axis=1).all(1)
    if not allowed.all():
        raise RunError(f"The env gave an action mask that allows nothing, {_where(seats[int(allowed.argmin())])}.")
