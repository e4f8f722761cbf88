"""Bring in a Stable-Baselines3 model as a run, or an RL Baselines3 Zoo entry as an experiment file."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import runner
from runner import InputError, provisional, tell


def main(words: Sequence[str]) -> None:
    parser = runner.Parser("import", __doc__)
    parser.add_argument("file", metavar="FILE", type=Path, help="MODEL.zip, or a Zoo file such as ppo.yml")
    parser.add_argument(
        "words", nargs="*", metavar="[ENV_ID] KEY=VALUE", help="a model's env and run_dir, or a Zoo entry's name"
    )
    parser.add_argument("--normaliser", metavar="FILE.npz", type=Path, help="the statistics of a model's VecNormalize")
    parser.add_argument("--out", metavar="FILE.yaml", type=Path, help="where to write a Zoo entry (default: print it)")
    parser.add_argument("--algorithm", metavar="NAME", help="what a Zoo file is for (default: the file's name)")
    parser.add_argument(
        "--without", metavar="NAMES", action="append", default=[], help="settings to leave out, between commas"
    )
    options = parser.read(words)
    path, without = options.file.expanduser(), [name for it in options.without for name in it.split(",")]
    if path.suffix.lower() in (".yml", ".yaml"):
        names = [it for it in options.words if "=" not in it]
        if options.normaliser or len(names) != 1:
            parser.error(f"A Zoo file takes one entry's name, and no --normaliser: runner import {path} CartPole-v1")
        _entry(path, names[0], options, without)
    elif options.out or options.algorithm:
        parser.error("--out and --algorithm are for a Zoo file. A model becomes a run, which run_dir=DIR names.")
    elif bare := next((it for it in options.words if "=" not in it), None):
        parser.error(f"Write --normaliser {bare}" if bare.endswith((".npz", ".pkl")) else f"Write env={bare}")
    else:
        _model(path, options, without)


def _model(path: Path, options: Any, without: Sequence[str]) -> None:
    from runner_plugins.integrations.sb3.model import import_model

    run = import_model(path, options.words, options.normaliser and options.normaliser.expanduser(), without)
    folder = os.path.relpath(run.dir)
    print(folder)
    again = ["runner", os.path.join(folder, "config.yaml"), f"init_from={folder}", f"run_dir={folder}-more"]
    tell(f"To train on with its settings and new optimisers: {shlex.join(again)} steps=N")


def _entry(path: Path, name: str, options: Any, without: Sequence[str]) -> None:
    from runner_plugins.integrations.sb3.zoo import import_entry

    overrides = [it for it in options.words if "=" in it]
    text, notes = import_entry(path, name, overrides, options.algorithm, without)
    if options.out is None:
        print(text, end="")
        return
    out = options.out.expanduser()
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"--out {out} must end in .yaml, as experiment files do.")
    try:
        if out.exists() and out.read_bytes() != text.encode():
            raise InputError(f"{out} exists, and holds something else. Remove it, or choose another --out")
        out.parent.mkdir(parents=True, exist_ok=True)
        with provisional.replacing(out) as partial:
            partial.write_bytes(text.encode())
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}. Choose another --out") from None
    for note in notes:
        tell(note, "note")
    tell(f"To train it: runner {shlex.quote(str(out))}")
