"""The order of the games, and the small file that holds it."""

import filecmp
import itertools
import os
import re
import shutil
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path
from typing import Literal

import runner
from runner import InputError, provisional

from .games import Summary

FORMAT = 1

#: Game numbers, best first. Those in one inner list are tied. A game that is in none is unranked.
Ranks = list[list[int]]
#: How one game compares with another. "skip" leaves it unranked.
Verdict = Literal["better", "worse", "tie", "skip"]

_HEADER = "# One rank a line, best first. Games on one line are tied, and games left out are not used."
#: A file to which nobody has added anything but numbers.
_AS_WRITTEN = re.compile(
    rf"{re.escape(_HEADER)}\nformat: \d+\nranks:\n(  - \[[\d, ]+\](  # \d+ steps, return \S+, by [^#\n]*)?\n)*"
)


class StaleRankingError(InputError):
    """The ranking has changed since it was read, so a change to it would undo someone else's."""


def read_ranking(file: Path) -> tuple[Ranks, dict[int, str]]:
    """The ranks, and where in the file each game is named."""
    document = provisional.read_document(file)
    version, lines = document.values.get("format", FORMAT), document.values.get("ranks", ())
    if not isinstance(version, int) or version > FORMAT:
        raise InputError(f"{file} has format {version}, from a newer Runner. Upgrade to open it.")
    if not isinstance(lines, list | None):
        raise InputError(f"{file} must list its games, best first, such as: ranks: [2, [0, 3], 1]")
    ranks, places = [], {}
    for position, line in enumerate(lines or [], 1):
        rank, place = line if isinstance(line, list) else [line], f"{file}, rank {position}"
        for number in rank:
            if type(number) is not int:
                raise InputError(f"{place}: {number!r} is not a game's number. Write a tie as [3, 5]")
            if number in places:
                raise InputError(f"{place}: game {number} is ranked twice. Remove one of the two.")
            places[number] = place
        ranks += [rank] if rank else []
    return ranks, places


def write_ranking(file: Path, ranks: Ranks, games: Mapping[int, Summary]) -> None:
    lines = [_HEADER, f"format: {FORMAT}", "ranks:"]
    for rank in ranks:
        note = f"  # {' '.join(str(games[rank[0]]).split())}" if len(rank) == 1 and rank[0] in games else ""
        lines.append(f"  - {rank}{note}")
    if file.exists() and not _AS_WRITTEN.fullmatch(file.read_text("utf-8", "replace")):
        keep_copy(file)
    with provisional.replacing(file) as partial:
        partial.write_text("\n".join(lines) + "\n", encoding="utf-8")


def keep_copy(file: Path) -> None:
    """A ranking may have cost someone an hour, and may hold their comments."""
    copies = (file.with_name(f"ranking.{count}.yaml") for count in itertools.count(1))
    copy = next(it for it in copies if not it.exists() or filecmp.cmp(it, file, shallow=False))
    if not copy.exists():
        shutil.copyfile(file, copy)
        runner.tell(f"The ranking that was there is kept as {os.path.relpath(copy)}", "note")


def without(ranks: Ranks, numbers: Container[int]) -> Ranks:
    return [kept for rank in ranks if (kept := [number for number in rank if number not in numbers])]


def by_score(games: Iterable[Summary], score: Callable[[Summary], float]) -> Ranks:
    """The highest score first. Equal scores are tied."""
    ranks: dict[float, list[int]] = {}
    for game in games:
        ranks.setdefault(score(game), []).append(game.number)
    return [ranks[value] for value in sorted(ranks, reverse=True)]


def inserted(ranks: Ranks, number: int, judge: Callable[[int, int], Verdict]) -> Ranks:
    """The ranks with one more game, placed by bisection. `judge(new, other)` is asked about log₂(ranks) times."""
    low, high = 0, len(ranks)
    while low < high:
        middle = (low + high) // 2
        verdict = judge(number, ranks[middle][0])
        if verdict == "skip":
            return ranks
        if verdict == "tie":
            return [*ranks[:middle], [*ranks[middle], number], *ranks[middle + 1 :]]
        low, high = (low, middle) if verdict == "better" else (middle + 1, high)
    return [*ranks[:low], [number], *ranks[low:]]
