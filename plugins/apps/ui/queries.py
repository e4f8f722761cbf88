"""The page's quick calls, which need torch or an env. This runs in a worker, and answers in plain values."""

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


class Queries:
    def __init__(self) -> None:
        draw_off_screen()
        self.starting: dict[Path, runner.RunHandle] = {}
        #: By the id of the browser tab that plays.
        self.recorders: dict[str, Recorder] = {}

    def describe(self, words: Sequence[str]) -> dict[str, Any]:
        return provisional.describe(words)

    def start(self, words: Sequence[str], root: Path) -> Path:
        config = runner.compose(words)
        if config.run_dir or Path(config.root).resolve() != root:
            raise InputError("The page starts runs under its own root only. Leave out root and run_dir.")
        run = runner.start(*words)
        self.starting[run.dir] = run
        return run.dir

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
    names = getattr(getattr(recorder.env, "unwrapped", None), "actions", None)
    known = {it.value: it.name for it in names} if isinstance(names, type) and hasattr(names, "__members__") else {}  # type: ignore[attr-defined]
    return {
        key: known.get(action, f"action {action}") if isinstance(action, int) else f"action {action}"
        for key, action in recorder.keys.bindings.items()
    }
