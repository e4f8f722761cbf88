"""What an updater is handed, whatever the env does."""

import gc
import tracemalloc

import numpy as np
import pytest
from support import TINY, awkward, fingerprint, in_pieces, refusal, toy, train, write

import runner
from runner import provisional
from runner.storage.policies import read_policy

KEEPER = """
    import runner

    KEPT = []

    class Keeper(runner.Updater):
        def steps_wanted(self, slots):
            return 4 * slots

        def update(self):
            KEPT.append(self.steps)

    @runner.hookimpl
    def runner_register(registry):
        registry.add("updater", "keeper", Keeper)
"""


def handed_over(*words):
    write("keeper.py", KEEPER)
    train("plugins=[keeper.py]", "updater=keeper", "updates=2", "evaluator.episodes=1", "fresh=true", *words)
    kept = provisional.import_object("keeper.py:KEPT")
    return [kept.pop(0), kept.pop(0)]


def test_rows_are_copies_and_never_span_two_episodes():
    first, second = handed_over(*toy("Clock"), "env.copies=2")

    def column(name):
        return np.concatenate([getattr(first, name), getattr(second, name)])[:, 1].ravel().tolist()

    assert column("observation") == [0, 1, 2, 0, 1, 2, 0, 1]
    assert column("next_observation") == column("reward") == [1, 2, 3, 1, 2, 3, 1, 2]
    assert column("terminated") == [0, 0, 1, 0, 0, 1, 0, 0]
    assert column("first") == [1, 0, 0, 1, 0, 0, 1, 0]
    assert not any(column("truncated"))


def test_a_time_limit_truncates_and_stacked_frames_start_anew():
    steps, _ = handed_over(*toy("Clock"), "env.max_episode_steps=2", "env.frame_stack=2")
    assert (steps.truncated[:, 0].tolist(), steps.terminated.any()) == ([0, 1, 0, 1], False)
    assert steps.observation[:, 0].tolist() == [[0, 0], [0, 1], [0, 0], [0, 1]]
    assert steps.next_observation[1, 0].tolist() == [1, 2]


def test_two_seeds_with_eight_copies_each_share_no_env_stream():
    starts = [handed_over("env=cartpole", f"seed={seed}")[0].observation[0] for seed in (1, 2)]
    assert len(np.unique(np.concatenate(starts), axis=0)) == 16


@pytest.mark.parametrize(("ending", "value"), [("env.max_episode_steps=5", 10), ("env.kwargs.length=1", 1)])
def test_the_critic_bootstraps_at_a_time_limit_and_not_at_an_end(ending, value):
    settings = ("updater.gamma=0.9", "updater.lr=1e-2", "updater.epochs=5", "steps=2000", "log_every=1")
    run = train(*TINY, *toy("Constant"), ending, *settings, "reward.env.scale=false")
    assert run.curve("train/value")[-1][1] == pytest.approx(value, abs=0.2)


def test_a_last_minibatch_of_one_row_gives_no_nan():
    run = train(*TINY, "env.copies=1", "updater.horizon=65", "updater.batch_size=64")
    assert (run.record["gradient_steps"], len(run.curve("train/policy_loss"))) == (4, 1)


@pytest.mark.matrix(2)
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("observation", "an observation with NaN or infinity, in copy 0 at step 5 of its episode 5"),
        ("reward", "the reward inf, in copy 0 at step 5 of its episode 5"),
        ("none", "the reward None, in copy 0 at step 5 of its episode 5"),
        ("shape", "does not fit its .* in copy 0 at step 5 of its episode 5"),
        ("mask", "mask that allows nothing, in copy 0 at step 5 of its episode 5"),
        ("huge", "not finite"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_bad_number_fails_the_run_at_once_and_the_last_checkpoint_is_clean(fault, message):
    with pytest.raises(runner.RunError, match=message):
        train(
            *TINY,
            *awkward("Faulty", fault=fault),
            "reward.env.scale=false",
            "callbacks.checkpoint.every=1",
            "run_dir=run",
        )
    run = runner.RunFolder("run")
    saved = read_policy(max(run.checkpoints.glob("state-*")))
    assert (run.record["status"], saved["steps"]) == ("failed", 64)
    assert "The run was at step" in run.record["error"]
    assert all(np.isfinite(it).all() for it in saved["behaviours"]["default"]["weights"].values())


def test_a_failed_run_resumes_from_its_checkpoint_with_each_point_once():
    settings = (*TINY, *awkward("Faulty", fault="raise", once=True), "callbacks.checkpoint.every=1")
    with pytest.raises(ValueError, match="upset"):
        train(*settings, "run_dir=broken")
    resumed = train(*settings, "run_dir=broken")
    assert (fingerprint(resumed), resumed.record["error"]) == (fingerprint(train(*settings)), None)


@pytest.mark.matrix
@pytest.mark.parametrize("place", ["observation", "info", "method"])
def test_masks_are_honoured_in_training_and_evaluation_and_by_the_saved_policy(place):
    policy = runner.load_policy(train(*TINY, *awkward("Masked", place=place)).dir)
    for action, mask in enumerate(np.eye(5, dtype=np.int8)):
        seen = ({"action_mask": mask},) if place == "observation" else ({"blank": mask * 0}, mask)
        assert policy.act(*seen) == action
    with pytest.raises(runner.InputError, match="allows nothing"):
        policy.act({"action_mask": np.zeros(5), "blank": np.zeros(5)}, np.zeros(5))
    with pytest.raises(AssertionError, match="forbidden"):
        train(*TINY, *awkward("Masked", place=place), "env.masks=false")


def test_wrappers_are_named_in_the_config_and_resume():
    write(
        "mine.py",
        """
        import gymnasium as gym

        class Times(gym.RewardWrapper):
            def __init__(self, env, factor):
                super().__init__(env)
                self.factor = factor

            def reward(self, reward):
                return reward * self.factor
        """,
    )
    wrappers = "env.wrappers=[{name:mine.py:Times,factor:-10},{name:ClipReward,min_reward:-2},TimeAwareObservation]"
    settings = (*TINY, *toy("Clock"), "env.max_episode_steps=9", wrappers)
    run = in_pieces(*settings, "run_dir=pieces", stop_after=64)
    assert (run.record["eval"]["mean"], fingerprint(run)) == (-60, fingerprint(train(*settings)))


def test_an_env_with_a_state_dict_resumes_exactly_what_replay_cannot_reach():
    settings = (*TINY, *awkward("TiringAndSaved"))
    assert fingerprint(in_pieces(*settings, "run_dir=pieces", stop_after=64)) == fingerprint(train(*settings))


def test_an_env_that_cannot_be_replayed_resumes_with_a_warning_and_is_recorded(capsys):
    run = in_pieces(*TINY, *awkward("Unseeded", length=7), stop_after=64)
    assert [resume["exact"] for resume in run.record["resumes"]] == [False]
    assert "state_dict" in capsys.readouterr().err


@pytest.mark.slow
def test_a_resume_replays_100_000_steps_of_an_episode_and_is_inexact_past_them(capsys):
    words = (*TINY, "env=gym", "env.id=MountainCar-v0", "env.max_episode_steps=200_000", "evaluator.max_steps=5")
    words += ("env.copies=1", "updater.horizon=1000", "updater.batch_size=1000", "updater.lr=0", "steps=102_000")
    # Without pushes worth the name, the car never leaves the valley.
    write("weak.py", "import gymnasium as gym\ndef Weak(env):\n    env.unwrapped.force = 1e-6\n    return env")
    words += ("env.wrappers=[weak.py:Weak]",)
    assert [train(*words, f"stop_after={it}").record["steps"] for it in (100_000, 1000)] == [100_000, 101_000]
    record = train(*words).record
    assert (record["status"], [it["exact"] for it in record["resumes"]]) == ("finished", [True, False])
    assert "the actions of its running episode were not kept" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("reset", "fix"),
    [
        ("def reset(self): return 0", "def reset(self, *, seed=None, options=None)"),
        ("def reset(self, seed=None): return 0", "must return (observation, info)"),
        ("def reset(self, seed=None): return 7, {}", "does not fit"),
        ("def reset(self, seed=None): return 0, {}\n    def step(self, action): return 0, 1, False, {}", "truncated"),
    ],
)
def test_an_env_in_an_older_style_is_told_what_to_change(capsys, reset, fix):
    spaces = "observation_space = action_space = gym.spaces.Discrete(2)"
    write("mine.py", f"import gymnasium as gym\nclass Old(gym.Env):\n    {spaces}\n    {reset}")
    assert fix in refusal(capsys, "env=mine.py:Old", "callbacks=[]")


@pytest.mark.slow
def test_memory_is_flat_once_the_buffers_are_full():
    class Gauge:
        def __init__(self):
            self.held = []

        @runner.hookimpl
        def on_boundary(self, run):
            if run.step in (640, 6400):
                gc.collect()
                self.held.append(tracemalloc.get_traced_memory()[0])
            if run.step == 32:
                tracemalloc.start()

    gauge = Gauge()
    try:
        train(*TINY, *toy("Clock"), "steps=6400", callbacks=[gauge])
    finally:
        tracemalloc.stop()
    # Keeping one more float for each of the 1,920 episodes in between would take 60 kB.
    assert gauge.held[1] - gauge.held[0] < 50_000
