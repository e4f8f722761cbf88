"""A search's axes as Optuna's distributions, and the draw of a trial that repeats no other."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from runner import provisional
from runner_plugins.tuning.conditions import Conditions

#: As Optuna holds them: a choice that is a number is that number. A search's own values have it as typed.
Params = Mapping[str, Any]


class Distributions:
    def __init__(self, conditions: Conditions, trials: Sequence[Any]) -> None:
        """A study cannot change the distribution of a key, so any that its `trials` have is kept."""
        self.conditions, self.axes = conditions, {axis.key: axis for axis in conditions.axes}
        stored = {key: it for trial in trials for key, it in trial.distributions.items()}
        self.of = {key: stored.get(key) or _distribution(axis) for key, axis in self.axes.items()}
        self._texts = {
            key: dict(zip(self.options(key) or (), _ordered(axis, self.of[key]), strict=True))
            for key, axis in self.axes.items()
            if axis.choices
        }

    def values(self, params: Params) -> dict[str, Any]:
        return {key: self._texts[key][it] if key in self._texts else it for key, it in params.items()}

    def params(self, values: Mapping[str, Any]) -> dict[str, Any]:
        by_text = {key: {text: it for it, text in texts.items()} for key, texts in self._texts.items()}
        return {key: by_text[key][it] if key in by_text else it for key, it in values.items()}

    def options(self, key: str) -> Sequence[Any] | None:
        """None for an interval of all numbers."""
        if isinstance(it := self.of[key], IntDistribution):
            return range(it.low, it.high + 1, it.step)
        return getattr(it, "choices", None)

    def next_key(self, params: Params) -> str | None:
        values = self.values(params)
        return next((key for key in self.axes if key not in params and self.conditions.holds(key, values)), None)

    def leads_to_new(self, params: Params, tried: Sequence[Params]) -> bool:
        """Whether these values can be completed to a point that is none of `tried`."""
        alike = [it for it in tried if params.items() <= it.items()]
        if not alike or (key := self.next_key(params)) is None:
            return not alike
        options = self.options(key)
        return options is None or any(self.leads_to_new({**params, key: it}, alike) for it in options)

    def draw(self, trial: Any) -> dict[str, Any]:
        """The trial's values. Those that it has already stay."""
        params: dict[str, Any] = {}
        while key := self.next_key(params):
            if isinstance(it := self.of[key], CategoricalDistribution):
                params[key] = trial.suggest_categorical(key, it.choices)
            elif isinstance(it, IntDistribution):
                params[key] = trial.suggest_int(key, it.low, it.high, step=it.step, log=it.log)
            else:
                params[key] = trial.suggest_float(key, it.low, it.high, log=it.log)
        return self.values(params)


class Unrepeating(optuna.samplers.BaseSampler):
    """Draws one trial as `sampler` does. A value that would force a repeat gives way to the nearest other."""

    def __init__(self, sampler: Any, space: Distributions, tried: Sequence[Params], seed: int) -> None:
        self.sampler, self.space, self.tried, self.rng = sampler, space, tried, random.Random(seed)
        self.joint: Params | None = None

    def before_trial(self, study: Any, trial: Any) -> None:
        self.sampler.before_trial(study, trial)

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> Any:
        sampler, key = self.sampler, param_name
        if self.joint is None:
            self.joint = sampler.sample_relative(study, trial, sampler.infer_relative_search_space(study, trial))
        value = (
            self.joint[key] if key in self.joint else sampler.sample_independent(study, trial, key, param_distribution)
        )

        def is_new(option: Any) -> bool:
            return self.space.leads_to_new({**trial.params, key: option}, self.tried)

        if is_new(value) or (options := self.space.options(key)) is None:
            return value
        options = self.rng.sample(options, len(options))
        if all(type(it) in (int, float) for it in options):
            options.sort(key=lambda it: abs(it - value))
        return next(filter(is_new, options), value)


def _distribution(axis: provisional.Axis) -> Any:
    if not axis.choices:
        kind: Any = IntDistribution if isinstance(axis.low, int) else FloatDistribution
        return kind(axis.low, axis.high, log=axis.log)
    texts = list(dict.fromkeys(axis.choices))
    read = [provisional.parse_value(axis.key, it) for it in texts]
    choices = [it if it is None or isinstance(it, int | float) else text for it, text in zip(read, texts, strict=True)]
    if len(set(choices)) < len(texts):
        return CategoricalDistribution(texts)
    if len(choices) > 2 and all(type(it) is int for it in choices):
        numbers: Any = sorted(choices)
        if numbers == list(range(numbers[0], numbers[-1] + 1, step := numbers[1] - numbers[0])):
            return IntDistribution(numbers[0], numbers[-1], step=step)
    return CategoricalDistribution(choices)


def _ordered(axis: provisional.Axis, distribution: Any) -> Sequence[str]:
    """The choices as they were typed, in the distribution's order."""
    texts = list(dict.fromkeys(axis.choices))
    if isinstance(distribution, IntDistribution):
        return sorted(texts, key=lambda it: provisional.parse_value(axis.key, it))
    return texts if len(texts) == len(distribution.choices) else axis.choices
