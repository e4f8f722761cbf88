"""What the pages share. Text from a folder only ever becomes a label or a value, never markup."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

import anyio.to_thread
from nicegui import ui

from runner import InputError, RunError

from .advice import for_page
from .root import Root

T = TypeVar("T")

_TABS = {"Runs": "/", "Compare": "/compare", "Start a run": "/start", "Teach": "/teach"}
#: The second click of a double click would repeat the action, or press the button that has taken this one's place.
_FIRST_CLICK = "(event) => event.detail < 2 && emit()"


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
            empty("search_off", "Nothing to show", for_page(str(error)))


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
    return ui.button(text, icon=icon).on("click", on_click, js_handler=_FIRST_CLICK).props(f"no-caps {kind}")


def icon_button(label: str, icon: str, on_click: Callable[..., Any]) -> ui.button:
    element = button("", icon, on_click, "flat round dense size=sm color=grey-8")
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


def show_state(label: ui.label, state: str) -> None:
    label.text = state
    label.classes(replace=f"state {state if state.isalpha() else ''}")


def address(path: str, **query: str | Sequence[str]) -> str:
    return f"{path}?{urlencode(query, doseq=True, safe='/')}"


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
            self.text = for_page(str(error))
        finally:
            if busy is not None:
                busy.props(remove="loading")


async def choose(question: str, detail: str, answers: Sequence[str], colour: str = "primary") -> str | None:
    """None if the question is cancelled. The last answer is the usual one."""
    with ui.context.client.content, ui.dialog() as dialog, ui.card().classes("question"):
        ui.label(question).classes("empty-title")
        ui.label(detail).classes("muted")
        with box("buttons end"):
            button("Cancel", None, lambda: dialog.submit(None), "flat")
            for answer in answers:
                kind = f"unelevated color={colour}" if answer == answers[-1] else "outline"
                button(answer, None, functools.partial(dialog.submit, answer), kind)
    given: str | None = await dialog
    dialog.delete()
    return given


async def confirm(question: str, detail: str, verb: str) -> bool:
    return await choose(question, detail, [verb], "negative") is not None
