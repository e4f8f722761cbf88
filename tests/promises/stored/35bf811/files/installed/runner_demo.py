"""agent=demo: an actor-critic to start from."""

from dataclasses import dataclass

import runner
from runner import Schedule, setting
from runner.toolkit import Adam, Rollout, ValueCritic, mean_entropy, policy_gradient, squared_error, standardise


class DemoUpdater(runner.Updater):
    """One policy-gradient step on each rollout, and several steps for the critic."""

    # Each field needs its type, and is a key, such as updater.horizon=64. updater.gamma is inherited.
    # If you change the class's base, as to runner.ReplayUpdater, change this one with it.
    @dataclass
    class Settings(runner.Updater.Settings):
        lr: Schedule = setting("linear:3e-3:0", "The learning rate.", low=0)
        horizon: int = setting(32, "Steps from each copy of the env in a rollout.", low=1)
        gae_lambda: float = setting(0.95, "λ of the advantage estimate.", low=0, high=1)
        entropy: float = setting(0.01, "The weight of the entropy bonus.", low=0)
        critic_steps: int = setting(10, "The critic's gradient steps on each rollout.", low=1)

    # What the agent must offer. A pairing that cannot work is refused before training.
    needs = "distributions"

    def __init__(self, settings, agent, context):
        super().__init__(settings, agent, context)
        # Every attribute of self is checkpointed. For random numbers, use self.rng.
        self.critic = ValueCritic(agent)
        self.policy_optimiser = Adam(agent, self.aux, max_norm=0.5)
        self.critic_optimiser = Adam(self.critic)

    def update(self):
        """Learn from self.steps, and return metrics."""
        settings, agent = self.settings, self.agent
        lr = settings.lr(self.progress)
        rollout = Rollout(self.steps)
        rollout.add_advantages(self.reward(rollout), self.critic.of, settings.gamma, settings.gae_lambda)

        features = agent.features(rollout)
        policy = agent.distribution(features, rollout.mask)
        policy_loss = policy_gradient(policy, rollout.action, standardise(rollout.advantage))
        entropy = mean_entropy(policy)
        self.policy_optimiser.minimise(policy_loss - settings.entropy * entropy + self.aux(rollout, features), lr)

        for _ in range(settings.critic_steps):
            value_loss = squared_error(self.critic(features.detach()), rollout.target)
            self.critic_optimiser.minimise(value_loss, lr)
        return {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}

    def estimate_values(self, batch):
        """Optional. `runner check` compares these with known values."""
        return self.critic.of(batch)


@runner.hookimpl
def runner_register(registry):
    registry.add("updater", "demo", DemoUpdater)
    # The arguments read like an experiment file: agent="action_values" needs exploration="epsilon_greedy" too.
    registry.pair("demo", agent="stochastic", updater="demo")
