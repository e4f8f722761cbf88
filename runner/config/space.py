"""A command line and a file in Hydra's sweep grammar, split into what is fixed and the axes that vary."""

import copy
import dataclasses
import itertools
import math
import os
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.types import Glob, IntervalSweep, Override, RangeSweep, Transformer

from runner.config.arguments import parse_override, parse_value, set_dotted, split_words
from runner.config.compose import Composition
from runner.config.given import switches
from runner.config.hydra_keys import FOLDER_KEYS, SWEEP_KEYS, plugin_of
from runner.core.ambiguity import other_reading
from runner.core.documents import TEXT_KEYS, Document, read_experiment, scalar
from runner.core.errors import InputError
from runner.parts.config import BUDGET_KEYS, Config, flatten
from runner.parts.registry import Registry

MOST_JOBS = 10_000

#: Never swept. Runs that differed only in their label would be one run.
_PATHS = ("root", "run_dir", "label", *FOLDER_KEYS)


@dataclass(frozen=True)
class Axis:
    """One key that varies: over `choices`, each as it is written after the `=`, or else from `low` to `high`."""

    key: str
    choices: tuple[str, ...] = ()
    #: Both are ints if the interval holds whole numbers only.
    low: float = 0
    high: float = 0
    log: bool = False


class Space:
    """Later beats earlier: the file's own values, `hydra.sweeper.params`, the command line.

    `section` names a top-level key that belongs to the caller and to no run. Its values are in `own`.
    """

    def __init__(
        self, words: Sequence[str], folders: Sequence[Path] = (), section: str | None = None, multirun: bool = True
    ) -> None:
        """Without `multirun` it is a single run that goes through a launcher."""
        self.words, self.own = tuple(words), dict[str, Any]()
        self._folders, self._section, self._multirun = folders, section, multirun
        self._base: Document | None = None
        flags, file, overrides = split_words(words)
        self._leading, self._fixed = [*flags, *([str(file)] if file else [])], list[str]()
        in_file = self._read_file(file) if file else {}
        typed = self._read_words(overrides)
        #: The composition without the keys that vary.
        first = self.unswept = self._compose(())
        self._leading[:0] = first.pinned
        #: The config of the `hydra/launcher` plugin, if one is selected, and whether a `hydra/sweeper` plugin is.
        self.hydra_launcher = plugin_of(first.hydra, "launcher")
        self.has_sweeper = bool(plugin_of(first.hydra, "sweeper") and multirun and not section)
        if section:
            first.refuse_typed((*FOLDER_KEYS, "hydra/sweeper"), f"has no effect on runner {section}. Leave it out.")
        elif multirun:
            first.refuse_typed(("hydra.run",), "is for a single run. In a sweep, give hydra.sweep.dir")
        else:
            first.refuse_typed(("hydra.sweep", "hydra/sweeper"), "is for a sweep. Add -m")
        params = [f"{key}={value}" for key, value in flatten(first.hydra["sweeper"].get("params") or {}).items()]
        on_command_line, self._fixed = self._fixed, []
        varied = in_file | self._read_words(params if multirun else ()) | typed
        # A search names the folders of its trials itself, whatever a config says.
        self._fixed += [*on_command_line, *(f"{key}=" for key in FOLDER_KEYS if section)]
        # `+key=a` and `key=b` are one key, except that `+callbacks` adds to what `callbacks` selects.
        last = {key if key.lstrip("+~") in first.registry.several else key.lstrip("+"): key for key in varied}
        self.sweeps = {key: sweep for key in last.values() if (sweep := varied[key]) is not None}
        self.axes = [
            _axis(key if _needs_sign(key, first) else key.lstrip("+"), it, first) for key, it in self.sweeps.items()
        ]
        self._switches = any(switches(axis.key, scalar(it)) for axis in self.axes for it in axis.choices)
        self._flag = ["-m"] if any(in_file.values()) or params else []

    def config(self, *words: str) -> Config:
        """The checked config with these further overrides. An axis that they leave out is as it would be unswept."""
        return next(self.configs([words]))

    def stated(self, *words: str) -> dict[str, bool]:
        """The keys that a config or a word sets, with these further overrides, each with whether it is the user's."""
        chosen = (self._compose(words) if words else self.unswept).chosen
        return {key: chosen.is_users(key) for key in chosen.places}

    def grid(self) -> list[tuple[str, ...]]:
        """Every combination of the axes, as overrides. They are counted before they are made."""
        for axis in self.axes:
            if not axis.choices:
                raise InputError(f"{axis.key} is an interval, which has no list of values. To search it: runner tune")
        if (count := math.prod(len(axis.choices) for axis in self.axes)) > MOST_JOBS:
            raise InputError(f"This sweep has {count:,} jobs, and the limit is {MOST_JOBS:,}. Split it, or tune.")
        return list(itertools.product(*([f"{axis.key}={it}" for it in axis.choices] for axis in self.axes)))

    def configs(self, points: Sequence[Sequence[str]], first_number: int = 0) -> Iterator[Config]:
        """The config at each point. Points that differ only in the seed are composed once."""
        shared: dict[tuple[str, ...], tuple[Composition, Config]] = {}
        for number, point in enumerate(points, first_number):
            rest = tuple(word for word in point if not word.startswith("seed="))
            seed = next((word[5:] for word in point if word.startswith("seed=")), "")
            if rest in shared and seed.isdecimal():
                composition, config = shared[rest]
                yield self._job(composition, dataclasses.replace(config, seed=int(seed)), point, number)
                continue
            try:
                composition = self._compose(point, number)
                config = composition.config(alone=not self._switches)
            except InputError as error:
                raise InputError(f"{error}\nIn the job: {' '.join(point)}" if point else str(error)) from None
            if not composition.interpolates and "${" not in str(composition.chosen.hydra_given.get("hydra.sweep.dir")):
                shared[rest] = composition, config
            yield self._job(composition, config, point, number)

    def _compose(self, words: Sequence[str], number: int = 0) -> Composition:
        every = [*self._leading, f"hydra.job.num={number}", *self._fixed, *words]
        return Composition(every, self._folders, self._base, multirun=self._multirun)

    def _job(self, composition: Composition, config: Config, point: Sequence[str], number: int) -> Config:
        """The config with its folder, and with the command that runs this one job."""
        from runner.identity.hashing import folder_for, identify

        run_dir, by_hydra = config.run_dir, str(composition.tree["run_dir"]).startswith("${hydra.")
        if self._multirun and not by_hydra and composition.decides_folder("hydra.sweep.dir"):
            usual = folder_for(dataclasses.replace(config, run_dir=None), identify(config))
            run_dir, by_hydra = os.path.join(composition.value("hydra.sweep.dir"), *usual.parts[-2:]), True
        dropped = ("launcher", "fresh=", "hydra.mode", *FOLDER_KEYS, *SWEEP_KEYS)
        words = [it for it in self._leading if it in config.arguments]
        words += [f"hydra.job.num={number}"] if "job." in str(composition.tree | {"hydra": 0}) else []
        words += [it for it in self._fixed if not it.lstrip("+").startswith(dropped)]
        words += [*point, *([f"run_dir={run_dir}"] if by_hydra else [])]
        return dataclasses.replace(config, run_dir=run_dir, arguments=(*self._flag, *words))

    def _read_file(self, file: Path) -> dict[str, Override | None]:
        document, values, parts = read_experiment(file), dict[str, Any](), Registry().keys
        for key, value in copy.deepcopy(document.values).items():
            set_dotted(values, key, value, parts)
        if self._section in values:
            self.own = values.pop(self._section or "")
            if not isinstance(self.own, dict):
                raise InputError(f"{file}: {self._section} must be a mapping of settings.")
        self._base = dataclasses.replace(document, values=values)
        return dict(_take_sweeps(values, ""))

    def _read_words(self, words: Sequence[str]) -> dict[str, Override | None]:
        """The sweep at each key, or None where a plain value came last."""
        varied: dict[str, Override | None] = {}
        for word in words:
            key, _, text = word.partition("=")
            if key.lstrip("+").startswith(f"{self._section}."):
                set_dotted(self.own, key.partition(".")[2], parse_value(key, text))
                continue
            sweep = _sweep(key, text)
            if sweep is None:
                self._fixed.append(word)
            # A plain `+callbacks=a` leaves a sweep over `+callbacks` as it is.
            varied[f"++{key.lstrip('+~')}" if sweep is None and key[0] in "+~" else key] = sweep
        return varied


def _needs_sign(key: str, composition: Composition) -> bool:
    """A `+` means nothing before one of Runner's settings."""
    name = key.lstrip("+~")
    return name in composition.registry.several or composition.chosen.is_own(name.partition(".")[0])


def _sweep(key: str, text: str) -> Override | None:
    override, key = parse_override(f"key={text}"), key.lstrip("+")
    # A comma may belong to a path.
    is_path = key in _PATHS or ("," in text and len(text) < 255 and Path(text.rpartition(":")[0] or text).exists())
    if override is None or not override.is_sweep_override() or is_path:
        return None
    if key not in TEXT_KEYS and re.fullmatch(r"[-+]?[0-9,]*,0[0-9][0-9,]*", text):
        raise InputError(f"{key}={text} reads as a sweep. Write one number with a point or _, as 0.001 or 100_000.")
    # Among rates, 1.000 is one.
    digits = "{0,2}" if key in BUDGET_KEYS else "{1,2}"
    if key not in TEXT_KEYS and (number := re.search(rf"(?<![\w.])[1-9][0-9]{digits}\.000(?![0-9])", text)):
        raise InputError(f"{key} takes {number[0]}, which can be read in two ways. {other_reading(number[0])}.")
    if key.startswith("hydra.sweeper.params."):
        return None
    if key.replace("/", ".").partition(".")[0] in ("launcher", "hydra"):
        raise InputError(f"{key}={text}: a sweep has one launcher. If the comma is part of the value, quote it.")
    return override


def _take_sweeps(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, Override]]:
    """Remove the sweeps from a file's values. An env's own arguments are never read as sweeps."""
    for name, value in list(values.items()):
        if isinstance(value, dict) and name not in ("hydra", "kwargs", "launcher"):
            yield from _take_sweeps(value, f"{prefix}{name}.")
        elif isinstance(value, str) and (sweep := _sweep(f"{prefix}{name}", value)):
            del values[name]
            yield prefix[:-1] if name == "name" and prefix else f"{prefix}{name}", sweep


def _axis(key: str, override: Override, composition: Composition) -> Axis:
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        low, high, log = sweep.start or 0, sweep.end or 0, "log" in sweep.tags
        if not low < high < math.inf or low <= (0 if log else -math.inf):
            raise InputError(f"{key}: an interval goes from a lower number to a higher one, both above 0 with log.")
        # `interval(0,1)` holds every number between the two. Only `int(interval(0,1))` does not.
        number = int if re.search(r"\bint\s*\(", override.get_value_string()) else float
        return Axis(key, low=number(low), high=number(high), log=log)
    if isinstance(sweep, RangeSweep):
        # Hydra sorts a range by turning it round at its stop, which gives other values unless the step divides it.
        inner = re.search(r"\bsort\s*\(.*?(range\s*\([^()]*\))", override.get_value_string())
        given: Any = cast(Override, parse_override(f"key={inner[1]}")).value() if inner else sweep
        start, stop, step = (Decimal(str(it or 0)) for it in (given.start, given.stop, given.step))
        if not (step and all(it.is_finite() for it in (start, stop, step))):
            raise InputError(f"{key}: a range takes finite numbers, and a step that is not 0.")
        if (size := math.ceil((stop - start) / step)) > MOST_JOBS:
            raise InputError(f"{key} takes {size:,} values, and the limit is {MOST_JOBS:,} jobs. Split the sweep.")
        # Hydra counts in binary fractions: it would give 0.30000000000000004, and end range(0,0.9,0.3) with 0.9.
        number = float if any(isinstance(it, float) for it in (sweep.start, sweep.stop, sweep.step)) else int
        values: list[Any] = [number(start + index * step) for index in range(size)]
        values.sort(reverse=(sweep.step or 0) < 0)
        values = random.sample(values, len(values)) if sweep.shuffle else values
    elif isinstance(sweep, Glob):
        values = sweep.filter(composition.catalogue.options(key.lstrip("+~")))
    else:
        values = list(override.sweep_iterator())
    if not values:
        raise InputError(f"{key}={override.get_value_string()} gives no values.")
    as_typed = key in TEXT_KEYS
    texts = [it if as_typed and isinstance(it, str) else Transformer.str(it) for it in values]
    return Axis(key, tuple(texts))
