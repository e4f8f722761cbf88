"""Where a run came from: the command, the versions, the commit and the machine."""

import os
import platform
import shlex
import socket
import subprocess
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from runner.credentials import conceal
from runner.toolkit.kernels import BUILD

_PACKAGES = ("rl-runner", "torch", "numpy", "gymnasium", "hydra-core")


def provenance(arguments: Sequence[str], device: str, threads: int, packages: Sequence[str] = ()) -> dict[str, Any]:
    return {
        "command": shlex.join(["runner", *conceal(arguments)]),
        "working_dir": os.getcwd(),
        "versions": {"python": platform.python_version(), **_versions([*_PACKAGES, *packages])},
        "git": _git(),
        "hardware": {
            "host": socket.gethostname(),
            "system": platform.platform(),
            "cpu": _cpu(),
            "cores": os.cpu_count(),
            "device": device,
            "kernels": BUILD,
            "threads": threads,
        },
    }


def other_arithmetic(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> list[str]:
    """What differs between two launches that can make their results differ."""

    def facts(launch: Mapping[str, Any]) -> dict[str, Any]:
        hardware = launch.get("hardware", {})
        own = {key: hardware[key] for key in ("cpu", "kernels", "threads") if key in hardware}
        return {**launch.get("versions", {}), **own, "device": hardware.get("device", "cpu").partition(":")[0]}

    before = facts(earlier)
    return [key for key, value in facts(later).items() if before.get(key, value) != value]


def _versions(packages: Sequence[str]) -> dict[str, str]:
    found = {}
    for package in packages:
        try:
            found[package] = metadata.version(package)
        except (metadata.PackageNotFoundError, ValueError):
            continue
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
