"""Order recorded games, best first. Without flags, you choose between pairs until every new game has its place."""

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

import runner
from runner import InputError

from .demos import Demos
from .games import Summary
from .ranking import Ranks, StaleRankingError, Verdict, by_score, inserted, keep_copy, read_ranking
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
        if not (ranks := demos.ranking()):
            raise InputError(f"{demos.ranking_file} ranks no games, so there is nothing to reverse. Add --by return")
        _replace(demos, ranks[::-1], ranks)
    elif not options.show:
        if options.again:
            _replace(demos, [])
        _ask(demos, in_window=has_display() and not options.terminal)
    _print(demos)


def _replace(demos: Demos, ranks: Ranks, replacing: Ranks | None = None) -> None:
    file = demos.ranking_file
    try:
        changes = file.exists() and read_ranking(file)[0] != ranks
    except InputError:
        changes = True
    if changes:
        keep_copy(file)
    demos.rank(ranks, replacing)


def _ask(demos: Demos, in_window: bool) -> None:
    """Place each unranked game. The file is written after each, so stopping loses nothing."""
    if not (waiting := _unranked(demos, demos.ranking())):
        runner.tell("Every game is ranked. To start over, add --again")
        return
    with contextlib.ExitStack() as exits, contextlib.suppress(QuitError):
        screen: Window | Path
        if in_window:
            screen = exits.enter_context(contextlib.closing(Window("runner rank")))
        else:
            screen = exits.enter_context(_film_file(demos))
        if not has_display():
            # Envs that draw with pygame would look for one, and SDL prints an error for each place where it is not.
            os.environ["SDL_VIDEODRIVER"] = "dummy"
            exits.callback(os.environ.pop, "SDL_VIDEODRIVER")
        while waiting:
            # Read anew for each game, as a tab or another command may be ranking too.
            ranks = demos.ranking()
            if not (waiting := [it for it in _unranked(demos, ranks) if it in waiting]):
                break
            judge = functools.partial(_judge, screen, demos, f"{len(waiting)} left to place.")
            try:
                demos.rank(inserted(ranks, waiting[0], judge), replacing=ranks)
                del waiting[0]
            except StaleRankingError:
                runner.tell(f"The ranking was changed elsewhere, so game {waiting[0]} was not placed.", "warning")


def _unranked(demos: Demos, ranks: Ranks) -> list[int]:
    return [game.number for game in demos.games() if not any(game.number in rank for rank in ranks)]


@contextlib.contextmanager
def _film_file(demos: Demos) -> Iterator[Path]:
    """A new file. One that is there already is the user's, or another `runner rank`'s."""
    for count in itertools.count():
        file = demos.dir / (f"pair.{count}.gif" if count else "pair.gif")
        try:
            file.touch(exist_ok=False)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"{demos.dir} cannot be written: {error.strerror}.") from None
    try:
        yield file
    finally:
        file.unlink(missing_ok=True)


def _judge(screen: Window | Path, demos: Demos, note: str, new: int, other: int) -> Verdict:
    games = {game.number: game for game in demos.games()}
    if not {new, other} <= games.keys():
        raise StaleRankingError(f"Game {new} or {other} has been deleted.")
    try:
        if isinstance(screen, Window):
            return choose_in_window(screen, demos, new, other, note, _FPS)
        runner.tell(f"\n{note} Watch {_film(screen, demos, new, other)}, which has game {new} on the left.")
    except InputError as error:
        runner.tell(str(error), "warning")
    runner.tell("\n".join(f"  game {number}: {games[number]}" for number in (new, other)))
    answers: dict[str, Verdict] = {str(new): "better", str(other): "worse", **_ANSWERS}
    while True:
        runner.tell(f"Which is better? Type {new} or {other}, = for a tie, s to skip game {new}, or q to stop.")
        line = sys.stdin.readline() if sys.stdin else ""
        if line.strip().lower() in answers:
            return answers[line.strip().lower()]
        if not line or line.strip().lower() == "q":
            raise QuitError


def _film(file: Path, demos: Demos, new: int, other: int) -> str:
    from PIL import Image

    first, *rest = (Image.fromarray(np.hstack(pair)) for pair in side_by_side(demos, new, other, most=150))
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
