"""One run on several ranks of this machine. tests/end_to_end/test_ranks.py has their processes and machines."""

import dataclasses
import pickle

import numpy as np
import pytest
import ranked
from support import TINY, fingerprint, in_pieces, refusal, train

import runner
from runner_plugins.trainers.distributed import _joined

TWO = ("trainer=distributed", "trainer.ranks=2", "device=cpu")
#: A vector env spends a step on each reset, so the ranks have unequal numbers of rows.
TASK = ("preset=none", "agent=ppo", "env=vector", "env.id=CartPole-v1", "env.copies=8", "agent.hidden=[8]")
QUIET = ("evaluator.episodes=1", "evaluator.max_steps=5", "device=cpu", f"plugins=[{ranked.__file__}]")
WHOLE = ("updater.horizon=32", "updater.batch_size=256", "updater.epochs=2")


def own(name):
    return f"updater={name.lower()}"


@pytest.mark.matrix
@pytest.mark.parametrize(
    "words",
    [
        (own("NotedPPO"), *WHOLE, "updater.max_grad_norm=0.1", "updater.desired_kl=0.01", "updater.lr=1e-3"),
        (own("NotedTRPO"), *WHOLE, "updater.cg_steps=4"),
        (own("NotedPlainTorch"),),
        (own("NotedSetsGradients"),),
    ],
    ids=["ppo", "trpo", "clips before a torch optimiser", "sets gradients by hand"],
)
def test_two_ranks_make_the_gradient_of_their_joined_batch_and_hold_equal_weights(words):
    words = (*TASK, *QUIET, *words, "agent.normalise=true", "reward.env.scale=true", "updates=4")
    two = in_pieces(*words, *TWO, "run_dir=ranks", stop_after="2updates")
    one = train(*words, "trainer=joined", "run_dir=joined")
    first, second, joined = ranked.noted(0, two), ranked.noted(1, two), ranked.noted(0, one)
    assert len(joined) == 4
    for a, b, alone in zip(first, second, joined, strict=True):
        assert a["weights"].tobytes() == b["weights"].tobytes()
        size = np.abs(alone["gradient"]).max()
        assert size > 0
        np.testing.assert_allclose(a["gradient"], alone["gradient"], rtol=0, atol=1e-4 * size)
        np.testing.assert_allclose(a["weights"], alone["weights"], rtol=1e-5, atol=1e-4)

    steps = [[pickle.loads(it["steps"]) for it in rank] for rank in (first, second)]
    assert [len(it) for it in steps[0]] != [len(it) for it in steps[1]]
    assert not np.array_equal(steps[0][0].observation[0], steps[1][0].observation[0])
    every = [*steps[0], *steps[1]]
    ended = sum(int(((it.terminated | it.truncated) & it.valid).sum()) for it in every)
    assert (two.record["steps"], two.record["episodes"]) == (sum(map(len, every)), ended)
    assert len(fingerprint(two)[1]) == ended


def test_one_rank_trains_as_the_default_trainer_does():
    assert fingerprint(train(*TINY, "trainer=distributed", "trainer.ranks=1")) == fingerprint(train(*TINY))


def test_an_envs_own_statistics_are_logged(monkeypatch):
    drain = runner.Collector.drain
    measured = [("stats/food", 3.0, "mean")]
    monkeypatch.setattr(runner.Collector, "drain", lambda self: dataclasses.replace(drain(self), measured=measured))
    run = train(*TINY, "trainer=distributed", "trainer.ranks=1")
    assert {row["stats/food"] for row, _ in run.metrics() if "stats/food" in row} == {3.0}


def test_episodes_of_all_ranks_are_in_order_and_keep_their_copies_apart():
    def episode(step, copy):
        return vars(runner.Episode("a", 1.0, 3, True, step, copy))

    joint = _joined([(10, {"a": 10}, [episode(4, 0), episode(10, 1)]), (20, {"a": 20}, [episode(10, 1)])], copies=2)
    assert (joint.total, joint.steps) == (30, {"a": 30})
    assert [(it.step, it.copy) for it in joint.episodes] == [(12, 0), (15, 3), (30, 1)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["env.copies=3"], "cannot be shared evenly. Give env.copies=4"),
        (["agent=reinforce", "env=vector", "env.id=CartPole-v1"], "env=vector steps all of them at once"),
        (["trainer.address=auto"], "trainer.address has no effect"),
    ],
)
def test_what_cannot_be_shared_is_refused(capsys, words, message):
    assert message in refusal(capsys, *TWO, *words)


def test_another_number_of_processes_than_of_ranks_is_refused(capsys, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert "torchrun has started 4 processes, and trainer.ranks is 2. Give trainer.ranks=4" in refusal(capsys, *TWO)


def test_a_run_is_not_resumed_on_another_number_of_ranks(capsys):
    words = (*TINY, "callbacks=[]", "trainer=distributed")
    train(*words, "trainer.ranks=1", "run_dir=run", "stop_after=32")
    assert "trainer.ranks" in refusal(capsys, *words, "trainer.ranks=2", "run_dir=run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Drifts", "the ranks differ in agent"),
        ("StopsEarly", "rank 0 has come to 'end of an update', and rank 1 to 'moments'"),
        ("Breaks", "(?s)Rank 1 failed: OSError: the simulator is gone\n.*ranked.py"),
    ],
)
def test_ranks_that_part_ways_fail_the_run_with_the_cause(name, message):
    with pytest.raises(runner.RunError, match=message):
        train(*TASK, *QUIET, *TWO, own(name), "updates=2", "run_dir=run")
    assert runner.RunFolder("run").record["status"] == "failed"
