"""The user's code, packed so that a job runs what was checked: on another host, and after the files are edited."""

import atexit
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from runner.parts.config import Config
from runner.parts.evaluation_env import evaluation_envs
from runner.system import live_objects
from runner.system.digests import is_installed
from runner.system.source_code import imported_by
from runner.system.user_code import (
    UNPACKED_CODE,
    import_root,
    name_from_root,
    source_file,
    unpacked_path,
    with_local_imports,
)


@dataclass(frozen=True)
class PackedCode:
    working_dir: Path
    files: dict[Path, bytes]
    import_roots: tuple[Path, ...]
    #: The classes and functions that no file holds.
    objects: bytes = b""

    @classmethod
    def of(cls, config: Config) -> Self:
        """The plugin files, the files behind every part, and the local modules that those import."""
        plain = config.plain()
        selections = [it for stage in config.every_stage for it in stage.selections()]
        selections += [own.part("env") for stage in config.every_stage for _, own in evaluation_envs(stage)]
        targets = [*config.plugins, *(it for selection in selections for it in selection.code)]
        targets += [it for live in live_objects.held_in(plain).values() for it in sorted(live.modules - {"__main__"})]
        named = [file for target in targets if (file := source_file(target)) and not is_installed(file)]
        elsewhere = imported_by({file: name_from_root(file) for file in named})[0]
        files = {file: file.read_bytes() for file in (*with_local_imports(named).values(), *elsewhere)}
        return cls(Path.cwd(), files, tuple(dict.fromkeys(map(import_root, named))), live_objects.pack(plain))

    def unpack(self) -> None:
        """Make this process and its workers see the code."""
        self._unpack_files()
        live_objects.unpack(self.objects)

    def _unpack_files(self) -> None:
        """The originals serve if they are here and unchanged."""
        if self.working_dir.is_dir() and all(_holds(file, data) for file, data in self.files.items()):
            sys.path += [str(root) for root in self.import_roots if str(root) not in sys.path]
            os.chdir(self.working_dir)
            return
        os.environ[UNPACKED_CODE] = tempfile.mkdtemp(prefix="runner-code-")
        atexit.register(shutil.rmtree, os.environ[UNPACKED_CODE], ignore_errors=True)
        for file, data in self.files.items():
            unpacked_path(file).parent.mkdir(parents=True, exist_ok=True)
            unpacked_path(file).write_bytes(data)
        sys.path[:0] = [str(unpacked_path(root)) for root in self.import_roots]
        unpacked_path(self.working_dir).mkdir(parents=True, exist_ok=True)
        os.chdir(self.working_dir if self.working_dir.is_dir() else unpacked_path(self.working_dir))


def _holds(file: Path, data: bytes) -> bool:
    try:
        return file.read_bytes() == data
    except OSError:
        return False
