"""Composition. Later beats earlier: defaults, task, pairing, preset, primary config, experiment, file, words."""

import contextlib
import copy
import dataclasses
import difflib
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
from runner.config.arguments import COMMAND_LINE, NO_PRIMARY, parse_value, set_dotted, split_words
from runner.config.catalogue import ENTRY, FILE, PRIMARY, ROOT, TYPED, Catalogue, placed
from runner.config.entries import entry_document, resolved_entry
from runner.config.given import given_settings
from runner.config.interpolation import resolved
from runner.config.layers import app_flags, gather
from runner.config.source import loading
from runner.config.targets import part_node
from runner.core.ambiguity import refuse_ambiguous, refuse_twin_keys
from runner.core.credentials import map_text
from runner.core.documents import Document
from runner.core.errors import InputError, require, suggest, tell
from runner.core.references import values_of
from runner.core.settings import defaults, field_types, takes_text
from runner.parts.config import BUDGET_KEYS, Config, flatten
from runner.parts.registry import Registry
from runner.parts.run_settings import DEFAULT_STEPS, RunSettings

_EVALUATE_EVERY = 10_000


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
    """Hydra first says what is selected, which tells which preset applies, and then composes with it."""

    def __init__(
        self,
        words: Sequence[str],
        folders: Sequence[Path] = (),
        base: Document | None = None,
        entry: Document | None = None,
        registry: Registry | None = None,
        multirun: bool = False,
    ) -> None:
        """`base` stands in for the experiment file. `entry` is a behaviour's, which beats everything else.

        With a `registry`, no plugin is loaded. A job of a sweep is `multirun`.
        """
        self.folders, self.base, self.entry, self.multirun = folders, base, entry, multirun
        flags, file, self._words = split_words(words)
        timed = any(it.startswith("--now=") for it in flags)
        #: Flags that make another composition, also in another process, come out as this one.
        self.pinned = app_flags(flags) + ([] if timed else [f"--now={datetime.now().isoformat()}"])
        self.words = (*self.pinned, *words)
        self._flags = dict(it.split("=", 1) for it in (*self.pinned, *flags))
        self.places: dict[str, str] = {}
        with _as_input_errors({}):
            self.catalogue, self.arguments = gather(self.pinned + flags, file, self._words, folders, base, registry)
            self.catalogue.given[ENTRY] = entry or Document({})
            self.registry, self.overrides = self.catalogue.registry, list(self.arguments.for_hydra)
            choices = self._choose()
            if choices["preset"] == ["auto"]:
                choices = self._choose(preset=self._preset_for(choices))
            changed = {key: self._changed_list(key, choices[key]) for key in self.registry.several}
            self.choices = self.catalogue.choices = choices | changed
            self.overrides += [f"{key}=[{','.join(names)}]" for key, names in changed.items() if names != choices[key]]
        with _as_input_errors(self.places):
            hydra_keys.refuse_unsupported(self.hydra_given)

    def single_run(self) -> Config:
        """The config of a command that is no sweep, and so must ask for none."""
        self.refuse_typed(hydra_keys.SWEEP_KEYS, "is for a sweep. Add -m")
        params = any(key.startswith("hydra.sweeper.params") for key in flatten(self.catalogue.document(FILE).values))
        if params or self.hydra["mode"] == "MULTIRUN":
            raise InputError(f"hydra.{'sweeper.params' if params else 'mode'} describes a sweep. To run it, add -m")
        config = self.config()
        for key in self.idle.keys() - self.arguments.own:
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
        with _as_input_errors(self.places):
            check_config(config)
        return config

    def unchecked(self) -> Config:
        """The config, before the parts' settings and their pairing are checked."""
        with _as_input_errors(self.places):
            plain = self._plain()
            if isinstance(entries := plain["behaviours"], dict):
                plain["behaviours"] = {str(name): self._behaviour(str(name), it or {}) for name, it in entries.items()}
            if isinstance(plain["plugins"], list):
                plain["plugins"] += sorted(self.registry.named.difference(map(str, plain["plugins"])))
            config = Config.from_plain(plain, self.registry)
            self._refuse_ambiguous(config, plain)
        if config.chdir:
            for key in ("root", "run_dir", "init_from", "continue_from"):
                if (path := getattr(config, key)) and (not key.endswith("_from") or os.path.exists(path)):
                    setattr(config, key, os.path.abspath(os.path.expanduser(path)))
        timed = re.search(r"\$\{\s*now\s*:", self.written)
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
    def idle(self) -> dict[str, Any]:
        """The user's own keys to which no value refers."""
        own = self._composed.keys() - {"hydra", *self.registry.keys, *defaults(RunSettings)}
        pattern = r"\$\{{(?:[^{{}}]*[^\w.])?\.*{}\b"
        return {it: self._composed[it] for it in own if not re.search(pattern.format(re.escape(it)), self.written)}

    @functools.cached_property
    def tree(self) -> dict[str, Any]:
        """All that interpolations can refer to: the dataclasses' defaults, the user's own keys and `hydra`."""
        with _as_input_errors(self.places):
            tree = self._over_defaults(copy.deepcopy(self._composed))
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
        if not self.hydra_given.get(key) or not self._composed.get("run_dir"):
            return bool(self.hydra_given.get(key))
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
            composed = loader.load_configuration(ROOT, self.overrides, RunMode.RUN)
            return cast(dict[str, Any], OmegaConf.to_container(composed, enum_to_str=True))

    def _plain(self) -> Any:
        tree = copy.deepcopy(self.tree)
        hydra = tree.pop("hydra")
        if "${hydra." in (text := str([tree, hydra["run"], hydra["sweep"]])):
            # The rest holds values that are missing until a plugin is set up.
            tree["hydra"] = {key: it for key, it in hydra.items() if key == "job" or f"hydra.{key}" in text}
        if "${hydra.runtime.output_dir" in text:
            if not tree["run_dir"]:
                raise InputError(
                    "${hydra:runtime.output_dir} is not known, because the run's folder is named after its settings.\n"
                    "Name it with hydra.run.dir or hydra.sweep.subdir, or work in it with hydra.job.chdir=true"
                )
            hydra["runtime"]["output_dir"] = os.path.abspath(os.path.expanduser(self.value("run_dir")))
        whole = resolved(tree)
        # The run's own settings name its folders, and a number or one of a few words cannot be a secret.
        plain = {key: whole[key] if key == "behaviours" else values_of(whole[key]) for key in defaults(RunSettings)}
        for key, kind in self.registry.keys.items():
            plain |= {key: whole[key]} if key in whole else {}
            for node in (whole[key][it] if key in self.registry.several else whole[key] for it in self.choices[key]):
                hints = field_types(self.registry.get(kind, node["part"]).settings_class)
                node |= {name: values_of(node[name]) for name in node.keys() & hints if not takes_text(hints[name])}
        return plain

    def _behaviour(self, name: str, entry: Any) -> dict[str, Any]:
        """A part that differs from the run's takes those of the run's settings that it has too."""
        layer = entry_document(name, map_text(entry, str), self.catalogue)
        try:
            composed = Composition(self.words, self.folders, self.base, layer, self.registry, self.multirun)._plain()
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
        for name, entry in plain["behaviours"].items() if self.unclear else ():
            owners[f"behaviours.{name}."] = (RunSettings, entry)
            for part in (it for parts in config.of(name).selected.values() for it in parts):
                owners[f"{part.where}."] = (part.entry.settings_class, part.values)
        for part in (it for parts in config.selected.values() for it in parts):
            owners[f"{part.where}."] = (part.entry.settings_class, part.values)
        for key, written in self.unclear.items():
            prefix = max((it for it in owners if key.startswith(it)), key=len)
            path = key.removeprefix(prefix).split(".")
            moved = prefix == "env." and path[0] not in plain["env"]
            refuse_ambiguous(key, written, *owners[prefix], ["kwargs", *path] if moved else path)

    def _given(self) -> dict[str, Any]:
        """The primary config is not among them: like a preset, it is meant for many runs."""
        layers = [self.catalogue.document(name) for name in (FILE, TYPED)]
        for name in self.choices["experiment"]:
            file = self.catalogue.file(f"experiment/{name}")
            if file and not self.catalogue.shipped_by(file):
                layers.insert(0, self.catalogue.document(f"experiment/{name}"))
        given = {key: it for key, it in given_settings(layers).items() if key not in self.arguments.deleted}
        return given | {key: self.choices[key] for key in self.arguments.added}

    def _choose(self, preset: str | None = None) -> dict[str, list[str]]:
        """What each key selects. On the way, this notes what the configs say and where."""
        self.overrides += [f"preset={preset}"] if preset else []
        choices: dict[str, list[str]] = {key: [] for key in self.catalogue.keys}
        self.places, self.unclear = {}, dict[str, str]()
        #: The values of all the configs as text, also those that a later one replaces.
        self.written = ""
        #: By dotted key, what is said under `hydra`, and the choices of its groups.
        self.hydra_given: dict[str, Any] = {}
        #: The top-level keys of configs in Hydra's own form, where a user may have keys of their own.
        self._declared = set(self.arguments.own)
        self._targets: dict[str, list[str]] = {key: [] for key in self.registry.several}
        with loading(self.catalogue) as loader:
            self.defaults = loader.compute_defaults_list(ROOT, self.overrides, RunMode.RUN).defaults
        for entry in self.defaults:
            path, prefix = entry.config_path, f"{entry.package}." if entry.package else ""
            group, _, name = path.rpartition("/")
            if entry.parent == ROOT and path.partition("/")[0] in choices:
                choices[path.partition("/")[0]].append(path.partition("/")[2])
            if group.startswith("hydra/"):
                self.hydra_given[group] = name
            self._declared |= {prefix.partition(".")[0]}
            if not self.catalogue.has(path) or path == "hydra/output/default":
                continue
            document = self.catalogue.document(path)
            document.values.pop("defaults", None)
            self.written += str(document.values)
            if PRIMARY in (path, entry.parent) or group not in ("", *choices):
                self._declared |= set() if prefix else set(document.values)
            for key, place in document.places.items():
                self.unclear.pop(prefix + key, None)
                self.places.pop(prefix + key, None)
                self.places[prefix + key] = place
            self.unclear |= {prefix + key: it for key, it in document.unclear.items()}
            self.hydra_given |= {key: it for key, it in flatten(document.values, prefix).items() if key[:6] == "hydra."}
            for key in document.values.keys() & self._targets.keys() if not prefix else ():
                node = document.values[key]
                earlier = self._targets[key] if isinstance(node, dict) and "name" not in node else []
                self._targets[key] = earlier + self.catalogue.targets(key, node)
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
        names = [name for name in dict.fromkeys(names + self._targets[key] + added) if name not in removed]
        return ["checkpoint", *names] if key == "callbacks" and "checkpoint" not in names else names

    def _over_defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        for key in sorted(self.idle):
            hint = suggest(key, [*self.catalogue.keys, *defaults(RunSettings)]) or self._owner_of(key, given)
            if key not in self._declared or (hint and self._looks_mistyped(key, hint)):
                raise InputError(
                    f"{key} is not a setting of a run.{hint}\nSee them all with: runner --help\n"
                    f"A key of your own needs a value that refers to it as ${{{key}}}."
                )
        lacking = {key: text for key, text in self.arguments.deleted.items() if not _delete(given, key, text)}
        tree = defaults(RunSettings) | given | self._budget(given)
        tree["preset"] = self.choices["preset"][0]
        for key in self.registry.single:
            node = tree.pop(key, None)
            if node and not self.choices[key] and self._is_users(key):
                names = ", ".join(f"{key}={it}" for it in self.catalogue.options(key))
                raise InputError(f"{key} has settings, but selects nothing. Add one of: {names}")
            for name in self.choices[key]:
                part = self._part(key, key, node)
                # An env that a `_target_` makes is stored as its family, which needs no config of that name.
                is_family = f"{key}/{name}" in self.catalogue.given and ":" not in part["part"]
                tree[key] = {"name": part["part"] if is_family else name, **part}
        for key in self.registry.several:
            nodes = given.get(key) or {}
            self._refuse_unselected(key, nodes)
            tree[key] = {name: self._part(key, f"{key}.{name}", nodes.get(name)) for name in self.choices[key]}
            tree[key]["name"] = self.choices[key]
        if tree["stop_at_return"] is not None and tree["evaluator"].get("every") is None:
            set_dotted(tree, "evaluator.every", _EVALUATE_EVERY)
        for key, text in lacking.items():
            # A setting that nothing gives is at its default already.
            if not _delete(copy.deepcopy(tree), key, text):
                raise InputError(f"{key} cannot be removed, because it is not set.{suggest(key, flatten(tree), '~')}")
        return tree

    def _looks_mistyped(self, key: str, hint: str) -> bool:
        """Most words are somewhat like some setting. Only a near one, or a part's own, overrules the user."""
        meant = hint.split()[-1].rstrip("?").rpartition(".")[2]
        return difflib.SequenceMatcher(None, key.lower(), meant).ratio() > 0.8

    def _part(self, key: str, where: str, node: Any) -> dict[str, Any]:
        if key in self.registry.several and not isinstance(node, dict):
            listing = where.replace(".", " ")
            raise InputError(f"{where} takes settings, not {node!r}. See them with: runner list {listing}")
        node = part_node(key, where, dict(node) if isinstance(node, dict) else {}, self.registry)
        return defaults(self.registry.get(self.registry.keys[key], node["part"]).settings_class) | node

    def _owner_of(self, key: str, given: dict[str, Any]) -> str:
        """A hint for `lr=...` where `updater.lr=...` is meant."""
        owners = [it for it in self.registry.single if self.choices[it] and key in self._part(it, it, given.get(it))]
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


def _delete(tree: Any, key: str, text: str | None) -> bool:
    """Hydra's `~key` and `~key=value`. Returns whether the key was there."""
    for name in key.split("."):
        holder, names = tree, range(len(tree)) if isinstance(tree, list) else tree if isinstance(tree, dict) else ()
        if (found := next((it for it in names if str(it) == name), None)) is None:
            return False
        tree = holder[found]
    if text is not None and tree != parse_value(key, text):
        raise InputError(f"{key} cannot be removed, because it is {tree} and not {text}.")
    del holder[found]
    return True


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
