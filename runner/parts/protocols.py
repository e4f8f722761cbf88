"""What updaters need of agents. Both mypy and the check before training read `Updater[StochasticPolicy]`."""

import inspect
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
from torch import Tensor

from runner.core.spaces import Spaces
from runner.toolkit import Batch, Distribution


class AgentProtocol(Protocol):
    """What every `Agent` has. The protocols that updaters name extend it."""

    settings: Any
    spaces: Spaces
    device: str
    progress: float
    encoder: Any
    memory_size: int
    training: bool

    def features(self, batch: Batch, following: bool = False) -> Tensor: ...

    def parameters(self) -> Iterator[Tensor]: ...

    def warm_up(self, wanted: bool) -> None: ...


class StochasticPolicy(AgentProtocol, Protocol):
    """A policy that is a distribution over actions."""

    def distribution(self, features: Tensor, mask: Any = None) -> Distribution: ...


class QFunction(AgentProtocol, Protocol):
    """A value for each discrete action, `[batch, action]`."""

    def values(self, features: Tensor) -> Tensor: ...


class DeterministicPolicy(AgentProtocol, Protocol):
    """One continuous action, with gradients. Every agent has `greedy`, so `explores` is what sets this one apart."""

    explores: ClassVar[Literal["actions"]] = "actions"

    def greedy(self, features: Tensor, mask: Tensor | None = None) -> Tensor: ...


class ReparameterisedPolicy(AgentProtocol, Protocol):
    """Sampled actions and their log-probabilities, both with gradients."""

    def sample(self, features: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]: ...


#: Each protocol in words: in errors, and as the value of `Updater.needs` and `Agent.offers`.
NAMES: dict[type, str] = {
    StochasticPolicy: "distributions",
    QFunction: "action values",
    DeterministicPolicy: "actions",
    ReparameterisedPolicy: "differentiable samples",
}


def missing_members(agent: type, wanted: type) -> list[str]:
    """What a class of agent lacks of a protocol. As for mypy, a class that is no protocol must be inherited from."""
    if Protocol not in wanted.__bases__:
        return [] if issubclass(agent, wanted) else [f"the base class {wanted.__name__}"]
    own = _members(agent)
    return [
        f"{name} = {value!r}" if isinstance(value, str) else name
        for name, value in _members(wanted).items()
        if name not in _COMMON and (name not in own or (isinstance(value, str) and own[name] != value))
    ]


def _members(cls: type) -> dict[str, Any]:
    """Its public attributes. One that is only annotated has the value None."""
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        found |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
    return {name: value for name, value in found.items() if not name.startswith("_")}


_COMMON = _members(AgentProtocol)
