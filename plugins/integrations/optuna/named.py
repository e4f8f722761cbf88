"""Optuna's samplers and pruners, by the names of their classes."""

import inspect
import re
import warnings
from collections.abc import Mapping
from typing import Any

import optuna

import runner
from runner import InputError

#: What each gets unless it is told otherwise. A search has few trials, so it begins to judge them early.
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "tpe": {"n_startup_trials": 5},
    "gp": {"n_startup_trials": 5},
    "cmaes": {"warn_independent_sampling": False},
    "qmc": {"warn_independent_sampling": False},
    "median": {"n_startup_trials": 3},
    "percentile": {"percentile": 25.0, "n_startup_trials": 3},
    "successivehalving": {"min_resource": 1, "reduction_factor": 2},
    "hyperband": {"min_resource": 1, "reduction_factor": 2},
    "patient": {"patience": 1},
}
#: No trial is repeated, so in a finite space random draws try each combination once, as these do.
EXHAUSTIVE = ("grid", "bruteforce")
#: They wrap a sampler, or take the steps of a trial for separate problems.
_UNFIT = ("base", "basega", "partialfixed", "wilcoxon")


def name_of(choice: Any) -> str:
    name = choice.get("name", "") if isinstance(choice, Mapping) else choice
    return re.sub(r"[-_]|(sampler|pruner)$", "", str(name).lower().rpartition(".")[2]).replace("none", "nop")


def make_sampler(choice: Any, seed: int) -> Any:
    if name_of(choice) == "cmaes":
        runner.require("cmaes", "tune")
    return _make("sampler", "random" if name_of(choice) in EXHAUSTIVE else choice, {"seed": seed})


def make_pruner(choice: Any, rungs: int) -> Any:
    median = optuna.pruners.MedianPruner(**_ARGUMENTS["median"])
    return _make("pruner", choice, {"max_resource": rungs, "wrapped_pruner": median})


def _make(kind: str, choice: Any, offered: Mapping[str, Any]) -> Any:
    """`offered` are arguments for a class that takes them."""
    module, name = getattr(optuna, f"{kind}s"), name_of(choice)
    classes = {name_of(it): it for it in module.__all__ if it.endswith(kind.title()) and name_of(it) not in _UNFIT}
    if not name:
        raise InputError(f"tune.{kind} has arguments and no name. Give it first, as tune.{kind}=NAME")
    if name not in classes:
        hint = runner.suggest(name, classes, f"tune.{kind}=") or f" Choose from: {', '.join(sorted(classes))}"
        raise InputError(f"tune.{kind}: there is no {kind} {name} for a search.{hint}")
    cls = getattr(module, classes[name])
    taken = inspect.signature(cls).parameters
    given = {key: it for key, it in choice.items() if key != "name"} if isinstance(choice, Mapping) else {}
    if "seed" in given:
        raise InputError(f"tune.{kind}.seed: the seed of the sampling is tune.seed")
    for key in given.keys() - taken.keys():
        raise InputError(f"Optuna's {cls.__name__} takes no {key}.{runner.suggest(key, taken, f'tune.{kind}.')}")
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return cls(**{key: it for key, it in offered.items() if key in taken} | _ARGUMENTS.get(name, {}) | given)
    except (TypeError, ValueError) as error:
        raise InputError(f"tune.{kind} does not fit Optuna's {cls.__name__}: {error}") from None
