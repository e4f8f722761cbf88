"""The parts that a config can select, gathered from installed packages and plugin files."""

import contextlib
import dataclasses
import functools
import inspect
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from runner.core.errors import InputError, suggest
from runner.core.other_words import ADVICE
from runner.core.settings import setting
from runner.parts.hooks import HookManager, hookspec
from runner.parts.run_settings import RunSettings
from runner.system.user_code import forget_changed, import_file, import_object

_NAME = re.compile(r"[a-z][a-z0-9_-]*")
_KEY = re.compile(r"[a-z][a-z0-9_]*")
_KERNEL = "Runner"
#: The kinds that take a plain function or module, and what makes a part of it. By name, because those load torch.
PLAIN_CODE = {"agent": "runner.parts.rule:as_agent", "encoder": "runner.parts.module_encoder:as_encoder"}
_RESERVED = ("experiment", "hydra", "defaults", *(it.name for it in dataclasses.fields(RunSettings)))


@dataclass
class NoSettings:
    pass


@dataclass
class CallArguments:
    """The settings of a class that has none of its own, and is called with them."""


@functools.cache
def _arguments_of(cls: Any) -> type:
    fields: list[Any] = []
    for name, it in inspect.signature(cls).parameters.items():
        plain = it.default is None or isinstance(it.default, str | int | float | list | tuple | dict)
        if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY) and (plain or it.default is it.empty):
            fields.append((name, Any, setting(it.default)) if plain else (name, Any))
    return dataclasses.make_dataclass("Settings", fields, bases=(CallArguments,), kw_only=True)


@dataclass(frozen=True)
class Kind:
    """A registered kind of part. Its base class is imported when first used."""

    name: str
    target: type | str
    package: str

    @functools.cached_property
    def base(self) -> Any:
        return import_object(self.target) if isinstance(self.target, str) else self.target


@dataclass(frozen=True)
class Entry:
    """A registered part. Its class is imported when first used."""

    kind: str
    name: str
    target: type | str
    package: str
    declared_settings: type | None = None

    @functools.cached_property
    def cls(self) -> Any:
        code = import_object(self.target) if isinstance(self.target, str) else self.target
        if self.kind in PLAIN_CODE and ":" in self.name:
            return import_object(PLAIN_CODE[self.kind])(code, self.name)
        return code

    @property
    def settings_class(self) -> type:
        if ":" in self.name and self.kind == "callback" and not hasattr(self.cls, "Settings"):
            return _arguments_of(self.cls)
        found: type = self.declared_settings or getattr(self.cls, "Settings", NoSettings)
        if "__dataclass_fields__" not in vars(found) and vars(found).get("__annotations__"):
            raise InputError(f"The settings of the {self.kind} {self.name} need @dataclass above their class.")
        return found if dataclasses.is_dataclass(found) else NoSettings


class Registry:
    """What `runner_register` is given."""

    def __init__(self) -> None:
        self.entries: dict[tuple[str, str], Entry] = {}
        self.pairings: dict[str, dict[str, Any]] = {}
        self.packages: dict[tuple[str, str], str] = {}
        #: Folders of YAML configs, and the package that ships each.
        self.config_folders: dict[Path, str] = {}
        #: The classes, as `module:Class`, that the user has named. They are parts without being registered.
        self.named: set[str] = set()
        self._files: dict[str, ModuleType] = {}
        self._yielding: set[tuple[str, str]] = set()
        self.broken: dict[str, Exception] = {}
        self.kinds: dict[str, Kind] = {}
        #: The config keys that select one part, and those that select a list, each with its kind.
        self.single: dict[str, str] = {}
        self.several: dict[str, str] = {}
        #: Kinds that have no key: another part's settings select them.
        self.inner: list[str] = []
        #: The keys, and the kinds without one, whose parts cannot change the weights.
        self.observers: set[str] = set()
        #: The classes or modules that declare plugins' own hooks, each with its package.
        self.hooks: dict[Any, str] = {}
        #: By a top-level key that marks another tool's experiment file, the function that reads it.
        self.readers: dict[str, Callable[[Any], dict[str, Any]] | str] = {}
        self._package = _KERNEL
        self._add_kernel_kinds()
        self._package = "The caller"
        self._plugins = HookManager()
        self._plugins.declare(Registration)
        # A historic call is made again for each plugin as it is registered.
        self._plugins.hook.runner_register.call_historic(kwargs={"registry": self})

    @property
    def keys(self) -> dict[str, str]:
        return self.single | self.several

    @property
    def optional(self) -> list[str]:
        """The keys that plugins have added. They select nothing by default, so installing a package changes no run."""
        return [key for key, kind in self.keys.items() if self.kinds[kind].package != _KERNEL]

    def add_kind(
        self, name: str, base: type | str = object, *, key: str = "", list_key: str = "", decides_weights: bool = True
    ) -> None:
        """Register a kind of part, whose parts subclass `base`. That may be "module:Class", to import it later.

        `key=NAME` then selects one such part, and `list_key=[NAME, ...]` several. With neither, the settings of another
        part select them. Parts that do not decide the weights are left out of a run's identity.
        """
        taken = {key: self.kinds[kind].package for key, kind in self.keys.items()}
        taken |= {it.name: it.package for it in self.kinds.values()} | dict.fromkeys(_RESERVED, _KERNEL)
        for word in (name, *filter(None, (key, list_key))):
            if not _KEY.fullmatch(word):
                raise InputError(f"{self._package} registers the kind {word!r}. Use lower-case letters, digits and _.")
            if word in taken:
                raise InputError(f"{self._package} registers {word}, which {taken[word]} has taken. Rename it.")
        if key and key == list_key:
            raise InputError(f"{self._package} gives {key} as both key and list_key. Leave one of them out.")
        self.kinds[name] = Kind(name, base, self._package)
        self.single |= {key: name} if key else {}
        self.several |= {list_key: name} if list_key else {}
        self.inner += [] if key or list_key else [name]
        if not decides_weights:
            self.observers |= {key, list_key} - {""} or {name}

    def add_hooks(self, specs: Any) -> None:
        """Declare events for callbacks: the functions under `@runner.hookspec` in a class or a module."""
        self.hooks[specs] = self._package

    def add(self, kind: str, name: str, cls: type | str, settings: type | None = None, *, yields: bool = False) -> None:
        """Register a part. `cls` may be "module:Class", to import it only when selected.

        `settings` is a dataclass, by default `cls.Settings`. A part that `yields` gives way to another of its name,
        so that a package can add one without breaking the users who have that name already.
        """
        if yields and (kind, name) in self.packages:
            return
        self._claim(kind, name)
        self.entries[kind, name] = Entry(kind, name, cls, self._package, settings)
        self._yielding |= {(kind, name)} if yields else set()

    def pair(self, name: str, *, agent: str | dict[str, Any], updater: str | dict[str, Any], **more: Any) -> None:
        """Make `agent=NAME` select an agent, an updater and more. The arguments read like an experiment file."""
        self._claim("agent", name)
        self.pairings[name] = {"agent": agent, "updater": updater, **more}

    def add_configs(self, folder: str | os.PathLike[str]) -> None:
        """Ship the YAML files in `folder`, which is laid out like `conf`, with `preset/`, `env/` and so on."""
        if not os.path.isdir(folder):
            raise InputError(f"{self._package} registers the configs in {folder}, which is not a folder.")
        self.config_folders[Path(folder).resolve()] = self._package

    def add_reader(self, read: Callable[[Any], dict[str, Any]] | str, keys: Sequence[str]) -> None:
        """Read the experiment files that have one of these top-level `keys`, and select no part, with `read(document)`.

        It finds the file's contents in `document.values`, and returns those of an experiment file of Runner's. An
        `InputError` that begins with a dotted key is given that key's line. It may be "module:function".
        """
        for key in self.readers.keys() & keys:
            raise InputError(f"{self._package} reads the files with the key {key}, as another plugin does. Remove one.")
        self.readers |= dict.fromkeys(keys, read)

    def names(self, kind: str) -> list[str]:
        return sorted(name for entry_kind, name in self.entries if entry_kind == kind)

    def having(self, kind: str, settings: set[str]) -> list[str]:
        """The names of the parts with one of these settings. A part that cannot be loaded is left out."""
        found = []
        for name in self.names(kind):
            with contextlib.suppress(Exception):
                if settings & {it.name for it in dataclasses.fields(self.entries[kind, name].settings_class)}:
                    found.append(name)
        return found

    def get(self, kind: str, name: str) -> Entry:
        """A registered part, or the class that a name such as `module:Class` or `file.py:Class` points to."""
        if ":" in name:
            where, _, attribute = name.rpartition(":")
            if name in self.named:
                return Entry(kind, name, name, where)
            # A stored policy names its classes, and must not decide what is imported or called.
            module: Any = self._files.get(Path(where).stem if where.endswith(".py") else where.rpartition(".")[2])
            if isinstance(cls := getattr(module, attribute, None), type) and cls.__module__ == module.__name__:
                return Entry(kind, name, cls, where)
            raise InputError(f"The {kind} is the class {name}. If you trust that code, give plugins=['{name}']")
        if (kind, name) not in self.entries:
            raise self.unknown(kind, name, self.names(kind))
        return self.entries[kind, name]

    def unknown(self, kind: str, name: str, known: Sequence[str], prefix: str = "") -> InputError:
        """The error for a name that nothing registered. A plugin that failed to load may be why."""
        lines = [f"There is no {kind} named {name}.{suggest(name, known, prefix)}"]
        lines.append(f"Choose from: {', '.join(known)}" if known else f"No {kind} is installed.")
        if advice := ADVICE.get(f"{prefix}{name}".lower()):
            lines.append(advice)
        elif ":" in name and prefix.removesuffix("=") in self.single:
            lines.append(f"A class of your own is given as {prefix.removesuffix('=')}._target_={name}")
        elif _NAME.fullmatch(name) and os.path.isfile(f"{name}/pyproject.toml"):
            lines.append(f"If it is in the package ./{name}, install that: pip install -e ./{name}")
        elif _NAME.fullmatch(name) and os.path.isfile(f"{name}.py"):
            fix = f"env={name}.py:CLASS" if kind == "env" else f"plugins=[{name}.py]"
            fix += f", or for a rule agent={name}.py:FUNCTION" if kind == "agent" else ""
            lines.append(f"If it is in {name}.py, give {fix}")
        lines += [f"{package} failed to load: {type(e).__name__}: {e}" for package, e in self.broken.items()]
        return InputError("\n".join(lines))

    def _claim(self, kind: str, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise InputError(f"{self._package} registers the name {name!r}. Use lower-case letters, digits, _ and -.")
        if (kind, name) in self._yielding:
            self._yielding.remove((kind, name))
            del self.entries[kind, name]
        elif (kind, name) in self.packages:
            raise InputError(
                f"Both {self.packages[kind, name]} and {self._package} register the {kind} {name}. "
                "Rename one of them, or remove one of the two."
            )
        self.packages[kind, name] = self._package

    def _register(self, plugin: object, package: str) -> None:
        self._package = package
        if not self._plugins.is_registered(plugin):
            self._plugins.plug_in(plugin, f"{package} {id(plugin)}", package)

    def _refuse_unknown_kinds(self) -> None:
        """Last of all, because a plugin may add parts of a kind that a later one registers."""
        for (kind, _), package in self.packages.items():
            # A package that failed to load may be the one with the kind, and must break no other run.
            if kind not in self.kinds and not self.broken:
                hint = suggest(kind, self.kinds) or f" The kinds are {', '.join(sorted(self.kinds))}."
                raise InputError(f"{package} registers a part of the unknown kind {kind}.{hint}")

    def _add_kernel_kinds(self) -> None:
        """Those that the training loop itself builds."""
        for name in ("agent", "updater", "trainer", "env", "encoder", "exploration"):
            self.add_kind(name, f"runner:{name.title()}", key=name)
        self.add_kind("replay", "runner:ReplayBuffer", key="replay")
        self.add_kind("reward", "runner:RewardSignal", list_key="reward")
        self.add_kind("aux", "runner:AuxiliaryLoss", list_key="aux")
        self.add_kind("coach", "runner:Coach", list_key="coach")
        self.add_kind("callback", list_key="callbacks", decides_weights=False)
        self.add_kind("evaluator", "runner:Evaluator", key="evaluator", list_key="evaluators", decides_weights=False)
        self.add_kind("launcher", "runner:Launcher", key="launcher", decides_weights=False)


class Registration:
    @hookspec(historic=True)
    def runner_register(self, registry: Registry) -> None:
        """Add parts, kinds, hooks and configs to the registry, and do nothing else. Called once for each plugin."""


def load_registry(files: Sequence[str] = ()) -> Registry:
    """Gather the parts of every package with an entry point in the group `runner`, and of these plugin files."""
    # Every config begins here, so in a long-lived process none is made from old code.
    forget_changed()
    registry = Registry()
    for point, package in _entry_points():
        try:
            registry._register(point.load(), package)
        except InputError:
            raise
        except Exception as error:
            registry.broken[package] = error
    for file in files:
        if ":" in file and not file.endswith(".py"):
            registry.named.add(file)
        else:
            registry._files[Path(file).stem] = module = import_file(file)
            registry._register(module, file)
    registry._refuse_unknown_kinds()
    return registry


@functools.cache
def _entry_points() -> list[tuple[EntryPoint, str]]:
    """Each with its package's name, which is read once for a package because that parses all of its metadata."""
    points = sorted(entry_points(group="runner"), key=lambda point: point.value)
    names = {dist: dist.name for dist in {point.dist for point in points} if dist}
    return [(point, names[point.dist] if point.dist else point.name) for point in points]
