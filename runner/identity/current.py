"""The inputs of a config as they are now, set against what a run has recorded."""

import datetime
import functools
import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from runner.identity.sources import Sources, variable_digest
from runner.identity.stored import StoredInputs
from runner.parts.config import Config, Selection
from runner.storage.checkpoints import list_checkpoints
from runner.storage.folder import RunFolder
from runner.system import digests
from runner.system.digests import ABSENT, UNKNOWN, file_digest, library_digest, listing_digest
from runner.system.file_access import Access
from runner.system.source_code import read_code
from runner.system.user_code import original, unpacked_path

_CODE = "$CODE"
#: Seconds by which files that were copied together may differ in age.
_COPYING = 60


class CurrentInputs:
    def __init__(self, config: Config, parts: Sequence[Selection]) -> None:
        self.config, self.working_dir = config, os.getcwd()
        self._parts = sorted(parts, key=lambda it: it.key != "env")

    @functools.cached_property
    def sources(self) -> Sources:
        return Sources(self._parts)

    @functools.cached_property
    def _code_root(self) -> str:
        roots = (original(file).parents[name.count("/")] for file, name in self.sources.named.items())
        return str(next(roots, self.working_dir))

    @functools.cached_property
    def _variables(self) -> dict[str, str]:
        """Text from the environment is stored as its reference, in a path too."""
        names = re.findall(r"oc\.env:\s*(\w+)", str(self.config.plain()))
        values = {f"${{{name}}}": os.environ.get(name, "").rstrip("/") for name in sorted(names)}
        return {reference: value for reference, value in values.items() if len(value) > 3}

    def name_of(self, access: Access) -> str:
        """A path that leads to the file's counterpart if the project is moved or copied."""
        path = str(original(Path(access.path)))
        if access.relative:
            path = os.path.relpath(path, self.working_dir)
        elif any(path.startswith(f"{it}/") for it in (self._code_root, self.working_dir)) and not any(
            it in path for it in self._variables.values()
        ):
            path = f"{_CODE}/{os.path.relpath(path, self._code_root)}"
        for reference, value in self._variables.items():
            path = path.replace(value, reference)
        return path

    def path_of(self, name: str) -> str:
        for reference, value in self._variables.items():
            name = name.replace(reference, value)
        name = self._code_root + name.removeprefix(_CODE) if name.startswith(f"{_CODE}/") else name
        return os.path.normpath(os.path.join(self.working_dir, name))

    def shown(self, key: str) -> str:
        kind, _, name = key.partition(":")
        if kind in ("file", "code", "list"):
            path = os.path.relpath(self.path_of(name)) if name.startswith(_CODE) else name
            return f"the list of {path}" if kind == "list" else path
        return f"the definition of the {name}" if kind == "object" else f"the {kind} {name}"

    def listing(self, name: str, outputs: Sequence[str], folder: RunFolder) -> str:
        pattern, root = self.path_of(name), RunFolder(self.config.root).dir
        ours = {*map(self.path_of, outputs), *map(str, (root, *root.parents, folder.dir, *folder.dir.parents))}
        for place in (root, folder.dir) if "**" in pattern else ():
            ours |= set() if pattern.startswith(str(place)) else set(digests.matches(f"{glob.escape(str(place))}/**"))
        return listing_digest(pattern, ours)

    def changed(self, folder: RunFolder) -> list[str]:
        """The inputs that are not what they were for this run."""
        stored, record = StoredInputs.read(folder), folder.record
        finished = record["status"] == "finished"
        if not (finished or list_checkpoints(folder.checkpoints) or record.get("checkpointed") or folder.alive):
            return []
        if stored is None:
            # A stopped run goes on under other versions, as it always has, and is not called exact.
            return [it for it in self.evidently_changed(folder) if finished or it.startswith("file:")]
        self.trust_stamps(stored)
        inputs, written = stored.inputs, stored.outputs
        found = [key for key, it in inputs.items() if it == UNKNOWN or self._now(key, it, written, folder) != it]
        # An import may lead to another file than it did, although the old one is as it was.
        ran = {*stored.inputs.values(), *record["identity"]["code"].values()}
        others = [str(it) for it in self.sources.code()[0] if file_digest(str(it)) not in ran]
        found += [f"code:{self.name_of(Access('code', it))}" for it in others]
        return sorted(set(found))

    def score_is_stale(self, folder: RunFolder) -> bool:
        """Whether the files of an evaluator's own env are not those that the run was scored on."""
        stored = StoredInputs.read(folder) or StoredInputs()
        files = (pair for it in stored.evaluation.values() for pair in it.items())
        return any(it == UNKNOWN or self._now(key, it, stored.outputs, folder) != it for key, it in files)

    def evidently_changed(self, folder: RunFolder) -> list[str]:
        """For a run that recorded no inputs: files that are younger than it, and another version of Gymnasium."""
        record, written = folder.record, folder.metrics_file if folder.metrics_file.exists() else folder.dir
        ended = written.stat().st_mtime
        said = datetime.datetime.fromisoformat(record.get("updated", record["created"])).timestamp()
        ended += _COPYING if ended - said > _COPYING else 0
        hashed, seen = set(record["identity"]["code"].values()), self.sources.remembered()
        code = self.sources.code(seen)[0]
        accesses = [*seen, *(Access.of("code", str(file)) for file in code)]
        # A file that is only named may be a log.
        writes = any(read_code(file).writes_files for file in code)
        read = {os.path.abspath(name) for file in code for name in read_code(file).read_names}
        accesses += [it for it, _ in self.sources.guesses(seen) if not writes or it.path in read]
        young = [it for it in accesses if os.path.isfile(it.path) and os.path.getmtime(it.path) > ended]
        found = {
            f"file:{self.name_of(it)}"
            for it in young
            if it.kind not in ("write", "start") and it.contents() not in hashed
        }
        for key, digest in self.sources.stated(seen).items():
            kind, _, name = key.partition(":")
            version = record.get("versions", {}).get(name)
            if (kind == "library" and version not in (None, digest.split()[0])) or (
                kind == "object" and "__main__" in self.sources.objects[name].modules and not hashed
            ):
                found.add(key)
        return sorted(found)

    def trust_stamps(self, stored: StoredInputs) -> None:
        for key, stamp in stored.stamps.items():
            if key in stored.inputs and digests.stamp(path := self.path_of(key.partition(":")[2])) == stamp:
                digests.known[path] = (stamp, stored.inputs[key])

    def _now(self, key: str, before: str, outputs: Sequence[str], folder: RunFolder) -> str:
        kind, _, name = key.partition(":")
        if kind in ("file", "code"):
            # A sweep's job may run a copy of the code.
            copy = unpacked_path(Path(path := self.path_of(name)))
            return file_digest(str(copy) if copy.is_file() else path)
        if kind == "list":
            return self.listing(name, outputs, folder)
        if kind == "library":
            # A result can be looked up on a machine that lacks the simulator.
            return before if (now := library_digest(name)) == ABSENT else now
        if kind == "object":
            return self.sources.objects[name].digest if name in self.sources.objects else ABSENT
        return variable_digest(name)
