"""The policy file: each behaviour's agent with its spaces and the config that builds it. One portable file."""

import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from runner.core.credentials import conceal
from runner.core.errors import InputError
from runner.parts.config import Config
from runner.storage.archive import read_archive
from runner.storage.folder import RunFolder
from runner.storage.shapes import Count, StoredConfig, check_shape


class _Behaviour(msgspec.Struct):
    config: StoredConfig
    spaces: dict
    weights: dict[str, np.ndarray]


class _Policy(msgspec.Struct):
    config: StoredConfig
    steps: Count
    weights_sha256: str
    early_seeds: bool
    behaviours: dict[str, _Behaviour]


def stored_config(config: Config) -> dict[str, Any]:
    """The config as files hold it: without credentials, or the keys that concern one launch only."""
    plain = {key: value for key, value in config.plain().items() if key != "launcher"}
    return conceal(plain | {"fresh": False, "stop_after": None})


def policy_file(source: str | os.PathLike[str], root: str = "runs") -> Path:
    """The file meant by a policy file, a checkpoint, a run folder, or a unique part of a run's name."""
    path = Path(os.path.expanduser(source))
    if path.is_file() or path.suffix == ".safetensors":
        return path
    run = RunFolder.find(str(source), root)
    if not run.policy_file.exists():
        raise InputError(f"{run.dir} has saved no policy yet. Let it reach a checkpoint, or stop it.")
    return run.policy_file


def read_policy(source: str | os.PathLike[str], root: str = "runs") -> dict[str, Any]:
    path = policy_file(source, root)
    tree = read_archive(path, "policy", "checkpoint")
    policy: Any = tree.get("policy", tree) if isinstance(tree, dict) else None
    check_shape(policy, _Policy, path)
    return policy
