"""From format 1 to 2. A step uses none of the code that reads or writes the current format, which will change again."""

import zlib
from collections.abc import Callable
from typing import Any

Change = Callable[[dict[str, Any]], dict[str, Any]]


def _checkpoint(tree: dict[str, Any]) -> dict[str, Any]:
    # `runner status` migrates records, and must not wait for NumPy's import.
    from runner.storage.migrations.collectors_1 import with_batched_collectors, with_slots_as_arrays

    state = tree["state"]
    for change in (_without_class_path, _with_carried_state, _with_demon_training, with_slots_as_arrays):
        state = _each_mapping(state, change)
    state = _each_mapping(state, _with_gail_noise)
    if (updater := tree["policy"]["config"]["updater"]).get("part", updater["name"]) == "bc":
        state = _each_mapping(state, _with_cloning_decay)
    return tree | {"policy": _policy(tree["policy"]), "state": with_batched_collectors(state)}


def _policy(tree: dict[str, Any]) -> dict[str, Any]:
    for behaviour in tree["behaviours"].values():
        behaviour["spaces"]["normalised"] = []
    return tree | {"early_seeds": True}


def _without_class_path(node: dict[str, Any]) -> dict[str, Any]:
    """Format 1 found a record's class by `module:name`."""
    if node.get("$") not in ("record", "enum"):
        return node
    module, _, name = node.pop("class").partition(":")
    package = module.partition(".")[0].replace("runner_plugins", "runner")
    return node | {"type": name, "package": package, "origin": zlib.crc32(module.encode())}


def _with_carried_state(node: dict[str, Any]) -> dict[str, Any]:
    """An env, its copies and their global generators."""
    if "as_one" in node:
        # It said how a batched env was opened.
        return {key: value for key, value in node.items() if key != "as_one"}
    if node.keys() == {"episode", "lessons", "moves", "own"}:
        return node | {"carried": None, "shared": None}
    if node.keys() == {"position", "history", "own", "globals"}:
        replay = {"actions": None, "resets": [[0, node["position"]["seeded_at"]]], "outcome": None}
        batch = {"own": node["own"], "globals": node["globals"], "early_seeds": True, "carried": [], "whole": False}
        batch["replay"] = node["history"] and replay | {"encoded": node["history"]}
        return {"position": node["position"], "batch": batch}
    if node.keys() == {"numpy", "python", "torch"}:
        return node | {"spare": None, "gpus": [], "fallback": None, "unseeded": False}
    return node


def _with_demon_training(node: dict[str, Any]) -> dict[str, Any]:
    """The attribute was called `teacher`, as one of a user's own part may be."""
    held = node.get("teacher")
    if isinstance(held, dict) and held.get("$") == "object" and "untried" in held["state"]:
        return {"demon_training" if key == "teacher" else key: value for key, value in node.items()}
    return node


def _with_gail_noise(node: dict[str, Any]) -> dict[str, Any]:
    """Its discriminator saw none."""
    return node | {"noise": 0.0} if {"end_log_odds", "own", "drawn"} <= node.keys() else node


def _with_cloning_decay(node: dict[str, Any]) -> dict[str, Any]:
    """It had none."""
    return node | {"weight_decay": 0.0} if {"rows", "optimiser"} <= node.keys() else node


def _each_mapping(tree: Any, change: Change) -> Any:
    """Apply `change` from the leaves up. Envs and workers capture their own state, so a tree holds escaped trees."""
    if isinstance(tree, list):
        return [_each_mapping(item, change) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if tree.get("$") == "dict" and any(key == "$" for key, _ in tree["items"]):
        return {"$": "dict", "items": [list(pair) for pair in _each_mapping(dict(tree["items"]), change).items()]}
    return change({key: _each_mapping(item, change) for key, item in tree.items()})


def _run(record: dict[str, Any]) -> dict[str, Any]:
    """A score under these wrappers, or from ALE's vector env, was not the task's own return. It is made again."""
    values = record["identity"].get("values") if isinstance(record.get("identity"), dict) else None
    if record.get("status") == "finished" and isinstance(values, dict):
        scaled = any(it in str(values.get("env.wrappers")) for it in ("NormalizeReward", "ClipReward"))
        clipped = values.get("env") == "vector" and "ALE/" in str(values.get("env.id"))
        return record | {"scored_from": ""} if scaled or clipped else record
    return record


def _reward(tree: dict[str, Any]) -> dict[str, Any]:
    tree["spaces"]["normalised"] = []
    return tree


def _search(stored: dict[str, Any]) -> dict[str, Any]:
    """Every searched rate was a constant. Such a search goes on so, or its trials would not compare."""
    evaluator = stored["search"].get("evaluator", {})
    if "explore" in evaluator and evaluator.get("max_steps") == 10_000:
        # The default of the evaluators that play games, which is now null.
        evaluator["max_steps"] = None
    return stored | {"keeps_schedules": False}


STEPS = {"checkpoint": _checkpoint, "policy": _policy, "reward": _reward, "run": _run, "search": _search}
