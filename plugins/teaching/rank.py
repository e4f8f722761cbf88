"""Order recorded games, best first. Without flags, you choose between pairs until every new game has its place."""

import contextlib
import functools
import os
import shutil
import sys
from collections.abc import Callable, Sequence

import numpy as np

import runner
from runner import InputError

from .demos import Demos
from .games import Summary
from .ranking import Ranks, Verdict, by_score, inserted, read_ranking
from .window import QuitError, Window, choose_in_window, has_display, side_by_side

_SCORES: dict[str, Callable[[Summary], float]] = {"return": lambda it: it.total_reward, "length": lambda it: it.length}
_ANSWERS: dict[str, Verdict] = {"=": "tie", "s": "skip"}
_FPS = 20


def main(words: Sequence[str]) -> None:
    parser = runner.Parser("rank", __doc__)
    parser.add_argument("demos", metavar="DIR", help="a folder of games, or the id of a local Minari dataset")
    parser.add_argument("--reverse", action="store_true", help="worst first; without --by, turn the ranking round")
    parser.add_argument("--terminal", action="store_true", help="ask here and not in a window")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--by", choices=list(_SCORES), help="order all games by this, highest first, and ask nothing")
    only.add_argument("--again", action="store_true", help="start from no ranking")
    only.add_argument("--show", action="store_true", help="print the ranking and change nothing")
    only.add_argument("--delete", type=int, metavar="GAME", help="remove a game for good")
    options = parser.read(words)
    if options.reverse and (options.again or options.show or options.delete is not None):
        parser.error("--reverse goes alone or with --by.")
    demos = Demos(options.demos.removeprefix("demos="))
    games = demos.required_games() if options.delete is None else []
    if options.delete is not None:
        demos.delete(options.delete)
    elif options.by:
        _replace(demos, by_score(games, _SCORES[options.by])[:: -1 if options.reverse else 1])
    elif options.reverse:
        if not demos.ranking():
            raise InputError(f"{demos.ranking_file} ranks no games, so there is nothing to reverse. Add --by return")
        _replace(demos, demos.ranking()[::-1])
    elif not options.show:
        if options.again:
            _replace(demos, [])
        _ask(demos, in_window=has_display() and not options.terminal)
    _print(demos)


def _replace(demos: Demos, ranks: Ranks) -> None:
    """A ranking may have cost someone an hour, so the one that is replaced is kept."""
    file = demos.ranking_file
    with contextlib.suppress(InputError):
        if not file.exists() or read_ranking(file)[0] == ranks:
            return demos.rank(ranks)
    backups = (file.with_name(f"ranking.{count}.yaml") for count in range(1, sys.maxsize))
    backup = next(it for it in backups if not it.exists())
    shutil.copyfile(file, backup)
    runner.tell(f"The ranking that was there is kept as {os.path.relpath(backup)}", "note")
    return demos.rank(ranks)


def _ask(demos: Demos, in_window: bool) -> None:
    """Place each unranked game. The file is written after each, so stopping loses nothing."""
    ranks = demos.ranking()
    waiting = [game.number for game in demos.games() if not any(game.number in rank for rank in ranks)]
    if not waiting:
        runner.tell("Every game is ranked. To start over, add --again")
        return
    with contextlib.ExitStack() as exits, contextlib.suppress(QuitError):
        window = exits.enter_context(contextlib.closing(Window("runner rank"))) if in_window else None
        if not has_display():
            # Envs that draw with pygame would look for one, and SDL prints an error for each place where it is not.
            os.environ["SDL_VIDEODRIVER"] = "dummy"
            exits.callback(os.environ.pop, "SDL_VIDEODRIVER")
        exits.callback((demos.dir / "pair.gif").unlink, missing_ok=True)
        for done, number in enumerate(waiting):
            note = f"{len(waiting) - done} left to place."
            ranks = inserted(ranks, number, functools.partial(_judge, window, demos, note))
            demos.rank(ranks)


def _judge(window: Window | None, demos: Demos, note: str, new: int, other: int) -> Verdict:
    try:
        if window is not None:
            return choose_in_window(window, demos, new, other, note, _FPS)
        runner.tell(f"\n{note} Watch {_film(demos, new, other)}, which has game {new} on the left.")
    except InputError as error:
        runner.tell(str(error), "warning")
    games = {game.number: game for game in demos.games()}
    runner.tell("\n".join(f"  game {number}: {games[number]}" for number in (new, other)))
    answers: dict[str, Verdict] = {str(new): "better", str(other): "worse", **_ANSWERS}
    while True:
        runner.tell(f"Which is better? Type {new} or {other}, = for a tie, s to skip game {new}, or q to stop.")
        line = sys.stdin.readline() if sys.stdin else ""
        if line.strip().lower() in answers:
            return answers[line.strip().lower()]
        if not line or line.strip().lower() == "q":
            raise QuitError


def _film(demos: Demos, new: int, other: int) -> str:
    from PIL import Image

    first, *rest = (Image.fromarray(np.hstack(pair)) for pair in side_by_side(demos, new, other, most=150))
    file = demos.dir / "pair.gif"
    first.save(file, save_all=True, append_images=rest, duration=1000 // _FPS, loop=0)
    return os.path.relpath(file)


def _print(demos: Demos) -> None:
    games, ranks = {game.number: game for game in demos.games()}, demos.ranking()
    places = {number: str(place) for place, rank in enumerate(ranks, 1) for number in rank}
    print("rank  game   steps     return  by")
    for number in places | games:
        game = games[number]
        print(f"{places.get(number, '-'):>4}  {number:4}  {game.length:6}  {game.total_reward:9.4g}  {game.by}")
    if ranks:
        runner.tell(f"{len(places)} of {len(games)} games in {len(ranks)} ranks: {os.path.relpath(demos.ranking_file)}")
