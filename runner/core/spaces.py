"""What one behaviour sees and does, and how that is stored in a policy file."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np

from runner.core.actions import ActionCodec
from runner.core.observations import ObservationCodec

MASK = "action_mask"


class Spaces:
    def __init__(
        self,
        observation: gym.Space[Any],
        action: gym.Space[Any],
        frames: int = 1,
        state_size: int = 0,
        normalised: Sequence[str] = (),
    ) -> None:
        self.observation = ObservationCodec(observation, frames)
        self.action = ActionCodec(action)
        #: The size of the global state. Only critics see it, so spaces that differ in it are still equal.
        self.state_size = state_size
        #: What the env's wrappers would have standardised, and have left to the agent: "vector", "images" or both.
        self.normalised = tuple(normalised)
        self.mask_in_observation = isinstance(observation, gym.spaces.Dict) and MASK in observation.spaces
        #: Whether the env has been seen to give action masks. No space declares those that come in `info`.
        self.masked = False

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Spaces)
            and self.observation.frames == other.observation.frames
            and self.observation.space == other.observation.space
            and self.action.space == other.action.space
        )

    def __repr__(self) -> str:
        return f"observations {self.observation.space} and actions {self.action.space}"

    def mask(self, observation: Any, info: Mapping[str, Any], ended: bool = False) -> np.ndarray | None:
        """Which options are allowed, choice after choice, if the observation or `info` has an `action_mask`."""
        mask = observation[MASK] if self.mask_in_observation else info.get(MASK)
        if mask is None or not self.action.choices:
            return None
        mask = np.concatenate([np.ravel(part) for part in mask]) if isinstance(mask, tuple | list) else mask
        allowed, self.masked = np.array(mask, bool).reshape(sum(self.action.choices)), True
        # Many games allow nothing once they are over, but a bootstrap after a time limit needs an action.
        return None if ended and not allowed.any() else allowed

    def plain(self) -> dict[str, Any]:
        observation, action = _describe(self.observation.space), _describe(self.action.space)
        return {
            "observation": observation,
            "action": action,
            "frames": self.observation.frames,
            "state": self.state_size,
            "masked": self.masked,
            "normalised": list(self.normalised),
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        spaces = cls(_rebuild(plain["observation"]), _rebuild(plain["action"]), plain["frames"], plain["state"])
        spaces.masked, spaces.normalised = plain["masked"], tuple(plain["normalised"])
        return spaces


def _describe(space: Any) -> dict[str, Any]:
    if isinstance(space, gym.spaces.Dict):
        return {"type": "Dict", "spaces": [[key, _describe(inner)] for key, inner in space.spaces.items()]}
    if isinstance(space, gym.spaces.Tuple):
        return {"type": "Tuple", "spaces": [_describe(inner) for inner in space.spaces]}
    if isinstance(space, gym.spaces.Box):
        return {"type": "Box", "low": space.low, "high": space.high}
    if isinstance(space, gym.spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, gym.spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}


def _rebuild(plain: Mapping[str, Any]) -> gym.Space[Any]:
    match plain["type"]:
        case "Dict":
            return gym.spaces.Dict([(key, _rebuild(inner)) for key, inner in plain["spaces"]])
        case "Tuple":
            return gym.spaces.Tuple([_rebuild(inner) for inner in plain["spaces"]])
        case "Box":
            return gym.spaces.Box(plain["low"], plain["high"], dtype=plain["low"].dtype)
        case "Discrete":
            return gym.spaces.Discrete(plain["n"], start=plain["start"], dtype=np.dtype(plain["dtype"]).type)
        case "MultiDiscrete":
            return gym.spaces.MultiDiscrete(plain["nvec"], dtype=plain["nvec"].dtype, start=plain["start"])
    return gym.spaces.MultiBinary(plain["n"])
