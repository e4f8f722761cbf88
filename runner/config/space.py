"""A command line and a file in Hydra's sweep grammar, split into what is fixed and the axes that vary."""

import copy
import dataclasses
import itertools
import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Glob, IntervalSweep, Override, RangeSweep, Transformer

from runner.config.arguments import parse_arguments, parse_override, parse_value, set_dotted
from runner.config.compose import Composition
from runner.config.given import switches
from runner.core.ambiguity import other_reading
from runner.core.documents import TEXT_KEYS, Document, read_experiment, scalar
from runner.core.errors import InputError
from runner.parts.config import BUDGET_KEYS, Config, flatten
from runner.parts.registry import SEVERAL

MOST_JOBS = 10_000

_PATHS = ("root", "run_dir")
_BASIC = "hydra._internal.core_plugins."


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

    def __init__(self, words: Sequence[str], folders: Sequence[Path] = (), section: str | None = None) -> None:
        self.words, self.own = tuple(words), dict[str, Any]()
        self._folders, self._section = list(folders), section
        self._file, self._base = parse_arguments([it for it in words if _is_file(it)]).file, Document({})
        self._fixed: list[str] = []
        in_file = self._read_file(self._file) if self._file else {}
        typed = self._read_words([word for word in words if not _is_file(word)])
        composition = self._compose(())
        hydra = composition.hydra_config()
        if not hydra["sweeper"]["_target_"].startswith(_BASIC):
            raise InputError("Runner expands sweeps itself, so hydra/sweeper cannot be changed. To search: runner tune")
        #: The config of a stock `hydra/launcher`, if one is selected.
        self.stock_launcher = None if hydra["launcher"]["_target_"].startswith(_BASIC) else hydra["launcher"]
        params = [f"{key}={value}" for key, value in flatten(hydra["sweeper"]["params"] or {}).items()]
        on_command_line, self._fixed = self._fixed, []
        varied = in_file | self._read_words(params) | typed
        self._fixed += on_command_line
        self.axes = [_axis(key, it, composition) for key, it in varied.items() if it is not None]
        self._switches = any(switches(axis.key, scalar(it)) for axis in self.axes for it in axis.choices)
        self._flag = ["-m"] if any(in_file.values()) or params else []

    def config(self, *words: str) -> Config:
        """The checked config with these further overrides. An axis that they leave out is as it would be unswept."""
        return self._checked(self._compose(words), words)

    def grid(self) -> list[tuple[str, ...]]:
        """Every combination of the axes, as overrides. They are counted before they are made."""
        for axis in self.axes:
            if not axis.choices:
                raise InputError(f"{axis.key} is an interval, which has no list of values. To search it: runner tune")
        if (count := math.prod(len(axis.choices) for axis in self.axes)) > MOST_JOBS:
            raise InputError(f"This sweep has {count:,} jobs, and the limit is {MOST_JOBS:,}. Split it, or tune.")
        return list(itertools.product(*([f"{axis.key}={it}" for it in axis.choices] for axis in self.axes)))

    def configs(self, points: Sequence[Sequence[str]]) -> Iterator[Config]:
        """The config at each point. Points that differ only in the seed are composed once."""
        shared: dict[tuple[str, ...], Config] = {}
        for point in points:
            rest = tuple(word for word in point if not word.startswith("seed="))
            seed = next((word[5:] for word in point if word.startswith("seed=")), "")
            if rest in shared and seed.isdecimal():
                yield dataclasses.replace(shared[rest], seed=int(seed), arguments=self._arguments(point))
                continue
            try:
                composition = self._compose(point)
                config = self._checked(composition, point)
            except InputError as error:
                raise InputError(f"{error}\nIn the job: {' '.join(point)}" if point else str(error)) from None
            if not composition.interpolates:
                shared[rest] = config
            yield config

    def _compose(self, words: Sequence[str]) -> Composition:
        folders = [*self._folders, Path("conf"), self._file.parent] if self._file else self._folders
        return Composition([*self._fixed, *words], folders, self._base)

    def _checked(self, composition: Composition, words: Sequence[str]) -> Config:
        config = composition.config(alone=not self._switches)
        return dataclasses.replace(config, arguments=self._arguments(words))

    def _arguments(self, words: Sequence[str]) -> tuple[str, ...]:
        """The command that runs this one job."""
        kept = [word for word in self._fixed if not word.startswith(("launcher", "hydra/", "hydra.", "fresh="))]
        return (*self._flag, *([str(self._file)] if self._file else []), *kept, *words)

    def _read_file(self, file: Path) -> dict[str, Override | None]:
        document, values = read_experiment(file), dict[str, Any]()
        for key, value in copy.deepcopy(document.values).items():
            set_dotted(values, key, value)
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
            key = key if key.lstrip("+~") in SEVERAL else key.lstrip("+")
            if key.startswith(f"{self._section}."):
                set_dotted(self.own, key.partition(".")[2], parse_value(key, text))
                continue
            sweep = _sweep(key, text)
            if sweep is None:
                self._fixed.append(word)
            if sweep is not None or key[:1] not in "+~":
                varied[key] = sweep
        return varied


def _is_file(word: str) -> bool:
    return "=" not in word or (word.lower().endswith((".yaml", ".yml")) and Path(word).is_file())


def _sweep(key: str, text: str) -> Override | None:
    override = parse_override(f"key={text}")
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
        start, stop, step = (Decimal(str(it or 0)) for it in (sweep.start, sweep.stop, sweep.step))
        if not (step and all(it.is_finite() for it in (start, stop, step))):
            raise InputError(f"{key}: a range takes finite numbers, and a step that is not 0.")
        if (size := math.ceil((stop - start) / step)) > MOST_JOBS:
            raise InputError(f"{key} takes {size:,} values, and the limit is {MOST_JOBS:,} jobs. Split the sweep.")
        # Hydra counts in binary fractions: it would give 0.30000000000000004, and end range(0,0.9,0.3) with 0.9.
        number = float if any(isinstance(it, float) for it in (sweep.start, sweep.stop, sweep.step)) else int
        values: list[Any] = [number(start + index * step) for index in range(size)]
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
