"""Trust region policy optimisation (Schulman et al. 2015)."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import runner
from runner import RunError, Schedule, setting
from runner.toolkit import Batch, Loss, Rollout, all_mean, eval_mode, plain_torch, squared_error, standardise


class TRPO(runner.Updater[runner.StochasticPolicy]):
    """One natural-gradient step on each rollout, as long as a limit on the KL divergence allows.

    Only that step changes the agent, so the limit holds for its encoder too. Auxiliary losses join its gradient, and
    their heads are trained with the critic.
    """

    @dataclass
    class Settings(runner.CriticSettings, runner.Updater.Settings):
        lr: Schedule = setting(1e-3, "The critic's learning rate.", low=0)
        horizon: int = setting(256, "Steps from each copy in a rollout.", low=1)
        max_kl: Schedule = setting(0.01, "The limit on the mean KL divergence from the old policy.", low=0)
        gae_lambda: float = setting(0.95, "λ of the advantage estimate.", low=0, high=1)
        entropy: Schedule = setting(0.0, "The weight of the entropy bonus.", low=0)
        cg_steps: int = setting(15, "Iterations of conjugate gradient.", low=1)
        damping: float = setting(0.1, "Added to the diagonal of the Fisher matrix.", low=0)
        backtracks: int = setting(10, "Step lengths that the line search tries.", low=1)
        shrink: float = setting(0.8, "The ratio of each length to the one before.", low=0, high=1)
        epochs: int = setting(10, "The critic's passes over each rollout.", low=1)
        batch_size: int = setting(128, "Rows in one of the critic's gradient steps.", low=1)

    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        for aux in config.parts("aux"):
            if what := aux.cls.trains_encoder(aux):
                raise runner.InputError(
                    f"updater=trpo lets only its trust-region step change the encoder, and {what} would train it.\n"
                    "Use updater=ppo or a2c, or only demons that have trains_encoder: false"
                )

    def __init__(self, settings: Settings, agent: runner.StochasticPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.critic = self.make_value_critic()
        self.optimiser = self.make_optimiser(self.critic, self.aux, eps=1e-5)

    def estimate_values(self, batch: Batch) -> Any:
        return self.critic.of(batch)

    def update(self) -> dict[str, Any]:
        settings, lr = self.settings, self.settings.lr(self.progress)
        rollout = Rollout(self.steps)
        rollout.add_advantages(self.reward(rollout), self.critic.of, settings.gamma, settings.gae_lambda)
        # The limit must hold for the policy that acts, so dropout is off and BatchNorm's statistics stand still.
        with eval_mode():
            metrics = self.improve_policy(rollout)

        rollout.add(features=rollout.predict(self.agent.features))
        for _ in range(settings.epochs):
            for batch in rollout.minibatches(settings.batch_size, self.rng):
                features = self.context.tensor(batch.features)
                value_loss = squared_error(self.critic.given(features, batch), batch.target)
                self.optimiser.minimise(value_loss + self.aux(batch, features), lr)
        return metrics | {"value_loss": value_loss, "value": rollout.value.mean(), "lr": lr}

    def improve_policy(self, batch: Rollout) -> dict[str, Any]:
        settings, agent = self.settings, self.agent
        max_kl, entropy_weight = settings.max_kl(self.progress), settings.entropy(self.progress)
        weights = [parameter for parameter in agent.parameters() if parameter.requires_grad]
        advantage, old_log_prob = map(self.context.tensor, (standardise(batch.advantage), batch.log_prob))
        with torch.no_grad():
            old = copy.deepcopy(agent.distribution(agent.features(batch), batch.mask))

        def measure(features: Tensor) -> tuple[Tensor, Tensor]:
            """The surrogate loss (eq. 14), and the divergence from the old policy."""
            policy = agent.distribution(features, batch.mask)
            gain = ((policy.log_prob(batch.action) - old_log_prob).exp() * advantage).mean()
            return -gain - entropy_weight * policy.entropy().mean(), old.kl(policy).mean()

        loss = measure(agent.features(batch))[0]
        gradient, loss = _gradient(loss, weights), all_mean(loss)
        if self.aux.parts:
            # The step has a fixed length, so a larger gradient would take all of it from the policy.
            auxiliary = _gradient(self.aux(batch, agent.features(batch)), weights)
            gradient += auxiliary * (gradient.norm() / (auxiliary.norm() + 1e-12)).clamp(max=1)
        with plain_torch():
            divergence = measure(agent.features(batch))[1]
            slope = _flat(torch.autograd.grad(divergence, weights, create_graph=True, materialize_grads=True))

        def fisher_times(vector: Tensor) -> Tensor:
            product = torch.autograd.grad(slope, weights, vector, retain_graph=True, materialize_grads=True)
            return all_mean(_flat(product)) + settings.damping * vector

        direction = conjugate_gradient(fisher_times, -gradient, settings.cg_steps)
        step = direction * (2 * max_kl / (direction @ fisher_times(direction)).clamp(min=1e-20)).sqrt()
        metrics = {"policy_loss": loss.detach(), "entropy": old.entropy().detach().mean()}
        with torch.no_grad():
            start = _flat(weights)
            for attempt in range(settings.backtracks):
                _assign(weights, start + settings.shrink**attempt * step)
                new_loss, kl = map(all_mean, measure(agent.features(batch)))
                if kl <= max_kl and new_loss < loss:
                    return metrics | {"kl": kl, "accepted": 1}
            _assign(weights, start)
        return metrics | {"kl": 0, "accepted": 0}


def conjugate_gradient(times: Callable[[Tensor], Tensor], target: Tensor, steps: int) -> Tensor:
    """The x for which `times(x)`, a positive definite product, is near `target` (Hestenes and Stiefel 1952)."""
    solution, residual, direction = torch.zeros_like(target), target, target
    error = first_error = residual @ residual
    for _ in range(steps):
        product = times(direction)
        curvature = direction @ product
        if error <= 1e-10 * first_error or curvature <= 0:
            break
        solution, residual = solution + error / curvature * direction, residual - error / curvature * product
        last_error, error = error, residual @ residual
        direction = residual + error / last_error * direction
    return solution


def _gradient(loss: Tensor, weights: list[Tensor]) -> Tensor:
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    Loss.of(loss).backward(weights)
    gradient = _flat([weight.grad for weight in weights])
    if not gradient.isfinite().all():
        raise RunError("The policy's gradient is not finite.\nScale the env's rewards and observations.")
    return gradient


def _flat(tensors: Any) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _assign(weights: list[Tensor], flat: Tensor) -> None:
    for weight, values in zip(weights, flat.split([weight.numel() for weight in weights]), strict=True):
        weight.copy_(values.view(weight.shape))
