"""Generalised state-dependent exploration, gSDE (Raffin, Kober and Stulp 2021).

The noise on an action is h(s) θ, where h(s) is the policy's last hidden layer and θ ~ N(0, σ²) is a matrix that is kept
for several steps. So the noise is smooth in time, and at any one step it is Gaussian with the variance h(s)² σ².
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

import runner
from runner import InputError, setting
from runner.toolkit import MLP, alike, state_dependent_gaussian, tensor

_NO_LAST_LAYER = (
    "exploration=sde makes its noise from what the last nn.Linear of agent.network is given, one vector for each row.\n"
    "End the network on such a layer, and define that layer last, or give exploration=own"
)


class StateDependent(runner.Exploration):
    """Smooth noise for continuous actions: a random linear function of the policy's last hidden layer (gSDE)."""

    @dataclass
    class Settings:
        every: int | None = setting(8, "Steps for which a copy keeps its noise matrix; an episode if null.", low=1)
        log_std: float | None = setting(
            None, "The log of the first spread of its entries; if null, −3 with tanh, else −2.", initial=True
        )
        clip_mean: float | None = setting(2.0, "With tanh, as in SAC: the mean before it is cut to ± this.", low=1e-6)
        in_warmup: bool = setting(False, "With replay: use it in the warm-up too, in place of random actions.")

    takes_tensors = True

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        config = context.config
        if config.learns and not getattr(config.part("agent").cls, "takes_sde", False):
            raise InputError(
                f"exploration=sde is a part of the policy's network, and agent={config.part('agent').name} has no "
                "place for it.\nUse an agent such as ppo or sac, or exploration=own"
            )


class NoiseLayer(nn.Module):
    """The learned σ of an agent whose `head` ends on the means of its continuous actions.

    In a user's own network, h(s) is what its last `nn.Linear` is given.
    """

    def __init__(self, agent: runner.Agent, log_std: float, clip_mean: float | None = None) -> None:
        super().__init__()
        settings, head, action = agent.exploration.settings, agent.head, agent.spaces.action
        if not (size := action.continuous):
            raise InputError(
                f"exploration=sde adds noise to continuous actions, and this env has {action.space}. Leave it out."
            )
        self.every, self.clip_mean = settings.every, clip_mean or math.inf
        width = _last_linear(head).in_features
        self.log_std = nn.Parameter(
            torch.full((width, size), log_std if settings.log_std is None else settings.log_std)
        )
        #: What a copy carries between steps: the steps that its matrix has left, and then θ / σ.
        self.noise_size: int = 1 + width * size
        self._halves: tuple[Any, ...] = (None,)

    def split(self, head: Any, features: Tensor) -> tuple[Tensor, Tensor]:
        """h(s), and `head(features)`."""
        if not isinstance(head, MLP):
            return _with_last_input(head, features)
        if self._halves[0] is not head:
            self._halves = (head, *head.halves())
        hidden = self._halves[1](features)
        return hidden, self._halves[2](hidden)

    def forward(self, mean: Tensor, hidden: Tensor) -> Tensor:
        """The Gaussian of one step: its means, then the logs of its spreads."""
        return state_dependent_gaussian(mean, hidden, self.log_std, self.clip_mean)

    def cut(self, mean: Tensor) -> Tensor:
        return mean.clamp(-self.clip_mean, self.clip_mean)

    def noise(self, hidden: Tensor, kept: Any, rng: Any) -> Tensor:
        """h(s) θ for each row. `kept` `[batch, noise_size]` is advanced in place, and is zero as an episode starts.

        It holds θ / σ, so that a matrix which outlives an update has the spread that the log-probabilities assume.
        """
        rows, shape = len(hidden), self.log_std.shape
        if kept is None:
            kept = alike(hidden.new_zeros(rows, self.noise_size), rng)
        due = kept[:, 0] == 0
        if isinstance(kept, Tensor):
            # Counting the rows that are due would wait for the device.
            kept[:, 1:] = torch.where(due[:, None], rng.standard_normal((rows, shape.numel())), kept[:, 1:])
        elif count := due.sum():
            kept[due, 1:] = rng.standard_normal((count, shape.numel()), "float32")
        kept[:, 0] = 1 if self.every is None else kept[:, 0] + due * self.every - 1
        matrices = tensor(kept[:, 1:], hidden.device).reshape(rows, *shape) * self.log_std.exp()
        return hidden[:, None].bmm(matrices)[:, 0]


def _last_linear(head: Any) -> nn.Linear:
    if not (layers := [it for it in head.modules() if isinstance(it, nn.Linear)]):
        raise InputError(_NO_LAST_LAYER)
    return layers[-1]


def _with_last_input(head: nn.Module, features: Tensor) -> tuple[Tensor, Tensor]:
    given: list[Tensor] = []
    with _last_linear(head).register_forward_pre_hook(lambda _, inputs: given.extend(inputs)):
        outputs = head(features)
    if not given or given[-1].dim() != 2:
        raise InputError(_NO_LAST_LAYER)
    return given[-1], outputs
