"""An experiment file in another tool's format, which a plugin reads."""

from typing import Any

from runner.config.arguments import Arguments, delete_dotted
from runner.config.catalogue import FILE, TYPED, Catalogue, as_mapping, placed
from runner.core.documents import Document
from runner.core.errors import InputError
from runner.core.settings import field_types
from runner.parts.config import flatten
from runner.system.user_code import import_object


def translate_file(catalogue: Catalogue, arguments: Arguments) -> None:
    """A file that selects a part is Runner's own, whatever other keys it has."""
    document, readers = catalogue.given[FILE], catalogue.registry.readers
    reader = next((readers[key] for key in document.values if key in readers), None)
    if reader is None or document.values.keys() & catalogue.keys:
        return
    try:
        values = (import_object(reader) if isinstance(reader, str) else reader)(document)
    except InputError as error:
        raise placed(error, document.places) from None
    typed = catalogue.document(TYPED).values
    _fit_updater(values, typed, catalogue)
    for name, entry in values.get("behaviours", {}).items():
        for said in (typed, as_mapping(as_mapping(typed.get("behaviours")).get(name))):
            _give_way(entry, said, catalogue)
            _fit_updater(entry, said, catalogue)
        _change_lists(entry, arguments)
    catalogue.given[FILE] = Document(values, translated=True)


def _give_way(entry: dict[str, Any], said: dict[str, Any], catalogue: Catalogue) -> None:
    """A behaviour's entry would beat the command line, and the user has not written this one."""
    for key, typed in said.items():
        if key not in catalogue.keys:
            entry.pop(key, None)
        elif key in entry:
            typed, own = as_mapping(typed), as_mapping(entry[key])
            entry[key] = own
            for dotted in flatten(typed):
                if dotted not in ("name", "_target_") or key in catalogue.registry.several:
                    delete_dotted(own, dotted, None)
                elif typed[dotted] != own.get("name"):
                    entry[key] = {}


def _fit_updater(values: dict[str, Any], said: dict[str, Any], catalogue: Catalogue) -> None:
    """An updater that the command line selects, or pairs with its agent, takes those of the settings that it has."""
    agent, updater = (as_mapping(said.get(key)).get("name") for key in ("agent", "updater"))
    updater = updater or (agent and catalogue.part(f"agent/{agent}", "updater").get("name"))
    if updater in catalogue.registry.names("updater") and isinstance(own := values.get("updater"), dict):
        known = field_types(catalogue.registry.get("updater", updater).settings_class)
        values["updater"] = {key: it for key, it in own.items() if key == "name" or key in known}


def _change_lists(entry: dict[str, Any], arguments: Arguments) -> None:
    for key in entry.keys() & (arguments.added | arguments.removed):
        if "name" in (own := as_mapping(entry[key])):
            names = dict.fromkeys([*own["name"], *arguments.added.get(key, ())])
            entry[key] = own | {"name": [it for it in names if it not in arguments.removed.get(key, ())]}
