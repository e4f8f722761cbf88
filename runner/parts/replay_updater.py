"""What every updater that learns from replay needs: the memory, a warm-up, and intervals for updates and targets."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, SupportsFloat

import numpy as np
import torch

from runner.core.errors import InputError
from runner.core.intervals import Cadence, Counters, Interval
from runner.core.schedules import Schedule
from runner.core.settings import setting, to_plain
from runner.core.steps import Steps
from runner.parts.base import Context
from runner.parts.config import Config, Selection
from runner.parts.updater import AgentT, Updater
from runner.toolkit import Replay, Sample, Target, all_gather, array, eval_mode
from runner.toolkit.sequences import SequenceBatch, draw_sequences

# Bounds the memory of the batches that are drawn as one, and of the networks' work on them.
_BYTES_AT_ONCE = 1 << 20


def _mean(metric: Any) -> Any:
    return metric.mean() if type(metric) in (np.ndarray, torch.Tensor) and metric.ndim == 1 else metric


class ReplayUpdater(Updater[AgentT]):
    """A subclass implements `learn`, one gradient step, and makes its target networks with `target`.

    For an encoder with memory, a sample's rows are whole sequences, which `agent.features` runs over. So a subclass
    that gives it `sample.batch` and `sample.end` as they are need only set `recurrent`.
    """

    @dataclass
    class Settings(Updater.Settings):
        buffer_size: int = setting(1_000_000, "Rows that replay keeps.", low=1)
        batch_size: int = setting(256, "Rows in a gradient step.", low=1)
        warmup: int = setting(1000, "Steps of random actions before the first update.", low=0)
        update_every: Interval = setting(1, "Steps or episodes between updates.")
        gradient_steps: int = setting(1, "Gradient steps in each update.", low=1)
        target_every: Interval | None = setting(None, "Between syncs of the targets; every gradient step if null.")
        tau: float = setting(0.005, "The share of the way that a sync moves the targets.", low=0, high=1)
        n_step: int = setting(1, "Rewards that are summed before the bootstrap.", low=1, high=1000)
        sequence: int = setting(16, "Steps that a recurrent encoder's gradient reaches back.", low=1, high=10_000)
        burn_in: int = setting(8, "Steps before those, which only refresh its stored memory.", low=0, high=10_000)
        prioritised: bool = setting(False, "The same as replay=prioritised.")
        priority_alpha: float = setting(0.6, "With prioritised, its replay.alpha.", low=0, initial=True)
        priority_beta: Schedule = setting("linear:0.4:1", "With prioritised, its replay.beta.", low=0, high=1)

    max_lag: ClassVar[int | None] = None
    uses: ClassVar[tuple[str, ...]] = ("replay",)
    transient: ClassVar[tuple[str, ...]] = ("from_games",)
    settings: Any

    @classmethod
    def check(cls, settings: Any, config: Config) -> None:
        if settings.update_every.unit == "updates":
            raise InputError("updater.update_every must be in steps or episodes, such as 4 or 1episodes.")
        if config.part("trainer").cls.offline:
            config.refuse_unused("updater.warmup", "updater.update_every", because="the agent plays no steps")
        replay, keys = config.part("replay"), ("updater.priority_alpha", "updater.priority_beta")
        if replay.part == "prioritised":
            config.refuse_unused(*keys, because="replay=prioritised has replay.alpha and replay.beta")
        elif not settings.prioritised:
            config.refuse_unused(*keys, because="updater.prioritised is false")
        elif replay.part != "uniform" or "replay" in config.given:
            raise InputError(
                f"updater.prioritised=true selects replay=prioritised, and replay={replay.name} is selected too. "
                "Give updater.prioritised=false, or replay=prioritised"
            )

    def __init__(self, settings: Any, agent: AgentT, context: Context) -> None:
        super().__init__(settings, agent, context)
        if not agent.memory_size:
            # A subclass may have settings of these names for a purpose of its own.
            shared, fields = ReplayUpdater.Settings.__dataclass_fields__, getattr(settings, "__dataclass_fields__", {})
            keys = [f"updater.{it}" for it in ("sequence", "burn_in") if fields.get(it) is shared[it]]
            context.config.refuse_unused(*keys, because="the encoder has no memory")
        selected = _selected_replay(settings, context.config)
        self.replay: Replay = context.build(selected, agent, capacity=settings.buffer_size)
        # A subclass may read this to learn whether its errors are wanted.
        settings.prioritised = self.replay.prioritised
        self.targets: list[Target] = []
        self.seen = Counters()
        self.update_cadence, self.target_cadence = Cadence(settings.update_every), Cadence(settings.target_every)
        self.updates_owed = self.syncs_owed = self.syncs = 0
        #: Whether it is given recorded games once. Each update then counts as a step.
        self.from_games: bool = context.config.part("trainer").cls.offline
        agent.warm_up(settings.warmup > 0 and not self.from_games)

    def learn(self, sample: Sample, lr: float) -> Mapping[str, SupportsFloat]:
        """Take one gradient step, and return its metrics. Of one that has a number for each row, the mean is logged."""
        raise NotImplementedError

    def bootstrap(self, sample: Sample) -> Any:
        """What the target networks make of the rows: one array or tensor `[batch, ...]`, for `sample.bootstrap`.

        It is called without gradients, and for many batches at once where no target moves between them, which is
        faster. So it must not depend on the networks that are being trained.
        """
        return None

    def target(self, module: Any) -> Target:
        """A copy of `module` that is synced as the settings say."""
        self.targets.append(Target(module))
        return self.targets[-1]

    def targets_are_due(self) -> bool:
        """Asked after each gradient step, where `target_every` is null."""
        return True

    def steps_wanted(self, slots: int) -> int:
        every = self.settings.update_every
        return int(every.amount - self.seen.steps % every.amount) if every.unit == "steps" else slots

    def observe(self, steps: Steps) -> None:
        self.replay.add(steps)
        if self.from_games:
            return
        seen, warmup = self.seen, self.settings.warmup
        was_warming, count = seen.steps < warmup, 0
        for rows, ended in all_gather((len(steps), int(((steps.terminated | steps.truncated) & steps.valid).sum()))):
            count, seen.episodes = count + rows, seen.episodes + ended
        if was_warming:
            # What falls due during the warm-up is dropped.
            self.update_cadence.due(Counters(min(seen.steps + count, warmup), seen.episodes))
        seen.steps += count
        if was_warming and seen.steps >= warmup:
            self.agent.warm_up(False)
        self.updates_owed += self.update_cadence.due(seen)
        self.syncs_owed += self.target_cadence.due(seen)
        if not self.updates_owed:
            self._sync(self.syncs_owed)

    def ready(self) -> bool:
        return self.updates_owed > 0

    def update(self) -> Mapping[str, SupportsFloat]:
        settings = self.settings
        if self.from_games:
            self.seen.steps += 1
        # None is owed with recorded games, or to a caller who has not asked `ready`.
        self.updates_owed = max(1, self.updates_owed)
        # A trainer may hand over many intervals at once. Their syncs are then spread among their updates.
        self._sync(math.ceil(self.syncs_owed / self.updates_owed))
        lr, metrics = settings.lr(self.progress), dict[str, Any]()
        for sample in self._samples():
            metrics |= self.learn(sample, lr)
            if settings.target_every is None and self.targets_are_due():
                self.syncs_owed += 1
                self._sync(1)
        self.updates_owed -= 1
        self.seen.updates += 1
        self.syncs_owed += self.target_cadence.due(self.seen)
        return {key: _mean(it) for key, it in metrics.items()} | {"lr": metrics.get("lr", lr)}

    def sample(self, size: int) -> Sample:
        settings, replay = self.settings, self.replay
        if self.agent.memory_size:
            shape = max(1, size // settings.sequence), settings.sequence, settings.burn_in
            return draw_sequences(replay, *shape, self.rng, self.reward, settings.gamma, settings.n_step)
        batch = replay.draw(size, self.rng)
        sample = replay.look_ahead(batch, self.reward, settings.gamma, settings.n_step)
        if replay.priorities is not None and sample.weight is None and batch.rows is not None:
            # A subclass has put a `Replay` of its own in the place of the part.
            sample.weight = replay.priorities.weights(batch.rows, settings.priority_beta(self.progress))
        return sample

    def reprioritise(self, sample: Sample, prediction: Any, target: Any, column: Any = None) -> None:
        """Set the rows' priorities to their errors, if replay is prioritised. The arguments are those of the loss."""
        if self.replay.prioritised and sample.batch.rows is not None:
            predicted = array(prediction)[np.arange(len(target)), 0 if column is None else array(column)]
            errors, batch = predicted - array(target), sample.batch
            errors = batch.priorities(errors) if isinstance(batch, SequenceBatch) else errors
            self.replay.reprioritise(sample.batch.rows, errors)

    def weights_replaced(self) -> None:
        """An agent that starts from trained weights fills the memory by its policy, not at random."""
        self.agent.warm_up(False)
        for target in self.targets:
            target.follow(1)

    def _samples(self) -> Iterator[Sample]:
        """One for each gradient step."""
        size, steps, together = self.settings.batch_size, self.settings.gradient_steps, self._batches_at_once()
        if self.agent.memory_size:
            size = max(1, size // self.settings.sequence) * self.settings.sequence
        for done in range(0, steps, together):
            sample = self.sample(size * min(together, steps - done))
            with torch.no_grad(), eval_mode():
                found = sample.bootstrap = self.bootstrap(sample)
            if found is not None and getattr(found, "shape", ())[:1] != (len(sample.reward),):
                raise ValueError(
                    f"bootstrap gave {getattr(found, 'shape', type(found).__name__)} for {len(sample.reward)} rows. "
                    "It must give one array or tensor [batch, ...]: stack several along axis 1."
                )
            yield from sample.split(size) if together > 1 else (sample,)

    def _batches_at_once(self) -> int:
        """More than one only for a `bootstrap`, on our own samples, where steps move neither priorities nor targets."""
        settings, cls = self.settings, type(self)
        if cls.bootstrap is ReplayUpdater.bootstrap or cls.sample is not ReplayUpdater.sample or not self.replay.splits:
            return 1
        if settings.gradient_steps == 1 or settings.target_every is None or settings.prioritised:
            return 1
        rows, memory = settings.batch_size, self.agent.memory_size
        if memory:
            rows = max(1, rows // settings.sequence) * (settings.burn_in + settings.sequence + settings.n_step - 1)
        return max(1, _BYTES_AT_ONCE // (rows * (Replay.row_bytes(self.agent.spaces.observation) + 4 * memory)))

    def _sync(self, times: int) -> None:
        if times:
            for target in self.targets:
                target.follow(1 - (1 - self.settings.tau) ** times)
            self.syncs_owed -= times
            self.syncs += times


def _selected_replay(settings: Any, config: Config) -> Selection:
    """`updater.prioritised=true` is another way to write `replay=prioritised`, with its settings on the updater."""
    replay = config.part("replay")
    if not settings.prioritised or replay.part != "uniform":
        return replay
    own = {"alpha": settings.priority_alpha, "beta": to_plain(settings.priority_beta)}
    return dataclasses.replace(replay, name="prioritised", part="prioritised", values={**replay.values, **own})
