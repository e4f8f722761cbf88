"""A run's identity is what decides its weights: the config, the seed, the user's own code and its input files."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.core.credentials import conceal, variables, with_references
from runner.core.errors import InputError
from runner.core.settings import declaration, default_values, field_types, to_plain
from runner.parts.config import (
    BEHAVIOUR_KEYS,
    BEHAVIOUR_KINDS,
    Config,
    Selection,
    deciding_parts,
    flatten,
    with_text_keys,
)
from runner.parts.evaluation_env import evaluation_envs
from runner.parts.run_settings import RunSettings
from runner.parts.shipped import default_selections
from runner.storage.folder import RunFolder
from runner.storage.policies import read_policy
from runner.system.digests import meaning_hash, text_digest
from runner.system.user_code import source_file, with_local_imports

_PARENT = re.compile(r"(stages\.[0-9]+\.)?(behaviours\.[^.]+\.)?init_from|continue_from")
_OF_THE_RUN = ("seed", "init_from", "continue_from")


@dataclass(frozen=True)
class Identity:
    """The hash covers only what differs from its default, so that a new key or kind of part orphans no stored run.

    A default may change too, and the hash does not show that. So two identities are compared by their values as well.
    """

    #: By dotted key, what differs from its default.
    settings: dict[str, Any]
    code: dict[str, str]
    #: Every setting that decides the weights, whole.
    values: dict[str, Any]

    @property
    def hash(self) -> str:
        """The same for every seed."""
        settings = {key: value for key, value in self.settings.items() if key != "seed"}
        return hashlib.sha256(json.dumps([settings, self.code], sort_keys=True).encode()).hexdigest()[:8]

    def with_settings(self, changes: dict[str, Any]) -> "Identity":
        return Identity(self.settings | changes, self.code, self.values | changes)

    def changed_settings(self, earlier: "Identity") -> list[str]:
        shared = self.values.keys() & earlier.values.keys()
        equal = {key for key in shared if self.values[key] == earlier.values[key]}
        keys = self.settings.keys() | earlier.settings.keys()
        changed = {key for key in keys if self.settings.get(key, ...) != earlier.settings.get(key, ...)}
        explained = {branch for key in changed for branch in _branches(key)}
        by_default = {key for key in shared - explained if not _agree(self.values[key], earlier.values[key])}
        return sorted({key for key in changed if equal.isdisjoint(_branches(key))} | by_default)

    def changed_code(self, earlier: "Identity") -> list[str]:
        return [name for name in sorted(self.code | earlier.code) if self.code.get(name) != earlier.code.get(name)]


def code_files(config: Config) -> dict[str, Path]:
    """The user's files behind the parts that decide the weights, by the name under which the run copies them."""
    return _code_of(it for stage in config.every_stage for it in deciding_parts(stage))


def evaluation_code_files(config: Config) -> dict[str, Path]:
    """As `code_files`, for the evaluators' own envs."""
    return _code_of(own.part("env") for _, own in evaluation_envs(config))


def code_hashes(part: Selection) -> dict[str, str]:
    """A part's code, in the form that a run's identity has it."""
    return {name: meaning_hash(file) for name, file in _code_of([part]).items()}


def scoring_digest(config: Config) -> str:
    """Of the evaluators' own code and files, which decide a score as their settings do."""
    parts = [*config.parts("evaluator"), *config.parts("evaluators")]
    files = [file for it in parts for file in (*it.declared("input_files"), *_files_of_runs(it, config))]
    return text_digest([*map(meaning_hash, _code_of(parts).values()), *map(_file_hash, files)])[:16]


def _code_of(parts: Iterable[Selection]) -> dict[str, Path]:
    targets = [target for it in parts for target in it.code]
    return with_local_imports(file for target in targets if (file := source_file(target)))


def _files_of_runs(part: Selection, config: Config) -> Sequence[Path | bytes]:
    saved = part.cls.files_of_runs(part.settings, config.root) if hasattr(part.cls, "files_of_runs") else ()
    return [*saved, *(part.cls.files_for(part.settings, config) if hasattr(part.cls, "files_for") else ())]


def identify(config: Config) -> Identity:
    settings, values = _described(config)
    for index, stage in enumerate(config.every_stage[:-1]):
        # The seed and the parent are the whole run's.
        for found, own in zip((settings, values), _described(stage), strict=True):
            found |= {f"stages.{index}.{key}": it for key, it in own.items() if key not in _OF_THE_RUN}
    code = {name: meaning_hash(file) for name, file in code_files(config).items()}
    settings, values = json.loads(json.dumps(with_text_keys(conceal([settings, values]))))
    return _with_parents(config, Identity(settings, code, values))


def _described(config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    """An identity's `settings` and `values`, for one stage."""
    settings, values = flatten(_non_default(config, RunSettings)), _deciding(config, RunSettings)
    for name, entry in config.behaviours.items():
        given = {f"behaviours.{name}.{it}": getattr(config.of(name), it) for it in BEHAVIOUR_KEYS if it in entry}
        settings, values = settings | given, values | given
    for key, chosen, standard in _choices(config):
        values[key] = chosen
        settings |= {} if chosen == standard else {key: chosen}
    for selection in deciding_parts(config):
        cls, prefix = type(selection.settings), f"{selection.where}."
        whole = with_references(_deciding(selection.settings, cls), selection.values)
        own = with_references(_non_default(selection.settings, cls), selection.values)
        values |= {prefix + name: value for name, value in whole.items()}
        # An inner part follows from the settings of the part that selects it.
        settings |= {} if selection.place else flatten(own, prefix)
        # An evaluator's opponent may still be training. When it has changed, the run is scored again.
        saved = () if selection.key in config.registry.observers else _files_of_runs(selection, config)
        if files := [*selection.declared("input_files"), *saved]:
            settings[f"{prefix}files"] = [_file_hash(file) for file in files]
    for name in config.behaviours:
        _keep_differences(settings, f"behaviours.{name}.")
    return settings, values


def _choices(config: Config) -> Iterator[tuple[str, Any, Any]]:
    """Each key that says which parts are selected, with its value and its default."""
    standard, registry = default_selections(), config.registry
    for selection in deciding_parts(config):
        named = selection.place or selection.key in registry.several
        yield f"{selection.where}.part", selection.part, selection.name if named else standard.get(selection.key)
    for name in ("", *config.behaviours):
        for key in registry.several:
            if key in config.selected and key not in registry.observers and (not name or key in BEHAVIOUR_KINDS):
                names = sorted(selection.name for selection in config.of(name).parts(key))
                yield f"behaviours.{name}.{key}.name" if name else f"{key}.name", names, sorted(standard.get(key, ()))


def _with_parents(config: Config, named: Identity) -> Identity:
    """Put the weights of each run that this one starts from in the place of its name.

    A run that has begun keeps the parents that it began with, even if they have since trained on or gone.
    """
    parents = {key: name for key, name in named.settings.items() if _PARENT.fullmatch(key)}
    if not parents:
        return named
    begun = [] if config.fresh else list(_earlier_runs(config, named, parents))
    for status, weights in begun:
        if status != "finished":
            return named.with_settings(weights)
    try:
        policies = {key: read_policy(name, config.root) for key, name in parents.items()}
        weights = {key: f"{it['weights_sha256']} at step {it['steps']}" for key, it in policies.items()}
    except InputError:
        if not begun:
            raise
        weights = begun[0][1]
    return named.with_settings(weights)


def _earlier_runs(config: Config, named: Identity, parents: dict[str, str]) -> Iterator[tuple[str, dict[str, str]]]:
    """The status and the parents' weights of each run that was started with these very settings and names."""
    path = folder_for(config, named).expanduser()
    pattern = f"{path.parent.name.rpartition('-')[0]}-*/{path.name}"
    for folder in map(RunFolder, [path] if config.run_dir else sorted(path.parent.parent.glob(pattern))):
        with contextlib.suppress(InputError, KeyError, TypeError):
            record, stored = folder.record, flatten(folder.config)
            settings = record["identity"]["settings"]
            same_code = config.run_dir or record["identity"]["code"] == named.code
            earlier = Identity(**record["identity"]).with_settings({it: stored[it] for it in parents})
            if record["checkpointed"] and same_code and not named.changed_settings(earlier):
                yield record["status"], {key: settings[key] for key in parents}


def folder_for(config: Config, identity: Identity) -> Path:
    if config.run_dir:
        return Path(config.run_dir)
    env = config.part("env")
    task = str(env.values.get("id"))
    # An id from the environment is not shown, so its variable names the folder.
    task = next(iter(variables(task)), task.rpartition(":")[2])
    label = task if env.name == env.part and "id" in env.values else env.name
    name = re.sub(r"[^\w-]+", "_", f"{config.part('agent').name}-{label}")[:80]
    return Path(config.root, config.study, f"{name}-{identity.hash}", f"seed-{config.seed}")


def describe_change(key: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    """One line for a key that differs between two plain configs."""
    old, new = flatten(before), flatten(after)
    shown = key.removesuffix(".part") + ".name" if key.endswith(".part") else key
    if old.get(shown) == new.get(shown):
        return f"  {key}: the contents differ"
    return f"  {shown.removesuffix('.name')}: {old.get(shown)} there, {new.get(shown)} here"


def _keep_differences(settings: dict[str, Any], prefix: str) -> None:
    """A behaviour's parts count only where they differ from the run's, so an entry that changes nothing is as none."""
    own = {key.removeprefix(prefix) for key in settings if key.startswith(prefix)}
    for key in own | settings.keys():
        if key.partition(".")[0] in BEHAVIOUR_KINDS:
            value = settings.pop(prefix + key, "its default")
            if value != settings.get(key, "its default"):
                settings[prefix + key] = value


def _deciding(settings: Any, cls: type) -> dict[str, Any]:
    counted = [name for name in field_types(cls) if declaration(cls, name)["identity"]]
    return {name: to_plain(getattr(settings, name)) for name in counted}


def _non_default(settings: Any, cls: type) -> dict[str, Any]:
    standard = default_values(settings, cls)
    changed = [name for name, value in _deciding(settings, cls).items() if standard.get(name, ...) != value]
    return {name: _without_defaults(getattr(settings, name)) for name in changed}


def _without_defaults(value: Any) -> Any:
    """Settings may hold settings, as a curriculum's do its lessons', and those may gain keys too."""
    if isinstance(value, Mapping):
        return {name: _without_defaults(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_defaults(item) for item in value]
    plain = to_plain(value)
    return _non_default(value, type(value)) if dataclasses.is_dataclass(value) and isinstance(plain, dict) else plain


def _agree(one: Any, other: Any) -> bool:
    """Whether two values are equal, apart from keys that only one of them has."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_agree(one[name], other[name]) for name in one.keys() & other.keys())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_agree, one, other))
    return bool(one == other or (one != one and other != other))


def _branches(key: str) -> list[str]:
    """`a`, `a.b` and `a.b.c` for `a.b.c`."""
    return list(itertools.accumulate(key.split("."), "{}.{}".format))


def _file_hash(file: Path | bytes) -> str:
    if isinstance(file, bytes):
        return hashlib.sha256(file).hexdigest()
    try:
        with Path(file).open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
