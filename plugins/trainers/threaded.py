"""Learning from one chunk of steps while the next is collected."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import runner
from runner import provisional, setting

from .actors import Weights, make_actor

#: The behaviours' complete rollouts, and what happened while they were collected.
Chunk = tuple[dict[str, runner.Steps], runner.Tally]
#: The parts whose code runs when an agent acts.
_ACTING = ("agent", "encoder", "exploration")


class ThreadedTrainer(runner.Trainer):
    """Learns from a chunk while the weights from before it collect the next. The lag is fixed, so a run repeats."""

    @dataclass
    class Settings:
        own_rng: bool = setting(
            False, "Your agent, encoder and exploration draw only on the rng that they are given.", identity=False
        )

    lag = 1
    takes_tensors = True
    transient = ("env", "actors", "overlaps", "thread", "learned", "abandoned")

    def __init__(self, settings: Settings, stage: runner.Stage, context: runner.Context) -> None:
        super().__init__(settings, stage, context)
        self.actors: dict[str, runner.Agent] = {}
        # It is collection that leaves the driver's thread, so that callbacks hear of each update as it happens.
        self.thread = ThreadPoolExecutor(1, "collect")
        self.learned, self.abandoned = threading.Event(), False
        self.learned.set()
        self.overlaps = self._acts_without_globals()
        self.env = self._open_env() if self.overlaps else stage.open_env()
        self.overlaps &= not self.env.uses_globals
        self.collector = stage.collector(self.env, self._actor)
        #: Collected, and not yet counted or learned from.
        self.chunk: Chunk | None = None

    def advance(self) -> None:
        stage = self.stage
        rollouts, counts = self.chunk or self._collect_here(self._update_actors(), "first")
        stage.count(counts)
        self.chunk, wanted, more = None, self._update_actors(), stage.progress < 1
        self.learned.clear()
        collecting = self.thread.submit(self._collect, wanted) if more and self.overlaps else None
        try:
            for name, steps in rollouts.items():
                stage.learn(name, steps)
        finally:
            self.learned.set()
        if more:
            with stage.timers["train/wait"]:
                self.chunk = collecting.result() if collecting else self._collect_here(wanted, "next")

    def close(self) -> None:
        self.abandoned = True
        self.learned.set()
        self.thread.shutdown()

    def _acts_without_globals(self) -> bool:
        """Draws from a global generator in two threads interleave by chance, and no check can rule them out."""
        parts = (it for it in self.context.config.selections() if it.key in _ACTING)
        foreign = next((it for it in parts if it.entry.package != "rl-runner"), None)
        if foreign is None or self.settings.own_rng:
            return True
        runner.tell(
            f"trainer=threaded will learn and collect in turn, in case {foreign.key}={foreign.name} draws on "
            "np.random, random or torch's generator as it acts.\nIf it uses only its rng, add trainer.own_rng=true",
            "note",
        )
        return False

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

    def _update_actors(self) -> dict[str, int]:
        """Read all that collection needs from the learners, before they change. Returns the steps that each wants."""
        wanted = {}
        for name, (_, slots) in self.collector.waiting().items():
            behaviour = self.stage.behaviour(name)
            Weights.of(behaviour.agent).give(self._actor(name))
            wanted[name] = behaviour.steps_wanted(slots)
        return wanted

    def _actor(self, name: str) -> runner.Agent:
        if name not in self.actors:
            # A behaviour that first appears in mid-chunk is not built beside a running update.
            self.learned.wait()
            behaviour = self.stage.behaviour(name, self.env)
            self.actors[name] = make_actor(behaviour.context)
            Weights.of(behaviour.agent).give(self.actors[name])
        return self.actors[name]

    def _collect_here(self, wanted: dict[str, int], chunk: str) -> Chunk:
        """Whatever the updates and callbacks drew must not reach the agent."""
        with provisional.OwnGlobals(self.context.streams.seed(chunk, self.stage.advances), with_torch=True):
            return self._collect(wanted)

    def _collect(self, wanted: dict[str, int]) -> Chunk:
        collector, due = self.collector, list[str]()
        with self.stage.timers["train/collect"], provisional.running_on(self.context.device):
            while not (due or self.abandoned):
                collector.tick()
                waiting = collector.waiting()
                for name in waiting.keys() - wanted.keys():
                    wanted[name] = self.stage.behaviour(name).steps_wanted(waiting[name][1])
                due = [name for name, (rows, _) in waiting.items() if rows >= wanted[name]]
            return {name: collector.take(name) for name in due}, collector.drain()
