"""`stages:` trains one policy with several algorithms in turn, as one run."""

from pathlib import Path

import numpy as np
import pytest
import store
import yaml
from support import fingerprint, in_pieces, train

import runner
from runner.cli.main import run_command

PENDULUM = {"env": {"name": "pendulum", "max_episode_steps": 10}, "preset": "none", "agent.hidden": [8]}
PENDULUM |= {"evaluator.episodes": 1, "log_every": 16}
CLONE = {"agent": "bc", "trainer.demos": "games", "steps": 6}
SCREEN = {"name": "gym", "id": f"{Path(store.__file__).with_name('files')}/my_envs.py:Screen", "max_episode_steps": 6}
PPO = {"agent": "ppo", "steps": 64, "env.copies": 2, "updater": {"horizon": 16, "epochs": 1}}
REPLAYED = {"steps": 25, "updater": {"warmup": 15, "batch_size": 8}}


def staged(*stages, **shared):
    Path("staged.yaml").write_text(yaml.safe_dump({**PENDULUM, **shared, "stages": list(stages)}, sort_keys=False))
    return "staged.yaml"


@pytest.fixture
def games():
    words = ["env=pendulum", "env.max_episode_steps=10", "demos=games", "episodes=2", "by=random"]
    assert run_command(["record", *words]) == 0


class Boundary:
    """Holds the behaviour of the first stage as that ended, and what the second began with."""

    def __init__(self, look):
        self.look, self.began = look, None

    @runner.hookimpl
    def on_boundary(self, run):
        if run.stage != "train":
            self.ended = self.look(run._run.behaviours["default"])

    @runner.hookimpl
    def before_update(self, run):
        if run.stage == "train" and self.began is None:
            self.began = self.look(run._run.behaviours["default"])


def actions(behaviour):
    return behaviour.agent.act(np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32))[0]


def test_cloning_and_then_ppo_is_one_run_that_resumes_exactly_in_each_stage_and_between_them(games):
    file = staged(CLONE, PPO)
    whole = train(file, "run_dir=whole", callbacks=[seen := Boundary(actions)])
    assert np.array_equal(seen.began, seen.ended)
    stops = []
    while (run := train(file, "run_dir=pieces", "stop_after=3")).record["status"] != "finished":
        stops.append((run.record["stage"], run.record["steps"]))
        if len(stops) == 2:
            alone = {key: it for key, it in (PENDULUM | CLONE).items() if "." not in key}
            words = ("agent.hidden=[8]", "agent.normalise=true", "trainer.demos=games", "evaluator.episodes=1")
            clone = runner.train(*words, "callbacks=[]", **alone)
            assert run.record["weights_sha256"] == clone.record["weights_sha256"]
    assert stops == [("bc", 3), ("bc", 6), ("train", 32)]
    assert fingerprint(run) == fingerprint(whole)
    assert [(it["name"], it["steps"], it["return"]) for it in run.record["notes"]["stages"]] == [
        ("bc", 6, clone.record["eval"]["mean"])
    ]
    assert list(whole.frame()["stage"].unique()) == ["bc", "train"]
    assert runner.evaluate(whole.dir).mean == whole.record["eval"]["mean"]


def test_ppo_goes_on_from_iql_with_the_same_actions(games):
    train(staged(CLONE | {"agent": "iql"}, PPO), callbacks=[seen := Boundary(actions)])
    assert np.array_equal(seen.began, seen.ended)


def test_rows_that_a_smaller_replay_cannot_keep_are_counted(games, capsys):
    train(staged(CLONE | {"agent": "iql"}, {"agent": "sac", "steps": 1, "updater.buffer_size": 15}))
    assert "keeps 15 of 20 rows" in "".join(capsys.readouterr())


def test_critics_and_replay_go_on_into_another_algorithm():
    def look(behaviour):
        updater = behaviour.updater
        rows = updater.replay.batch(np.arange(25))
        weights = [it.detach().numpy().copy() for it in updater.critics.parameters()]
        lagging = [it.numpy().copy() for it in updater.lagging_critics.net.parameters()]
        return actions(behaviour), rows.observation, rows.reward, rows.truncated, weights, lagging

    file = staged({"agent": "td3", **REPLAYED}, {"agent": "sac", "replay": "prioritised", **REPLAYED})
    train(file, callbacks=[seen := Boundary(look)])
    for began, ended in zip(seen.began[:3], seen.ended[:3], strict=True):
        np.testing.assert_allclose(began, ended, atol=1e-6)
    # The episode that was under way must not run on into the next stage's first.
    assert np.flatnonzero(seen.began[3]).tolist() == [9, 19, 24]
    np.testing.assert_equal(seen.began[4], seen.ended[4])
    np.testing.assert_equal(seen.began[5], seen.ended[4])


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("change", "critics_stay", "rows"), [({"updater.gamma": 0.5}, False, 4 + 1), ({"env.kwargs.g": 5}, True, 1)]
)
def test_another_discount_leaves_the_critics_behind_and_another_env_the_replay(change, critics_stay, rows):
    def look(behaviour):
        return next(behaviour.updater.critics.parameters()).tolist(), len(behaviour.updater.replay)

    sac = {"agent": "sac", "steps": 4, "updater.warmup": 0, "updater.batch_size": 2}
    train(staged(sac, sac | change), callbacks=[seen := Boundary(look)])
    assert (seen.began[0] == seen.ended[0], seen.began[1]) == (critics_stay, rows)


@pytest.mark.slow
@pytest.mark.parametrize(("change", "stays"), [({}, True), ({"agent.log_std": -1, "reward.rnd.weight": 2}, False)])
def test_a_reward_signal_and_the_spread_of_actions_go_on_unless_their_settings_differ(change, stays):
    def look(behaviour):
        target = behaviour.updater.reward.parts["rnd"].target
        return next(target.parameters()).tolist(), behaviour.agent.log_std.tolist()

    ppo = PPO | {"steps": 32}
    train(staged(ppo, ppo | change, reward=["env", "rnd"]), callbacks=[seen := Boundary(look)])
    assert [began == ended for began, ended in zip(seen.began, seen.ended, strict=True)] == [stays] * 2


@pytest.mark.slow
@pytest.mark.parametrize("shared", [{}, {"env": SCREEN, "env.frame_stack": 2, "encoder": "identity"}])
def test_a_replay_that_has_wrapped_keeps_each_row_beside_the_one_that_follows_it(shared):
    def look(behaviour):
        replay = behaviour.updater.replay
        rows = np.arange(len(replay))
        batch = replay.batch(rows if replay.frames is None else rows[~replay.frames.lost(rows)])
        following, goes_on = replay.after(batch)
        assert np.array_equal(following.observation[goes_on], batch.next_observation[goes_on])
        return {row.tobytes() for row in batch.observation}

    second = {"agent": "sac", "steps": 25, "updater": {"warmup": 0, "batch_size": 8, "buffer_size": 100}}
    first = {"agent": "sac", **REPLAYED, "steps": 75, "env.copies": 3, "updater.buffer_size": 50}
    train(staged(first, second, **shared), callbacks=[seen := Boundary(look)])
    # A stack of frames is carried only from its episode's beginning.
    assert seen.ended & seen.began if shared else seen.ended < seen.began


@pytest.mark.slow
@pytest.mark.parametrize(
    "stages",
    [
        [{"agent": "sac", **REPLAYED}, {"agent": "td3", **REPLAYED}, {"agent": "ddpg", **REPLAYED}],
        [PPO, PPO | {"reward": ["env", "rnd"]}, PPO | {"reward": ["env", "rnd"], "env.kwargs.g": 5}],
        [CLONE | {"agent.tanh_mean": True}, {"agent": "sac", **REPLAYED}],
    ],
)
def test_other_orders_resume_exactly(games, stages):
    file = staged(*stages)
    assert fingerprint(in_pieces(file, "run_dir=pieces", stop_after=10)) == fingerprint(train(file))


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([PPO | {"agent.hidden": [4]}, PPO], r"stages.1 cannot begin(.|\n)*agent.hidden: \[4\] there, \[8\] here"),
        ([PPO | {"agent.activation": "relu"}, PPO | {"agent.activation": "tanh"}], "would give other actions"),
        ([PPO, {"agent": "td3"}], "agent.tanh_mean=true"),
        ([PPO, PPO | {"env": "cartpole"}], "and the stage before has observations"),
        ([PPO | {"agent.normalise": True}, PPO | {"agent.normalise": False}], "observations were normalised"),
    ],
)
def test_a_policy_that_cannot_be_carried_is_refused_before_training(stages, message):
    with pytest.raises(runner.InputError, match=message):
        train(staged(*stages))
    assert not Path("runs").exists()


def test_a_setting_reaches_the_stages_that_have_it_and_do_not_give_their_own():
    file = staged({"agent": "bc", "updates": 5}, {"updater.lr": 0.5}, steps=70, updater={"epochs": 3, "gamma": 0.9})
    config = runner.compose([file, "trainer.demos=games", "updater.lr=0.25", "stages.0.updater.batch_size=4"])
    first, last = config.every_stage
    assert (first.steps, first.updates, last.steps, last.updates) == (None, 5, 70, None)
    assert (first.part("trainer").settings.demos, last.part("trainer").name) == ("games", "steps")
    clone, ppo = (it.part("updater").settings for it in (first, last))
    assert (clone.lr.start, clone.batch_size, ppo.lr.start, ppo.epochs, ppo.gamma) == (0.25, 4, 0.5, 3, 0.9)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("steps=9", "each stage gives its own.*stages.0.steps=... or stages.1.steps="),
        ("stages.2.steps=9", "counted from 0 to 1"),
        ("stages.0.seed=9", "All stages share the run's seed"),
        ("stages.0.updater.lrr=1", r"Did you mean updater.lr(.|\n)*In stages.0"),
        ("updater.lrr=1", "Did you mean updater.lr"),
        ("reward.rnd.weight=2", "no stage selects it"),
    ],
)
def test_a_setting_that_reaches_no_stage_is_refused(word, message):
    with pytest.raises(runner.InputError, match=message):
        runner.compose([staged(PPO, PPO), word])


@pytest.mark.slow
def test_each_stage_counts_in_the_identity_and_the_stored_config_repeats_the_run():
    file = staged(PPO | {"steps": 32}, PPO | {"steps": 32, "env.kwargs.g": 5})
    run = train(file)
    assert train(run.dir / "config.yaml").dir == run.dir
    assert train(file, "stages.0.updater.lr=0.01").dir != run.dir
    with pytest.raises(runner.InputError, match=r"stages\.0\.steps: 32 there, 64 here"):
        train(file, "stages.0.steps=64", f"run_dir={run.dir}")


@pytest.mark.slow
def test_a_report_names_the_stages_and_a_sweep_can_vary_one(capsys):
    runner.sweep(staged(PPO | {"agent": "a2c", "updater": {}}, PPO), "stages.0.steps=20,40", "callbacks=[]")
    assert run_command(["report", "runs"]) == 0
    assert "a2c then ppo stages.0.steps=40" in "".join(capsys.readouterr())


@pytest.mark.slow
def test_a_stage_that_reaches_its_return_hands_over_early():
    run = train(staged(PPO | {"steps": 6400, "stop_at_return": -1e6, "evaluator.every": 32}, PPO))
    assert (run.record["notes"]["stages"][0]["steps"], run.record["steps"]) == (32, 64)
