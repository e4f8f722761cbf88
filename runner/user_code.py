"""The user's own Python files: importing them by path, and telling when their meaning has changed."""

import ast
import functools
import hashlib
import importlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from runner.errors import InputError, suggest

#: Names a folder of copies, each under its original's whole path, that are read in place of the originals.
MIRROR = "RUNNER_CODE_MIRROR"

OWN_PACKAGES = ("runner", "runner_plugins")
#: Each file that was imported by path: what it and its local imports held then, and its module.
_loaded: dict[Path, tuple[dict[Path, bytes], ModuleType]] = {}


def mirrored(path: Path) -> Path:
    """Where the copy of an absolute path lies."""
    return Path(os.environ.get(MIRROR, path.anchor), *path.parts[1:])


def _locate(path: str | Path) -> Path:
    file = Path(os.path.expanduser(path)).resolve()
    return mirrored(file).resolve() if mirrored(file).is_file() else file


def import_file(path: str | Path) -> ModuleType:
    """Import a file, with its folder on `sys.path` as for a script. It runs again only if its code has changed."""
    file = _locate(path)
    if not file.is_file():
        nearby = [str(Path(path).with_name(other.name)) for other in file.parent.glob("*.py")]
        raise InputError(f"There is no file {path} (looked for {file}).{suggest(str(path), nearby)}")
    if file in _loaded:
        sources, module = _loaded[file]
        if all(it.is_file() and it.read_bytes() == source for it, source in sources.items()):
            return module
        _forget(sources)
    sources = {it: it.read_bytes() for it in with_local_imports([file]).values()}
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    # The file's own name is kept where it is free, so that its neighbours import this very module.
    taken = file.stem in sys.modules or ("." not in file.stem and importlib.util.find_spec(file.stem))
    origin = getattr(sys.modules.get(file.stem), "__file__", None) or getattr(taken, "origin", None)
    name = file.stem if not taken or (origin and Path(origin).resolve() == file) else f"{file.stem}_user_file"
    module = ModuleType(name)
    module.__file__ = str(file)
    sys.modules[name] = module
    exec(compile(sources[file], str(file), "exec"), module.__dict__)
    _loaded[file] = (sources, module)
    return module


def _forget(files: Iterable[Path]) -> None:
    """In a long-lived process, a run must not be given the identity of edited code while it runs the old."""
    names = {str(file) for file in files}
    for name, module in list(sys.modules.items()):
        origin = getattr(module, "__dict__", {}).get("__file__")
        if origin and name != "__main__" and os.path.realpath(origin) in names:
            del sys.modules[name]
            # Python takes a file of the same size, written within the same second, to be unchanged.
            Path(importlib.util.cache_from_source(origin)).unlink(missing_ok=True)


def import_object(target: str) -> Any:
    """The object named by `path/to/file.py:name` or `package.module:name`."""
    where, _, name = target.rpartition(":")
    if not where or (where.startswith(".") and not where.endswith(".py")):
        raise InputError(f"{target} names no object. Write it as file.py:Name or package.module:Name.")
    try:
        module = import_file(where) if where.endswith(".py") else importlib.import_module(where)
    except ModuleNotFoundError as error:
        if not f"{where}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"There is no module {where}. Install it, or name a file: {where}.py:{name}") from None
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InputError(f"{where} defines no {name}.{suggest(name, vars(module), where + ':')}") from None


def source_file(target: str) -> Path | None:
    """The file behind `file.py`, `file.py:name` or `module:name`, unless it belongs to Runner or to Python."""
    where = target.rpartition(":")[0] or target
    if where.endswith(".py"):
        return file if (file := _locate(where)).is_file() else None
    if not all(word.isidentifier() for word in where.split(".")) or where.split(".")[0] in OWN_PACKAGES:
        return None
    try:
        origin = getattr(sys.modules.get(where), "__file__", None) or importlib.util.find_spec(where).origin  # type: ignore[union-attr]
    except (ImportError, AttributeError, ValueError):
        return None
    return Path(origin).resolve() if origin and origin.endswith(".py") and Path(origin).is_file() else None


def is_installed(file: Path) -> bool:
    """Whether a file belongs to Python or to an installed library."""
    return "site-packages" in file.parts or file.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())


def with_local_imports(files: Iterable[Path]) -> dict[str, Path]:
    """These files and the modules of their own folder or package that they import, by path from that folder."""
    found: dict[Path, str] = {}
    queue = [(file, import_root(file)) for file in files]
    while queue:
        file, root = queue.pop()
        if file in found:
            continue
        name = file.relative_to(root).as_posix()
        while name in found.values():
            name = f"_/{name}"
        found[file] = name
        for module in _imported_modules(file, root):
            if module[:1] == ("runner",):
                continue
            # Beside an installed package lie other people's libraries, which are not the user's code.
            if not is_installed(root) or module[:1] == file.relative_to(root).parts[:1]:
                for depth in range(1, len(module) + 1):
                    path = root.joinpath(*module[:depth])
                    queue += [(it, root) for it in (path.with_suffix(".py"), path / "__init__.py") if it.is_file()]
    return {name: file for file, name in sorted(found.items(), key=lambda item: item[1])}


def meaning_hash(file: Path) -> str:
    """A hash of a file's syntax tree. Comments, docstrings and layout do not count."""
    tree = _parse(file)
    for node in ast.walk(tree):
        has_body = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        if has_body and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return hashlib.sha256(repr(_outline(tree)).encode()).hexdigest()


def _outline(node: Any) -> Any:
    """Like `ast.dump`, without the empty fields that newer Pythons add."""
    if isinstance(node, ast.AST):
        fields = [(name, _outline(value)) for name, value in ast.iter_fields(node) if value is not None and value != []]
        return type(node).__name__, fields
    return [_outline(item) for item in node] if isinstance(node, list) else node


def _parse(file: Path) -> ast.Module:
    return ast.parse(file.read_bytes(), str(file))


def import_root(file: Path) -> Path:
    root = file.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    return root


def _imported_modules(file: Path, root: Path) -> Iterable[tuple[str, ...]]:
    package = file.relative_to(root).parts[:-1]
    for node in ast.walk(_parse(file)):
        if isinstance(node, ast.Import):
            names = [tuple(alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            base += tuple(node.module.split(".")) if node.module else ()
            names = [(*base, alias.name) for alias in node.names]
        else:
            continue
        yield from names
        # A file run by path also sees its neighbours, even inside a package.
        yield from (package + name for name in names if package)
