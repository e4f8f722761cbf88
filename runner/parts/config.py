"""The typed config: the run's own settings, and the parts that it selects."""

import copy
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from runner.core.constructors import Constructor
from runner.core.credentials import with_references
from runner.core.errors import InputError
from runner.core.intervals import Budget
from runner.core.other_words import our_keys, translation
from runner.core.references import hide_secrets, reveal
from runner.core.settings import UnknownSettingError, build_settings, default_values, field_types, to_plain
from runner.parts.registry import Entry, Registry, load_registry
from runner.parts.run_settings import RunSettings
from runner.parts.shipped import default_selections
from runner.system import live_objects

BUDGET_KEYS = ("steps", "episodes", "updates")
#: What an entry of `behaviours` may give: parts, and settings of the run.
BEHAVIOUR_KINDS = ("agent", "updater", "encoder", "exploration", "replay", "reward", "aux")
BEHAVIOUR_KEYS = (*BUDGET_KEYS, "init_from", "frozen")
#: The settings of the run that an entry of `stages` may give, beside its parts.
STAGE_KEYS = (*BUDGET_KEYS, "stop_at_return", "behaviours", "preset", "log_every")


@dataclass(frozen=True)
class Selection:
    """One selected part. `name` is what the user chose, such as `cartpole`; `part` is what that is built on, `gym`."""

    key: str
    name: str
    part: str
    values: Mapping[str, Any]
    registry: Registry = dataclasses.field(repr=False, compare=False)
    #: For a part that another's settings select, the dotted key that does so. Its `key` is then its kind.
    place: str = ""
    #: The behaviour whose entry selected it, if one did.
    behaviour: str = ""

    @property
    def kind(self) -> str:
        return self.registry.keys.get(self.key, self.key)

    @property
    def where(self) -> str:
        """The prefix of its settings, such as `updater` or `callbacks.mlflow`."""
        if self.place:
            return self.place
        own = f"{self.key}.{self.name}" if self.key in self.registry.several else self.key
        return f"behaviours.{self.behaviour}.{own}" if self.behaviour else own

    @property
    def entry(self) -> Entry:
        return self.registry.get(self.kind, self.part)

    @property
    def cls(self) -> Any:
        return self.entry.cls

    @functools.cached_property
    def settings(self) -> Any:
        """For whoever reads them. What is stored comes from `checked`, which no user code is given."""
        return self.new_settings()

    def new_settings(self) -> Any:
        """Settings that their owner may change."""
        return copy.deepcopy(self.checked)

    @functools.cached_property
    def checked(self) -> Any:
        try:
            return build_settings(self.entry.settings_class, reveal(self.values), self.where, self.name)
        except UnknownSettingError as error:
            others = f"See them all with: runner list {self.kind} {self.name}"
            # `runner list` knows only registered parts, and not the code that a command names.
            if ":" in self.part:
                others = f"Its settings are: {', '.join(field_types(self.entry.settings_class)) or 'none'}"
            raise UnknownSettingError(f"{self._explained(error)}\n{others}") from None

    def _explained(self, error: UnknownSettingError) -> str:
        """With our key for another tool's word, and the other parts of its kind that have the setting."""
        own = field_types(self.entry.settings_class)
        name = next((str(it) for it in self.values if it not in own), "")
        if not name or not str(error).startswith(lead := f"{self.where}.{name} is not a setting of {self.name}."):
            return str(error)
        keys, message = our_keys(name), str(error)
        if meant := next((it for key in keys if (it := key.rpartition(".")[2]) in own), None):
            return f"{lead} Did you mean {self.where}.{meant}?"
        if f"{self.key}.{name}" not in keys and (hint := translation(name)):
            argument = f"\nAn argument of your own is given as {self.where}.kwargs.{name}"
            message = lead + hint + argument * ("kwargs" in own)
        form = "{}=[{}]" if self.key in self.registry.several else "{}={}"
        owners = self.registry.having(self.kind, {name, *(it.removeprefix(f"{self.key}.") for it in keys)})
        listed = ", ".join(form.format(self.key, it) for it in owners)
        return f"{message}\nIt is a setting of: {listed}" if owners else message

    def declared(self, what: str) -> Sequence[Any]:
        """The answer of one of the optional class methods of `Declared`."""
        own = getattr(self.cls, what)(self.settings) if hasattr(self.cls, what) else ()
        # Torch's own classes are no user's code.
        return [*own, *(it for it in self.targets if not it.startswith("torch."))] if what == "user_code" else own

    @property
    def targets(self) -> list[str]:
        """The classes that its settings name."""
        values = (getattr(self.settings, it.name) for it in dataclasses.fields(self.settings))
        return [it.target for it in values if isinstance(it, Constructor)]

    @property
    def code(self) -> list[str]:
        """Its class's module, and the code that its settings name. A live class counts alone, without its script."""
        return [self.part if live_objects.is_live(self.part) else self.cls.__module__, *self.declared("user_code")]

    def select(self, kind: str, key: str, node: Any) -> "Selection":
        """The part that `node`, a name or a mapping with one, selects at `key` among this part's settings."""
        place, values = f"{self.where}.{key}", dict(node) if isinstance(node, Mapping) else {"name": node}
        name = str(values.pop("name", ""))
        if ":" not in name and (kind, name := name.lower()) not in self.registry.entries:
            known = self.registry.names(kind)
            reason = self.registry.unknown(kind, name, known) if name else f"Give a name, one of: {', '.join(known)}"
            raise InputError(f"{place} selects no {kind}. {reason}")
        return Selection(kind, name, name, values, self.registry, place, self.behaviour)

    @functools.cached_property
    def inner(self) -> Sequence["Selection"]:
        """The parts that its settings select."""
        return self.cls.inner_parts(self) if hasattr(self.cls, "inner_parts") else ()

    def changes(self) -> dict[str, Any]:
        """The entries of `plain` that differ from their defaults. A setting that is added later is not among them."""
        standard = default_values(self.checked)
        return {key: value for key, value in self.plain().items() if standard.get(key, ...) != value}

    def plain(self) -> dict[str, Any]:
        built = "checked" in vars(self)
        settings = with_references(to_plain(self.checked), self.values) if built else to_plain(self.values)
        return ({} if self.part == self.name else {"part": self.part}) | dict(settings)


@dataclass
class Config(RunSettings):
    """A run's config. A part's class is imported, and its settings are checked, when they are first used."""

    selected: dict[str, list[Selection]] = dataclasses.field(default_factory=dict)
    #: The command line that it was composed from.
    arguments: tuple[str, ...] = ()
    #: Whether it runs as a job of a sweep, whose launching side has callbacks of its own.
    in_sweep: bool = False
    #: The command that decides how far this run trains, if one does, such as a search.
    owner: str = ""
    #: By dotted key, the settings that the user gave for this very run. It is empty in a stored config.
    given: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], registry: Registry | None = None) -> "Config":
        """Read the form that `plain` gives and `config.yaml` holds. Without a registry, its plugin files are loaded."""
        plain = hide_secrets(plain)
        if registry is None:
            files = {"plugins": reveal(plain.get("plugins", []))}
            registry = load_registry(build_settings(RunSettings, files).plugins)
        given = {key: it for key, it in plain.items() if key not in registry.keys}
        given = {key: it if key in ("behaviours", "stages") else reveal(it) for key, it in given.items()}
        try:
            own = build_settings(RunSettings, given, owner="a run")
        except UnknownSettingError as error:
            raise UnknownSettingError(f"{error}\nSee them all with: runner --help") from None
        # A stored config lacks the kinds of part that were added since.
        lacking = {key: {"name": name} for key, name in default_selections().items()}
        return cls(**vars(own), selected=_select({**lacking, **plain}, registry))

    def plain(self) -> dict[str, Any]:
        plain = {field.name: to_plain(getattr(self, field.name)) for field in dataclasses.fields(RunSettings)}
        for key, selections in self.selected.items():
            if key in self.registry.single:
                plain[key] = {"name": selections[0].name, **selections[0].plain()}
            else:
                plain[key] = {"name": [it.name for it in selections], **{it.name: it.plain() for it in selections}}
        return plain

    def __reduce__(self) -> tuple[Any, ...]:
        # Registries do not reach other processes: each loads its own.
        plain, state = self.plain(), {it: getattr(self, it) for it in ("arguments", "in_sweep", "owner", "given")}
        return _received, (plain, live_objects.pack(plain)), state

    def refuse_unused(self, *keys: str, because: str) -> None:
        """Refuse these dotted keys, and any below them, if the user gave them and they differ from their defaults."""
        for key, value in self.given.items():
            # The run's parts may serve a behaviour whose entry makes use of them.
            shared = self.behaviours and key.partition(".")[0] in BEHAVIOUR_KINDS
            if f"{key}.".startswith(tuple(f"{it}." for it in keys)) and not shared and not self._is_default(key, value):
                behaviour = self.part("agent").behaviour
                where = f"behaviours.{behaviour}.{key}" if behaviour else key
                raise InputError(f"{where} has no effect, because {because}. Leave it out.")

    def refuse_launcher(self) -> None:
        """For a caller that trains the run itself."""
        if (name := self.given.get("launcher", "local")) != "local":
            raise InputError(f"launcher={name} has no effect here. Use runner.sweep, which also takes a single run.")

    def _is_default(self, key: str, value: Any) -> bool:
        if key in self.registry.keys:
            return value == default_selections().get(key)
        for part in self.selected.get(key.partition(".")[0], ()):
            prefix = f"{part.key}.{part.name}." if part.key in self.registry.several else f"{part.key}."
            if key.startswith(prefix):
                return key.removeprefix(prefix).partition(".")[0] not in part.changes()
        return True

    def part(self, key: str) -> Selection:
        if parts := self.parts(key):
            return parts[0]
        names = self.registry.names(self.registry.keys[key])
        raise InputError(f"{key} selects nothing. Give one of: {', '.join(f'{key}={name}' for name in names)}")

    def parts(self, key: str) -> list[Selection]:
        return [] if key not in self.selected and key in self.registry.keys else self.selected[key]

    def selections(self) -> Iterator[Selection]:
        """The run's parts, and then those of each behaviour that has an entry."""
        for selections in self.selected.values():
            for selection in selections:
                yield from (selection, *selection.inner)
        for config in self._entries.values():
            yield from (selection for selection in config.selections() if selection.behaviour)

    def of(self, behaviour: str) -> "Config":
        """The config as one behaviour sees it."""
        return self._entries.get(behaviour, self)

    @functools.cached_property
    def _entries(self) -> dict[str, "Config"]:
        configs = {}
        for name, entry in self.behaviours.items():
            given = {key: entry[key] for key in BEHAVIOUR_KEYS if key in entry}
            checked = build_settings(RunSettings, given, f"behaviours.{name}")
            # Its own budget replaces the run's, even in another unit.
            keys = given.keys() | (BUDGET_KEYS if given.keys() & BUDGET_KEYS else ())
            own = {key: getattr(checked, key) for key in keys}
            selected = self.selected | _select(entry, self.registry, name)
            prefix = f"behaviours.{name}."
            own["given"] = {key.removeprefix(prefix): it for key, it in self.given.items() if key.startswith(prefix)}
            configs[name] = dataclasses.replace(self, **own, behaviours={}, selected=selected)
        return configs

    @property
    def every_stage(self) -> list["Config"]:
        """The config as each of `stages` sees it. The last stage's is this one."""
        return [*self._earlier, self]

    @functools.cached_property
    def _earlier(self) -> list["Config"]:
        configs, kinds = [], stage_kinds(self.registry)
        lacking = {key: {"name": name} for key, name in default_selections().items() if key in kinds}
        for index, entry in enumerate(self.stages[:-1]):
            given = {
                key: entry[key] if key == "behaviours" else reveal(entry[key]) for key in entry.keys() & STAGE_KEYS
            }
            checked, prefix = build_settings(RunSettings, given, f"stages.{index}"), f"stages.{index}."
            own = {key: getattr(checked, key) for key in STAGE_KEYS}
            own["given"] = {key.removeprefix(prefix): it for key, it in self.given.items() if key.startswith(prefix)}
            selected = {key: it for key, it in self.selected.items() if key not in kinds}
            selected |= _select(lacking | entry, self.registry)
            configs.append(dataclasses.replace(self, **own, stages=[], selected=selected))
        return configs

    @property
    def lessons(self) -> tuple[Any, ...]:
        """Those of its curriculum, if it has one."""
        return tuple(lesson for coach in self.parts("coach") for lesson in coach.declared("lessons"))

    @property
    def learns(self) -> bool:
        return not self.frozen and self.part("agent").cls.learns

    @property
    def registry(self) -> Registry:
        return self.selected["agent"][0].registry

    @property
    def budget(self) -> Budget:
        return Budget(self.steps, self.episodes, self.updates)


def stage_kinds(registry: Registry) -> list[str]:
    """The keys whose parts each stage has of its own."""
    return [key for key in registry.keys if key not in ("callbacks", "launcher")]


def _received(plain: Mapping[str, Any], objects: bytes) -> Config:
    live_objects.unpack(objects)
    return Config.from_plain(plain)


def _select(plain: Mapping[str, Any], registry: Registry, behaviour: str = "") -> dict[str, list[Selection]]:
    def select(key: str, name: str, node: Mapping[str, Any]) -> Selection:
        values = {field: value for field, value in node.items() if field not in ("name", "part")}
        return Selection(key, name, node.get("part", name), values, registry, behaviour=behaviour)

    # A plugin's key that selects nothing is left out, so a run that does not use it never needs its package.
    keys = plain.keys() - {key for key in registry.optional if not (plain.get(key) or {}).get("name")}
    selected = {key: [select(key, plain[key]["name"], plain[key])] for key in registry.single if key in keys}
    for key in (key for key in registry.several if key in keys):
        selected[key] = [select(key, name, plain[key].get(name, {})) for name in plain[key]["name"]]
    return selected


def flatten(plain: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested config by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in plain.items():
        if key == "stages" and not prefix and isinstance(value, list) and value:
            value = {str(index): entry for index, entry in enumerate(value)}
        dotted, is_branch = prefix + _as_text(key), isinstance(value, Mapping) and value
        flat |= flatten(value, f"{dotted}.") if is_branch else {dotted: value}
    return flat


def with_text_keys(tree: Any) -> Any:
    """`tree` for JSON, in which the keys 1 and '1' would be the same."""
    if isinstance(tree, Mapping):
        return {_as_text(key): with_text_keys(item) for key, item in tree.items()}
    return [with_text_keys(item) for item in tree] if isinstance(tree, list | tuple) else tree


def _as_text(key: Any) -> str:
    return key if isinstance(key, str) else f"({key})"


def deciding_parts(config: Config) -> Iterator[Selection]:
    observers = config.registry.observers
    for selection in config.selections():
        if selection.key not in observers or (selection.key == "evaluator" and config.stop_at_return is not None):
            yield selection
