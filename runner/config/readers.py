"""An experiment file in another tool's format, which a plugin reads."""

from typing import Any

from runner.config.arguments import Arguments, delete_dotted
from runner.config.catalogue import FILE, TYPED, Catalogue, as_mapping, placed
from runner.core.documents import Document
from runner.core.errors import InputError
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
    for entry in values.get("behaviours", {}).values():
        _give_way(entry, catalogue, arguments)
    catalogue.given[FILE] = Document(values, translated=True)


def _give_way(entry: dict[str, Any], catalogue: Catalogue, arguments: Arguments) -> None:
    """A behaviour's entry would beat the command line, and the user has not written this one."""
    for key, typed in catalogue.document(TYPED).values.items():
        if key not in catalogue.keys:
            entry.pop(key, None)
        elif key in entry:
            typed, own = as_mapping(typed), as_mapping(entry[key])
            entry[key] = own
            for dotted in flatten(typed):
                if dotted != "name" or key in catalogue.registry.several:
                    delete_dotted(own, dotted, None)
                elif typed["name"] != own.get("name"):
                    entry[key] = {}
    for key in entry.keys() & (arguments.added | arguments.removed):
        if "name" in (own := as_mapping(entry[key])):
            names = dict.fromkeys([*own["name"], *arguments.added.get(key, ())])
            entry[key] = own | {"name": [it for it in names if it not in arguments.removed.get(key, ())]}
