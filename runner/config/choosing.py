"""Hydra's defaults list for a command: what each key selects, and what the configs in it say and where."""

from collections import ChainMap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hydra.types import RunMode

from runner.config.arguments import Arguments, delete_dotted
from runner.config.catalogue import ENTRY, PRIMARY, ROOT, STAGE, TYPED, Catalogue
from runner.config.source import loading
from runner.core.errors import InputError, suggest
from runner.core.settings import defaults
from runner.parts.config import flatten
from runner.parts.run_settings import RunSettings


class Chosen:
    """Hydra is asked twice, because the agent and the env that it selects tell which preset applies."""

    def __init__(self, catalogue: Catalogue, arguments: Arguments) -> None:
        self.catalogue, self.arguments, self.registry = catalogue, arguments, catalogue.registry
        #: What Hydra must be given to select the same.
        self.overrides = list(arguments.for_hydra)
        choices = catalogue.choices = self._choose()
        if catalogue.needs_choices:
            choices = self._choose()
        if choices["preset"] == ["auto"]:
            self.overrides.append(f"preset={self._preset_for(choices)}")
        if self._drop_beaten_values() or choices["preset"] == ["auto"]:
            choices = self._choose()
        changed = {key: self._changed_list(key, choices[key]) for key in self.registry.several}
        self.choices = catalogue.choices = choices | changed
        self.overrides += [f"{key}=[{','.join(names)}]" for key, names in changed.items() if names != choices[key]]

    def is_own(self, key: str) -> bool:
        """Whether a top-level key is none of Runner's."""
        return key not in ("hydra", *self.catalogue.keys, *defaults(RunSettings))

    def is_users(self, key: str) -> bool:
        places = [place for known, place in self.places.items() if f"{known}.".startswith(f"{key}.")]
        return any(not self.catalogue.shipped_by(Path(place)) for place in places)

    def _choose(self) -> dict[str, list[str]]:
        """What each key selects. On the way, this notes what the configs say and where."""
        choices: dict[str, list[str]] = {key: [] for key in self.catalogue.keys}
        self.places, self.unclear = dict[str, str](), dict[str, str]()
        #: The values of all the configs as text, also those that a later one replaces.
        self.written = ""
        #: The values of each config by dotted key, the weakest first.
        self.layers: list[dict[str, Any]] = []
        #: By dotted key, what is said under `hydra`, and the choices of its groups.
        self.hydra_given: dict[str, Any] = {}
        #: The top-level keys of configs in Hydra's own form, where a user may have keys of their own.
        self.declared = {key.partition(".")[0] for key in self.arguments.own}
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
            self.declared |= {prefix.partition(".")[0]}
            if not self.catalogue.has(path) or path == "hydra/output/default":
                continue
            document = self.catalogue.document(path)
            document.values.pop("defaults", None)
            self.written += str(document.values)
            self.layers.append(values := flatten(document.values, prefix))
            if PRIMARY in (path, entry.parent) or group not in ("", *choices):
                self.declared |= set() if prefix else set(document.values)
            if path == TYPED:
                self._refuse_new_keys(document.places)
            for key, place in document.places.items():
                self.unclear.pop(prefix + key, None)
                self.places.pop(prefix + key, None)
                self.places[prefix + key] = place
            self.unclear |= {prefix + key: it for key, it in document.unclear.items()}
            self.hydra_given |= {key: it for key, it in values.items() if key.startswith("hydra.")}
            for key in document.values.keys() & self._targets.keys() if not prefix else ():
                node = document.values[key]
                earlier = self._targets[key] if isinstance(node, dict) and "name" not in node else []
                self._targets[key] = earlier + self.catalogue.targets(key, node)
        return choices

    def _drop_beaten_values(self) -> bool:
        """As in Hydra, the file of a part that the primary config lists after `_self_` beats that config's values.

        The part cannot be moved there, because it would then beat its preset too. Returns whether any value went.
        """
        later, primary = self.catalogue.selected_after_self(PRIMARY), self.catalogue.document(PRIMARY)
        paths = [it.config_path for it in self.defaults if it.config_path.partition("/")[0] in later]
        values = {key: it for path in paths for key, it in flatten(self.catalogue.document(path).values).items()}
        selecting = {"defaults", *self.catalogue.keys}
        settings = [key for key, it in values.items() if it != {} and key.removesuffix(".name") not in selecting]
        beaten = {key for key in settings if delete_dotted(primary.values, key, None)}
        primary.places = {key: it for key, it in primary.places.items() if key not in beaten}
        primary.unclear = {key: it for key, it in primary.unclear.items() if key not in beaten}
        self.catalogue.given[PRIMARY] = primary
        return bool(beaten)

    def _preset_for(self, choices: dict[str, list[str]]) -> str:
        """A preset is named for an agent and an env or its family, and holds only for the updater that it names.

        One whose name ends in the selected rewards, as `ppo_pendulum_trex` does, comes first. So does one of Runner's
        that ends in the exploration. A user's file of such a name may be a variant, which they select themselves.
        """
        family = self.catalogue.part(f"env/{choices['env'][0]}", "env").get("name")
        base = self.catalogue.part(f"agent/{choices['agent'][0]}", "agent").get("name")
        names = []
        for stem in (f"{agent}_{env}" for agent in (choices["agent"][0], base) for env in (choices["env"][0], family)):
            explored = [f"{stem}_{it}" for it in choices["exploration"]]
            explored = [it for it in explored if self.catalogue.built_in(f"preset/{it}").exists()]
            names += ["_".join([stem, *choices["reward"]]), *explored, stem]
        # Runner's presets are for its own parts, and not for a plugin's of the same name.
        keys = ("agent", "env", "exploration")
        taken = [f"_{it}_" for key in keys for it in choices[key] if self.catalogue.is_plugins(key, it)]
        theirs = [name for name in names if any(it in f"_{name}_" for it in taken)]
        names = [it for it in names if it not in theirs or not self.catalogue.is_built_in(f"preset/{it}")]
        name = next((name for name in names if self.catalogue.has(f"preset/{name}")), None)
        if name is None or self._is_for_another_task(name):
            return "none"
        tuned_for = self.catalogue.part(f"preset/{name}", "updater").get("name")
        return name if tuned_for in (None, *choices["updater"]) else "none"

    def _is_for_another_task(self, preset: str) -> bool:
        """One of Runner's presets that names an id holds only for that, unwrapped. In a user's, an id is a setting."""
        only_id = self.catalogue.part(f"preset/{preset}", "env").get("id")
        if only_id is None or not self.catalogue.is_built_in(f"preset/{preset}"):
            return False
        given = ChainMap(*reversed(self.layers))
        return given.get("env.id") != only_id or bool(given.get("env.wrappers"))

    def _changed_list(self, key: str, names: list[str]) -> list[str]:
        if any("name" in self.catalogue.given[it].values.get(key, ()) for it in (STAGE, ENTRY)):
            return names
        added, removed = (
            [self.catalogue.option(key, name) for name in changes.get(key, [])]
            for changes in (self.arguments.added, self.arguments.removed)
        )
        names = [name for name in dict.fromkeys(names + self._targets[key] + added) if name not in removed]
        return ["checkpoint", *names] if key == "callbacks" and "checkpoint" not in names else names

    def _refuse_new_keys(self, typed: Iterable[str]) -> None:
        """As in Hydra, a new key inside a mapping of the user's own needs a `+`."""
        for key in set(typed) - self.places.keys() - self.arguments.own:
            top = key.partition(".")[0]
            if self.is_own(top) and top != key and (known := [it for it in self.places if it.startswith(f"{top}.")]):
                raise InputError(f"{key} is not set.{suggest(key, known)} To add it, write +{key}=...")
