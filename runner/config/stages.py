"""The entries of `stages`. Each reads like an experiment file, and is composed as one more layer over the run's.

A checked config is that of the last stage. Its `stages` hold the earlier ones in full, and then an empty entry.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from runner.config.arguments import COMMAND_LINE, Arguments, set_dotted
from runner.config.catalogue import Catalogue, as_mapping
from runner.config.choosing import Chosen
from runner.config.entries import with_pairing
from runner.core.documents import Document
from runner.core.errors import InputError, suggest
from runner.core.settings import defaults, field_types
from runner.parts.config import BEHAVIOUR_KINDS, BUDGET_KEYS, STAGE_KEYS, flatten, stage_kinds
from runner.parts.registry import Registry
from runner.parts.run_settings import RunSettings

_EXAMPLE = "stages: [{agent: bc, steps: 5000}, {agent: ppo}]"
#: The settings of an agent that shape the network, which the stages train in turn.
_NETWORK = ("hidden", "activation", "layer_norm", "network", "observes")
#: Those that cannot be dropped once weights have been trained with them.
_KEPT = ("normalise", "tanh_mean")


@dataclass(eq=False)
class ComposedStage:
    layer: Document
    chosen: Chosen
    #: The whole config, as this stage sees it.
    plain: dict[str, Any]


def stage_layers(entries: Any, chosen: Chosen) -> list[Document]:
    """Each entry as a layer, with what the command line says of it as `stages.0.steps=100`."""
    entries, arguments = entries or [], chosen.arguments
    if not isinstance(entries, list):
        raise InputError(f"stages must be a list, as in {_EXAMPLE}")
    for index in (it for it in arguments.of_stages if it >= len(entries)):
        known = f"They are counted from 0 to {len(entries) - 1}." if entries else f"Give some in a file: {_EXAMPLE}"
        raise InputError(f"There is no stages.{index}. {known}")
    return [_layer(index, entry, chosen, arguments) for index, entry in enumerate(entries)]


def _layer(index: int, entry: Any, chosen: Chosen, arguments: Arguments) -> Document:
    where, catalogue, values = f"stages.{index}", chosen.catalogue, dict[str, Any]()
    if not isinstance(entry, Mapping):
        raise InputError(f"{where} must be a mapping, as in {_EXAMPLE}")
    typed = arguments.of_stages.get(index, {})
    for key, value in (*entry.items(), *typed.items()):
        set_dotted(values, str(key), copy.deepcopy(value), catalogue.registry.keys)
    _refuse_shared_keys(where, values, catalogue)
    values |= {key: as_mapping(values[key]) for key in values.keys() & catalogue.registry.keys}
    if values.keys() & BUDGET_KEYS:
        # Its own budget replaces the run's, even in another unit.
        values = dict.fromkeys(BUDGET_KEYS) | values
    if typed.keys() & BUDGET_KEYS:
        values |= dict.fromkeys(BUDGET_KEYS - typed.keys())
    written = next(it for key, it in reversed(chosen.places.items()) if key == "stages")
    places = dict.fromkeys((it.removesuffix(".name") for it in flatten(values)), written)
    places |= _below(chosen.places, where) | dict.fromkeys(typed, COMMAND_LINE)
    values = with_pairing(values, (*BEHAVIOUR_KINDS, "trainer"), where, catalogue)
    return Document(values, places, unclear=_below(chosen.unclear | arguments.unclear_of_stages, where))


def _below(by_key: Mapping[str, str], where: str) -> dict[str, str]:
    return {key.removeprefix(f"{where}."): it for key, it in by_key.items() if key.startswith(f"{where}.")}


def _refuse_shared_keys(where: str, values: Mapping[str, Any], catalogue: Catalogue) -> None:
    allowed = (*stage_kinds(catalogue.registry), *STAGE_KEYS)
    for key in sorted(values.keys() - set(allowed)):
        shared = key in catalogue.keys or key in defaults(RunSettings)
        cause = f" All stages share the run's {key}." if shared else suggest(key, allowed)
        raise InputError(f"{where}.{key} cannot be set.{cause}\nA stage has its own {', '.join(allowed)}.")


def joined(stages: Sequence[ComposedStage], registry: Registry) -> dict[str, Any]:
    """The run's config."""
    _refuse_unreached(stages, registry)
    _drop_others_settings(stages, registry)
    _share_network(stages)
    own = (*stage_kinds(registry), *STAGE_KEYS)
    earlier = [{key: it.plain[key] for key in own if key in it.plain} for it in stages[:-1]]
    return stages[-1].plain | {"stages": [*earlier, {}] if earlier else []}


def _refuse_unreached(stages: Sequence[ComposedStage], registry: Registry) -> None:
    """What is typed for the whole run, and would change no stage."""
    given = [flatten(it.layer.values) for it in stages]
    for key in stages[0].chosen.arguments.document.places:
        if all(key in it or f"{key}.name" in it for it in given):
            raise InputError(
                f"{key} has no effect, because each stage gives its own. For one of them, give "
                f"{' or '.join(f'stages.{index}.{key}=...' for index in range(len(stages)))}"
            )
    for key in stages[0].chosen.places:
        kind, name, *rest = [*key.split("."), ""]
        listed = kind in registry.several and rest and name != "name" and stages[0].chosen.is_users(key)
        if listed and not any(name in it.chosen.choices[kind] for it in stages):
            raise InputError(f"{kind}.{name} has settings, but no stage selects it. Add +{kind}={name}")


def _drop_others_settings(stages: Sequence[ComposedStage], registry: Registry) -> None:
    """A setting of the whole run goes to the stages whose part has it. One that none has stays, to be refused."""
    for key, kind in registry.single.items():
        nodes = [(it.plain[key], it.layer.values.get(key, ())) for it in stages if key in it.plain]
        known = [field_types(registry.get(kind, node["part"]).settings_class).keys() for node, _ in nodes]
        for (node, own), fields in zip(nodes, known, strict=True):
            for field in node.keys() & set().union(*known) - {*fields, *own}:
                del node[field]


def _share_network(stages: Sequence[ComposedStage]) -> None:
    """Pairings and presets need not agree on a network. The user's holds, or else the last stage's."""
    for field in (*_NETWORK, *_KEPT):
        having = [it for it in stages if field in it.plain["agent"]]
        free = [it for it in having if not it.chosen.is_users(f"agent.{field}")]
        values = [it.plain["agent"][field] for it in [it for it in having if it not in free] or having]
        for stage in free:
            stage.plain["agent"][field] = any(values) if field in _KEPT else values[-1]
    free = [it for it in stages if not it.chosen.is_users("encoder")]
    encoder = ([it for it in stages if it not in free] or stages)[-1].plain["encoder"]
    for stage in free:
        stage.plain["encoder"] = copy.copy(encoder)
