"""`init_from`: behaviours that start from a saved policy's weights, or play it as it is."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner.core.errors import InputError, tell
from runner.core.spaces import Spaces
from runner.parts.base import Context
from runner.parts.updater import Updater
from runner.storage.archive import read_archive, write_archive
from runner.storage.policies import policy_file, read_policy
from runner.training.behaviour import Behaviour
from runner.training.policy import load_behaviour

#: Beside the policy of an imported run. A policy file holds only the agent.
_CRITICS = "critics.safetensors"


def take_weights(behaviours: Iterable[Behaviour], must_match: bool = True) -> None:
    """Load the tensors whose names and shapes match, and list the rest."""
    by_source: dict[str, list[Behaviour]] = {}
    for behaviour in behaviours:
        if behaviour.updater is not None and (source := behaviour.context.config.init_from):
            by_source.setdefault(source, []).append(behaviour)
    for source, takers in by_source.items():
        saved = read_policy(source, takers[0].context.config.root)["behaviours"]
        loaded, left = 0, []
        for behaviour in takers:
            entry = _entry_for(behaviour.name, saved) or {}
            weights = entry.get("weights", {})
            own = {key: it for key, it in behaviour.agent.state_dict().items() if key != "warming"}
            weights = {key: it for key, it in weights.items() if key != "warming"}
            fit = {key: torch.tensor(it) for key, it in weights.items() if key in own and own[key].shape == it.shape}
            if wrapped := bool(entry) and _saw_wrappers_normalise(entry, behaviour.agent.spaces):
                # Its own statistics, if it has any, are not those of raw observations.
                fit = {key: it for key, it in fit.items() if not key.startswith("normaliser.")}
            if "normaliser.mean" not in fit:
                # Its count alone would freeze a normaliser at statistics that it never measured.
                fit.pop("normaliser.count", None)
            behaviour.agent.load_state_dict(fit, strict=False)
            if fit:
                if not wrapped:
                    _keep_inputs_as_trained(behaviour, source, weights)
                for change in _other_meanings(behaviour, entry):
                    tell(f"{source} was trained with {change}", "warning")
                    behaviour.context.note("init_from", behaviour=behaviour.name, trained_with=change)
            loaded += len(fit)
            left += sorted((own.keys() | weights.keys()) - fit.keys())
            if fit and behaviour.updater is not None:
                if fit.keys() >= weights.keys():
                    _take_critics(behaviour, behaviour.updater, source)
                behaviour.updater.weights_replaced()
        if must_match and not loaded:
            raise InputError(f"init_from={source} has no tensor whose name and shape match this agent's.")
        rest = f" These do not match: {', '.join(left)}" if left else ""
        tell(f"Loaded {loaded} tensors from {source}.{rest}", "note")


def write_critics(policy: Path, behaviour: Behaviour, tensors: Mapping[str, torch.Tensor]) -> None:
    """For `init_from` to find, with what they were trained on."""
    arrays = {key: it.numpy(force=True) for key, it in tensors.items()}
    write_archive(policy.with_name(_CRITICS), "critics", {"of": _estimated(behaviour), "tensors": arrays})


def load_critics(updater: Updater, tensors: Mapping[str, Any]) -> bool:
    """Load them all by their dotted names among the updater's attributes, or none if one does not fit."""
    own: dict[str, torch.Tensor] = {}
    for name in {key.partition(".")[0] for key in tensors}:
        found = getattr(updater, name, None)
        own |= found.state_dict(prefix=f"{name}.") if isinstance(found, torch.nn.Module) else {name: found}  # type: ignore[dict-item]
    if {key: getattr(it, "shape", None) for key, it in own.items()} != {key: it.shape for key, it in tensors.items()}:
        return False
    for key, it in own.items():
        it.detach().copy_(torch.asarray(tensors[key], copy=True))
    return True


def _take_critics(behaviour: Behaviour, updater: Updater, source: str) -> None:
    policy = policy_file(source, behaviour.context.config.root)
    if not (file := policy.with_name(_CRITICS)).is_file():
        return
    saved, own = read_archive(file, "critics"), _estimated(behaviour)
    if other := [f"{key}={it}" for key, it in saved["of"].items() if own[key] != it]:
        tell(f"The critics of {source} are not loaded: they were trained with {', '.join(other)}", "note")
    elif load_critics(updater, saved["tensors"]):
        tell(f"Loaded the critics of {source}.", "note")
    else:
        tell(f"The critics of {source} are not loaded: their layers differ from this updater's.", "note")


def _estimated(behaviour: Behaviour) -> dict[str, Any]:
    """The settings that decide what a critic's values mean."""
    config = behaviour.context.config
    scaled = any(it.plain().get("scale") for it in config.parts("reward") if it.name == "env")
    gamma = config.part("updater").plain().get("gamma")
    return {"updater": config.part("updater").part, "updater.gamma": gamma, "reward.env.scale": str(scaled).lower()}


def _saw_wrappers_normalise(entry: Mapping[str, Any], own: Spaces) -> bool:
    """Whether a saved behaviour was trained with the env doing the normalising that this agent does itself."""
    then = Spaces.from_plain(entry["spaces"])
    return bool(own.normalised) and not then.normalised and then.observation.space != own.observation.space


def _keep_inputs_as_trained(behaviour: Behaviour, source: str, weights: Mapping[str, Any]) -> None:
    """Weights are of no use on observations that are scaled otherwise than those they were trained on."""
    normaliser, mean = behaviour.agent.normaliser, weights.get("normaliser.mean")
    vector = behaviour.agent.spaces.observation.fields.get("vector")
    if normaliser is not None and mean is None:
        normaliser.freeze()
        tell(f"{source} was trained on observations as they are, so this run's normaliser stays off.", "note")
    elif normaliser is None and mean is not None and mean.shape == vector:
        raise InputError(
            f"{source} was trained on normalised observations. To keep its skill, add agent.normalise=true"
        )


def _other_meanings(behaviour: Behaviour, entry: Mapping[str, Any]) -> Iterator[str]:
    """What makes the same weights act otherwise here, although their shapes fit."""
    spaces, own = Spaces.from_plain(entry["spaces"]), behaviour.agent.spaces
    then, now = spaces.action, own.action
    if (then.choices, then.continuous) == (now.choices, now.continuous):
        if not (np.array_equal(then.centre, now.centre) and np.array_equal(then.radius, now.radius)):
            yield (
                f"other action bounds: {then.space}, and this env has {now.space}.\n"
                "Each action is rescaled from the old bounds to the new ones, so the policy acts otherwise here."
            )
        elif not np.array_equal(then.starts, now.starts) or then.columns != now.columns:
            yield f"the actions {then.space}, and this env has {now.space}. Each is taken by its position."
    for name, image in own.observation.images.items():
        if name in spaces.observation.images and spaces.observation.images[name].scale != image.scale:
            yield f"images in {spaces.observation.space}, which are scaled otherwise than {own.observation.space}."
    for key in ("agent", "encoder"):
        was, given = (
            entry["config"][key].get("activation"),
            behaviour.context.config.part(key).plain().get("activation"),
        )
        if was and given and was != given:
            yield f"{key}.activation={was}, and this run has {given}. To keep its skill, give that."


def saved_behaviour(source: str, context: Context) -> Behaviour:
    """A saved policy, built by its own config, to play as the behaviour of `context`."""
    name, saved = context.behaviour, read_policy(source, context.config.root)["behaviours"]
    entry = _entry_for(name, saved)
    if entry is None:
        raise InputError(f"{source} holds the behaviours {', '.join(saved)}, and none is named {name}.")
    behaviour = load_behaviour(name, entry, context.config.registry, context.device)
    if behaviour.agent.spaces != context.spaces:
        raise InputError(f"{source} has {behaviour.agent.spaces}, and the behaviour {name} has {context.spaces}.")
    behaviour.agent.progress = 1.0
    return behaviour


def _entry_for(name: str, saved: Mapping[str, Any]) -> Any:
    """The saved behaviour of the same name, or else the only one."""
    return saved.get(name, next(iter(saved.values())) if len(saved) == 1 else None)
