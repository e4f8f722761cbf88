"""The commands that write a file from a saved policy, as Python calls."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.cli.entry_points import commands
from runner.runs.api import Source, saved_words
from runner.storage.policies import read_policy
from runner.system.failures import exit_as_failure
from runner.training.policy import one_behaviour


@exit_as_failure()
def play(
    source: Source,
    video: str | os.PathLike[str],
    *arguments: str,
    episodes: int | None = None,
    fps: float | None = None,
    max_steps: int | None = None,
    **settings: Any,
) -> Path:
    """Film a saved policy, as `runner play --video` does, and return the file. Settings are as for `evaluate`."""
    flags = {"video": os.fspath(video), "episodes": episodes, "fps": fps, "max-steps": max_steps}
    with saved_words(source, arguments, settings) as words:
        _run("play", [os.fspath(source), *words], flags)
    return Path(video).expanduser()


@exit_as_failure()
def export(source: Source, onnx: str | os.PathLike[str], behaviour: str | None = None) -> Path:
    """Write a saved policy as ONNX, as `runner export --onnx` does, and return the file."""
    behaviour = one_behaviour(read_policy(source := os.fspath(source)), behaviour, source)
    _run("export", [source], {"onnx": os.fspath(onnx), "behaviour": behaviour})
    return Path(onnx).expanduser()


def _run(command: str, words: list[str], flags: Mapping[str, object]) -> None:
    commands()[command].load()([*words, *(f"--{flag}={it}" for flag, it in flags.items() if it is not None)])
