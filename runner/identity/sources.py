"""The code behind some parts, and the inputs that can be told without running them."""

import fnmatch
import functools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.core.credentials import is_secret_variable, is_unmistakable, map_text, reference_to, withhold_from_messages
from runner.core.references import refer
from runner.core.settings import to_plain
from runner.identity.objects import Fingerprint
from runner.parts.config import Selection
from runner.system import file_access, live_objects
from runner.system.digests import ABSENT, distributions_of, is_installed, library_digest, library_place
from runner.system.file_access import OWN_PACKAGES, Access
from runner.system.source_code import imported_by, module_files, named_files, read_code
from runner.system.user_code import name_from_root, source_file

#: Other versions of these round differently, which makes a resume inexact. They ask no other question.
_ARITHMETIC = ("torch", "numpy")
#: What these require, such as typing-extensions, simulates nothing.
_FRAMEWORKS = ("gymnasium", "pettingzoo")
#: Variables that say where a process runs.
_OF_THE_HOST = re.compile(
    r"HOME|USER|LOGNAME|PATH|PWD|TMP(DIR)?|TEMP|HOSTNAME|DISPLAY|TERM|(LOCAL_)?RANK|MUJOCO_GL|\w+_NUM_THREADS"
    r"|(SLURM|PBS|CUDA|SDL|RAY|XDG|SSH|RUNNER|PYTEST|MLFLOW|WANDB)_\w+"
)


class Sources:
    def __init__(self, parts: Sequence[Selection]) -> None:
        self.parts = parts
        targets = [it for part in parts for it in (*part.code[1:], part.code[0])]
        files = [file for target in targets if (file := source_file(target))]
        #: The user's files that the config names, each with its path from the folder that imports start in.
        self.named = {file: name_from_root(file) for file in files if not is_installed(file)}
        #: Installed packages that it names.
        self.packages = {name_from_root(it).partition("/")[0].removesuffix(".py") for it in files if is_installed(it)}
        self.objects: dict[str, Fingerprint | live_objects.LiveObject] = {}
        for part in parts:
            live = [it for it in part.declared("depends_on") if not isinstance(it, str)]
            names = [it.partition(":")[2] for it in part.declared("user_code") if it.startswith("__main__:")]
            live += [vars(sys.modules["__main__"]).get(it.partition(".")[0]) for it in names if it]
            self.objects |= {part.where: Fingerprint(tuple(live))} if live else {}
        given = live_objects.held_in([(part.part, part.values) for part in parts])
        self.objects |= given
        #: Whether any of the code is not Runner's own or a simulator's.
        self.is_users = bool(files or given) or any(part.declared("user_code") for part in parts)

    def code(self, also: Sequence[Access] = ()) -> tuple[dict[Path, str], set[str]]:
        """The user's files that are imported, with those that `also` ran, and the libraries that they import."""
        files = self.named | {Path(it.path): name_from_root(Path(it.path)) for it in also if it.kind == "code"}
        modules = sorted({name for it in self.objects.values() for name in it.modules if self.is_users})
        tops = {name.partition(".")[0] for name in modules} - {*OWN_PACKAGES, *sys.stdlib_module_names, "__main__"}
        for name in modules:
            files |= module_files(name) if name.partition(".")[0] in tops else {}
        found, libraries = imported_by(files)
        return found, libraries | {it for it in tops if (place := library_place(it)) and is_installed(place.resolve())}

    def remembered(self) -> list[Access]:
        """What this process has seen the code read as it was imported, and import as it ran."""
        found: dict[tuple[file_access.Kind, str], Access] = {}
        while True:
            files, before = self.code(list(found.values()))[0], len(found)
            for file in list(file_access.remembered):
                found |= file_access.remembered[file] if Path(os.path.realpath(file)) in files else {}
            if len(found) == before:
                return list(found.values())

    def stated(self, seen: Sequence[Access] = ()) -> dict[str, str]:
        """The libraries, live objects and environment variables, by their names in `inputs.json`."""
        files, libraries = self.code(seen)
        libraries |= self.packages
        libraries |= {it for name in libraries - {*_ARITHMETIC, *_FRAMEWORKS} for it in _requirements(name)}
        libraries |= {it for part in self.parts for it in part.declared("depends_on") if isinstance(it, str)}
        versions = {name: library_digest(name) for name in libraries - {*_ARITHMETIC, *OWN_PACKAGES, "rl-runner"}}
        variables = {name for file in files if not _is_script(file) for name in read_code(file).variables}
        for name in (it for pattern in variables for it in fnmatch.filter(os.environ, pattern)):
            if _says_what_to_do(name) and is_unmistakable(os.environ[name]):
                withhold_from_messages(name)
        return {
            **{f"library:{name}": version for name, version in versions.items() if version != ABSENT},
            **{f"object:{where}": it.digest for where, it in self.objects.items()},
            **{f"variable:{name}": variable_digest(name) for name in variables if _says_what_to_do(name)},
        }

    def guesses(self, seen: Sequence[Access] = ()) -> Iterator[tuple[Access, bool]]:
        """The files that the settings and the code name, each with whether it is named outright."""
        readings = {file: read_code(file) for file in self.code(seen)[0] if not _is_script(file)}
        anything = any(it.reads_anything for it in readings.values())
        given = {text for it in self.objects.values() for text in it.texts if self.is_users}
        for part in self.parts:
            # Runner's own parts declare their files. Only an env's settings go on to other people's code.
            if part.key == "env" or part.entry.package != "rl-runner":
                map_text(to_plain(part.settings), functools.partial(_collect, given))
        beside = list(dict.fromkeys(str(file.parent) for file in self.named))
        for path, outright in named_files(given, ["", *beside], anything).items():
            yield Access.of("read", path), outright
        for file, reading in readings.items():
            folders = ["", str(file.parent), str(file.parent.parent)]
            for path, outright in named_files(reading.texts, folders, anything).items():
                yield Access.of("read", path, str(file)), outright
            names = [it for it in reading.texts if reading.looks_for_files and re.fullmatch(r"[\w/-]+\.\w{1,12}", it)]
            for path in (os.path.join(folder, name) for name in names for folder in folders[:2]):
                if not os.path.exists(path):
                    yield Access.of("read", path, str(file)), False


def variable_digest(name: str) -> str:
    """A name with a `*` stands for all that fit it."""
    if "*" in name:
        return " ".join(map(variable_digest, filter(_says_what_to_do, sorted(fnmatch.filter(os.environ, name)))))
    return str(refer(reference_to(name), os.environ[name])) if name in os.environ else ABSENT


def _says_what_to_do(variable: str) -> bool:
    return not (_OF_THE_HOST.fullmatch(variable) or is_secret_variable(variable))


def _is_script(file: Path) -> bool:
    """The script that calls Runner names its own outputs too. What its env refers to is known from the live objects."""
    return os.path.realpath(getattr(sys.modules["__main__"], "__file__", None) or "") == str(file)


def _collect(texts: set[str], text: str) -> str:
    texts.add(text)
    return text


@functools.cache
def _requirements(package: str) -> list[str]:
    """An installed env's simulator is among these."""
    lines = [line for it in distributions_of(package) for line in it.requires or () if "extra" not in line]
    return [re.split(r"[^\w.-]", line)[0].lower().replace("_", "-") for line in lines]
