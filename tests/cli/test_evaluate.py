import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from support import TINY, awkward, refusal, toy, train, write

import runner
from runner.cli.main import run_command


def scored(capsys, *words):
    capsys.readouterr()
    assert run_command(["eval", "--json", *map(str, words)]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


def test_short_episodes_are_not_favoured():
    run = train(*TINY, *awkward("Uneven"), "evaluator.copies=2", "evaluator.episodes=10")
    assert run.record["eval"]["mean"] == 50.5


def test_an_env_that_never_ends_is_cut_at_the_cap_and_that_is_said(capsys):
    run = train(*TINY, *toy("Constant"), "evaluator.max_steps=30", "evaluator.copies=2", "evaluator.episodes=3")
    assert (run.record["eval"]["returns"], run.record["eval"]["capped"]) == ([30, 30, 30], 3)
    assert "3 of 3 episodes were cut at evaluator.max_steps=30" in capsys.readouterr().err


def test_reported_returns_are_the_envs_own():
    run = train(*TINY, *toy("Clock"), "reward.env.scale=true", "reward.env.clip=0.5", "reward.env.weight=3")
    assert {value for _, value in run.curve()} == {run.record["eval"]["mean"]} == {6}


@pytest.mark.slow
def test_eval_repeats_the_runs_own_score_from_any_name_and_writes_nothing(capsys):
    run = train(*TINY, "agent.normalise=true", "study=needle")
    shutil.copy(run.policy_file, "far away, é=1.safetensors")
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    for name in (run.dir, "needle", max(run.checkpoints.glob("state-*")), "far away, é=1.safetensors"):
        assert scored(capsys, name)["returns"] == run.record["eval"]["returns"]
    longer, other = (scored(capsys, "needle", "evaluator.episodes=9", f"seed={seed}")["returns"] for seed in (0, 1))
    assert len(longer) == 9 and longer != other
    assert scored(capsys, "needle", "env.max_episode_steps=3")["returns"] == [3, 3]
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_eval_uses_the_runs_copy_of_code_that_is_gone(capsys):
    write("mine.py", "import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1', max_episode_steps=4)")
    run = train(*TINY, "env=mine.py:make")
    Path("mine.py").unlink()
    assert scored(capsys, run.dir)["returns"] == [4, 4]


def test_eval_refuses_what_it_cannot_score(capsys):
    run = train(*TINY)
    train(*TINY, "seed=1")
    Path("torn.safetensors").write_bytes(run.policy_file.read_bytes()[:-9])
    assert "matches 2 runs" in refusal(capsys, "eval", "cartpole")
    assert "There is no run at" in refusal(capsys, "eval", "nothing")
    assert "damaged" in refusal(capsys, "eval", "torn.safetensors")
    assert "cannot change a saved policy" in refusal(capsys, "eval", "seed-0", "agent.hidden=[3]")
    assert "The policy has" in refusal(capsys, "eval", "seed-0", "env=acrobot")
    assert "evaluator.episodes?" in refusal(capsys, "eval", "seed-0", "evaluator.episode=1")


def test_a_saved_policy_carries_its_normaliser_frozen():
    policy = runner.load_policy(train(*TINY, *toy("Clock"), "env.kwargs.length=4", "agent.normalise=true").dir)
    for _ in range(3):
        policy.act(np.array([100.0]))
    normaliser = policy.agent.normaliser
    assert (normaliser.mean.item(), normaliser.variance.item()) == pytest.approx((1.5, 1.25))


def test_a_loaded_policy_takes_raw_observations_and_gives_valid_actions():
    policy, env = runner.load_policy(train(*TINY, "env=pendulum").policy_file), gym.make("Pendulum-v1")
    observation, _ = env.reset(seed=0)
    assert policy.act(observation) in env.action_space
    assert policy.act(observation) == policy.act(observation.tolist())
    for bad in (np.zeros(4), np.full(3, np.nan), "text"):
        with pytest.raises(runner.InputError):
            policy.act(bad)
