"""The arguments that a saved model was made with, from the text that its file holds of them."""

import re
from typing import Any

import numpy as np

from .archive import PICKLED, Model, class_name, literals
from .expressions import parse
from .settings import DEFAULTS, linear

_OTHERS = (
    *("seed", "target_kl", "clip_range_vf", "target_update_interval", "replay_buffer_kwargs"),
    *("use_sde", "sde_sample_freq", "use_sde_at_warmup"),
)
#: What the weights themselves say, and what decided only the first weights.
_OF_THE_WEIGHTS = ("net_arch", "features_extractor_kwargs", "share_features_extractor", "ortho_init")
_NUMBER = r"[-+]?(?:inf|[0-9]+\.?[0-9]*(?:e[-+]?[0-9]+)?)"


def arguments_of(model: Model) -> tuple[dict[str, Any], list[str]]:
    """Those that can be read, with `policy_kwargs` spread among them, and the names of those that are only code."""
    data, unreadable = model.data, []
    given = {name: data[name] for name in (*DEFAULTS[model.algorithm], *_OTHERS) if name in data}
    for name, read in (("learning_rate", _schedule), ("clip_range", _schedule), ("train_freq", _frequency)):
        if isinstance(given.get(name), dict):
            given[name] = read(given[name])
            if given[name] is None:
                del given[name]
                unreadable.append(name)
    if isinstance(given.get("clip_range_vf"), dict):
        given["clip_range_vf"] = _schedule(given["clip_range_vf"]) or "a function"
    if isinstance(options := given.get("replay_buffer_kwargs"), dict) and "n_steps" in options:
        # The algorithm's own n_steps and gamma, passed on.
        del given["replay_buffer_kwargs"]
    for name in ("replay_buffer_class", "rollout_buffer_class"):
        if (module := (data.get(name) or {}).get("__module__")) not in (None, "stable_baselines3.common.buffers"):
            given[name] = "HerReplayBuffer" if ".her." in module else module
    if data.get("action_noise"):
        given["action_noise"] = _noise(data["action_noise"])
    if model.algorithm == "a2c":
        # A model that uses RMSprop names it in its policy_kwargs.
        given["use_rms_prop"] = False
    for name, value in data["policy_kwargs"].items():
        if name not in (":type:", PICKLED, *_OF_THE_WEIGHTS):
            given[name] = class_name(value) if isinstance(value, str) else value
    return given, unreadable


def numbers(text: str) -> np.ndarray:
    """Those of an array as NumPy prints it."""
    return np.array(re.findall(_NUMBER, text), float)


def _schedule(value: dict[str, Any]) -> float | str | None:
    """None for a function of the user's."""
    text = value.get("value_schedule") or "{}({})".format(
        class_name(value[":type:"]).rpartition(".")[2],
        ", ".join(f"{name}={it}" for name, it in value.items() if name[0] not in ":_"),
    )
    if found := re.fullmatch(rf"(\w+)\(((?:\w+={_NUMBER}(?:, )?)+)\)", text):
        match found[1], parse(f"dict({found[2]})", "A schedule"):
            case "ConstantSchedule", {"val": rate}:
                return float(rate)
            case "LinearSchedule", {"start": start, "end": end, "end_fraction": share}:
                return linear(start, end, share)
            case "SimpleLinearSchedule", {"initial_value": start}:
                return linear(start, 0)
    # Earlier versions keep a constant in a closure, where it is the only float.
    written = literals(value)
    rates = [it for it in written if isinstance(it, float)]
    is_constant = any(str(it).endswith("constant_fn.<locals>.func") for it in written)
    return rates[0] if is_constant and len(rates) == 1 else None


def _frequency(value: dict[str, Any]) -> tuple[int, str] | None:
    """A named tuple has no attributes to print, so its two values are only in the pickle."""
    match [it for it in literals(value) if isinstance(it, int) or it in ("step", "episode")]:
        case [int(amount), str(unit)]:
            return amount, unit
    return None


def _noise(value: dict[str, Any]) -> dict[str, float] | str:
    """As text, unless it has a mean of 0 and one spread for all actions."""
    name = class_name(value[":type:"]).rpartition(".")[2]
    text = value.get("_base_noise") or f"{name}(mu={value.get('_mu')}, sigma={value.get('_sigma')})"
    found = re.fullmatch(r"(Normal|OrnsteinUhlenbeck)ActionNoise\(mu=(.*), sigma=(.*)\)", text, re.DOTALL)
    if not found or numbers(found[2]).any() or len(spreads := set(numbers(found[3]).tolist())) != 1:
        return text
    if found[1] == "Normal":
        return {"sigma": spreads.pop()}
    # The noise for several envs does not print these two.
    return {"sigma": spreads.pop(), "theta": value["_theta"], "dt": value["_dt"]} if "_dt" in value else text
