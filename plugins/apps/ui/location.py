"""A page's state, kept in its address so that Back, a reload and a pasted link all keep it."""

from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import parse_qs, urlencode

from nicegui import events, ui

_ON_RETURN = '<script>addEventListener("popstate", () => emitEvent("returned", location.search.slice(1)))</script>'


class Location:
    query: dict[str, list[str]]
    _typing: bool

    def __init__(self, path: str, on_return: Callable[[], Any]) -> None:
        """`on_return` is called after Back or Forward has changed the state."""
        self.path, self.on_return = path, on_return
        self._read(ui.context.client.request.url.query)
        ui.add_head_html(_ON_RETURN)
        ui.on("returned", self._returned)

    def one(self, key: str, usual: str = "") -> str:
        return self.query.get(key, [usual])[-1]

    def number(self, key: str, usual: int) -> int:
        return int(text) if (text := self.one(key)).isdecimal() and len(text) < 9 else usual

    def every(self, key: str) -> list[str]:
        return self.query.get(key, [])

    def change(self, typing: bool = False, **values: str | Iterable[str]) -> bool:
        """An empty value removes its key. Changes in a row that are `typing` make one step of the history.

        Returns whether anything changed.
        """
        lists = {key: [it] * bool(it) if isinstance(it, str) else list(it) for key, it in values.items()}
        query = {key: it for key, it in (self.query | lists).items() if it}
        if query == self.query:
            return False
        address = f"{self.path}?{urlencode(query, doseq=True, safe='/')}".removesuffix("?")
        (ui.navigate.history.replace if typing and self._typing else ui.navigate.history.push)(address)
        self.query, self._typing = query, typing
        return True

    def _read(self, query: str) -> None:
        self.query, self._typing = {key: it for key, it in parse_qs(query).items() if key != "token"}, False

    def _returned(self, event: events.GenericEventArguments) -> Any:
        self._read(event.args)
        return self.on_return()
