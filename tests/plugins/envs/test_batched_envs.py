import numpy as np
import pytest
from probing import PROBES, SPYING, series, small, spy
from support import ENVS, fingerprint, in_pieces, refusal, train, write

import runner
from runner.envs.vector.action_log import ActionLog

MODES = ["next_step", "same_step", "disabled"]
LESSON = ("+coach=curriculum", "coach.curriculum.lessons=[{parameters:{gravity:5}}]")
BATCHES = f"""
    import gymnasium as gym
    import torch
    from runner import provisional

    def make(num_envs, mode="next_step", task="{ENVS}:Clock", **kwargs):
        copies = [lambda: provisional.import_object(task)(**kwargs)] * num_envs
        return gym.vector.SyncVectorEnv(copies, copy=False, autoreset_mode=gym.vector.AutoresetMode[mode.upper()])

    gym.register("ReusedArray-v0", lambda: provisional.import_object("{ENVS}:Clock")(), disable_env_checker=True)

    class Saving(gym.vector.SyncVectorEnv):
        def __init__(self, num_envs):
            copies = [provisional.import_object("{PROBES}:Counting")] * num_envs
            super().__init__(copies, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)

        def state_dict(self):
            return [env.state_dict() for env in self.envs]

        def load_state_dict(self, state):
            for env, own in zip(self.envs, state):
                env.load_state_dict(own)

    class Drifting(gym.vector.VectorEnv):
        metadata = {{"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}}
        single_observation_space, single_action_space = gym.spaces.Box(-999, 999, (2,)), gym.spaces.Discrete(2)

        def __init__(self, num_envs):
            self.num_envs, self.state, self.time = num_envs, torch.zeros(num_envs, 2), 0

        def reset(self, seed=None, options=None):
            return self.state.numpy().copy(), {{}}

        def step(self, actions):
            if self.time % 2 == 0:
                self.state = self.state + torch.rand(self.num_envs, 2)
                self.pushed = self.state[:, 0]
            self.pushed -= torch.as_tensor(actions)
            self.time += 1
            ended = torch.full((self.num_envs,), self.time % 9 == 0).numpy()
            return self.state.numpy().copy(), self.pushed.numpy().copy(), ended & False, ended, {{}}
"""


def own(name, *more):
    return "env=vector", f"env.id={write('batches.py', BATCHES)}:{name}", *more


@pytest.mark.parametrize("mode", MODES)
def test_no_row_spans_two_episodes_and_the_last_observation_is_the_true_one(mode):
    run = train(*small("ppo"), *SPYING, *own("ReusedArray-v0", f"env.autoreset={mode}"), "updates=2")
    for slot in (0, 1):
        rows = {
            name: np.concatenate([getattr(it, name)[it.valid[:, slot], slot].ravel() for it in spy().seen])
            for name in ("observation", "next_observation", "reward", "terminated", "first")
        }
        # Every fourth step of a next-step env only resets.
        time = np.arange(24 if mode == "next_step" else 32) % 3
        expected = (time, time + 1, time + 1, time == 2, time == 0)
        assert [column.tolist() for column in rows.values()] == [column.tolist() for column in expected]
    assert set(series(run, "episode/return")) == {run.record["eval"]["mean"]} == {6}


@pytest.mark.matrix
@pytest.mark.parametrize("mode", MODES)
def test_masks_in_a_batchs_info_are_honoured(mode):
    task = own("make", f"env.kwargs.mode={mode}", f"env.kwargs.task={PROBES}:Recall", "env.kwargs.masked=true")
    assert train(*small("ppo"), *task, "updates=2").record["status"] == "finished"
    with pytest.raises(AssertionError, match="forbidden"):
        train(*small("ppo"), *task, "updates=2", "env.masks=false")


@pytest.mark.matrix
@pytest.mark.parametrize(
    "task",
    [
        ("env=vector", "env.id=CartPole-v1"),
        *(
            ("env=vector", "env.id=Pendulum-v1", "env.kwargs.max_episode_steps=25", f"env.autoreset={it}")
            for it in MODES
        ),
        ("env=vector", "env.id=CartPole-v1", "env.mode=async", "trainer=threaded"),
        ("env=envpool", "env.id=CartPole-v1", "env.threads=2", "env.frame_stack=2"),
    ],
    ids=["native", *MODES, "async", "envpool"],
)
def test_a_librarys_batch_resumes_exactly(task):
    settings = (*small("ppo"), *task, "steps=250")
    pieces = in_pieces(*settings, "run_dir=a", stop_after=90)
    assert [resume["exact"] for resume in pieces.record["resumes"]] == [True, True]
    assert fingerprint(pieces) == fingerprint(train(*settings, "run_dir=b"))


@pytest.mark.matrix
@pytest.mark.parametrize(
    "task",
    [
        ("Saving",),
        ("CartPole-v1",),
        ("make", f"env.kwargs.task={ENVS.with_name('remembering_envs.py')}:Number", "env.kwargs.mode=disabled"),
        ("Drifting",),
    ],
    ids=lambda it: it[0],
)
def test_a_batch_whose_state_is_saved_or_in_sight_resumes_exactly_without_a_replay(task):
    settings = (*small("ppo"), *own(*task), "steps=150", "env.replay_limit=10")
    pieces = in_pieces(*settings, "run_dir=a", stop_after=90)
    assert [resume["exact"] for resume in pieces.record["resumes"]] == [True]
    assert fingerprint(pieces) == fingerprint(train(*settings, "run_dir=b"))


@pytest.mark.slow
def test_a_batch_with_state_out_of_sight_resumes_exactly_only_within_the_replay_limit(capsys):
    task = own("make", f"env.kwargs.task={ENVS.with_name('remembering_envs.py')}:Counting", "env.kwargs.mode=disabled")
    settings = (*small("ppo"), *task, "steps=150")
    within = in_pieces(*settings, "run_dir=a", stop_after=90)
    assert fingerprint(within) == fingerprint(train(*settings, "run_dir=b"))
    past = in_pieces(*settings, "env.replay_limit=10", "run_dir=c", stop_after=90)
    assert [run.record["resumes"][0]["exact"] for run in (within, past)] == [True, False]
    assert "env.replay_limit" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(("megabytes", "exact"), [(1023, True), (1025, False)])
def test_a_batch_is_replayed_up_to_1_gb_of_actions(megabytes, exact, monkeypatch):
    add = ActionLog.add

    def add_a_large_first_action(log, actions):
        add(log, actions)
        log.nbytes += (log.steps == 1) * megabytes * 2**20

    monkeypatch.setattr(ActionLog, "add", add_a_large_first_action)
    task = own("make", f"env.kwargs.task={ENVS.with_name('remembering_envs.py')}:Counting")
    run = in_pieces(*small("ppo"), *task, "updates=2", stop_after="1updates")
    assert [it["exact"] for it in run.record["resumes"]] == [exact]


def test_envpool_learns_cartpole_and_its_seeds_differ():
    settings = ("env=envpool", "env.id=CartPole-v1", "preset=ppo_cartpole")
    early = [train(*settings, "updates=1", f"seed={seed}", "updater.lr=0") for seed in (0, 1)]
    assert series(early[0], "episode/return") != series(early[1], "episode/return")
    assert early[0].record["recent_return"] < 40 < 150 < train(*settings, "steps=8000").record["eval"]["mean"]


@pytest.mark.matrix(3)
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("env=vector",), "needs env.id"),
        (("env=vector", "env.id=CartPole-v1", "env.workers=2"), "steps its own copies"),
        (("env=vector", "env.id=CartPole-v1", "trainer=episodes"), "trainer=steps, trainer=threaded"),
        (("env=vector", "env.id=CartPole-v1", *LESSON), "env=vector resets itself"),
        (("env=envpool", "env.id=CartPole-v1", *LESSON), "env=envpool resets itself"),
        (("env=vector", "env.id=CartPole-v1", "env.kwargs.gravty=1"), "gravty"),
        (("env=vector", f"env.id={ENVS}:Clock"), "num_envs"),
        (("env=vector", "env.id=FrozenLake-v1", "env.kwargs.map_name=3x3"), "env.kwargs does not fit FrozenLake-v1"),
        (("env=vector", "env.id=Acrobot-v1", "env.kwargs.num_envs=3"), "from env.copies"),
        (("env=envpool", "env.id=CartPole-v1", "env.kwargs.max_episode_steps=many"), "env.kwargs does not fit"),
        (("env=envpool", "env.id=CartPol-v1"), "Did you mean env.id=CartPole-v1?"),
    ],
)
def test_what_a_batch_cannot_do_is_refused(arguments, words, capsys):
    assert words in refusal(capsys, "callbacks=[]", *arguments)


def test_a_tasks_preset_applies_to_a_batch_only_when_it_is_named():
    words = ["env=vector", "env.id=CartPole-v1"]
    gammas = [runner.compose(words + more).part("updater").settings.gamma for more in ([], ["preset=ppo_cartpole"])]
    assert gammas == [0.99, 0.98]
