"""A user's plugin, which keeps every kind of value that the docs allow as state."""

import enum
import random
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

import runner
from runner.toolkit import MLP, Adam, Moments, Rollout, policy_gradient


class Mood(enum.Enum):
    CALM = 1.0
    BOLD = 2.0


class Span(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class Entry:
    mood: Mood
    span: Span


@dataclass
class Ledger:
    entries: list
    total: float = 0.0


class Hoarder(runner.Updater):
    """A policy gradient whose weight depends on all that it keeps, read as instances of their classes."""

    needs = "distributions"

    def __init__(self, settings, agent, context):
        super().__init__(settings, agent, context)
        self.optimiser = Adam(agent)
        self.toolkit_net, self.torch_net = MLP(2, [4], 1), torch.nn.Linear(2, 1)
        self.toolkit_optimiser = Adam(self.toolkit_net)
        self.torch_optimiser = torch.optim.SGD(self.torch_net.parameters(), lr=0.01, momentum=0.9)
        self.mood, self.ledger, self.visits, self.dice = Mood.CALM, Ledger([]), defaultdict(int), random.Random(7)
        self.counters = runner.Counters()
        self.cadence = runner.Cadence(context.config.log_every)
        # Nothing of these exists in a fresh updater, so a checkpoint alone says what they are.
        self.past, self.moments, self.others = deque(maxlen=2), {}, None

    def steps_wanted(self, slots):
        return 8 * slots

    def update(self):
        rollout = Rollout(self.steps)
        reward = self.reward(rollout)
        self.past.append(self.steps)
        self.moments.setdefault(self.mood, Moments()).add(rollout.observation)
        self.ledger.entries.append(Entry(self.mood, Span(float(reward.min()), float(reward.max()))))
        self.ledger.total += float(reward.sum())
        self.visits[len(self.steps), self.mood.name] += 1
        self.counters.updates += 1
        self.mood = Mood.BOLD if self.mood is Mood.CALM else Mood.CALM
        if self.others is None:
            self.others = (self.settings.lr, self.context.config.log_every, runner.Counters(steps=3), {b"id"})
        schedule, interval, counters, ids = self.others

        inputs, target = self.context.tensor(rollout.observation), self.context.tensor(reward)
        toolkit_loss = (self.toolkit_net(inputs)[:, 0] - target).square().mean()
        self.toolkit_optimiser.minimise(toolkit_loss, 0.01)
        torch_loss = (self.torch_net(inputs)[:, 0] - target).square().mean()
        self.torch_optimiser.zero_grad()
        torch_loss.backward()
        self.torch_optimiser.step()

        kept = [
            *(steps.rows()["reward"].mean() for steps in self.past),
            *(mood.value * moments.std.mean() for mood, moments in self.moments.items()),
            *(entry.mood.value * (entry.span.high - entry.span.low) for entry in self.ledger.entries),
            *(self.ledger.total, *self.visits.values(), self.counters.updates, self.dice.random(), self.rng.random()),
            *(schedule(0.5), interval.amount, counters.steps, b"id" in ids, toolkit_loss.item(), torch_loss.item()),
        ]
        weight = float(np.sum(kept))
        policy = self.agent.distribution(self.agent.features(rollout), rollout.mask)
        self.optimiser.minimise(policy_gradient(policy, rollout.action, reward + np.float32(np.sin(weight))), 0.01)
        return {"weight": weight}


class Diary(runner.Stateful):
    """Keeps the records of the events, and logs what it reads from all of them."""

    def __init__(self):
        self.episodes, self.updates, self.evaluations = [], [], []

    @runner.hookimpl
    def on_episode_end(self, episode):
        self.episodes.append(episode)

    @runner.hookimpl
    def before_update(self, update):
        self.updates.append(update)

    @runner.hookimpl
    def on_boundary(self, run, evaluation):
        self.evaluations += [evaluation] if evaluation else []
        assert all(isinstance(it, runner.Episode) for it in self.episodes)
        assert all(isinstance(it, runner.Update) for it in self.updates)
        assert all(isinstance(it, runner.Evaluation) for it in self.evaluations)
        run.log({"diary/steps": sum(it.length for it in self.episodes), "diary/updates": len(self.updates)})


class Payslip(runner.Updater):
    """Learns nothing, and reports the reward of each step."""

    needs = "distributions"

    def steps_wanted(self, slots):
        return 8

    def update(self):
        return {f"paid_{step}": paid for step, paid in enumerate(self.reward(Rollout(self.steps)))}


@runner.hookimpl
def runner_register(registry):
    registry.add("updater", "hoarder", Hoarder)
    registry.add("updater", "payslip", Payslip)
    registry.add("callback", "diary", Diary)
