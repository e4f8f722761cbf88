"""One copy of a task, as an env plugin presents it, and the turns that come out of it."""

import contextlib
import operator
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from runner.core.errors import InputError

#: The behaviour, and the player, of a task that has only one.
DEFAULT = "default"
#: A key of `info`: the task's own reward, where wrappers have changed the one that is learned from.
TASK_REWARD = "runner/task_reward"
#: Keys of `info`: the number of a player's group, and how much of its reward all members got alike. Without a number
#: its team is its group, and with None it is alone.
GROUP, GROUP_REWARD = "runner/group", "runner/group_reward"
#: What a part that asks for those gets too: a number for the group's episode with the group's step in it, and the
#: player's reward, changed so that the members' sum counts the group's once.
GROUP_MOMENT, GROUP_SHARE = "runner/group_moment", "runner/group_share"
#: Libraries that are not the user's code, and draw only from the env's own generator.
LIBRARIES = ("gymnasium", "ale_py", "minigrid", "runner", "runner_plugins", "builtins", "typing", "abc")
#: While a game is made: whether it may leave its wrappers' normalising to the agent. See `Game.normalised`.
AGENT_NORMALISES = ContextVar("agent_normalises", default=True)

#: One player's timestep: (player, observation, reward since it last acted, terminated, truncated, info).
Sighting = tuple[str, Any, float, bool, bool, Mapping[str, Any]]


@dataclass(slots=True)
class Turn:
    """One player's encoded observation, with the reward and end flags of its previous action."""

    copy: int
    episode: int
    player: str
    behaviour: str
    observation: np.ndarray
    mask: np.ndarray | None
    reward: float
    terminated: bool
    truncated: bool
    first: bool
    extras: dict[str, np.ndarray] | None = None
    team: str = ""
    lesson: int = 0
    #: What counts towards the reported return, if that is not `reward`.
    task_reward: float | None = None
    #: What this step's `info` adds to the episode's metrics.
    logged: dict[str, float] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers send one for each step, and pickle's own way with slots takes several times as long.
        return Turn, _fields(self)


_fields = operator.attrgetter(*Turn.__slots__)


class Lesson(Protocol):
    """Parameters for an env, drawn afresh for each episode. It is sent to workers."""

    @property
    def name(self) -> str: ...

    def draw(self, rng: np.random.Generator) -> dict[str, Any]: ...


class Game:
    """An adapter for one library's envs. Each timestep that ends no episode asks its player for an action."""

    #: False if the game is known never to draw from `np.random`, `random` or torch, which saves swapping them.
    uses_globals = True
    uses_torch = False
    #: False if nothing in it is known to outlive an episode, which saves looking for such state.
    remembers = True
    #: Whether its first holder is a library's task, whose simulator a seeded `reset` is known to start afresh.
    resets_simulator = False
    #: Set by `step` when no player is left.
    over = False
    #: The keys of `info` that parts have asked for. A game may supply those that it can work out, such as `state`.
    extras: tuple[str, ...] = ()
    #: The keys of `info` that episode metrics are read from.
    logged: tuple[str, ...] = ()
    #: Keys of `info` that it wants in the Steps, though no part has asked for them.
    own_extras: tuple[str, ...] = ()
    #: What its wrappers leave to the agent to standardise: "vector", "images" or both.
    normalised: tuple[str, ...] = ()
    #: A number of steps that no episode exceeds, or 0 if none is known.
    time_limit = 0
    #: A shorter way for a game whose one player is DEFAULT: a function like Gymnasium's `step`.
    step_alone: Callable[[Any], tuple[Any, ...]] | None = None

    def reset(self, seed: int) -> list[Sighting]:
        raise NotImplementedError

    def step(self, actions: Mapping[str, Any]) -> list[Sighting]:
        raise NotImplementedError

    def spaces(self, player: str) -> tuple[gym.Space[Any], gym.Space[Any]]:
        """The player's observation space and action space."""
        raise NotImplementedError

    def behaviour(self, player: str) -> str:
        return DEFAULT

    def team(self, player: str) -> str:
        return ""

    def players(self) -> Sequence[str]:
        """Those known, after a reset, to be able to appear. Their spaces are checked before their first turn."""
        return ()

    def possible_behaviours(self) -> set[str]:
        """All that settings may be given for, after a reset. Empty if the game cannot tell."""
        return set()

    def state_size(self) -> int:
        """How many numbers are in `info["state"]`, a view of the whole game; 0 if it is not given."""
        return 0

    def configure(self, parameters: Mapping[str, Any]) -> None:
        """Take a lesson's parameters, for the next `reset`."""
        raise InputError(f"This env takes no parameters, so it cannot be given {', '.join(parameters)}.")

    def holders(self) -> dict[str, Any]:
        """By name, the objects in which Runner looks for state that outlives an episode. The task comes first."""
        return {"env": self}

    def snapshot(self) -> Any:
        """Whatever state the game can report itself, or None. The rest is recovered by replaying its actions."""
        return None

    def restore(self, snapshot: Any) -> None:
        """Load a snapshot, after `reset` and any replay."""

    def needs_replay(self) -> bool:
        """Whether there is state that a snapshot does not hold."""
        return True

    def holds_own_state(self) -> bool:
        """Whether a snapshot holds the task itself, so that a replay which diverges does no harm."""
        return False

    def render(self) -> Any:
        return None

    def close(self) -> None:
        pass


def picture(game: Game) -> np.ndarray:
    """The game as it stands, `[height, width, 3]` in uint8."""
    with contextlib.suppress(NotImplementedError):
        if isinstance(drawn := game.render(), np.ndarray):
            return np.array(drawn, np.uint8)
    raise InputError("This env draws no pictures. Its render must return an array in the mode rgb_array.")
