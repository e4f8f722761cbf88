"""Freeze the programs and names of a release's manual in a folder beside this file, which is then never edited.

In a checkout of the release, with it installed: PYTHONPATH=tests/helpers python PATH/TO/freeze.py
"""

import contextlib
import hashlib
import io
import json
import re
import shlex
import shutil
import tempfile
import tomllib
from pathlib import Path

import manual
import surface
import yaml
from support import TINY, train, write

from runner.cli.main import run_command

HERE = Path(__file__).parent
DIGEST = "sha256.txt"
_SUFFIXES = {"python": "py", "yaml": "yaml", "json": "json"}
_REPLAY = ("preset=none", "steps=32", "updater.warmup=8", "agent.hidden=[8]", "evaluator.episodes=1", "log_every=16")


def project():
    return tomllib.loads((manual.CHECKOUT / "pyproject.toml").read_text())["project"]


def outputs():
    """The names that a script reads from runs and commands. It trains in the working folder."""
    runs = [train(*TINY, "evaluator.every=64", "run_dir=runs/ppo"), train("agent=dqn", *_REPLAY)]
    runs.append(train("agent=sac", "env=pendulum", *_REPLAY))
    record = runs[0].record
    return {
        "the run folder": sorted(it.name for it in runs[0].dir.iterdir()),
        "run.json": [*record, *(f"{key}.{it}" for key in ("eval", "seconds") for it in record[key])],
        "metrics.jsonl": sorted({key for run in runs for row, _ in run.metrics() for key in row}),
        "runner status --json": list(_printed("status", "--json")[0]),
        "runner eval --json": list(_printed("eval", "runs/ppo", "--json")),
    }


def names():
    """As `surface.breaks` compares them."""
    extras = {"pip install": [it for it in project()["optional-dependencies"] if it != "dev"]}
    return surface.present() | {"extras": extras, "outputs": outputs()}


def digest(folder):
    files = sorted(it for it in folder.rglob("*") if it.is_file() and it.name != DIGEST and it.suffix != ".pyc")
    contents = [(it.relative_to(folder).as_posix(), it.read_text()) for it in files]
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()


def freeze():
    folder = HERE / project()["version"]
    folder.mkdir()
    commands = {it: shlex.join(["runner", *manual.words_of(it)]) for it in manual.written_commands()}
    _dump(folder / "commands.yaml", "As written, and with its placeholders filled in.", commands, False)
    for page in manual.PAGES:
        for language, suffix in _SUFFIXES.items():
            for number, block in enumerate(manual.blocks(page, language), 1):
                write(folder / f"blocks/{page.parent.name}-{page.stem}-{number}.{suffix}", block)

    (folder / "reader").mkdir()
    with contextlib.chdir(folder / "reader"):
        manual.write_files()
        assert run_command(["new-plugin", "demo"]) == 0
        manual.apply_edits(manual.CHECKOUT / "docs/your-algorithm.md", Path("demo/runner_demo.py"))
        for example in manual.CHECKOUT.glob("examples/*/"):
            shutil.copytree(example, example.name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info", "build"))

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        found = names()
    shown = {word for page in manual.PAGES for span in manual.spans(page) for word in re.findall(r"\w+", span)}
    for where, keys in found["outputs"].items():
        keys[:] = (it for it in keys if set(re.findall(r"\w+", it)) <= shown)
        assert keys, f"The manual shows nothing of {where}"
    _dump(folder / "names.yaml", "What the manual shows, but for what it calls provisional.", found, None)
    write(folder / DIGEST, f"{digest(folder)}\n")


def _printed(*words):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert run_command(words) == 0
    return json.loads(printed.getvalue())


def _dump(file, comment, tree, flow):
    text = yaml.safe_dump(tree, default_flow_style=flow, sort_keys=False, width=120 if flow is None else 999)
    write(file, f"# {comment}\n{text}")


if __name__ == "__main__":
    freeze()
