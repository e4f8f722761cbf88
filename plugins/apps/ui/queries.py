"""The page's quick calls, which need torch or an env. This runs in a worker, and answers in plain values."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import runner
from runner import InputError, provisional
from runner_plugins.envs.task_settings import NOT_THE_TASK
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.ranking import Ranks
from runner_plugins.teaching.recorder import Recorder

from .films import draw_off_screen, still
from .words import typed

_OWN_ROOT = "The page starts runs under its own root only, so it takes no other root and no run_dir."


class Queries:
    def __init__(self) -> None:
        draw_off_screen()
        self.starting: dict[Path, runner.RunHandle] = {}
        #: By the id of the browser tab that plays.
        self.recorders: dict[str, Recorder] = {}

    def describe(self, words: Sequence[str]) -> dict[str, Any]:
        return provisional.describe(words)

    def find(self, words: Sequence[str], root: Path, working_dir: str = ".") -> tuple[Path, str | None]:
        """The run's folder, and the state of the run that starting would meet there."""
        with contextlib.chdir(working_dir):
            config = runner.compose(words)
            if config.run_dir or Path(config.root).resolve() != root:
                raise InputError(_OWN_ROOT)
            folder = runner.Job.of(config, "").folder
        try:
            return folder.dir.resolve(), folder.state if folder.exists and not config.fresh else None
        except InputError:
            return folder.dir.resolve(), "damaged"

    def start(self, words: Sequence[str], root: Path, working_dir: str = ".") -> None:
        folder, _ = self.find(words, root, working_dir)
        with contextlib.chdir(working_dir):
            self.starting[folder] = runner.start(*words)

    def plan(self, words: Sequence[str], root: Path, study: str) -> list[str]:
        """The names of a sweep's runs, or none for a search. `words` begin with `-m` or `tune`."""
        # This refuses what is no name for a study.
        runner.compose([f"study={typed(study)}"])
        if words[0] == "tune" or (space := provisional.Space(words[1:])).has_sweeper:
            return []
        folders = [runner.Job.of(config, "").dir.resolve() for config in space.configs(space.grid())]
        if not all(it.is_relative_to(root / study) for it in folders):
            raise InputError(
                f"The page keeps a sweep's runs in one study, here {study}, and names their folders itself."
            )
        return [it.relative_to(root).as_posix() for it in folders]

    def has_started(self, folder: Path) -> bool:
        """Raises what kept the run from starting."""
        if folder in self.starting and not self.starting[folder].starting:
            self.starting.pop(folder).wait_for_start()
        return folder not in self.starting

    def games(self, folder: Path) -> dict[str, Any]:
        demos = Demos(folder)
        games = {game.number: dataclasses.asdict(game) for game in demos.games()}
        return {"games": games, "ranks": demos.ranking()}

    def rank(self, folder: Path, ranks: Ranks, replacing: Ranks) -> None:
        Demos(folder).rank(ranks, replacing)

    def delete(self, folder: Path, number: int) -> None:
        Demos(folder).delete(number)

    def task(self, folder: Path, words: Sequence[str]) -> list[str]:
        """The words that select the env of these games. A new set has only the words that it was made with."""
        if not (stored := Demos(folder).env()):
            return list(words)
        plugins = [f"plugins={typed(stored['plugins'])}"] if stored.get("plugins") else []
        selecting = [*plugins, f"env={stored['env']['name']}"]
        (part,) = provisional.describe(selecting)["keys"]["env"]["parts"]
        usual = {it["key"]: it["value"] for it in part["settings"]}
        settings = {f"env.{key}": value for key, value in stored["env"].items() if key not in NOT_THE_TASK}
        return selecting + [f"{key}={typed(value)}" for key, value in settings.items() if value != usual.get(key)]

    def open_game(self, tab: str, folder: Path, words: Sequence[str]) -> dict[str, Any]:
        self.leave(tab)
        recorder = self.recorders[tab] = Recorder(Demos(folder), runner.compose(self.task(folder, words)))
        keys = recorder.keys
        return {"keys": _key_meanings(recorder), "real_time": keys.real_time, "fps": recorder.fps, **self._seen(tab)}

    def press(self, tab: str, held: Sequence[str]) -> dict[str, Any]:
        """A game that this move ends is stored, and the next one begun."""
        recorder = self._recorder(tab)
        return self.keep(tab) if recorder.press(held) and recorder.over else self._seen(tab)

    def keep(self, tab: str) -> dict[str, Any]:
        """A game without a move, as after a second click, is not stored."""
        if not self._recorder(tab).play.actions:
            return self._seen(tab)
        stored = self._recorder(tab).finish()
        return self._seen(tab) | {"stored": f"Game {stored.number} is stored: {stored}."}

    def begin_again(self, tab: str) -> dict[str, Any]:
        self._recorder(tab).begin()
        return self._seen(tab)

    def leave(self, tab: str) -> None:
        if recorder := self.recorders.pop(tab, None):
            recorder.close()

    def _recorder(self, tab: str) -> Recorder:
        if tab not in self.recorders:
            raise InputError("The game was lost when its env crashed. Reload the page to play another.")
        return self.recorders[tab]

    def _seen(self, tab: str) -> dict[str, Any]:
        recorder = self.recorders[tab]
        return {"picture": still(recorder.frame()), "moves": len(recorder.play.actions)}


def _key_meanings(recorder: Recorder) -> dict[str, str]:
    """Each key's action, by its name where the env has names for them."""
    names = recorder.keys.names | dict.fromkeys(recorder.keys.ending, "done: end and keep")
    return {key: names.get(key, f"action {action}") for key, action in recorder.keys.bindings.items()}
