"""What a Unity behaviour sees and does, as Gymnasium spaces, and its agents' messages as arrays.

One sensor is a Box, and several are a Dict of `obs_0`, `obs_1` and so on. An image is `[channel, height, width]`,
whichever way the game's version sends it: uint8 if it came as PNG, and float32 if not.
"""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym
import numpy as np
from PIL import Image

import runner

CONTINUOUS, DISCRETE = "continuous", "discrete"
#: The dimension property of an image's height and width.
_SPATIAL = 2
#: A PNG's last chunk is empty, so it always has these bytes. The next one's signature follows.
_BETWEEN_PNGS = re.compile(rb"(?<=IEND\xaeB`\x82)(?=\x89PNG)")
#: Runner reads a smaller picture as plain numbers, which it does not scale.
_SMALLEST_IMAGE = 4


def split_name(brain: str) -> tuple[str, str]:
    """The behaviour and the team of a name such as `Striker?team=1`."""
    behaviour, _, team = brain.partition("?team=")
    return behaviour, team or "0"


def sensor_name(index: int) -> str:
    return f"obs_{index}"


@dataclass(frozen=True)
class Sensor:
    shape: tuple[int, ...]
    dtype: type

    @classmethod
    def of(cls, observation: Any) -> Self:
        shape = _channels_first(observation)
        is_bytes = observation.compression_type and min(shape[1:]) >= _SMALLEST_IMAGE
        return cls(shape, np.uint8 if is_bytes else np.float32)

    @property
    def space(self) -> gym.spaces.Box:
        if self.dtype is np.uint8:
            return gym.spaces.Box(0, 255, self.shape, np.uint8)
        return gym.spaces.Box(-np.inf, np.inf, self.shape, np.float32)

    def read(self, observations: Sequence[Any]) -> np.ndarray:
        """`[row, *shape]`, in this sensor's dtype, whether they are compressed or not."""
        first = observations[0]
        if (shape := _channels_first(first)) != self.shape:
            raise ValueError(f"a sensor of the shape {list(shape)}, where {list(self.shape)} is expected")
        if first.compression_type:
            pixels = np.stack([_decompressed(it, shape[0]) for it in observations]).reshape(-1, *shape)
            return pixels if self.dtype is np.uint8 else pixels / np.float32(255)
        data = [it.float_data.data for it in observations]
        if wrong := set(map(len, data)) - {4 * math.prod(shape)}:
            raise ValueError(f"{wrong.pop() // 4} numbers for a sensor of the shape {list(shape)}")
        values = np.frombuffer(b"".join(data), "<f4").reshape(len(data), *first.shape)
        values = np.moveaxis(values, -1, 1) if _has_channels_last(first) else values
        return (values.clip(0, 1) * 255).round().astype(np.uint8) if self.dtype is np.uint8 else values


@dataclass(frozen=True)
class Spec:
    """A behaviour's sensors, its number of continuous actions, and the size of each discrete branch."""

    sensors: tuple[Sensor, ...]
    continuous: int
    branches: tuple[int, ...]

    @classmethod
    def of(cls, brain: Any, agent: Any) -> Self:
        """From its `BrainParameters` and any `AgentInfo` of it."""
        sensors, actions = tuple(map(Sensor.of, agent.observations)), brain.action_spec
        if actions.num_continuous_actions or actions.num_discrete_actions:
            return cls(sensors, actions.num_continuous_actions, tuple(actions.discrete_branch_sizes))
        # Before protocol 1.3, actions were of one kind.
        sizes = tuple(brain.vector_action_size_deprecated)
        return cls(sensors, sum(sizes), ()) if brain.vector_action_space_type_deprecated else cls(sensors, 0, sizes)

    @property
    def observation_space(self) -> gym.Space[Any]:
        spaces = {sensor_name(index): it.space for index, it in enumerate(self.sensors)}
        return self.sensors[0].space if len(spaces) == 1 else gym.spaces.Dict(dict(spaces))

    @property
    def action_space(self) -> gym.Space[Any]:
        """Discrete, MultiDiscrete, a Box from −1 to 1, or a Dict of `continuous` and `discrete`."""
        spaces: dict[str, gym.Space[Any]] = {}
        if self.continuous:
            spaces[CONTINUOUS] = gym.spaces.Box(-1, 1, (self.continuous,), np.float32)
        if sizes := list(self.branches):
            spaces[DISCRETE] = gym.spaces.Discrete(sizes[0]) if len(sizes) == 1 else gym.spaces.MultiDiscrete(sizes)
        return spaces.popitem()[1] if len(spaces) == 1 else gym.spaces.Dict(spaces)

    def observations(self, agents: Sequence[Any]) -> list[np.ndarray]:
        """For each sensor, what these `AgentInfo`s show. A ValueError says what does not fit."""
        each = [it.observations for it in agents]
        if wrong := set(map(len, each)) - {len(self.sensors)}:
            raise ValueError(f"{wrong.pop()} sensors, where {len(self.sensors)} are expected")
        return [sensor.read([it[index] for it in each]) for index, sensor in enumerate(self.sensors)]

    def encoded(self, agents: Sequence[Any], spaces: runner.Spaces) -> np.ndarray:
        """The same as one array, as an agent with these spaces takes it. Each stacked frame is this one."""
        codec, rows, fields = spaces.observation, len(agents), {}
        read = self.observations(agents)
        by_path = {(): read[0]} | {(sensor_name(index),): it for index, it in enumerate(read)}
        if "vector" in codec.fields:
            fields["vector"] = np.concatenate([by_path[path].reshape(rows, -1) for path, _ in codec.numbers], 1)
        for name, image in codec.images.items():
            fields[name] = np.moveaxis(by_path[image.path], -1, 1) if image.channels_last else by_path[image.path]
        encoded = np.empty((rows, *codec.shape), codec.dtype)
        for name, field in codec.split(encoded).items():
            field[...] = fields[name] if codec.frames == 1 else np.concatenate([fields[name]] * codec.frames, 1)
        return encoded

    def masks(self, agents: Sequence[Any]) -> np.ndarray | None:
        """`[row, option]`, true where an option is allowed; the game says the opposite. None if no agent has one."""
        given, size = [it.action_mask for it in agents], sum(self.branches)
        if not (size and any(given)):
            return None
        if wrong := set(map(len, given)) - {0, size}:
            raise ValueError(f"a mask of {wrong.pop()} options, for branches of {list(self.branches)}")
        return np.frombuffer(b"".join([it or bytes(size) for it in given]), np.uint8).reshape(-1, size) == 0


def _has_channels_last(observation: Any) -> bool:
    """The package has put them first since its version 3. Early versions do not say which axes are spatial."""
    shape, kinds = observation.shape, observation.dimension_properties
    if len(shape) != 3:
        return False
    if len(kinds) == 3 and (kinds[0] == _SPATIAL) != (kinds[2] == _SPATIAL):
        return bool(kinds[0] == _SPATIAL)
    if observation.compression_type:
        width, height = Image.open(io.BytesIO(observation.compressed_data)).size
        return shape[1:] != [height, width]
    return bool(shape[0] == shape[1] != shape[2] or (shape[1] != shape[2] and shape[2] < shape[0]))


def _channels_first(observation: Any) -> tuple[int, ...]:
    shape = tuple(observation.shape)
    return (shape[2], *shape[:2]) if _has_channels_last(observation) else shape


def _decompressed(observation: Any, channels: int) -> np.ndarray:
    """A PNG has three planes. The mapping gives the channel of each, or −1. Planes that share one are averaged."""
    pictures = (Image.open(io.BytesIO(it), formats=["PNG"]) for it in _BETWEEN_PNGS.split(observation.compressed_data))
    planes = np.concatenate([np.atleast_3d(np.asarray(it)) for it in pictures], 2).transpose(2, 0, 1)
    mapping = np.array(observation.compressed_channel_mapping[:], int)
    if not len(mapping):
        if channels > 1:
            return planes[:channels]
        mapping = np.where(np.arange(len(planes)) < 3, 0, -1)
    if len(mapping) != len(planes) or set(mapping) - {-1} != set(range(channels)):
        raise ValueError(f"the channel mapping {mapping.tolist()} for {len(planes)} planes and {channels} channels")
    sources = [planes[mapping == channel] for channel in range(channels)]
    return np.stack([it[0] if len(it) == 1 else it.mean(0).round().astype(np.uint8) for it in sources])
