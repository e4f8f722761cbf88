import pytest
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.utils.env_logger import EnvLogger
from support import fingerprint, in_pieces, refusal, train
from toy_games import game

import runner
from runner_plugins.self_play.coach import SelfPlay
from runner_plugins.self_play.ratings import expected_score, rate

QUICK = ("env.copies=4", "updater.horizon=8", "updater.epochs=2", "evaluator.episodes=2")
DUEL = (*game("Crowd", names="[player_0,player_1]"), *QUICK)


def self_play(**settings):
    return "+coach=self_play", *(f"coach.self_play.{key}={value}" for key, value in settings.items())


def series(run, key):
    return [row[key] for row, _ in run.metrics() if key in row]


class Episodes(list):
    @runner.hookimpl
    def on_episode_end(self, episode):
        self.append(episode)


def test_a_player_200_points_ahead_is_expected_to_score_0_75975():
    assert expected_score(1400, 1200) == pytest.approx(0.75975, abs=1e-5)
    assert rate(1400, 1200, 1, k=10) == pytest.approx((1402.4025, 1197.5975), abs=1e-4)


@given(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6), st.sampled_from([0, 0.5, 1]))
def test_the_two_changes_of_rating_sum_to_zero(first, second, result):
    assert sum(rate(first, second, result, k=16)) == pytest.approx(first + second, abs=1e-6)


def test_one_team_learns_at_a_time_and_only_its_steps_count():
    run = train(*DUEL, *self_play(change_team_every=64), "steps=192", callbacks=[episodes := Episodes()])
    assert run.record["steps"] == sum(episode.length for episode in episodes) == 192
    assert len({(episode.copy, episode.number) for episode in episodes}) == len(episodes)
    # The games that are under way at a change, 16 steps of them, end as they began.
    assert [it.player for it in episodes] == ["player_0"] * 20 + ["player_1"] * 16 + ["player_0"] * 12


def test_opponents_come_from_the_window_or_are_the_latest_as_often_as_asked(monkeypatch):
    chosen, stand_in = [], SelfPlay.stand_in

    def spy(coach, turn):
        if (name := stand_in(coach, turn)) and coach.saved:
            chosen.append((int(name.partition("@")[2]), coach.saved, len(coach.snapshots)))
        return name

    monkeypatch.setattr(SelfPlay, "stand_in", spy)
    settings = self_play(window=3, latest=0.25, save_every=128, swap_every=1)
    train(*DUEL, *settings, "env.copies=32", "updater.horizon=4", "updater.epochs=1", "steps=2048")
    assert {saved - number for number, saved, _ in chosen if number} == {0, 1, 2}
    assert sum(not number for number, _, _ in chosen) / len(chosen) == pytest.approx(0.25, abs=0.06)
    assert max(kept for _, _, kept in chosen) <= 4


def test_the_rating_rises_against_a_past_that_stays_as_it_was():
    settings = (*DUEL, "steps=640", "log_every=64", "updater.lr=0.003")
    against_past = train(*settings, *self_play(latest=0, swap_every=1))
    assert series(against_past, "self_play/score")[-1] > 0.8
    assert series(against_past, "self_play/elo")[-1] > 1300
    assert set(series(train(*settings, *self_play(latest=1)), "self_play/elo")) == {1200}


def test_teams_of_different_behaviours_both_spend_their_budgets():
    run = train(*game("Crowd"), *QUICK, *self_play(change_team_every=1000), "steps=64")
    assert all(it["updates"] == 2 for it in run.record["behaviours"].values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        ("updater.horizon=8", "updater.epochs=1", "encoder=lstm"),
        ("agent=dqn", "updater.warmup=20", "updater.update_every=16", "agent.hidden=[8]"),
        ("agent=reinforce", "trainer.episodes=8"),
    ],
    ids=["ppo", "dqn", "reinforce"],
)
def test_snapshots_and_ratings_resume_exactly_and_no_move_is_illegal(learner, monkeypatch):
    monkeypatch.setattr(EnvLogger, "warn_on_illegal_move", lambda: pytest.fail("an illegal move"))
    coach = self_play(window=2, latest=0.2, save_every=50, swap_every=30, change_team_every=70)
    settings = ("env=tictactoe", "env.copies=4", *learner, *coach, "steps=300", "log_every=30", "evaluator.episodes=2")
    whole, pieces = train(*settings), in_pieces(*settings, "run_dir=pieces", stop_after=170)
    assert fingerprint(pieces) == fingerprint(whole)
    assert series(pieces, "self_play/elo") == series(whole, "self_play/elo")
    assert len(set(series(whole, "self_play/elo"))) > 2


def test_versus_counts_results_as_each_team():
    # The second player of Alternate always gets less, whatever is played.
    verdict = train(*game("Alternate"), *QUICK, "steps=32", "evaluator=versus", "evaluator.episodes=7").record["eval"]
    assert [verdict["metrics"][key] for key in ("wins", "draws", "losses")] == [4, 0, 3]
    assert (verdict["metrics"]["first/wins"], verdict["metrics"]["second/losses"]) == (4, 3)
    assert verdict["returns"] == [64] * 4 + [46] * 3


@pytest.mark.slow
def test_a_finished_run_is_scored_again_once_its_opponent_has_other_weights(capsys):
    words, reused = (*DUEL, "steps=32", "evaluator=versus"), []
    for seed in (1, 1, 2):
        train(*words, f"seed={seed}", "run_dir=rival", "fresh=true")
        capsys.readouterr()
        train(*words, "evaluator.opponent=rival")
        reused.append("Already finished" in capsys.readouterr().err)
    assert reused == [False, True, False]


def test_versus_plays_a_saved_opponent():
    settings = (
        *DUEL,
        "updater.lr=0.01",
        "updater.gamma=0",
        "updater.epochs=10",
        "steps=512",
        "evaluator=versus",
        "evaluator.episodes=40",
    )
    best = train(*settings)
    assert best.record["eval"]["metrics"]["wins"] > 30
    assert train(*settings, "seed=1", f"evaluator.opponent={best.dir}").record["eval"]["metrics"]["draws"] == 40


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("+coach=self_play", "has one player"),
        ("env=tictactoe +coach=self_play trainer=threaded", "collects during updates"),
        ("env=tictactoe +coach=self_play trainer=pool", "hold only the latest policy"),
        ("evaluator=versus", "has one player"),
        ("env=tictactoe +coach=self_play coach.self_play.save_every=5min", "cannot be clock time"),
        ("env=tictactoe evaluator=versus evaluator.opponent=nobody.safetensors", "nobody.safetensors"),
    ],
)
def test_bad_input_is_refused_with_its_cause(capsys, words, cause):
    assert cause in refusal(capsys, *words.split())


def test_a_game_with_one_team_is_refused():
    with pytest.raises(runner.InputError, match="needs two teams"):
        train(*DUEL, *self_play(), "env.teams={player_*:us}", "steps=1000")


def test_a_learning_team_that_leaves_for_good_does_not_keep_the_run_alive(capsys):
    words = (*game("Visitor"), *QUICK, *self_play(change_team_every=32), "steps=128")
    run = train(*words, "run_dir=whole")
    assert run.record["behaviours"]["red"]["updates"] == 128 // 32
    assert "guest stopped appearing" in capsys.readouterr().err
    assert fingerprint(in_pieces(*words, "run_dir=pieces", stop_after=100)) == fingerprint(run)
