"""Envs that are legal and awkward, under agents and trainers other than the default ones."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from probing import SPYING, small, spy
from support import TINY, awkward, refusal, toy, train, write

import runner
from runner.identity.hashing import identify
from runner.storage.policies import read_policy
from runner.training.view import behaviours_of

REPLAYING = ("preset=none", "agent.hidden=[16]", "updater.batch_size=16", "updater.warmup=16", "evaluator.episodes=1")


class Scribbler(gym.Env):
    """Gives the same dict, arrays and info at every step, and overwrites them at the next and at a reset."""

    observation_space = gym.spaces.Dict(
        picture=gym.spaces.Box(0, 255, (1, 8, 8), np.uint8), time=gym.spaces.Box(0, 9, (1,))
    )
    action_space = gym.spaces.Discrete(4)

    def __init__(self):
        self.seen, self.info = self.observation_space.sample(), {"action_mask": np.zeros(4, bool)}

    def show(self, time):
        self.seen["picture"][:], self.seen["time"][:] = time, time
        self.info["action_mask"][:] = np.arange(4) == time
        return self.seen

    def reset(self, *, seed=None, options=None):
        return self.show(0), self.info

    def step(self, action):
        return self.show(action + 1), 0.0, False, action == 2, self.info


@pytest.mark.matrix
@pytest.mark.parametrize("trainer", ["steps", "episodes", "threaded"])
def test_a_dict_and_a_mask_that_change_in_place_are_stored_as_they_were(trainer):
    train(*small("ppo", trainer), *SPYING, f"env={__file__}:Scribbler", "encoder=identity", "updates=1")
    rows = spy().seen[0].rows()
    assert set(rows["action"]) == {0, 1, 2}
    for prefix, time in (("", rows["action"]), ("next_", rows["action"] + 1)):
        seen = rows[f"{prefix}observation"]
        assert seen["vector"][:, 0].tolist() == seen["image0"][:, 0, 0, 0].tolist() == time.tolist()
        assert rows[f"{prefix}mask"].argmax(1).tolist() == time.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "trainer"),
    [
        pytest.param(agent, trainer, marks=() if (agent, trainer) == ("dqn", "threaded") else pytest.mark.slow)
        for agent in ("dqn", "ddpg", "td3", "sac")
        for trainer in ("episodes", "pool", "threaded")
    ],
)
def test_a_critic_that_replays_learns_10_in_every_trainer_when_only_a_time_limit_ends_episodes(agent, trainer):
    own = {"dqn": ("updater.update_every=1", "updater.target_every=null"), "sac": ("updater.temperature=1e-9",)}
    task = (*toy("Constant"), "env.max_episode_steps=4", f"env.kwargs.continuous={agent != 'dqn'}", "updater.gamma=0.9")
    rates = ("updater.lr=linear:0.03:0", "updater.tau=0.5", "steps=600", "log_every=20")
    run = train(f"agent={agent}", f"trainer={trainer}", *REPLAYING, *task, *rates, *own.get(agent, ()))
    assert run.curve("train/value")[-1][1] == pytest.approx(10, abs=0.2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("words", [TINY, ("agent=dqn", *REPLAYING), ("agent=sac", "env=pendulum", *REPLAYING)])
def test_a_weight_that_turns_to_nan_fails_the_run_and_is_never_saved(words):
    class Spoiler:
        @runner.hookimpl
        def on_boundary(self, run):
            if run.counters.steps >= 64:
                with torch.no_grad():
                    for weight in behaviours_of(run)["default"].agent.parameters():
                        weight.fill_(float("nan"))

    with pytest.raises(runner.RunError, match=r"NaN|not finite"):
        train(*words, "steps=9999", "callbacks.checkpoint.every=32", "run_dir=run", callbacks=[Spoiler()])
    run = runner.RunFolder("run")
    assert (run.record["status"], run.record["steps"] <= 128) == ("failed", True)
    for file in (run.policy_file, *run.checkpoints.glob("state-*")):
        assert all(np.isfinite(it).all() for it in read_policy(file)["behaviours"]["default"]["weights"].values())


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["observation", "reward", "mask"])
def test_a_bad_number_or_mask_is_named_before_it_enters_a_replay(fault):
    with pytest.raises(runner.RunError, match="in copy 0 at step 5 of its episode 5"):
        train("agent=dqn", *REPLAYING, *awkward("Faulty", fault=fault), "steps=999")


@pytest.mark.matrix(3)
@pytest.mark.parametrize(
    ("words", "fix"),
    [
        ("env=gym env.id=CartPole", "needs its version: env.id=CartPole-v1"),
        ("env.kwargs.max_episode_steps=5", "Use env.max_episode_steps"),
        ("env=FrozenLake-v1 env.kwargs.map_name=9x9", "env.kwargs does not fit FrozenLake-v1: KeyError: '9x9'"),
        ("env=Hopper-v3", "gymnasium-robotics"),
        ("env.wrappers=[{name:TimeLimit,max_episode_steps:0}]", "TimeLimit does not fit"),
        ("env.wrappers=[GrayscaleObservation]", "GrayscaleObservation does not fit"),
        ("env.wrappers=[vector]", "Gymnasium has no vector"),
        ("env=simple_spread env.kwargs.local_ratio=2", "local_ratio is a proportion"),
        ("env=gym env.id=mine.py:Lacking-v0", "needs the package a_missing_library"),
        ("env=gym env.id=mine.py:Needy-v0", "required positional argument: 'size'"),
        ("env=gym env.id=mine.py:Other-v0", "gymnasium.Env"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_an_env_that_its_library_cannot_make_is_refused_with_the_cause(capsys, words, fix):
    points = {"Lacking": "'a_missing_library:Env'", "Needy": "lambda size: None", "Other": "lambda: object()"}
    write(
        "mine.py", "import gymnasium\n" + "".join(f"gymnasium.register('{k}-v0', {it})\n" for k, it in points.items())
    )
    assert fix in refusal(capsys, *words.split(), "callbacks=[]")


def test_an_envs_arguments_may_have_any_name():
    write("mine.py", "import gymnasium\ndef make(key, function): return gymnasium.make('CartPole-v1')")
    assert train(*TINY, "steps=32", "env=mine.py:make", "env.kwargs={key:1,function:2}").record["status"] == "finished"


def test_a_wrapper_that_is_registered_with_an_env_is_part_of_the_identity(monkeypatch):
    wrapper = gym.envs.registration.WrapperSpec("Shaped", "shaping:Shaped", {})
    spec = gym.envs.registration.EnvSpec(
        "Shaped-v0", gym.spec("CartPole-v1").entry_point, additional_wrappers=(wrapper,)
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    monkeypatch.syspath_prepend(write("shaping.py", "class Shaped: ...").parent.absolute())
    assert list(identify(runner.compose(["env=Shaped-v0"])).code) == ["shaping.py"]
