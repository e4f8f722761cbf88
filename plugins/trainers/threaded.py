"""Learning from one chunk of steps while the next is collected."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import runner

from .actors import Weights, make_actor

#: The behaviours' complete rollouts, and what happened while they were collected.
Chunk = tuple[dict[str, runner.Steps], runner.Tally]


class ThreadedTrainer(runner.Trainer):
    """Learns from a chunk while the weights from before it collect the next. The lag is fixed, so a run repeats."""

    lag = 1
    transient = ("env", "actors", "overlaps", "thread", "learned", "abandoned")

    def __init__(self, settings: Any, stage: runner.Stage, context: runner.Context) -> None:
        super().__init__(settings, stage, context)
        self.actors: dict[str, runner.Agent] = {}
        # It is collection that leaves the driver's thread, so that callbacks hear of each update as it happens.
        self.thread = ThreadPoolExecutor(1, "collect")
        self.learned, self.abandoned = threading.Event(), False
        self.learned.set()
        self.env = self._open_env()
        self.overlaps = not self.env.uses_globals
        self.collector = stage.collector(self.env, self._actor)
        #: Collected, and not yet counted or learned from.
        self.chunk: Chunk | None = None

    def advance(self) -> None:
        stage = self.stage
        rollouts, tally = self.chunk or self._collect(self._brief_actors())
        stage.count(tally)
        self.chunk, wanted, more = None, self._brief_actors(), stage.progress < 1
        self.learned.clear()
        collecting = self.thread.submit(self._collect, wanted) if more and self.overlaps else None
        try:
            for name, steps in rollouts.items():
                stage.learn(name, steps)
        finally:
            self.learned.set()
        if more:
            with stage.timers["train/wait"]:
                self.chunk = collecting.result() if collecting else self._collect(wanted)

    def close(self) -> None:
        self.abandoned = True
        self.learned.set()
        self.thread.shutdown()

    def _open_env(self) -> runner.Env:
        """The global generators belong to a process, so an env that may draw on them cannot share the learner's."""
        env = self.stage.open_env()
        if not env.uses_globals:
            return env
        try:
            elsewhere = self.stage.open_env(workers=1)
        except runner.InputError as error:
            runner.tell(f"trainer=threaded will learn and collect in turn, with the same results. {error}", "note")
            return env
        env.close()
        return elsewhere

    def _brief_actors(self) -> dict[str, int]:
        """Read all that collection needs from the learners, before they change. Returns the steps that each wants."""
        wanted = {}
        for name, table in self.collector.tables.items():
            behaviour = self.stage.behaviour(name)
            Weights.of(behaviour.agent).give(self._actor(name))
            wanted[name] = behaviour.steps_wanted(len(table.rows))
        return wanted

    def _actor(self, name: str) -> runner.Agent:
        if name not in self.actors:
            # A behaviour that first appears in mid-chunk is not built beside a running update.
            self.learned.wait()
            behaviour = self.stage.behaviour(name, self.env)
            self.actors[name] = make_actor(behaviour.context)
            Weights.of(behaviour.agent).give(self.actors[name])
        return self.actors[name]

    def _collect(self, wanted: dict[str, int]) -> Chunk:
        collector, due = self.collector, list[str]()
        with self.stage.timers["train/collect"]:
            while not (due or self.abandoned):
                collector.tick()
                for name in collector.tables.keys() - wanted.keys():
                    wanted[name] = self.stage.behaviour(name).steps_wanted(len(collector.tables[name].rows))
                due = [name for name, table in collector.tables.items() if table.count >= wanted[name]]
            return {name: collector.take(name) for name in due}, collector.drain()
