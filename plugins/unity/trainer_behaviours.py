"""One behaviour of an ML-Agents trainer file, as Runner's parts and their settings."""

import math
from fractions import Fraction
from typing import Any

from runner import InputError

from . import trainer_keys as keys

#: ML-Agents divides its continuous actions by 3.
_LOG_STD = round(-math.log(3), 4)
_SAC_CLONING_EPOCHS = 3


def behaviour_settings(given: keys.Behavior, where: str) -> dict[str, Any]:
    network = given.network_settings
    if network.deterministic:
        raise InputError(
            f"{where}.network_settings.deterministic cannot be honoured, because learning needs sampled actions.\n"
            "Remove it. Evaluations are deterministic as it is."
        )
    if network.memory and network.memory.memory_size % 2:
        raise InputError(f"{where}.network_settings.memory.memory_size must be even, as an LSTM has two states.")
    gamma, reward = _rewards(given, f"{where}.reward_signals")
    parts = _sac(given) if given.trainer_type == "sac" else _on_policy(given)
    hyper = given.hyperparameters
    parts["agent"] |= {"name": given.trainer_type, "activation": "silu", "normalise": network.normalize}
    parts["encoder"] |= {"name": "ml_agents", "image": network.vis_encode_type, "features": network.hidden_units}
    parts["encoder"]["lstm"] = network.memory.memory_size // 2 if network.memory else 0
    lr = _schedule(hyper.learning_rate, 0, hyper.learning_rate_schedule)
    parts["updater"] |= {"gamma": gamma, "lr": lr, "batch_size": hyper.batch_size} | _sequence(network)
    own = {"steps": given.max_steps, "reward": reward, "aux": _cloning(given, f"{where}.behavioral_cloning")}
    if given.init_path:
        if given.init_path.lower().endswith((".pt", ".onnx", ".nn")):
            raise InputError(
                f"{where}.init_path cannot be honoured, because ML-Agents' weights cannot be read.\n"
                "Give a run of Runner's or its policy file, or remove the key."
            )
        own["init_from"] = given.init_path
    return parts | own


def _on_policy(given: keys.Behavior) -> dict[str, Any]:
    hyper, layers = given.hyperparameters, _layers(given.network_settings)
    # The layers lie below any LSTM, which the critic then shares.
    shared = hyper.shared_critic or given.network_settings.memory
    clip = _schedule(hyper.epsilon, 0.1, hyper.epsilon_schedule)
    updater = {
        "rollout_size": hyper.buffer_size,
        "bootstrap_every": given.time_horizon,
        "epochs": hyper.num_epoch,
        "gae_lambda": hyper.lambd,
        "clip": clip,
        "value_clip": clip,
        "entropy": _schedule(hyper.beta, 1e-5, hyper.beta_schedule),
        "max_grad_norm": None,
        "critic_hidden": [] if hyper.shared_critic else layers,
    }
    agent = {"hidden": [] if shared else layers, "log_std": _LOG_STD}
    return {"agent": agent, "encoder": {"hidden": layers if shared else []}, "updater": updater}


def _sac(given: keys.Behavior) -> dict[str, Any]:
    hyper, layers = given.hyperparameters, _layers(given.network_settings)
    pace = Fraction(hyper.steps_per_update).limit_denominator(1000)
    # The updates of a pace such as 2.5 come in pairs.
    updater = {
        "buffer_size": hyper.buffer_size,
        "warmup": max(hyper.buffer_init_steps, hyper.batch_size),
        "update_every": pace.numerator,
        "gradient_steps": pace.denominator,
        "tau": hyper.tau,
        "temperature": hyper.init_entcoef,
        "critic_hidden": layers,
    }
    below = layers[:1] if given.network_settings.memory else []
    return {"agent": {"hidden": layers}, "encoder": {"hidden": below}, "updater": updater}


def _rewards(given: keys.Behavior, where: str) -> tuple[float, dict[str, Any]]:
    """The updater's discount, which is the first signal's, and the signals."""
    if not (signals := {name: it for name, it in vars(given.reward_signals).items() if it}):
        raise InputError(f"{where} is empty. Give it extrinsic, or leave it out.")
    gamma = next(iter(signals.values())).gamma
    reward = {name: _signal(it, given, gamma, f"{where}.{name}") for name, it in signals.items() if name != "extrinsic"}
    if extrinsic := given.reward_signals.extrinsic:
        reward = {"env": {"weight": extrinsic.strength, "scale": False}} | reward
    if gammas := {name: it.gamma for name, it in signals.items() if it.gamma != gamma}:
        reward["discounts"] = {"gammas": gammas}
    return gamma, {"name": list(reward), **reward}


def _signal(signal: keys.Curiosity, given: keys.Behavior, gamma: float, where: str) -> dict[str, Any]:
    hyper, is_sac = given.hyperparameters, given.trainer_type == "sac"
    network = signal.network_settings or keys.Network(hidden_units=signal.encoding_size or keys.Network().hidden_units)
    if network.vis_encode_type != "simple":
        raise InputError(
            f"{where}.network_settings.vis_encode_type cannot be honoured, because a reward signal chooses its network "
            "by the size of an image. Remove it."
        )
    own = {
        "weight": signal.strength,
        "lr": signal.learning_rate,
        "hidden": _layers(network),
        "batch_size": hyper.batch_size,
    }
    pace = hyper.reward_signal_steps_per_update or hyper.steps_per_update
    if not isinstance(signal, keys.GAIL):
        if pace != hyper.steps_per_update:
            raise InputError(
                f"{where.rpartition('.reward_signals')[0]}.hyperparameters.reward_signal_steps_per_update cannot be "
                f"honoured, because {where.rpartition('.')[2]} learns from each step once. Remove it."
            )
        return own | {"features": network.hidden_units}
    if signal.use_vail:
        raise InputError(
            f"{where}.use_vail cannot be honoured, because the discriminator has no bottleneck. Remove it."
        )
    return own | {
        "demos": _demos(signal.demo_path, where),
        # Runner's reward is 1 − γ times the log-odds, and ML-Agents' is about as large as the log-odds.
        "weight": round(signal.strength / (1 - min(gamma, 0.999)), 9),
        "actions": signal.use_actions,
        "every": max(1, round(pace if is_sac else hyper.batch_size / hyper.num_epoch)),
        "buffer_size": min(hyper.buffer_size, 10**7),
    }


def _cloning(given: keys.Behavior, where: str) -> dict[str, Any]:
    if not (cloning := given.behavioral_cloning):
        return {"name": []}
    hyper, is_sac = given.hyperparameters, given.trainer_type == "sac"
    settings = {
        "demos": _demos(cloning.demo_path, where),
        "weight": cloning.strength,
        "lr": hyper.learning_rate,
        "steps": cloning.steps or None,
        "every": given.time_horizon if is_sac else 1,
        "epochs": cloning.num_epoch or (_SAC_CLONING_EPOCHS if is_sac else hyper.num_epoch),
        "batch_size": cloning.batch_size or hyper.batch_size,
        "most_rows": cloning.samples_per_update or None,
    }
    return {"name": ["cloning"], "cloning": settings | _sequence(given.network_settings)}


def _demos(path: str, where: str) -> str:
    if not path:
        raise InputError(f"{where}.demo_path must name a .demo file, or a folder of them.")
    return path


def _layers(network: keys.Network) -> list[int]:
    return [network.hidden_units] * max(network.num_layers, 1)


def _sequence(network: keys.Network) -> dict[str, int]:
    return {"sequence": network.memory.sequence_length} if network.memory else {}


def _schedule(start: float, end: float, shape: str) -> float | str:
    return start if shape == "constant" else f"linear:{start}:{end}"
