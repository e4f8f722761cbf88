"""The user's own Python files: importing them by path, and telling when their meaning has changed."""

import ast
import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from runner.core.errors import InputError, suggest
from runner.system import file_access, live_objects
from runner.system.digests import file_digest, is_installed, library_place
from runner.system.file_access import OWN_PACKAGES
from runner.system.source_code import imported_by, read_code

#: Names a folder of copies, each under its original's whole path, that are read in place of the originals.
UNPACKED_CODE = "RUNNER_UNPACKED_CODE"

#: Names the folder that the command was given in, while `hydra.job.chdir` has made another the working folder.
START_DIR = "RUNNER_START_DIR"

#: Each file that was imported by path: what it and its local imports held then, and its module.
_loaded: dict[Path, tuple[dict[Path, bytes], ModuleType]] = {}
#: By the user's files that a launch ran, what it read, with the digests. Their modules may have kept the contents.
_read: dict[frozenset[Path], dict[str, str]] = {}
#: The folders that this module has put on `sys.path`.
_added: set[str] = set()


def unpacked_path(path: Path) -> Path:
    """Where the copy of an absolute path lies."""
    return Path(os.environ.get(UNPACKED_CODE, path.anchor), *path.parts[1:])


def original(path: Path) -> Path:
    """The path that a copy stands for. Any other is its own."""
    folder = os.path.realpath(os.environ.get(UNPACKED_CODE, path.anchor))
    return Path(path.anchor, path.relative_to(folder)) if path.is_relative_to(folder) else path


def shown_path(path: str | Path) -> str:
    """A path for a message. It leads from the folder that the command was given in."""
    return os.path.relpath(path, os.environ.get(START_DIR))


def _locate(path: str | Path) -> Path:
    file = Path(os.environ.get(START_DIR, ""), os.path.expanduser(path)).resolve()
    return unpacked_path(file).resolve() if unpacked_path(file).is_file() else file


def import_file(path: str | Path) -> ModuleType:
    """Import a file, with its folder and its package on `sys.path`. It runs again only if its code has changed."""
    file = _locate(path)
    if not file.is_file():
        nearby = [str(Path(path).with_name(other.name)) for other in file.parent.glob("*.py")]
        raise InputError(f"There is no file {path} (looked for {file}).{suggest(str(path), nearby)}")
    if file in _loaded:
        sources, module = _loaded[file]
        # An edit must not reach a launch that is under way, not even its last evaluation.
        if file_access.in_launch() or _unchanged(sources):
            return module
        _forget(sources)
    sources = {it: it.read_bytes() for it in with_local_imports([file]).values()}
    file_access.begin()
    root = _package_root(file)
    _search_in([file.parent, root])
    # The file's own name is kept where it is free, so that its neighbours import this very module.
    taken = file.stem in sys.modules or ("." not in file.stem and importlib.util.find_spec(file.stem))
    origin = getattr(sys.modules.get(file.stem), "__file__", None) or getattr(taken, "origin", None)
    name = file.stem if not taken or (origin and Path(origin).resolve() == file) else f"{file.stem}_user_file"
    module = ModuleType(name)
    module.__file__ = str(file)
    if root != file.parent:
        # As under `python -m`, relative imports start from the package whatever the module is called.
        module.__package__ = _package_name(file.parent.relative_to(root).parts, root)
        module.__spec__ = importlib.util.spec_from_file_location(f"{module.__package__}.{file.stem}", file)
    sys.modules[name] = module
    exec(compile(sources[file], str(file), "exec"), module.__dict__)
    _loaded[file] = (sources, module)
    return module


def _unchanged(sources: Mapping[Path, bytes]) -> bool:
    return all(it.is_file() and it.read_bytes() == source for it, source in sources.items())


def _package_root(file: Path) -> Path:
    """The folder above the file's package. Without `__init__.py`, the file's imports say how far up that is."""
    roots = [import_root(file)]
    for name in read_code(file).imports:
        top, *rest = name.split(".")
        if not top:
            roots += file.parents[len(name) - len(name.lstrip(".")) :][:1]
        for folder in file.parents if top and rest else ():
            if folder.name == top and ((folder / rest[0]).is_dir() or (folder / f"{rest[0]}.py").is_file()):
                roots.append(folder.parent)
                break
    return min(roots, key=lambda it: len(it.parts))


def _package_name(folders: tuple[str, ...], root: Path) -> str:
    """Another package may have the name, and must not answer this one's relative imports."""
    top, folder = folders[0], root / folders[0]
    if (place := library_place(top)) is None or place.resolve() != folder:
        top = f"{top.replace('.', '_')}_user_package"
        if getattr(sys.modules.get(top), "__path__", None) != [str(folder)]:
            _forget_package(top)
            spec = importlib.machinery.ModuleSpec(top, None, is_package=True)
            spec.submodule_search_locations = [str(folder)]
            sys.modules[top] = importlib.util.module_from_spec(spec)
    return ".".join([top, *folders[1:]])


def _search_in(folders: Iterable[Path]) -> None:
    """After every library, and before the files of other projects, whose modules of the same name must give way."""
    own = list(dict.fromkeys(map(str, folders)))
    others = [it for it in sys.path if it in _added and it not in own]
    _added.update(it for it in own if it not in sys.path)
    sys.path[:] = [*(it for it in sys.path if it not in others), *(it for it in own if it not in sys.path), *others]
    importlib.invalidate_caches()
    for name, module in list(sys.modules.items()) if others else ():
        facts = getattr(module, "__dict__", {})
        place = None if "." in name else next(iter(facts.get("__path__") or ()), facts.get("__file__"))
        folder, last = os.path.split(place if isinstance(place, str) else "")
        if folder in others and any(Path(it, last).exists() for it in own):
            _forget_package(name)


def _forget_package(top: str) -> None:
    for name in [it for it in sys.modules if f"{it}.".startswith(f"{top}.")]:
        _loaded.pop(Path(getattr(sys.modules.pop(name), "__file__", None) or ""), None)


def _find_here(module: str) -> None:
    """A module that is not installed may lie in the working folder."""
    top, path = module.partition(".")[0], module.replace(".", "/")
    if top not in sys.modules and library_place(top) is None:
        for file in (_locate(it) for it in (f"{path}.py", f"{path}/__init__.py")):
            if file.is_file():
                _search_in([_package_root(file), file.parents[module.count(".") + (file.stem == "__init__")]])


def reload_on_change(code: Iterable[Path], digests: Mapping[str, str]) -> None:
    """Have `forget_changed` drop these modules once one of these files is no longer as it was read."""
    _read.setdefault(frozenset(code), {}).update(digests)


def forget_changed() -> None:
    """Drop the user's modules that hold old code or data, and those that import them, so that they run again."""
    if file_access.in_launch():
        return
    stale = {it for sources, _ in _loaded.values() if not _unchanged(sources) for it in sources}
    for code, digests in list(_read.items()):
        if any(file_digest(path) != digest for path, digest in digests.items()):
            stale |= code
            del _read[code]
    for file, accesses in list(file_access.remembered.items()):
        read = [it for (kind, path), it in accesses.items() if kind != "list" and ("write", path) not in accesses]
        if changed := [it for it in read if it.contents() != file_digest(it.path)]:
            stale |= {Path(it).resolve() for it in (file, *(it.path for it in changed if it.kind == "code"))}
    if stale:
        known = {
            *_loaded,
            *(Path(it).resolve() for it in file_access.remembered),
            *(it for code in _read for it in code),
        }
        stale |= {it for it in known if not stale.isdisjoint(imported_by({it: name_from_root(it)})[0])}
        _forget(stale - _held_by_main())


def _held_by_main() -> set[Path]:
    """What a notebook has imported is its own to reload, and `importlib.reload` needs it in `sys.modules`."""
    values = list(vars(sys.modules["__main__"]).values())
    names = {it.__name__ for it in values if isinstance(it, ModuleType)}
    names |= {it.__module__ for it in values if isinstance(it, type | FunctionType)}
    theirs = [it for it in names if str(it).partition(".")[0] not in (*OWN_PACKAGES, "__main__")]
    files = {Path(file).resolve() for it in theirs if (file := getattr(sys.modules.get(it), "__file__", None))}
    return set(imported_by({it: name_from_root(it) for it in files - _loaded.keys() if not is_installed(it)})[0])


def _forget(files: Iterable[Path]) -> None:
    """In a long-lived process, a run must not be given the identity of edited code while it runs the old."""
    names = {str(file) for file in files}
    for file in names:
        _loaded.pop(Path(file), None)
    for file in [it for it in file_access.remembered if os.path.realpath(it) in names]:
        del file_access.remembered[file]
    for name, module in list(sys.modules.items()):
        origin = getattr(module, "__dict__", {}).get("__file__")
        if origin and name != "__main__" and os.path.realpath(origin) in names:
            del sys.modules[name]
            # `from package import module` would still find it there.
            package, _, leaf = name.rpartition(".")
            getattr(sys.modules.get(package), "__dict__", {}).pop(leaf, None)
            # Python takes a file of the same size, written within the same second, to be unchanged.
            Path(importlib.util.cache_from_source(origin)).unlink(missing_ok=True)


def import_object(target: str) -> Any:
    """The object named by `path/to/file.py:name` or `package.module:name`."""
    where, _, name = target.rpartition(":")
    if not where or (where.startswith(".") and not where.endswith(".py")):
        raise InputError(f"{target} names no object. Write it as file.py:Name or package.module:Name.")
    if live_objects.is_live(target) and where not in sys.modules:
        raise live_objects.missing(target)
    own = where.partition(".")[0] in OWN_PACKAGES
    # A worker comes here first, before any of the user's code.
    if file_access.in_launch() or not own:
        file_access.begin()
    if not (own or where.endswith(".py")):
        _find_here(where)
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
    _find_here(where)
    # Finding a submodule runs its packages.
    if "." in where and where not in sys.modules:
        file_access.begin()
    try:
        origin = getattr(sys.modules.get(where), "__file__", None) or importlib.util.find_spec(where).origin  # type: ignore[union-attr]
    except (ImportError, AttributeError, ValueError):
        return None
    return Path(origin).resolve() if origin and origin.endswith(".py") and Path(origin).is_file() else None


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


def _parse(file: Path) -> ast.Module:
    return ast.parse(file.read_bytes(), str(file))


def import_root(file: Path) -> Path:
    root = file.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    return root


def name_from_root(file: Path) -> str:
    return file.relative_to(import_root(file)).as_posix()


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
