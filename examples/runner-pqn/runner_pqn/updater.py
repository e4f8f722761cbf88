"""The parallelised Q-network (Gallici et al. 2024)."""

from dataclasses import dataclass

import torch

import runner
from runner import Schedule, setting
from runner.toolkit import Rollout


class PQN(runner.Updater[runner.QFunction]):
    """Regresses action values on the λ-returns of each fresh rollout."""

    @dataclass
    class Settings(runner.Updater.Settings):
        lr: Schedule = setting("linear:2e-3:0")
        horizon: int = setting(32, "Steps from each copy in a rollout.", low=1)
        batch_size: int = setting(128, "Rows in a gradient step.", low=1)
        epochs: int = setting(4, "Passes over each rollout.", low=1)
        q_lambda: float = setting(0.65, "λ of the returns.", low=0, high=1)
        max_grad_norm: float = setting(10, "The gradient's norm is cut to this.", low=0)

    def __init__(self, settings, agent, context):
        super().__init__(settings, agent, context)
        self.optimiser = torch.optim.RAdam([*agent.parameters(), *self.aux.parameters()])

    def update(self):
        settings, agent, tensor = self.settings, self.agent, self.context.tensor
        (group,) = self.optimiser.param_groups
        group["lr"] = settings.lr(self.progress)
        rollout = Rollout(self.steps)
        # With V = max Q, the value plus the generalised advantage is the return of Peng's Q(λ).
        rollout.add_advantages(self.reward(rollout), self.estimate_values, settings.gamma, settings.q_lambda)

        for _ in range(settings.epochs):
            for batch in rollout.minibatches(settings.batch_size, self.rng):
                features = agent.features(batch)
                taken = agent.values(features).gather(1, tensor(batch.action)[:, None])[:, 0]
                loss = (taken - tensor(batch.target)).square().mean()
                self.optimiser.zero_grad()
                (loss + self.aux(batch, features)).backward(group["params"])
                torch.nn.utils.clip_grad_norm_(group["params"], settings.max_grad_norm)
                self.optimiser.step()
        return {"value_loss": loss.detach(), "value": rollout.value.mean()}

    def estimate_values(self, batch, following=False):
        values = self.agent.values(self.agent.features(batch, following))
        mask = batch.next_mask if following else batch.mask
        return (values if mask is None else torch.where(self.context.tensor(mask), values, values.min())).amax(1)
