"""What the stored files must hold. They are checked once, as they are read, so that no command trips over a key.

A field with a default may be absent. Other keys are allowed, as a later version may add some.
"""

import datetime
import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from runner.core.errors import InputError

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
#: A list of parts: their names under `name`, and the settings of each under its own.
_Parts = dict[str, dict | list[str]]


class DamagedFileError(InputError):
    """A stored file is not what was written."""


def check_shape(value: Any, shape: type, file: Path) -> None:
    try:
        msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        path = "".join(re.findall(r"at `\$(.*)`$", str(error))).replace("...", "*")
        keys = ".".join(re.findall(r"[^][.]+", path) + re.findall(r"required field `(.*?)`", str(error)))
        what = f"{keys} is missing or wrong" if keys else "it holds no mapping"
        raise DamagedFileError(f"{file} is damaged: {what}.") from None


class Versioned(Struct):
    format: int


class _Hardware(Struct):
    cpu: str = ""
    device: str = ""


class _Launch(Struct, kw_only=True):
    command: str = ""
    versions: dict[str, str] = {}
    hardware: _Hardware | UnsetType = UNSET


class _Resume(_Launch):
    exact: bool


class _Identity(Struct):
    settings: dict
    code: dict[str, str]
    values: dict


class _Evaluation(Struct, kw_only=True):
    mean: float | None = None
    returns: list[float | None] = []
    lengths: list[_Finite] = []
    success: float | None = None
    metrics: dict[str, float | None] = {}
    capped: Count | None = None
    behaviours: dict[str, dict] = {}


class _Seconds(Struct):
    total: _Finite
    train: _Finite


class _Git(Struct):
    commit: str
    dirty: bool


class Record(_Launch):
    """`run.json`."""

    id: str
    status: Literal["running", "paused", "stopped", "finished", "failed"]
    created: datetime.datetime
    steps: Count
    weights_sha256: str | None
    error: str | None
    identity: _Identity
    resumes: list[_Resume]
    eval: _Evaluation | None
    updated: datetime.datetime | UnsetType = UNSET
    seconds: _Seconds | UnsetType = UNSET
    git: _Git | None = None
    notes: dict[str, list] = {}
    progress: _Finite = 0
    metrics_bytes: Count = 0
    recent_return: float | None = None
    scored_with: dict = {}
    parent: dict = {}
    working_dir: str = ""
    host: str = ""
    owner: str = ""
    stage: str = ""
    stopped_by: str | None = None


class _Score(Struct):
    mean: float | None


class FinishedRecord(Struct):
    eval: _Score
    seconds: dict


class _Part(Struct):
    name: str
    part: str = ""


class _Learner(Struct, kw_only=True):
    agent: _Part
    updater: _Part
    encoder: _Part
    exploration: _Part
    reward: _Parts
    aux: _Parts
    #: The first format had none.
    replay: _Part | UnsetType = UNSET

    def __post_init__(self) -> None:
        for key in ("reward", "aux", "coach", "callbacks", "evaluators"):
            if hasattr(self, key) and not isinstance(getattr(self, key).get("name"), list):
                raise ValueError(f"missing required field `{key}.name`")


class StoredConfig(_Learner):
    """`config.yaml`, with the kinds that format 1 began with. A kind that is added later is absent from older runs."""

    seed: int
    root: str
    study: str
    preset: str
    run_dir: str | None
    behaviours: dict[str, _Learner]
    env: _Part
    trainer: _Part
    evaluator: _Part
    coach: _Parts
    callbacks: _Parts
    evaluators: _Parts
    steps: int | None = None
    episodes: int | None = None
    updates: int | None = None
    init_from: str | None = None
    continue_from: str | None = None
    stop_at_return: _Finite | None = None
    label: str | None = None
    selection_seeds: list[int] | None = None
