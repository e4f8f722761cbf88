"""What a command meant in format 1, so that it still finds the run that it made then."""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from runner.core.errors import InputError
from runner.core.references import values_of
from runner.parts.config import Config, Selection

#: The shipped configs that have changed since, as they were, and configs that give parts their defaults of then.
_CONFIGS = {
    "agent/mappo": "# @package _global_\nagent: stochastic\nupdater: {name: ppo, central_critic: true}\n",
    "preset/ppo_pendulum_gail": (
        "{steps: 200_000, env: {copies: 16}, agent: {log_std: -0.3}, reward: {gail: {smoothing: 0.2}}, updater: {name: "
        "ppo, horizon: 128, batch_size: 256, gamma: 0.97, gae_lambda: 0.9, lr: 'linear:2e-3:0', "
        "entropy: 'linear:0.003:0'}}"
    ),
    "reward/rnd": "first_visits: true\n",
    "reward/curiosity": "first_visits: true\n",
    "experiment/rnd_minigrid": """
agent: ppo
env: {name: minigrid, id: MiniGrid-KeyCorridorS3R2-v0, copies: 16}
steps: 250_000
updater: {horizon: 128, batch_size: 256, epochs: 4, lr: 1e-3, entropy: 0.01}
reward: [env, rnd]
evaluator: {episodes: 100}
""",
    "experiment/doorkey_curriculum": """
env: {name: minigrid_doorkey, id: MiniGrid-DoorKey-8x8-v0, copies: 16}
agent: ppo
encoder: identity
preset: none
updater: {horizon: 64, batch_size: 256, epochs: 4, lr: 1e-3, entropy: 0.01}
steps: 80_000
coach:
  name: [curriculum]
  curriculum:
    lessons:
      - {name: 5x5, parameters: {width: 5, height: 5}, until_return: 0.9}
      - {name: 6x6, parameters: {width: 6, height: 6}, until_return: 0.9}
      - {name: 8x8, parameters: {width: 8, height: 8}}
evaluator: {episodes: 50, explore: true}
""",
}
_MAX_STEPS = 10_000


def began_in_format_1(record: Mapping[str, Any]) -> bool:
    """`format` is that of the last launch. What describes the first one is never written again."""
    return "runner_sha256" not in record


def joins_search_of_format_1(config: Config) -> bool:
    """Only such a search has given up its schedules."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        file = Path(config.root, config.study, "search.json").expanduser()
        return bool(config.owner) and not json.loads(file.read_bytes()).get("keeps_schedules")
    return False


def uses_changed_config(config: Config) -> bool:
    names = [f"preset/{config.preset}", *(f"{it.key}/{it.name}" for it in config.selections())]
    # Only the command names an experiment.
    names += [word.lstrip("+").lower().replace("=", "/") for word in config.arguments]
    return any(name in _CONFIGS for name in names)


def with_earlier_configs(config: Config, compose: Callable[..., Config]) -> Config:
    """The command composed from the configs of then, if the command is all that `config` was made from."""
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(InputError):
        for name, text in _CONFIGS.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, f"{name}.yaml").write_text(text)
        if compose(config.arguments).plain() == config.plain():
            return compose(config.arguments, [Path(folder)])
    return config


def as_hashed(config: Config) -> Config:
    """The config from which the hash of then follows. It may hold secrets, so it is never stored."""
    return as_named(_with_max_steps(config, _MAX_STEPS, None))


def as_named(config: Config) -> Config:
    """As format 1 named its runs: by the values of variables and typed secrets, and with every key as text."""

    def earlier(tree: Any) -> Any:
        return json.loads(json.dumps(values_of(tree, secrets=True)))

    selected = {
        key: [dataclasses.replace(it, values=earlier(it.values)) for it in selections]
        for key, selections in config.selected.items()
    }
    return dataclasses.replace(config, selected=selected, behaviours=earlier(config.behaviours))


def with_earlier_limit(config: Config, record: Mapping[str, Any]) -> Config:
    """Evaluation cut every episode at 10,000 steps. That stays where it steers the run, or where it cut nothing."""
    unharmed = record["status"] == "finished" and not record["eval"].get("capped")
    scored_so = (record.get("scored_with") or {}).get("max_steps") == _MAX_STEPS
    steered_so = record["identity"]["values"].get("evaluator.max_steps") == _MAX_STEPS
    return _with_max_steps(config, None, _MAX_STEPS) if steered_so or (unharmed and scored_so) else config


def _with_max_steps(config: Config, old: int | None, new: int | None) -> Config:
    def changed(it: Selection) -> Selection:
        applies = it.kind == "evaluator" and it.values.get("max_steps", ...) == old
        return dataclasses.replace(it, values={**it.values, "max_steps": new}) if applies else it

    return dataclasses.replace(config, selected={key: list(map(changed, it)) for key, it in config.selected.items()})
