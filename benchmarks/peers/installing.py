"""The Python of each peer, in an environment of its own under benchmarks/. Each is installed on first use."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

PEERS = Path(__file__).absolute().parent
BASELINES, REJAX = PEERS / "baselines.py", PEERS / "rejax_ppo.py"
RELEASED = "35bf811"


def pinned(name: str) -> Path:
    """With the packages of `NAME.txt`. The first goes in alone, so that no other picks a different torch."""
    file = PEERS / f"{name}.txt"

    def install(python: Path) -> None:
        _pip(python, file.read_text().split()[0])
        _pip(python, "-r", file)

    return _environment(name, install)


def released() -> Path:
    """With the released commit, from this repository's history, and the versions that the other peers have."""

    def install(python: Path) -> None:
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.check_output(["git", "archive", RELEASED], cwd=PEERS.parents[1])
            subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
            _pip(python, "-c", PEERS / "baselines.txt", f"{source}[atari,mujoco]")

    return _environment(RELEASED, install)


def _environment(name: str, install: Callable[[Path], None]) -> Path:
    python = PEERS.parent / f".venv-{name}/bin/python"
    if not (done := python.with_name("installed")).exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        install(python)
        done.touch()
    return python


def _pip(python: Path, *wanted: str | Path) -> None:
    subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
