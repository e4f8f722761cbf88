"""The entries of `behaviours`. Each reads like an experiment file, and is composed as one more layer over the run's."""

from collections.abc import Iterable, Mapping
from typing import Any

from runner.config.catalogue import Catalogue
from runner.core.documents import Document
from runner.core.errors import InputError, suggest
from runner.core.settings import defaults
from runner.parts.config import BEHAVIOUR_KEYS, BEHAVIOUR_KINDS
from runner.parts.run_settings import RunSettings


def entry_document(name: str, entry: Any, catalogue: Catalogue) -> Document:
    """An entry as a layer."""
    allowed = (*BEHAVIOUR_KINDS, *BEHAVIOUR_KEYS)
    if not isinstance(entry, Mapping):
        raise InputError(f"behaviours.{name} must be a mapping, as in behaviours.{name}.agent=dqn, not {entry!r}.")
    for key in entry.keys() - set(allowed):
        shared = key in catalogue.registry.keys or key in defaults(RunSettings)
        cause = f"All behaviours share the run's {key}." if shared else suggest(key, allowed).strip()
        raise InputError(
            f"behaviours.{name}.{key} cannot be set. {cause}\nA behaviour has its own {', '.join(allowed)}."
        )
    return Document(with_pairing(dict(entry), BEHAVIOUR_KINDS, f"behaviours.{name}", catalogue))


def with_pairing(values: dict[str, Any], keys: Iterable[str], where: str, catalogue: Catalogue) -> dict[str, Any]:
    """The agent that an entry names brings its own pairing, whatever the run has selected."""
    if (agent := values.get("agent", {}).get("name")) and ":" not in str(values["agent"].get("part")):
        try:
            pairing = f"agent/{catalogue.option('agent', agent)}"
        except InputError as error:
            raise InputError(f"{where}.agent is wrong. {error}") from None
        for key in keys:
            if key != "agent" and (paired := catalogue.part(pairing, key).get("name")) is not None:
                values[key] = {"name": paired} | values.get(key, {})
    return values


def resolved_entry(entry: Mapping[str, Any], composed: Mapping[str, Any]) -> dict[str, Any]:
    """An entry as `config.yaml` holds it: its parts in full, and only such other keys as it gave itself."""
    own = {key: entry[key] for key in BEHAVIOUR_KEYS if entry.get(key) is not None}
    return own | {key: composed[key] for key in BEHAVIOUR_KINDS}
