"""env=unity against the stand-in player, whose behaviour Count shows where each agent is."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from demo_writer import row, write_demo
from support import fingerprint, refusal, start, train, wait_until, write
from unity_player import build, events

import runner
from runner import provisional
from runner.cli.main import run_command
from runner.core.streams import Streams
from runner.parts.base import Context

SMALL = ("preset=none", "agent.hidden=[4]", "updater.horizon=8", "updater.epochs=1", "evaluator.episodes=2")
AREA, EPISODE, STEP, LAST, LEVEL = range(5)


def unity(**options):
    return "env=unity", f"env.path={build('game', **options)}"


def told(kind):
    return events("game/Game.x86_64", kind)


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def column(run, key):
    return [it[key] for it, _ in run.metrics() if key in it]


class Scripted:
    memory_size = noise_size = 0

    def __init__(self, spaces, rule):
        self.spaces, self.rule = spaces, rule

    def act(self, observation, memory, mask, rng):
        return np.asarray(self.rule(observation), self.spaces.action.dtype), {}


@contextlib.contextmanager
def playing(words, rule, ticks):
    config = runner.compose(words)
    with contextlib.closing(Context(config, Streams(0)).build(config.part("env"))) as env:
        collector = runner.Collector(env, lambda name: Scripted(env.spaces(name), rule))
        for _ in range(ticks):
            collector.tick()
        yield collector


def by_area(observation):
    return (observation[:, AREA] + observation[:, STEP]) % 5


@pytest.mark.matrix
@pytest.mark.parametrize("options", [{}, {"new_ids": True}, {"version": "1.0.0"}])
def test_each_row_is_one_agents_step_though_agents_decide_and_end_at_different_times(options):
    words = (*unity(behaviours=["Count"], areas=3, lengths=[2, 3, 4], **options), "env.copies=2")
    with playing(words, by_area, 12) as collector:
        tally, steps = collector.drain(), collector.take("Count")
    rows = steps.rows()
    before, after, length = rows["observation"], rows["next_observation"], rows["observation"][:, AREA] + 2
    # The middle area decides at every other step.
    assert sorted(steps.lengths) == [6, 6, 12, 12, 12, 12] and tally.steps == {"Count": 60}
    np.testing.assert_array_equal(after[:, [AREA, EPISODE]], before[:, [AREA, EPISODE]])
    np.testing.assert_array_equal(after[:, STEP], before[:, STEP] + 1)
    np.testing.assert_array_equal([after[:, LAST], rows["action"]], [by_area(before)] * 2)
    np.testing.assert_array_equal(rows["first"], before[:, STEP] == 0)
    np.testing.assert_array_equal(rows["truncated"], (after[:, STEP] == length) & (before[:, AREA] == 1))
    np.testing.assert_array_equal(rows["terminated"], (after[:, STEP] == length) & (before[:, AREA] != 1))
    ended = sorted((it.total_reward, it.length, it.terminated) for it in tally.episodes if it.copy == 1)
    assert ended == [(2, 2, True)] * 6 + [(3, 3, False)] * 2 + [(4, 4, True)] * 3
    assert len({it["seed"] for it in told("seed")}) == len(told("quit")) == 2


@pytest.mark.matrix
@pytest.mark.parametrize("channels_last", [False, True])
def test_joined_pngs_and_mixed_actions_reach_their_places(channels_last):
    def best(seen):
        return np.column_stack([seen["image0"].sum((2, 3)).argmax(1), seen["vector"]])

    with playing(unity(behaviours=["Look"], channels_last=channels_last), best, 3) as collector:
        rows = collector.take("Look").rows()
    np.testing.assert_allclose(rows["reward"], [2] * 12, atol=1e-6)
    np.testing.assert_array_equal(rows["observation"]["image0"].sum(1), [np.arange(200, 230).reshape(5, 6)] * 12)


@pytest.mark.slow
def test_stacked_frames_are_those_of_one_episode():
    with playing((*unity(behaviours=["Count"], areas=1), "env.frame_stack=2"), by_area, 4) as collector:
        rows = collector.take("Count").rows()
    assert rows["observation"][:, [STEP, 5 + STEP]].tolist() == [[0, 0], [0, 1], [1, 2], [0, 0]]
    assert rows["next_observation"][:, [STEP, 5 + STEP]].tolist() == [[0, 1], [1, 2], [2, 3], [0, 1]]


def test_a_groups_rows_say_who_acted_together_also_after_a_member_has_left(monkeypatch):
    wanted = (provisional.GROUP, provisional.GROUP_REWARD)
    monkeypatch.setattr(runner.Env, "wanted_extras", lambda _: wanted)
    with playing(unity(behaviours=["Door"], areas=2), lambda seen: seen[:, 0], 4) as collector:
        rows = collector.take("Door").rows()
    groups, moments = rows[f"info/{provisional.GROUP_MOMENT}"].T
    assert len(set(groups)) == 4
    for group in set(groups):
        assert sorted(moments[groups == group]) == [0, 0, 1]
        assert rows[f"next_info/{provisional.GROUP_SHARE}"][groups == group].sum() == 1


def test_a_run_meets_a_late_behaviour_follows_its_curriculum_and_logs_the_games_statistics():
    lessons = [
        {"parameters": {"level": 1}, "until_progress": 0.4, "min_episodes": 1},
        {"parameters": {"level": {"uniform": [2, 3]}}},
    ]
    # Pick's agents check their masks. In an evaluation they come after all of Count's first episodes have ended.
    words = unity(behaviours=["Count", "Pick"], areas=2, lengths=[1, 3], late={"Pick": 9})
    coach = {"name": ["curriculum"], "curriculum": {"lessons": lessons}}
    more = ("steps=48", "env.parameters.wind=0.5", "env.time_scale=7", "env.areas=3", "log_every=1")
    run = runner.train("callbacks=[]", *words, *SMALL, *more, coach=coach)
    behaviours, (trained, scored) = run.record["behaviours"], (it["pid"] for it in told("start"))
    assert behaviours["Pick"]["updates"] and behaviours["Pick"]["eval"]["lengths"] == [4, 4]
    # The mean of the areas' episodes, and not of all that end, of which most are short.
    assert behaviours["Count"]["eval"]["returns"] == [2, 2]
    first, *drawn = (it["value"] for it in told("parameter") if (it["parameter"], it["pid"]) == ("level", trained))
    assert first == 1 and len(set(drawn)) > 5 and all(2 <= it <= 3 for it in drawn)
    assert [it["value"] for it in told("parameter") if it["parameter"] == "wind"] == [0.5, 0.5]
    assert [it["pid"] for it in told("reset")].count(trained) == 1
    engine = {it["engine"]: it["values"] for it in told("engine") if it["pid"] == scored}
    assert engine == {0: [84, 84], 1: [5], 2: [7], 3: [-1], 4: [60]} and told("seed")[0]["areas"] == 3
    assert set(column(run, "stats/Count/mean")) == {2}
    assert np.all(np.diff(column(run, "stats/Count/last")) > 0)
    # A step of Count reports 1. The reset took two at most before their rows were complete.
    assert 0 <= sum(column(run, "stats/Count/sum")) - behaviours["Count"]["steps"] <= 2
    assert not is_running(trained) and not is_running(scored)


@pytest.mark.matrix
@pytest.mark.parametrize("reward", ["gail", "curiosity", "rnd"])
def test_learned_rewards_train_in_a_game_to_the_end(reward):
    rows = [row(0.5, it / 10, action={"continuous_actions": [0.5, it / 10]}) for it in range(9)]
    write_demo("a.demo", {"action_spec": {"num_continuous_actions": 2}}, rows)
    more = ["reward.gail.demos=a.demo", "reward.gail.every=16"] if reward == "gail" else []
    run = train(*unity(behaviours=["Reach"]), *SMALL, "steps=64", f"reward=[env,{reward}]", *more)
    assert run.state == "finished" and run.record["behaviours"]["Reach"]["updates"] == 2


@pytest.mark.matrix
@pytest.mark.parametrize("fault", ["crash", "hang", "stop"])
def test_a_lost_game_is_started_again_and_no_row_spans_the_loss(fault, capsys):
    words = unity(behaviours=["Count"], areas=1, lengths=[100], fault=fault, fault_at=4)
    with playing(words, by_area, 0) as collector:
        collector.env.settings.timeout = 120 if fault != "hang" else 10
        for _ in range(5):
            collector.tick()
        rows = collector.take("Count").rows()
        assert not is_running(told("start")[0]["pid"])
    assert rows["observation"][:, STEP].tolist() == [0, 1, 0, 1]
    assert rows["truncated"].tolist() == [False, True, False, False]
    assert "NullReferenceException at step 4" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("crash", "(?s)status 3.*env.restarts=1 is used up"),
        ("nan", "NaN.*agent 0 of Pick"),
        ("forbid", "allows nothing"),
    ],
)
def test_a_game_that_cannot_go_on_fails_the_run_with_the_cause(fault, message):
    with pytest.raises(runner.RunError, match=message):
        train(*unity(behaviours=["Pick"], areas=1, fault=fault, fault_at=21, always=True), *SMALL, "env.restarts=1")
    assert not any(is_running(it["pid"]) for it in told("start"))
    (log,) = Path("runs").rglob("player-0.log")
    assert log.read_text().count("NullReferenceException") == len(told("start"))


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["steps", "threaded"])
def test_a_run_repeats_and_its_resume_says_that_it_is_inexact(trainer):
    words = (*unity(late={"Pick": 7}), *SMALL, "steps=128", "encoder=lstm", "encoder.size=4", f"trainer={trainer}")
    assert fingerprint(train(*words, "run_dir=a")) == fingerprint(train(*words, "run_dir=b"))
    train(*words, "run_dir=c", "stop_after=150")
    record = train(*words, "run_dir=c").record
    assert (record["status"], [it["exact"] for it in record["resumes"]]) == ("finished", [False])
    # Training went on in a game with a seed of its own, and the last is the evaluation's.
    seeds = [it["seed"] for it in told("seed")]
    assert seeds[-2] not in seeds[:-2]


@pytest.mark.slow
def test_self_play_rates_games_that_overlap():
    intervals = [f"coach.self_play.{it}" for it in ("save_every=200", "swap_every=50", "change_team_every=300")]
    scoring = ("evaluator=versus", "evaluator.episodes=20")
    words = (*unity(behaviours=["Duel"]), "+coach=self_play", *intervals, "updater.lr=0.01", "updater.horizon=32")
    run = train(*words, *scoring, "steps=1500", "log_every=100")
    assert column(run, "self_play/elo")[-1] > 1200 and run.record["eval"]["metrics"]["losses"] == 0
    assert run.record["eval"]["metrics"]["wins"] >= 18


def test_the_editor_is_played_evaluated_and_may_be_stopped_and_played_again(capsys):
    game, port = build("game", behaviours=["Count"], areas=2, fault="stop"), free_port()

    def is_listening():
        listening = [it.laddr for it in psutil.Process().net_connections() if it.status == psutil.CONN_LISTEN]
        return [it.ip for it in listening if it.port == port]

    def press_play_twice():
        addresses.extend(wait_until(is_listening))
        for _ in range(2):
            subprocess.run([game, "--mlagents-port", str(port)], timeout=300)

    addresses, user = [], threading.Thread(target=press_play_twice)
    user.start()
    run = train("env=unity", f"env.port={port}", *SMALL, "steps=64", "evaluator.every=32", "env.timeout=60")
    user.join()
    assert {it.removeprefix("::ffff:") for it in addresses} == {"127.0.0.1"}
    assert capsys.readouterr().err.count("Press Play") == 2 and len(told("quit")) == 2
    assert column(run, "eval/return")[:2] == [3, 3] and run.record["eval"]["mean"] == 3
    assert set(column(run, "episode/return")) == {3}


@pytest.mark.slow
@pytest.mark.parametrize("whole_group", [False, True])
def test_a_hung_game_does_not_outlive_a_killed_run(whole_group):
    with start(*unity(fault="hang"), *SMALL, "callbacks=[]", start_new_session=True) as process:
        try:
            (hung,) = wait_until(lambda: told("hung"))
        finally:
            (os.killpg if whole_group else os.kill)(process.pid, signal.SIGKILL)
    wait_until(lambda: not is_running(hung["pid"]))


@pytest.mark.matrix(2)
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["env.path=broken"], "exited with status 1.\n       Its log ends with:\n         No display"),
        (["env.path=plain"], "Run: chmod +x 'plain.x86_64'"),
        (["env.path=old"], "version 0.15.0"),
        (["env.path=game", "env.behaviours=[Reach,Pik]"], "Did you mean Pik?"),
        (["env.copies=2"], "give env.path"),
        (["env.path=game", "env.workers=2"], "Use env.copies"),
        (["+coach=curriculum", "coach.curriculum.lessons=[{parameters:{a:text}}]"], "a is 'text'"),
        (["evaluator.env.time_scale=1"], "evaluations borrow"),
        (["env.port=FREE", "env.timeout=0.1"], "press Play"),
        (["env.port=TAKEN"], "in use"),
    ],
)
def test_bad_input_is_refused_with_its_cause(words, message, capsys):
    write("broken.x86_64", "#!/bin/sh\necho No display\nexit 1\n").chmod(0o755)
    write("plain.x86_64", "#!/bin/sh\n")
    for game in (build("game"), build("old", version="0.15.0")):
        Path(f"{game}.jsonl").touch()
    with socket.create_server(("127.0.0.1", 0)) as server:
        words = [it.replace("TAKEN", str(server.getsockname()[1])).replace("FREE", str(free_port())) for it in words]
        assert message in refusal(capsys, "env=unity", "callbacks=[]", *words)


@pytest.mark.slow
def test_check_shows_a_games_behaviours(capsys):
    assert run_command(["check", *unity(behaviours=["Pick"])]) == 0
    assert "MultiDiscrete([3 2])" in " ".join(capsys.readouterr().out.split())
