"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018), and on discrete actions (Christodoulou 2019)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import runner
from runner import setting
from runner.toolkit import Batch, Sample, squared_error, td_target

from .actor_critic import for_policy, optimisers

#: With discrete actions, the default target's share of the largest entropy.
_ENTROPY_SHARE = 0.2


class SAC(runner.ReplayUpdater[runner.ReparameterisedPolicy]):
    """Maximises reward plus entropy, judged by the lower of two critics."""

    @dataclass
    class Settings(runner.CriticSettings, runner.ReplayUpdater.Settings):
        warmup: int = setting(100)
        temperature: float = setting(1.0, "The first weight of the entropy.", low=1e-12, initial=True)
        learn_temperature: bool = setting(True, "Move it so that the entropy meets its target.")
        target_entropy: float | None = setting(
            None, "That target. If null, minus the number of actions, or a fifth of the most that discrete ones have."
        )

    actions = ("discrete", "multi-discrete", "continuous", "mixed")
    takes_tensors = recurrent = True
    transient = ("options",)

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        super().check(settings, config)
        if not settings.learn_temperature:
            config.refuse_unused("updater.target_entropy", because="updater.learn_temperature is false")

    def __init__(self, settings: Settings, agent: runner.ReparameterisedPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        #: Those of a discrete action, or 0.
        self.options = sum(agent.spaces.action.choices)
        if self.options:
            self._check_discrete()
        self.critics = self.make_action_critics(2)
        self.log_temperature = torch.nn.Parameter(torch.tensor([math.log(settings.temperature)]))
        self.critic_optimiser, self.policy_optimiser = optimisers(self, self.critics, self.log_temperature)
        self.lagging_critics = self.target(self.critics)

    def estimate_values(self, batch: Batch) -> Any:
        return self.critics.lowest(self.agent.features(batch), batch.action, batch)

    def learn(self, sample: Sample, lr: float) -> dict[str, Any]:
        settings, agent, batch = self.settings, self.agent, sample.batch
        with torch.no_grad():
            temperature = self.log_temperature.exp()[0] if settings.learn_temperature else settings.temperature
            following = agent.features(sample.end, following=True)
            value, log_prob = self.expectations(self.lagging_critics.net, following, sample.end, following=True)
            target = td_target(sample.reward, sample.discount, value[:, 0] - temperature * log_prob)

        features = agent.features(batch)
        values = self.critics(features, batch.action, batch=batch)
        value_loss = sum(squared_error(value, target, weight=sample.weight) for value in values)
        self.critic_optimiser.minimise(0.5 * value_loss + self.aux(batch, features), lr)
        self.reprioritise(sample, values[0], target)

        value, log_prob = self.expectations(self.critics, for_policy(features, self.critics), batch)
        entropy = -log_prob.mean()
        loss = policy_loss = -value.mean() - temperature * entropy
        if settings.learn_temperature:
            loss = policy_loss + (entropy.detach() - self.target_entropy(batch)) * self.log_temperature
        self.policy_optimiser.minimise(loss, lr)
        metrics = {"value_loss": value_loss, "policy_loss": policy_loss, "value": target}
        return metrics | {"entropy": entropy, "temperature": temperature}

    def expectations(self, critics: Any, features: Tensor, batch: Batch, following: bool = False) -> tuple[Any, Any]:
        """Under the policy, the lower critic's value `[batch, 1]` and the log-probability `[batch]`.

        They are estimated from one sample of a continuous action, and summed over the options of a discrete one.
        """
        agent: Any = self.agent
        if not self.options:
            action, log_prob = agent.sample(features, self.rng)
            first, second = critics(features, action, batch=batch, following=following)
            return first.minimum(second), log_prob
        if agent.spaces.action.kind != "discrete":
            choices, gaussian = agent.branches(features, batch.next_mask if following else batch.mask)
            reals, log_prob = agent.draw(gaussian, self.rng)
            log_probs = torch.cat([it.log_probs() for it in choices], 1)
            each = critics(features, (None, reals), batch=batch, following=following)
            first, second = ((log_probs.exp() * it).sum(1, keepdim=True) / len(choices) for it in each)
            return first.minimum(second), (log_probs.exp() * log_probs).sum(1) + log_prob
        with torch.no_grad():
            first, second = critics(features, None, batch=batch, following=following)
        log_probs = agent.log_probs(features, batch.next_mask if following else batch.mask)
        probs = log_probs.exp()
        return (probs * first.minimum(second)).sum(1, keepdim=True), (probs * log_probs).sum(1)

    def target_entropy(self, batch: Batch) -> Any:
        given, action = self.settings.target_entropy, self.agent.spaces.action
        if action.continuous and given is not None:
            return given
        most = math.log(math.prod(action.choices))
        share = given / most if given else _ENTROPY_SHARE
        if batch.mask is None or not self.options:
            return share * most - action.continuous
        # A mask lowers the largest entropy. A target above that would raise the temperature without end.
        masks = self.context.tensor(batch.mask).split(action.choices, 1)
        return share * sum(it.sum(1).log().mean() for it in masks) - action.continuous

    def _check_discrete(self) -> None:
        action = self.agent.spaces.action
        if not hasattr(self.agent, method := "log_probs" if action.kind == "discrete" else "branches"):
            raise runner.InputError(
                f"With discrete actions, SAC needs {method}(features, mask), which {type(self.agent).__name__} lacks."
            )
        given, most = self.settings.target_entropy, math.log(math.prod(action.choices))
        if given is not None and not action.continuous and not 0 < given < most:
            raise runner.InputError(
                f"updater.target_entropy={given:g} cannot be reached: with {self.options} discrete actions, the "
                f"entropy lies between 0 and {most:.3g}. Give a number between those, or leave it out."
            )
