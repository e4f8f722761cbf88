"""What users stored with each release: `python -m store` writes it, and the tests open it through `Stored`."""

import hashlib
import json
import os
import platform
import shutil
import socket
import sqlite3
import sys
import tarfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import torch

import runner
import runner.parts.registry

STORED = Path(__file__).parents[2] / "promises/stored"
#: These stand in stored files for the folder that the user worked in, and for their machine.
FOLDER, HOST = "/nowhere", "no-host"
#: The files that name those two.
PLACED = ("run.json", "search.json", "mlflow.sql")


@dataclass(frozen=True)
class Stored:
    """One command's working folders, in `folders.tar.xz`, and in `expected.json` what the release made of them."""

    dir: Path

    @classmethod
    def of_kind(cls, kind):
        found = [cls(file.parent) for file in sorted(STORED.glob("*/*/expected.json"))]
        return [it for it in found if it.expected["kind"] == kind]

    @cached_property
    def expected(self):
        return json.loads((self.dir / "expected.json").read_text())

    @cached_property
    def release(self):
        return json.loads((self.dir.parent / "release.json").read_text())

    @property
    def rounds_as_here(self):
        return self.release["arithmetic"] == arithmetic()

    @property
    def faulty(self):
        """Whether the release got this run wrong, so that later code need not repeat its results."""
        return self.expected["returns"] is None

    def files(self):
        with tarfile.open(self.dir / "folders.tar.xz") as archive:
            return {Path(it.name): archive.extractfile(it).read() for it in archive if it.isfile()}

    def unpack(self, moment):
        """Make the working folder what the user's was when the command had `stopped` or `finished`."""
        shutil.copytree(self.dir.parent / "files", ".", dirs_exist_ok=True)
        for name, contents in self.files().items():
            if name.is_relative_to(moment):
                name.relative_to(moment).parent.mkdir(parents=True, exist_ok=True)
                name.relative_to(moment).write_bytes(contents)
        for file in [it for name in PLACED for it in Path().rglob(name)]:
            file.write_text(file.read_text().replace(FOLDER, str(Path.cwd())).replace(HOST, socket.gethostname()))
        for dump in Path().rglob("mlflow.sql"):
            with closing(sqlite3.connect(dump.with_suffix(".db"))) as database:
                database.executescript(f"PRAGMA synchronous = OFF;\n{dump.read_text()}")
            dump.unlink()

    def __str__(self):
        return f"{self.dir.parent.name}-{self.dir.name}"


@cache
def arithmetic():
    """What decides how training rounds. A CPU's name does not say enough, so some results are hashed."""
    from runner.toolkit.kernels import BUILD

    numbers = torch.randn(4, 8, 8, 8, generator=torch.Generator().manual_seed(0))
    matrix = numbers.reshape(64, 32)
    results = (matrix @ matrix.T, torch.conv2d(numbers, numbers[..., :3, :3]), matrix.tanh(), matrix.softmax(1))
    return {
        "kernels": BUILD,
        "cpu": [platform.machine(), torch.backends.cpu.get_cpu_capability()],
        "versions": {name: version(name) for name in ("torch", "numpy", "gymnasium")},
        "results": hashlib.sha256(b"".join(it.numpy().tobytes() for it in results)).hexdigest(),
    }


@contextmanager
def as_the_user():
    """Give this process the working folder's `environment.json`, and the package that pip put into `installed/`."""
    # Runner reads the entry points once in a process.
    forget = runner.parts.registry._entry_points.cache_clear
    sys.path.append(folder := str(Path("installed").absolute()))
    forget()
    try:
        with mock.patch.dict(os.environ, json.loads(Path("environment.json").read_text())):
            yield
    finally:
        sys.path.remove(folder)
        forget()


class FirstUpdate:
    """A callback that keeps the metrics of a launch's first update."""

    metrics = None

    @runner.hookimpl
    def after_update(self, update):
        if self.metrics is None:
            self.metrics = {key: float(value) for key, value in update.metrics.items()}


def reward_values(source):
    """What the fitted reward in `source` pays for each step of a scripted walk."""
    run = runner.train(
        *("preset=none", "callbacks=[]", "plugins=[my_parts.py]", "agent=stochastic", "updater=payslip", "steps=8"),
        *("env=gym", "env.id=my_envs.py:Corridor", "env.kwargs.scripted=true", "env.copies=1", "evaluator.episodes=1"),
        *("reward=[trex]", f"reward.trex.load={source}", "reward.trex.scale=false", "root=payslips"),
        callbacks=[update := FirstUpdate()],
    )
    shutil.rmtree(run.dir.parents[2])
    return [update.metrics[f"train/paid_{step}"] for step in range(8)]
