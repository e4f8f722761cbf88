"""How much each searched key decides which trials are good."""

import warnings
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.trial import TrialState

_FEWEST_TRIALS = 4
#: The share of the trials that count as good. Optuna's tenth would be one or two of a usual search.
_GOOD = 1 / 3


def importance(trials: Sequence[Any], sign: int) -> dict[str, float]:
    """By PED-ANOVA, as shares of 1. It reads ranks, so that a pruned trial counts too, below all that went further."""

    def standing(trial: Any) -> tuple[float, float]:
        if trial.state == TrialState.COMPLETE:
            return float("inf"), sign * trial.value
        return trial.last_step, sign * trial.intermediate_values[trial.last_step]

    judged = [it for it in trials if it.state in (TrialState.COMPLETE, TrialState.PRUNED)]
    levels = sorted(set(map(standing, judged)))
    if len(judged) < _FEWEST_TRIALS or len(levels) < 2:
        return {}
    ranked = optuna.create_study(direction="maximize")
    for trial in judged:
        rank = levels.index(standing(trial))
        ranked.add_trial(optuna.trial.create_trial(params=trial.params, distributions=trial.distributions, value=rank))
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=_GOOD)
        return optuna.importance.get_param_importances(ranked, evaluator=evaluator)
