import json
import math
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import command, fingerprint, in_pieces, train
from teaching import GRID, Corridor, corridor, ranked_games, wander

import runner
from runner import provisional
from runner.cli.main import run_command
from runner_plugins.heatmaps.grids import find_grid
from runner_plugins.imitation.preferences import RankedGames, hold_out, preference_loss, ranking_accuracy
from runner_plugins.teaching.demos import Demos

FIT = ("reward=[trex]", "reward.trex.demos=games", "reward.trex.hidden=[16]", "reward.trex.members=2")
QUICK = ("updater.horizon=32", "updater.epochs=2", "env.copies=2", "evaluator.episodes=1", "steps=256")
TINY = (*corridor(), *FIT, "reward.trex.updates=20", *QUICK)
LEARN = (*FIT, "reward.trex.updates=100", "reward.trex.lr=1e-2", "updater.horizon=32", "updater.epochs=4", "steps=4000")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return ranked_games(tmp_path_factory.mktemp("recorded"), corridor(), 20)


@pytest.fixture
def demos(recorded):
    """Twenty random walks along the corridor, ranked by how far to the right they stayed."""
    return Demos(shutil.copytree(recorded.dir, "games"))


class Reward:
    """A callback that keeps the learned reward for arriving in each cell."""

    @runner.hookimpl
    def on_train_end(self, run):
        signal = run._run.behaviours["default"].updater.reward.parts["trex"]
        self.cells = signal.reward(np.eye(Corridor.CELLS, dtype=np.float32), np.zeros(Corridor.CELLS))


def test_the_preference_loss_has_its_known_values():
    assert preference_loss(torch.tensor([0.0])).item() == pytest.approx(math.log(2))
    assert preference_loss(torch.tensor([1.0])).item() == pytest.approx(0.31326, abs=1e-5)


def test_accuracy_counts_untied_pairs_with_a_chosen_game():
    returns, rank = np.array([5.0, 1, 2, 2]), np.array([0, 1, 1, 2])
    # The pairs are 0-1, 0-2 and 0-3 (right), 1-3 (wrong) and 2-3 (equal).
    assert ranking_accuracy(returns, rank, np.ones(4, bool)) == 3.5 / 5
    assert ranking_accuracy(returns, rank, np.array([False, True, False, False])) == 1 / 2
    assert ranking_accuracy(returns, rank, np.zeros(4, bool)) is None


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 9)), min_size=2, max_size=12), st.floats(0, 0.9))
def test_pairs_are_untied_stretches_of_games_that_are_not_held_out(shapes, share):
    rank, lengths = np.array(sorted([*shapes, (4, 5)])).T
    rng = np.random.default_rng(0)
    held = hold_out(rank, share, rng)
    steps = [100 * game + np.arange(length) for game, length in enumerate(lengths)]
    games = RankedGames(
        [dict.fromkeys(("next_observation", "action", "reward"), it) for it in steps], rank, held, False
    )
    for whole in (0, 1):
        rows, counts = games.draw(8, whole, 4, rng)
        for pair in counts.swapaxes(0, 1):
            halves = [games.observation[rows[half == 1]] for half in pair]
            (better,), (worse,) = (set(half // 100) for half in halves)
            assert rank[better] < rank[worse] and not held[[better, worse]].any()
            spans, full = [len(half) for half in halves], lengths[[better, worse]]
            assert spans == [np.ptp(half) + 1 for half in halves]
            assert max(spans) == (max(full) if whole else min(4, max(full)))
            assert min(spans) == pytest.approx(max(1, max(spans) * min(full) / max(full)), abs=0.501)


@pytest.mark.matrix
@pytest.mark.parametrize("reverse", [False, True])
def test_the_agent_goes_further_than_any_game_in_the_direction_of_the_ranking(demos, reverse):
    demos.rank(demos.ranking()[:: -1 if reverse else 1])
    reward, scores = Reward(), [game.total_reward for game in demos.games()]
    run = train(*corridor(), *LEARN, callbacks=[reward])
    assert run.record["eval"]["mean"] < min(scores) if reverse else run.record["eval"]["mean"] > max(scores)
    sign = -1 if reverse else 1
    assert sign * run.curve("reward/trex/correlation")[-1][1] > 0.9
    assert sign * run.curve("reward/trex/demo_correlation")[-1][1] > 0.9
    assert run.curve("reward/trex/held_out_accuracy")[-1][1] > 0.8
    assert (run.dir / "figures" / "reward_trex.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize(("games", "measured"), [(4, False), (5, True)])
def test_held_out_accuracy_needs_five_games(demos, games, measured):
    demos.rank([[tie[0]] for tie in demos.ranking()[:games]])
    assert bool(train(*TINY, "reward.trex.updates=2", "steps=64").curve("reward/trex/held_out_accuracy")) == measured


def test_games_of_one_length_give_a_reward_with_mean_0_and_spread_1(demos):
    reward = Reward()
    train(*TINY, "reward.trex.held_out=0", callbacks=[reward])
    seen = reward.cells[[cell for play in demos.plays(range(20)) for cell in play.observations[1:]]]
    assert (seen.mean(), seen.std()) == pytest.approx((0, 1), abs=1e-4)


@pytest.mark.matrix
@pytest.mark.parametrize("reverse", [False, True])
def test_games_of_several_lengths_say_whether_to_hurry_or_to_last(reverse):
    ranked_games("games", corridor(door=True), 16, reverse=reverse)
    reward = Reward()
    run = train(*corridor(door=True), *LEARN, "steps=3000", callbacks=[reward])
    assert (reward.cells[:-1].mean() > 0.5) if reverse else (reward.cells[:-1].mean() < -0.5)
    assert run.record["eval"]["lengths"][0] == (Corridor.LIMIT if reverse else Corridor.CELLS // 2)


def test_where_quicker_games_are_better_no_place_pays_for_waiting():
    class Places:
        @runner.hookimpl
        def on_train_end(self, run):
            signal = run._run.behaviours["default"].updater.reward.parts["trex"]
            seen = find_grid(signal.context, signal.agent.spaces).observation
            self.reward = signal.reward(seen, np.zeros(len(seen)))

    ranked_games("games", GRID, 12, wander, at_most=0.6)
    train(*GRID, *FIT, *QUICK, "reward.trex.updates=150", "reward.trex.lr=3e-3", "steps=1", callbacks=[it := Places()])
    assert len(it.reward) == 15 * 4 and it.reward.max() < -0.5


def test_learned_and_true_returns_are_those_of_the_episodes(demos):
    reward = Reward()
    run = train(*TINY, "env.copies=1", "updater.horizon=8", "log_every=1", "steps=80", callbacks=[reward])
    assert [it for _, it in run.curve("reward/trex/true_return")] == [it for _, it in run.curve()] != []
    stuck = train(*TINY, "+env.kwargs.stuck=true", callbacks=[reward])
    middle = Corridor.LIMIT * reward.cells[Corridor.CELLS // 2]
    assert stuck.curve("reward/trex/learned_return")[-1][1] == pytest.approx(middle, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        ("agent=ppo", "updater.horizon=32"),
        ("agent=reinforce", "updater.horizon=32"),
        ("agent=dqn", "updater.warmup=50", "updater.n_step=3", "updater.prioritised=true", "agent.hidden=[16]"),
    ],
    ids=lambda words: words[0],
)
def test_scrambling_the_envs_reward_changes_no_weight(demos, agent):
    def weights(scrambled, *reward):
        run = train(
            *corridor(scrambled=scrambled), *agent, *reward, "env.copies=2", "steps=200", "evaluator.episodes=1"
        )
        return run.record["weights_sha256"]

    assert weights(False) != weights(True)
    plain = weights(False, *FIT, "reward.trex.updates=10")
    ranked_games("scrambled", corridor(scrambled=True), 20).rank(demos.ranking())
    assert weights(True, *FIT, "reward.trex.updates=10", "reward.trex.demos=scrambled") == plain


@pytest.mark.slow
def test_both_stages_send_events_stop_and_resume_exactly(demos, capsys):
    heard = []

    class Listener:
        @runner.hookimpl
        def after_update(self, run, update):
            heard.append((run.stage, run.step, update.number))

    whole = train(*TINY, "run_dir=whole", callbacks=[Listener()])
    assert heard == [*(("reward", n, n) for n in range(1, 21)), *(("train", 64 * n, n) for n in range(1, 5))]
    shown = ("callbacks=[progress]", "callbacks.progress.every=1")
    pieces = in_pieces(*TINY, *shown, "run_dir=pieces", stop_after=10)
    assert [resume["step"] for resume in pieces.record["resumes"]] == [10, 0, 64, 128, 192]
    assert fingerprint(pieces) == fingerprint(whole)
    for key in ("loss", "held_out_accuracy", "learned_return"):
        assert pieces.curve(f"reward/trex/{key}") == whole.curve(f"reward/trex/{key}") != []
    assert pieces.record["notes"]["reward_fits"] == whole.record["notes"]["reward_fits"]
    said = capsys.readouterr().err
    assert all(it in said for it in ("reward  50%", "train  50%", "Resuming at step 10 of the stage reward"))


KILLER = """
import os
import runner


class Killer:
    @runner.hookimpl
    def after_update(self, run):
        if run.place == os.environ["KILL_AT"]:
            os.kill(os.getpid(), 9)


@runner.hookimpl
def runner_register(registry):
    registry.add("callback", "killer", Killer)
"""


@pytest.mark.slow
def test_a_kill_in_either_stage_loses_nothing(demos):
    Path("killer.py").write_text(KILLER)
    words = (*TINY, "run_dir=broken", "plugins=[killer.py]", "callbacks=[killer]", "callbacks.checkpoint.every=6")
    for place in ("step 15 of the stage reward", "step 192"):
        assert command(*words, env=os.environ | {"KILL_AT": place}).returncode == -9
    broken, whole = train(*TINY, "run_dir=broken"), train(*TINY, "run_dir=whole")
    assert fingerprint(broken) == fingerprint(whole)
    assert broken.curve("reward/trex/loss") == whole.curve("reward/trex/loss")
    assert [(it["step"], it["exact"]) for it in broken.record["resumes"]] == [(12, True), (128, True)]


def test_a_preset_for_a_reward_applies_only_with_that_reward():
    assert runner.compose(["env=pendulum", *FIT]).preset == "ppo_pendulum_trex"
    assert runner.compose(["env=pendulum"]).preset == "ppo_pendulum"
    assert runner.compose(["env=cartpole", *FIT]).preset == "ppo_cartpole"
    for agent in ("ppo", "reinforce"):
        assert runner.compose([f"agent={agent}", *GRID, *FIT]).preset == f"{agent}_minigrid_trex"


def test_a_fitted_reward_is_looked_up_under_the_runs_own_root(demos):
    namesake, meant = train(*TINY, "study=fit", "seed=1"), train(*TINY, "study=fit", "root=other")
    loaded = train(*corridor(), *QUICK, "reward=[trex]", "reward.trex.load=fit", "root=other")
    assert fingerprint(loaded) == fingerprint(meant) != fingerprint(namesake)


def test_a_fitted_reward_trains_another_run_as_it_did_its_own(demos, capsys):
    first = train(*TINY, "run_dir=first")
    shutil.rmtree("games")
    again = (*corridor(), *QUICK, "reward=[trex]", "reward.trex.load=first")
    second = train(*again)
    assert fingerprint(second) == fingerprint(first)
    assert {row["stage"] for row, _ in second.metrics()} == {"train"}
    assert train(*again, "reward.trex.load=first/reward.safetensors").dir == second.dir
    assert run_command(["eval", "first"]) == 0
    with pytest.raises(runner.InputError, match=r"reward\.safetensors is a reward for"):
        train("env=cartpole", "reward=[trex]", "reward.trex.load=first")


@pytest.mark.slow
def test_the_ranked_games_and_their_order_are_the_identity_and_nothing_else_in_the_folder(demos):
    def folder(*words):
        return train(*TINY, "stop_after=1", *words).dir

    first, ranks = folder(), demos.ranking()
    demos.ranking_file.write_text(f"# By hand\nranks: {[rank[::-1] for rank in ranks]}")
    assert run_command(["record", "demos=games", "by=random", "episodes=1"]) == 0
    shutil.copytree("games", "moved")
    assert folder("reward.trex.demos=moved") == first
    others = set()
    for changed in (ranks[::-1], [*ranks, [20]], [ranks[0] + ranks[1], *ranks[2:]]):
        demos.rank(changed)
        others.add(folder())
    assert len(others | {first}) == 4


def test_a_fit_that_fails_fails_the_run_with_its_cause():
    ranked_games("games", corridor(stuck=True), 2).rank([[0], [1]])
    with pytest.raises(runner.RunError, match="same everywhere"):
        train(*TINY, "run_dir=run")
    record = runner.RunFolder("run").record
    assert (record["status"], record["steps"]) == ("failed", 0)
    assert "reward.trex.actions=true" in record["error"] and "of the stage reward" in record["error"]
    assert train(*TINY, "reward.trex.actions=true").record["notes"]["reward_fits"][0]["accuracy"] == 1


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.matrix(3)
@pytest.mark.parametrize(
    ("file", "spoil", "message"),
    [
        ("ranking.yaml", Path.unlink, "does not exist"),
        ("ranking.yaml", lambda it: it.write_text("ranks: [[0, 1]]"), "has only one rank"),
        ("ranking.yaml", lambda it: it.write_text("ranks: [0, 99]"), "there is no game 99"),
        ("data/3/part-0.arrow", flip_a_bit, "checksum"),
        ("data/3/part-0.arrow", Path.unlink, "is damaged"),
        ("data/3/metadata.json", lambda it: it.write_text("{}"), "is damaged"),
        ("data/metadata.json", lambda it: it.write_text("{"), "is damaged"),
        ("data/metadata.json", lambda it: it.write_text(json.dumps({"runner": {"format": 2}})), "newer Runner"),
    ],
)
def test_bad_games_get_an_error_that_names_the_file_and_make_no_run(demos, file, spoil, message, capsys):
    spoil(demos.dir / file)
    assert run_command(TINY) == 2
    said = capsys.readouterr().err
    assert f"games/{file}" in said and message in said and not Path("runs").exists()


def test_games_from_other_spaces_or_none_are_refused(demos, capsys):
    assert run_command(["env=cartpole", *FIT]) == run_command(["env=cartpole", "reward=[trex]"]) == 2
    said = capsys.readouterr().err
    assert "games/data/metadata.json describes games with" in said and "reward.trex.demos=DIR" in said
    assert not Path("runs").exists()


def test_a_reward_is_fitted_to_stacked_pictures():
    env = ("env=minigrid", "env.pixels=true", "env.tile_size=5", "env.max_episode_steps=12")
    ranked_games("games", env, 3, wander).rank([[0], [1], [2]])
    run = train(*env, *FIT, *QUICK, "env.frame_stack=2", "reward.trex.updates=15", "reward.trex.lr=3e-3", "steps=1")
    assert run.record["notes"]["reward_fits"][0]["accuracy"] == 1


def test_a_continued_run_has_the_fitted_reward_and_cannot_change_the_fit(demos):
    first = train(*TINY)
    more = (*TINY, "steps=320", f"continue_from={first.dir}")
    with pytest.raises(runner.InputError, match=r"reward\.trex\.smoothing"):
        train(*more, "reward.trex.smoothing=0.5")
    files = [run.dir / "reward.safetensors" for run in (first, train(*more))]
    np.testing.assert_equal(*(provisional.read_archive(file, "reward") for file in files))
