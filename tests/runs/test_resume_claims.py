"""What a resume may claim, and what it may touch."""

import json
import os
import shutil

import pytest
import torch
from support import TINY, fingerprint, train, write

from runner.identity import hashing
from runner.storage import provenance
from runner.storage.migrations import commands
from runner.system.digests import library_place


def edit_record(run, change):
    record = json.loads((run.dir / "run.json").read_text())
    change(record)
    (run.dir / "run.json").write_text(json.dumps(record))


@pytest.mark.slow
def test_a_resume_under_other_code_of_runners_is_not_called_exact(monkeypatch, tmp_path, capsys):
    train(*TINY, "stop_after=32")
    for name in ("runner", "runner_plugins"):
        shutil.copytree(library_place(name), tmp_path / "copy" / name, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(provenance, "library_place", lambda name: tmp_path / "copy" / name)
    monkeypatch.setattr(provenance, "_own_code", provenance._own_code.__wrapped__)
    train(*TINY, "stop_after=32")
    with (tmp_path / "copy/runner_plugins/algorithms/ppo.py").open("a") as file:
        file.write("EXTRA = 1\n")
    train(*TINY, "stop_after=32")
    assert [it["exact"] for it in train(*TINY).record["resumes"]] == [True, False, True]
    assert capsys.readouterr().err.count("Runner's own code has changed") == 1


def test_a_resume_of_a_run_whose_code_was_not_recorded_is_not_called_exact():
    edit_record(train(*TINY, "stop_after=32"), lambda record: record.pop("runner_sha256"))
    (resume,) = train(*TINY).record["resumes"]
    assert (resume["exact"], resume["inexact_reasons"]) == (False, ["Runner's own code has changed"])


def test_a_resume_whose_inputs_are_lost_is_not_called_exact():
    (train(*TINY, "stop_after=32").dir / "inputs.json").unlink()
    assert [it["exact"] for it in train(*TINY).record["resumes"]] == [False]


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_gpu_is_trusted_only_with_deterministic_algorithms(monkeypatch, deterministic):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: deterministic)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Stand-in")
    monkeypatch.setattr(
        "runner.training.run_writer.provenance", lambda words, _, *rest: provenance.provenance(words, "cuda", *rest)
    )
    train(*TINY, "stop_after=32")
    assert [it["exact"] for it in train(*TINY).record["resumes"]] == [deterministic]


def test_a_users_own_files_in_a_run_are_left_alone_and_only_broken_writes_go():
    whole, run = train(*TINY, "study=whole"), train(*TINY, "stop_after=32")
    names = (".notes", ".draft.partial", ".ipynb_checkpoints/plot-checkpoint.ipynb", "state-notes.safetensors")
    folders = (".", "checkpoints", "code", "requests")
    own = [write(run.dir / folder / name, "mine") for folder in folders for name in names]
    broken = write(run.checkpoints / ".state-000002.safetensors.4242.partial", "half")
    assert fingerprint(train(*TINY)) == fingerprint(whole)
    assert ({it.read_text() for it in own}, broken.exists()) == ({"mine"}, False)


def as_released(run):
    """The first release recorded neither its own code nor a run's inputs."""
    edit_record(run, lambda record: [record.pop(key, None) for key in ("runner_sha256", "scored_from")])
    (run.dir / "inputs.json").unlink()
    return run.record


def test_a_score_under_the_released_step_limit_stands_unless_that_cut_an_episode():
    before = as_released(run := train(*TINY, "evaluator.max_steps=10000"))
    assert train(*TINY).record == before
    edit_record(run, lambda record: record["eval"].update(capped=1))
    assert train(*TINY).record["scored_with"]["max_steps"] is None


def test_a_run_that_the_released_step_limit_steered_keeps_it():
    words = (*TINY, "stop_at_return=400", "run_dir=here")
    as_released(train(*words, "evaluator.max_steps=10000", "stop_after=32"))
    assert (train(*words).state, train(*words).config["evaluator"]["max_steps"]) == ("finished", 10_000)


@pytest.mark.slow
def test_a_released_run_is_not_reused_once_its_data_is_newer_than_it():
    write("slope.txt", "0.002")
    hill = """
        import gymnasium as gym

        def make():
            env = gym.make("MountainCar-v0", max_episode_steps=5)
            env.unwrapped.gravity = float(open("slope.txt").read())
            return env
    """
    words = (*TINY, f"env={write('hill.py', hill)}:make")
    before = as_released(run := train(*words))
    assert train(*words).record == before
    os.utime(write("slope.txt", "0.003"), (later := run.metrics_file.stat().st_mtime + 100, later))
    assert train(*words).dir != run.dir


@pytest.mark.slow
def test_a_command_finds_its_run_of_the_release_in_which_a_default_was_another(monkeypatch):
    words = (*TINY, "reward=[env,rnd]")
    both = (words, (*words, "reward.rnd.first_visits=false"))
    with monkeypatch.context() as then:
        then.setattr("runner.identity.hashing._non_default", with_first_visits_as_the_default)
        ids = [as_released(train(*words, f"reward.rnd.first_visits={it}"))["id"] for it in ("true", "false")]
    assert [train(*it).record["id"] for it in both] == ids


def with_first_visits_as_the_default(settings, cls, today=hashing._non_default):
    found = {key: it for key, it in today(settings, cls).items() if key != "first_visits"}
    return found if getattr(settings, "first_visits", True) else found | {"first_visits": False}


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["rnd_minigrid", "doorkey_curriculum"])
def test_an_experiment_that_has_changed_since_the_release_finds_the_run_of_then(name):
    words = (f"experiment={name}", *TINY, "evaluator.max_steps=5")
    own = write(f"conf/experiment/{name}.yaml", commands._CONFIGS[f"experiment/{name}"])
    before = as_released(train(*words, *["reward.rnd.first_visits=true"] * (name == "rnd_minigrid")))
    own.unlink()
    assert train(*words).record["id"] == before["id"]
