"""Record games as demonstrations, in a Minari dataset. A folder that has games already gets more."""

import contextlib
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import runner
from runner import InputError, provisional, setting

from .dataset import MOST_STEPS
from .demos import Demos
from .games import Summary
from .players import load_player, play_game
from .recorder import Recorder
from .window import play_at_keyboard

_OF_THE_ENV = ("env", "seed", "plugins")


@dataclass
class Settings:
    demos: str = setting("", "The folder that the games go to.")
    episodes: int = setting(10, "How many games to add.", low=1)
    by: str = setting("keyboard", "Who plays: keyboard, random, a run or policy file, or file.py:function.")
    player: str = setting("", "The name that is stored with each game, in place of `by`.")
    noise: float = setting(0.0, "The share of a policy's or a function's moves that are random.", low=0, high=1)
    max_steps: int | None = setting(
        None, "A game is cut here; if null, 10,000 or its own limit.", low=1, high=MOST_STEPS
    )
    keys: dict[str, Any] = setting({}, "The action for each key, as keys.left=0. keys.idle is that for no key.")
    fps: float | None = setting(None, "Frames a second at the keyboard. The env's own by default.", low=0.1)


def main(words: Sequence[str]) -> None:
    parser = runner.Parser("record", __doc__)
    parser.add_settings(Settings)
    parser.add_argument("words", nargs="*", metavar="KEY=VALUE", help="env=NAME, its settings, seed, and those below")
    settings, env_words = _read(parser.read(words).words)
    demos = Demos(settings.demos)
    config = _config(demos, env_words)
    at_keyboard = settings.by == "keyboard"
    player = None if at_keyboard else load_player(settings.by, config)
    options: dict[str, Any] = {"keys": settings.keys, "draws": at_keyboard}
    with contextlib.closing(Recorder(demos, config, settings.player or settings.by, **options)) as recorder:
        recorder.max_steps = settings.max_steps or max(10_000, recorder.game.time_limit)
        if at_keyboard:
            _announce(play_at_keyboard(recorder, settings.episodes, settings.fps), demos)
        else:
            _announce((play_game(recorder, player, settings.noise) for _ in range(settings.episodes)), demos)


def _read(words: Sequence[str]) -> tuple[Settings, list[str]]:
    """This command's own settings, and the words that select the env."""
    own: dict[str, Any] = {}
    env_words = []
    for word in words:
        key, equals, text = word.lstrip("+").partition("=")
        if not equals:
            raise InputError(f"{word} is not KEY=VALUE. Write: runner record env=NAME demos=DIR episodes=N by=WHO")
        if key.partition(".")[0] in _OF_THE_ENV:
            env_words.append(word)
        elif key.startswith("keys.") and isinstance(own.setdefault("keys", {}), dict):
            own["keys"][key.removeprefix("keys.")] = provisional.parse_value(key, text)
        elif key == "keys" and text.lower().endswith((".yaml", ".yml")):
            own["keys"] = provisional.read_document(text).values | own.get("keys", {})
        else:
            own[key] = provisional.parse_value(key, text) if key == "keys" else text
    settings = provisional.build_settings(Settings, own, owner="runner record")
    if not settings.demos:
        raise InputError("Say which folder the games go to, with demos=DIR")
    if settings.keys and settings.by != "keyboard":
        raise InputError(f"keys are for by=keyboard, and by={settings.by} is given.")
    if settings.noise and settings.by in ("keyboard", "random"):
        raise InputError(f"noise is for a policy or a function, and by={settings.by} is given.")
    return settings, env_words


def _config(demos: Demos, words: list[str]) -> runner.Config:
    """Without `env=`, more games are played in the env of those that the folder has."""
    if any(word.lstrip("+").startswith("env=") for word in words):
        return runner.compose([*words, "preset=none"])
    stored = demos.env()
    if stored is None or any(word.lstrip("+").startswith("env.") for word in words):
        raise InputError("Say which env to play, such as env=pendulum. See them with: runner list env")
    given = runner.compose([*words, "preset=none"])
    return runner.Config.from_plain(
        stored | {"seed": given.seed, "plugins": given.plugins or stored.get("plugins", [])}
    )


def _announce(games: Iterator[Summary], demos: Demos) -> None:
    count, shown = 0, os.path.relpath(demos.dir)
    try:
        for game in games:
            count += 1
            runner.tell(f"Game {game.number}: {game}")
    except KeyboardInterrupt:
        runner.tell(f"Interrupted. Finished games are kept in {shown}: {count} new.")
        raise
    total = len(demos.games())
    runner.tell(f"Games in {shown}: {total}, of which {count} new.")
    if total > 1:
        runner.tell(f"To order them: runner rank {shlex.quote(shown)}")
