"""Every config that can be selected, served to Hydra: YAML files, registered parts, and the user's own input.

Runner's files may select a part by its bare name. Here that becomes the `defaults` list that Hydra expects.
"""

import contextlib
import copy
import filecmp
import functools
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.config.arguments import set_dotted
from runner.config.targets import name_of, target_of
from runner.core.constructors import code_path
from runner.core.credentials import map_text
from runner.core.documents import Document, read_document, read_experiment
from runner.core.errors import InputError, suggest
from runner.parts.registry import PLAIN_CODE, Registry
from runner.parts.shipped import BUNDLES, built_in_folder

#: What Hydra is asked to compose: Runner's own config.yaml, whose defaults list has the user's layers in it.
ROOT = "runner_defaults"
#: The user's layers, from the weakest to the strongest.
LAYERS = ("primary_config", "experiment_file", "command_line", "stage_entry", "behaviour_entry")
PRIMARY, FILE, TYPED, STAGE, ENTRY = LAYERS
OWN_PACKAGE = "rl-runner"

_ENV_ID = re.compile(r".*(-v[0-9]+|\.py:\w+)")
_GROUP_DEFAULT = re.compile(r"(?:override |optional )*(/?)(\w+)")
#: An empty folder name stands for Runner's own, which follows from the run's identity.
_OUTPUT = {"run": {"dir": ""}, "sweep": {"dir": "${root}/${study}", "subdir": ""}, "job": {"name": "runner", "num": 0}}


class Catalogue:
    def __init__(self, folders: Sequence[Path], registry: Registry) -> None:
        #: The user's folders. They are searched before those that packages ship.
        self.own = list(folders)
        #: The folders on Hydra's search path, with their providers. They are searched last.
        self.searched: dict[Path, str] = {}
        self.registry = registry
        #: Documents that stand in no folder, such as the user's layers.
        self.given = {name: Document({}) for name in ("preset/none", "preset/auto", *LAYERS)}
        self.given["hydra/output/default"] = Document(_OUTPUT, package="hydra")
        #: What each key selects, once Hydra has been asked.
        self.choices: dict[str, list[str]] | None = None
        #: Whether some `defaults` list refers to those, so that Hydra must be asked again.
        self.needs_choices = False
        self._read = functools.cache(read_document)
        self._read_experiment = functools.cache(read_experiment)
        self._files = functools.cache(_yaml_files)

    @property
    def keys(self) -> list[str]:
        """Runner's own groups."""
        return [*self.registry.keys, *BUNDLES]

    @property
    def shipped(self) -> dict[Path, str]:
        """The folders of packages, and the name of each package."""
        return self.registry.config_folders | {built_in_folder(): OWN_PACKAGE}

    @property
    def folders(self) -> list[Path]:
        return [*self.own, *self.shipped, *self.searched]

    def shipped_by(self, file: Path) -> str | None:
        folders = self.searched | self.shipped
        return next((package for folder, package in folders.items() if file.is_relative_to(folder)), None)

    def file(self, path: str) -> Path | None:
        if path == ROOT:
            return built_in_folder() / "config.yaml"
        group, _, name = path.rpartition("/")
        own, searched = (
            next((files for folder in folders if (files := self._files(folder / group).get(name))), [])
            for folders in (self.own, self.searched)
        )
        shipped = [file for folder in self.shipped for file in self._files(folder / group).get(name, ())]
        shipped = [it for it in shipped if it != self.built_in(path)] if self.is_plugins(group, name) else shipped
        if len(found := own or shipped or searched) > 1:
            raise InputError(f"Both {found[0]} and {found[1]} are the config {path}. Remove or rename one.")
        # A checkout of Runner has its configs in ./conf, where they are still Runner's and not the user's.
        return shipped[0] if shipped and filecmp.cmp(found[0], shipped[0], shallow=False) else next(iter(found), None)

    def is_plugins(self, key: str, name: str) -> bool:
        """Whether a plugin has registered that name. Runner's own config of the name is then not used."""
        return self.registry.packages.get((self.registry.keys.get(key, key), name), OWN_PACKAGE) != OWN_PACKAGE

    def built_in(self, path: str) -> Path:
        """Where Runner's own config of that path is, if there is one."""
        return built_in_folder() / f"{path}.yaml"

    def is_built_in(self, path: str) -> bool:
        return self.file(path) == self.built_in(path)

    def own_groups(self) -> set[str]:
        return {it.name for folder in self.folders for it in folder.glob("*/") if self._files(it)} - set(self.keys)

    def options(self, group: str) -> list[str]:
        names = {name for folder in self.folders for name in self._files(folder / group)}
        names |= {name for kind, name in self.registry.packages if kind == self.registry.keys.get(group, group)}
        return sorted(names | {path.rpartition("/")[2] for path in self.given if path.rpartition("/")[0] == group})

    def has(self, path: str) -> bool:
        group, _, name = path.rpartition("/")
        is_part = (self.registry.keys.get(group), name) in self.registry.packages
        return path in self.given or is_part or bool(self.file(path))

    def document(self, path: str) -> Document:
        """A config of Runner's keys, with dotted keys nested and under `_global_`. Any other stays as it is written."""
        group, _, name = path.rpartition("/")
        if path in self.given:
            found = self.given[path]
        elif file := self.file(path):
            found = (self._read_experiment if group == "experiment" else self._read)(file)
        else:
            found = Document(self.registry.pairings.get(name, {}) if group == "agent" else {}, package="_global_")
        package = found.package or ("_global_" if group in ("", *BUNDLES) else "_group_")
        package = package.replace("_group_", group.replace("/", "."))
        if package != "_global_" and group not in self.registry.keys:
            return copy.deepcopy(found)
        values: dict[str, Any] = {}
        for key, value in copy.deepcopy(found.values).items():
            set_dotted(values, key, value, self.registry.keys)
        if package == "_global_":
            values |= {key: _by_name(key, values[key]) for key in values.keys() & self.registry.several}
            return Document(values, found.places, package, found.unclear)
        prefix = f"{group}.{name}" if group in self.registry.several else package
        nested = {"defaults": values.pop("defaults")} if "defaults" in values else {}
        set_dotted(nested, prefix, values)
        places, unclear = ({f"{prefix}.{key}": it for key, it in by.items()} for by in (found.places, found.unclear))
        return Document(nested, places, "_global_", unclear)

    def part(self, path: str, key: str) -> dict[str, Any]:
        """What a config says under one of Runner's keys, with any selection in `name`."""
        return as_mapping(self.document(path).values.get(key, {}))

    def for_hydra(self, path: str) -> tuple[dict[str, Any], str | None]:
        """The config in Hydra's own form, with its selections in its `defaults` list, and its package."""
        document = self.document(path)
        values, (group, _, name) = document.values, path.rpartition("/")
        listed = list(self._with_choices(_take_defaults(document, path), group))
        if document.package != "_global_":
            return {"defaults": listed, **values}, document.package
        if path == ROOT:
            return {"defaults": self._root(listed)}, "_global_"
        if not isinstance(values.get("hydra", {}), dict):
            raise placed(InputError("hydra must be a mapping of Hydra's settings, or be left out."), document.places)
        if path in LAYERS:
            # It is on `searched` already.
            values.get("hydra", {}).pop("searchpath", None)
        if isinstance(values.get("behaviours"), dict):
            values["behaviours"] = {str(name): self._mergeable(it) for name, it in values["behaviours"].items()}
        includes = self._base(group, name, values) if group in self.registry.keys else []
        overrides: dict[str, Any] = {}
        about = "defaults"
        try:
            for entry in listed:
                key = self._selected_by(entry, group)
                choice = {f"override /{key}": self._choice(key, *entry.values())} if key else entry
                if _is_override(entry):
                    overrides |= choice
                elif key is None:
                    includes.append(entry)
                elif key != "experiment" or (path != PRIMARY and any(entry.values())):
                    # In a config of its own the override keeps its place, so that a later entry can beat it.
                    self.given[own := f"{path}_{key}".replace("/", "_")] = Document({"defaults": [choice]})
                    includes.append(f"/{own}")
            for key in (key for key in self.keys if key in values and key != group):
                about = f"{key}.name"
                overrides |= self._take_selection(key, values)
        except InputError as error:
            raise placed(error, document.places, about) from None
        if path == PRIMARY:
            overrides.pop("override /experiment", None)
        includes += [] if "_self_" in includes else ["_self_"]
        return {"defaults": [*includes, *({key: it} for key, it in overrides.items())], **values}, "_global_"

    def experiment_of(self, layer: str) -> Any:
        document = self.document(layer)
        chosen = [it for it in _take_defaults(document, layer) if self._selected_by(it, "") == "experiment"]
        return document.values.get("experiment", next(iter(chosen[-1].values())) if chosen else None)

    def selected_after_self(self, layer: str) -> set[str]:
        """The keys of parts that stand after `_self_` in a layer's `defaults`. An override has no place there."""
        later = itertools.dropwhile(lambda it: it != "_self_", _take_defaults(self.document(layer), layer))
        keys = {self._selected_by(it, "") for it in later if not _is_override(it)}
        return self.registry.keys.keys() & keys

    def option(self, key: str, name: Any) -> str:
        """The option that a user means by `name`, in whatever letter case."""
        options = self.options(key)
        found = str(name) if str(name) in options else {it.lower(): it for it in options}.get(str(name).lower())
        if found is None and key in BUNDLES:
            raise InputError(
                f"There is no {key} named {name}.{suggest(str(name), options)}\nChoose from: {', '.join(options)}"
            )
        if found is None:
            raise self.registry.unknown(self.registry.keys.get(key, key), str(name), options, f"{key}=")
        return found

    def targets(self, key: str, node: Any) -> list[str]:
        """The entries of a list of parts that have a `_target_`. Each becomes an option."""
        names = [name for name, it in as_mapping(node).items() if target_of(it, f"{key}.{name}")]
        return [self._option_for_target(key, name) for name in names]

    def _option_for_target(self, key: str, name: str) -> str:
        if not self.has(f"{key}/{name}"):
            self.given[f"{key}/{name}"] = Document({})
        return name

    def _with_choices(self, listed: list[Any], group: str) -> Iterator[Any]:
        """Fill in `tuned: ${agent}_${env}`. Hydra reads the user's layers first, when it does not know those yet."""
        reference = re.compile(rf"\$\{{({'|'.join(self.registry.single)})\}}")
        for entry in listed:
            if not reference.search(str(entry)):
                yield entry
            elif choices := self.choices:
                yield map_text(entry, functools.partial(reference.sub, lambda it: "".join(choices[it[1]])))
            else:
                self.needs_choices = True
                # The group stays in the list, because the command line may override it.
                if isinstance(entry, dict) and not self._selected_by(entry, group):
                    yield dict.fromkeys(entry)

    def _root(self, listed: list[Any]) -> list[Any]:
        """Plugins' keys come first, so that any group can select them. An experiment beats the primary config."""
        optional: list[Any] = [{key: [] if key in self.registry.several else None} for key in self.registry.optional]
        experiment = {"experiment": self._choice("experiment", self.experiment_of(PRIMARY))}
        at = listed.index({"experiment": None})
        return [*optional, *listed[:at], PRIMARY, experiment, *listed[at + 1 :]]

    def _selected_by(self, entry: Any, group: str) -> str | None:
        """Which of Runner's keys an entry of `defaults` selects. All have a default, so it is an override."""
        found = _GROUP_DEFAULT.fullmatch(str(*entry)) if isinstance(entry, dict) else None
        return found[2] if found and (found[1] or not group) and found[2] in self.keys else None

    def _choice(self, key: str, wanted: Any) -> Any:
        if key in self.registry.several:
            names = wanted if isinstance(wanted, list) else [wanted] if wanted else []
            return list(dict.fromkeys(self.option(key, it) for it in names))
        if not wanted and key in (*BUNDLES, *self.registry.optional):
            return "none" if key == "preset" else None
        return wanted if wanted == "???" else self.option(key, wanted)

    def _base(self, group: str, name: str, values: dict[str, Any]) -> list[Any]:
        """Note which part an option is built on, or return the other option that it extends."""
        holder, key = (values.setdefault(group, {}), name) if group in self.registry.several else (values, group)
        node = holder[key] = as_mapping(holder.get(key, {}))
        base = node.pop("name", name)
        is_part = (self.registry.keys[group], base) in self.registry.entries
        if is_part and (base == name or not self.file(f"{group}/{base}")):
            node["part"] = base
            return []
        return [] if base == name else [self.option(group, base)]

    def _take_selection(self, key: str, values: dict[str, Any]) -> dict[str, Any]:
        node = values[key] = as_mapping(values[key])
        if key in BUNDLES:
            return {f"override /{key}": self._choice(key, values.pop(key).get("name"))}
        if key == "agent" and str(node.get("name")).endswith(".py"):
            raise InputError(f"agent={node['name']} names a file. Name the rule in it too: agent={node['name']}:act")
        if key in PLAIN_CODE and "_target_" not in node and code_path(node.get("name")):
            node["_target_"] = node.pop("name")
        if key in self.registry.several:
            self.targets(key, node)
        elif (target := target_of(node, key)) and ("name" not in node or "_target_" not in node):
            node["name"] = self._option_for_target(key, str(node.get("name", name_of(target))))
        if "name" not in node:
            return {}
        wanted = node.pop("name")
        if key in ("env", "encoder") and str(wanted).endswith(".py"):
            raise InputError(f"{key}={wanted} names a file. Name the class in it too: {key}={wanted}:My{key.title()}")
        if key == "env" and _ENV_ID.fullmatch(str(wanted)):
            wanted = self._task_with_id(str(wanted), node)
        chosen = self._choice(key, wanted)
        # Settings that are given with a name belong to that part, and go when something later selects another.
        if self.choices is not None and key in self.registry.several:
            values[key] = {name: it for name, it in node.items() if name not in chosen or name in self.choices[key]}
        elif self.choices is not None and chosen and self.choices[key] != [chosen]:
            # The stages of a run train one network.
            values[key] = node if key == "agent" and self.given[STAGE].values else {}
        return {f"override /{key}": chosen}

    def _mergeable(self, entry: Any) -> Any:
        """A behaviour's entry with a mapping for each part, so that one layer's settings keep another's selection."""
        if not isinstance(entry, dict):
            return entry
        nested: dict[str, Any] = {}
        for key, value in entry.items():
            set_dotted(nested, str(key), value, self.registry.keys)
        return {key: as_mapping(value) if key in self.registry.keys else value for key, value in nested.items()}

    def _task_with_id(self, env_id: str, node: dict[str, Any]) -> str:
        """`env=CartPole-v1` means the plainest task with that id.

        Another id gets the family of a task whose id has the same first word, such as ALE, or else `gym`.
        """
        family = "gym"
        for name in sorted(self.options("env"), key=len):
            task = self.part(f"env/{name}", "env")
            if task.get("id") == env_id:
                return name
            if family == "gym" and re.split("[/-]", str(task.get("id")))[0] == re.split("[/-]", env_id)[0]:
                family = task.get("name", family)
        node.setdefault("id", env_id)
        return family


def _yaml_files(folder: Path) -> dict[str, list[Path]]:
    """By name. Hidden files are an editor's or an archiver's."""
    found: dict[str, list[Path]] = {}
    with contextlib.suppress(OSError, ValueError):
        for name in sorted(os.listdir(folder)):
            if name.lower().endswith((".yaml", ".yml")) and not name.startswith(".") and (folder / name).is_file():
                found.setdefault(name.rpartition(".")[0], []).append(folder / name)
    return found


def _take_defaults(document: Document, path: str) -> list[Any]:
    listed = document.values.pop("defaults", None) or []
    if not isinstance(listed, list) or not all(map(_is_defaults_entry, listed)):
        place = document.places.get("defaults", path)
        raise InputError(f"{place}: defaults must be a list of names, or of pairs such as 'override /env: gym'.")
    return listed


def _is_defaults_entry(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return isinstance(entry, str)
    return len(entry) == 1 and all(entry) and all(isinstance(option, str | list | None) for option in entry.values())


def _is_override(entry: Any) -> bool:
    return isinstance(entry, dict) and str(*entry).startswith("override ")


def as_mapping(node: Any) -> dict[str, Any]:
    return node if isinstance(node, dict) else {"name": node}


def _by_name(key: str, node: Any) -> Any:
    """A list of parts in which those that are given by `_target_` have a name too."""
    if isinstance(node, dict) and "_target_" in node:
        raise InputError(f"{key} is a list of parts. Give each a name of yours, as in {key}.mine._target_=...")
    if not isinstance(listed := as_mapping(node).get("name"), list):
        return node
    names = [name_of(target) if (target := target_of(it, key)) else it for it in listed]
    own = [(name, it) for name, it in zip(names, listed, strict=True) if name is not it]
    if len(dict(own)) < len(own):
        raise InputError(f"{key} lists one _target_ twice. Give each a name of yours, as in {key}.mine._target_=...")
    return as_mapping(node) | {"name": names} | dict(own) if own else node


def placed(error: InputError, places: Mapping[str, str], key: str | None = None) -> InputError:
    """The error, led by the file and line of the key that it is about, which by default is its first word."""
    key = named = key or re.split("[ =]", str(error), maxsplit=1)[0]
    under = [known for known in places if known.startswith(f"{key}.")]
    while key and key not in places:
        key = under.pop() if under else key.rpartition(".")[0]
    place = places.get(key, "")
    # A built-in file that only selects the part is not to blame for its settings.
    if not re.search(r":[0-9]+$", place) or (key != named and Path(place).is_relative_to(built_in_folder())):
        return error
    return type(error)(f"{place}: {error}")
