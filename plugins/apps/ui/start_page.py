"""A form to start a run, a sweep or a search, made from the registered parts' settings."""

import functools
import itertools
import shlex
from collections.abc import Callable
from typing import Any

from nicegui import events, ui

from runner import InputError, RunError, provisional

from .advice import for_page
from .root import Root
from .starting import start_and_open, start_sweep_and_open
from .widgets import Problem, box, button, card
from .words import split, typed
from .workers import describe_usual, queries, usual

_MAIN_KEYS = ("agent", "env")
_MAIN_SETTINGS = ("steps", "seed", "study", "label")
#: The page decides where a run goes.
_LEFT_OUT = ("root", "run_dir", "launcher")
#: Settings that change which parts and values there are.
_RESHAPING = ("preset", "plugins")
#: An agent is a pairing, which brings these. Another that is chosen holds only for the agent that it was chosen for.
_PAIRED = ("updater", "trainer")
#: By what is started: its name, its command's first word, and how the form is filled in.
_KINDS = {
    "run": ("One run", "", "It runs in a process of its own, and outlives this page."),
    "sweep": (
        "Sweep",
        "-m",
        "Every combination is run. Choose several agents or envs, and type lists: 0,1,2 or range(5).",
    ),
    "search": (
        "Search",
        "tune",
        "It searches the agent's ready space, or what you type: 0.98,0.99 or tag(log,interval(1e-5,1e-2)).",
    ),
}
_OF_A_SEARCH: list[dict[str, Any]] = [
    {"key": "tune.trials", "value": None, "choices": [], "meaning": "Trials in all."},
    {"key": "tune.seeds", "value": None, "choices": [], "meaning": "Seeds that each trial is scored on."},
]


class StartPage:
    """An empty field shows the value that applies, presets included. What a person has typed or chosen always stays.

    While the parts that are chosen have no such setting, it is left out of the command, and named beside it.
    """

    def __init__(self, root: Root) -> None:
        self.root = root
        self.chosen: dict[str, list[str]] = {}
        self.given: dict[str, str] = {}
        #: The agents that each of `_PAIRED` was chosen for.
        self.chosen_for: dict[str, list[str]] = {}
        self.opened: set[str] = set()
        self.described: dict[str, Any] = {}
        with box("heading"):
            ui.label("Start").classes("title").props("role=heading aria-level=1")
            self.kind = ui.toggle({key: it[0] for key, it in _KINDS.items()}, value="run", on_change=self.load)
            self.kind.props("no-caps unelevated").classes("kinds")
            self.hint = ui.label().classes("muted")
        with box("columns wide-left"):
            with box("stack") as self.form, box("card empty"):
                ui.spinner(size="lg")
                ui.label("Loading the parts").classes("muted")
            with card("The same, in a terminal") as side:
                self.command, self.unused = ui.label().classes("code"), ui.label().classes("muted")
                self.further = ui.input("Further settings", placeholder="KEY=VALUE ...", on_change=self.show_command)
                self.further.props("dense outlined stack-label")
                self.starter = button("Start", "play_arrow", self.start, "unelevated")
                self.problem = Problem()
            side.classes("sticky")
        self.show_command()
        if usual:
            self.draw(dict(usual))
        ui.timer(1 if usual else 0, self.catch_up, once=True)

    def words(self) -> tuple[list[str], list[str]]:
        """Those that apply, and those that do not."""
        known, words = {it["key"] for it in self._settings()}, {}
        for key, names in self.chosen.items():
            several = self.described["keys"].get(key, {}).get("several")
            text = typed(names) if several else ",".join(map(typed, names if self.kind.value == "sweep" else names[:1]))
            words[f"{key}={text}"] = self._applies(key)
        words |= {f"{key}={text}": key in known for key, text in self.given.items()}
        return [it for it in words if words[it]], [it for it in words if not words[it]]

    def show_command(self) -> None:
        (_, first, self.hint.text), (words, unused) = _KINDS[self.kind.value], self.words()
        words += [] if self.root.shown == "runs" else [f"root={self.root.shown}"]
        words += [f"study={self._new_study()}"] if first and "study" not in self.given else []
        self.command.text = f"{shlex.join(['runner', *filter(None, [first, *words])])} {self.further.value}".strip()
        self.unused.text = f"Kept, but not used with these parts: {' '.join(unused)}" if unused else ""

    async def start(self) -> None:
        with self.problem.catching(self.starter):
            # A part that was only just chosen decides which settings apply.
            if (described := await self._describe()) != self.described:
                self.draw(described)
            words, first = [*self.words()[0], *split(self.further.value)], _KINDS[self.kind.value][1]
            if not first:
                return await start_and_open(self.root, words)
            named = [provisional.parse_value("study", it[6:]) for it in words if it.startswith("study=")]
            study = str(named[-1]) if named else self._new_study()
            words = [it for it in words if not it.startswith("study=")]
            place = [f"root={self.root.shown}", f"study={typed(study)}"]
            await start_sweep_and_open(self.root, [first, *words, *place], study)

    async def catch_up(self) -> None:
        """The user's conf folder may have changed since the parts were last described."""
        drawn = self.described
        try:
            described = await describe_usual()
        except (InputError, RunError) as error:
            self.problem.text = for_page(str(error))
            return
        if described != drawn and self.described is drawn:
            self.draw(described)

    async def load(self) -> None:
        with self.problem.catching():
            self.draw(await self._describe())

    def draw(self, described: dict[str, Any]) -> None:
        self.described = described
        keys, own = described["keys"], [it for it in described["settings"] if it["key"] not in _LEFT_OUT]
        self.chosen = {key: [keys[key]["parts"][0]["name"]] for key in _MAIN_KEYS} | self.chosen
        with self.form.clear():
            with box("card"), box("fields"):
                for key in _MAIN_KEYS:
                    self._select(key, keys[key])
                for setting in self._settings():
                    if setting["key"] in _MAIN_SETTINGS or setting in _OF_A_SEARCH:
                        self._field(setting)
            with box("card sections"):
                for key, about in keys.items():
                    if about["options"] and key not in _LEFT_OUT:
                        names = ", ".join(part["name"] for part in about["parts"])
                        self._section(key, names or "none", functools.partial(self._parts, key, about))
                rest = [it for it in own if it["key"] not in _MAIN_SETTINGS]
                self._section("run", "budget, start, device", functools.partial(self._fields, rest))
        self.show_command()

    async def _describe(self) -> dict[str, Any]:
        """Of a sweep, the form shows the first run."""
        several = {key for key, it in self.described.get("keys", {}).items() if it["several"]}
        words = [
            f"{key}={typed(it if key in several else it[0])}" for key, it in self.chosen.items() if self._applies(key)
        ]
        for key, text in self.given.items():
            words += [f"{key}={text if text[0] == '[' else text.partition(',')[0]}"] * (key in _RESHAPING)
        described: dict[str, Any] = await queries.call("describe", words)
        return described

    def _settings(self) -> list[dict[str, Any]]:
        parts = [part for key in self.described.get("keys", {}).values() for part in key["parts"]]
        own = [*self.described.get("settings", ()), *(_OF_A_SEARCH if self.kind.value == "search" else ())]
        return [*own, *(it for part in parts for it in part["settings"])]

    def _applies(self, key: str) -> bool:
        return key not in _PAIRED or self.chosen_for[key] == self.chosen["agent"]

    def _new_study(self) -> str:
        names = (f"{self.kind.value}-{number}" for number in itertools.count(1))
        return next(it for it in names if not (self.root.dir / it).exists())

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
        if swept := key in _MAIN_KEYS and self.kind.value == "sweep":
            names = self.chosen[key]
        several = about["several"] or swept
        select = ui.select(about["options"], label=key, value=names if several else names[0], multiple=several)
        select.props("dense outlined options-dense stack-label").classes("choice")
        select.on_value_change(functools.partial(self._on_select, key))

    def _field(self, setting: dict[str, Any]) -> None:
        key, applying = setting["key"], "" if setting["value"] in (None, "") else typed(setting["value"])
        applying = self._new_study() if key == "study" and self.kind.value != "run" else applying
        field: ui.input | ui.select
        if setting["choices"]:
            field = ui.select([typed(it) for it in setting["choices"]], label=key, value=self.given.get(key, applying))
        else:
            field = ui.input(key, placeholder=applying, value=self.given.get(key, ""))
        field.props("dense outlined stack-label").props["hint"] = setting["meaning"]
        field.on_value_change(lambda event: self._on_type(key, event.value.strip()))
        if key in _RESHAPING:
            field.on("change", self.load)

    async def _on_select(self, key: str, event: events.ValueChangeEventArguments[Any]) -> None:
        names = event.value if isinstance(event.value, list) else [event.value]
        # A sweep's last agent or env stays until another is chosen.
        self.chosen[key] = names or (self.chosen[key] if key in _MAIN_KEYS else [])
        self.chosen_for[key] = self.chosen["agent"]
        await self.load()

    def _on_type(self, key: str, text: str) -> None:
        self.given.pop(key, None)
        if text:
            self.given[key] = text
        self.show_command()
