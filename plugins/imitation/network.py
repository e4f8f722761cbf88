"""Networks that give a step a score. They share nothing with the agent, so any agent can learn from them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

import runner
from runner.toolkit import MLP, Activation, array, tensor

#: A smaller image is a grid of symbols, and is read as a flat vector.
_SMALLEST_PICTURE = 32
_ROWS_AT_ONCE = 4096

#: A flat vector for each row, and then its pictures.
Inputs = list[Tensor]


class Scorer(nn.Module):
    """Strided convolutions over each picture, then an MLP over their features and the vector."""

    def __init__(
        self, width: int, pictures: Sequence[tuple[int, ...]], hidden: Sequence[int], activation: Activation
    ) -> None:
        super().__init__()
        self.towers = nn.ModuleList()
        for channels, *sides in pictures:
            layers: list[nn.Module] = []
            while min(sides) >= 8:
                layers += [nn.Conv2d(channels, 16, 4, stride=2), nn.LeakyReLU()]
                channels, sides = 16, [side // 2 - 1 for side in sides]
            self.towers.append(nn.Sequential(*layers, nn.Flatten()))
            width += channels * math.prod(sides)
        self.head = MLP(width, hidden, 1, activation, gain=0.01)

    def forward(self, inputs: Inputs) -> Tensor:
        vector, *pictures = inputs
        features = [tower(picture) for tower, picture in zip(self.towers, pictures, strict=True)]
        return self.head(torch.cat([vector, *features], 1) if features else vector)[:, 0]


class Ensemble(nn.Module):
    """Scorers of an observation, and with `actions`, of the action too."""

    shift: Tensor
    scale: Tensor

    def __init__(
        self, spaces: runner.Spaces, hidden: Sequence[int], members: int, actions: bool, activation: Activation
    ) -> None:
        super().__init__()
        self.spaces, self.actions = spaces, actions
        fields = spaces.observation.fields
        self.pictures = [name for name in spaces.observation.images if min(fields[name][1:]) >= _SMALLEST_PICTURE]
        width = sum(math.prod(shape) for name, shape in fields.items() if name not in self.pictures)
        width += (sum(spaces.action.choices) + spaces.action.continuous) * actions
        self.register_buffer("shift", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.members = nn.ModuleList(
            Scorer(width, [fields[it] for it in self.pictures], hidden, activation) for _ in range(members)
        )

    def calibrate(self, observation: np.ndarray, action: np.ndarray, unvaried: float) -> None:
        """Centre each number of these rows and bring it within ±1. One that never varies is scaled by `unvaried`."""
        vector = self._vector(observation, action)
        centre = vector.mean(0, np.float64)
        reach = np.maximum(vector.max(0) - centre, centre - vector.min(0))
        self.shift.copy_(torch.from_numpy(centre))
        self.scale.copy_(torch.from_numpy(np.where(reach > 1e-6, 1 / np.maximum(reach, 1e-6), unvaried)))

    def inputs(self, observation: np.ndarray, action: np.ndarray) -> Inputs:
        codec, device = self.spaces.observation, self.shift.device
        fields = codec.split(observation)
        pictures = [tensor(fields[name], device).float() * codec.images[name].scale for name in self.pictures]
        return [(tensor(self._vector(observation, action), device) - self.shift).mul_(self.scale), *pictures]

    def scores(self, observation: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Each member's score for each row, `[member, row]`, without gradients."""
        pieces = []
        size = _ROWS_AT_ONCE // (16 if self.pictures else 1)
        with torch.no_grad():
            for start in range(0, len(observation), size):
                inputs = self.inputs(observation[start : start + size], action[start : start + size])
                pieces.append(np.stack([array(member(inputs)) for member in self.members]))
        return np.concatenate(pieces, 1)

    def _vector(self, observation: np.ndarray, action: np.ndarray) -> np.ndarray:
        codec, count = self.spaces.action, len(observation)
        fields = self.spaces.observation.split(observation)
        parts = [field.reshape(count, -1) for name, field in fields.items() if name not in self.pictures]
        if self.actions:
            action = action.reshape(count, -1)
            parts += [action[:, [index]] == np.arange(size) for index, size in enumerate(codec.choices)]
            # The env cuts an action to its bounds, and recorded games hold only what is left.
            limits = (
                (bound - codec.centre) / np.where(codec.radius > 0, codec.radius, 1)
                for bound in (codec.low, codec.high)
            )
            parts.append(action[:, len(codec.choices) :].clip(*limits))
        return np.concatenate([np.empty((count, 0)), *parts], 1, dtype=np.float32)
