"""The settings of an updater's critic, and what they ask for."""

import functools
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from runner.core.constructors import Constructor, constructor_in
from runner.core.settings import setting
from runner.core.views import View
from runner.parts.agent import Agent, NetworkSettings
from runner.parts.base import Context
from runner.parts.config import Selection
from runner.parts.constructing import resolve
from runner.parts.networks import make_head
from runner.toolkit import Batch


@dataclass
class CriticSettings:
    """A base for the `Settings` of an updater that calls `make_value_critic` or `make_action_critics`."""

    critic_hidden: list[int] | None = setting(None, "The critic's hidden layers; the agent's if null.", low=1)
    critic: Constructor | None = setting(None, "A torch module's class, in place of those layers.")
    critic_observes: list[str] | None = setting(None, "The keys of a Dict that it sees; the agent's features if null.")


class CriticEncoder(nn.Module):
    """Features of the keys that only a critic sees. They are scaled as the agent's are, and encoded as by `auto`."""

    def __init__(self, agent: Agent, keys: list[str], context: Context) -> None:
        super().__init__()
        view = View(agent.spaces, keys, "updater.critic_observes")
        self.spaces = view.spaces
        auto = Selection("encoder", "auto", "auto", {}, context.config.registry)
        self.encoder = context.child("critic", spaces=view.spaces).build(auto)
        self.size = self.encoder.size
        # A function, so that a target's copy of this module shares the agent and its normaliser.
        self._prepare = lambda observation: agent.prepare_view(observation, view)

    def forward(self, batch: Batch, following: bool = False) -> Tensor:
        return self.encoder(self._prepare(batch.next_observation if following else batch.observation))


def critic_options(
    settings: CriticSettings, agent: Any, context: Context, actions: int = 0, outputs: int = 1
) -> dict[str, Any]:
    """The keywords of a toolkit critic with that many `outputs`. `actions` counts the continuous ones that it takes."""
    own = None if settings.critic_observes is None else CriticEncoder(agent, settings.critic_observes, context)
    layer_norm = isinstance(agent.settings, NetworkSettings) and agent.settings.layer_norm
    options: dict[str, Any] = {"hidden": settings.critic_hidden, "encoder": own, "layer_norm": layer_norm}
    if (named := constructor_in(settings, "critic")) is not None:
        context.config.refuse_unused("updater.critic_hidden", because="updater.critic replaces those layers")
        function = resolve(named, "updater.critic", context.config.registry)
        spaces, encoder = (agent.seen_spaces, agent.encoder) if own is None else (own.spaces, own.encoder)
        head = (function, "updater.critic", named, spaces, encoder)
        options["network"] = functools.partial(make_head, *head, outputs=outputs, actions=actions)
    return options
