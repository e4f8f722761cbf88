"""Fixed-length rollouts."""

from collections.abc import Callable
from typing import Any

import runner


class StepsTrainer(runner.Trainer):
    """Steps all copies until an updater has as many steps as it wants, then updates it."""

    takes_tensors = True

    def __init__(self, settings: Any, stage: runner.Stage, context: runner.Context) -> None:
        super().__init__(settings, stage, context)
        self.collector = stage.collector(stage.open_env())

    def advance(self) -> None:
        for name, steps in self.collect().items():
            self.stage.learn(name, steps)

    def collect(self) -> dict[str, runner.Steps]:
        """The next rollout of each behaviour that has one complete."""
        collector, stage = self.collector, self.stage
        with stage.timers["train/collect"]:
            due = play_rollouts(collector, lambda name, slots: stage.behaviour(name).steps_wanted(slots))
            rollouts = {name: collector.take(name) for name in due}
        stage.count(collector.drain())
        return rollouts


def play_rollouts(collector: runner.Collector, steps_wanted: Callable[[str, int], int]) -> list[str]:
    """Tick until some behaviours have the rows that are wanted for their name and slots. Returns those."""
    due: list[str] = []
    wanted: dict[tuple[str, int], int] = {}
    while not due:
        collector.tick()
        for name, (rows, slots) in collector.waiting().items():
            if (name, slots) not in wanted:
                wanted[name, slots] = steps_wanted(name, slots)
            if rows >= wanted[name, slots]:
                due.append(name)
            elif collector.steps_together:
                for _ in range((wanted[name, slots] - rows - 1) // slots):
                    collector.tick()
    return due
