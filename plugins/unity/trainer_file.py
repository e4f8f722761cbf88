"""An ML-Agents trainer file as an experiment: what concerns the whole run."""

import dataclasses
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import runner
from runner import InputError, provisional

from . import trainer_keys as keys
from .trainer_behaviours import behaviour_settings
from .trainer_parameters import as_curriculum, coach_of

_NO_LIMIT = 10**9
_OWNER = "an ML-Agents trainer file"


def read(document: Any) -> dict[str, Any]:
    """A lone behaviour's settings are the run's. Otherwise each has an entry, and `default_settings` are the run's."""
    values = _completed(document.values)
    file = provisional.build_settings(keys.TrainerFile, values, owner=_OWNER)
    for key, written in document.unclear.items():
        provisional.refuse_ambiguous(key, written, keys.TrainerFile, values, key.split("."))
    _refuse_other_trainers_keys(document.values, file)
    every = {"default_settings": file.default_settings} if file.default_settings else {}
    every |= {f"behaviors.{name}": it for name, it in file.behaviors.items()}
    if not every:
        raise InputError("behaviors is empty. Name a behaviour of the game in it, or give default_settings.")
    own = {where: behaviour_settings(it, where) for where, it in every.items()}
    run = dict(own.get("default_settings") or next(iter(own.values())))
    if len(every) > 1:
        run.pop("init_from", None)
        run["behaviours"] = {name: own[f"behaviors.{name}"] for name in file.behaviors}
        if file.default_settings and file.default_settings.init_path:
            run["init_from"] = own["default_settings"]["init_from"]

    # Those of `default_settings` reach the behaviours that the file names through their own.
    deciding = {f"behaviors.{name}": it for name, it in file.behaviors.items()} or every
    if coaches := coach_of(file) | _self_play(deciding):
        run["coach"] = {"name": list(coaches), **coaches}
    return _folders(file.checkpoint_settings) | run | _game(file) | _records(list(deciding.values()))


def _completed(given: Mapping[str, Any]) -> dict[str, Any]:
    """With what `default_settings` and each trainer's defaults add to a behaviour. An empty section is left out."""
    values = {key: it for key, it in given.items() if it is not None}
    default = values.get("default_settings")
    if isinstance(default, dict):
        default = values["default_settings"] = {"reward_signals": {"extrinsic": {}}} | _with_trainers_defaults(default)
    if isinstance(behaviors := values.get("behaviors"), dict):
        values["behaviors"] = {name: _with_trainers_defaults(_over(default, it)) for name, it in behaviors.items()}
    if isinstance(parameters := values.get("environment_parameters"), dict):
        values["environment_parameters"] = {name: as_curriculum(name, it) for name, it in parameters.items()}
    return values


def _over(default: Any, behavior: Any) -> Any:
    if not isinstance(behavior := {} if behavior is None else behavior, dict) or not isinstance(default, dict):
        return behavior
    if _trainer(default | behavior) != _trainer(default):
        default = {key: it for key, it in default.items() if key != "hyperparameters"}
    return _merged(default, behavior)


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merged(base.get(key), it) for key, it in over.items()}


def _trainer(behavior: Mapping[str, Any]) -> str:
    return str(behavior.get("trainer_type", "ppo")).lower()


def _with_trainers_defaults(behavior: Any) -> Any:
    if not (isinstance(behavior, dict) and isinstance(given := behavior.get("hyperparameters", {}), dict)):
        return behavior
    follows = dict.fromkeys(("beta_schedule", "epsilon_schedule"), given.get("learning_rate_schedule", "linear"))
    return behavior | {"hyperparameters": (keys.SAC_DEFAULTS if _trainer(behavior) == "sac" else follows) | given}


def _refuse_other_trainers_keys(values: Mapping[str, Any], file: keys.TrainerFile) -> None:
    written = {
        f"behaviors.{name}": (it, file.behaviors[str(name)]) for name, it in (values.get("behaviors") or {}).items()
    }
    for where, (given, behavior) in (
        {"default_settings": (values.get("default_settings"), file.default_settings)} | written
    ).items():
        for key in (given or {}).get("hyperparameters", ()):
            if behavior and key not in keys.HYPERPARAMETERS[behavior.trainer_type]:
                raise InputError(
                    f"{where}.hyperparameters.{key} is not a setting of {behavior.trainer_type}. Remove it."
                )


def _self_play(behaviors: Mapping[str, keys.Behavior]) -> dict[str, Any]:
    """One coach serves all teams."""
    plays = {
        where: dataclasses.replace(it.self_play, team_change=it.self_play.team_change or 5 * it.self_play.save_steps)
        for where, it in behaviors.items()
        if it.self_play
    }
    if not plays:
        return {}
    first, play = next(iter(plays.items()))
    for where in behaviors:
        if where not in plays:
            raise InputError(f"{first}.self_play cannot be honoured, because {where} has none. Give it to both.")
        for key in (key for key, it in vars(plays[where]).items() if it != getattr(play, key) and key != "swap_steps"):
            raise InputError(
                f"{where}.self_play.{key} cannot be honoured, because all behaviours share it. Give it as in {first}."
            )
    settings = {
        "window": play.window,
        "latest": play.play_against_latest_model_ratio,
        "save_every": play.save_steps,
        # ML-Agents counts the opponents' steps. So unequal teams give k × n/m and k × m/n, for k of the learner's.
        "swap_every": round(statistics.geometric_mean(it.swap_steps for it in plays.values())),
        "change_team_every": play.team_change,
        "initial_elo": play.initial_elo,
    }
    return {"self_play": settings}


def _game(file: keys.TrainerFile) -> dict[str, Any]:
    given, engine = file.env_settings, vars(file.engine_settings)
    env = {"name": "unity", "path": given.env_path, "args": given.env_args or []}
    env |= {key: it for key, it in engine.items() if not key.startswith("no_graphics")}
    own = {
        "copies": given.num_envs,
        "areas": given.num_areas,
        "graphics": False if engine["no_graphics"] else None,
        # The default stands in many files, and would keep two runs from sharing a machine.
        "port": None if given.base_port == keys.Environment().base_port else given.base_port,
        "restarts": _NO_LIMIT if given.max_lifetime_restarts < 0 else given.max_lifetime_restarts,
        "behaviours": None if file.default_settings else list(file.behaviors),
    }
    run = {"seed": None if given.seed < 0 else given.seed, "device": file.torch_settings.device}
    return {"env": _stated(env | own | {"timeout": given.timeout_wait})} | _stated(run)


def _records(behaviors: list[keys.Behavior]) -> dict[str, Any]:
    every = min(filter(None, (it.checkpoint_interval for it in behaviors if not it.even_checkpoints)), default=None)
    checkpoint = _stated({"keep": max(it.keep_checkpoints for it in behaviors), "every": every})
    log_every = min(filter(None, (it.summary_freq for it in behaviors)), default=None)
    return _stated({"callbacks": {"checkpoint": checkpoint}, "log_every": log_every})


def _folders(given: keys.Checkpoints) -> dict[str, Any]:
    """A run always resumes, unless it is forced to start again."""
    if given.inference:
        raise InputError("checkpoint_settings.inference cannot be honoured here. To play a policy: runner eval RUN")
    root = given.results_dir or ("results" if given.run_id else None)
    run = {
        "root": root,
        "study": given.run_id,
        "fresh": (given.force and not (given.resume or given.load_model)) or None,
    }
    if given.initialize_from:
        folder = Path(root or "results", given.initialize_from)
        if len(found := runner.RunFolder.under(folder) if folder.is_dir() else []) != 1:
            raise InputError(
                f"checkpoint_settings.initialize_from needs one run of Runner's in {folder}, which has {len(found)}.\n"
                "ML-Agents' weights cannot be read. Remove the key, and name any run of Runner's with init_from=RUN"
            )
        run["init_from"] = str(found[0].dir)
    return _stated(run)


def _stated(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: it for key, it in values.items() if it is not None}
