"""Every config that can be selected, served to Hydra: YAML files, registered parts, and the user's own input.

Runner's files may select a part by its bare name. Here that becomes the `defaults` list that Hydra expects.
"""

import contextlib
import copy
import filecmp
import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.config.arguments import set_dotted
from runner.core.documents import Document, read_document, read_experiment
from runner.core.errors import InputError, suggest
from runner.parts.registry import KINDS, SEVERAL, Registry
from runner.parts.shipped import BUNDLES, built_in_folder

PRIMARY = "config"

_ENV_ID = re.compile(r".*(-v[0-9]+|\.py:\w+)")


class Catalogue:
    def __init__(self, folders: Sequence[Path], registry: Registry) -> None:
        #: The user's folders. They are searched before those that packages ship.
        self.own = list(folders)
        self.registry = registry
        #: Documents that stand in no folder: the experiment file and the command line.
        self.given: dict[str, Document] = {"preset/none": Document({}), "preset/auto": Document({})}
        #: What each key selects in the end, once that is known.
        self.choices: dict[str, list[str]] | None = None
        self._read = functools.cache(read_document)
        self._read_experiment = functools.cache(read_experiment)
        self._files = functools.cache(_yaml_files)

    @property
    def shipped(self) -> dict[Path, str]:
        """The folders of packages, and the name of each package."""
        return self.registry.config_folders | {built_in_folder(): "rl-runner"}

    @property
    def folders(self) -> list[Path]:
        return [*self.own, *self.shipped]

    def shipped_by(self, file: Path) -> str | None:
        return next((package for folder, package in self.shipped.items() if file.is_relative_to(folder)), None)

    def file(self, path: str) -> Path | None:
        if path == PRIMARY:
            return built_in_folder() / "config.yaml"
        group, _, name = path.rpartition("/")
        own = next((files for folder in self.own if (files := self._files(folder / group).get(name))), [])
        shipped = [file for folder in self.shipped for file in self._files(folder / group).get(name, ())]
        if len(found := own or shipped) > 1:
            raise InputError(f"Both {found[0]} and {found[1]} are the config {path}. Remove or rename one.")
        # A checkout of Runner has its configs in ./conf, where they are still Runner's and not the user's.
        return shipped[0] if shipped and filecmp.cmp(found[0], shipped[0], shallow=False) else next(iter(found), None)

    def groups(self) -> list[str]:
        found = {child.name for folder in self.folders for child in folder.glob("*/") if self._files(child)}
        return sorted(found | {*KINDS, *BUNDLES})

    def options(self, group: str) -> list[str]:
        names = {name for folder in self.folders for name in self._files(folder / group)}
        names |= {name for kind, name in self.registry.packages if kind == KINDS.get(group, group)}
        return sorted(names | {path.partition("/")[2] for path in self.given if path.startswith(f"{group}/")})

    def has(self, path: str) -> bool:
        group, _, name = path.rpartition("/")
        return path in self.given or (KINDS.get(group), name) in self.registry.packages or bool(self.file(path))

    def document(self, path: str) -> Document:
        """A config as it is written, with dotted keys nested and a group's file moved under its key."""
        group, _, name = path.rpartition("/")
        file = self.file(path)
        if path in self.given or file:
            found = self.given.get(path) or (self._read_experiment if group == "experiment" else self._read)(file)
        else:
            found = Document(self.registry.pairings.get(name, {}) if group == "agent" else {}, package="_global_")
        values: dict[str, Any] = {}
        for key, value in copy.deepcopy(found.values).items():
            set_dotted(values, key, value)
        package = found.package or ("_global_" if group in ("", *BUNDLES) else group.replace("/", "."))
        if package == "_global_":
            return Document(values, found.places, unclear=found.unclear)
        prefix = f"{group}.{name}" if group in SEVERAL else package
        nested = {"defaults": values.pop("defaults")} if "defaults" in values else {}
        set_dotted(nested, prefix, values)
        places, unclear = ({f"{prefix}.{key}": it for key, it in by.items()} for by in (found.places, found.unclear))
        return Document(nested, places, unclear=unclear)

    def for_hydra(self, path: str) -> dict[str, Any]:
        """The config with its selections moved into a `defaults` list."""
        document = self.document(path)
        values, (group, _, name) = document.values, path.rpartition("/")
        listed = values.pop("defaults", None) or []
        if not isinstance(listed, list) or not all(map(_is_default, listed)):
            place = document.places.get("defaults", path)
            raise InputError(f"{place}: defaults must be a list of names, or of pairs such as 'override /env: gym'.")
        if not isinstance(values.get("hydra", {}), dict):
            raise placed(
                InputError("hydra must be a mapping of Hydra's own settings, or be left out."), document.places
            )
        if isinstance(values.get("behaviours"), dict):
            values["behaviours"] = {str(name): _mergeable(entry) for name, entry in values["behaviours"].items()}
        includes = self._base(group, name, values) if group in KINDS else []
        overrides = [entry for entry in listed if isinstance(entry, dict) and str(*entry).startswith("override ")]
        includes += [entry for entry in listed if entry not in overrides]
        for key in (*KINDS, *BUNDLES):
            if key in values and key != group:
                try:
                    overrides += self._take_selection(key, values)
                except InputError as error:
                    raise placed(error, document.places, f"{key}.name") from None
        return {"defaults": [*includes, *([] if "_self_" in includes else ["_self_"]), *overrides], **values}

    def option(self, key: str, name: Any) -> str:
        """The option that a user means by `name`, in whatever letter case."""
        options = self.options(key)
        found = str(name) if str(name) in options else {it.lower(): it for it in options}.get(str(name).lower())
        if found is None and key in BUNDLES:
            raise InputError(
                f"There is no {key} named {name}.{suggest(str(name), options)}\nChoose from: {', '.join(options)}"
            )
        if found is None:
            raise self.registry.unknown(KINDS.get(key, key), str(name), options, f"{key}=")
        return found

    def _base(self, group: str, name: str, values: dict[str, Any]) -> list[Any]:
        """Note which part an option is built on, or return the other option that it extends."""
        holder, key = (values.setdefault(group, {}), name) if group in SEVERAL else (values, group)
        node = holder[key] = _as_mapping(holder.get(key, {}))
        base = node.pop("name", name)
        if (KINDS[group], base) in self.registry.entries and (base == name or not self.file(f"{group}/{base}")):
            node["part"] = base
            return []
        return [] if base == name else [self.option(group, base)]

    def _take_selection(self, key: str, values: dict[str, Any]) -> list[dict[str, Any]]:
        node = values[key] = _as_mapping(values[key])
        if key in BUNDLES:
            name = values.pop(key).get("name")
            return [{f"override /{key}": self.option(key, name or "none") if name or key == "preset" else None}]
        if "name" not in node:
            return []
        wanted = node.pop("name")
        if key == "env" and str(wanted).endswith(".py"):
            raise InputError(f"env={wanted} names a file. Name the class in it too: env={wanted}:MyEnv")
        if key == "env" and _ENV_ID.fullmatch(str(wanted)):
            wanted = self._task_with_id(str(wanted), node)
        if key in SEVERAL:
            names = [
                self.option(key, it) for it in (wanted if isinstance(wanted, list) else [wanted] if wanted else [])
            ]
            for name in names:
                if self.choices is not None and name not in self.choices[key]:
                    node.pop(name, None)
            return [{f"override /{key}": list(dict.fromkeys(names))}]
        name = self.option(key, wanted)
        # Settings that are given with a name belong to that part, and go when something later selects another.
        if self.choices is not None and self.choices[key] != [name]:
            node.clear()
        return [{f"override /{key}": name}]

    def _task_with_id(self, env_id: str, node: dict[str, Any]) -> str:
        """`env=CartPole-v1` means the plainest task with that id.

        Another id gets the family of a task whose id has the same first word, such as ALE, or else `gym`.
        """
        family = "gym"
        for name in sorted(self.options("env"), key=len):
            task = _as_mapping(self.document(f"env/{name}").values.get("env", {}))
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


def _is_default(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return isinstance(entry, str)
    return len(entry) == 1 and all(entry) and all(isinstance(option, str | list | None) for option in entry.values())


def _as_mapping(node: Any) -> dict[str, Any]:
    return node if isinstance(node, dict) else {"name": node}


def _mergeable(entry: Any) -> Any:
    """A behaviour's entry with a mapping for each part, so that one layer's settings keep another's selection."""
    if not isinstance(entry, dict):
        return entry
    nested: dict[str, Any] = {}
    for key, value in entry.items():
        set_dotted(nested, str(key), value)
    return {key: _as_mapping(value) if key in KINDS else value for key, value in nested.items()}


def placed(error: InputError, places: Mapping[str, str], key: str | None = None) -> InputError:
    """The error, led by the file and line of the key that it is about, which by default is its first word."""
    key = key or str(error).split(" ", 1)[0]
    under = [known for known in places if known.startswith(f"{key}.")]
    while key and key not in places:
        key = under.pop() if under else key.rpartition(".")[0]
    place = places.get(key, "")
    return type(error)(f"{place}: {error}") if re.search(r":[0-9]+$", place) else error
