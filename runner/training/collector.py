"""Agents playing in an env: from batches of observations to Steps and finished episodes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from runner.core.arrays import Array, beside, library
from runner.core.errors import RunError
from runner.core.game import Turn
from runner.core.steps import Steps
from runner.envs.contract import Observations, Transitions
from runner.envs.env import Env
from runner.envs.episodes import Tally
from runner.parts.agent import Agent
from runner.training.rollout_buffer import RolloutBuffer
from runner.training.timers import Timers


class StandIns(Protocol):
    """Chooses stand-ins: agents that play an episode in a behaviour's place, and whose steps are not kept."""

    def stand_in(self, turn: Turn) -> str | None: ...

    def agent(self, name: str) -> Agent: ...


@dataclass(slots=True)
class ActorState:
    """What is kept for each slot between steps: the agent's memory, and its latest action with the extras."""

    memory: Array | None = None
    choice: dict[str, Array] = field(default_factory=dict)


class Collector:
    """The agents explore if there is an `rng`, and act greedily if not. With `record`, their rows are kept."""

    def __init__(
        self,
        env: Env,
        agent_for: Callable[[str], Agent],
        rng: np.random.Generator | None = None,
        timers: Timers | None = None,
        record: bool = True,
        stand_ins: StandIns | None = None,
        episode: int = 0,
    ) -> None:
        self.env, self.agent_for, self.rng, self.record, self.stand_ins = env, agent_for, rng, record, stand_ins
        timers = Timers() if timers is None else timers
        self._acting, self._stepping = timers["train/collect/act"], timers["train/collect/env"]
        self.agents: dict[str, Agent] = {}
        self.actors: dict[str, ActorState] = {}
        self.buffers: dict[str, RolloutBuffer] = {}
        stand_in = stand_ins.stand_in if stand_ins else None
        self.simulator = env.batched(lambda name: self._agent(name).spaces, stand_in, episode)

    @property
    def episodes(self) -> list[int]:
        """The number of the episode that each copy is in."""
        return self.simulator.episodes

    @property
    def steps_together(self) -> bool:
        """Whether there is one behaviour for good, and each tick gives it one row for each of its slots."""
        return self.simulator.steps_together

    def tick(self, copies: Collection[int] | None = None) -> None:
        """Let every waiting player act, in all copies or in these, and step them."""
        start, actions = perf_counter(), {}
        for actor, seen in self.simulator.observe(copies).items():
            actions[actor] = self._act(actor, seen)
        acted = perf_counter()
        completed = self.simulator.step(actions)
        self._acting.add(acted - start)
        self._stepping.add(perf_counter() - acted)
        self._keep(completed)

    def cut(self, copy: int) -> None:
        """End a copy's episode as a time limit would, and begin its next."""
        self._keep(self.simulator.cut(copy))

    def waiting(self) -> dict[str, tuple[int, int]]:
        """For each behaviour: how many rows it has to take, and how many slots. A step that only reset counts too."""
        buffers = self.buffers
        return {
            name: (buffers[name].count if name in buffers else 0, width)
            for name, width in self.simulator.widths().items()
        }

    def take(self, behaviour: str) -> Steps:
        """Hand over a behaviour's complete rows."""
        if behaviour not in self.buffers or not self.buffers[behaviour].count:
            ready = ", ".join(name for name, it in self.buffers.items() if it.count)
            others = f", but these have: {ready}" if ready else ""
            raise RunError(
                f"The behaviour {behaviour} has no complete rows to take{others}.\n"
                "A row is complete at the player's next turn. Call tick until drain().steps counts one for it."
            )
        return self.buffers[behaviour].take()

    def drain(self) -> Tally:
        """What has happened since the last call."""
        return self.simulator.drain()

    def state_dict(self) -> dict[str, Any]:
        buffers = {name: it.state_dict() for name, it in self.buffers.items()}
        own = {"rng": self.rng, "actors": self.actors, "buffers": buffers}
        return own | {"env": self.env, "simulator": self.simulator.save()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng, self.actors = state["rng"], state["actors"]
        self.buffers = {name: RolloutBuffer() for name in state["buffers"]}
        for name, buffer in self.buffers.items():
            buffer.load_state_dict(state["buffers"][name])
        self._keep(self.simulator.load(state["simulator"]))

    def _agent(self, behaviour: str) -> Agent:
        if behaviour not in self.agents:
            self.agents[behaviour] = self.agent_for(behaviour)
        return self.agents[behaviour]

    def _act(self, name: str, seen: Observations) -> Array:
        agent = self.stand_ins.agent(name) if seen.stand_in and self.stand_ins else self._agent(name)
        size, slots = agent.memory_size + agent.noise_size, seen.slots
        actor = self.actors.get(name) or self.actors.setdefault(name, ActorState())
        memory = _recalled(actor.memory, seen, size) if size else None
        action, extras = agent.act(seen.observation, memory, seen.mask, self.rng)
        agent.spaces.action.check(action, seen.observation)
        if size:
            actor.memory = _updated(actor.memory, slots, memory)
        if self.record and not seen.stand_in:
            choice = {"action": action, **extras}
            if slots is not None:
                choice = actor.choice | {key: _updated(actor.choice.get(key), slots, it) for key, it in choice.items()}
            actor.choice = choice
        return action

    def _keep(self, completed: Mapping[str, Transitions]) -> None:
        for name, new in completed.items() if self.record else ():
            buffer = self.buffers.get(name) or self.buffers.setdefault(name, RolloutBuffer())
            if new.columns:
                choice, slots = self.actors[name].choice, new.slots
                choice = choice if slots is None else {key: it[slots] for key, it in choice.items()}
                buffer.write(new.columns | choice, new.width, slots, new.valid)
            if new.abandoned:
                buffer.truncate(new.abandoned)


def _recalled(kept: Array | None, seen: Observations, size: int) -> Array:
    """A new array with the memory of the slots that act. It is zero where an episode begins."""
    rows, xp = len(seen.first), library(seen.first)
    if kept is None:
        return xp.zeros((rows, size), dtype=xp.float32, device=seen.first.device)
    # A slot that is new is at the start of an episode, so any row will do for it.
    if seen.slots is not None or len(kept) != rows:
        kept = kept.take(np.arange(rows) if seen.slots is None else seen.slots, 0, mode="clip")
    return xp.where(seen.first[:, None], 0, beside(kept, seen.first))


def _updated(kept: Array | None, slots: np.ndarray | None, rows: Array) -> Array:
    """What is kept for every slot, given the new `rows` of these."""
    if slots is None:
        return rows
    rows, known = np.asarray(rows), 0 if kept is None else len(kept)
    whole = np.zeros((max(known, slots.max() + 1), *rows.shape[1:]), rows.dtype)
    whole[:known], whole[slots] = 0 if kept is None else kept, rows
    return whole
