"""Agents whose continuous actions pass through tanh, so that a critic's gradient can reach them."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

import runner
from runner import setting
from runner.toolkit import Categorical, alike, squashed_gaussian, tensor

from ..explorations.choices import any_allowed
from ..explorations.sde import NoiseLayer, StateDependent

#: For a policy that is taken over from an agent without a spread.
_FIRST_LOG_STD = -2.0


@dataclass
class Settings(runner.NetworkSettings):
    hidden: list[int] = setting([256, 256])


class Deterministic(runner.Agent):
    """One action for each observation."""

    Settings = Settings
    explores: ClassVar[Literal["actions"]] = "actions"
    actions = ("continuous",)
    takes_tensors = True

    def __init__(self, settings: Any, context: runner.Context) -> None:
        super().__init__(settings, context)
        self.head = self.make_head(context, _bounded_size(context))

    def take_over(self, earlier: runner.Agent) -> dict[str, Tensor]:
        return _with_same_means(self, earlier)

    def greedy(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.head(features).tanh()

    def explore(self, features: Tensor, mask: np.ndarray | None, noise: Any, rng: np.random.Generator) -> runner.Choice:
        if self.warming_up:
            return _uniform(self, len(features), rng)
        return self.exploration(alike(self.greedy(features), rng), mask, noise, self.progress, rng)


class Squashed(runner.Agent):
    """A Gaussian whose mean and spread both depend on the observation. For each discrete choice, a softmax."""

    Settings = Settings
    # A sample of a discrete action has no gradient.
    actions_by_protocol: ClassVar[dict[Any, tuple[str, ...]]] = {runner.ReparameterisedPolicy: ("continuous",)}
    takes_tensors = takes_sde = True

    def __init__(self, settings: Any, context: runner.Context) -> None:
        super().__init__(settings, context)
        self.size, options = _bounded_size(context), sum(self.spaces.action.choices)
        self.sde: NoiseLayer | None = None
        #: Whether it has several choices, or choices beside continuous actions.
        self.branched = bool(options) and self.spaces.action.kind != "discrete"
        if isinstance(self.exploration, StateDependent):
            if self.spaces.action.kind == "mixed":
                raise runner.InputError("With mixed actions this agent cannot take exploration=sde. Leave it out.")
            self.head = self.make_head(context, options or self.size)
            self.sde = NoiseLayer(self, log_std=-3.0, clip_mean=self.exploration.settings.clip_mean)
            self.noise_size = self.sde.noise_size
        else:
            self.head = self.make_head(context, options + 2 * self.size)

    def take_over(self, earlier: runner.Agent) -> dict[str, Tensor]:
        return _with_same_means(self, earlier)

    def sample(self, features: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities, both with gradients."""
        noise = rng.standard_normal((len(features), self.size), np.float32)
        if self.sde is None:
            return squashed_gaussian(self.head(features), tensor(noise, self.device))
        # As if each row had a noise matrix of its own. One for the whole batch has the same mean, and more variance.
        hidden, mean = self.sde.split(self.head, features)
        return squashed_gaussian(self.sde(mean, hidden), tensor(noise, self.device))

    def log_probs(self, features: Tensor, mask: Any = None) -> Tensor:
        """Those of a discrete action's options, `[batch, option]`. They are finite for forbidden ones too."""
        return Categorical(self.head(features), mask).log_probs()

    def branches(self, features: Tensor, mask: Any = None) -> tuple[list[Categorical], Tensor]:
        """A distribution for each choice, and the means and then the log spreads of any continuous actions."""
        sizes = self.spaces.action.choices
        *logits, gaussian = self.head(features).split([*sizes, 2 * self.size], 1)
        edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        masks = [None if mask is None else mask[:, start:end] for start, end in edges]
        return list(map(Categorical, logits, masks)), gaussian

    def draw(self, gaussian: Tensor, rng: np.random.Generator) -> tuple[Tensor, Any]:
        """The same as `sample`, from those. There may be no continuous actions."""
        if not self.size:
            return gaussian, 0
        noise = rng.standard_normal((len(gaussian), self.size), np.float32)
        return squashed_gaussian(gaussian.contiguous(), tensor(noise, self.device))

    def greedy(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.branched:
            choices, gaussian = self.branches(features, mask)
            best = torch.stack([it.mode() for it in choices], 1)
            return torch.cat([best.float(), gaussian[:, : self.size].tanh()], 1) if self.size else best
        if not self.size:
            return Categorical(self.head(features), mask).mode()
        mean = self.head(features)[:, : self.size]
        return (mean if self.sde is None else self.sde.cut(mean)).tanh()

    def explore(self, features: Tensor, mask: np.ndarray | None, noise: Any, rng: np.random.Generator) -> runner.Choice:
        if self.branched:
            return self._choose_each(features, mask, rng)
        if not self.size:
            return self._choose(features, mask, rng)
        if self.warming_up and (self.sde is None or not self.exploration.settings.in_warmup):
            return _uniform(self, len(features), rng)
        if self.sde is None:
            return alike(self.sample(features, rng)[0], rng), {}
        hidden, mean = self.sde.split(self.head, features)
        return alike((self.sde.cut(mean) + self.sde.noise(hidden, noise, rng)).tanh(), rng), {}

    def _choose_each(self, features: Tensor, mask: np.ndarray | None, rng: np.random.Generator) -> runner.Choice:
        choices, gaussian = self.branches(features, mask)
        if self.warming_up:
            shapes = ((len(features), size) for size in self.spaces.action.choices)
            picks = [any_allowed(shape, it.mask, rng)[0] for shape, it in zip(shapes, choices, strict=True)]
            reals: Any = _uniform(self, len(features), rng)[0]
        else:
            picks, reals = [it.sample(rng)[0] for it in choices], self.draw(gaussian, rng)[0]
        chosen = torch.stack([tensor(it, self.device) for it in picks], 1)
        return alike(torch.cat([chosen.float(), tensor(reals, self.device)], 1) if self.size else chosen, rng), {}

    def _choose(self, features: Tensor, mask: np.ndarray | None, rng: np.random.Generator) -> runner.Choice:
        if self.warming_up:
            return any_allowed((len(features), *self.spaces.action.choices), mask, rng)
        action, log_prob = Categorical(self.head(features), mask).sample(rng)
        return action, {"log_prob": log_prob}


def _bounded_size(context: runner.Context) -> int:
    action = context.spaces.action
    if not action.bounded:
        raise runner.InputError(
            f"agent={context.config.part('agent').name} needs bounds on every action, and this env has {action.space}."
            "\nGive the action space bounds, or use agent=ppo."
        )
    return action.continuous


def _with_same_means(agent: runner.Agent, earlier: runner.Agent) -> dict[str, Tensor]:
    """The last layer gives the means, and then perhaps the log spreads. Those are dropped, or begin as constants."""
    tensors, own, size = earlier.state_dict(), agent.state_dict(), agent.spaces.action.continuous
    if size and not getattr(earlier.settings, "tanh_mean", True):
        raise runner.InputError(
            "Its actions pass through tanh, and those of the stage before do not. Give that stage agent.tanh_mean=true"
        )
    log_std = tensors.get("log_std", torch.full((size,), _FIRST_LOG_STD, device=agent.device))
    for key in (it for it in own.keys() & tensors.keys() if it.startswith("head.")):
        if (given := tensors[key]).ndim and {len(given), len(own[key])} == {size, 2 * size}:
            spreads = log_std if given.ndim == 1 else torch.zeros_like(given)
            tensors[key] = torch.cat([given, spreads])[: len(own[key])]
    return tensors


def _uniform(agent: runner.Agent, rows: int, rng: np.random.Generator) -> runner.Choice:
    draws = 2 * rng.random((rows, agent.spaces.action.continuous)) - 1
    return draws.astype(np.float32) if isinstance(draws, np.ndarray) else draws, {}
