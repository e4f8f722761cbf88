"""Whole episodes, played in worker processes."""

import contextlib
import dataclasses
import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

import runner
from runner import InputError, provisional, setting
from runner_plugins.integrations.ray.cluster import ADDRESS
from runner_plugins.integrations.ray.workers import RayWorkers

from .episodes import BatchSettings, EpisodeBatch, due, sample_and_learn
from .pool_link import Pool
from .pool_worker import Played


class PoolTrainer(runner.Trainer):
    """Plays rounds of one episode in each copy until the batch is complete. Each worker holds a copy of the policy."""

    @dataclass
    class Settings(BatchSettings):
        workers: int | None = setting(
            None, "Processes that play; env.workers or else one a core if null.", low=1, high=1024, identity=False
        )
        placement: Literal["local", "ray"] = setting("local", "Where the workers run.", identity=False)
        address: str | None = setting(None, f"With placement=ray. {ADDRESS}", identity=False)

    whole_episodes = True
    transient = ("pool", "on_ray")

    @classmethod
    def worker_count(cls, settings: Any, config: runner.Config) -> int:
        return _workers(settings, config) if settings.placement == "local" else 0

    @classmethod
    def check(cls, settings: Any, config: runner.Config) -> None:
        if settings.placement == "ray" and not importlib.util.find_spec("ray"):
            runner.require("ray", "ray")
        if settings.placement != "ray":
            config.refuse_unused("trainer.address", because="trainer.placement is not ray")
        for coach in config.parts("coach"):
            if coach.cls.casts:
                raise InputError(
                    f"coach={coach.name} chooses opponents, and the workers of trainer={config.part('trainer').name} "
                    "hold only the latest policy.\nThese would work: trainer=steps, trainer=episodes"
                )

    def __init__(self, settings: Any, stage: runner.Stage, context: runner.Context) -> None:
        super().__init__(settings, stage, context)
        env = context.config.part("env")
        # One copy, here, shows which behaviours there are, and any mistake in the env with its own traceback.
        with contextlib.closing(context.build(env, copies=1, workers=0)) as sample:
            stage.collector(sample)
            cap = settings.cap(sample)
        workers, self.on_ray = _workers(settings, context.config), None
        if settings.placement == "ray":
            self.on_ray = RayWorkers(context.config, settings.address, "trainer.address", workers)
        start = self.on_ray.start if self.on_ray else provisional.Worker
        self.pool = Pool(stage, start, env.settings, workers, cap)
        self.pool.lesson = 0 if sample.lessons else None
        stage.envs.append(self.pool)  # type: ignore[arg-type]
        #: The number of each copy's next episode.
        self.episodes = [0] * env.settings.copies
        #: For each behaviour, and each of its slots in each copy, the episodes that are not yet handed over.
        self.slots: dict[str, dict[tuple[int, int], list[dict[str, np.ndarray]]]] = {}

    def advance(self) -> None:
        sample_and_learn(self.stage, self.settings, self.sample)

    def sample(self) -> EpisodeBatch:
        settings, batch, begun, names = self.settings, EpisodeBatch({}, runner.Tally(), 0), 0, list[str]()
        self.pool.send_weights()
        while not names:
            count = len(self.episodes) if settings.episodes is None else max(1, settings.episodes - begun)
            for copy, played in self.pool.play(dict(enumerate(self.episodes[:count]))).items():
                self._keep(copy, played, batch)
                begun += 1
            waiting = {name: (rows, len(slots)) for name, slots in self.slots.items() if (rows := sum(_lengths(slots)))}
            names = due(self.stage, settings, begun, waiting)
        batch.steps = {name: self._take(name) for name in names}
        return batch

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"copies": self.pool.save(), "lesson": self.pool.lesson}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pool.lesson = state.pop("lesson")
        self.pool.load(state.pop("copies"))
        super().load_state_dict(state)

    def close(self) -> None:
        self.pool.close()
        if self.on_ray:
            self.on_ray.close()

    def _keep(self, copy: int, played: Played, batch: EpisodeBatch) -> None:
        self.episodes[copy] += 1
        batch.capped += played.capped
        counts = batch.counts
        ended = (dataclasses.replace(it, copy=copy, step=counts.total + it.step) for it in played.counts.episodes)
        counts.episodes = [*counts.episodes, *ended]
        counts.total += played.counts.total
        for name, steps in played.steps.items():
            counts.steps[name] = counts.steps.get(name, 0) + len(steps)
            rows, ends = steps.rows(), steps.lengths.cumsum().tolist()
            for slot, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
                piece = {key: column[start:end] for key, column in rows.items()}
                self.slots.setdefault(name, {}).setdefault((copy, slot), []).append(piece)

    def _take(self, name: str) -> runner.Steps:
        slots, self.slots[name] = self.slots[name], {key: [] for key in self.slots[name]}
        pieces = [piece for episodes in slots.values() for piece in episodes]
        samples = {key: column for piece in pieces for key, column in piece.items()}
        columns = {key: np.concatenate([_column(it, key, like) for it in pieces]) for key, like in samples.items()}
        return runner.Steps.from_rows(columns, _lengths(slots))


def _lengths(slots: Mapping[Any, list[dict[str, np.ndarray]]]) -> list[int]:
    return [sum(len(piece["reward"]) for piece in pieces) for pieces in slots.values()]


def _column(piece: Mapping[str, np.ndarray], key: str, like: np.ndarray) -> np.ndarray:
    """Where an episode gave no such extra, a mask allows everything and a number is NaN."""
    if key in piece:
        return piece[key]
    return np.full((len(piece["reward"]), *like.shape[1:]), True if like.dtype == bool else np.nan, like.dtype)


def _workers(settings: Any, config: runner.Config) -> int:
    env = config.part("env").settings
    return min(settings.workers or env.workers or provisional.usable_cores(), env.copies)
