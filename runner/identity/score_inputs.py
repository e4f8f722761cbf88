"""The files of an evaluator's own env. They decide a score, and are no inputs of the training."""

from collections.abc import Collection, Sequence
from pathlib import Path

from runner.identity.current import CurrentInputs
from runner.identity.sources import Sources
from runner.parts.config import Selection
from runner.storage.folder import RunFolder
from runner.system import digests
from runner.system.digests import UNKNOWN
from runner.system.file_access import Access


class ScoreInputs:
    def __init__(self, env: Selection, current: CurrentInputs, folder: RunFolder, earlier: dict[str, Access]) -> None:
        """`earlier` is what this env read in other launches of this process, which its code may have cached."""
        self.current, self.folder, self._earlier = current, folder, earlier
        self._digests: dict[str, str] = {}
        self._listed: set[str] = set()
        sources = Sources([env])
        self.code = set(sources.code()[0])
        own, training = set(map(str, self.code)), set(map(str, current.sources.code()[0]))
        self._own_code, self._other_code = own - training, training - own
        #: Its code and the files that its settings name, which may be read where Python does not see it.
        self.named = [Access.of("code", file) for file in own] + [it for it, _ in sources.guesses() if not it.by]
        cached = [it for it in earlier.values() if digests.stamp(it.path) == it.stamp]
        for access in (*self.named, *sources.remembered(), *cached):
            self._read(access)

    def take(self, accesses: Sequence[Access]) -> list[Access]:
        """Note what an evaluation did. Returns what is not this env's alone, such as a write or the agent's reads."""
        others = []
        for access in accesses:
            if access.kind in ("read", "update", "list") and access.by not in self._other_code:
                self._read(access)
            elif access.kind not in ("code", "loaded") or access.path not in self._own_code:
                others.append(access)
        return others

    def digests(self, outputs: Collection[str]) -> dict[str, str]:
        """By their names in `inputs.json`. `outputs` are the files that the user's code has written."""
        files = {key: it for key, it in self._digests.items() if key.partition(":")[2] not in outputs}
        lists = {f"list:{name}": self.current.listing(name, list(outputs), self.folder) for name in self._listed}
        return dict(sorted((files | lists).items()))

    def contents(self, outputs: Collection[str]) -> dict[str, str]:
        """The digest of each file, by its path."""
        files = (pair for pair in self.digests(outputs).items() if not pair[0].startswith("list:"))
        return {self.current.path_of(key.partition(":")[2]): it for key, it in files}

    def _read(self, access: Access) -> None:
        name = self.current.name_of(access)
        if access.kind == "list":
            self._listed.add(name)
        elif access.kind in ("read", "update", "code") and not self._is_runners(Path(access.path)):
            key = f"{'code' if access.kind == 'code' else 'file'}:{name}"
            self._earlier[key] = access
            # After two versions of a file, the score may be that of either.
            if self._digests.setdefault(key, contents := access.contents()) != contents:
                self._digests[key] = UNKNOWN

    def _is_runners(self, path: Path) -> bool:
        return path.is_relative_to(self.folder.dir) or path.is_relative_to(RunFolder(self.current.config.root).dir)
