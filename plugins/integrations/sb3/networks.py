"""A saved model's tensors as those of Runner's agent and critics, which then compute the same functions."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

import runner
from runner import InputError

from .archive import Model
from .settings import ON_POLICY, Settings
from .spaces import Input

#: A weight and a bias.
Layer = tuple[Tensor, Tensor]
Tensors = dict[str, Tensor]

_NATURE = {"cnn.0": "maps.layers.0", "cnn.2": "maps.layers.1", "cnn.4": "maps.layers.2", "linear.0": "dense"}
_TARGETS = re.compile(r"(q_net|actor|critic)_target\.")


@dataclass(frozen=True)
class Networks:
    policy: list[Layer]
    critics: list[list[Layer]]
    #: By the key of an observation, the tensors of the policy's NatureCNN.
    convolutions: dict[str, Tensors]
    #: Whether the critics read the policy's features. Runner's always do.
    shares_features: bool
    #: An on-policy Gaussian's, in the env's own units. With gSDE it has a row for each hidden unit.
    log_std: Tensor | None
    #: That of gSDE before SAC's tanh.
    squashed_log_std: Tensor | None
    log_temperature: Tensor | None

    def settings(self) -> Settings:
        hidden = [[len(bias) for _, bias in layers[:-1]] for layers in (self.policy, *self.critics[:1])]
        settings: Settings = {"agent.hidden": hidden[0], "encoder.name": "identity"}
        if hidden[-1] != hidden[0]:
            settings["updater.critic_hidden"] = hidden[-1]
        for tensors in self.convolutions.values():
            settings |= {"encoder.name": "nature", "encoder.features": len(tensors["linear.0.bias"])}
        return settings


def networks_of(model: Model) -> Networks:
    """Every tensor is accounted for, but for the target networks', which start again as copies."""
    left = {key: it.double() for key, it in model.tensors.items() if not _TARGETS.match(key)}
    if model.algorithm in ON_POLICY:
        shared, own, of_critics = (_take(left, f"{it}features_extractor.") for it in ("", "pi_", "vf_"))
        features, of_critics = own or shared, of_critics or shared
        policy = _layers(left, "mlp_extractor.policy_net.", "action_net.")
        critics = [_layers(left, "mlp_extractor.value_net.", "value_net.")]
    elif model.algorithm == "dqn":
        features = of_critics = _take(left, "q_net.features_extractor.")
        policy, critics = _layers(left, "q_net.q_net."), []
    else:
        features, of_critics = (_take(left, f"{it}.features_extractor.") for it in ("actor", "critic"))
        policy = _layers(left, "actor.latent_pi.", "actor.mu.")
        for weight, bias in _layers(left, "actor.log_std."):
            policy[-1] = torch.cat([policy[-1][0], weight]), torch.cat([policy[-1][1], bias])
        names = dict.fromkeys(found[0] for key in left if (found := re.match(r"critic\.qf[0-9]+\.", key)))
        critics = [_layers(left, name) for name in names]
    convolutions: dict[str, Tensors] = {}
    for name, tensor in features.items():
        if found := re.fullmatch(r"(?:extractors\.([^.]+)\.)?((?:cnn\.[024]|linear\.0)\.(?:weight|bias))", name):
            convolutions.setdefault(found[1] or "", {})[found[2]] = tensor
        else:
            left[name] = tensor
    log_std, log_temperature = left.pop("log_std", None), left.pop("log_ent_coef", None)
    squashed_log_std = left.pop("actor.log_std", None)
    if left:
        raise InputError(f"{model.path} has tensors that Runner has no place for: {', '.join(list(left)[:10])}")
    shares = features.keys() == of_critics.keys() and all(it.equal(of_critics[key]) for key, it in features.items())
    return Networks(policy, critics, convolutions, shares, log_std, squashed_log_std, log_temperature)


def convert(networks: Networks, inputs: Sequence[Input], spaces: runner.Spaces) -> tuple[Tensors, list[Tensors]]:
    """The agent's tensors, and each critic's."""
    columns, scales = _features(networks, inputs, spaces.observation.fields)

    def mlp(layers: Sequence[Layer]) -> Tensors:
        (weight, bias), *rest = layers
        # A critic's last inputs are the action, which both libraries scale to run from −1 to 1.
        first = weight.clone()
        first[:, columns] = weight[:, : len(columns)] * scales
        named = enumerate([(first, bias), *rest])
        return {
            f"layers.{i}.{name}": it for i, layer in named for name, it in zip(("weight", "bias"), layer, strict=True)
        }

    *hidden, (weight, bias) = networks.policy
    agent, action = {}, spaces.action
    if networks.log_std is not None:
        # This Gaussian is in the env's own units, and Runner's in those where the bounds are ±1. Both then clip.
        centre, radius = torch.tensor(action.centre), torch.tensor(np.where(action.radius > 0, action.radius, 1))
        weight, bias = weight / radius[:, None], (bias - centre) / radius
        agent["log_std" if networks.log_std.ndim == 1 else "sde.log_std"] = networks.log_std - radius.log()
    elif networks.squashed_log_std is not None:
        # With `full_std=False` one column serves all actions.
        agent["sde.log_std"] = networks.squashed_log_std.expand(-1, action.continuous)
    elif isinstance(action.space, gym.spaces.MultiBinary):
        # A Bernoulli logit x is the choice between the logits 0 and x.
        weight, bias = (torch.stack([torch.zeros_like(it), it], 1).flatten(0, 1) for it in (weight, bias))
    agent |= prefixed("head.", mlp([*hidden, (weight, bias)]))
    for it in inputs:
        for name, tensor in networks.convolutions.get(it.key, {}).items():
            layer, _, kind = name.rpartition(".")
            scale = it.scale if name == "cnn.0.weight" else 1
            agent[f"encoder.networks.{it.field}.{_NATURE[layer]}.{kind}"] = tensor * scale
    return agent, [mlp(layers) for layers in networks.critics]


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {prefix + key: it for key, it in tensors.items()}


def _features(networks: Networks, inputs: Sequence[Input], fields: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """For each of the model's features: its column among Runner's, and its value divided by Runner's."""
    widths = {name: math.prod(shape) for name, shape in fields.items()}
    found = []
    for it in inputs:
        places, scale = it.places.ravel(), it.scale
        if tensors := networks.convolutions.get(it.key):
            if it.places.shape != fields[it.field] or (places != np.arange(len(places))).any():
                raise InputError(f"The image {it.key or it.space} has its channels on another axis for Runner's CNN.")
            widths[it.field] = len(tensors["linear.0.bias"])
            places, scale = np.arange(widths[it.field]), 1
        elif networks.convolutions and it.field != "vector":
            raise InputError(
                f"The model flattens the observation {it.key}, {it.space}, and Runner would give it a CNN."
            )
        found.append((it.field, places, scale))
    starts = dict(zip(widths, np.cumsum([0, *widths.values()]), strict=False))
    columns = np.concatenate([starts[field] + places for field, places, _ in found])
    scales = np.concatenate([np.full(len(places), float(scale)) for _, places, scale in found])
    return torch.tensor(columns), torch.tensor(scales)


def _take(tensors: Tensors, prefix: str) -> Tensors:
    return {key.removeprefix(prefix): tensors.pop(key) for key in list(tensors) if key.startswith(prefix)}


def _layers(tensors: Tensors, *prefixes: str) -> list[Layer]:
    """Takes out the linear layers under each prefix. In a `Sequential`, activations have the odd places."""
    layers = []
    for prefix in prefixes:
        names = [prefix, *(f"{prefix}{index}." for index in range(0, len(tensors), 2))]
        layers += [(tensors.pop(f"{it}weight"), tensors.pop(f"{it}bias")) for it in names if f"{it}weight" in tensors]
    return layers
