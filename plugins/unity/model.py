"""A policy as the ONNX file that ML-Agents' model loader expects, with the ports of its own trainer's files."""

import itertools
import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

import runner
from runner import InputError, RunError
from runner.toolkit import Categorical, Gaussian, Joint
from runner_plugins.integrations.onnx.graph import MEMORY, Graph, at
from runner_plugins.integrations.onnx.writing import open_session

from .specs import CONTINUOUS, DISCRETE, sensor_name
from .tracing import OPSET, traced

_VERSION = 3
_MASKS, _MEMORY_IN, _MEMORY_OUT = "action_masks", "recurrent_in", "recurrent_out"
_CHECKED_ROWS, _CHECKED_STEPS = 16, 3


class Model(nn.Module):
    """The engine gives every input as floats, and images as `[channel, height, width]` from 0 to 1."""

    def __init__(self, agent: runner.Agent) -> None:
        super().__init__()
        self.graph, self.codec = Graph(agent), agent.spaces.action
        observation = agent.spaces.observation
        self.images = {it.path: it for it in observation.images.values()}
        paths = sorted([*(path for path, _ in observation.numbers), *self.images], key=_numerically)
        self.sensors = {sensor_name(index): path for index, path in enumerate(paths)}
        self.leaves = {path: at(observation.space, path) for path in paths}
        if not all(isinstance(it, gym.spaces.Box) for it in self.leaves.values()):
            raise InputError(f"Unity's sensors give only Boxes, and this policy sees {observation.space}.")
        #: By name, each port's shape after the batch.
        self.inputs = {name: self._shape(path) for name, path in self.sensors.items()}
        self.inputs |= {_MASKS: (sum(self.codec.choices),)} if self.codec.choices else {}
        self.inputs |= {_MEMORY_IN: (1, self.graph.memory_size)} if self.graph.memory_size else {}
        widths = {CONTINUOUS: self.codec.continuous, DISCRETE: len(self.codec.choices)}
        self.kinds = {kind: width for kind, width in widths.items() if width}
        self.outputs: dict[str, tuple[int, ...]] = {
            f"{how}{kind}_actions": (self.kinds[kind],) for kind in self.kinds for how in ("", "deterministic_")
        }
        self.outputs |= {_MEMORY_OUT: self.inputs[_MEMORY_IN]} if self.graph.memory_size else {}

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        agent, given = self.graph.agent, dict(zip(self.inputs, tensors, strict=True))
        leaves = {path: self.as_observed(path, given[name]) for name, path in self.sensors.items()}
        memory = {MEMORY: given[_MEMORY_IN].flatten(1)} if self.graph.memory_size else {}
        features, kept = self.graph.features(leaves, memory)
        mask = given[_MASKS] > 0.5 if self.codec.choices and agent.uses_masks else None
        best = agent.greedy(features, mask)
        sampled, greedy = (self._by_kind(it) for it in (_sampled(agent, features, mask, best), best))
        actions = [it[kind] for kind in self.kinds for it in (sampled, greedy)]
        return (*actions, torch.cat(kept, 1).unsqueeze(1)) if kept else tuple(actions)

    def as_observed(self, path: Any, values: Tensor) -> Tensor:
        """A sensor's batch as the policy's space has it."""
        values = values.permute(0, 2, 3, 1) if self._is_turned(path) else values
        return values * 255 if path in self.images and self.leaves[path].dtype == np.uint8 else values

    def _is_turned(self, path: Any) -> bool:
        """Whether it is a picture of another env's, with grey or colours last. A Unity game's has them first."""
        shape = self.leaves[path].shape
        return path in self.images and len(shape) == 3 and shape[2] in (1, 3)

    def _shape(self, path: Any) -> tuple[int, ...]:
        return self.images[path].shape if self._is_turned(path) else self.leaves[path].shape

    def _by_kind(self, action: Tensor) -> dict[str, Tensor]:
        codec, count = self.codec, len(self.codec.choices)
        action = action.unsqueeze(1) if action.ndim == 1 else action
        if not codec.continuous:
            return {DISCRETE: action}
        reals = action[:, count:] if count else action
        if (codec.low == -1).all() and (codec.high == 1).all():
            reals = reals.clamp(-1, 1)
        else:
            radius, centre, low, high = (
                torch.tensor(it).float() for it in (codec.radius, codec.centre, codec.low, codec.high)
            )
            reals = (reals * radius + centre).maximum(low).minimum(high)
        return {CONTINUOUS: reals, DISCRETE: action[:, :count].long()}


def unity_model(agent: runner.Agent, path: Any) -> Any:
    """The checked `ModelProto`."""
    model = Model(agent).eval()
    try:
        proto = _completed(traced(model, model.inputs, list(model.outputs)), model)
        agreement = _agreement(model, proto)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise RunError(
            f"The agent cannot be exported for Unity: {cause}\n"
            f"Its encoder and its `greedy` must be plain torch that ONNX's opset {OPSET} has, for any size of batch."
        ) from error
    # Rounding may decide between two equally good choices.
    if agreement < 0.9:
        raise RunError(f"{path} would give the policy's action for only {agreement:.0%} of observations.")
    return proto


def _sampled(agent: Any, features: Tensor, mask: Tensor | None, best: Tensor) -> Tensor:
    """A draw from its policy. An agent without a distribution gives its best action."""
    if hasattr(agent, "distribution"):
        return _drawn(agent.distribution(features, mask))
    if hasattr(agent, "log_probs") and agent.spaces.action.kind == "discrete":
        return torch.multinomial(agent.log_probs(features, mask).exp(), 1)
    if getattr(agent, "branched", False):
        choices, gaussian = agent.branches(features, mask)
        picks = torch.cat([_drawn(it) for it in choices], 1)
        noise = SimpleNamespace(standard_normal=lambda *_: torch.randn_like(best[:, len(choices) :]))
        return torch.cat([picks.float(), agent.draw(gaussian, noise)[0]], 1) if agent.size else picks
    if hasattr(agent, "sample"):
        return agent.sample(features, SimpleNamespace(standard_normal=lambda *_: torch.randn_like(best)))[0]
    return best


def _drawn(policy: Any) -> Tensor:
    if isinstance(policy, Joint):
        parts = [_drawn(it) for it in policy.parts]
        return torch.cat([it.to(parts[-1].dtype) for it in parts], 1)
    if isinstance(policy, Gaussian):
        return policy.mean + torch.randn_like(policy.mean) * policy.log_std.exp()
    return torch.multinomial(policy.masked_logits().softmax(1), 1) if isinstance(policy, Categorical) else policy.mode()


def _numerically(path: Any) -> list[Any]:
    """So that obs_2 comes before obs_10."""
    return [int(it) if it.isdecimal() else it for it in re.split(r"(\d+)", repr(path))]


def _completed(proto: Any, model: Model) -> Any:
    """With the constants that the loader reads, and an input for every sensor, even one that the policy ignores."""
    from onnx import TensorProto, checker, helper, numpy_helper

    def port(name: str, shape: Any) -> Any:
        return helper.make_tensor_value_info(
            name, TensorProto.INT64 if name.endswith("discrete_actions") else TensorProto.FLOAT, shape
        )

    constants: dict[str, Any] = {"version_number": [_VERSION], "memory_size": [model.graph.memory_size]}
    shapes = {CONTINUOUS: [model.codec.continuous], DISCRETE: [model.codec.choices]}
    order = list(constants)
    for kind in model.kinds:
        constants[f"{kind}_action_output_shape"] = shapes[kind]
        order += [f"{kind}_actions", f"{kind}_action_output_shape", f"deterministic_{kind}_actions"]
    graph, outputs = proto.graph, {name: port(name, ["batch", *shape]) for name, shape in model.outputs.items()}
    for name, values in constants.items():
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.float32), f"{name}.value"))
        graph.node.append(helper.make_node("Identity", [f"{name}.value"], [name], name))
        outputs[name] = port(name, np.shape(values))
    del graph.input[:], graph.output[:]
    graph.input.extend(port(name, ["batch", *shape]) for name, shape in model.inputs.items())
    graph.output.extend(outputs[name] for name in dict.fromkeys([*order, *outputs]))
    checker.check_model(proto)
    return proto


def _agreement(model: Model, proto: Any) -> float:
    """The share of deterministic actions that are the policy's own, over the first steps of some made-up episodes."""
    agent, session, rng = model.graph.agent, open_session(proto), np.random.default_rng(0)
    policies, same = [runner.Policy(agent) for _ in range(_CHECKED_ROWS)], list[bool]()
    inputs = {name: np.zeros((_CHECKED_ROWS, *shape), np.float32) for name, shape in model.inputs.items()}
    for _ in range(_CHECKED_STEPS):
        for name in model.sensors:
            inputs[name] = (rng.integers(0, 256, inputs[name].shape) / 255).astype(np.float32)
        if _MASKS in inputs:
            inputs[_MASKS] = rng.integers(0, 2, inputs[_MASKS].shape).astype(np.float32)
            inputs[_MASKS][:, [it - 1 for it in itertools.accumulate(model.codec.choices)]] = 1
        outputs = dict(zip(model.outputs, session.run(list(model.outputs), inputs), strict=True))
        actions = np.concatenate([outputs[f"deterministic_{kind}_actions"] for kind in reversed(model.kinds)], 1)
        for row, policy in enumerate(policies):
            mask = inputs[_MASKS][row] > 0 if _MASKS in inputs else None
            own = policy.act(_observation(model, inputs, row), mask)
            flat = np.concatenate([np.ravel(at(own, path)) for path in model.codec.columns], dtype=float)
            flat[: len(model.codec.choices)] -= model.codec.starts
            same.append(np.allclose(actions[row], flat, rtol=1e-3, atol=1e-4))
        inputs |= {_MEMORY_IN: outputs[_MEMORY_OUT]} if _MEMORY_IN in inputs else {}
    return float(np.mean(same))


def _observation(model: Model, inputs: Mapping[str, np.ndarray], row: int) -> Any:
    def filled(space: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(space, gym.spaces.Dict):
            return {key: filled(inner, (*path, key)) for key, inner in space.spaces.items()}
        if isinstance(space, gym.spaces.Tuple):
            return tuple(filled(inner, (*path, index)) for index, inner in enumerate(space.spaces))
        name = next(name for name, it in model.sensors.items() if it == path)
        values = model.as_observed(path, torch.from_numpy(inputs[name][row : row + 1]))[0].numpy()
        return values.round().astype(np.uint8) if path in model.images and space.dtype == np.uint8 else values

    return filled(model.graph.spaces.observation.space, ())
