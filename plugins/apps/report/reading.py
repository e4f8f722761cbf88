"""From run folders to a comparison. The command and the web page both come this way."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import runner
from runner import InputError, provisional

from .cautions import cautions
from .comparison import Comparison
from .curves import TRAINING_RETURN, Series, read_series
from .entries import Entry
from .names import name_entries
from .rules import Rules
from .searches import mark_search_runs

T = TypeVar("T")

_EVALUATED = "eval/return"


class Reader:
    """It reads a file again only when that has changed."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, str], tuple[Any, Any]] = {}

    def compare(
        self, folders: Iterable[runner.RunFolder], rules: Rules, live: bool = False
    ) -> tuple[Comparison, list[str]]:
        """The comparison and its warnings. A `live` one also draws the runs that have no score yet."""
        entries, damaged = self._entries(folders)
        if not live and all(entry.score is None for entry in entries):
            states = Counter([entry.state for entry in entries] + ["damaged"] * len(damaged))
            raise InputError(
                f"No run has finished with a return ({', '.join(f'{n} {state}' for state, n in states.items())}).\n"
                "A report compares final scores. Wait for the runs, or run their command again to finish them."
            )
        mark_search_runs(entries)
        if not live and all(entry.score is None or entry.role for entry in entries):
            raise InputError(
                "Every finished run is one that a search chose its winner on, so none is evidence for it.\n"
                "Let the search finish, or train on new seeds: runner -m best.yaml 'seed=range(1000,1005)'"
            )
        name_entries(entries, rules)
        if not live and all(entry.score is None or entry.role for entry in entries):
            raise InputError("The rules leave out every finished run. Take something out of leave_out.")
        metric = rules.options.metric or _usual_metric(entries)
        comparison = Comparison(entries, metric, rules, self._series, live)
        if not live:
            _check_metrics(comparison)
        return comparison, [*damaged, *cautions(comparison)]

    def _entries(self, folders: Iterable[runner.RunFolder]) -> tuple[list[Entry], list[str]]:
        """The runs that can be read, and a warning for each of the others."""
        stored, damaged = [], []
        for folder in {it.dir.resolve(): it for it in folders}.values():
            try:
                record = self._read(folder.dir / "run.json", "", lambda: folder.record)  # noqa: B023
                config = self._read(folder.dir / "config.yaml", "", lambda: folder.config)  # noqa: B023
                stored.append((folder, "finished" if record["status"] == "finished" else folder.state, record, config))
            except InputError as error:
                damaged.append(f"A run is left out. {error}")
        settings = provisional.comparable_settings([it[2:] for it in stored])
        return [Entry(*it[:3], values) for it, values in zip(stored, settings, strict=True)], damaged

    def _series(self, entry: Entry, metric: str) -> Series:
        series = self._read(entry.folder.metrics_file, metric, lambda: read_series(entry.folder, metric))
        return series._replace(unfinished=entry.state != "finished")

    def _read(self, file: Path, what: str, read: Callable[[], T]) -> T:
        stamp = None
        with contextlib.suppress(OSError):
            stamp = ((found := file.stat()).st_ino, found.st_size, found.st_mtime_ns)
        if (file, what) not in self._known or self._known[file, what][0] != stamp:
            self._known[file, what] = stamp, read()
        value: T = self._known[file, what][1]
        return value


def _usual_metric(entries: Sequence[Entry]) -> str:
    """Training returns on one env would not compare with a baseline's score on another."""
    learners = [it for it in entries if it.score is not None and not it.is_baseline]
    evaluated = all(it.has_own_evaluation_env or it.values.get("evaluator.every") for it in learners)
    return _EVALUATED if evaluated and any(it.has_own_evaluation_env for it in learners) else TRAINING_RETURN


def _check_metrics(comparison: Comparison) -> None:
    drawn = any(comparison.curves(*cell) or comparison.level(*cell) is not None for cell in comparison.cells)
    if comparison.counted and (drawn or comparison.metric == TRAINING_RETURN):
        return
    metric, keys = comparison.metric if comparison.counted else comparison.score, comparison.metrics()
    hint = runner.suggest(metric, keys)
    if metric.startswith("eval/") and f"final{metric[4:]}" in keys:
        hint = " Only runs with evaluator.every are evaluated as they train."
    raise InputError(f"No run has the metric {metric}.{hint}\nThey have: {', '.join(keys)}")
