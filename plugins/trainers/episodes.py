"""Batches of whole episodes."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import runner
from runner import provisional, setting

#: For each behaviour that has rows waiting: how many, and in how many slots.
Waiting = Mapping[str, tuple[int, int]]
_CAP = 10_000


@dataclass
class BatchSettings:
    episodes: int | None = setting(None, "A batch is complete with this many episodes.", low=1)
    min_steps: int | None = setting(
        None, "Or with at least this many steps. If both are null, with the steps that the updater wants.", low=1
    )
    max_steps: int = setting(_CAP, "An episode is cut here. Left as it is, it gives way to the task's limit.", low=1)

    def cap(self, env: runner.Env) -> int:
        return max(_CAP, env.time_limit) if self.max_steps == _CAP else self.max_steps


@dataclass
class EpisodeBatch:
    """Episodes that have been played, and how many of them were capped."""

    steps: dict[str, runner.Steps]
    counts: runner.Tally
    capped: int


class EpisodesTrainer(runner.Trainer):
    """Plays whole episodes until the batch is complete. Every episode that is begun is played to its end."""

    Settings = BatchSettings
    whole_episodes = True
    transient = ("cap",)

    def __init__(self, settings: BatchSettings, stage: runner.Stage, context: runner.Context) -> None:
        super().__init__(settings, stage, context)
        self.collector = stage.collector(stage.open_env())
        self.cap = settings.cap(self.collector.env)

    def advance(self) -> None:
        sample_and_learn(self.stage, self.settings, self.sample)

    def sample(self) -> EpisodeBatch:
        collector = self.collector
        names, capped = play_episodes(self.stage, collector, self.settings, self.cap)
        return EpisodeBatch({name: collector.take(name) for name in names}, collector.drain(), capped)


def play_episodes(
    stage: runner.Stage, collector: runner.Collector, settings: BatchSettings, cap: int
) -> tuple[list[str], int]:
    """Returns the behaviours whose batch is complete, and how many episodes were cut at `cap` steps."""

    def complete() -> list[str]:
        return due(stage, settings, begun, {name: it for name, it in collector.waiting().items() if it[0]})

    begun = min(collector.env.copies, settings.episodes or collector.env.copies)
    lengths, capped = dict.fromkeys(range(begun), 0), 0
    while lengths:
        numbers = list(collector.episodes)
        collector.tick(lengths)
        for copy in list(lengths):
            lengths[copy] += 1
            if collector.episodes[copy] == numbers[copy]:
                if lengths[copy] < cap:
                    continue
                collector.cut(copy)
                capped += 1
            if complete():
                del lengths[copy]
            else:
                lengths[copy], begun = 0, begun + 1
    return complete(), capped


def due(stage: runner.Stage, settings: BatchSettings, episodes: int, waiting: Waiting) -> list[str]:
    """The behaviours whose batch is complete, once `episodes` have been begun. The others' rows wait for the next."""
    if settings.episodes is None and settings.min_steps is None:
        return [name for name, (rows, slots) in waiting.items() if rows >= stage.behaviour(name).steps_wanted(slots)]
    enough_episodes = settings.episodes is not None and episodes >= settings.episodes
    enough_steps = settings.min_steps is not None and sum(rows for rows, _ in waiting.values()) >= settings.min_steps
    return list(waiting) if enough_episodes or enough_steps else []


def sample_and_learn(stage: runner.Stage, settings: BatchSettings, sample: Callable[[], EpisodeBatch]) -> None:
    """One batch: play it, hand it over, and log what it held and how long each half took."""
    start = time.perf_counter()
    with stage.timers["train/collect"]:
        batch = sample()
    if batch.capped and not stage.counters.episodes:
        runner.tell(f"Episodes are being cut at trainer.max_steps={settings.max_steps}. See batch/capped.", "warning")
    sampled = time.perf_counter()
    stage.count(batch.counts)
    for name, steps in batch.steps.items():
        stage.learn(name, steps)
    metrics = {"batch/sample_seconds": sampled - start, "batch/update_seconds": time.perf_counter() - sampled}
    metrics |= {"batch/steps": batch.counts.total, "batch/episodes": len(batch.counts.episodes)}
    returns: dict[str, list[float]] = {}
    for episode in batch.counts.episodes:
        returns.setdefault(episode.behaviour, []).append(episode.total_reward)
    for name, found in returns.items():
        scores = {"min": min(found), "mean": sum(found) / len(found), "max": max(found)}
        metrics |= {provisional.metric_key(name, f"batch/return_{key}"): score for key, score in scores.items()}
    stage.log(metrics | {"batch/capped": batch.capped})
