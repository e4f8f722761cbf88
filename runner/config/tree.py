"""From what Hydra has composed to a tree with every setting, so that interpolations can refer to defaults too."""

import copy
import difflib
import re
from typing import Any

from runner.config.arguments import COMMAND_LINE, delete_dotted, set_dotted
from runner.config.catalogue import ENTRY, STAGE
from runner.config.choosing import Chosen
from runner.config.targets import constructor_node, part_node
from runner.core.errors import InputError, suggest
from runner.core.other_words import our_keys, translation
from runner.core.settings import constructor_fields, defaults
from runner.parts.config import BUDGET_KEYS, flatten
from runner.parts.run_settings import DEFAULT_STEPS, RunSettings

_EVALUATE_EVERY = 10_000
#: An interpolation up to a top-level key in it, which may be a resolver's argument.
_REFERS_TO = r"\$\{(?:[^{}]*[^\w.])?\.*"


def unused_keys(chosen: Chosen, given: dict[str, Any]) -> dict[str, Any]:
    """The user's own keys to which no value refers."""
    own = filter(chosen.is_own, given)
    return {key: given[key] for key in own if not re.search(rf"{_REFERS_TO}{re.escape(key)}\b", chosen.written)}


def over_defaults(chosen: Chosen, given: dict[str, Any]) -> dict[str, Any]:
    """What Hydra has composed, laid over the defaults of the run and of each selected part."""
    names = [*chosen.catalogue.keys, *defaults(RunSettings)]
    for key in sorted(unused_keys(chosen, given)):
        # Most words are somewhat like some setting. Only a near one, or a part's own, overrules a key that is declared.
        owner = _owner_of(chosen, key, given)
        hint = suggest(key, difflib.get_close_matches(key.lower(), names, cutoff=0.75)) or owner
        # So does another tool's word for a budget or a part's setting, which would be taken to have an effect.
        if key not in chosen.declared or any("." in it or it in BUDGET_KEYS for it in our_keys(key)):
            hint = owner or translation(key, lambda it: _has(chosen, it, given)) or hint
        if hint or key not in chosen.declared:
            raise InputError(
                f"{key} is not a setting of a run.{hint or suggest(key, names)}\nSee them all with: runner --help\n"
                f"A key of your own needs a value that refers to it as ${{{key}}}."
            )
    lacking = {key: text for key, text in chosen.arguments.deleted.items() if not delete_dotted(given, key, text)}
    tree = defaults(RunSettings) | given | _budget(chosen, given)
    tree["preset"] = chosen.choices["preset"][0]
    for key in chosen.registry.single:
        node = tree.pop(key, None)
        if node and not chosen.choices[key] and chosen.is_users(key):
            options = ", ".join(f"{key}={it}" for it in chosen.catalogue.options(key))
            raise InputError(f"{key} has settings, but selects nothing. Add one of: {options}")
        for name in chosen.choices[key]:
            part = _part(chosen, key, key, node)
            # An env that a `_target_` makes is stored as its family, which needs no config of that name.
            is_family = "_target_" in (node or ()) and ":" not in part["part"]
            tree[key] = {"name": part["part"] if is_family else name, **part}
    for key in chosen.registry.several:
        nodes = given.get(key) or {}
        _refuse_unselected(chosen, key, nodes, staged=bool(given.get("stages")))
        tree[key] = {name: _part(chosen, key, f"{key}.{name}", nodes.get(name)) for name in chosen.choices[key]}
        tree[key]["name"] = chosen.choices[key]
    if "_target_" in (given.get("env") or ()) and ":" not in tree["env"]["part"]:
        for evaluator in (tree["evaluator"], *(tree["evaluators"][it] for it in chosen.choices["evaluators"])):
            _move_arguments(evaluator.get("env"), tree["env"])
    if tree["stop_at_return"] is not None and tree["evaluator"].get("every") is None:
        set_dotted(tree, "evaluator.every", _EVALUATE_EVERY)
    for key, text in lacking.items():
        # A setting that nothing gives is at its default already.
        if not delete_dotted(copy.deepcopy(tree), key, text):
            raise InputError(f"{key} cannot be removed, because it is not set.{suggest(key, flatten(tree), '~')}")
    return tree


def _part(chosen: Chosen, key: str, where: str, node: Any) -> dict[str, Any]:
    if key in chosen.registry.several and not isinstance(node, dict):
        listing = where.replace(".", " ")
        raise InputError(f"{where} takes settings, not {node!r}. See them with: runner list {listing}")
    node = part_node(key, where, dict(node) if isinstance(node, dict) else {}, chosen.registry)
    cls = chosen.registry.get(chosen.registry.keys[key], node["part"]).settings_class
    for name in node.keys() & constructor_fields(cls):
        node[name] = constructor_node(f"{where}.{name}", chosen.layers, chosen.arguments.deleted)
    return defaults(cls) | node


def _move_arguments(changes: Any, env: dict[str, Any]) -> None:
    """The arguments of an env's `_target_` stand beside Runner's settings, under `evaluator.env` as under `env`."""
    if isinstance(changes, dict) and (own := {key: changes.pop(key) for key in list(changes) if key not in env}):
        changes["kwargs"] = own | changes.get("kwargs", {})


def _owner_of(chosen: Chosen, key: str, given: dict[str, Any]) -> str:
    """A hint for `lr=...` where `updater.lr=...` is meant."""
    owners = [it for it in chosen.registry.single if _has(chosen, f"{it}.{key}", given)]
    if key not in chosen.declared:
        for kind in chosen.registry.several:
            nodes = {f"{kind}.{name}": (given.get(kind) or {}).get(name) for name in chosen.choices[kind]}
            owners += [where for where, node in nodes.items() if key in _part(chosen, kind, where, node)]
    return f" Did you mean {' or '.join(f'{it}.{key}' for it in owners)}?" if owners else ""


def _has(chosen: Chosen, dotted: str, given: dict[str, Any]) -> bool:
    """False for a setting that the selected part lacks."""
    key, _, name = dotted.partition(".")
    if not name or key not in chosen.registry.single:
        return True
    return bool(chosen.choices[key]) and name in _part(chosen, key, key, given.get(key))


def _budget(chosen: Chosen, given: dict[str, Any]) -> dict[str, Any]:
    """A budget of the user's replaces a shipped one, even in another unit."""
    budget = {key: given[key] for key in BUDGET_KEYS if given.get(key) is not None}
    own = {key: value for key, value in budget.items() if chosen.is_users(key)}
    return dict.fromkeys(BUDGET_KEYS) | (own or budget or {"steps": DEFAULT_STEPS})


def _refuse_unselected(chosen: Chosen, key: str, nodes: dict[str, Any], staged: bool) -> None:
    reselected = chosen.places.get(key) == COMMAND_LINE or key in chosen.arguments.removed
    for name in nodes.keys() - set(chosen.choices[key]):
        typed = any(f"{known}.".startswith(f"{key}.{name}.") for known in chosen.arguments.document.places)
        meant, fix = typed or (chosen.is_users(f"{key}.{name}") and not reselected), f"Add +{key}={name}"
        if (entry := chosen.catalogue.given[ENTRY].values or chosen.catalogue.given[STAGE].values) or staged:
            meant, fix = name in entry.get(key, ()), f"Add it to the entry's {key}=[...]"
        if meant:
            chosen.catalogue.option(key, name)
            raise InputError(f"{key}.{name} has settings, but is not selected. {fix}")
