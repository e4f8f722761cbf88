"""Success and the keys of `env.log` are logged for each episode, from every kind of env."""

import json

import numpy as np
import pytest
import reporting_envs
from hypothesis import given
from hypothesis import strategies as st
from reporting_envs import LOG, expected
from support import TINY, fingerprint, in_pieces, refusal, train, write

import runner
from runner.cli.main import run_command
from runner.storage.metrics import weight_of
from runner.training.episode_log import EpisodeLog

FILE = reporting_envs.__file__
PLAIN = ("env=gym", f"env.id={FILE}:Reporting")
VECTOR = ("env=vector", f"env.id={FILE}:batch")
KINDS = {
    "plain": PLAIN,
    **{mode: (*VECTOR, f"env.kwargs.mode={mode}") for mode in ("SAME_STEP", "NEXT_STEP", "DISABLED")},
    "pettingzoo": ("env=pettingzoo", f"env.id={FILE}:Pair"),
    "workers": (*PLAIN, "env.workers=1"),
    "pool": (*PLAIN, "trainer=pool", "trainer.workers=1"),
}


def episodes(run):
    rows = [row for row, _ in run.metrics() if "episode/length" in row]
    return [({key: row.get(f"episode/{key}") for key in expected(2)}, row["episode/length"]) for row in rows]


@pytest.mark.matrix
@pytest.mark.parametrize("kind", KINDS)
def test_each_episode_has_its_own_metrics_in_rows_callbacks_and_evaluation_and_after_a_resume(kind):
    heard = []

    class Listener:
        @runner.hookimpl
        def on_episode_end(self, episode):
            heard.append((episode.metrics, episode.length))

    words = (*TINY, *KINDS[kind], LOG, "evaluator.episodes=6")
    run = train(*words, callbacks=[Listener()])
    assert len(heard) > 15 and heard == episodes(run) == [(expected(length), length) for _, length in heard]
    assert fingerprint(in_pieces(*words, "run_dir=pieces", stop_after=64)) == fingerprint(run)
    score = run.record["eval"]
    assert score["success"] == score["metrics"]["success"]
    if kind != "pettingzoo":
        means = {key: np.mean([expected(it)[key] for it in score["lengths"]]) for key in expected(2)}
        assert score["metrics"] == pytest.approx(means)


def test_success_is_also_read_from_the_key_success():
    write(
        "won.py",
        """
        import gymnasium as gym

        class Won(gym.Wrapper):
            def step(self, action):
                *results, info = self.env.step(action)
                return *results, {"success": "is_success" in info}
        """,
    )
    rows = episodes(train(*TINY, *PLAIN, "env.wrappers=[won.py:Won]"))
    assert {(metrics["success"], length % 2) for metrics, length in rows} == {(1, 0), (0, 1)}


@pytest.mark.slow
def test_success_needs_no_setting_and_logging_more_changes_neither_the_run_nor_its_weights(capsys):
    words = (*TINY, *PLAIN, "evaluator.episodes=6", "evaluator.every=64")
    run = train(*words, "callbacks=[progress]")
    weights, rate = run.record["weights_sha256"], np.mean([it % 2 == 0 for it in run.record["eval"]["lengths"]])
    assert f"success {rate:.4g}" in capsys.readouterr().err
    assert [row["eval/success"] for row, _ in run.metrics() if "eval/return" in row] == [rate] * 3
    assert all(metrics["success"] == (length % 2 == 0) and metrics["cost"] is None for metrics, length in episodes(run))
    assert run_command(["eval", str(run.dir), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["success"] == rate
    again = train(*words, LOG)
    assert again.dir == run.dir and "cost" in again.record["eval"]["metrics"]
    assert train(*words, LOG, "run_dir=logged").record["weights_sha256"] == weights


@pytest.mark.matrix
@pytest.mark.parametrize("task", [PLAIN, VECTOR])
def test_a_key_that_is_added_in_mid_episode_gives_no_partial_sum(task):
    train(*TINY, *task, "stop_after=64")
    logged = [(it["cost"], length) for it, length in episodes(train(*TINY, *task, LOG)) if it["cost"] is not None]
    assert logged and logged == [(expected(length)["cost"], length) for _, length in logged]


@pytest.mark.parametrize("task", [PLAIN, VECTOR])
def test_a_value_that_is_no_number_is_refused_by_its_key(task, capsys):
    message = refusal(capsys, *TINY, *task, "env.kwargs.extra={phase:early}", "env.log={phase:last}")
    assert "info['phase']" in message and "early" in message


def test_a_key_that_never_appears_is_named_and_gets_no_made_up_zero(capsys):
    run = train(*TINY, *PLAIN, "env.log={cots:sum}")
    assert capsys.readouterr().err.count("env.log.cots has logged nothing") == 1
    assert "cots" not in run.metrics_file.read_text()
    assert "env.log.length" in refusal(capsys, *TINY, *PLAIN, "env.log={length:last}")


@given(st.lists(st.tuples(st.integers(1, 300), st.sampled_from([0, 0.3, 1])), min_size=1, max_size=6))
def test_the_mean_over_shared_rows_is_exact_where_only_some_episodes_have_a_value(batches):
    rng, log, rows, values = np.random.default_rng(0), EpisodeLog(), [], []
    for size, share in batches:
        column = np.where(rng.random(size) < share, rng.normal(size=size), np.nan)
        rows += log.add(9_950 + len(values), np.arange(size), {"episode/x": column} if share else {})
        values += column.tolist()
    total = count = 0
    for steps, columns in rows + log.flush():
        for index in range(len(steps)):
            if "episode/x" in (row := {key: it[index] for key, it in columns.items() if np.isfinite(it[index])}):
                total += weight_of(row, "episode/x") * row["episode/x"]
                count += weight_of(row, "episode/x")
    assert (total, count) == (pytest.approx(np.nansum(values)), np.isfinite(values).sum())
