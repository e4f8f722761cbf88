"""A run's evaluators: the main one, whose returns are the run's score, and any further ones."""

import contextlib
import dataclasses
from collections.abc import Mapping

from runner.core.intervals import Cadence, Counters
from runner.core.records import Evaluation
from runner.parts.base import Context
from runner.storage.metrics import as_float
from runner.training.behaviour import Behaviour
from runner.training.trainer import Evaluator


class Evaluators:
    """Each has its own interval. The scores of one in the list `evaluators` are metrics, under `NAME/`."""

    def __init__(self, context: Context, exits: contextlib.ExitStack) -> None:
        self.parts: dict[str, Evaluator] = {}
        for selection in (context.config.part("evaluator"), *context.config.parts("evaluators")):
            prefix = f"{selection.name}/" if selection.key == "evaluators" else ""
            self.parts[prefix] = context.build(selection)
            exits.callback(self.parts[prefix].close)
        self.begin(Counters())

    def begin(self, counters: Counters) -> None:
        intervals = {prefix: getattr(part.settings, "every", None) for prefix, part in self.parts.items()}
        self._cadences = {prefix: Cadence(every, counters) for prefix, every in intervals.items() if every}

    def due(self, counters: Counters) -> list[str]:
        """The prefixes of those whose interval has passed. The main one's is empty."""
        return [prefix for prefix, cadence in self._cadences.items() if cadence.due(counters)]

    def evaluate(self, behaviours: Mapping[str, Behaviour], only: list[str] | None = None) -> Evaluation:
        """The main evaluator's result, or an empty one if it is left out, with the others' scores added."""
        results = {prefix: self.parts[prefix].evaluate(behaviours) for prefix in only or self.parts}
        main = results.pop("", Evaluation())
        metrics = {key: as_float(value) for key, value in main.metrics.items()}
        for prefix, result in results.items():
            scores = {"return": result.mean, **result.metrics}
            metrics |= {prefix + key: as_float(value) for key, value in scores.items() if value is not None}
        return dataclasses.replace(main, metrics=metrics)
