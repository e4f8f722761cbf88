"""A saved policy together with the env and the evaluator of its run, for the commands that play it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config.arguments import NO_PRIMARY, parse_overrides, parse_value
from runner.config.compose import Composition
from runner.config.interpolation import escaped
from runner.core.credentials import map_text, variables
from runner.core.documents import Document
from runner.core.errors import InputError
from runner.core.streams import Streams
from runner.parts.base import Context
from runner.parts.config import BEHAVIOUR_KEYS, BEHAVIOUR_KINDS
from runner.parts.registry import Registry
from runner.runs.launch import choose_device
from runner.storage.policies import policy_file, read_policy
from runner.training.behaviour import Behaviour
from runner.training.policy import load_behaviour
from runner.training.trained_on import normalises

_OF_A_LAUNCH = (
    "callbacks",
    "launcher",
    "preset",
    "log_every",
    "stop_after",
    "study",
    "run_dir",
    "fresh",
    "chdir",
    "hydra",
    "stages",
)
_FIXED = (*BEHAVIOUR_KINDS, *BEHAVIOUR_KEYS, *_OF_A_LAUNCH, "trainer", "behaviours", "stop_at_return", "continue_from")


@dataclass(frozen=True)
class Saved:
    file: Path
    steps: int
    context: Context
    behaviours: dict[str, Behaviour]
    weights_sha256: str
    #: The folder of its run, if the file still lies in one.
    run_dir: Path


def open_saved(source: str, overrides: Sequence[str] = (), with_env: bool = True) -> Saved:
    """This imports the env and plugin files that the run names: the user's own, or else the run's copies.

    Without `with_env`, the config has none of the run's parts, and so needs none of their secrets.
    """
    for word in overrides:
        key = word.lstrip("+~").partition("=")[0]
        if key in ("episodes", "steps"):
            raise InputError(f"{word} is a budget for training. To play more or fewer, give evaluator.episodes=N")
        if key.partition(".")[0] in _FIXED and word != "callbacks=[]":
            raise InputError(f"{word} cannot change a saved policy. Give settings of env or evaluator, or a seed.")
    file = policy_file(source, root_in(overrides))
    policy = read_policy(file)
    run_dir = file.parent.parent if file.parent.name == "checkpoints" else file.parent
    launch_only: dict[str, Any] = {"preset": "none", "device": "auto", "callbacks": [], "stages": []}
    stored = _with_copied_code(policy["config"], run_dir / "code") | launch_only
    # Its text has been resolved once already.
    stored = map_text(stored, lambda text: text if variables(text) else escaped(text))
    # What only training reads need not be in this environment.
    for key in stored.keys() & {"trainer", "updater", "reward"}:
        stored[key] = map_text(stored[key], lambda text: "unused" if variables(text) else text)
    if isinstance(held_out := stored["evaluator"].get("env"), dict):
        typed = parse_overrides([it for it in overrides if re.match(r"\+*env[.=]", it)], Registry()).document.values
        stored["evaluator"]["env"] = _without(held_out, typed.get("env", {}))
    stored = stored if with_env else {key: stored[key] for key in ("seed", "root", "study", "plugins", *launch_only)}
    config = Composition([NO_PRIMARY, *overrides], base=Document(stored)).config()
    if not config.part("env").cls.simulates:
        raise InputError(f"{source} was trained with no env. Give the one to play it in, as env=NAME")
    device = choose_device(config.device)
    behaviours = {
        name: load_behaviour(
            name, it | {"config": _with_copied_code(it["config"], run_dir / "code")}, config.registry, device
        )
        for name, it in policy["behaviours"].items()
    }
    context = Context(
        config, Streams(config.seed), device, agent_normalises=normalises(policy), early_seeds=policy["early_seeds"]
    )
    return Saved(Path(os.path.relpath(file)), policy["steps"], context, behaviours, policy["weights_sha256"], run_dir)


def root_in(words: Sequence[str]) -> str:
    """The folder under which a run's name is looked up."""
    return next((parse_value("root", word[5:]) for word in reversed(words) if word.startswith("root=")), "runs")


def _without(held_out: dict[str, Any], typed: Any) -> dict[str, Any]:
    """A key of `env` that is given now beats the run's `evaluator.env`, and another env beats all of that."""
    if not isinstance(typed, dict) or "name" in typed:
        return {}
    inner = {key: _without(it, typed[key]) for key, it in held_out.items() if key in typed and isinstance(it, dict)}
    return {key: it for key, it in held_out.items() if key not in typed} | {key: it for key, it in inner.items() if it}


def _with_copied_code(value: Any, code: Path) -> Any:
    """Point each `file.py` and `file.py:name` that is not here at the run's copy of it."""
    if isinstance(value, dict):
        return {key: _with_copied_code(item, code) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_copied_code(item, code) for item in value]
    if isinstance(value, str):
        stem, suffix, name = value.rpartition(".py")
        if suffix and name[:1] in ("", ":") and not Path(stem + suffix).exists():
            return next((f"{copy}{name}" for copy in sorted(code.rglob("*.py")) if copy.stem == Path(stem).name), value)
    return value
