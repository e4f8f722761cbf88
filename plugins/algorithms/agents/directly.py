"""Acting with an agent's head alone, which for a few rows takes half the time."""

from typing import Any

from runner import provisional
from runner.toolkit import MLP
from runner_plugins.networks.fields import Auto
from runner_plugins.networks.vectors import Identity

#: The methods that acting directly passes over.
_PASSED_OVER = frozenset({"prepare", "rescale", "explore", "distribution", "values"})


def acts_directly(agent: Any, cls: Any) -> bool:
    """Whether it is a plain `cls` whose head takes observations as they are. A plugin may change that at any time."""
    encoder, is_plain = agent.encoder, type(agent) is cls
    return (
        is_plain
        and type(encoder) in (Identity, Auto)
        and isinstance(agent.head, MLP)
        and not (agent.normaliser or agent.noise_size or agent.spaces.observation.images)
        and provisional.is_unhooked(encoder)
        and vars(agent).keys().isdisjoint(_PASSED_OVER)
    )
