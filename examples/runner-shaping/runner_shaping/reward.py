"""The part that builds a potential, and emits the package's hook."""

import runner
from runner.toolkit import Rollout


class Shaping(runner.RewardSignal):
    """γ Φ(s′) − Φ(s), which leaves the best policy as it was (Ng et al. 1999)."""

    uses = ("potential",)

    def __init__(self, settings, agent, context):
        super().__init__(settings, agent, context)
        self.potential = context.build(context.config.part("potential"))

    def __call__(self, batch):
        gamma = self.context.config.part("updater").settings.gamma
        following = self.potential(batch.next_observation) * ~batch.terminated
        return gamma * following - self.potential(batch.observation)

    def observe(self, steps):
        self.context.emit("on_shaping", mean_bonus=float(self(Rollout(steps)).mean()))
