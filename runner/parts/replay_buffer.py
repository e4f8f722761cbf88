"""Replay as a part: which rows an off-policy updater keeps, and which of them it learns from."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from runner.core.errors import InputError
from runner.core.settings import setting
from runner.core.stateful import Stateful
from runner.core.steps import Steps
from runner.parts.base import Context, Part
from runner.parts.config import Config
from runner.parts.protocols import AgentProtocol
from runner.system.memory import check_room
from runner.toolkit import Replay

_FIX = "Use at most {rows} for updater.buffer_size."


class ReplayBuffer(Replay, Part):
    """The toolkit's `Replay`, selected by `replay=NAME`. A subclass overrides `add`, `draw` or `look_ahead`."""

    @dataclasses.dataclass
    class Settings:
        demos: str = setting(
            "", "Games to fill it with first: a folder from `runner record`, or a local Minari dataset.", identity=False
        )

    #: Whether it can serve an encoder that has memory. For that, `draw` gives stored rows as they are.
    recurrent: ClassVar[bool] = True
    splits = False
    # It follows from `memory`, and is as large.
    unkept = ("next_memory",)
    # All but the agent are saved by `Replay`, which leaves out the rows that are still empty.
    transient: ClassVar[tuple[str, ...]] = (
        *("agent", "capacity", "priorities", "frames"),
        *("columns", "following", "preceding", "added", "open"),
    )

    @classmethod
    def files_for(cls, settings: Any, config: Config) -> Sequence[bytes]:
        games = _recorded(settings, config)
        return [games.digest(with_rewards=True)] if games else []

    def __init__(self, settings: Any, agent: AgentProtocol, context: Context, capacity: int) -> None:
        Part.__init__(self, settings, context)
        self.agent, codec = agent, agent.spaces.observation
        if agent.memory_size and not self.recurrent:
            raise InputError(
                f"encoder={context.config.part('encoder').name} has memory, and replay={context.selection.name} "
                "changes the rows that it was built from. Use replay=uniform or replay=prioritised, or show the agent "
                "the past with env.frame_stack."
            )
        # Memory is taken only as rows arrive, so a short run may name a buffer that it will never fill.
        filled, row = min(capacity, context.config.steps or capacity), self.row_bytes(codec) + 4 * agent.memory_size
        check_room(f"A replay of {filled:,} steps", filled, row, _FIX)
        try:
            Replay.__init__(self, capacity, codec)
        except (MemoryError, ValueError):
            check_room(f"A replay of {capacity:,} steps", capacity, row, _FIX)
            raise

    @property
    def prioritised(self) -> bool:
        return self.priorities is not None or type(self).reprioritise is not Replay.reprioritise

    def add_demos(self, masked: bool) -> Steps | None:
        """Add the games that its settings name, if any, and return them. Called once it is made."""
        if (games := _recorded(self.settings, self.context.config)) is None:
            return None
        steps: Steps = games.steps(self.agent.spaces, masked, with_rewards=True)
        self.refuse_overflow(len(steps), "replay.demos")
        if self.agent.memory_size:
            steps.extras["memory"] = np.zeros((*steps.valid.shape, self.agent.memory_size), np.float32)
        self.add(steps)
        return steps

    def refuse_overflow(self, count: int, source: str) -> None:
        if count > self.capacity:
            raise InputError(
                f"{source} has {count:,} steps, and the replay keeps {self.capacity:,}. "
                f"Give updater.buffer_size={count} or more."
            )

    def altered_observations(self, steps: Steps) -> np.ndarray | None:
        """If `draw` changes observations, those that it may make of these steps. The normaliser sees them too."""
        return None

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"attributes": _Attributes(self)}


def _recorded(settings: Any, config: Config) -> Any:
    path = getattr(settings, "demos", "")
    return config.registry.get("demos_reader", "recorded").cls(path) if path else None


class _Attributes:
    """A subclass's own state. As an object of its own it is restored like any part's, and not left on the disk."""

    def __init__(self, owner: Stateful) -> None:
        self.owner = owner

    def state_dict(self) -> dict[str, Any]:
        return Stateful.state_dict(self.owner)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        Stateful.load_state_dict(self.owner, state)
