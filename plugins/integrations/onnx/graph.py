"""A whole policy as one torch module, from the env's own observations to the env's own actions.

It is the twin, in plain torch, of the NumPy in `Policy.act`: that cannot be traced.
"""

import functools
import math
import operator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

import runner

MASK, MEMORY, NEXT_MEMORY = "action_mask", "memory", "next_memory"

Path = tuple[Any, ...]


def at(tree: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, tree)


class Graph(nn.Module):
    """Takes the tensors that `inputs` names and gives those that `outputs` names, each with the batch first.

    All that is carried from step to step is one `memory`, which is zero when an episode starts: the encoder's own,
    then, if frames are stacked, a 1 and the earlier frames of each field.
    """

    def __init__(self, agent: runner.Agent) -> None:
        super().__init__()
        self.agent, self.spaces = agent, agent.spaces
        observation, action = self.spaces.observation, self.spaces.action
        paths = [*(path for path, _ in observation.numbers), *(image.path for image in observation.images.values())]
        view = agent.observation_view
        self.unobserved = [path for path in paths if view and path[0] not in view.needed.spaces]
        #: The name of each plain space in the observation, and in the action.
        self.observed = {_name("observation", path): path for path in paths if path not in self.unobserved}
        self.chosen = {_name("action", path): path for path in action.columns}
        self.takes_mask = agent.uses_masks and self.spaces.masked and not self.spaces.mask_in_observation
        stacked = sum(map(math.prod, observation.fields.values()))
        earlier = stacked - stacked // observation.frames
        self.memory_size = agent.memory_size + (earlier and 1 + earlier)
        self.inputs = [*self.observed, *[MASK] * self.takes_mask, *[MEMORY] * bool(self.memory_size)]
        self.outputs = [*self.chosen, *[NEXT_MEMORY] * bool(self.memory_size)]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        leaves = {path: given[name] for name, path in self.observed.items()}
        for path in self.unobserved:
            leaves[path] = torch.zeros(tensors[0].shape[0], *at(self.spaces.observation.space, path).shape)
        features, kept = self.features(leaves, given)
        actions = self._decoded(self.agent.greedy(features, given[MASK] if self.takes_mask else self._mask(leaves)))
        return (*actions, torch.cat(kept, 1)) if kept else actions

    def features(self, leaves: dict[Path, Tensor], given: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The encoder's, and the pieces of the next memory. `given` has the last, if there is any."""
        agent, fields = self.agent, self._fields(leaves)
        kept: list[Tensor] = []
        if self.spaces.observation.frames > 1:
            fields, kept = self._stacked(fields, given[MEMORY][:, agent.memory_size :])
        # `rescale` works in place, and the frames that are kept must stay as they came.
        scaled = {name: agent.rescale(name, values.clone()) for name, values in fields.items()}
        if agent.observation_view is not None:
            inputs = agent.observation_view.select(scaled.__getitem__)
        else:
            inputs = scaled if self.spaces.observation.structured else scaled.popitem()[1]
        if agent.memory_size:
            features, after = agent.recall(inputs, given[MEMORY][:, : agent.memory_size])
            return features, [after, *kept]
        return agent.encoder(inputs), kept

    def _fields(self, leaves: dict[Path, Tensor]) -> dict[str, Tensor]:
        codec, fields = self.spaces.observation, {}
        if codec.numbers:
            fields["vector"] = torch.cat([_flattened(space, leaves[path]) for path, space in codec.numbers], 1)
        for name, image in codec.images.items():
            pixels = leaves[image.path].float()
            fields[name] = (pixels.movedim(-1, -3) if image.channels_last else pixels).reshape(-1, *image.shape)
        return fields

    def _stacked(self, fields: dict[str, Tensor], memory: Tensor) -> tuple[dict[str, Tensor], list[Tensor]]:
        codec, started = self.spaces.observation, memory[:, :1] > 0
        stacks, kept, start = {}, [torch.ones_like(memory[:, :1])], 1
        for name, field in fields.items():
            frame = field.flatten(1)
            end = start + (codec.frames - 1) * frame.shape[1]
            # An episode's first frame stands in for those before it.
            earlier = torch.where(started, memory[:, start:end], frame.repeat(1, codec.frames - 1))
            stack, start = torch.cat([earlier, frame], 1), end
            stacks[name] = stack.reshape(-1, *codec.fields[name])
            kept.append(stack[:, frame.shape[1] :])
        return stacks, kept

    def _mask(self, leaves: dict[Path, Tensor]) -> Tensor | None:
        if not (self.agent.uses_masks and self.spaces.mask_in_observation and self.spaces.action.choices):
            return None
        return torch.cat([_columns(values).float() for path, values in leaves.items() if path[0] == MASK], 1) != 0

    def _decoded(self, action: Tensor) -> tuple[Tensor, ...]:
        codec, action = self.spaces.action, _columns(action)
        count, parts = len(codec.choices), []
        for path, columns in codec.columns.items():
            space, values = at(codec.space, path), action[:, columns]
            if columns.start < count:
                values = values.long() + torch.tensor(codec.starts[columns])
            else:
                radius, centre, low, high = (
                    torch.tensor(it[columns.start - count : columns.stop - count]).float()
                    for it in (codec.radius, codec.centre, codec.low, codec.high)
                )
                values = (values * radius + centre).maximum(low).minimum(high)
            parts.append(values.reshape(-1, *space.shape).to(getattr(torch, space.dtype.name)))
        return tuple(parts)


def _name(whole: str, path: Path) -> str:
    return ".".join(map(str, (whole, *path)))


def _columns(values: Tensor) -> Tensor:
    return values[:, None] if values.ndim == 1 else values.flatten(1)


def _flattened(space: Any, values: Tensor) -> Tensor:
    if isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
        return _columns(values).float()
    sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec).tolist()
    starts = np.ravel(space.start).tolist()
    # One-hot: each option's column compares its own choice with its own value.
    choices = torch.tensor([choice for choice, size in enumerate(sizes) for _ in range(size)])
    options = torch.tensor([start + it for start, size in zip(starts, sizes, strict=True) for it in range(size)])
    return (_columns(values).long().index_select(1, choices) == options).float()
