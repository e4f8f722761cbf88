"""Copies of one real run, whose scores and curves are set by the test."""

import csv
import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import train

import runner
from runner.cli.main import run_command


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    settings = ("env=cartpole", "preset=none", "steps=100", "updater.horizon=16", "evaluator.episodes=1")
    return train(*settings, f"root={tmp_path_factory.mktemp('template')}").dir


def copy_runs(template, scores, agent="ppo", env="cartpole", settings=None, record=None, start=0, study="default"):
    """One run for each score, whose training return rises straight from `start` to that score. Returns the last."""
    for seed, score in enumerate(scores):
        number = len(list(Path("runs", study).glob("run-*")))
        folder = Path("runs", study, f"run-{number}", f"seed-{seed}")
        shutil.copytree(template, folder, ignore=shutil.ignore_patterns("*.safetensors"))
        config, facts = runner.RunFolder(folder).config, runner.RunFolder(folder).record
        given = {"seed": seed, "agent.name": agent, "env.name": env, "env.id": f"{env}-v1", **(settings or {})}
        for key, value in given.items():
            part, _, name = key.rpartition(".")
            (config[part] if part else config)[name] = value
        facts["identity"]["settings"] |= {key: it for key, it in given.items() if key not in ("preset", "label")}
        facts["eval"]["mean"], facts["weights_sha256"] = score, str(number)
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        (folder / "run.json").write_text(json.dumps(facts | {"metrics_bytes": 0} | (record or {})))
        values = [start] * 10 + np.linspace(start, score, 90).tolist()
        rows = [{"step": step, "seconds": step / 9, "episode/return": it} for step, it in enumerate(values, 1)]
        rows += [{"step": step, "seconds": step / 9, "eval/return": score * step / 100} for step in (0, 40, 80)]
        rows += [{"step": 100, "seconds": 12, "final/return": score, "train/loss": score / 10}]
        (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return runner.RunFolder(folder)


@pytest.fixture
def make(template):
    return functools.partial(copy_runs, template)


@pytest.fixture
def report(monkeypatch, capsys):
    """Drawing takes most of the time, so most tests leave the figures out."""

    def report(*words, figures=False):
        with monkeypatch.context() as patch:
            if not figures:
                patch.setattr("runner_plugins.apps.report.command.save_figures", lambda *_: [])
            assert run_command(["report", *words]) == 0, capsys.readouterr().err
        return capsys.readouterr().err

    return report


def table(name):
    return list(csv.DictReader(Path(f"runs/report/{name}.csv").read_text().splitlines()))
