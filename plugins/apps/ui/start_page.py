"""A form to start a run, made from the registered parts' settings."""

import functools
import shlex
from collections.abc import Callable
from typing import Any

from nicegui import events, ui

from runner import InputError, RunError

from .root import Root
from .widgets import Problem, box, button, card, start_and_open
from .words import split, typed
from .workers import describe_usual, queries, usual

_MAIN_KEYS = ("agent", "env")
_MAIN_SETTINGS = ("steps", "seed", "study")
#: The page decides where a run goes, and starts no sweeps.
_LEFT_OUT = ("root", "run_dir", "launcher")
#: Settings that change which parts and values there are.
_RESHAPING = ("preset", "plugins")


class StartPage:
    """An empty field shows the value that applies, presets included. Only what is changed joins the command."""

    def __init__(self, root: Root) -> None:
        self.root = root
        self.chosen: dict[str, str] = {}
        self.given: dict[str, str] = {}
        self.opened: set[str] = set()
        self.described: dict[str, Any] = {}
        with box("heading"):
            ui.label("Start a run").classes("title").props("role=heading aria-level=1")
            ui.label("It runs in a process of its own, and outlives this page.").classes("muted")
        with box("columns wide-left"):
            with box("stack") as self.form, box("card empty"):
                ui.spinner(size="lg")
                ui.label("Loading the parts").classes("muted")
            with card("The same, in a terminal") as side:
                self.command = ui.label().classes("code")
                self.further = ui.input("Further settings", placeholder="KEY=VALUE ...", on_change=self.show_command)
                self.further.props("dense outlined stack-label")
                self.starter = button("Start", "play_arrow", self.start, "unelevated")
                self.problem = Problem()
            side.classes("sticky")
        self.show_command()
        if usual:
            self.draw(dict(usual))
        ui.timer(1 if usual else 0, self.catch_up, once=True)

    def words(self) -> list[str]:
        return [f"{key}={text}" for key, text in (self.chosen | self.given).items()]

    def show_command(self) -> None:
        root = [] if self.root.shown == "runs" else [f"root={self.root.shown}"]
        self.command.text = f"{shlex.join(['runner', *self.words(), *root])} {self.further.value}".strip()

    async def start(self) -> None:
        with self.problem.catching(self.starter):
            await start_and_open(self.root, [*self.words(), *split(self.further.value)])

    async def catch_up(self) -> None:
        """The user's conf folder may have changed since the parts were last described."""
        drawn = self.described
        try:
            described = await describe_usual()
        except (InputError, RunError) as error:
            self.problem.text = str(error)
            return
        if described != drawn and self.described is drawn:
            self.draw(described)

    async def load(self) -> None:
        with self.problem.catching():
            shaping = self.chosen | {key: text for key, text in self.given.items() if key in _RESHAPING}
            self.draw(await queries.call("describe", [f"{key}={text}" for key, text in shaping.items()]))

    def draw(self, described: dict[str, Any]) -> None:
        self.described = described
        keys, own = described["keys"], [it for it in described["settings"] if it["key"] not in _LEFT_OUT]
        known = {it["key"] for key in keys.values() for part in key["parts"] for it in part["settings"]}
        self.given = {key: text for key, text in self.given.items() if key in known | {it["key"] for it in own}}
        self.chosen = {key: keys[key]["parts"][0]["name"] for key in _MAIN_KEYS} | self.chosen
        with self.form.clear():
            with box("card"), box("fields"):
                for key in _MAIN_KEYS:
                    self._select(key, keys[key])
                for setting in (it for it in own if it["key"] in _MAIN_SETTINGS):
                    self._field(setting)
            with box("card sections"):
                for key, about in keys.items():
                    if about["options"] and key not in _LEFT_OUT:
                        names = ", ".join(part["name"] for part in about["parts"])
                        self._section(key, names or "none", functools.partial(self._parts, key, about))
                rest = [it for it in own if it["key"] not in _MAIN_SETTINGS]
                self._section("run", "budget, start, device", functools.partial(self._fields, rest))
        self.show_command()

    def _section(self, name: str, caption: str, fill: Callable[[], None]) -> None:
        """It is filled when first opened: a hundred fields at once would slow the page down."""

        def on_toggle() -> None:
            self.opened = self.opened | {name} if section.value else self.opened - {name}
            if section.value and not section.default_slot.children:
                with section:
                    fill()

        section = ui.expansion(name, caption=caption, value=name in self.opened, on_value_change=on_toggle)
        section.props("dense")
        on_toggle()

    def _parts(self, key: str, about: dict[str, Any]) -> None:
        if key not in _MAIN_KEYS:
            self._select(key, about)
        for part in about["parts"]:
            ui.label(f"{part['name']}: {part['about']}").classes("muted")
            self._fields(part["settings"])

    def _fields(self, settings: list[dict[str, Any]]) -> None:
        with box("fields"):
            for setting in settings:
                self._field(setting)

    def _select(self, key: str, about: dict[str, Any]) -> None:
        names = [part["name"] for part in about["parts"]]
        value = names if about["several"] else names[0]
        select = ui.select(about["options"], label=key, value=value, multiple=about["several"])
        select.props("dense outlined options-dense stack-label").classes("choice")
        select.on_value_change(functools.partial(self._on_select, key))

    def _field(self, setting: dict[str, Any]) -> None:
        key, applying = setting["key"], "" if setting["value"] in (None, "") else typed(setting["value"])
        field: ui.input | ui.select
        if setting["choices"]:
            field = ui.select([typed(it) for it in setting["choices"]], label=key, value=self.given.get(key, applying))
        else:
            field = ui.input(key, placeholder=applying, value=self.given.get(key, ""))
        field.props("dense outlined stack-label").props["hint"] = setting["meaning"]
        field.on_value_change(lambda event: self._on_type(key, event.value.strip(), applying))
        if key in _RESHAPING:
            field.on("change", self.load)

    async def _on_select(self, key: str, event: events.ValueChangeEventArguments[Any]) -> None:
        if key == "agent":
            # An agent is a pairing, which brings its own updater and trainer.
            self.chosen = {name: text for name, text in self.chosen.items() if name in ("env", "callbacks")}
        self.chosen[key] = typed(event.value)
        await self.load()

    def _on_type(self, key: str, text: str, applying: str) -> None:
        self.given.pop(key, None)
        if text and text != applying:
            self.given[key] = text
        self.show_command()
