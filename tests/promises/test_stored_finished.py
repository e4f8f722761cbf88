"""The runs that each release finished, and its games and fitted reward, as this code reads and uses them."""

import csv
import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from store import STORED, Stored, as_the_user, reward_values
from store.marks import each
from store.trees import lost_numbers, read_raw

import runner
from runner.cli.main import run_command
from runner_plugins.teaching.demos import Demos

RUNS = Stored.of_kind("run")
LEARNERS = [it for it in RUNS if "agent/random" not in it.expected["parts"]]
SCORED_WRONGLY = [it for it in RUNS if it.dir.name in ("normalize-reward", "normalize-sparse")]


def output(capsys, *words):
    capsys.readouterr()
    assert run_command(words) == 0
    return capsys.readouterr()


def recorded_play(stored):
    """For each behaviour: its name, its policy as loaded now, and the release's observations and flattened actions."""
    folder, arrays = runner.RunFolder(stored.expected["dir"]), np.load(stored.dir / "actions.npz")
    for name in sorted({key.partition("/")[0] for key in arrays}):
        policy = runner.load_policy(folder.dir, name or None, folder.config["plugins"])
        seen = [gym.spaces.unflatten(policy.observation_space, it) for it in arrays[f"{name}/observations"]]
        yield name, policy, seen, arrays[f"{name}/actions"]


def assert_same_actions(policy, actions, recorded):
    np.testing.assert_allclose([gym.spaces.flatten(policy.action_space, it) for it in actions], recorded, atol=1e-5)


@pytest.mark.matrix(12)
@each(LEARNERS)
def test_a_finished_runs_policy_has_its_weights_and_acts_as_it_did(stored):
    stored.unpack("finished")
    behaviours = read_raw(runner.RunFolder(stored.expected["dir"]).policy_file)["behaviours"]
    with as_the_user():
        played = list(recorded_play(stored))
    assert played
    for name, policy, observations, actions in played:
        assert_same_actions(policy, map(policy.act, observations), actions)
        # After so little training, the actions do not depend on every weight.
        loaded = [it.numpy() for it in policy.agent.state_dict().values()]
        assert lost_numbers(behaviours[name or "default"]["weights"], loaded) == []


@each([it for it in RUNS if it not in SCORED_WRONGLY], quick=("ppo", "self-play", "environment-variables"))
def test_a_finished_run_is_found_by_its_command_and_scores_what_it_did(stored, capsys):
    expected, folder = stored.expected, runner.RunFolder(stored.expected["dir"])
    stored.unpack("finished")
    before = folder.record
    with as_the_user():
        assert f"Already finished after {before['steps']} steps" in output(capsys, *expected["words"]).err
        (status,) = json.loads(output(capsys, "status", expected["dir"], "--json").out)
        score = json.loads(output(capsys, "eval", expected["dir"], "--json").out)
    assert (status["status"], status["progress"], status["eval_mean"]) == ("finished", 1, before["eval"]["mean"])
    assert all(status[key] == expected["finished"][key] for key in ("steps", "weights_sha256"))
    assert [list(it) for it in folder.curve()] == expected["finished"]["curve"]
    assert len(score["returns"]) == len(before["eval"]["returns"])
    # A batched env is now scored in one batch, whose copies begin other episodes than 35bf811's single copy did.
    batched = stored.dir.parent.name == "35bf811" and {"env/vector", "env/envpool"} & set(expected["parts"])
    if not (stored.faulty or batched):
        assert score["returns"] == pytest.approx(expected["returns"], rel=1e-3, abs=1e-3)
    assert folder.record == before


@each(LEARNERS, quick=("sac",))
def test_its_export_gives_the_recorded_actions(stored, capsys):
    stored.unpack("finished")
    with as_the_user():
        for name, policy, observations, recorded in recorded_play(stored):
            chosen = ("--behaviour", name) if name else ()
            file = output(capsys, "export", stored.expected["dir"], "--onnx", "policy.onnx", *chosen).out.strip()
            assert_same_actions(policy, play(onnxruntime.InferenceSession(file), observations), recorded)


def play(session, observations):
    inputs = {it.name: it.shape for it in session.get_inputs()}
    memory = {"memory": np.zeros((1, inputs["memory"][1]), np.float32)} if "memory" in inputs else {}
    for seen in observations:
        leaves = {f"observation.{key}": it for key, it in seen.items()} if type(seen) is dict else {"observation": seen}
        action, *following = session.run(
            None, {key: np.array([it]) for key, it in leaves.items() if key in inputs} | memory
        )
        memory = dict(zip(memory, following, strict=True))
        yield action[0]


def scores_in_report(capsys, *folders):
    with as_the_user():
        assert "left out" not in output(capsys, "report", *folders, "--out", "report").err
    with Path("report/scores.csv").open(encoding="utf-8-sig") as file:
        return [(row["task"], int(row["seeds"]), float(row["mean"])) for row in csv.DictReader(file)]


@pytest.mark.slow
@pytest.mark.parametrize("release", sorted({it.dir.parent for it in RUNS}), ids=lambda it: it.name)
def test_one_report_holds_them_all_and_none_of_their_passwords(release, capsys):
    # `gym-box2d` is `box2d` in another spelling, and would count once.
    runs = [it for it in RUNS if it.dir.parent == release and it.dir.name != "gym-box2d"]
    for stored in runs:
        stored.unpack("finished")
    rows = scores_in_report(capsys, "runs", "mine")
    assert sum(seeds for _, seeds, _ in rows) == len(runs)
    recorded = [runner.RunFolder(it.expected["dir"]).record["eval"]["mean"] for it in runs]
    assert sum(seeds * mean for _, seeds, mean in rows) == pytest.approx(sum(recorded))
    assert [it.name for it in Path("report").rglob("*.*") if b"made-up-" in it.read_bytes()] == []


@each(RUNS, quick=("ppo",))
def test_a_report_takes_it_and_another_seed_of_today_as_one_task(stored, capsys):
    stored.unpack("finished")
    folders = [runner.RunFolder(stored.expected["dir"])]
    with as_the_user():
        folders.append(runner.train(*stored.expected["words"], "seed=7", "run_dir=today"))
    rows = scores_in_report(capsys, *(str(it.dir) for it in folders))
    assert len({task for task, _, _ in rows}) == 1 and sum(seeds for _, seeds, _ in rows) == 2
    assert sum(seeds * mean for _, seeds, mean in rows) == pytest.approx(
        sum(it.record["eval"]["mean"] for it in folders)
    )


@pytest.fixture(params=sorted(STORED.glob("*/files")), ids=lambda it: it.parent.name)
def contents(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return json.loads(Path("contents.json").read_text())


def test_a_fitted_reward_pays_what_it_did(contents):
    assert len(set(contents["reward"])) == 8
    assert reward_values("reward.safetensors") == pytest.approx(contents["reward"], rel=1e-4, abs=1e-5)


def test_recorded_games_keep_their_steps_and_ranking_and_can_be_added_to(contents):
    demos, games = Demos("games"), contents["games"]
    plays = demos.plays(range(len(games)))
    assert [{name: np.asarray(getattr(it, name)).tolist() for name in games[0]} for it in plays] == games
    by_return = sorted(range(len(games)), key=lambda number: -sum(games[number]["rewards"]))
    assert demos.ranking() == [[number] for number in by_return]
    assert run_command(["record", "demos=games", "episodes=1", "by=random"]) == 0
    assert [it.number for it in Demos("games").games()] == list(range(len(games) + 1))


@each(SCORED_WRONGLY, quick=("normalize-reward",))
def test_a_score_that_was_not_the_tasks_own_is_made_again_by_its_command(stored):
    stored.unpack("finished")
    before = runner.RunFolder(stored.expected["dir"]).record
    with as_the_user():
        after = runner.train(*stored.expected["words"]).record
    assert (after["id"], after["weights_sha256"]) == (before["id"], before["weights_sha256"])
    assert after["eval"]["lengths"] == before["eval"]["lengths"] and after["eval"]["mean"] != before["eval"]["mean"]
