"""Generative adversarial imitation (Ho and Ermon 2016), with the absorbing state of Kostrikov et al. 2019."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

import runner
from runner import InputError, Schedule, setting
from runner.toolkit import Adam, Batch, all_gather
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.games import joined

from .learned import Returns, draw_reward
from .network import Ensemble

_COLUMNS = ("observation", "action", "terminated")
_DRAWINGS = 4
#: No log-odds count for more than this, so that no state is worse than an end that the demonstrations never come to.
_SUREST = 5.0


def end_log_odds(theirs: float, ours: float) -> float:
    """The best discriminator for the state after the end, from the share of each side's steps that terminate.

    If the demonstrations never terminate, it is the lowest even while the agent does not either. Even odds would
    then beat every step that the discriminator can still tell from theirs, and teach a good agent to fail again.
    """
    return min(max(math.log(theirs / ours), -_SUREST), _SUREST) if theirs else -_SUREST


class GAIL(runner.RewardSignal):
    """Rewards steps that a discriminator, trained alongside the agent, takes for those of the demonstrations.

    The reward is (1 − γ) times the log-odds of "demonstration". An episode that terminates stays for ever in a state
    with log-odds of its own, so the reward favours ending an episode only as far as the demonstrations do.
    """

    @dataclass
    class Settings(runner.RewardSignal.Settings):
        demos: str = setting("", "A folder from `runner record`, or a local Minari dataset.", identity=False)
        best: int | None = setting(None, "Use only this many games, from the top of the ranking.", low=1)
        hidden: list[int] = setting([64, 64], "The discriminator's hidden layers.", low=1, high=65_536)
        actions: bool = setting(True, "Let it see the action, and not only the observation.")
        lr: Schedule = setting(1e-3, "Its learning rate.", low=0)
        every: int = setting(64, "The agent's steps for each of its gradient steps.", low=1)
        batch_size: int = setting(128, "Rows from each side in a gradient step.", low=1)
        buffer_size: int = setting(4096, "The agent's latest steps that it is trained against.", low=1, high=10**7)
        smoothing: float = setting(0.01, "The weight of the squared log-odds in its loss.", low=0)
        noise: float = setting(
            0.2, "The spread of the noise on its inputs, where the games' run to ±1.", low=0, initial=True
        )

    source = "learned"
    transient = ("demos", "gamma")
    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if not settings.demos:
            raise InputError("reward.gail.demos must name the games to imitate. Make some with: runner record")

    @classmethod
    def input_files(cls, settings: Settings) -> Sequence[bytes]:
        demos = Demos(settings.demos)
        return [demos.digest(demos.best(settings.best))]

    def __init__(self, settings: Settings, agent: runner.Agent, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        demos = Demos(settings.demos)
        rows = joined(demos.rows(demos.best(settings.best), agent.spaces))
        self.demos = {name: rows[name] for name in _COLUMNS}
        # With tanh, all states far from the games look alike, and nothing leads the agent back to them.
        self.network = Ensemble(agent.spaces, settings.hidden, 1, settings.actions, "relu")
        self.network.calibrate(rows["observation"], rows["action"], unvaried=1)
        self.optimiser = Adam(self.network)
        self.own = {name: np.zeros((settings.buffer_size, *it.shape[1:]), it.dtype) for name, it in self.demos.items()}
        self.seen = self.drawn = 0
        self.returns = Returns()
        # Undiscounted, the state after the end would outweigh everything.
        self.gamma = min(context.config.part("updater").settings.gamma, 0.999)
        self.end_log_odds, self.noise = 0.0, settings.noise

    def __call__(self, batch: Batch) -> np.ndarray:
        return self.step_reward(batch.observation, batch.action) + self.gamma * self.end_log_odds * batch.terminated

    def step_reward(self, observation: np.ndarray, action: np.ndarray) -> np.ndarray:
        return (1 - self.gamma) * self.network.scores(observation, action)[0].clip(-_SUREST, _SUREST)

    def observe(self, steps: runner.Steps) -> None:
        rows, size = steps.rows(), self.settings.buffer_size
        places = np.arange(self.seen, self.seen + len(steps)) % size
        # A rollout that is larger than the memory is sampled, so that every copy of the env is in it.
        picked = self.rng.permutation(len(places))[:size]
        for name, column in self.own.items():
            column[places[:size]] = rows[name][picked]
        self.seen += len(places)
        # No end among the agent's steps counts as half of one. As none, it would make a rare end the best state.
        ends = self.own["terminated"][: self.seen]
        self.end_log_odds = end_log_odds(self.demos["terminated"].mean(), max(ends.sum(), 0.5) / len(ends))
        reward = np.zeros_like(steps.reward)
        reward.T[steps.valid.T] = self(Batch(rows))
        self.returns.observe(reward, steps)

    def update(self) -> Mapping[str, float]:
        metrics: dict[str, float] = {}
        due = sum(all_gather(self.seen)) // self.settings.every
        while self.optimiser.steps < due:
            metrics = self._discriminate()
        if int(self.progress * _DRAWINGS) > self.drawn:
            self.drawn = int(self.progress * _DRAWINGS)
            draw_reward(self.context, "gail", self.step_reward)
        return metrics | self.returns.report()

    def _discriminate(self) -> dict[str, float]:
        settings, size = self.settings, self.settings.batch_size
        theirs = self.rng.integers(len(self.demos["action"]), size=size)
        ours = self.rng.integers(min(self.seen, settings.buffer_size), size=size)
        both = (np.concatenate([self.demos[name][theirs], self.own[name][ours]]) for name in _COLUMNS[:2])
        vector, *pictures = self.network.inputs(*both)
        if self.noise:
            # Without it, the few games are learned by heart, and an agent that is as good as they are is still told
            # from them, by where exactly it comes to rest (Sønderby et al. 2017).
            vector = vector + self.context.tensor(self.noise * self.rng.standard_normal(vector.shape, np.float32))
        log_odds = self.network.members[0]([vector, *pictures])
        margin = log_odds * self.context.tensor(np.repeat(np.array([1, -1], np.float32), size))
        loss = torch.nn.functional.softplus(-margin).mean()
        self.optimiser.minimise(loss + settings.smoothing * log_odds.square().mean(), settings.lr(self.progress))
        return {"loss": loss.item(), "accuracy": (margin > 0).float().mean().item()}
