"""What DDPG, SAC and their kin share: the critics' loss trains the features, and the policy's the rest of the agent.

Critics that see keys of their own give the features no gradient. The policy's loss then trains the whole agent.
"""

import functools
from typing import Any

import torch
from torch import Tensor

import runner
from runner.toolkit import Optimiser


def optimisers(
    updater: runner.Updater[Any], critics: Any, *with_policy: Tensor, **adam: Any
) -> tuple[Optimiser, Optimiser]:
    """The critics' optimiser and the policy's. Between them they have every parameter of the agent."""
    agent, make = updater.agent, functools.partial(updater.make_optimiser, **adam)
    if critics.own_encoder is not None:
        if updater.aux.parts and any(it.requires_grad for it in agent.encoder.parameters()):
            raise runner.InputError(
                "With updater.critic_observes only the policy's loss trains the encoder, so aux cannot. Leave one out."
            )
        return make(critics, updater.aux), make(agent, *with_policy)
    encoder = list(agent.encoder.parameters())
    head = list(agent.head.parameters()) if hasattr(getattr(agent, "head", None), "parameters") else []
    known = set(map(id, encoder + head))
    others = [it for it in agent.parameters() if it.requires_grad and id(it) not in known]
    behind_features = _behind_features(agent, others)
    # A checkpoint holds the moments in this order.
    return (
        make(encoder, critics, updater.aux, [it for it in others if id(it) in behind_features]),
        make(head, *with_policy, [it for it in others if id(it) not in behind_features]),
    )


def for_policy(features: Tensor, critics: Any) -> Tensor:
    return features.detach() if critics.own_encoder is None else features


def _behind_features(agent: Any, parameters: list[Tensor]) -> set[int]:
    if not parameters or not (total := agent.features(agent.sample_batch()).sum()).requires_grad:
        return set()
    gradients = torch.autograd.grad(total, parameters, allow_unused=True)
    return {id(it) for it, gradient in zip(parameters, gradients, strict=True) if gradient is not None}


def with_temperature_loss(updater: Any, policy_loss: Tensor, entropy: Tensor) -> Tensor:
    """For continuous actions. A learned temperature moves so that the entropy meets its target."""
    settings = updater.settings
    if not settings.learn_temperature:
        return policy_loss
    wanted = -updater.agent.spaces.action.continuous if settings.target_entropy is None else settings.target_entropy
    return policy_loss + (entropy.detach() - wanted) * updater.log_temperature
