"""What the pages share. Text from a folder only ever becomes a label or a value, never markup."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

import anyio.to_thread
from nicegui import ui

from runner import InputError, RunError

from .root import Root
from .workers import queries

T = TypeVar("T")

_TABS = {"Runs": "/", "Start a run": "/start", "Teach": "/teach"}


@contextlib.contextmanager
def frame(tab: str, root: Root, title: str = "") -> Iterator[None]:
    """The header, and the page's content under it. A page that is refused shows why."""
    ui.page_title(f"{title or tab} · Runner")
    with ui.element("header").classes("top"):
        ui.link("Runner", "/").classes("brand")
        for name, path in _TABS.items():
            ui.link(name, path).classes("tab current" if name == tab else "tab")
        ui.label(root.shown).classes("root")
    with ui.element("main").classes("content") as main:
        try:
            yield
        except InputError as error:
            main.clear()
            empty("search_off", "Nothing to show", str(error))


def box(classes: str) -> ui.element:
    return ui.element("div").classes(classes)


@contextlib.contextmanager
def card(title: str, note: str = "") -> Iterator[ui.element]:
    with ui.element("section").classes("card") as element:
        with box("card-title"):
            ui.label(title).props("role=heading aria-level=2")
            ui.label(note).classes("muted")
        yield element


def empty(icon: str, title: str, text: str) -> ui.element:
    with box("empty") as element:
        ui.icon(icon)
        ui.label(title).classes("empty-title")
        ui.label(text).classes("muted")
    return element


def button(text: str, icon: str | None, on_click: Callable[..., Any], kind: str = "outline") -> ui.button:
    return ui.button(text, icon=icon, on_click=on_click).props(f"no-caps {kind}")


def icon_button(label: str, icon: str, on_click: Callable[..., Any]) -> ui.button:
    element = ui.button(icon=icon, on_click=on_click, color="grey-8").props("flat round dense size=sm")
    element.props.update({"aria-label": label, "title": label})
    return element


def picture(description: str, source: str = "") -> ui.element:
    element = ui.element("img")
    element.props["alt"] = description
    show(element, source)
    return element


def show(image: ui.element, source: str) -> None:
    image.props["src"] = source
    image.set_visibility(bool(source))


def address(path: str, **query: str) -> str:
    return f"{path}?{urlencode(query, safe='/')}"


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """For what reads a disk or waits for a run. The server can exit meanwhile."""
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)


class Problem(ui.label):
    """The place where an error is shown, until the next attempt."""

    def __init__(self) -> None:
        super().__init__()
        self.classes("problem").props("role=alert")

    @contextlib.contextmanager
    def catching(self, busy: ui.element | None = None) -> Iterator[None]:
        """`busy` is a button that spins meanwhile."""
        self.text = ""
        if busy is not None:
            busy.props("loading")
        try:
            yield
        except (InputError, RunError, OSError) as error:
            self.text = str(error)
        finally:
            if busy is not None:
                busy.props(remove="loading")


async def confirm(question: str, detail: str, verb: str) -> bool:
    with ui.context.client.content, ui.dialog() as dialog, ui.card().classes("question"):
        ui.label(question).classes("empty-title")
        ui.label(detail).classes("muted")
        with box("buttons end"):
            button("Cancel", None, lambda: dialog.submit(False), "flat")
            button(verb, None, lambda: dialog.submit(True), "unelevated color=negative")
    answer = await dialog
    dialog.delete()
    return bool(answer)


async def start_and_open(root: Root, words: Sequence[str]) -> None:
    """Start a run, and go to its page once it is training."""
    folder = await queries.call("start", [f"root={root.shown}", *words], root.dir)
    while not await queries.call("has_started", folder):
        await asyncio.sleep(0.2)
    ui.navigate.to(address("/run", name=root.name(folder.resolve())))
