"""Playing an env with the keyboard. The game runs in a worker; the browser sends keys and is sent pictures."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from nicegui import events, ui

from runner_plugins.teaching.keys import IDLE, key_name

from .widgets import Problem, box, button, picture, show
from .workers import queries

#: Tab and shortcuts stay the browser's. Other keys would scroll the page.
_KEY_DOWN = """(event) => {
    if (/^(Tab|F[0-9]+)$/.test(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target !== event.currentTarget) return;
    event.preventDefault();
    emit(event.key, event.repeat);
}"""
_SIGNS = {"left": "←", "right": "→", "up": "↑", "down": "↓", "return": "enter", IDLE: "no key"}
_MOST_FPS = 30


class KeyboardPlay:
    def __init__(self, folder: Path, words: Sequence[str], on_stored: Callable[[], Awaitable[None]]) -> None:
        self.folder, self.words, self.on_stored = folder, words, on_stored
        self.tab = ui.context.client.id
        self.keys: set[str] = set()
        #: The keys that are down, the latest last, and those that were tapped since the last tick.
        self.held: list[str] = []
        self.tapped: list[str] = []
        self.real_time, self.waiting = False, 0
        with box("screen board").props("tabindex=0 role=application aria-label=Game") as self.screen:
            self.picture = picture("The game")
            self.starter = button("Play a game", "sports_esports", self.open_game, "unelevated")
            self.unfocused = ui.label("Click here to play").classes("over unfocused")
        self.screen.on("keydown", self.on_key_down, js_handler=_KEY_DOWN)
        self.screen.on("keyup", self.on_key_up, js_handler="(event) => emit(event.key)")
        self.screen.on("blur", self.halt, [])
        self.legend = box("legend")
        with box("buttons") as self.controls:
            self.status = ui.label().classes("muted grow").props("role=status")
            button("Start over", "replay", lambda: self.by_button("begin_again"), "flat")
            self.keeper = button("End and keep", "check", lambda: self.by_button("keep"), "flat")
        self.controls.visible = self.unfocused.visible = False
        self.problem = Problem()
        self.clock = ui.timer(1, self.tick, active=False)
        ui.context.client.on_delete(self.leave)

    async def open_game(self) -> None:
        with self.problem.catching(self.starter):
            seen = await queries.call("open_game", self.tab, self.folder, self.words)
            self.keys = {key for chord in seen["keys"] for key in chord.split("+")}
            self.real_time, self.clock.interval = seen["real_time"], 1 / min(seen["fps"], _MOST_FPS)
            with self.legend.clear():
                for key, meaning in seen["keys"].items():
                    with box("binding"):
                        ui.label(_SIGNS.get(key, key)).classes("key")
                        ui.label(meaning).classes("muted")
            self.starter.visible, self.controls.visible, self.unfocused.visible = False, True, True
            await self.see(seen)
            self.focus()

    async def on_key_down(self, event: events.GenericEventArguments) -> None:
        key, repeated = key_name(event.args[0]), event.args[1]
        if key == "backspace" and self.keys:
            self.halt()
            await self.ask("begin_again")
        # A held key repeats only as fast as the game answers, and does not run on into the next game.
        if key not in self.keys or (repeated and (self.real_time or self.waiting or key not in self.held)):
            return
        self.held = [*(it for it in self.held if it != key), key]
        if self.real_time:
            self.tapped.append(key)
            self.clock.activate()
        else:
            await self.ask("press", list(self.held))

    def on_key_up(self, event: events.GenericEventArguments) -> None:
        self.held = [key for key in self.held if key != key_name(event.args)]

    async def tick(self) -> None:
        keys, self.tapped = [*self.tapped, *self.held], []
        await self.ask("press", keys)

    def halt(self) -> None:
        """A game in real time waits for the next key."""
        self.held, self.tapped = [], []
        self.clock.deactivate()

    async def by_button(self, method: str) -> None:
        self.halt()
        await self.ask(method)
        self.focus()

    async def ask(self, method: str, *arguments: Any) -> None:
        self.waiting += 1
        with self.problem.catching():
            await self.see(await queries.call(method, self.tab, *arguments))
        self.waiting -= 1
        if self.problem.text:
            self.halt()

    async def see(self, seen: dict[str, Any]) -> None:
        show(self.picture, seen["picture"])
        self.keeper.enabled = seen["moves"] > 0
        self.status.text = f"Move {seen['moves']}" if seen["moves"] else "The game starts with your first key."
        if "stored" in seen:
            self.halt()
            self.status.text = seen["stored"]
            await self.on_stored()

    def focus(self) -> None:
        ui.run_javascript(f"getHtmlElement({self.screen.id}).focus()")

    async def leave(self) -> None:
        if self.keys:
            await queries.call("leave", self.tab)
