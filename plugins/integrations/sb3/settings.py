"""The arguments of a Stable-Baselines3 algorithm as Runner's settings, by dotted key.

Each argument is taken out of a dict as it is translated. Whatever is left at the end is refused by name.
"""

import json
import math
import re
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import runner
from runner import InputError

from .expressions import parse

Settings = dict[str, Any]

_ON_POLICY: Settings = {"n_steps": 2048, "gae_lambda": 0.95, "ent_coef": 0.0, "vf_coef": 0.5, "max_grad_norm": 0.5}
_ON_POLICY |= {"normalize_advantage": True}
_OFF_POLICY: Settings = {"buffer_size": 1_000_000, "learning_starts": 100, "batch_size": 256, "tau": 0.005}
_OFF_POLICY |= {"n_steps": 1, "train_freq": 1, "gradient_steps": 1}
_EPSILON = {"exploration_initial_eps": 1.0, "exploration_final_eps": 0.05, "exploration_fraction": 0.1}
_SMOOTHING = {"policy_delay": 2, "target_policy_noise": 0.2, "target_noise_clip": 0.5}
_TEMPERATURE = {"ent_coef": "auto", "target_entropy": "auto"}
#: The arguments that can be translated, with their defaults in version 2.9. TQC and QR-DQN are sb3-contrib's.
DEFAULTS: dict[str, dict[str, Any]] = {
    name: {"gamma": 0.99, "n_envs": 1} | own
    for name, own in {
        "ppo": _ON_POLICY | {"learning_rate": 3e-4, "batch_size": 64, "n_epochs": 10, "clip_range": 0.2},
        "a2c": _ON_POLICY | {"learning_rate": 7e-4, "n_steps": 5, "gae_lambda": 1.0, "normalize_advantage": False},
        "dqn": _OFF_POLICY
        | _EPSILON
        | {"learning_rate": 1e-4, "batch_size": 32, "tau": 1.0, "train_freq": 4}
        | {"target_update_interval": 10_000, "max_grad_norm": 10},
        "qrdqn": _OFF_POLICY
        | _EPSILON
        | {"learning_rate": 5e-5, "batch_size": 32, "tau": 1.0, "train_freq": 4, "n_quantiles": 200}
        | {"exploration_final_eps": 0.01, "exploration_fraction": 0.005}
        | {"target_update_interval": 10_000, "max_grad_norm": None},
        "sac": _OFF_POLICY | _TEMPERATURE | {"learning_rate": 3e-4},
        "tqc": _OFF_POLICY
        | _TEMPERATURE
        | {"learning_rate": 3e-4, "n_critics": 2, "n_quantiles": 25, "top_quantiles_to_drop_per_net": 2},
        "td3": _OFF_POLICY | _SMOOTHING | {"learning_rate": 1e-3},
        "ddpg": _OFF_POLICY | {"learning_rate": 1e-3},
    }.items()
}
ON_POLICY = ("ppo", "a2c")

_MOST_VALUES = 10_000
_RENAMED = {
    "n_envs": "env.copies",
    "learning_rate": "updater.lr",
    "clip_range": "updater.clip",
    "n_epochs": "updater.epochs",
    "ent_coef": "updater.entropy",
    "vf_coef": "updater.value_weight",
    "normalize_advantage": "updater.standardise",
    "learning_starts": "updater.warmup",
    "target_policy_noise": "updater.target_noise",
    "n_critics": "updater.critic_count",
    "n_quantiles": "updater.quantiles",
    "top_quantiles_to_drop_per_net": "updater.drop",
}
#: Arguments that Runner has nothing for, with the values at which they do nothing.
_OFF: dict[str, tuple[Any, ...]] = {
    "use_sde": (False,),
    "squash_output": (False,),
    "full_std": (True,),
    "use_expln": (False,),
    "target_kl": (None,),
    "clip_range_vf": (None, -1),
    "replay_buffer_class": (None,),
    "rollout_buffer_class": (None,),
    "replay_buffer_kwargs": (None, {}),
    "rollout_buffer_kwargs": (None, {}),
    "action_noise": (None,),
    "normalize_images": (True,),
}
#: These change no weight. `log_std_init` is read where it does.
_WITHOUT_EFFECT = ("verbose", "tensorboard_log", "stats_window_size", "optimize_memory_usage", "device", "log_std_init")
_ONLY_WITH_SDE = ("sde_sample_freq", "use_sde_at_warmup", "full_std", "use_expln", "clip_mean")
VALUE_CLIP_NOTE = (
    "clip_range_vf takes the clipped error alone. updater.value_clip takes the larger of that and the plain error."
)
_ACTIVATIONS = {name: name.lower() for name in ("Tanh", "ReLU", "GELU", "ELU", "SiLU", "SELU", "Mish")}
_ACTIVATIONS["LeakyReLU"] = "leaky_relu"


def translate(algorithm: str, given: dict[str, Any]) -> Settings:
    """All settings but the networks' shapes and the env. `given` has `policy_kwargs` spread among the rest."""
    values = {name: given.pop(name, default) for name, default in DEFAULTS[algorithm].items()}
    # Runner adds each of these by itself, and Stable-Baselines3 does not.
    settings: Settings = {"agent.name": algorithm, "preset": "none", "agent.normalise": False}
    settings |= {"reward.env.scale": False, "env.masks": False}
    settings["agent.activation"] = _activation(given.pop("activation_fn", None), algorithm)
    settings |= _optimiser(algorithm, given) | _sde(algorithm, values, given)
    settings |= _ppo_limits(given) if algorithm == "ppo" else {}
    if algorithm in ON_POLICY:
        settings["updater.horizon"] = values.pop("n_steps")
        settings |= {} if given.pop("ortho_init", True) else {"agent.orthogonal": False}
    else:
        settings |= _replay(values, given) | _hindsight(given)
        settings |= {"dqn": _dqn, "qrdqn": _qrdqn, "sac": _sac, "tqc": _sac}.get(algorithm, _action_noise)(
            values, given
        )
    if (seed := given.pop("seed", None)) is not None:
        settings["seed"] = seed
    return settings | {_RENAMED.get(name, f"updater.{name}"): value for name, value in values.items()}


def refuse_rest(rest: Mapping[str, Any], source: object) -> None:
    """Refuse the arguments that no translation has taken."""
    left = {name: it for name, it in rest.items() if name not in _WITHOUT_EFFECT and it not in _OFF.get(name, ())}
    if left:
        shown = reprlib.Repr()
        shown.maxstring = 80
        listed = ", ".join(f"{name}={shown.repr(value)}" for name, value in left.items())
        raise InputError(
            f"{source} has settings that Runner cannot carry over: {listed}\n"
            f"To import the rest, which will then train differently, add: --without {','.join(left)}"
        )


def check_data(given: Any, source: object) -> None:
    """Someone else's values must not become Hydra's instructions, nor grow without end through YAML's aliases."""
    waiting = [given]
    for _ in range(_MOST_VALUES):
        if not waiting:
            return
        value = waiting.pop()
        if isinstance(value, dict | list | tuple):
            waiting += value.items() if isinstance(value, dict) else value
        elif isinstance(value, str) and ("${" in value or "_target_" in value):
            raise InputError(f"{source} holds {value[:80]}, which Hydra would act on. Write a plain value.")
    raise InputError(f"{source} has more than {_MOST_VALUES:,} values.")


def leave_out(given: dict[str, Any], names: Collection[str], source: object) -> None:
    for name in names:
        if name not in given:
            raise InputError(f"--without {name}: {source} has no such setting.{runner.suggest(name, given)}")
        del given[name]


def compose(settings: Settings, overrides: Sequence[str] = ()) -> runner.Config:
    """The user's primary config is left out, as it could change the networks."""
    words = [f"{key.removesuffix('.name')}={_word(value)}" for key, value in settings.items()]
    return runner.compose(["--config-name=", *words, *overrides])


def _word(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _activation(name: Any, algorithm: str) -> str:
    if name is None:
        return "tanh" if algorithm in ON_POLICY else "relu"
    module, _, cls = str(name).rpartition(".")
    if module not in ("nn", "th.nn", "torch.nn", "torch.nn.modules.activation") or cls not in _ACTIVATIONS:
        raise InputError(f"activation_fn={name} cannot be carried over. These can: nn.{', nn.'.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[cls]


def _optimiser(algorithm: str, given: dict[str, Any]) -> Settings:
    """Runner's own Adam where it is the same. A file never chooses a class from outside torch."""
    name, options = given.get("optimizer_class"), given.get("optimizer_kwargs") or {}
    options = parse(options, "optimizer_kwargs") if isinstance(options, str) else options
    check_data(options, "optimizer_kwargs")
    if algorithm == "qrdqn" and name is None:
        # There sb3-contrib replaces any optimizer_kwargs by the paper's, which are Runner's too.
        given.pop("optimizer_kwargs", None)
        return {}
    if algorithm == "a2c":
        rmsprop, eps = given.pop("use_rms_prop", True), given.pop("rms_prop_eps", 1e-5)
        name, options = (
            ("torch.optim.RMSprop", {"alpha": 0.99, "eps": eps}) if rmsprop and not name else (name, options)
        )
    module, _, cls = str(name or "torch.optim.Adam").rpartition(".")
    if not re.fullmatch(r"((th|torch)\.)?optim(\.\w+)?", module):
        return {}
    if cls == "Adam" and algorithm in ON_POLICY and given.get("optimizer_kwargs") is None:
        options = {"eps": 1e-5}
    given.pop("optimizer_class", None)
    given.pop("optimizer_kwargs", None)
    if cls == "Adam" and algorithm not in ("a2c", "qrdqn") and options == ({"eps": 1e-5} if algorithm == "ppo" else {}):
        return {}
    return {f"updater.optimiser.{key}": it for key, it in {**options, "name": f"torch.optim.{cls}"}.items()}


def _ppo_limits(given: dict[str, Any]) -> Settings:
    """What is off, or is a function, stays in `given`."""
    keys = {"target_kl": "updater.target_kl", "clip_range_vf": "updater.value_clip"}
    return {key: given.pop(name) for name, key in keys.items() if given.get(name) not in (*_OFF[name], "a function")}


def _sde(algorithm: str, values: Mapping[str, Any], given: dict[str, Any]) -> Settings:
    if not given.get("use_sde") or algorithm not in (*ON_POLICY, "sac", "tqc"):
        for name in _ONLY_WITH_SDE:
            given.pop(name, None)
        return {}
    del given["use_sde"]
    # Stable-Baselines3 also draws new matrices as each rollout starts.
    rollout = values["n_steps" if algorithm in ON_POLICY else "train_freq"]
    steps, unit = rollout if isinstance(rollout, list | tuple) else (rollout, "step")
    intervals = [int(given.pop("sde_sample_freq", -1)), int(steps) if unit == "step" else -1]
    settings: Settings = {"name": "sde", "every": min((it for it in intervals if it > 0), default=None)}
    if algorithm not in ON_POLICY:
        limit = float(given.pop("clip_mean", 2))
        settings |= {"log_std": float(given.get("log_std_init", -3)), "clip_mean": limit if limit > 0 else None}
        settings["in_warmup"] = given.pop("use_sde_at_warmup", False)
    return {f"exploration.{name}": value for name, value in settings.items()}


def _replay(values: dict[str, Any], given: dict[str, Any]) -> Settings:
    frequency, steps = values.pop("train_freq"), values.pop("gradient_steps")
    amount, unit = frequency if isinstance(frequency, list | tuple) else (frequency, "step")
    if unit not in ("step", "episode"):
        raise InputError(f"train_freq must count in step or episode, not {unit}.")
    # Stable-Baselines3 counts a step of all copies as one.
    every = int(amount) * int(values["n_envs"]) if unit == "step" else f"{amount}episodes"
    if steps == -1 and unit == "episode":
        given["gradient_steps"] = steps
    values["gradient_steps"] = every if steps == -1 else steps
    return {"updater.update_every": every, "updater.n_step": values.pop("n_steps")}


def _hindsight(given: dict[str, Any]) -> Settings:
    if given.get("replay_buffer_class") != "HerReplayBuffer":
        return {}
    del given["replay_buffer_class"]
    options = given.pop("replay_buffer_kwargs", None) or {}
    options = dict(parse(options, "replay_buffer_kwargs") if isinstance(options, str) else options)
    check_data(options, "replay_buffer_kwargs")
    strategy, goals = options.pop("goal_selection_strategy", "future"), options.pop("n_sampled_goal", 4)
    given["replay_buffer_kwargs"] = {key: it for key, it in options.items() if (key, it) != ("copy_info_dict", False)}
    return {"replay.name": "her", "replay.strategy": str(strategy).lower(), "replay.goals": goals}


def _dqn(values: dict[str, Any], given: dict[str, Any]) -> Settings:
    copies, epsilon = int(values["n_envs"]), [values.pop(name) for name in _EPSILON]
    return {
        "updater.double": False,
        "updater.target_every": max(int(values.pop("target_update_interval")) // copies, 1) * copies,
        "exploration.epsilon": linear(*epsilon),
    }


def _qrdqn(values: dict[str, Any], given: dict[str, Any]) -> Settings:
    return _dqn(values, given) | {"agent.quantiles": values.pop("n_quantiles")}


def _sac(values: dict[str, Any], given: dict[str, Any]) -> Settings:
    weight, entropy = str(values.pop("ent_coef")), values.pop("target_entropy")
    # The count starts again at each update, so in an update of one gradient step every interval is 1.
    if 1 in (given.get("target_update_interval"), values["gradient_steps"]):
        given.pop("target_update_interval", None)
    if not weight.startswith("auto"):
        # Runner keeps its logarithm, so it cannot be 0.
        return {"updater.temperature": max(float(weight), 1e-12), "updater.learn_temperature": False}
    target = {} if entropy == "auto" else {"updater.target_entropy": float(entropy)}
    return {"updater.temperature": float(weight.partition("_")[2] or 1), **target}


def _action_noise(values: dict[str, Any], given: dict[str, Any]) -> Settings:
    match given.get("action_noise"):
        case {"sigma": sigma, "theta": theta, "dt": dt}:
            del given["action_noise"]
            noise = {"name": "ornstein_uhlenbeck", "sigma": sigma * math.sqrt(dt), "theta": theta * dt}
        case {"sigma": sigma}:
            del given["action_noise"]
            noise = {"sigma": sigma}
        case _:
            noise = {"sigma": 0.0}
    return {f"exploration.{name}": value for name, value in noise.items()}


def linear(start: Any, end: Any, share: Any = 1) -> float | str:
    return runner.Schedule(float(start), float(end), float(share)).plain() if float(share) else float(end)
