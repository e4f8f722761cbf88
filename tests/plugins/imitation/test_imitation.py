import numpy as np
import pytest
from probing import PROBES
from support import fingerprint, in_pieces, train
from teaching import Corridor, balance, corridor, ranked_games

import runner
from runner.toolkit import Batch
from runner_plugins.imitation.gail import end_log_odds

SHORT = ("env=cartpole", "env.max_episode_steps=100")
CLONE = ("agent=bc", "trainer.demos=games", "evaluator.episodes=3")
GAIL = ("reward=[gail]", "reward.gail.demos=games", "reward.gail.every=16", "updater.horizon=32", "updater.epochs=4")


def test_a_clone_balances_the_pole_and_ppo_starts_from_it():
    ranked_games("games", SHORT, 3, balance)
    clone = train(*SHORT, *CLONE, "steps=400", "updater.lr=3e-3", "run_dir=clone").record
    assert (clone["eval"]["mean"], clone["steps"], clone["updates"], clone["episodes"]) == (100, 400, 400, 0)
    ppo = (*SHORT, "agent=ppo", "steps=1", "updater.epochs=1", "updater.lr=0", "evaluator.episodes=3")
    assert train(*ppo).record["eval"]["mean"] < 60
    assert train(*ppo, "init_from=clone").record["weights_sha256"] == clone["weights_sha256"]
    # Without the preset PPO has a normaliser, which must not move the clone's inputs.
    run = train(*ppo, "init_from=clone", "preset=none", "updater.horizon=16")
    normaliser = runner.load_policy(run.dir).agent.normaliser
    assert run.record["eval"]["mean"] == 100 and normaliser.scale.tolist() == pytest.approx([1] * 4)


def test_a_clone_of_the_best_games_copies_their_continuous_action_in_the_envs_units():
    env, pushes = ("env=pendulum", "env.max_episode_steps=30"), iter([1.5] * 30 + [-2] * 30)
    demos = ranked_games("games", env, 2, lambda observation: [next(pushes)])
    demos.rank([[0], [1]])
    run = train(*env, *CLONE, "trainer.best=1", "steps=300", "agent.hidden=[]", "updater.lr=linear:3e-2:0")
    observation = demos.plays([0])[0].observations[9]
    assert runner.load_policy(run.dir).act(observation) == pytest.approx([1.5], abs=0.1)


@pytest.mark.parametrize(("masks", "options"), [(True, 2), (False, 4)])
def test_a_clone_learns_under_the_games_masks_only_if_it_will_play_under_them(masks, options):
    env = ("env=gym", f"env.id={PROBES}:Recall", "env.kwargs.masked=true")
    ranked_games("games", env, 2)
    run = train(*env, *CLONE, f"env.masks={masks}", "steps=2", "stop_after=1", "log_every=1")
    assert run.curve("train/entropy") == [(1, pytest.approx(np.log(options), abs=0.01))]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "stop_after"),
    [((*CLONE, "steps=30", "agent.normalise=true"), 12), ((*GAIL, "steps=700", "reward.gail.buffer_size=300"), 256)],
    ids=["bc", "gail"],
)
def test_imitation_resumes_exactly_and_never_sees_the_envs_reward(words, stop_after):
    ranked_games("games", corridor(), 3)
    whole = fingerprint(train(*corridor(), *words))
    assert fingerprint(in_pieces(*corridor(), *words, "run_dir=pieces", stop_after=stop_after)) == whole
    assert fingerprint(train(*corridor(scrambled=True), *words))[0] == whole[0]


@pytest.mark.matrix
@pytest.mark.parametrize(("step", "length"), [(1, Corridor.CELLS // 2), (0, Corridor.LIMIT)], ids=["leaves", "stays"])
def test_gail_ends_its_episodes_only_if_the_games_do(step, length):
    ranked_games("games", corridor(door=True), 3, lambda observation: step)
    run = train(*corridor(door=True), *GAIL, "steps=3000", "evaluator.episodes=1")
    assert run.record["eval"]["lengths"] == [length]
    assert abs(np.mean([it for _, it in run.curve("episode/length")[-30:]]) - length) < 2
    assert (run.dir / "figures" / "reward_gail.png").exists()


def test_the_end_has_the_log_odds_of_how_often_each_side_comes_to_it():
    assert end_log_odds(0.1, 0.1) == 0
    assert end_log_odds(0.01, 0.04) == -end_log_odds(0.04, 0.01) == pytest.approx(-1.38629, abs=1e-5)
    assert end_log_odds(0, 1e-9) == end_log_odds(0, 0.5) == end_log_odds(1e-9, 0.5) == -end_log_odds(0.5, 1e-9) == -5


def test_an_end_that_the_agent_has_not_come_to_is_not_the_best_state_for_that():
    class Odds:
        @runner.hookimpl
        def on_train_end(self, run):
            self.signal = run._run.behaviours["default"].updater.reward.parts["gail"]

    ranked_games("games", ["env=cartpole"], 3)
    too_short_to_fall = ("env=cartpole", "env.max_episode_steps=5", "preset=none", "env.copies=1", "steps=32")
    train(*too_short_to_fall, *GAIL, "evaluator.episodes=1", callbacks=[seen := Odds()])
    assert seen.signal.end_log_odds == pytest.approx(np.log(seen.signal.demos["terminated"].mean() / (0.5 / 32)))


def test_an_end_that_no_game_comes_to_stays_the_worst_after_the_agent_has_stopped_coming_to_it():
    class Rewards:
        @runner.hookimpl
        def on_train_end(self, run):
            signal = run._run.behaviours["default"].updater.reward.parts["gail"]
            steps = {"observation": np.eye(Corridor.CELLS, dtype=np.float32), "action": np.ones(Corridor.CELLS)}
            ends = np.zeros(Corridor.CELLS, bool), np.ones(Corridor.CELLS, bool)
            self.going, self.ending = (signal(Batch(steps | {"terminated": it})) for it in ends)

    ranked_games("games", corridor(), 3, lambda observation: 0)
    # A discriminator as sure as this one would otherwise put some steps below the end.
    sure = ("reward.gail.smoothing=0", "reward.gail.lr=3e-2", "updater.gamma=0.9")
    train(*corridor(), *GAIL, *sure, "steps=512", "evaluator.episodes=1", callbacks=[seen := Rewards()])
    for_ever = seen.going + 0.9 * seen.going.min() / (1 - 0.9)
    assert seen.going.min() < -0.1 and (seen.ending <= for_ever + 1e-4).all()


def test_gail_trains_an_agent_that_replays():
    ranked_games("games", corridor(), 3, lambda observation: 0)
    dqn = ("agent=dqn", "agent.hidden=[16]", "updater.warmup=200", "updater.lr=3e-3", "updater.gamma=0.8", "steps=1500")
    run = train(*corridor(), *dqn, *GAIL[:3], "evaluator.episodes=1")
    # From the middle, straight to the left end, which the env itself pays least for.
    assert run.record["eval"]["mean"] == 3 + 2 + 1


@pytest.mark.matrix(2)
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["agent=bc"], "trainer.demos must name"),
        (["agent=bc", "demos=games"], "Did you mean trainer.demos"),
        (["agent=bc", "trainer=steps"], "These would work: trainer=offline"),
        (["agent=ppo", "trainer=offline"], "learns from the agent's own steps"),
        ([*CLONE, "episodes=3"], "plays none"),
        ([*CLONE, "trainer.best=9"], "ranking.yaml ranks 2"),
        ([*GAIL, "reward.gail.best=9"], "ranking.yaml ranks 2"),
        ([*CLONE, "encoder=lstm"], "env.frame_stack"),
        ([*CLONE, *GAIL[:2]], "uses no reward"),
        ([*CLONE, "env=pendulum"], "metadata.json describes games with"),
        (["reward=[gail]", "reward.gail.demos=nowhere"], "nowhere holds no games"),
    ],
)
def test_what_cannot_work_is_refused(words, message):
    ranked_games("games", SHORT, 2)
    with pytest.raises(runner.InputError, match=message):
        train(*words)


@pytest.mark.matrix(2)
@pytest.mark.parametrize("reward", ["trex", "gail"])
@pytest.mark.parametrize(
    "aux",
    [
        "aux=[reward_prediction]",
        "aux=[horde] aux.horde.trains_encoder=true",
        "aux=[horde] aux.horde.demons={value:{},shock:{cumulant:{name:prediction_error,of:value},trains_encoder:true}}",
    ],
)
def test_a_loss_that_would_leak_the_envs_reward_is_refused(reward, aux):
    ranked_games("games", corridor(), 4)
    words = (*corridor(), f"reward.{reward}.demos=games")
    with pytest.raises(runner.InputError, match="trains the encoder on the env's reward"):
        train(*words, f"reward=[{reward}]", *aux.split())


@pytest.mark.slow
def test_a_demon_that_only_watches_the_envs_reward_changes_no_weight():
    ranked_games("games", corridor(), 3)
    plain, scrambled = (train(*corridor(scrambled=it), *GAIL, "aux=[horde]", "steps=1") for it in (False, True))
    assert fingerprint(plain)[0] == fingerprint(scrambled)[0]


def test_gail_follows_the_discount_of_a_continued_run():
    class Discount:
        @runner.hookimpl
        def on_train_end(self, run):
            self.gamma = run._run.behaviours["default"].updater.reward.parts["gail"].gamma

    ranked_games("games", corridor(), 3)
    words = (*corridor(), *GAIL, "env.copies=2")
    first = train(*words, "steps=64")
    train(*words, "steps=128", "updater.gamma=0.5", f"continue_from={first.dir}", callbacks=[seen := Discount()])
    assert seen.gamma == 0.5
