# esarsa.py
from dataclasses import dataclass

import torch

import runner
from runner import Interval, Schedule, setting
from runner.toolkit import Adam, best_value, huber, td_target


class ExpectedSarsa(runner.ReplayUpdater):
    """Moves each action's value towards the reward plus the next value under an ε-greedy policy."""

    @dataclass
    class Settings(runner.ReplayUpdater.Settings):
        lr: Schedule = setting(1e-3)
        batch_size: int = setting(64)
        update_every: Interval = setting(4)
        epsilon: float = setting(0.05, "ε of the policy whose values are learned.", low=0, high=1)

    needs = "action values"

    def __init__(self, settings, agent, context):
        super().__init__(settings, agent, context)
        self.lagging = self.target(agent)
        self.optimiser = Adam(agent, self.aux)

    def learn(self, sample, lr):
        batch, end, epsilon = sample.batch, sample.end, self.settings.epsilon
        with torch.no_grad():
            following = self.lagging.net.values(self.lagging.net.features(end, following=True))
        allowed = torch.ones_like(following) if end.next_mask is None else self.context.tensor(end.next_mask)
        average = (following * allowed).sum(1) / allowed.sum(1).clamp(min=1)
        expected = (1 - epsilon) * best_value(following, following, end.next_mask) + epsilon * average
        target = td_target(sample.reward, sample.discount, expected)

        features = self.agent.features(batch)
        values = self.agent.values(features)
        loss = huber(values, target, column=batch.action, weight=sample.weight)
        self.optimiser.minimise(loss + self.aux(batch, features), lr)
        self.reprioritise(sample, values, target, column=batch.action)
        return {"value_loss": loss}

    def estimate_values(self, batch):
        return self.agent.values(self.agent.features(batch)).amax(1)


@runner.hookimpl
def runner_register(registry):
    registry.add("updater", "esarsa", ExpectedSarsa)
    registry.pair("esarsa", agent="action_values", updater="esarsa", exploration="epsilon_greedy")
