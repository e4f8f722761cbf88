"""Composition. Later beats earlier: dataclass defaults, task, pairing, preset, experiment, file, command line."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config.arguments import COMMAND_LINE, parse_arguments, set_dotted
from runner.config.catalogue import PRIMARY, Catalogue, placed
from runner.config.entries import entry_document, resolved_entry
from runner.config.given import given_settings
from runner.config.interpolation import resolved
from runner.config.source import config_loader
from runner.core.ambiguity import refuse_ambiguous, refuse_twin_keys
from runner.core.credentials import map_text
from runner.core.documents import Document, read_experiment
from runner.core.errors import InputError, require, suggest
from runner.core.references import values_of
from runner.core.settings import defaults, field_types, takes_text
from runner.parts.config import BUDGET_KEYS, Config
from runner.parts.registry import KINDS, SEVERAL, SINGLE, Registry, load_registry
from runner.parts.run_settings import DEFAULT_STEPS, RunSettings
from runner.parts.shipped import BUNDLES

_EVALUATE_EVERY = 10_000


def compose(words: Sequence[str], folders: Sequence[Path] = ()) -> Config:
    """The checked config for a command line. `folders` are searched before `./conf` and Runner's own."""
    return Composition(words, folders).config()


def working_pairings(registry: Registry) -> dict[str, Config]:
    """The config of each `agent=NAME` that pairs parts and needs no further setting."""
    configs = {}
    for name in Catalogue([Path("conf")], registry).options("agent"):
        # Someone else's broken plugin is left out too.
        with contextlib.suppress(Exception):
            if name not in registry.names("agent"):
                configs[name] = Composition([f"agent={name}", "callbacks=[]"], registry=registry).config()
    return configs


class Composition:
    """Hydra first says what is selected, which tells which preset applies, and then composes with it."""

    def __init__(
        self,
        words: Sequence[str],
        folders: Sequence[Path] = (),
        base: Document | None = None,
        entry: Document | None = None,
        registry: Registry | None = None,
    ) -> None:
        """`base` stands in for the experiment file. `entry` is a behaviour's, which beats everything else.

        With a `registry`, no plugin is loaded.
        """
        self.words, self.folders, self.base, self.entry = tuple(words), folders, base, entry
        self.catalogue = catalogue = Catalogue([*folders, Path("conf")], Registry())
        self.arguments = parse_arguments(words, [it for it in catalogue.groups() if it not in (*KINDS, *BUNDLES)])
        file = self.arguments.file
        catalogue.given["experiment_file"] = read_experiment(file) if file else base or Document({})
        catalogue.given["command_line"] = self.arguments.document
        catalogue.given["behaviour_entry"] = entry or Document({})
        catalogue.own += [file.parent] if file else []
        catalogue.registry = registry or load_registry(self._plugin_files())
        self.loader = config_loader(catalogue)
        self.overrides = list(self.arguments.for_hydra)
        self.places: dict[str, str] = {}
        self.unclear: dict[str, str] = {}
        with _as_input_errors({}):
            choices = self._choose()
            if choices["preset"] == ["auto"]:
                choices = self._choose(preset=self._preset_for(choices))
            changed = {key: self._changed_list(key, choices[key]) for key in SEVERAL}
            self.choices = catalogue.choices = choices | changed
            self.overrides += [f"{key}=[{','.join(names)}]" for key, names in changed.items() if names != choices[key]]

    def config(self, alone: bool = True) -> Config:
        """Unless it is `alone`, a setting that has no effect on this run may be meant for another of its sweep."""
        # It imports NumPy, which shell completion cannot wait for.
        from runner.parts.checks import check_config

        config = dataclasses.replace(self.unchecked(), given=self._given() if alone else {})
        with _as_input_errors(self.places):
            check_config(config)
        return config

    def unchecked(self) -> Config:
        """The config, before the parts' settings and their pairing are checked."""
        with _as_input_errors(self.places):
            plain = self._plain()
            if isinstance(entries := plain["behaviours"], dict):
                plain["behaviours"] = {str(name): self._behaviour(str(name), it or {}) for name, it in entries.items()}
            config = Config.from_plain(plain, self.catalogue.registry)
            self._refuse_ambiguous(config, plain)
            return dataclasses.replace(config, arguments=self.words)

    def hydra_config(self) -> dict[str, Any]:
        """Hydra's own `launcher`, `sweeper` and `mode`, with their interpolations unresolved."""
        with _as_input_errors(self.places):
            return cast(dict[str, Any], OmegaConf.to_container(self._composed.hydra, enum_to_str=True))

    @property
    def interpolates(self) -> bool:
        """Whether some value refers to another, so that overriding one key may change more."""
        return "${" in str(
            [it for key, it in cast(Any, OmegaConf.to_container(self._composed)).items() if key != "hydra"]
        )

    @functools.cached_property
    def _composed(self) -> DictConfig:
        return self.loader.load_configuration(PRIMARY, self.overrides, RunMode.RUN)

    def _plain(self) -> Any:
        given: Any = OmegaConf.to_container(self._composed)
        del given["hydra"]
        plain = resolved(self._over_defaults(given))
        # The run's own settings name its folders, and a number or one of a few words cannot be a secret.
        plain |= {key: values_of(plain[key]) for key in plain.keys() - {*KINDS, "behaviours"}}
        for key in KINDS:
            for node in [plain[key][name] for name in self.choices[key]] if key in SEVERAL else [plain[key]]:
                hints = field_types(self.catalogue.registry.get(KINDS[key], node["part"]).settings_class)
                node |= {name: values_of(node[name]) for name in node.keys() & hints if not takes_text(hints[name])}
        return plain

    def _behaviour(self, name: str, entry: Any) -> dict[str, Any]:
        """A part that differs from the run's takes those of the run's settings that it has too."""
        layer = entry_document(name, map_text(entry, str), self.catalogue)
        try:
            composed = Composition(self.words, self.folders, self.base, layer, self.catalogue.registry)._plain()
        except InputError as error:
            raise InputError(f"behaviours.{name} cannot be composed. {error}") from None
        for key in SINGLE:
            node = composed[key]
            if [node["name"]] != self.choices[key]:
                known = field_types(self.catalogue.registry.get(KINDS[key], node["part"]).settings_class)
                kept = ("name", "part", *known, *layer.values.get(key, ()))
                composed[key] = {field: value for field, value in node.items() if field in kept}
        return resolved_entry(values_of(entry), composed)

    def _refuse_ambiguous(self, config: Config, plain: dict[str, Any]) -> None:
        for key in self.arguments.document.places:
            refuse_twin_keys(key, plain)
        owners: dict[str, tuple[type, Any]] = {"": (RunSettings, plain)}
        for name, entry in plain["behaviours"].items() if self.unclear else ():
            owners[f"behaviours.{name}."] = (RunSettings, entry)
            for part in (it for parts in config.of(name).selected.values() for it in parts):
                owners[f"{part.where}."] = (part.entry.settings_class, part.values)
        for part in (it for parts in config.selected.values() for it in parts):
            owners[f"{part.where}."] = (part.entry.settings_class, part.values)
        for key, written in self.unclear.items():
            prefix = max((it for it in owners if key.startswith(it)), key=len)
            refuse_ambiguous(key, written, *owners[prefix], key.removeprefix(prefix).split("."))

    def _given(self) -> dict[str, Any]:
        layers = [self.catalogue.document(name) for name in ("experiment_file", "command_line")]
        for name in self.choices["experiment"]:
            file = self.catalogue.file(f"experiment/{name}")
            if file and not self.catalogue.shipped_by(file):
                layers.insert(0, self.catalogue.document(f"experiment/{name}"))
        return given_settings(layers) | {key: self.choices[key] for key in self.arguments.added}

    def _plugin_files(self) -> list[str]:
        """Plugins decide which names exist, so they are looked up before Hydra is asked."""
        layers = [self.catalogue.document(name).values for name in ("command_line", "experiment_file")]
        experiment = next((layer["experiment"] for layer in layers if layer.get("experiment")), None)
        if self.catalogue.has(f"experiment/{experiment}"):
            layers.append(self.catalogue.document(f"experiment/{experiment}").values)
        files: Any = next((layer["plugins"] for layer in layers if "plugins" in layer), [])
        if not isinstance(files, list):
            raise InputError(f"plugins must be a list: plugins=[{files}]")
        return [str(file) for file in files]

    def _choose(self, preset: str | None = None) -> dict[str, list[str]]:
        self.overrides += [f"preset={preset}"] if preset else []
        choices: dict[str, list[str]] = {key: [] for key in (*KINDS, *BUNDLES)}
        self.places, self.unclear = {}, {}
        for entry in self.loader.compute_defaults_list(PRIMARY, self.overrides, RunMode.RUN).defaults:
            path = entry.config_path or ""
            group, _, name = path.partition("/")
            if entry.parent == PRIMARY and group in choices:
                choices[group].append(name)
            if self.catalogue.has(path):
                document = self.catalogue.document(path)
                self.places |= document.places
                self.unclear = {key: it for key, it in self.unclear.items() if key not in document.places}
                self.unclear |= document.unclear
        return choices

    def _preset_for(self, choices: dict[str, list[str]]) -> str:
        """A preset is named for an agent and an env or its family, and holds only for the updater that it names.

        One whose name ends in the selected rewards, as `ppo_pendulum_trex` does, comes first.
        """
        task = self.catalogue.document(f"env/{choices['env'][0]}").values.get("env")
        family = task.get("name") if isinstance(task, dict) else task
        pairing = self.catalogue.document(f"agent/{choices['agent'][0]}").values.get("agent")
        base = pairing.get("name") if isinstance(pairing, dict) else pairing
        stems = [f"{agent}_{env}" for agent in (choices["agent"][0], base) for env in (choices["env"][0], family)]
        names = (name for stem in stems for name in ("_".join([stem, *choices["reward"]]), stem))
        name = next((name for name in names if self.catalogue.has(f"preset/{name}")), None)
        if name is None:
            return "none"
        updater = self.catalogue.document(f"preset/{name}").values.get("updater")
        tuned_for = updater.get("name") if isinstance(updater, dict) else updater
        return name if tuned_for in (None, *choices["updater"]) else "none"

    def _changed_list(self, key: str, names: list[str]) -> list[str]:
        if self.entry is not None and "name" in self.entry.values.get(key, ()):
            return names
        added, removed = (
            [self.catalogue.option(key, name) for name in changes.get(key, [])]
            for changes in (self.arguments.added, self.arguments.removed)
        )
        names = [name for name in dict.fromkeys(names + added) if name not in removed]
        return ["checkpoint", *names] if key == "callbacks" and "checkpoint" not in names else names

    def _over_defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        """Put the dataclasses' defaults under what the files gave, so that interpolations can refer to them."""
        for key in given:
            if key not in KINDS and key not in defaults(RunSettings):
                hint = suggest(key, [*KINDS, *BUNDLES, *defaults(RunSettings)]) or self._owner_of(key, given)
                raise InputError(f"{key} is not a setting of a run.{hint}\nSee them all with: runner --help")
        tree = defaults(RunSettings) | given | self._budget(given)
        tree["preset"] = self.choices["preset"][0]
        for key in SINGLE:
            tree[key] = {"name": self.choices[key][0], **self._part(key, self.choices[key][0], given.get(key))}
        for key in SEVERAL:
            nodes = given.get(key) or {}
            self._refuse_unselected(key, nodes)
            tree[key] = {name: self._part(key, name, nodes.get(name)) for name in self.choices[key]}
            tree[key]["name"] = self.choices[key]
        if tree["stop_at_return"] is not None and tree["evaluator"].get("every") is None:
            set_dotted(tree, "evaluator.every", _EVALUATE_EVERY)
        return tree

    def _part(self, key: str, name: str, node: Any) -> dict[str, Any]:
        if key in SEVERAL and not isinstance(node, dict):
            raise InputError(f"{key}.{name} takes settings, not {node!r}. See them with: runner list {key} {name}")
        if not isinstance(node, dict) or not isinstance(node.get("part"), str):
            parts = ", ".join(self.catalogue.registry.names(KINDS[key]))
            raise InputError(f"The config of the {KINDS[key]} {name} must be a mapping whose `name` is one of: {parts}")
        return defaults(self.catalogue.registry.get(KINDS[key], node["part"]).settings_class) | node

    def _owner_of(self, key: str, given: dict[str, Any]) -> str:
        """A hint for `lr=...` where `updater.lr=...` is meant."""
        owners = [it for it in SINGLE if key in self._part(it, self.choices[it][0], given.get(it))]
        return f" Did you mean {owners[0]}.{key}?" if owners else ""

    def _budget(self, given: dict[str, Any]) -> dict[str, Any]:
        """A budget of the user's replaces a shipped one, even in another unit."""
        budget = {key: given[key] for key in BUDGET_KEYS if given.get(key) is not None}
        own = {key: value for key, value in budget.items() if self._is_users(key)}
        return dict.fromkeys(BUDGET_KEYS) | (own or budget or {"steps": DEFAULT_STEPS})

    def _is_users(self, key: str) -> bool:
        places = [place for known, place in self.places.items() if f"{known}.".startswith(f"{key}.")]
        return any(not self.catalogue.shipped_by(Path(place)) for place in places)

    def _refuse_unselected(self, key: str, nodes: dict[str, Any]) -> None:
        reselected = self.places.get(key) == COMMAND_LINE or key in self.arguments.removed
        for name in nodes.keys() - set(self.choices[key]):
            typed = any(f"{known}.".startswith(f"{key}.{name}.") for known in self.arguments.document.places)
            meant, fix = typed or (self._is_users(f"{key}.{name}") and not reselected), f"Add +{key}={name}"
            if self.entry is not None:
                meant, fix = name in self.entry.values.get(key, ()), f"Add it to the entry's {key}=[...]"
            if meant:
                self.catalogue.option(key, name)
                raise InputError(f"{key}.{name} has settings, but is not selected. {fix}")


@contextlib.contextmanager
def _as_input_errors(places: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise placed(error, places) from None
    except RecursionError:
        raise InputError("A config includes itself, through `defaults` or `name`. Break the circle.") from None
    except (HydraException, OmegaConfBaseException) as error:
        text = (str(error) or str(error.__cause__)).split("Config search path:")[0].split("    object_type=")[0]
        if "hydra/launcher/joblib" in text:
            require("hydra_plugins.hydra_joblib_launcher", "joblib")
        raise InputError(text.strip()) from None
