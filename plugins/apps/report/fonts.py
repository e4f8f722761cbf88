"""Fonts that between them have every letter of a report's names."""

import contextlib
import functools
import logging
import unicodedata
from typing import NamedTuple

from matplotlib import font_manager

import runner

#: It comes with matplotlib, and has Latin, Greek, Cyrillic, Hebrew and Arabic letters.
_USUAL = "DejaVu Sans"


class Fonts(NamedTuple):
    families: tuple[str, ...]
    #: The letters that no installed font has.
    lacking: str


@functools.lru_cache(8)
def fonts_for(text: str, wanted: str | None = None) -> Fonts:
    families = [*([_family(wanted)] if wanted else []), _USUAL]
    lacking = {it for it in text if unicodedata.category(it)[0] not in "CZ"}
    for family in families:
        lacking -= _letters(family)
    for family in _installed() if lacking else ():
        if found := lacking & _letters(family):
            families.append(family)
            if not (lacking := lacking - found):
                break
    return Fonts(tuple(families), "".join(sorted(lacking)))


def _family(wanted: str) -> str:
    known = {it.lower(): it for it in ("serif", "sans-serif", "monospace", *_installed())}
    if wanted.lower() not in known:
        hint = runner.suggest(wanted, known.values()) or " STIXGeneral, which is like Times, is always there."
        raise runner.InputError(f"No font {wanted} is installed.{hint}")
    return known[wanted.lower()]


@functools.cache
def _installed() -> list[str]:
    """Matplotlib's own list lacks the fonts that were installed since its first use."""
    manager = font_manager.fontManager
    # It would remark on each family that has no regular weight.
    logging.getLogger(font_manager.__name__).setLevel(logging.ERROR)
    for file in set(font_manager.findSystemFonts()) - {it.fname for it in manager.ttflist}:
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):
            manager.addfont(file)
    # This one has a box for every letter.
    names = {it.name for it in manager.ttflist if not it.name.startswith("Last Resort")}
    return sorted(names, key=lambda name: ("Sans" not in name, len(name), name))


def _letters(family: str) -> set[str]:
    file = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return set(map(chr, font_manager.get_font(file).get_charmap()))
