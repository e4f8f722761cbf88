"""Composition. Later beats earlier: defaults, task, pairing, preset, primary config, experiment, file, words."""

import contextlib
import copy
import dataclasses
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, cast

from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config import hydra_keys
from runner.config.arguments import COMMAND_LINE, NO_PRIMARY, split_words
from runner.config.catalogue import ENTRY, FILE, ROOT, STAGE, TYPED, Catalogue, placed
from runner.config.choosing import Chosen
from runner.config.entries import entry_document, resolved_entry
from runner.config.given import given_settings, is_complete
from runner.config.interpolation import resolved
from runner.config.layers import app_flags, gather
from runner.config.source import loading
from runner.config.stages import ComposedStage, joined, stage_layers
from runner.config.targets import resolved_constructor
from runner.config.tree import over_defaults, unused_keys
from runner.core.ambiguity import refuse_ambiguous, refuse_twin_keys
from runner.core.constructors import code_path
from runner.core.credentials import map_text
from runner.core.documents import Document
from runner.core.errors import InputError, require, tell
from runner.core.references import values_of
from runner.core.settings import constructor_fields, defaults, field_types, takes_text
from runner.parts.config import Config, flatten, stage_kinds
from runner.parts.registry import Registry
from runner.parts.run_settings import RunSettings
from runner.parts.shipped import default_selections


def compose(words: Sequence[str], folders: Sequence[Path] = ()) -> Config:
    """The checked config for a command line. `folders` are searched before `./conf` and Runner's own."""
    return Composition(words, folders).single_run()


def working_pairings(registry: Registry) -> dict[str, Config]:
    """The config of each `agent=NAME` that pairs parts and needs no further setting."""
    configs = {}
    for name in Catalogue([Path("conf")], registry).options("agent"):
        # Someone else's broken plugin is left out too.
        with contextlib.suppress(Exception):
            if name not in registry.names("agent"):
                configs[name] = Composition([NO_PRIMARY, f"agent={name}", "callbacks=[]"], registry=registry).config()
    return configs


class Composition:
    """One command line, composed by Hydra and then resolved and checked."""

    def __init__(
        self,
        words: Sequence[str],
        folders: Sequence[Path] = (),
        base: Document | None = None,
        entry: Document | None = None,
        registry: Registry | None = None,
        multirun: bool = False,
        stage: Document | None = None,
    ) -> None:
        """`base` stands in for the experiment file. A `stage` beats all else but `entry`, which is a behaviour's.

        With a `registry`, no plugin is loaded. A job of a sweep is `multirun`.
        """
        self.folders, self.base, self.multirun, self.stage = folders, base, multirun, stage
        flags, file, self._words = split_words(words)
        self._flags = dict(it.split("=", 1) for it in flags)
        #: Flags that make another composition, also in another process, come out as this one.
        self.pinned = app_flags(flags) + ([] if "--now" in self._flags else [f"--now={datetime.now().isoformat()}"])
        self.words = (*self.pinned, *words)
        self._flags |= dict(it.split("=", 1) for it in self.pinned)
        with _as_input_errors({}):
            self.catalogue, self.arguments = gather(self.pinned + flags, file, self._words, folders, base, registry)
            self.catalogue.given |= {STAGE: stage or Document({}), ENTRY: entry or Document({})}
            self.chosen = Chosen(self.catalogue, self.arguments)
        self.registry, self.choices, self.places = self.catalogue.registry, self.chosen.choices, self.chosen.places
        with _as_input_errors(self.places):
            hydra_keys.refuse_unsupported(self.chosen.hydra_given)

    def single_run(self) -> Config:
        """The config of a command that is no sweep, and so must ask for none."""
        self.refuse_typed(hydra_keys.SWEEP_KEYS, "is for a sweep. Add -m")
        params = any(key.startswith("hydra.sweeper.params") for key in flatten(self.catalogue.document(FILE).values))
        if params or self.hydra["mode"] == "MULTIRUN":
            raise InputError(f"hydra.{'sweeper.params' if params else 'mode'} describes a sweep. To run it, add -m")
        config = self.config()
        for key in self.unused.keys() - {it.partition(".")[0] for it in self.arguments.own}:
            tell(f"{key} is no setting of Runner's, and no value refers to it as ${{{key}}}.", "note")
        return config

    def refuse_typed(self, beginnings: tuple[str, ...], cause: str) -> None:
        """In a file, such a key is meant for other commands."""
        for key in (it.lstrip("+").partition("=")[0] for it in self._words):
            if key.startswith(beginnings):
                raise InputError(f"{key} {cause}")

    def config(self, alone: bool = True) -> Config:
        """Unless it is `alone`, a setting that has no effect on this run may be meant for another of its sweep."""
        # It imports NumPy, which shell completion cannot wait for.
        from runner.parts.checks import check_config

        config = dataclasses.replace(self.unchecked(), given=self._given() if alone else {})
        for index, stage in enumerate(config.every_stage):
            with self._naming_stage(index), _as_input_errors((self._stages or [self])[index].places):
                check_config(stage)
        if self.choices["env"] == [default_selections()["env"]] and not self.chosen.is_users("env"):
            trainer = config.part("trainer")
            if env := trainer.cls.default_env(trainer.settings):
                words = [*self.words, f"env={env}"]
                return Composition(words, self.folders, self.base, None, self.registry, self.multirun).config(alone)
        return config

    def unchecked(self) -> Config:
        """The config, before the parts' settings and their pairing are checked."""
        with _as_input_errors(self.places):
            stages = []
            for index, it in enumerate(self._stages):
                with self._naming_stage(index), _as_input_errors(it.places):
                    stages.append(ComposedStage(it.catalogue.given[STAGE], it.chosen, it._with_behaviours()))
            plain = joined(stages, self.registry) if stages else self._with_behaviours() | {"stages": []}
            if isinstance(plain["plugins"], list):
                plain["plugins"] += sorted(self.registry.named.difference(map(str, plain["plugins"])))
            config = Config.from_plain(plain, self.registry)
            for it, stage, own in zip(self._stages, config.every_stage, stages, strict=False):
                it._refuse_ambiguous(stage, own.plain)
            if not stages:
                self._refuse_ambiguous(config, plain)
        if config.chdir:
            for key in ("root", "run_dir", "init_from", "continue_from"):
                if (path := getattr(config, key)) and (not key.endswith("_from") or os.path.exists(path)):
                    setattr(config, key, os.path.abspath(os.path.expanduser(path)))
        timed = re.search(r"\$\{\s*now\s*:", self.chosen.written)
        return dataclasses.replace(config, arguments=tuple(it for it in self.words if timed or it[:6] != "--now="))

    @property
    def hydra(self) -> dict[str, Any]:
        """Hydra's own config, with its interpolations unresolved."""
        return cast(dict[str, Any], self._composed["hydra"])

    @property
    def interpolates(self) -> bool:
        """Whether some value refers to another, so that overriding one key may change more."""
        return "${" in str([it for key, it in self.tree.items() if key != "hydra"])

    @property
    def unused(self) -> dict[str, Any]:
        return unused_keys(self.chosen, self._composed)

    @functools.cached_property
    def tree(self) -> dict[str, Any]:
        """All that interpolations can refer to: the dataclasses' defaults, the user's own keys and `hydra`."""
        with _as_input_errors(self.places):
            tree = over_defaults(self.chosen, copy.deepcopy(self._composed))
            hydra = tree["hydra"]
            hydra_keys.describe_job(hydra, self._words, self._flags.get("--config-name", "config"))
            folder = "hydra.sweep.subdir" if self.multirun else "hydra.run.dir"
            if self.decides_folder(folder):
                tree["run_dir"] = "${hydra.sweep.dir}/${hydra.sweep.subdir}" if self.multirun else "${hydra.run.dir}"
            if hydra["job"]["chdir"] is not None:
                tree["chdir"] = hydra["job"]["chdir"]
            return cast(dict[str, Any], hydra_keys.with_own_resolvers(tree, self._flags["--now"]))

    def decides_folder(self, key: str) -> bool:
        """Whether one of Hydra's folder keys is given, and later than any `run_dir`."""
        if not self.chosen.hydra_given.get(key) or not self._composed.get("run_dir"):
            return bool(self.chosen.hydra_given.get(key))
        if self.places.get(key) == self.places.get("run_dir") == COMMAND_LINE:
            raise InputError(f"{key} and run_dir both name the run's folder. Remove one.")
        return [it for it in self.places if it in (key, "run_dir")][-1] == key

    def value(self, key: str) -> Any:
        """One resolved value of the tree."""
        with _as_input_errors(self.places):
            return OmegaConf.select(OmegaConf.create(self.tree), key)

    @functools.cached_property
    def _composed(self) -> dict[str, Any]:
        with _as_input_errors(self.places), loading(self.catalogue) as loader:
            composed = loader.load_configuration(ROOT, self.chosen.overrides, RunMode.RUN)
            return cast(dict[str, Any], OmegaConf.to_container(composed, enum_to_str=True))

    def _plain(self) -> Any:
        tree = copy.deepcopy(self.tree)
        hydra = tree.pop("hydra")
        if "${hydra." in (text := str([tree, hydra["run"], hydra["sweep"]])):
            # The rest holds values that are missing until a plugin is set up.
            tree["hydra"] = {key: it for key, it in hydra.items() if key == "job" or f"hydra.{key}" in text}
        named = {key: self.chosen.hydra_given.get(f"hydra.{key}") for key in ("run.dir", "sweep.subdir")}
        for key, folder in (named | {"runtime.output_dir": tree["run_dir"]}).items():
            if not folder and f"${{hydra.{key}" in text:
                raise InputError(
                    f"${{hydra:{key}}} is not known, because Runner names a run's folder after its settings.\n"
                    "Name it with hydra.run.dir or hydra.sweep.subdir, or work in it with hydra.job.chdir=true"
                )
        if "${hydra.runtime.output_dir" in text:
            hydra["runtime"]["output_dir"] = os.path.abspath(os.path.expanduser(self.value("run_dir")))
        whole = resolved(tree)
        # The run's own settings name its folders, and a number or one of a few words cannot be a secret.
        plain = {key: whole[key] if key == "behaviours" else values_of(whole[key]) for key in defaults(RunSettings)}
        for key, kind in self.registry.keys.items():
            plain |= {key: whole[key]} if key in whole else {}
            for node in (whole[key][it] if key in self.registry.several else whole[key] for it in self.choices[key]):
                hints = field_types(cls := self.registry.get(kind, node["part"]).settings_class)
                for name in node.keys() & constructor_fields(cls):
                    node[name] = resolved_constructor(f"{key}.{name}", node[name])
                    named = values_of(node[name])
                    target = code_path(named.get("name") if isinstance(named, dict) else named)
                    self.registry.named.update(filter(None, [target]))
                node |= {name: values_of(node[name]) for name in node.keys() & hints if not takes_text(hints[name])}
        return plain

    @functools.cached_property
    def _stages(self) -> list["Composition"]:
        found, file = [], self.catalogue.given[FILE]
        for index, layer in enumerate(stage_layers(self._composed.get("stages"), self.chosen)):
            # A stored config has the last stage's parts, which must not show through an earlier one's.
            base = dataclasses.replace(file, values=file.values | layer.values) if is_complete(file) else self.base
            with self._naming_stage(index):
                found.append(Composition(self.words, self.folders, base, None, self.registry, self.multirun, layer))
        return found

    @contextlib.contextmanager
    def _naming_stage(self, index: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{error}\nIn stages.{index}") if self._composed.get("stages") else error from None

    def _with_behaviours(self) -> Any:
        plain = self._plain()
        if isinstance(entries := plain["behaviours"], dict):
            plain["behaviours"] = {str(name): self._behaviour(str(name), it or {}) for name, it in entries.items()}
        return plain

    def _behaviour(self, name: str, entry: Any) -> dict[str, Any]:
        """A part that differs from the run's takes those of the run's settings that it has too."""
        layer = entry_document(name, map_text(entry, str), self.catalogue)
        try:
            arguments = (self.words, self.folders, self.base, layer, self.registry, self.multirun, self.stage)
            composed = Composition(*arguments)._plain()
        except InputError as error:
            raise InputError(f"behaviours.{name} cannot be composed. {error}") from None
        for key in composed.keys() & self.registry.single:
            node = composed[key]
            if [node["name"]] != self.choices[key]:
                known = field_types(self.registry.get(self.registry.keys[key], node["part"]).settings_class)
                kept = ("name", "part", *known, *layer.values.get(key, ()))
                composed[key] = {field: value for field, value in node.items() if field in kept}
        return resolved_entry(values_of(entry), composed)

    def _refuse_ambiguous(self, config: Config, plain: dict[str, Any]) -> None:
        for key in self.arguments.document.places:
            refuse_twin_keys(key, plain)
        owners: dict[str, tuple[type, Any]] = {"": (RunSettings, plain)}
        for name, entry in plain["behaviours"].items() if self.chosen.unclear else ():
            owners[f"behaviours.{name}."] = (RunSettings, entry)
            for part in (it for parts in config.of(name).selected.values() for it in parts):
                owners[f"{part.where}."] = (part.entry.settings_class, part.values)
        for part in (it for parts in config.selected.values() for it in parts):
            owners[f"{part.where}."] = (part.entry.settings_class, part.values)
        for key, written in (it for it in self.chosen.unclear.items() if not it[0].startswith("stages.")):
            prefix = max((it for it in owners if key.startswith(it)), key=len)
            path = key.removeprefix(prefix).split(".")
            moved = prefix == "env." and path[0] not in plain["env"]
            refuse_ambiguous(key, written, *owners[prefix], ["kwargs", *path] if moved else path)

    def _given(self) -> dict[str, Any]:
        """The primary config is not among them: like a preset, it is meant for many runs."""
        layers = [self.catalogue.document(name) for name in (FILE, TYPED)]
        layers[0] = Document({}) if self.catalogue.given[FILE].translated else layers[0]
        for name in self.choices["experiment"]:
            file = self.catalogue.file(f"experiment/{name}")
            if file and not self.catalogue.shipped_by(file):
                layers.insert(0, self.catalogue.document(f"experiment/{name}"))
        given = {key: it for key, it in given_settings(layers).items() if key not in self.arguments.deleted}
        given |= {key: self.choices[key] for key in self.arguments.added}
        if not self._stages:
            return given
        # What is said of the run's parts may be meant for another stage.
        given = {key: it for key, it in given.items() if key.partition(".")[0] not in stage_kinds(self.registry)}
        for index, stage in enumerate([] if is_complete(layers[-2]) else self._stages):
            prefix = "" if stage is self._stages[-1] else f"stages.{index}."
            given |= {prefix + key: it for key, it in given_settings([stage.catalogue.given[STAGE]]).items()}
        return given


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
