import copy
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from probing import SPYING, probe, series, small, spy
from support import fingerprint, in_pieces, toy, train, write

import runner
from runner.toolkit import Rollout

WHOLE = ["episodes", "pool"]


@pytest.mark.matrix
@pytest.mark.parametrize("trainer", WHOLE)
def test_episodes_of_30_make_a_batch_of_4_episodes_and_120_steps(trainer):
    task = (*toy("Constant"), "env.kwargs.length=30", "env.copies=1")
    run = train(*small("reinforce", trainer), *task, "trainer.min_steps=100", "updates=2")
    assert (series(run, "batch/episodes"), series(run, "batch/steps")) == ([4, 4], [120, 120])
    assert (run.record["episodes"], run.record["steps"]) == (8, 240)


@pytest.mark.matrix
@pytest.mark.parametrize("trainer", WHOLE)
def test_a_batch_has_the_episodes_asked_for_whole_and_in_order_and_is_logged(trainer):
    run = train(*small("reinforce", trainer), *SPYING, "env=cartpole", "trainer.episodes=5", "updates=2")
    returns = np.reshape(series(run, "episode/return"), (2, 5))
    for name in ("min", "mean", "max"):
        assert series(run, f"batch/return_{name}") == pytest.approx(getattr(returns, name)(1))
    assert len(series(run, "batch/sample_seconds")) == len(series(run, "batch/update_seconds")) == 2
    for steps, expected in zip(spy().seen, returns, strict=True):
        rows = steps.rows()
        assert sorted(np.diff([*np.flatnonzero(rows["first"]), len(steps)])) == sorted(expected)
        assert np.array_equal(np.roll(rows["first"], -1), rows["terminated"])
        going = ~rows["terminated"][:-1]
        assert np.array_equal(rows["next_observation"][:-1][going], rows["observation"][1:][going])


@pytest.mark.matrix
@pytest.mark.parametrize("trainer", WHOLE)
def test_an_episode_that_never_ends_is_cut_at_the_cap_as_by_a_time_limit(trainer, capsys):
    task = (*toy("Clock"), "env.kwargs.length=0", "evaluator.max_steps=5")
    run = train(*small("reinforce", trainer), *SPYING, *task, "trainer.max_steps=20", "episodes=4")
    assert (series(run, "episode/return"), series(run, "batch/capped")) == ([210] * 4, [2, 2])
    steps = spy().seen[-1]
    assert (steps.truncated[-1].all(), steps.truncated.sum(), steps.terminated.any()) == (True, 2, False)
    assert (steps.next_observation[-1] == 20).all()
    assert "trainer.max_steps=20" in capsys.readouterr().err


@pytest.mark.parametrize("trainer", ["episodes", pytest.param("pool", marks=pytest.mark.slow)])
def test_an_episode_is_not_cut_before_the_limit_of_its_task(trainer):
    task = (*toy("Constant"), "env.kwargs.length=20_000", "env.max_episode_steps=10_010", "env.copies=1")
    run = train(*small("reinforce", trainer), *task, "evaluator.max_steps=5", "episodes=1")
    assert (series(run, "episode/length"), series(run, "batch/capped")) == ([10_010], [0])


class Children:
    def __init__(self):
        self.seen = []

    @runner.hookimpl
    def on_boundary(self):
        self.seen.append({child.pid for child in psutil.Process().children() if "serve" in str(child.cmdline())})


@pytest.mark.slow
def test_the_pool_starts_its_workers_once_and_does_not_depend_on_their_number():
    settings, children = (*small("ppo", "pool"), *probe("Counting"), "env.copies=3", "steps=300"), Children()
    whole = fingerprint(train(*settings, "run_dir=whole"))
    train(*settings, "run_dir=broken", "trainer.workers=2", "stop_after=150", callbacks=[children])
    assert fingerprint(train(*settings, "run_dir=broken")) == whole
    assert (len(children.seen) > 1, len(set.union(*children.seen))) == (True, 2)
    assert not any(map(psutil.pid_exists, children.seen[0]))


@pytest.mark.slow
def test_a_lost_pool_worker_is_replaced_and_changes_nothing():
    settings = (*small("reinforce", "pool"), *probe("Faulty"), "steps=150")
    whole = fingerprint(train(*settings, "run_dir=whole"))
    Path("fuse").touch()
    run = train(*settings, "run_dir=broken")
    assert fingerprint(run) == whole
    assert "SIGKILL" in run.record["notes"]["worker_restarts"][0]["cause"]


class Policies:
    """Keeps the agent as it is before each update, and notes which threads speak."""

    def __init__(self):
        self.before, self.threads = [], set()

    @runner.hookimpl
    def before_update(self):
        self.before.append(copy.deepcopy(spy().agent))
        self.threads.add(threading.current_thread())

    @runner.hookimpl
    def on_episode_end(self):
        self.threads.add(threading.current_thread())


@pytest.mark.matrix
@pytest.mark.parametrize(("trainer", "lag"), [("episodes", 0), ("pool", 0), ("threaded", 1)])
def test_steps_come_from_the_policy_that_is_as_old_as_the_trainer_says(trainer, lag):
    kept = Policies()
    train(*small("ppo", trainer), *SPYING, "env=cartpole", "updater.lr=0.01", "updates=5", callbacks=[kept])

    def played_by(agent, batch):
        with torch.no_grad():
            found = agent.distribution(agent.features(batch)).log_prob(batch.action)
        return np.allclose(found, batch.log_prob, atol=1e-5)

    players = [[played_by(agent, Rollout(steps)) for agent in kept.before] for steps in spy().seen]
    assert np.argwhere(players).tolist() == [[chunk, max(0, chunk - lag)] for chunk in range(5)]
    assert kept.threads == {threading.current_thread()}


def test_the_threaded_trainer_collects_while_it_learns(monkeypatch):
    tick, ticked = runner.Collector.tick, threading.Event()
    monkeypatch.setattr(
        runner.Collector, "tick", lambda *arguments: (tick(*arguments), updating.wait(60), ticked.set())
    )
    updating = threading.Event()
    updating.set()

    class Meeting:
        """Holds collection until an update has begun, and that update until collection has gone on."""

        met = 0

        @runner.hookimpl
        def on_boundary(self):
            updating.clear()
            ticked.clear()

        @runner.hookimpl
        def before_update(self, update):
            updating.set()
            self.met += update.number in (2, 3) and ticked.wait(60)

    train(*small("ppo", "threaded"), "env=cartpole", "steps=128", "stop_after=96", callbacks=[meeting := Meeting()])
    assert meeting.met == 2


@pytest.mark.slow
def test_the_threaded_trainer_repeats_with_an_env_that_draws_on_the_global_generators():
    settings = (*small("dqn", "threaded"), *toy("Untidy"), "evaluator.max_steps=20", "steps=400")
    assert fingerprint(in_pieces(*settings, "run_dir=a", stop_after=250)) == fingerprint(train(*settings, "run_dir=b"))


@pytest.mark.slow
def test_the_threaded_trainer_repeats_with_an_agent_that_draws_on_the_global_generators(capsys):
    write(
        "dice.py",
        """
        import numpy as np, runner
        from runner_plugins.algorithms.agents.action_values import ActionValues

        class Dice(ActionValues):
            def act(self, *arguments):
                action, extras = super().act(*arguments)
                return np.random.randint(2, size=action.shape), extras

        @runner.hookimpl
        def runner_register(registry):
            registry.add("agent", "dice", Dice)
        """,
    )

    class Noisy:
        @runner.hookimpl
        def after_update(self):
            np.random.random()

    settings = (*small("dqn", "threaded"), "plugins=[dice.py]", "agent=dice", "updater=dqn", "steps=300")
    settings += ("exploration=epsilon_greedy",)
    pieces = in_pieces(*settings, "run_dir=a", stop_after=200)
    assert fingerprint(pieces) == fingerprint(train(*settings, "run_dir=b", callbacks=[Noisy()]))
    assert "agent=dice draws on np.random" in capsys.readouterr().err
    train(*settings, "run_dir=c", "trainer.own_rng=true", "steps=40")
    assert "in turn" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["threaded", "pool"])
def test_an_error_in_collection_ends_the_run(trainer):
    with pytest.raises(runner.RunError, match="planted in the env"):
        train(*small("ppo", trainer), *probe("Faulty", raises=True), "run_dir=run")
    assert runner.RunFolder("run").record["status"] == "failed"


@pytest.mark.filterwarnings("ignore:overflow")
def test_an_error_in_learning_ends_the_run_and_its_thread():
    with pytest.raises(runner.RunError, match="not finite"):
        train(*small("ppo", "threaded"), "env=cartpole", "reward.env.weight=1e30", "run_dir=run")
    assert runner.RunFolder("run").record["status"] == "failed"
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("collect")]


@pytest.mark.matrix
@pytest.mark.parametrize("trainer", ["episodes", pytest.param("pool", marks=pytest.mark.slow), "threaded"])
def test_several_behaviours_each_learn_and_resume_exactly(trainer):
    settings = (*small("ppo", trainer), "env=opposites", "updater.lr=0.03", "evaluator.episodes=4", "steps=400")
    pieces, whole = in_pieces(*settings, "run_dir=a", stop_after=500), train(*settings, "run_dir=b")
    assert fingerprint(pieces) == fingerprint(whole)
    assert [it["eval"]["mean"] for it in whole.record["behaviours"].values()] == [10, 10]
