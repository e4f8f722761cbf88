"""`replay=NAME`: its two spellings for priorities, a user's own, and `replay.demos`."""

import numpy as np
import pytest
from support import fingerprint, in_pieces, refusal, train, write
from teaching import ranked_games

import runner
from runner.identity.hashing import identify
from runner_plugins.algorithms.dqn import DQN
from runner_plugins.teaching.demos import Demos

SMALL = ("preset=none", "agent.hidden=[8]", "updater.batch_size=16", "updater.warmup=20", "evaluator.episodes=1")
DQN_RUN = ("agent=dqn", *SMALL, "steps=60")
DOUBLED = "env.wrappers=[{name:ClipReward,min_reward:2,max_reward:2}]"

GREEDY = """
    import numpy as np
    import runner

    class Greedy(runner.ReplayBuffer):
        def __init__(self, settings, agent, context, capacity):
            super().__init__(settings, agent, context, capacity)
            self.errors = {"latest": np.ones(1_000_000)}

        def draw(self, size, rng):
            return self.batch(np.argsort(-self.errors["latest"][: len(self)] * self.rng.random(len(self)))[:size])

        def reprioritise(self, rows, errors):
            self.errors["latest"][rows] = np.abs(errors)
"""


def test_both_spellings_of_prioritised_replay_train_the_same_weights():
    old = train(*DQN_RUN, "updater.prioritised=true", "updater.priority_alpha=0.9", "updater.priority_beta=linear:0:1")
    new = train(*DQN_RUN, "replay=prioritised", "replay.alpha=0.9", "replay.beta=linear:0:1")
    assert (
        fingerprint(old) == fingerprint(new) != fingerprint(train(*DQN_RUN, "replay=prioritised", "replay.alpha=0.9"))
    )


def test_a_users_own_replay_is_given_errors_and_resumes_with_its_attributes():
    words = (*DQN_RUN, f"replay._target_={write('greedy.py', GREEDY)}:Greedy")
    whole = fingerprint(train(*words, "run_dir=a"))
    assert fingerprint(in_pieces(*words, "run_dir=b", stop_after=40)) == whole
    write("deaf.py", GREEDY.replace("np.abs(errors)", "1"))
    assert fingerprint(train(*DQN_RUN, "replay._target_=deaf.py:Greedy")) != whole


def test_a_users_own_replay_is_asked_for_each_batch_apart(monkeypatch):
    write("sizes.py", "import runner\nclass Sizes(runner.ReplayBuffer): pass")
    sizes, draw = [], runner.ReplayBuffer.draw
    monkeypatch.setattr(
        runner.ReplayBuffer, "draw", lambda self, size, rng: sizes.append(size) or draw(self, size, rng)
    )
    train(*DQN_RUN, "replay._target_=sizes.py:Sizes", "updater.gradient_steps=3")
    assert sizes == [16] * 30


def test_a_behaviour_can_have_a_replay_of_its_own():
    config = runner.compose(["agent=dqn", "behaviours.default.replay=prioritised"])
    assert (config.part("replay").name, config.of("default").part("replay").name) == ("uniform", "prioritised")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("agent=ppo replay=her", "updater=ppo does not learn from replay"),
        ("agent=ppo replay.demos=games", "updater=ppo does not learn from replay"),
        ("agent=random replay=prioritised", "learns nothing"),
        ("agent=dqn replay=uniform updater.prioritised=true", "replay=uniform is selected too"),
        ("agent=dqn replay=prioritised updater.priority_alpha=0.9", "replay.alpha"),
        ("agent=dqn replay.demos=absent", "holds no games"),
    ],
)
def test_a_replay_that_would_have_no_effect_is_refused(words, cause, capsys):
    assert cause in refusal(capsys, *words.split())


def test_an_updater_that_replaces_the_selected_replay_is_refused(monkeypatch):
    def init(self, *arguments, original=DQN.__init__):
        original(self, *arguments)
        self.replay = runner.toolkit.Replay(100, self.agent.spaces.observation)

    monkeypatch.setattr(DQN, "__init__", init)
    assert train(*DQN_RUN).record["updates"] == 10
    with pytest.raises(runner.InputError, match="replay has no effect"):
        train(*DQN_RUN, "replay=prioritised")


@pytest.mark.matrix
@pytest.mark.parametrize(("env", "replay"), [("cartpole", "prioritised"), ("bit_flip", "her")])
def test_demos_are_in_the_replay_before_the_first_step_and_only_once_after_a_resume(env, replay, monkeypatch):
    ranked_games("games", [f"env={env}"], 2)
    recorded, kept, learn = np.concatenate([it.actions for it in Demos("games").plays([0, 1])]), [], DQN.learn

    def learning(self, sample, lr):
        kept.append(self.replay.batch(np.arange(len(self.replay))).action.tolist())
        return learn(self, sample, lr)

    monkeypatch.setattr(DQN, "learn", learning)
    words = (*DQN_RUN, f"env={env}", f"replay={replay}", "replay.demos=games")
    pieces = in_pieces(*words, "run_dir=a", stop_after=40)
    assert (kept[-1][: len(recorded)], len(kept[-1])) == (recorded.tolist(), len(recorded) + 60)
    assert fingerprint(pieces) == fingerprint(train(*words, "run_dir=b"))
    with pytest.raises(runner.InputError, match=f"updater.buffer_size={len(recorded)}"):
        train(*words, "updater.buffer_size=5")


def test_demos_do_not_shorten_the_warm_up_and_are_the_first_rows_to_go(monkeypatch):
    ranked_games("games", ["env=cartpole", "env.max_episode_steps=5", DOUBLED], 2)
    kept = []
    monkeypatch.setattr(DQN, "learn", lambda self, *_: kept.append(self.replay.batch(np.arange(26)).reward) or {})
    train(*DQN_RUN, "replay.demos=games", "updater.buffer_size=26", "updater.update_every=1", "steps=27")
    # Updates begin at step 21, when 10 + 21 rows have come.
    assert [(rewards == 2).sum() for rewards in kept] == [5, 4, 3, 2, 1, 0, 0]


def test_the_rewards_of_demos_identify_a_run_and_their_folder_does_not():
    for folder, more in (("a", ()), ("b", ()), ("c", (DOUBLED,))):
        ranked_games(folder, ["env=cartpole", *more], 1)
    a, b, c = (identify(runner.compose([*DQN_RUN, f"replay.demos={it}"])).hash for it in "abc")
    assert a == b != c
