"""Training and scoring from Python."""

import contextlib
import inspect
import os
from collections.abc import Mapping, Sequence
from typing import Any

from runner.config.compose import compose
from runner.config.keywords import as_words
from runner.core.records import Evaluation
from runner.runs.launch import launch
from runner.runs.saved import open_saved
from runner.storage.folder import RunFolder
from runner.storage.policies import read_policy
from runner.system.failures import exit_as_failure
from runner.system.process_settings import limited_threads
from runner.training.evaluators import Evaluators

#: A run, a checkpoint, a policy file, or a unique part of a run's name.
Source = str | os.PathLike[str]


@exit_as_failure()
def train(*arguments: str, callbacks: Sequence[object] | Mapping[str, Any] = (), **settings: Any) -> RunFolder:
    """Do what `runner ARGUMENTS...` does, and return the run.

    Each keyword is a setting, and beats the arguments: `env=MyEnv, steps=10_000, updater={"lr": 1e-3}`.
    `callbacks` are objects or names, added to those selected.
    """
    objects: list[object] = []
    if not isinstance(callbacks, str | Mapping):
        objects = [it for it in callbacks if not isinstance(it, str)]
        callbacks = [it for it in callbacks if isinstance(it, str)]
    config = compose(as_words(arguments, {"callbacks": callbacks, **settings}))
    config.refuse_launcher()
    return launch(config, objects)


@exit_as_failure()
def evaluate(source: Source, *arguments: str, episodes: int | None = None, **settings: Any) -> Evaluation:
    """Score a saved policy, as `runner eval` does. Settings that are not given are those of its run."""
    budget = [] if episodes is None else as_words((), {"evaluator.episodes": episodes})
    saved = open_saved(os.fspath(source), [*saved_words(source, arguments, settings), *budget])
    with limited_threads(saved.context.config.threads), contextlib.ExitStack() as exits:
        return Evaluators(saved.context, exits).evaluate(saved.behaviours)


def saved_words(source: Source, arguments: Sequence[str], settings: Mapping[str, Any]) -> list[str]:
    """The overrides for a saved policy. Another maker of the env gets the run's wrappers and the arguments it needs."""
    if "env" not in settings:
        return as_words(arguments, settings)
    policy = read_policy(os.fspath(source), os.fspath(settings.get("root", "runs")))
    stored, maker = policy["config"]["env"], settings["env"]
    words = as_words(arguments, settings, family=stored.get("part", stored["name"]))
    if not callable(maker):
        return words
    takes = inspect.signature(maker).parameters
    anything = any(it.kind is it.VAR_KEYWORD for it in takes.values())
    bound = getattr(maker, "keywords", ())
    dropped = [key for key in stored.get("kwargs", ()) if key in bound or not (anything or key in takes)]
    return [*(f"~env.kwargs.{key}" for key in dropped), *words]
