"""The first stored folder, which is older than the release. It has no unbroken run's hash to compare with."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import train

import runner
from runner import provisional
from runner.cli.main import run_command
from runner_plugins.teaching.demos import Demos

FOLDER = Path(__file__).with_name("stored") / "0.1.0"
AGENTS = pytest.mark.parametrize("name", ["ppo", "dqn"])


@pytest.fixture
def expected(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def actions(source, observations):
    policy = runner.load_policy(source)
    return np.array([policy.act(np.array(it, np.float32)) for it in observations])


class AtTheStart:
    """What a launch has loaded, before it takes a step."""

    @runner.hookimpl
    def on_train_begin(self, run):
        self.counters = run.counters
        run.save_policy(Path("loaded.safetensors"))


@AGENTS
def test_a_stopped_run_opens(expected, name, capsys):
    run, stored = runner.RunFolder(name), expected["runs"][name]
    assert (run.state, run.config["agent"]["name"]) == ("stopped", name)
    assert stored["stopped"].items() <= run.record.items()
    assert list(map(list, run.curve())) == stored["curve"]
    assert actions(name, stored["observations"]).tolist() == stored["actions"]
    assert run_command(["status", name, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["progress"] == 0.5


@AGENTS
def test_the_same_command_resumes_it_from_where_it_stopped(expected, name):
    stored, start = expected["runs"][name], AtTheStart()
    stopped, before = stored["stopped"], runner.RunFolder(name).record
    run = runner.train(*stored["words"], f"run_dir={name}", callbacks=[start])
    assert all(getattr(start.counters, key) == stopped[key] for key in ("steps", "episodes", "updates"))
    assert provisional.read_policy("loaded.safetensors")["weights_sha256"] == stopped["weights_sha256"]
    record = run.record
    assert (record["status"], record["id"], len(record["eval"]["returns"])) == ("finished", before["id"], 2)
    assert [it["step"] for it in record["resumes"]] == [stopped["steps"]]
    assert stored["finished"].items() <= record.items() and record["weights_sha256"] != stopped["weights_sha256"]
    assert list(map(list, run.curve()[: len(stored["curve"])])) == stored["curve"]


@AGENTS
def test_it_resumes_from_nothing_but_its_folder(expected, name):
    assert run_command(["resume", name]) == 0
    assert (expected["runs"][name]["finished"] | {"status": "finished"}).items() <= runner.RunFolder(
        name
    ).record.items()


def test_the_policy_acts_as_it_did_and_can_be_scored(expected, capsys):
    stored = expected["policy"]
    np.testing.assert_allclose(actions("policy.safetensors", stored["observations"]), stored["actions"], atol=1e-5)
    assert run_command(["eval", "policy.safetensors", "--json", "evaluator.max_steps=5"]) == 0
    assert json.loads(capsys.readouterr().out)["lengths"] == [5, 5]


def test_the_games_are_read_ranked_learned_from_and_added_to(expected):
    demos, stored = Demos("games"), expected["games"]
    plays = demos.plays([0, 1, 2])
    assert [np.asarray(it.actions).tolist() for it in plays] == [it["actions"] for it in stored]
    assert [np.asarray(it.observations[-1]).tolist() for it in plays] == [it["last"] for it in stored]
    # A game of CartPole earns 1 a step.
    lengths = [len(stored[number]["actions"]) for rank in demos.ranking() for number in rank]
    assert lengths == sorted((len(it["actions"]) for it in stored), reverse=True)
    assert train("agent=bc", "trainer.demos=games", "steps=3", "evaluator.episodes=1").record["updates"] == 3
    assert run_command(["record", "demos=games", "episodes=1", "by=random"]) == 0
    assert [it.number for it in Demos("games").games()] == [0, 1, 2, 3]
