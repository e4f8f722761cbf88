"""Deep deterministic policy gradient (Lillicrap et al. 2016)."""

from dataclasses import dataclass
from typing import Any

import torch

import runner
from runner import Schedule, setting
from runner.toolkit import Batch, Sample, squared_error, td_target

from .actor_critic import for_policy, optimisers


class DDPG(runner.ReplayUpdater[runner.DeterministicPolicy]):
    """A critic learns the value of actions, and the policy climbs its gradient."""

    @dataclass
    class Settings(runner.CriticSettings, runner.ReplayUpdater.Settings):
        lr: Schedule = setting(1e-3)

    takes_tensors = recurrent = True

    def __init__(self, settings: Settings, agent: runner.DeterministicPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.critic = self.make_action_critics(1)
        self.critic_optimiser, self.policy_optimiser = optimisers(self, self.critic)
        self.lagging_agent, self.lagging_critic = self.target(agent), self.target(self.critic)

    def estimate_values(self, batch: Batch) -> Any:
        return self.critic.lowest(self.agent.features(batch), batch.action, batch)

    def learn(self, sample: Sample, lr: float) -> dict[str, Any]:
        agent, lagging, batch = self.agent, self.lagging_agent.net, sample.batch
        with torch.no_grad():
            following = lagging.features(sample.end, following=True)
            next_value = self.lagging_critic.net.lowest(
                following, lagging.greedy(following), sample.end, following=True
            )
        target = td_target(sample.reward, sample.discount, next_value)

        features = agent.features(batch)
        values = self.critic(features, batch.action, batch=batch)
        value_loss = squared_error(values[0], target, weight=sample.weight)
        self.critic_optimiser.minimise(value_loss + self.aux(batch, features), lr)
        self.reprioritise(sample, values[0], target)

        features = for_policy(features, self.critic)
        policy_loss = -self.critic(features, agent.greedy(features), batch=batch)[0].mean()
        self.policy_optimiser.minimise(policy_loss, lr)
        return {"value_loss": value_loss, "policy_loss": policy_loss, "value": target}
