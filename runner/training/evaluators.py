"""A run's evaluators: the main one, whose returns are the run's score, and any further ones."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping

from runner.core.errors import InputError
from runner.core.intervals import Budget, Cadence, Counters, Interval
from runner.core.records import Evaluation
from runner.envs.spare import spare_env
from runner.parts.base import Context
from runner.parts.config import BUDGET_KEYS, Selection
from runner.parts.evaluation_env import evaluation_config
from runner.storage.metrics import as_float
from runner.system.failures import cause_of
from runner.training.behaviour import Behaviour
from runner.training.trainer import Evaluator

#: With an env of its own and no interval, the main evaluator scores this many policies, to choose the best among them.
_CANDIDATES = 10

Watch = Callable[[Selection], contextlib.AbstractContextManager[None]]


def _unwatched(evaluator: Selection) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


class Evaluators:
    """Each has its own interval. The scores of one in the list `evaluators` are metrics, under `NAME/`."""

    def __init__(self, context: Context, exits: contextlib.ExitStack, watch: Watch = _unwatched) -> None:
        self.parts: dict[str, Evaluator] = {}
        self.watch = watch
        for selection in (context.config.part("evaluator"), *context.config.parts("evaluators")):
            prefix = f"{selection.name}/" if selection.key == "evaluators" else ""
            self.parts[prefix] = context.child(config=evaluation_config(context.config, selection)).build(selection)
            exits.callback(self.parts[prefix].close)
        self.begin(Counters())

    def begin(self, counters: Counters) -> None:
        intervals = {prefix: getattr(part.settings, "every", None) for prefix, part in self.parts.items()}
        if _has_own_env(main := self.parts[""]) and not intervals[""]:
            unit = next(it for it in BUDGET_KEYS if getattr(main.context.config, it))
            intervals[""] = Interval(math.ceil(getattr(main.context.config, unit) / _CANDIDATES), unit)
        self._cadences = {prefix: Cadence(every, counters) for prefix, every in intervals.items() if every}

    def check_envs(self, behaviours: Mapping[str, Behaviour]) -> None:
        """Refuse, before training, an evaluator's own env that cannot be made or that the policy cannot play."""
        for part in filter(_has_own_env, self.parts.values()):
            where, context = part.context.config.part("env").where, part.context.child(note=lambda *_, **__: None)
            try:
                with self.watch(context.selection), contextlib.closing(spare_env(context, 1)) as env:
                    spaces = {turn.behaviour: env.spaces(turn.behaviour) for turn in env.start()}
            except Exception as error:
                cause = str(error) if isinstance(error, InputError) else cause_of(error).strip().splitlines()[-1]
                raise InputError(f"{where} gives an env that cannot be started: {cause}") from error
            for name in spaces.keys() & behaviours.keys():
                if spaces[name] != (trained := behaviours[name].agent.spaces):
                    frames = f", in {spaces[name].observation.frames} frames" * (repr(trained) == repr(spaces[name]))
                    raise InputError(
                        f"{where} gives an env with {spaces[name]}{frames}, and the policy is trained with {trained}.\n"
                        "Give both the same spaces, bounds included."
                    )

    def periodic(self, budget: Budget) -> list[str]:
        """The prefixes of those that have an interval, unless it is longer than the budget."""
        intervals = ((prefix, it.interval) for prefix, it in self._cadences.items() if it.interval)
        return [prefix for prefix, it in intervals if it.amount <= (getattr(budget, it.unit, None) or math.inf)]

    def due(self, counters: Counters) -> list[str]:
        """The prefixes of those whose interval has passed. The main one's is empty."""
        return [prefix for prefix, cadence in self._cadences.items() if cadence.due(counters)]

    def evaluate(self, behaviours: Mapping[str, Behaviour], only: list[str] | None = None) -> Evaluation:
        """The main evaluator's result, or an empty one if it is left out, with the others' scores added."""
        if not self.parts[""].context.config.part("env").cls.simulates:
            return Evaluation()
        results = {}
        for prefix in only or self.parts:
            with self.watch(self.parts[prefix].context.selection):
                results[prefix] = self.parts[prefix].evaluate(behaviours)
        main = results.pop("", Evaluation())
        metrics = {key: as_float(value) for key, value in main.metrics.items()}
        for prefix, result in results.items():
            scores = {"return": result.mean, **result.metrics}
            metrics |= {prefix + key: as_float(value) for key, value in scores.items() if value is not None}
        return dataclasses.replace(main, metrics=metrics)


def _has_own_env(evaluator: Evaluator) -> bool:
    return bool(evaluator.context.config.part("env").place)
