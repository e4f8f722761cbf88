"""Parts for tests of distributed runs, as a user would write them for one process."""

import pickle
from pathlib import Path

import numpy as np
import torch
from torch import nn

import runner
from runner.toolkit import Rollout, standardise
from runner_plugins.algorithms.ppo import PPO
from runner_plugins.algorithms.trpo import TRPO


def weights(updater):
    tensors = (*updater.agent.state_dict().values(), *getattr(updater, "critic", nn.Module()).parameters())
    return np.concatenate([it.numpy(force=True).ravel() for it in tensors])


def noted(rank, folder):
    return [pickle.loads(it.read_bytes()) for it in sorted(Path(folder).rglob(f"noted-{rank}-*"))]


class Noting:
    """Writes down what each update was given and what came of it, in a file for each rank and update."""

    count = 0

    def update(self):
        steps = pickle.dumps(self.steps)
        metrics = super().update()
        gradient = getattr(self.optimiser, "gradient", None)
        if gradient is None:
            gradient = torch.cat([it.grad.reshape(-1) for it in self.agent.parameters()])
        facts = {"steps": steps, "weights": weights(self), "gradient": gradient.numpy().copy()}
        self.count += 1
        (self.context.folder / f"noted-{self.context.rank}-{self.count:03}").write_bytes(pickle.dumps(facts))
        return metrics


class PlainTorch(runner.Updater[runner.StochasticPolicy]):
    """Makes its own optimiser, and clips before its step."""

    def __init__(self, settings, agent, context):
        super().__init__(settings, agent, context)
        self.optimiser = torch.optim.SGD(agent.parameters(), lr=1.0)

    def steps_wanted(self, slots):
        return 8 * slots

    def loss(self):
        batch = Rollout(self.steps)
        log_prob = self.agent.distribution(self.agent.features(batch), batch.mask).log_prob(batch.action)
        return (log_prob * self.context.tensor(standardise(batch.observation[:, 0] + batch.reward))).mean()

    def update(self):
        self.optimiser.zero_grad()
        self.loss().backward()
        nn.utils.clip_grad_norm_(self.agent.parameters(), 1e-4)
        self.optimiser.step()
        return {}


class SetsGradients(PlainTorch):
    def update(self):
        parameters = list(self.agent.parameters())
        for parameter, gradient in zip(parameters, torch.autograd.grad(self.loss(), parameters), strict=True):
            parameter.grad = gradient
        self.optimiser.step()
        return {}


class NotedPPO(Noting, PPO):
    pass


class NotedTRPO(Noting, TRPO):
    pass


class NotedPlainTorch(Noting, PlainTorch):
    pass


class NotedSetsGradients(Noting, SetsGradients):
    pass


class Drifts(PlainTorch):
    def update(self):
        with torch.no_grad():
            next(self.agent.parameters()).add_(float(self.steps.observation.mean()))
        return {}


class StopsEarly(PlainTorch):
    """Stands for one that counts its steps from its own rows."""

    def update(self):
        for _ in range(1 + self.context.rank):
            super().update()
        return {}


class ByEpisodes(PlainTorch):
    """Updates once it has seen three episodes end."""

    def __init__(self, settings, agent, context):
        super().__init__(settings, agent, context)
        self.ended = 0

    def observe(self, steps):
        super().observe(steps)
        self.ended += int((steps.terminated | steps.truncated).sum())

    def ready(self):
        return self.ended >= 3

    def update(self):
        self.ended = 0
        return super().update()


class Normed(nn.Sequential):
    def __init__(self):
        super().__init__(nn.LazyLinear(8), nn.BatchNorm1d(8), nn.Dropout(0.1))


class Breaks(PlainTorch):
    def update(self):
        if self.context.rank:
            raise OSError("the simulator is gone")
        return super().update()


class Joined(runner.Trainer):
    """In one process, hands over what two ranks were given, side by side."""

    def __init__(self, settings, stage, context):
        super().__init__(settings, stage, context)
        stage.collector(stage.open_env())

    def advance(self):
        pair = [pickle.loads(noted(rank, "ranks")[self.stage.advances]["steps"]) for rank in (0, 1)]
        rows = {name: np.concatenate([it.rows()[name] for it in pair]) for name in pair[0].rows()}
        steps = runner.Steps.from_rows(rows, np.concatenate([it.lengths for it in pair]))
        (name,) = self.stage.behaviours
        self.stage.count(runner.Tally(len(steps), {name: len(steps)}))
        self.stage.learn(name, steps)


@runner.hookimpl
def runner_register(registry):
    registry.add("trainer", "joined", Joined)
    for cls in (NotedPPO, NotedTRPO, NotedPlainTorch, NotedSetsGradients, Drifts, StopsEarly, ByEpisodes, Breaks):
        registry.add("updater", cls.__name__.lower(), cls)
