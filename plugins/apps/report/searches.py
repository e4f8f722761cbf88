"""The runs that chose a search's winner. Their scores are the luckiest of many, so they are no evidence for it."""

import contextlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import runner
from runner import InputError, provisional
from runner_plugins.tuning.stored import read_search, selection_seeds

from .entries import Entry, is_under

SELECTION, RUNG = "selection", "rung"


@dataclass(frozen=True)
class Found:
    dir: Path
    seeds: range
    decided: bool = False
    #: What the winner's runs have under the searched keys, their agent and env, and when the first of them began.
    winner: dict[str, Any] = field(default_factory=dict)
    since: str = ""
    space: Sequence[str] = ()


def mark_search_runs(entries: Sequence[Entry]) -> None:
    """Set `role` and `searched`. A run is known by its config, by its folder, or as a repeat of one of the winner's."""
    roots = {entry.folder.dir.resolve().parent.parent.parent for entry in entries}
    places = {file.parent for root in roots for file in root.glob("*/search.json")}
    places |= {place for entry in entries for place in _places(entry)}
    for search in filter(None, map(_read, sorted(places))):
        _mark_trials(search, entries)
        _mark_repeats(search, entries)
    for entry in entries:
        if chosen_on := entry.values.get("selection_seeds"):
            entry.searched, entry.role = True, SELECTION if entry.seed in chosen_on else entry.role
            _mark_tuned(entry)


def _mark_trials(search: Found, entries: Sequence[Entry]) -> None:
    """Until a winner is chosen, trials are compared as the jobs of a sweep are."""
    inside = [it for it in entries if search.dir in it.folder.dir.resolve().parents and _is_a_searchs(it)]
    decided = search.decided or any(it.seed not in search.seeds for it in inside)
    # By the last two names of the path, as the search's folder may have been moved.
    continued = {Path(it.record["parent"]["dir"]).parts[-2:] for it in inside if "parent" in it.record}
    for entry in inside:
        entry.searched = True
        if entry.seed in search.seeds and decided:
            entry.role = SELECTION
        elif entry.state == "stopped" and entry.folder.dir.parts[-2:] in continued:
            entry.role = RUNG
        if entry.seed not in search.seeds:
            _mark_tuned(entry)


def _mark_repeats(search: Found, entries: Sequence[Entry]) -> None:
    """The winner's settings, typed again or read from a `best.yaml` that does not list its seeds."""
    for entry in entries if search.winner else ():
        is_alike = all(entry.values.get(key) == value for key, value in search.winner.items())
        if is_alike and not _is_a_searchs(entry) and entry.record["created"] >= search.since:
            entry.searched = True
            # The identity leaves out defaults. If those won, a run of them is still the untuned one.
            if any(is_under(key, search.space) for key in entry.record["identity"]["settings"]):
                _mark_tuned(entry)
            # A population's winner goes on from the state that was selected, whatever the seed.
            if entry.seed in search.seeds or search.winner.get("continue_from"):
                entry.role = SELECTION


def _mark_tuned(entry: Entry) -> None:
    """A winner's runs are one group with those of its preset, and no rule for `preset=none` takes them."""
    if entry.preset == "none":
        entry.values["preset"] = "tuned"


def _is_a_searchs(entry: Entry) -> bool:
    return str(entry.record.get("owner", "")).startswith("runner tune")


def _places(entry: Entry) -> list[Path]:
    """Where a search that this run belongs to may lie: above it, or above the file or the run that it started from."""
    start = Path(entry.record.get("working_dir") or "")
    files = []
    with contextlib.suppress(ValueError):
        files = [word for word in shlex.split(str(entry.record.get("command", ""))) if word.endswith(".yaml")]
    sources = [entry.folder.dir, *(start / it for it in (*files, entry.values.get("continue_from")) if it)]
    return [folder for source in sources for folder in source.resolve().parents[:2]]


def _read(folder: Path) -> Found | None:
    """Someone else's `search.json` is passed over."""
    try:
        if (stored := read_search(folder)) is None:
            return None
        seeds, space = selection_seeds(stored["search"]), [axis["key"] for axis in stored["search"]["space"]]
    except (InputError, OSError, KeyError, TypeError):
        return None
    try:
        runs = [runner.RunFolder(folder / name) for name in stored["winner"]["runs"]]
        config, since = provisional.flatten(runs[0].config), min(run.record["created"] for run in runs)
    except (InputError, KeyError):
        return Found(folder, seeds, "winner" in stored)
    named = ("agent.name", "env.id", "env.kwargs", "env.wrappers", "continue_from", *space)
    return Found(folder, seeds, True, {key: it for key, it in config.items() if is_under(key, named)}, since, space)
