"""Recording the inputs of one launch as they are read."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from runner.identity.current import CurrentInputs
from runner.identity.score_inputs import ScoreInputs
from runner.identity.sources import Sources
from runner.identity.stored import StoredInputs
from runner.parts.config import Selection
from runner.parts.evaluation_env import evaluation_envs
from runner.storage.folder import RunFolder
from runner.system import digests, file_access, user_code
from runner.system.digests import UNKNOWN, file_digest
from runner.system.file_access import Access

#: Of outputs that nothing has read, only so many are kept. An env may write a file for every episode.
_MOST_OUTPUTS = 10_000

#: By code and env, the files that earlier launches in this process read. The code may have cached their contents.
_read_before: dict[str, dict[str, Access]] = {}


class Recorder:
    def __init__(self, current: CurrentInputs, folder: RunFolder, new_accesses: Callable[[], list[Access]]) -> None:
        self.current, self.folder, self._new_accesses = current, folder, new_accesses
        self.sources = current.sources
        self._env = Sources([it for it in self.sources.parts if it.key == "env"])
        self._stored = StoredInputs()
        self._seen: dict[str, Access] = {}
        self._outputs: set[str] = set()
        #: Files that are inputs only while they stay as they were: whoever changes them may be the user's code.
        self._opened_for_update: set[str] = set()
        #: Outputs that were read. One that then stays as it is, such as data made on first use, is an input.
        self._made: dict[str, Access] = {}
        self._code: list[Access] = []
        self._modules, self._guessed_from, self._unwritten = 0, -1, True
        self._has_folder = self._runs_programs = False
        # Before any part is built: that may write files, and change the objects that a notebook's class refers to.
        self._changed_at_start = current.changed(folder) if folder.exists and not current.config.fresh else []
        env = current.config.part("env").plain()
        self._earlier = _read_before.setdefault(repr((os.getcwd(), sorted(self.sources.named), env)), {})
        self._scores: dict[str, ScoreInputs] = {}
        for evaluator, own in evaluation_envs(current.config):
            earlier = _read_before.setdefault(repr((os.getcwd(), evaluator.where, own.part("env").plain())), {})
            self._scores[evaluator.where] = ScoreInputs(own.part("env"), current, folder, earlier)

    def begin(self, relatives: Sequence[StoredInputs]) -> None:
        """`relatives` are other runs of this config, which know what the code writes and what big files hold."""
        for stored in relatives:
            self._outputs |= set(stored.outputs)
            self.current.trust_stamps(stored)
        earlier = [it for it in self._earlier.values() if digests.stamp(it.path) == it.stamp]
        remembered = self.sources.remembered()
        held = file_access.as_imported(self.sources.code(remembered)[0]) if self.sources.is_users else []
        self._take([*held, *remembered, *earlier])
        self._look_at_code()

    def go_on(self) -> list[str]:
        """Keep what earlier launches read, which this one may not read again. Returns what is not known to be so."""
        if (earlier := StoredInputs.read(self.folder)) is None:
            return ["not recorded"]
        stored, changed = self._stored, self._changed_at_start
        stored.mixed, self._unwritten = sorted({*changed, *earlier.mixed}), True
        for key, digest in earlier.inputs.items():
            if key not in changed:
                stored.inputs.setdefault(key, digest)
        self._outputs |= set(earlier.outputs)
        return changed

    @contextlib.contextmanager
    def scoring(self, evaluator: Selection) -> Iterator[None]:
        """What an evaluator's own env reads in this block counts for the score alone."""
        if (score := self._scores.get(evaluator.where)) is None:
            yield
            return
        self._update()
        file_access.log_anew()
        try:
            yield
        finally:
            accesses = self._new_accesses()
            file_access.log_anew()
            others, self._unwritten = score.take(accesses), True
            # With stop_at_return, the score decides where training ends.
            self._take([*score.named, *accesses] if evaluator in self.sources.parts else others)

    def code(self) -> dict[Path, str]:
        """The user's files that are known to run, each with the path by which it is imported."""
        self._update()
        return {file: name for file, name in self.sources.code(self._code)[0].items() if file.suffix == ".py"}

    def write(self) -> None:
        self._update()
        if not self._unwritten:
            return
        stored, seen = self._stored, self._seen
        read = {key.partition(":")[2] for key in seen} & self._outputs
        kept = {name: it for name, it in self._made.items() if it.kind == "read"}
        stored.outputs = sorted(read.union(sorted(self._outputs)[:_MOST_OUTPUTS]) - kept.keys())
        for name in self._outputs:
            stored.inputs.pop(f"file:{name}", None)
        stored.inputs |= {f"file:{name}": it.contents() for name, it in kept.items()}
        self._settle_listings()
        stamps = {key: digests.known.get(it.path) for key, it in seen.items()}
        stored.stamps = {key: it[0] for key, it in stamps.items() if it and it[1] == stored.inputs.get(key)}
        stored.not_of_env = self._not_of_env()
        stored.evaluation = {where: it.digests(stored.outputs) for where, it in self._scores.items()}
        stored.inputs = dict(sorted(stored.inputs.items()))
        stored.write(self.folder)
        self._unwritten, self._has_folder = False, True

    def end(self) -> None:
        """Once the env is closed, which is when some write their logs."""
        self._update()
        read = {key: it for key, it in self._seen.items() if key.partition(":")[2] not in self._outputs}
        read = {key: it for key, it in read.items() if it.kind != "list"}
        self._earlier |= {key: it for key, it in read.items() if it.kind == "read"}
        contents = {it.path: it.contents() for it in (*read.values(), *self._made.values()) if it.kind != "write"}
        user_code.reload_on_change(self.code(), contents)
        for score in self._scores.values():
            user_code.reload_on_change(score.code, score.contents(self._outputs))
        for access in read.values():
            # A file that was too young for its stamp to be trusted may be old enough by now.
            if not access.digest and access.path not in digests.known:
                file_digest(access.path)
                self._unwritten = True
        if self._has_folder:
            # The run has ended as it ended, whether or not there is room for this.
            with contextlib.suppress(OSError):
                self.write()

    def _update(self) -> None:
        code = len(self._code)
        self._take(self._new_accesses())
        if len(self._code) != code or (self.sources.is_users and len(sys.modules) != self._modules):
            self._look_at_code()
        for name, access in self._made.items():
            if access.kind == "read" and digests.stamp(access.path) != access.stamp:
                self._made[name], self._unwritten = access._replace(kind="write"), True
        for key in list(self._opened_for_update):
            access = self._seen[key]
            if digests.stamp(access.path) != access.stamp and file_digest(access.path) != self._stored.inputs.get(key):
                self._opened_for_update.remove(key)
                self._outputs.add(key.partition(":")[2])
                self._unwritten = True

    def _look_at_code(self) -> None:
        self._modules, before = len(sys.modules), len(self._stored.inputs)
        self._stored.inputs = self.sources.stated(self._code) | self._stored.inputs
        self._unwritten |= len(self._stored.inputs) != before
        files = [Access.of("code", str(file)) for file in self.sources.code(self._code)[0]]
        new = [it for it in files if f"code:{self.current.name_of(it)}" not in self._seen]
        self._take(new)
        if len(self._code) != self._guessed_from:
            self._guessed_from = len(self._code)
            root = RunFolder(self.current.config.root).dir
            for access, outright in self.sources.guesses(self._code):
                if not outright and Path(access.path).is_relative_to(root):
                    continue
                if f"file:{self.current.name_of(access)}" not in self._seen:
                    self._take([access if outright else access._replace(kind="update")], guessed=True)

    def _take(self, accesses: Sequence[Access], guessed: bool = False) -> None:
        for access in accesses:
            if access.kind == "start":
                self._runs_programs = True
                continue
            name = self.current.name_of(access)
            key = f"{access.kind if access.kind in ('code', 'list') else 'file'}:{name}"
            if Path(access.path).is_relative_to(self.folder.dir) and access.kind not in ("code", "loaded"):
                continue
            self._unwritten = True
            if access.kind == "loaded":
                if f"code:{name}" in self._seen:
                    self._read(f"code:{name}", access)
            elif access.kind == "write":
                # The code may name one file both from the working folder and from its own.
                self._outputs |= {name, self.current.name_of(access._replace(relative=not access.relative))}
            elif access.kind == "list":
                self._seen.setdefault(key, access)
            elif name not in self._outputs or access.kind == "code":
                self._read(key, access)
            elif access.kind == "read" and access.stamp != digests.ABSENT and not guessed:
                self._made.setdefault(name, access)

    def _read(self, key: str, access: Access) -> None:
        inputs, first = self._stored.inputs, self._seen.setdefault(key, access)
        if access.kind == "code" and first is access:
            self._code.append(access)
        if access.kind == "update":
            self._opened_for_update.add(key)
        elif access.kind == "read" and first.kind == "update" and first.stamp == access.stamp != digests.ABSENT:
            self._opened_for_update.discard(key)
        # A run that has read two versions of a file is the result for neither.
        if inputs.setdefault(key, contents := access.contents()) != contents:
            inputs[key] = UNKNOWN
            # Unless it is how a simulator in another program answers.
            if self._runs_programs and key.startswith("file:"):
                self._outputs.add(name := key.removeprefix("file:"))
                self._made[name] = access._replace(kind="write")

    def _settle_listings(self) -> None:
        """A folder that the code only writes to is listed to find a free name."""
        inputs, path_of = self._stored.inputs, self.current.path_of
        read = {os.path.dirname(path_of(key.partition(":")[2])) for key in inputs if key.startswith("file:")}
        written = {os.path.dirname(path_of(name)) for name in self._outputs}
        for key, access in self._seen.items():
            if access.kind == "list":
                folder = os.path.dirname(access.path)
                if folder in written - read:
                    inputs.pop(key, None)
                elif key not in inputs or folder in written:
                    inputs[key] = self.current.listing(key.partition(":")[2], self._stored.outputs, self.folder)

    def _not_of_env(self) -> list[str]:
        of_env = self._env.code(self._env.remembered())[0]
        others = {str(file) for file in self.sources.code(self.sources.remembered())[0] if file not in of_env}
        ran = [it for it in self._code if not others & {it.path, it.by}]
        stated = self.sources.stated(self._code).keys() - self._env.stated(ran).keys()
        return sorted(stated | {key for key, it in self._seen.items() if others & {it.path, it.by}})


@contextlib.contextmanager
def recording(current: CurrentInputs, folder: RunFolder, relatives: Sequence[StoredInputs]) -> Iterator[Recorder]:
    sources = current.sources
    with file_access.logging(sources.packages) if sources.is_users else contextlib.nullcontext(list) as new_accesses:
        recorder = Recorder(current, folder, new_accesses)
        recorder.begin(relatives)
        try:
            yield recorder
        finally:
            recorder.end()
