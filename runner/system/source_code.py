"""What can be told of the user's code by reading it: its imports, its variables, and the files that it names.

Names matter because a library that opens files from C, such as h5py or MuJoCo, raises no audit event.
"""

import ast
import contextlib
import functools
import glob
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.system.digests import file_digest, is_installed, library_place, meaning
from runner.system.file_access import OWN_PACKAGES

_MODELS = (".xml", ".mjcf", ".urdf", ".sdf", ".xacro", ".cfg")
#: In a folder that is only named, these count. Python's own reads are seen as they happen.
_READ_FROM_C = (
    *_MODELS,
    *(".h5", ".hdf5", ".hdf", ".nc", ".mat", ".parquet", ".arrow", ".feather", ".orc", ".mdb", ".duckdb", ".tfrecord"),
    *(".safetensors", ".onnx", ".stl", ".obj", ".usd", ".wad", ".png", ".jpg", ".jpeg", ".tif", ".tiff"),
)
#: These open even the formats that Python could, such as CSV, from C.
_READ_ANYTHING = frozenset(("pyarrow", "polars", "duckdb", "ctypes", "cffi", "subprocess"))
_WRITING = re.compile(r"'[wax][bt+]*'|\.(write|save|dump|to_csv)\w*\(|FileHandler|basicConfig")
_MARKER_BYTES = 16
_MOST_IN_FOLDER = 20_000


@dataclass(frozen=True)
class Reading:
    #: Each imported name, with the dots before it.
    imports: frozenset[str] = frozenset()
    #: Text constants. An f-string has `*` for each of its fields.
    texts: frozenset[str] = frozenset()
    #: Environment variables that it reads and does not set. A name that it puts together has a `*`.
    variables: frozenset[str] = frozenset()
    #: Whether it asks if files exist, which raises no audit event either.
    looks_for_files: bool = False
    writes_files: bool = False
    #: The texts that stand in a call which reads a file.
    read_names: frozenset[str] = frozenset()

    @property
    def reads_anything(self) -> bool:
        return any(it.partition(".")[0] in _READ_ANYTHING for it in self.imports)


def read_code(file: Path) -> Reading:
    return _read_code(file, file_digest(str(file)))


@functools.lru_cache(4096)
def _read_code(file: Path, _digest: str) -> Reading:
    try:
        tree = meaning(file)
    except (OSError, SyntaxError, ValueError):
        return Reading()
    tree.body = [it for it in tree.body if not (isinstance(it, ast.If) and "'__main__'" in ast.unparse(it.test))]
    imports, texts, read, written, looks = set[str](), set[str](), set[str](), set[str](), False
    calls = [it for it in ast.walk(tree) if isinstance(it, ast.Call) and it.args]
    outputs = {id(it.args[0]) for it in calls if _WRITING.search(ast.unparse(it)) and _is_opening(it)}
    inputs = [it.args[0] for it in calls if id(it.args[0]) not in outputs and _is_opening(it)]
    for node in (it for it in ast.walk(tree) if id(it) not in outputs):
        match node:
            case ast.Import(names):
                imports |= {it.name for it in names}
            case ast.ImportFrom(module, names, level):
                imports |= {"." * level + ".".join(filter(None, (module, it.name))) for it in names}
            case ast.Constant(str(text)):
                texts.add(text)
            case ast.JoinedStr(values):
                texts.add("".join(str(it.value) if isinstance(it, ast.Constant) else "*" for it in values))
            case ast.Attribute(attr="exists" | "isfile" | "is_file"):
                looks = True
            case ast.Subscript(owner, ast.Constant(str(name)), context) if ast.unparse(owner).endswith("environ"):
                (read if isinstance(context, ast.Load) else written).add(name)
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                called = ast.unparse(function)
                read |= {name} if called.endswith(("getenv", "environ.get")) else set()
                written |= {name} if called.endswith("environ.setdefault") else set()
                imports |= {name} if called.endswith(("import_module", "__import__")) else set()
    source = ast.unparse(tree)
    # A variable's name may reach the call through a constant or a loop.
    if re.search("environ|getenv", source):
        read |= {it + "*" * it.endswith("_") for it in texts if re.fullmatch(r"[A-Z][A-Z0-9_]+[A-Z0-9_*]*", it)}
    if "expandvars" in source:
        read |= {name for it in texts for name in re.findall(r"\$\{?(\w+)", it)}
    opened = frozenset(it.value for it in inputs if isinstance(it, ast.Constant) and isinstance(it.value, str))
    writes = bool(_WRITING.search(source))
    return Reading(frozenset(imports), frozenset(texts), frozenset(read - written), looks, writes, opened)


def _is_opening(call: ast.Call) -> bool:
    """Whether its first argument is a file."""
    return bool(re.search(r"(open|read_\w+|load\w*|genfromtxt|save\w*|to_csv|FileHandler)$", ast.unparse(call.func)))


def module_files(name: str) -> dict[Path, str]:
    """The files that importing a name would run, each with its path from `sys.path`. Nothing is imported."""
    top, *rest = name.split(".")
    place = None if top in (*OWN_PACKAGES, "__main__") else library_place(top)
    if place is None:
        return {}
    return _files_below(place.parent, [top, *rest]) if place.is_dir() else {place.resolve(): place.name}


def imported_by(files: dict[Path, str]) -> tuple[dict[Path, str], set[str]]:
    """These files and all of the user's that they import, wherever those lie, and the libraries that any imports."""
    found, libraries, queue = dict[Path, str](), set[str](), list(files.items())
    while queue:
        file, name = queue.pop(0)
        if file in found or is_installed(file):
            continue
        found[file] = name
        folders = list(zip(file.parents, Path(name).parents, strict=False))[:-1]
        queue += [(it, f"{at}/__init__.py") for folder, at in folders if (it := folder / "__init__.py").is_file()]
        for module in sorted(read_code(file).imports):
            words, level = module.lstrip(".").split("."), len(module) - len(module.lstrip("."))
            if level:
                package = Path(name).parts[:-level]
                below = _files_below(file.parents[min(level, len(file.parents)) - 1], words)
                queue += [(path, "/".join([*package, at])) for path, at in below.items()]
            elif words[0] not in (*OWN_PACKAGES, *sys.stdlib_module_names):
                place = library_place(words[0])
                libraries |= {words[0]} if place and is_installed(place.resolve()) else set()
                queue += module_files(module).items()
    return found, libraries


def _files_below(folder: Path, words: list[str]) -> dict[Path, str]:
    stems = list(itertools.accumulate(words, "{}/{}".format))
    names = [name for stem in stems for name in (f"{stem}/__init__.py", f"{stem}.py")]
    return {(folder / name).resolve(): name for name in names if os.path.isfile(folder / name)}


def named_files(texts: Iterable[str], folders: Iterable[str], anything: bool = False) -> dict[str, bool]:
    """The files that texts name from any of these folders, each with whether it is named outright.

    The others lie in a named folder or fit a pattern. A simulator's model names further files in its turn.
    """
    found: dict[str, bool] = {}
    queue = [(set(texts), list(folders))]
    while queue:
        names, bases = queue.pop()
        for text, base in itertools.product(sorted(names), bases):
            for path, outright in _named(text, base, anything):
                if path not in found and path.lower().endswith(_MODELS):
                    queue.append(_named_by_model(path))
                found[path] = outright or found.get(path, False)
    return found


def _named(text: str, base: str, anything: bool) -> Iterator[tuple[str, bool]]:
    if not text.strip("./*~ ") or len(text) > 1024 or not text.isprintable() or text.endswith(".log"):
        return
    path = os.path.join(base, os.path.expanduser(text))
    if os.path.isfile(path):
        # A marker or a lock holds nothing for a library to read, and comes and goes while a run stays the same.
        if os.path.getsize(path) > (0 if os.path.splitext(path)[1] else _MARKER_BYTES):
            yield os.path.normpath(path), True
        return
    if os.path.isdir(path):
        around = f"{os.getcwd()}/".startswith(f"{os.path.realpath(path)}/")
        inside = glob.iglob(os.path.join(glob.escape(path), "*" if around else "**"), recursive=True)
    elif os.path.splitext(text)[1][1:].isalnum():
        inside = glob.iglob(os.path.join(glob.escape(base), re.sub(r"\{[^}]*\}|%\d*[ds]", "*", text)))
    else:
        return
    for it in itertools.islice(inside, _MOST_IN_FOLDER):
        if (it.lower().endswith(_READ_FROM_C) or (anything and it.endswith((".csv", ".json")))) and os.path.isfile(it):
            yield os.path.normpath(it), False


def _named_by_model(path: str) -> tuple[set[str], list[str]]:
    text, folder = "", os.path.dirname(path)
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        text = file.read(1 << 22)
    assets = [os.path.join(folder, it) for it in re.findall(r"""\wdir\s*=\s*["']([^"']+)""", text)]
    return set(re.findall(r"""(?:file\w*|_path)\s*=\s*["']?([^"'\n]+)""", text)), [folder, *assets]
