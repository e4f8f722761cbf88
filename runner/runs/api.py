"""Training and scoring from Python."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from runner.config.compose import compose
from runner.config.keywords import as_words, env_maker
from runner.core.records import Evaluation
from runner.identity.naming import keeping_names
from runner.runs.launch import launch
from runner.runs.saved import open_saved, root_in
from runner.storage.folder import RunFolder
from runner.storage.policies import read_policy
from runner.system.failures import exit_as_failure
from runner.system.process_settings import limited_threads
from runner.toolkit.devices import running_on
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
    words = as_words(arguments, {"callbacks": callbacks, **settings})
    with keeping_names(words):
        config = compose(words)
        config.refuse_launcher()
        return launch(config, objects)


@exit_as_failure()
def evaluate(source: Source, *arguments: str, episodes: int | None = None, **settings: Any) -> Evaluation:
    """Score a saved policy, as `runner eval` does. Settings that are not given are those of its run."""
    settings |= {} if episodes is None else {"evaluator.episodes": episodes}
    with saved_words(source, arguments, settings) as words, contextlib.ExitStack() as exits:
        saved = open_saved(os.fspath(source), words)
        exits.enter_context(limited_threads(saved.context.config.threads))
        exits.enter_context(running_on(saved.context.device))
        return Evaluators(saved.context, exits).evaluate(saved.behaviours)


@contextlib.contextmanager
def saved_words(source: Source, arguments: Sequence[str], settings: Mapping[str, Any]) -> Iterator[list[str]]:
    """The overrides for a call that plays a saved policy. Another maker of the env keeps the run's wrappers."""
    root = root_in(as_words(arguments, {key: it for key, it in settings.items() if key == "root"}))
    config = read_policy(os.fspath(source), root)["config"]
    env = config["env"]
    words = as_words(arguments, settings, family=env.get("part", env["name"]))
    if maker := env_maker(settings.get("env")):
        stored = {"env": env}
        # Another family replaces all of the evaluator's env.
        if not any(word.startswith("env=") for word in words):
            stored["evaluator.env"] = config["evaluator"].get("env") or {}
        keys = [(where, key) for where, it in stored.items() for key in it.get("kwargs", ())]
        words[:0] = [f"~{where}.kwargs.{key}" for where, key in keys if not _is_open(key, maker)]
    with keeping_names([config, words]):
        yield words


def _is_open(argument: str, maker: Callable[..., Any]) -> bool:
    """Whether a function takes this argument, and is no partial that has bound it."""
    takes = inspect.signature(maker).parameters
    accepted = argument in takes or any(it.kind is it.VAR_KEYWORD for it in takes.values())
    return accepted and argument not in getattr(maker, "keywords", ())
