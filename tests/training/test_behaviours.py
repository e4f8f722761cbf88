import json
import signal

import numpy as np
import pytest
from support import fingerprint, in_pieces, refusal, train, write
from toy_games import game

import runner
from runner import provisional
from runner.cli.main import run_command
from runner.identity.hashing import identify

QUICK = ("env.copies=2", "updater.horizon=8", "updater.epochs=2", "evaluator.episodes=2", "steps=64")
CROWD = (*game("Crowd"), *QUICK)
DQN = ("behaviours.blue.agent=dqn", "behaviours.blue.updater.warmup=16", "behaviours.blue.agent.hidden=[8]")


def weights(source, behaviour):
    found = provisional.read_policy(getattr(source, "dir", source))["behaviours"][behaviour]["weights"]
    return {key: value.tobytes() for key, value in found.items()}


def test_an_entry_beats_the_run_and_takes_the_rest_from_it():
    file = write(
        "two.yaml",
        """
        env: opposites
        updater: {gamma: 0.5, lr: 0.01, horizon: 7}
        steps: 900
        behaviours:
          a: {agent: dqn, updater.lr: 0.02, episodes: 5}
        """,
    )
    config = runner.compose(
        [str(file), "updater=ppo", "behaviours.a.agent.hidden=[3]", "+behaviours.b.updater.lr=0.03"]
    )
    a, b, other = (config.of(name) for name in ("a", "b", "other"))
    assert [it.part("updater").name for it in (a, b, other)] == ["dqn", "ppo", "ppo"]
    assert [it.part("updater").settings.lr(0) for it in (a, b, other)] == [0.02, 0.03, 0.01]
    assert (a.part("updater").settings.gamma, b.part("updater").settings.horizon) == (0.5, 7)
    assert a.part("agent").settings.hidden == [3]
    assert (a.budget, b.budget) == (provisional.Budget(episodes=5), provisional.Budget(steps=900))
    assert a.part("env").settings.copies == 8, "the dqn pairing's one copy must not reach the shared env"


@pytest.mark.slow
def test_entries_are_part_of_the_identity():
    changes = ("agent=ppo", "agent=dqn", "updater.lr=0.1", "steps=5", "frozen=true")
    hashes = {identify(runner.compose(["env=opposites", f"behaviours.a.{change}"])).hash for change in changes}
    assert len(hashes) == len(changes)
    assert identify(runner.compose(["env=opposites"])).hash in hashes


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("behaviours.red.updater.lrr=1", "Did you mean behaviours.red.updater.lr?"),
        ("behaviours.red.agent=dqm", "Did you mean agent=dqn?"),
        ("behaviours.red.steps=0", "behaviours.red.steps must be at least 1"),
        ("behaviours.red.env.copies=2", "All behaviours share the run's env"),
        ("behaviours.red=dqn", "behaviours.red.agent=dqn"),
        ("behaviours.red.agent=reinforce", "learns only from whole episodes"),
        ("behaviours.red.agent=tqc", "For the behaviour red: agent=tqc takes continuous actions"),
    ],
)
def test_a_bad_entry_is_refused_by_name(capsys, words, cause):
    assert cause in refusal(capsys, *game("Crowd"), *words.split())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (CROWD, "Did you mean behaviours.blue?"),
        pytest.param((*CROWD, "env.workers=1"), "behaviours are blue, red", marks=pytest.mark.slow),
        (("env=cartpole",), "has one player"),
    ],
)
def test_settings_for_a_behaviour_that_the_env_does_not_have_are_refused_before_training(capsys, words, cause):
    assert cause in refusal(capsys, *words, "behaviours.bleu.updater.lr=0.1")


def test_a_behaviour_that_is_named_for_later_players_is_accepted_and_missed_if_none_comes(capsys):
    train(*CROWD, "env.behaviours.green_0=green", "behaviours.green.updater.lr=0.1")
    assert "behaviours.green has settings" in (warning := capsys.readouterr().err)
    assert "Those seen are: red, blue" in warning


@pytest.mark.slow
def test_each_behaviour_has_its_own_learner_metrics_score_and_policy(capsys):
    run = train(*CROWD, *DQN)
    entries = run.record["behaviours"]
    assert {name: (it["agent"], it["steps"], len(it["eval"]["returns"])) for name, it in entries.items()} == {
        "red": ("ppo", 64, 2),
        "blue": ("dqn", 64, 2),
    }
    keys = {key for row, _ in run.metrics() for key in row}
    assert {"red/episode/return", "red/train/policy_loss", "blue/train/value_loss", "blue/final/return"} <= keys
    assert "blue/train/policy_loss" not in keys
    policy = runner.load_policy(run.policy_file, behaviour="blue")
    assert sum(policy.act(np.array([time], np.float32)) for time in range(4)) == entries["blue"]["eval"]["mean"]
    assert run_command(["eval", str(run.dir), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["behaviours"]["red"] == entries["red"]["eval"]
    assert fingerprint(train(run.dir / "config.yaml", "run_dir=again")) == fingerprint(run)


@pytest.mark.slow
def test_one_that_has_spent_its_budget_acts_on_and_learns_no_more():
    short, long = train(*CROWD), train(*CROWD, "behaviours.blue.steps=160")
    red, blue = long.record["behaviours"].values()
    assert (red["steps"], red["updates"], blue["steps"], blue["updates"]) == (160, 64 // 16, 160, 160 // 16)
    assert weights(long, "red") == weights(short, "red")
    more = train(*CROWD, "behaviours.blue.steps=160", f"continue_from={short.dir}")
    assert weights(more, "blue") == weights(long, "blue")


def test_a_rollout_that_outlasts_its_budget_is_still_learned_from():
    assert train(*CROWD, "behaviours.blue.updater.horizon=50").record["behaviours"]["blue"]["updates"] == 1


def test_a_learner_that_is_still_filling_its_rollout_is_not_taken_for_gone(capsys):
    run = train(*CROWD, "behaviours.red.agent=random", "behaviours.blue.updater.horizon=200")
    assert run.record["behaviours"]["blue"]["updates"] == 1
    assert "stopped appearing" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_behaviour_that_leaves_for_good_does_not_keep_the_run_alive(capsys):
    settings = (*game("Visitor"), *QUICK)
    run = train(*settings, "run_dir=whole")
    assert "guest stopped appearing" in capsys.readouterr().err
    assert fingerprint(in_pieces(*settings, "run_dir=pieces", stop_after=50)) == fingerprint(run)


@pytest.mark.slow
def test_behaviours_can_be_frozen_random_or_loaded(capsys):
    thorough = ("agent.hidden=[5]", "updater.lr=0.02", "updater.gamma=0", "updater.epochs=10", "steps=256")
    teacher = train(*game("Crowd", names="[old_0]"), *QUICK, *thorough)
    assert teacher.record["eval"]["mean"] == 4
    crowd = (*game("Crowd", names="[red_0,ice_0,dice_0,old_0,pupil_0]"), *QUICK, "evaluator.episodes=100")
    roles = ["ice.frozen=true", "dice.agent=random", "old.frozen=true", f"old.init_from={teacher.dir}"]
    roles += [f"pupil.init_from={teacher.dir}", "pupil.agent.hidden=[5]"]
    short, long = (train(*crowd, *(f"behaviours.{it}" for it in roles), f"steps={steps}") for steps in (16, 64))
    entries = long.record["behaviours"]
    assert {name for name, it in entries.items() if it["updates"]} == {"red", "pupil"}
    assert weights(long, "ice") == weights(short, "ice")
    assert weights(long, "old") == weights(teacher, "old") != weights(long, "pupil")
    assert entries["old"]["eval"]["mean"] == entries["pupil"]["eval"]["mean"] == 4
    # Four fair coins: a mean of 2, with a standard error of 0.1 over these episodes.
    assert entries["dice"]["eval"]["mean"] == pytest.approx(2, abs=0.4)
    assert len(set(entries["dice"]["eval"]["returns"])) > 2
    loaded = ("behaviours.red.frozen=true", f"behaviours.red.init_from={teacher.dir}")
    assert "the behaviour red has" in refusal(capsys, *game("Crowd", odd="red_0"), *loaded)


@pytest.mark.slow
def test_export_writes_each_behaviour_but_a_random_one(tmp_path):
    run = train(*CROWD, "behaviours.blue.agent=random")
    assert run_command(["export", str(run.dir), "--onnx", "it.onnx"]) == 0
    assert [file.name for file in tmp_path.glob("*.onnx")] == ["it-red.onnx"]


@pytest.mark.slow
def test_the_export_callback_gives_each_behaviour_a_file():
    run = train(*CROWD, "+callbacks=export")
    assert sorted(file.name for file in run.dir.glob("*.onnx")) == ["policy-blue.onnx", "policy-red.onnx"]


def test_a_latecomer_starts_from_its_own_init_from():
    settings = (*game("Comings"), *QUICK, "agent.normalise=false")
    teacher = train(*settings, "seed=1")
    run = train(*settings, f"behaviours.late.init_from={teacher.dir}", "behaviours.late.updater.lr=0")
    assert weights(run, "late") == weights(teacher, "late")


@pytest.mark.slow
@pytest.mark.parametrize(
    "trainer", ["steps", "episodes", *(pytest.param(it, marks=pytest.mark.slow) for it in ("threaded", "pool"))]
)
def test_comings_and_goings_resume_exactly(trainer):
    settings = (*game("Comings"), *QUICK, f"trainer={trainer}", *(it.replace("blue", "late") for it in DQN))
    assert fingerprint(in_pieces(*settings, "run_dir=pieces", stop_after=350)) == fingerprint(train(*settings))


@pytest.mark.slow
def test_ctrl_c_leaves_every_policy_and_a_run_that_resumes():
    class Interrupt:
        @runner.hookimpl
        def before_update(self, update):
            if update.number == 3:
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(*CROWD, *DQN, "run_dir=stopped", callbacks=[Interrupt()])
    assert runner.RunFolder("stopped").record["status"] == "stopped"
    assert set(provisional.read_policy("stopped")["behaviours"]) == {"red", "blue"}
    assert fingerprint(train(*CROWD, *DQN, "run_dir=stopped")) == fingerprint(train(*CROWD, *DQN))


@pytest.mark.slow
def test_a_failing_env_leaves_every_policy_and_the_timers_and_a_run_that_resumes():
    settings = (*game("Crowd", fault="fault"), *QUICK, *DQN, "steps=256", "callbacks.checkpoint.every=100")
    fault, run = write("fault", ""), runner.RunFolder("broken")
    with pytest.raises(OSError, match="the simulator is gone"):
        train(*settings, "run_dir=broken")
    assert run.record["status"] == "failed"
    assert set(provisional.read_policy(run.dir)["behaviours"]) == {"red", "blue"}
    assert provisional.read_policy(run.dir)["steps"] > 350
    assert json.loads((run.dir / "timers.json").read_text())["children"]["train"]["calls"]
    fault.unlink()
    assert fingerprint(train(*settings, "run_dir=broken")) == fingerprint(train(*settings))
