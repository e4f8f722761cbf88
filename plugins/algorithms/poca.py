"""MA-POCA: multi-agent posthumous credit assignment (Cohen et al. 2022)."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import runner
from runner import Schedule, setting
from runner.provisional import GROUP, GROUP_MOMENT, GROUP_REWARD, GROUP_SHARE
from runner.toolkit import (
    MLP,
    Batch,
    Rollout,
    array,
    clipped_squared_error,
    clipped_surrogate,
    discounted_sums,
    eval_mode,
    squared_error,
    standardise,
)

_HEADS = 4
#: Bounds the memory of the critic's pass over a whole rollout.
_MEMBERS_AT_ONCE = 16_384


class POCA(runner.Updater[runner.StochasticPolicy]):
    """PPO for groups whose members may leave early, with a critic that attends to those present.

    Each action is credited with its group's λ-return, which goes on after its player has left, less a baseline that
    knows what the other members did.
    """

    @dataclass
    class Settings(runner.Updater.Settings):
        horizon: int = setting(256, "Steps from each player in a rollout.", low=1)
        rollout_size: int | None = setting(None, "Steps in a rollout, from all players together; not horizon.", low=1)
        batch_size: int = setting(256, "Rows in a gradient step.", low=1)
        epochs: int = setting(4, "Passes over each rollout.", low=1)
        gae_lambda: float = setting(0.95, "λ of the group's return.", low=0, high=1)
        bootstrap_every: int | None = setting(None, "Returns are cut, and bootstrapped, after this many steps.", low=1)
        clip: Schedule = setting(0.2, "How far an action's probability ratio may move from 1.", low=0)
        entropy: Schedule = setting(0.005, "The weight of the entropy bonus.", low=0)
        value_weight: float = setting(0.5, "The weight of the value's loss, and twice that of the baseline's.", low=0)
        value_clip: Schedule | None = setting(None, "How far a value may usefully move in an update.", low=1e-12)
        max_grad_norm: float | None = setting(0.5, "The gradient's norm is cut to this.", low=0)
        critic_hidden: list[int] = setting([64], "The critic's layers after its attention, which is as wide.", low=1)
        sequence: int = setting(16, "Steps that a recurrent encoder's gradient reaches back.", low=1)

    split_over_ranks = (*runner.Updater.split_over_ranks, "rollout_size")
    max_lag = 1
    recurrent = True
    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if not settings.critic_hidden:
            raise runner.InputError("updater.critic_hidden needs a layer, which gives the attention's width: [64]")
        if settings.rollout_size:
            config.refuse_unused("updater.horizon", because="updater.rollout_size gives the size of a rollout")

    @classmethod
    def env_extras(cls, settings: Settings) -> tuple[str, ...]:
        return GROUP, GROUP_REWARD

    def __init__(self, settings: Settings, agent: runner.StochasticPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        if not agent.memory_size:
            context.config.refuse_unused("updater.sequence", because="the encoder has no memory")
        action = agent.spaces.action
        self.critic = GroupCritic(agent.encoder.size, sum(action.choices) + action.continuous, settings.critic_hidden)
        self.optimiser = self.make_optimiser(agent, self.critic, self.aux, eps=1e-5, max_norm=settings.max_grad_norm)

    def steps_wanted(self, slots: int) -> int:
        return self.settings.rollout_size or super().steps_wanted(slots)

    def estimate_values(self, batch: Batch) -> Tensor:
        features = self.agent.features(batch)[:, None]
        return self.critic(self.critic.observed(features), features.new_ones(len(batch), 1, dtype=torch.bool))

    def update(self) -> dict[str, Any]:
        settings, agent = self.settings, self.agent
        lr, clip, entropy = (rate(self.progress) for rate in (settings.lr, settings.clip, settings.entropy))
        rollout = Rollout(self.steps)
        timeline = Timeline(rollout)
        members = self._members(rollout, timeline)
        self._add_advantages(rollout, timeline, members)

        sequence = settings.sequence if agent.memory_size else 1
        epochs = (rollout.minibatches(settings.batch_size, self.rng, sequence) for _ in range(settings.epochs))
        for batch in itertools.chain.from_iterable(epochs):
            features = agent.features(batch)
            policy = agent.distribution(features, batch.mask)
            policy_loss = clipped_surrogate(policy, batch.action, batch.log_prob, batch.advantage, clip)
            value, baseline = self._judge(members, batch.moment, batch.row, features)
            value_loss = self._error(value, batch.value, batch.target)
            baseline_loss = self._error(baseline, batch.baseline, batch.target)
            loss = policy_loss + settings.value_weight * (value_loss + 0.5 * baseline_loss) + self.aux(batch, features)
            self.optimiser.minimise(loss - entropy * policy.entropy().mean(), lr)

        return {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "baseline_loss": baseline_loss,
            "entropy": policy.entropy().mean(),
            "explained_variance": 1 - (rollout.target - rollout.value).var() / (rollout.target.var() + 1e-8),
            "value": rollout.value.mean(),
            "group_size": (timeline.present[timeline.moment] >= 0).sum(1).mean(),
            "lr": lr,
        }

    def _members(self, rollout: Rollout, timeline: "Timeline") -> "Members":
        features = [rollout.predict(self.agent.features)]
        if len(timeline.tails):
            features.append(rollout.predict(lambda batch: self.agent.features(batch, following=True), timeline.tails))
        action, choices = rollout.action.reshape(len(rollout), -1), self.agent.spaces.action.choices
        one_hot = [action[:, [index]] == np.arange(size) for index, size in enumerate(choices)]
        actions = np.concatenate([*one_hot, action[:, len(choices) :].clip(-1, 1)], 1, dtype=np.float32)
        actions = np.pad(actions, ((0, len(timeline.tails)), (0, 0)))
        tensor = self.context.tensor
        return Members(tensor(timeline.present), tensor(np.concatenate(features)), tensor(actions), len(rollout))

    def _add_advantages(self, rollout: Rollout, timeline: "Timeline", members: "Members") -> None:
        """Adv_j = y(λ) − Q(g(o_j), f(o_i, a_i) for i ≠ j), where y(λ) is the group's return (eq. 6 and 8)."""
        settings, moment, row = self.settings, timeline.moment, np.arange(len(rollout))
        size = max(1, _MEMBERS_AT_ONCE // timeline.present.shape[1])
        with torch.no_grad(), eval_mode():
            values = [self.critic(self.critic.observed(members.features[it]), it >= 0) for it in members.at.split(size)]
            pieces = (row[start : start + size] for start in range(0, len(row), size))
            baseline = array(torch.cat([self._judge(members, moment[it], it)[1] for it in pieces]))
        value = array(torch.cat(values))
        # The signals see each player's part of the group's reward.
        reward = self.reward(Batch(rollout.columns | {"reward": timeline.share}))
        target = timeline.returns(reward, value, settings.gamma, settings.gae_lambda, settings.bootstrap_every)[moment]
        rollout.add(row=row, moment=moment, value=value[moment], baseline=baseline, target=target)
        rollout.add(advantage=standardise(target - baseline))

    def _judge(self, members: "Members", moment: Any, row: Any, features: Tensor | None = None) -> list[Tensor]:
        """For each row, its group's value and its own baseline. Only its own `features` pass a gradient back."""
        at = members.at[self.context.tensor(moment)]
        own, seen = at == self.context.tensor(row)[:, None], members.features[at]
        if features is not None:
            seen = torch.where(own[..., None], features[:, None], seen)
        observed, acted = self.critic.observed(seen), self.critic.acted(seen, members.actions[at])
        counterfactual = torch.where((own | (at >= members.rows))[..., None], observed, acted)
        return list(self.critic(torch.cat([observed, counterfactual]), (at >= 0).repeat(2, 1)).chunk(2))

    def _error(self, estimate: Tensor, old: np.ndarray, target: np.ndarray) -> Tensor:
        if (clip := self.settings.value_clip) is None:
            return squared_error(estimate[:, None], target)
        return clipped_squared_error(estimate[:, None], old, target, clip(self.progress))


class GroupCritic(nn.Module):
    """Residual self-attention over a group's members, each embedded with or without its action (section 4)."""

    def __init__(self, features: int, actions: int, hidden: list[int]) -> None:
        super().__init__()
        width, self.heads = hidden[0], math.gcd(hidden[0], _HEADS)
        #: g(o) and f(o, a).
        self.observed, self.with_action = (
            nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.LayerNorm(width))
            for inputs in (features, features + actions)
        )
        self.project, self.mix, self.norm = nn.Linear(width, 3 * width), nn.Linear(width, width), nn.LayerNorm(width)
        self.head = MLP(width + 1, hidden, 1, "silu")

    def acted(self, features: Tensor, actions: Tensor) -> Tensor:
        return self.with_action(torch.cat([features, actions], -1))

    def forward(self, members: Tensor, present: Tensor) -> Tensor:
        """`[group, member, width]` to `[group]`. A group with nobody `present` is worth 0."""
        query, key, value = self.project(members).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        scores = (query @ key.mT / math.sqrt(query.shape[-1])).masked_fill(~present[:, None, None], -1e9)
        attended = self.norm(members + self.mix((scores.softmax(-1) @ value).transpose(1, 2).flatten(2)))
        count = present.sum(1, keepdim=True).float()
        mean = (attended * present[..., None]).sum(1) / count.clamp(min=1)
        # A mean does not show how many there are.
        return self.head(torch.cat([mean, count.log1p()], 1))[:, 0] * (count[:, 0] > 0)


@dataclass
class Members:
    """A timeline's `present` as `at`, with the features and actions of its entries. The first `rows` have acted."""

    at: Tensor
    features: Tensor
    actions: Tensor
    rows: int


class Timeline:
    """A rollout by moments: the steps at which some member of a group acts, one group after another.

    `moment` is each row's, and `present` `[moment, member]` has the entries that are there, padded with −1. An entry is
    a row, which lasts until its player's next turn, or else the observation after one of the rows `tails`.
    """

    def __init__(self, rollout: Rollout) -> None:
        if f"info/{GROUP_MOMENT}" in rollout.columns:
            (group, start), (then, end) = (
                rollout[f"{it}/{GROUP_MOMENT}"].T.astype(int) for it in ("info", "next_info")
            )
            self.share = rollout[f"next_info/{GROUP_SHARE}"]
        else:
            # A batched simulator's copies play alone.
            group = then = rollout.last.cumsum() - rollout.last
            start, end, self.share = np.arange(len(rollout)), np.arange(len(rollout)) + 1, rollout.reward
        stays = then == group
        end = np.where(stays, end, start + 1)
        numbers, group = np.unique(group, return_inverse=True)
        earliest, latest = np.full(len(numbers), end.max()), np.zeros(len(numbers), int)
        np.minimum.at(earliest, group, start)
        np.maximum.at(latest, group, end)
        #: Each group's number of moments. Nobody acts at its last, from which its return is bootstrapped.
        self.lengths = latest - earliest + 1
        shift = (self.lengths.cumsum() - 1 - latest)[group]
        self.moment, self.end = start + shift, end + shift
        (self.tails,) = np.where(rollout.last & stays & ~rollout.terminated)
        waits_until = np.where(rollout.truncated, end, latest[group]) + shift + 1
        starts, ends = np.append(self.moment, self.end[self.tails]), np.append(self.end, waits_until[self.tails])

        entry, moment = np.repeat(np.arange(len(starts)), ends - starts), np.repeat(starts, ends - starts)
        moment += _counting(ends - starts)
        sizes = np.bincount(moment, minlength=self.lengths.sum())
        self.present = np.full((len(sizes), sizes.max()), -1)
        order = moment.argsort(kind="stable")
        self.present[moment[order], _counting(sizes)] = entry[order]

    def returns(self, reward: np.ndarray, value: np.ndarray, gamma: float, lam: float, cut: int | None) -> np.ndarray:
        """Each moment's λ-return, from the rows' rewards and the moments' values."""
        total = np.bincount(self.end - 1, reward, len(value)).astype(np.float32)
        error = total + gamma * np.roll(value, -1) - value
        decay = np.full(len(value), gamma * lam, np.float32)
        error[self.lengths.cumsum() - 1] = decay[self.lengths.cumsum() - 1] = 0
        if cut:
            decay[_counting(self.lengths) % cut == cut - 1] = 0
        return value + discounted_sums(error, decay)


def _counting(lengths: np.ndarray) -> np.ndarray:
    """From 0 up to each length, one after another."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
