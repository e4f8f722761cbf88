"""The worker's side of the pool. Each copy plays alone, so it does not matter which others share its worker."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import runner
from runner import provisional

from .actors import Weights, make_actor


@dataclass
class Played:
    """One episode of one copy. If it met a behaviour that the worker has no actor for, only `new_behaviour` is set."""

    steps: dict[str, runner.Steps] = field(default_factory=dict)
    counts: runner.Tally = field(default_factory=runner.Tally)
    capped: bool = False
    new_behaviour: tuple[str, runner.Spaces] | None = None


class _UnknownBehaviourError(Exception):
    pass


class PoolWorker:
    """Holds an actor for each behaviour, and an env for each of its copies."""

    def __init__(self, context: runner.Context, max_steps: int) -> None:
        self.context, self.max_steps = context, max_steps
        self.actors: dict[str, runner.Agent] = {}
        self.collectors: dict[int, runner.Collector] = {}
        self.lesson: int | None = None
        #: By copy, why it was not brought back exactly.
        self._inexact: dict[int, list[str]] = {}

    def update(self, new: Mapping[str, runner.Context], weights: Mapping[str, Weights], lesson: int | None) -> None:
        self.actors |= {name: make_actor(context) for name, context in new.items() if name not in self.actors}
        for name, latest in weights.items():
            latest.give(self.actors[name])
        self.lesson = lesson
        if lesson is not None:
            for collector in self.collectors.values():
                collector.env.set_lesson(lesson)

    def play(self, episodes: Mapping[int, int]) -> dict[int, Played]:
        """Play the episode with this number in each of these copies."""
        played = {}
        for copy, episode in episodes.items():
            try:
                played[copy] = self._play(copy, episode)
            except _UnknownBehaviourError as error:
                self.collectors.pop(copy, None)
                name, env = error.args
                played[copy] = Played(new_behaviour=(name, env.spaces(name)))
                env.close()
        return played

    def save(self, copies: Iterable[int]) -> dict[int, Any]:
        return {copy: provisional.capture(self.collectors[copy]) for copy in copies if copy in self.collectors}

    def load(self, saved: Mapping[int, Any]) -> dict[int, list[str]]:
        """Returns for each copy why it was not brought back to where it was, if it was not."""
        for copy, state in saved.items():
            provisional.restore(self._open(copy, 0), state)
        return {copy: self._inexact.get(copy, []) for copy in saved}

    def close(self) -> None:
        for collector in self.collectors.values():
            collector.env.close()

    def _open(self, copy: int, episode: int) -> runner.Collector:
        def note(topic: str, cause: str = "", **_: Any) -> None:
            self._inexact.setdefault(copy, []).append(cause)

        context = self.context.child("copy", str(copy), note=note)
        env = context.build(context.config.part("env"), copies=1, workers=0)
        if self.lesson is not None:
            env.set_lesson(self.lesson)

        def actor(name: str) -> runner.Agent:
            if name not in self.actors:
                raise _UnknownBehaviourError(name, env)
            return self.actors[name]

        self.collectors[copy] = runner.Collector(env, actor, context.streams.generator("explore"), episode=episode)
        return self.collectors[copy]

    def _play(self, copy: int, episode: int) -> Played:
        collector = self.collectors.get(copy) or self._open(copy, episode)
        # Seeded afresh, so that a worker which replaces a lost one plays the very same episode.
        streams, number = self.context.streams.child(copy, episode), collector.episodes[0]
        collector.rng, capped = streams.generator("explore"), False
        with provisional.OwnGlobals(streams.seed("globals"), with_torch=True):
            for _ in range(self.max_steps):
                collector.tick()
                if collector.episodes[0] != number:
                    break
            else:
                collector.cut(0)
                capped = True
        steps = {name: collector.take(name) for name, (rows, _) in collector.waiting().items() if rows}
        return Played(steps, collector.drain(), capped)
