"""Fingerprints of files, folders and installed libraries. Only contents count, never times."""

import ast
import functools
import glob
import hashlib
import importlib.util
import itertools
import os
import stat
import sys
import sysconfig
import time
from collections.abc import Container
from importlib import metadata
from pathlib import Path
from typing import Any

ABSENT = "absent"
#: Stands for contents that are not known. It matches nothing, not even itself.
UNKNOWN = "unknown"

_PYTHON = Path(sysconfig.get_path("stdlib")).resolve()
#: A library of up to this many modules is hashed, since one from a git URL keeps its version as it changes.
_SMALL_LIBRARY = 500
#: File systems keep coarse times, so a file this young could change again and keep its stamp.
_YOUNG_NS = 2 * 10**9

#: By path, a stamp and the digest that the file has for as long as it keeps that stamp.
known: dict[str, tuple[str, str]] = {}


def is_installed(file: Path) -> bool:
    """Whether a file belongs to Python or to an installed library."""
    return "site-packages" in file.parts or "dist-packages" in file.parts or file.is_relative_to(_PYTHON)


def text_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()


def stamp(path: str) -> str:
    """Changes whenever a file does, and sometimes when it does not. It begins with the size."""
    try:
        it = os.stat(path)
    except (OSError, ValueError):
        return ABSENT
    return f"{it.st_size} {it.st_ino} {it.st_mtime_ns} {it.st_ctime_ns}" if stat.S_ISREG(it.st_mode) else ABSENT


def file_digest(path: str) -> str:
    """A file is read again only if its stamp has changed. Python files count by their meaning."""
    if (now := stamp(path)) == ABSENT:
        return ABSENT
    if path in known and known[path][0] == now:
        return known[path][1]
    settled = time.time_ns() - int(now.split()[-1]) > _YOUNG_NS
    try:
        digest = meaning_hash(Path(path)) if path.endswith(".py") else _bytes_digest(path)
    except (SyntaxError, ValueError):
        digest = _bytes_digest(path)
    except OSError:
        return ABSENT
    if settled:
        known[path] = (now, digest)
    return digest


def matches(pattern: str) -> list[str]:
    return sorted(it for it in glob.glob(pattern, recursive=True) if "__pycache__" not in it)


def listing_digest(pattern: str, outputs: Container[str]) -> str:
    """The names that a pattern finds, apart from hidden files and those that runs have written."""
    return text_digest([os.path.basename(it) for it in matches(pattern) if it not in outputs])


def library_digest(name: str) -> str:
    """The version behind an import name or a distribution's name, and the contents too if it is small."""
    place = library_place(name)
    # Installing anything changes the time of the folder that it goes into.
    return _library_digest(name, place, os.stat(place.parent).st_mtime_ns if place else 0, tuple(sys.path))


def library_place(name: str) -> Path | None:
    """The folder or the file of a top-level module, found without importing it."""
    try:
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
    except ValueError:
        return Path(file) if (file := getattr(sys.modules[name], "__file__", None)) else None
    places = [*(spec.submodule_search_locations or ()), spec.origin] if spec else []
    return next((Path(it) for it in places if it and os.path.exists(it)), None)


def distributions_of(name: str) -> list[metadata.Distribution]:
    """Reading what every distribution provides is slow, and most have the name of their module."""
    found = list(metadata.distributions(name=name))
    return found or [metadata.distribution(it) for it in (_providers().get(name, []) if library_place(name) else ())]


def meaning_hash(file: Path) -> str:
    """A hash of a file's syntax tree. Comments, docstrings and layout do not count."""
    return hashlib.sha256(repr(_outline(meaning(file))).encode()).hexdigest()


def meaning(file: Path) -> ast.Module:
    """A file's syntax tree without its docstrings."""
    tree = ast.parse(file.read_bytes(), str(file))
    for node in ast.walk(tree):
        has_body = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        if has_body and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return tree


def _outline(node: Any) -> Any:
    """Like `ast.dump`, without the empty fields that newer Pythons add."""
    if isinstance(node, ast.AST):
        fields = [(name, _outline(value)) for name, value in ast.iter_fields(node) if value is not None and value != []]
        return type(node).__name__, fields
    return [_outline(item) for item in node] if isinstance(node, list) else node


def _bytes_digest(path: str | Path) -> str:
    with open(path, "rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


_providers = functools.cache(metadata.packages_distributions)


@functools.cache
def _library_digest(name: str, place: Path | None, _installed_at: int, _searched: tuple[str, ...]) -> str:
    words = [it.version for it in distributions_of(name)[:1]]
    # Gymnasium is behind nearly every run, which should not wait for this.
    if place is not None and name != "gymnasium":
        files = [place] if place.is_file() else sorted(itertools.islice(place.rglob("*.py"), _SMALL_LIBRARY + 1))
        if len(files) <= _SMALL_LIBRARY:
            words.append(text_digest([_bytes_digest(it) for it in files])[:12])
    return " ".join(words) or ABSENT
