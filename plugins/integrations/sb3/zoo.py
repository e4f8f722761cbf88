"""An entry of an RL Baselines3 Zoo file as an experiment file."""

import contextlib
import importlib.util
import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import yaml

import runner
from runner import InputError, provisional

from .expressions import parse
from .settings import (
    DEFAULTS,
    ON_POLICY,
    VALUE_CLIP_NOTE,
    Settings,
    check_data,
    compose,
    leave_out,
    linear,
    refuse_rest,
    translate,
)

_ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
#: The Zoo evaluates these where they are text.
_EXPRESSIONS = ("policy_kwargs", "normalize", "env_kwargs")
_POLICIES = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")
#: Those that have one features extractor, and take discrete actions.
_ONE_NETWORK = (*ON_POLICY, "dqn", "qrdqn")


def import_entry(
    path: Path, name: str, overrides: Sequence[str] = (), algorithm: str | None = None, without: Collection[str] = ()
) -> tuple[str, list[str]]:
    """The text of the file, and the ways in which it will not train as the Zoo's entry does, which it lists too."""
    algorithm = (algorithm or path.stem).lower()
    entries = _read(path)
    if algorithm not in DEFAULTS:
        raise InputError(
            f"{path} is taken to be for {algorithm}, and only these can be imported: {', '.join(DEFAULTS)}.\n"
            "If it is for one of them, say which with --algorithm"
        )
    chosen = name if name in entries else "atari" if name.startswith("ALE/") or "NoFrameskip-" in name else "default"
    missing = InputError(f"{path} has no entry {name}.{runner.suggest(name, entries)}")
    if not isinstance(entries.get(chosen), dict):
        raise missing
    source, notes = f"{chosen} in {path}", [f"Left out: {', '.join(without)}"] if without else []
    try:
        check_data(entries[chosen], source)
        given = _arguments(entries[chosen])
        check_data(given, source)
        leave_out(given, without, source)
        env = ({} if name in ("default", "atari") else {"env.id": name}) | _env(given, notes)
        log_std, networks = float(given.get("log_std_init", 0)), _networks(algorithm, given)
        settings = {"steps": int(float(given.pop("n_timesteps")))} | env | translate(algorithm, given) | networks
        settings |= _normalising(given)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{source} is not as the Zoo writes its entries ({error!r}).") from None
    refuse_rest(given, source)
    for word in overrides:
        key, has_value, text = word.partition("=")
        if not has_value or not key[:1].isalpha():
            raise InputError(f"{word} is not KEY=VALUE.")
        if key == "env":
            raise InputError(f"The entry decides {word}. For another env with its settings, give env.id={text}")
        settings[f"{key}.name" if f"{key}.name" in settings else key] = provisional.parse_value(key, text)
    if "env.id" not in settings and name == "default":
        settings["env.id"] = "CartPole-v1" if algorithm in _ONE_NETWORK else "Pendulum-v1"
        notes.append("This entry is for any env. Put yours in env.id.")
    compose(settings)
    try:
        actions = _action_space(settings)
    except InputError as error:
        if chosen == "default" != name and "env.id" not in "".join(overrides):
            raise InputError(f"{missing}\nIts default entry is for any env that can be made. {error}") from None
        actions = None
        notes.append(f"The env cannot be made here, so any bounds of its actions are taken to be ±1. {error}")
    spread = "exploration.log_std" if settings.get("exploration.name") == "sde" else "agent.log_std"
    if algorithm in ON_POLICY and spread not in settings:
        settings |= _spread(spread, log_std, actions)
    notes += [VALUE_CLIP_NOTE] if "updater.value_clip" in settings else []
    header = [f"The entry {chosen} of RL Baselines3 Zoo's {path.name}, with Stable-Baselines3's defaults.", *notes]
    comment = "".join(f"# {line}\n" for line in "\n".join(header).splitlines())
    return comment + provisional.as_yaml(_nested(settings)), notes


def _read(path: Path) -> dict[str, Any]:
    """Not with Runner's own reader, which refuses the Zoo's `!!float`."""
    try:
        entries = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not plain YAML: {error}") from None
    if not isinstance(entries, dict):
        raise InputError(f"{path} must hold an entry for each env, as the files in the Zoo's hyperparams do.")
    return {str(name): it for name, it in entries.items()}


def _arguments(entry: dict[str, Any]) -> dict[str, Any]:
    """As the Zoo would give them to the algorithm, with those of `policy_kwargs` beside the rest."""
    given = {key: parse(it, key) if key in _EXPRESSIONS and isinstance(it, str) else it for key, it in entry.items()}
    given |= given.pop("policy_kwargs", None) or {}
    for key in given.keys() & {"learning_rate", "clip_range", "clip_range_vf"}:
        if key == "clip_range_vf" and given[key] is None:
            continue
        rate = str(given[key])
        given[key] = linear(rate.removeprefix("lin_"), 0) if rate.startswith("lin_") else float(rate)
    if (kind := given.get("noise_type")) in ("normal", "ornstein-uhlenbeck"):
        drift = {} if kind == "normal" else {"theta": 0.15, "dt": 0.01}
        given["action_noise"] = {"sigma": float(given.pop("noise_std")), **drift}
        del given["noise_type"]
    return given


def _env(given: dict[str, Any], notes: list[str]) -> Settings:
    listed = given.pop("env_wrapper", None) or []
    listed = listed if isinstance(listed, list) else [listed]
    wrappers: list[Any] = [next(iter(it.items())) if isinstance(it, dict) else (it, {}) for it in listed]
    settings: Settings = {"env.name": "gym"}
    if wrappers[:1] == [(_ATARI_WRAPPER, {})]:
        del wrappers[0]
        settings = {"env.name": "atari", "env.frame_stack": 1, "reward.env.clip": 1}
        notes.append("AtariWrapper presses Fire at the start of each life. Here the agent has to learn to.")
    if (frames := given.pop("frame_stack", None)) is not None:
        settings["env.frame_stack"] = frames
        notes.append("Before an episode's first frame, VecFrameStack stacks zeros, and env.frame_stack that frame.")
    if kwargs := given.pop("env_kwargs", None):
        settings["env.kwargs"] = kwargs
    # Finding a top-level package imports nothing.
    if absent := [name for name, _ in wrappers if not importlib.util.find_spec(name.partition(".")[0])]:
        given["env_wrapper"] = f"{absent[0]}, which is not installed"
    elif wrappers:
        settings["env.wrappers"] = [{"name": _wrapper_name(name), **(kwargs or {})} for name, kwargs in wrappers]
    return settings


def _wrapper_name(name: str) -> str:
    """The modules inside `gymnasium.wrappers` have changed from version to version."""
    module, _, cls = name.rpartition(".")
    return cls if module.startswith(("gymnasium.wrappers", "gym.wrappers")) else f"{module}:{cls}"


def _networks(algorithm: str, given: dict[str, Any]) -> Settings:
    policy, on_policy = given.pop("policy", "MlpPolicy"), algorithm in ON_POLICY
    shares = algorithm in _ONE_NETWORK
    if policy not in _POLICIES:
        given["policy"] = policy
    usual = [64, 64] if shares else [256, 256] if algorithm in ("sac", "tqc") else [400, 300]
    settings: Settings = {"encoder.name": "identity"}
    if policy == "CnnPolicy":
        usual = [] if shares else [256, 256]
        settings = {"encoder.name": "nature"}
        if set(given.get("features_extractor_kwargs", ())) == {"features_dim"}:
            settings["encoder.features"] = given.pop("features_extractor_kwargs")["features_dim"]
    elif policy == "MultiInputPolicy":
        settings = {"encoder.name": "auto"}
    # Runner's critics always read the policy's features.
    if given.pop("share_features_extractor", shares) is False and policy == "CnnPolicy":
        given["policy"] = "CnnPolicy, with a second CNN for the critics"
    if given.get("n_critics") == (1 if algorithm == "ddpg" else 2):
        del given["n_critics"]
    layers = given.pop("net_arch", None)
    layers = (
        usual if layers is None else layers[0] if isinstance(layers, list) and dict in map(type, layers[:1]) else layers
    )
    if not isinstance(layers, dict):
        return settings | {"agent.hidden": layers}
    critic = layers.get("vf" if on_policy else "qf", [])
    settings["agent.hidden"] = layers.get("pi", [])
    return settings | ({} if critic == settings["agent.hidden"] else {"updater.critic_hidden": critic})


def _normalising(given: dict[str, Any]) -> Settings:
    wanted = given.pop("normalize", False)
    options = dict(wanted) if isinstance(wanted, dict) else {}
    on = isinstance(wanted, dict) or bool(wanted)
    settings = {"agent.normalise": options.pop("norm_obs", on), "reward.env.scale": options.pop("norm_reward", on)}
    if others := {key: it for key, it in options.items() if key not in ("clip_obs", "clip_reward") or it != 10}:
        given["normalize"] = others
    return settings


def _action_space(settings: Settings) -> gym.Space[Any]:
    """Without the wrappers that are not Gymnasium's, so that no code which the Zoo's file names is run."""
    wrappers = [
        it for it in settings.get("env.wrappers", ()) if ":" not in str(it["name"] if isinstance(it, dict) else it)
    ]
    env = compose(settings | {"env.wrappers": wrappers}).part("env")
    with contextlib.closing(env.cls.make_game(env.settings)) as game:
        space: gym.Space[Any] = game.spaces(provisional.DEFAULT)[1]
        return space


def _spread(key: str, log_std: float, actions: gym.Space[Any] | None) -> Settings:
    """`log_std_init` is in the env's own units, and the setting `key` in those where the bounds are ±1."""
    if actions is None:
        return {key: log_std}
    radii = runner.Spaces(gym.spaces.Discrete(1), actions).action.radius
    if not len(radii):
        return {}
    if not np.allclose(radii, radii[0]):
        raise InputError(
            f"log_std_init cannot be carried over: it is in the units of {actions}, whose ranges differ.\n"
            f"Add {key}={log_std:g}, or another value for actions that are scaled to run from −1 to 1."
        )
    return {key: round(log_std - math.log(radii[0]), 6)}


def _nested(settings: Settings) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in sorted(settings.items(), key=lambda it: ("." in it[0], not it[0].endswith(".name"))):
        *branches, leaf = key.split(".")
        node = tree
        for branch in branches:
            node = node.setdefault(branch, {})
        node[leaf] = value
    return tree
