"""The env that an evaluator plays in: the run's, with the keys of its own setting `env` laid over it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from runner.parts.config import Config, Selection


def evaluation_config(config: Config, evaluator: Selection | None = None) -> Config:
    """The config as an evaluator sees it, by default the main one. It is `config` itself if that changes no key."""
    evaluator = evaluator or config.part("evaluator")
    if not (isinstance(changes := evaluator.values.get("env"), Mapping) and changes):
        return config
    env = config.part("env")
    env = dataclasses.replace(env, values=_merged(env.values, changes), place=f"{evaluator.where}.env")
    return dataclasses.replace(config, selected=config.selected | {"env": [env]})


def evaluation_envs(config: Config) -> Iterator[tuple[Selection, Config]]:
    """Each evaluator that has an env of its own, with the config as it sees it."""
    for evaluator in (*config.parts("evaluator"), *config.parts("evaluators")):
        if (own := evaluation_config(config, evaluator)) is not config:
            yield evaluator, own


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    return {**base, **{key: _merged(base.get(key), value) for key, value in changes.items()}}
