"""One run over several processes, devices or machines."""

import functools
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

import runner
from runner import InputError, RunError, provisional, setting
from runner_plugins.integrations.ray.cluster import ADDRESS
from runner_plugins.integrations.ray.workers import RayWorkers

from .episodes import BatchSettings, play_episodes
from .steps import play_rollouts

#: The rows of a behaviour that may wait on one rank, beyond ten batches, for another rank to have any.
_MOST_WAITING = 100_000


class DistributedTrainer(runner.Trainer):
    """Each rank steps its share of the copies, and all take the same gradient steps on the mean of their gradients."""

    @dataclass
    class Settings(BatchSettings):
        episodes: int | None = setting(None, "Play whole episodes: this many in a batch, over all ranks.", low=1)
        min_steps: int | None = setting(None, "Or whole episodes with at least this many steps.", low=1)
        ranks: int = setting(2, "Processes that share the copies and the batches.", low=1, high=4096)
        placement: Literal["local", "ray"] = setting(
            "local", "Where the ranks start, unless torchrun or srun started them.", identity=False
        )
        address: str | None = setting(None, f"With placement=ray. {ADDRESS}", identity=False)
        timeout: float = setting(30, "Seconds without a heartbeat after which a rank is lost.", low=1, identity=False)

    takes_tensors = True
    can_play_episodes = True
    split_over_ranks = ("episodes", "min_steps")
    transient = ("cap", "whole_episodes")
    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        env, ranks = config.part("env"), settings.ranks
        if (copies := env.settings.copies) % ranks:
            raise InputError(
                f"env.copies={copies} is the total over trainer.ranks={ranks}, and cannot be shared evenly. "
                f"Give env.copies={-(-copies // ranks) * ranks}"
            )
        if not _plays_episodes(settings, config):
            config.refuse_unused("trainer.max_steps", because="the ranks collect steps, not whole episodes")
        elif not env.cls.steps_subsets:
            raise InputError(f"Whole episodes need copies that can wait, and env={env.name} steps all of them at once.")
        if settings.placement != "ray":
            config.refuse_unused("trainer.address", because="trainer.placement is not ray")
        elif not importlib.util.find_spec("ray"):
            runner.require("ray", "ray")

    @classmethod
    def worker_count(cls, settings: Settings, config: runner.Config) -> int:
        return settings.ranks * _cpus(settings, config) - config.threads if settings.placement == "local" else 0

    @classmethod
    def rank_plan(cls, settings: Settings, config: runner.Config) -> provisional.RankPlan:
        others, cpus = settings.ranks - 1, _cpus(settings, config)
        on_ray = functools.partial(RayWorkers, config, settings.address, "trainer.address", others, cpus=cpus)
        return provisional.RankPlan(settings.ranks, settings.timeout, on_ray if settings.placement == "ray" else None)

    def __init__(self, settings: Settings, stage: runner.Stage, context: runner.Context) -> None:
        super().__init__(settings, stage, context)
        self.collector = stage.collector(stage.open_env(context.config.part("env").settings.copies // context.ranks))
        self.cap = settings.cap(self.collector.env)
        self.whole_episodes = _plays_episodes(settings, context.config)  # type: ignore[misc]
        #: By behaviour, this rank's rows that are not yet handed over.
        self.rows: dict[str, int] = {}
        #: Those that were due here while another rank had none. They do not count towards the next rollout.
        self.held: dict[str, int] = {}
        #: The behaviours that all ranks know.
        self.known: list[str] = []

    def advance(self) -> None:
        stage, collector = self.stage, self.collector
        with stage.timers["train/collect"]:
            if self.whole_episodes:
                due, capped = play_episodes(stage, collector, self.settings, self.cap)
            else:
                due, capped = play_rollouts(collector, self._share_wanted), 0
        own = collector.drain()
        for name, count in own.steps.items():
            self.rows[name] = self.rows.get(name, 0) + int(count)
        new = {name: it.agent.spaces.plain() for name, it in stage.behaviours.items() if name not in self.known}
        report = (due, self.rows, new, capped, _plain(own), own.measured)
        dues, rows, news, cuts, tallies, measured = zip(*stage.gather("steps", report), strict=True)
        for name, spaces in (pair for it in news for pair in it.items()):
            if name not in stage.behaviours:
                stage.add_behaviour(name, runner.Spaces.from_plain(spaces))
        self.known = sorted(stage.behaviours)
        if self.whole_episodes:
            if any(cuts) and not stage.counters.episodes and not self.context.rank:
                runner.tell(f"Episodes are being cut at trainer.max_steps={self.cap}. See batch/capped.", "warning")
            stage.log({"batch/capped": sum(cuts)})
        ready = [name for name in sorted(set().union(*dues)) if self._can_learn(name, [it.get(name, 0) for it in rows])]
        waiting = collector.waiting()
        rollouts = {name: collector.take(name) for name in ready if waiting.get(name, (0, 0))[0]}
        self.rows = {name: count for name, count in self.rows.items() if name not in ready}
        held = self.held | {name: self.rows.get(name, 0) for name in due}
        self.held = {name: count for name, count in held.items() if name not in ready}
        joint = _joined(tallies, collector.env.copies)
        joint.measured = [it for each in measured for it in each]
        stage.count(joint, own)
        for name, steps in rollouts.items():
            stage.learn(name, steps)

    def _share_wanted(self, name: str, slots: int) -> int:
        ranks = self.context.ranks
        return -(-self.stage.behaviour(name).steps_wanted(slots * ranks) // ranks) + self.held.get(name, 0)

    def _can_learn(self, name: str, rows: list[int]) -> bool:
        """Every rank takes part in every update, so each needs a row."""
        if all(rows) or not self.stage.behaviour(name).learning:
            return True
        if max(rows) > _MOST_WAITING + 10 * self.stage.behaviour(name).steps_wanted(self.collector.env.copies):
            raise RunError(
                f"The behaviour {name} has taken {max(rows):,} steps on one rank and none on rank {rows.index(0)}, "
                "so it cannot learn.\nEvery rank must meet every learner. Use more env.copies or fewer trainer.ranks."
            )
        return False


def _plays_episodes(settings: BatchSettings, config: runner.Config) -> bool:
    learners = [own for name in ("", *config.behaviours) if (own := config.of(name)).learns]
    return bool(settings.episodes or settings.min_steps) or any(
        it.part("updater").cls.whole_episodes for it in learners
    )


def _cpus(settings: DistributedTrainer.Settings, config: runner.Config) -> int:
    """Those of one rank."""
    env = config.part("env").settings
    return config.threads + min(env.workers, env.copies // settings.ranks)


def _plain(tally: runner.Tally) -> tuple[int, dict[str, int], Any]:
    """Episodes that are arrays travel as arrays."""
    if isinstance(ended := tally.episodes, provisional.EpisodeArrays):
        return tally.total, dict(tally.steps), vars(ended)
    return tally.total, dict(tally.steps), [vars(it) | {"metrics": dict(it.metrics)} for it in ended]


def _joined(tallies: Sequence[tuple[int, dict[str, int], Any]], copies: int) -> runner.Tally:
    """All ranks' steps and episodes, as if their copies had stepped side by side. Each rank has so many `copies`."""
    joint, pieces = runner.Tally(sum(total for total, _, _ in tallies)), []
    for rank, (total, steps, ended) in enumerate(tallies):
        for name, count in steps.items():
            joint.steps[name] = joint.steps.get(name, 0) + count
        for it in [ended] if isinstance(ended, dict) else ended:
            place = {"step": it["step"] * joint.total // max(total, 1), "copy": it["copy"] + rank * copies}
            pieces.append((provisional.EpisodeArrays if it is ended else runner.Episode)(**it | place))
    arrays = [it for it in pieces if isinstance(it, provisional.EpisodeArrays)]
    if arrays and len(arrays) == len(pieces):
        whole = provisional.EpisodeArrays.joined(arrays)
        joint.episodes = whole[np.argsort(whole.step, kind="stable")]
    else:
        each = (episode for it in pieces for episode in (it if isinstance(it, Sequence) else [it]))
        joint.episodes = sorted(each, key=lambda it: it.step)
    return joint
