"""`inputs.json`: what a run has read, each with a fingerprint."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Self

import msgspec

from runner.storage.archive import write_json
from runner.storage.folder import RunFolder
from runner.storage.shapes import DamagedFileError, check_shape
from runner.system.digests import UNKNOWN, text_digest

FILE = "inputs.json"


@dataclass
class StoredInputs:
    #: By `KIND:NAME`. The kinds are file, code, list, library, object and variable.
    inputs: dict[str, str] = field(default_factory=dict)
    #: Those of them that only other parts than the env use.
    not_of_env: list[str] = field(default_factory=list)
    #: Files that the user's code has written. They are no inputs, even where it reads them.
    outputs: list[str] = field(default_factory=list)
    #: A file that still has its stamp is not hashed again.
    stamps: dict[str, str] = field(default_factory=dict)
    #: Inputs that changed between two launches of this run.
    mixed: list[str] = field(default_factory=list)
    #: For each evaluator that has an env of its own, the files of that env. They count only for the score.
    evaluation: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: RunFolder) -> Self | None:
        """None for a run from before inputs were recorded."""
        file = folder.dir / FILE
        try:
            stored = json.loads(file.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValueError, RecursionError) as error:
            raise DamagedFileError(f"{file} cannot be read: {error}") from None
        check_shape(stored, _REQUIRED, file)
        return msgspec.convert(stored, cls)

    def write(self, folder: RunFolder) -> None:
        write_json(folder.dir / FILE, asdict(self))


#: In the file, no field may be left to its default.
_REQUIRED = msgspec.defstruct("Required", StoredInputs.__annotations__.items())


def task_variants(folders: Sequence[RunFolder]) -> list[str]:
    """For runs of one env, a short name each for its version of the env's code, data and simulator. Empty if all agree.

    Seeds may read different files, so only an input that two runs share can tell them apart.
    """
    tasks = [_of_env(folder) for folder in folders]
    versions: defaultdict[str, set[str]] = defaultdict(set)
    for name, digest in (pair for task in tasks for pair in task.items()):
        versions[name].add(digest)
    disputed = sorted(name for name, digests in versions.items() if len(digests) > 1)
    of_group: defaultdict[object, dict[str, str]] = defaultdict(dict)
    for folder, task in zip(folders, tasks, strict=True):
        of_group[folder.dir.parent] |= task
    known = [of_group[folder.dir.parent] | task for folder, task in zip(folders, tasks, strict=True)]
    return [text_digest([it.get(name) for name in disputed])[:6] if disputed else "" for it in known]


def _of_env(folder: RunFolder) -> dict[str, str]:
    try:
        stored = StoredInputs.read(folder) or StoredInputs()
    except DamagedFileError:
        return {}
    others = set(stored.not_of_env)
    unsure = {name for name, digest in stored.inputs.items() if digest == UNKNOWN} | set(stored.mixed)
    task = {name: str(folder.dir) if name in unsure else it for name, it in stored.inputs.items() if name not in others}
    if (scored_on := stored.evaluation.get("evaluator")) is None:
        return task
    task = {name: it for name, it in task.items() if not name.startswith(("file:", "code:", "list:"))}
    return task | {name: str(folder.dir) if it == UNKNOWN else it for name, it in scored_on.items()}
