"""Where a run came from: the command, the versions, the commit and the machine."""

import contextlib
import functools
import hashlib
import os
import platform
import shlex
import socket
import subprocess
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from runner.core.credentials import conceal
from runner.system.digests import library_place
from runner.system.file_access import OWN_PACKAGES
from runner.system.user_code import START_DIR
from runner.toolkit.kernels import BUILD

_PACKAGES = ("rl-runner", "torch", "numpy", "gymnasium", "hydra-core")


def provenance(arguments: Sequence[str], device: str, threads: int, packages: Sequence[str] = ()) -> dict[str, Any]:
    return {
        "command": shlex.join(["runner", *conceal(arguments)]),
        "working_dir": os.environ.get(START_DIR) or os.getcwd(),
        "versions": {"python": platform.python_version(), **_versions([*_PACKAGES, *packages])},
        "runner_sha256": _own_code(),
        "git": _git(),
        "hardware": {
            "host": socket.gethostname(),
            "system": platform.platform(),
            "cpu": _cpu(),
            "cores": os.cpu_count(),
            "device": device,
            "kernels": BUILD,
            "threads": threads,
            **({"deterministic_gpu": torch.cuda.get_device_name(device)} if _is_deterministic_gpu(device) else {}),
        },
    }


def other_arithmetic(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> list[str]:
    """What differs between two launches that can make their results differ."""

    def facts(launch: Mapping[str, Any]) -> dict[str, Any]:
        hardware = launch.get("hardware", {})
        own = {key: hardware[key] for key in ("cpu", "kernels", "threads", "deterministic_gpu") if key in hardware}
        return {**launch.get("versions", {}), **own, "device": hardware.get("device", "cpu").partition(":")[0]}

    before = facts(earlier)
    return [key for key, value in facts(later).items() if before.get(key, value) != value]


def inexact_reasons(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> list[str]:
    """Why a launch may compute other numbers than the one before it would have, on the same machine."""
    found = []
    if earlier.get("runner_sha256") != later["runner_sha256"]:
        found.append("Runner's own code has changed")
    for hardware in (it.get("hardware", {}) for it in (earlier, later)):
        if hardware.get("device", "cpu") != "cpu" and "deterministic_gpu" not in hardware:
            return [*found, "a GPU repeats its results only under torch.use_deterministic_algorithms(True)"]
    return found


def _is_deterministic_gpu(device: str) -> bool:
    strict = torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled()
    return device != "cpu" and strict and not torch.backends.cudnn.benchmark


@functools.cache
def _own_code() -> str:
    """A version says too little: a checkout keeps its number as it changes."""
    digest = hashlib.sha256()
    for package in filter(None, map(library_place, OWN_PACKAGES)):
        for folder, children, files in os.walk(package):
            children[:] = sorted(it for it in children if not it.startswith((".", "__")))
            for name in sorted(it for it in files if it.endswith((".py", ".so")) and not it.startswith(".")):
                digest.update(name.encode() + Path(folder, name).read_bytes())
    return digest.hexdigest()


def _versions(packages: Sequence[str]) -> dict[str, str]:
    found = {}
    for package in packages:
        with contextlib.suppress(metadata.PackageNotFoundError, ValueError):
            found[package] = metadata.version(package)
    return found


def _git() -> dict[str, Any] | None:
    """The commit of the working folder, if it is a repository."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        done = subprocess.run(command, capture_output=True, timeout=5, check=True, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = done.stdout.decode(errors="replace").splitlines()
    return {"commit": lines[0].split()[-1], "dirty": any(not line.startswith("#") for line in lines)}


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
