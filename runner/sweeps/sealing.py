"""Encrypting jobs, which may hold passwords. submitit hands them over in files that outlive a killed sweep."""

import base64
import os
import pickle
from typing import Any, Generic, TypeVar

from runner.core.errors import require

#: Slurm passes on `SLURM_*` even under `--export=NONE`.
_VARIABLE = "SLURM_RUNNER_CIPHER"

T = TypeVar("T")


def export_key() -> str:
    """The key, which every process that is started from now on inherits."""
    return os.environ.setdefault(_VARIABLE, base64.urlsafe_b64encode(os.urandom(32)).decode())


class Sealed(Generic[T]):
    """A value that only a process with this one's environment can open."""

    def __init__(self, value: T) -> None:
        self._data: bytes = _cipher(export_key()).encrypt(pickle.dumps(value))

    def open(self) -> T:
        value: T = pickle.loads(_cipher(os.environ[_VARIABLE]).decrypt(self._data))
        return value


def _cipher(key: str) -> Any:
    return require("cryptography.fernet", "slurm").Fernet(key)
