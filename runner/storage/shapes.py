"""What the stored files must hold. They are checked once, as they are read, so that no command trips over a key.

A shape is a type, a test, a list of one shape, or a mapping of shapes. In a mapping, `key?` may be absent, `key??` may
be null too, and `*` stands for every key. Other keys are left alone: a later version may add some.
"""

import datetime
import sys
from pathlib import Path
from types import FunctionType
from typing import Any

from runner.core.errors import InputError

_LARGEST = sys.float_info.max


class DamagedFileError(InputError):
    """A stored file is not what was written."""


def count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def number(value: Any) -> bool:
    return type(value) in (int, float) and -_LARGEST <= value <= _LARGEST


def _score(value: Any) -> bool:
    return isinstance(value, float | None) or number(value)


def _moment(value: Any) -> bool:
    try:
        return bool(datetime.datetime.fromisoformat(value))
    except (TypeError, ValueError):
        return False


def _status(value: Any) -> bool:
    return value in ("running", "paused", "stopped", "finished", "failed")


_EVALUATION = {"mean?": _score, "returns?": [_score], "capped??": count, "behaviours?": {"*": dict}}
_LAUNCH = {"command?": str, "versions?": {"*": str}, "hardware?": {"cpu?": str, "device?": str}}
RECORD = {
    "id": str,
    "status": _status,
    "created": _moment,
    "updated?": _moment,
    "steps": count,
    "weights_sha256": str | None,
    "error": str | None,
    "identity": {"settings": dict, "code": {"*": str}, "values": dict},
    "resumes": [{"exact": bool, **_LAUNCH}],
    "eval": dict | None,
    "eval??": _EVALUATION,
    "seconds?": {"total": number, "train": number},
    "git??": {"commit": str, "dirty": bool},
    "notes?": {"*": list},
    "progress?": number,
    "metrics_bytes?": count,
    "recent_return?": _score,
    **dict.fromkeys(("scored_with?", "parent?"), dict),
    **dict.fromkeys(("working_dir?", "host?", "owner?", "stage?", "stopped_by??"), str),
    **_LAUNCH,
}
FINISHED = {"eval": {"mean": _score}, "seconds": dict}

# These are the kinds that format 1 began with. A kind that is added to the registry is absent from older runs.
_ONE, _SEVERAL = {"name": str, "part?": str}, {"name": [str], "*": dict | list}
_LEARNER = {
    **dict.fromkeys(("agent", "updater", "encoder", "exploration"), _ONE),
    **dict.fromkeys(("reward", "aux"), _SEVERAL),
}
CONFIG = {
    "seed": int,
    **dict.fromkeys(("root", "study", "preset"), str),
    "run_dir": str | None,
    **dict.fromkeys(("steps?", "episodes?", "updates?"), int | None),
    **dict.fromkeys(("init_from?", "continue_from?"), str | None),
    "stop_at_return??": number,
    "selection_seeds??": [int],
    **_LEARNER,
    "behaviours": {"*": _LEARNER},
    **dict.fromkeys(("env", "trainer", "evaluator"), _ONE),
    **dict.fromkeys(("coach", "callbacks", "evaluators"), _SEVERAL),
}


def check_shape(value: Any, shape: Any, file: Path) -> None:
    if (keys := _misfit(value, shape)) is not None:
        what = f"{'.'.join(keys)} is missing or wrong" if keys else "it holds no mapping"
        raise DamagedFileError(f"{file} is damaged: {what}.")


def _is_a(value: Any, kind: Any) -> bool:
    """To Python, `true` is an integer."""
    return kind is bool if isinstance(value, bool) else isinstance(value, kind)


def _misfit(value: Any, shape: Any) -> list[str] | None:
    """The keys that lead to the first value which does not fit."""
    if not isinstance(shape, dict | list):
        return None if (shape(value) if isinstance(shape, FunctionType) else _is_a(value, shape)) else []
    if not isinstance(value, type(shape)):
        return []
    if isinstance(shape, list):
        value, shape = dict(enumerate(value)), {"*": shape[0]}
    for written, inner in shape.items():
        for key in value if written == "*" else [written.rstrip("?")]:
            if written.endswith("?") and (key not in value or (written.endswith("??") and value[key] is None)):
                continue
            if (keys := _misfit(value[key], inner) if key in value else []) is not None:
                return [str(key), *keys]
    return None
