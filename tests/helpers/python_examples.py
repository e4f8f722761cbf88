"""How to run each Python example of a manual: what its page takes for granted, and what it says will happen."""

import contextlib
import importlib
import io
import math
import shutil
import textwrap
from pathlib import Path

import gymnasium as gym
import numpy as np
from manual import CHECKOUT, RUN, blocks, words_of
from reader import SMALL
from support import TINY, fingerprint, in_pieces, train, write
from teaching import ranked_games

import runner
from runner.cli.main import run_command

#: By some words of the example, which stay the same from one release to the next.
_SCENES = {}


def run(code, monkeypatch):
    for name, budget in (("train", SMALL), ("start", ("steps=20000", *SMALL[1:]))):
        monkeypatch.setattr(runner, name, _on_a_budget(getattr(runner, name), budget))
    scene_of(code)(code)


def scene_of(code):
    found = [scene for words, scene in _SCENES.items() if words in code]
    assert len(found) == 1, f"tests/helpers/python_examples.py must have one scene for this example:\n{code}"
    return found[0]


def _on_a_budget(function, budget):
    """`support.train` passes `callbacks`, and sets its own budget."""

    def call(*words, **options):
        return function(*words, **options) if options else function(*words, *budget, "~callbacks=mlflow")

    return call


def _scene(words):
    return lambda function: _SCENES.setdefault(words, function)


def _execute(code, **given):
    """The names that it leaves, and the lines that it prints as `printed`."""
    names = {"__name__": "__main__", **given}
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, names)
    return names | {"printed": printed.getvalue().splitlines()}


def _resumes_exactly(*words):
    pieces = in_pieces(*words, "run_dir=pieces", stop_after=64)
    assert all(it["exact"] for it in pieces.record["resumes"])
    assert fingerprint(pieces) == fingerprint(train(*words, "run_dir=whole"))
    return pieces


@_scene('PPO("MlpPolicy"')
def stable_baselines(code):
    """Another library's program has the settings of the command that its page sets beside it."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    model = _execute(code.replace("100_000", "1"), PPO=PPO, make_vec_env=make_vec_env)["model"]
    command = blocks(CHECKOUT / "docs/coming-from.md", "")[0].replace("\\\n", " ")
    config = runner.compose(words_of(command))
    ours = config.part("updater").settings
    assert (config.part("env").settings.copies, ours.horizon) == (model.n_envs, model.n_steps)
    assert (ours.batch_size, ours.epochs, ours.gamma) == (model.batch_size, model.n_epochs, model.gamma)
    assert (ours.lr(0), ours.clip(0), ours.entropy(0)) == (model.learning_rate, model.clip_range(1), model.ent_coef)
    assert (ours.gae_lambda, ours.value_weight) == (model.gae_lambda, model.vf_coef)


@_scene("runner.train(env=")
def keywords(code):
    names = _execute(code)
    assert names["run"].state == "finished" and names["table"]["episode/return"].count()
    assert 1 <= float(names["printed"][0]) <= 500


@_scene('runner.train("')
def training(code):
    names = _execute(code)
    assert names["run"].state == "finished" and names["printed"][0].startswith(str(names["run"].dir))


@_scene("runner.start(")
def steering(code):
    try:
        names = _execute(code)
        assert [run.state for run in names["runs"]] == ["finished"] * 3
    finally:
        for run in runner.RunHandle.under("runs"):
            run.stop()
    training, *scores = names["printed"]
    assert training.startswith("[False, ") and len(scores) == 4 and all(1 <= float(it) <= 20 for it in scores)


@_scene("runner.load_policy(")
def loading(code):
    shutil.copytree(RUN, "RUN")
    names = _execute(code)
    assert names["action"] in names["env"].action_space


@_scene("(runner.Trainer)")
def trainer(code):
    hook = "@runner.hookimpl\ndef runner_register(registry): registry.add('trainer', 'sixteen', Sixteen)"
    write("sixteen.py", f"import runner\n{code}{hook}")
    assert fingerprint(_resumes_exactly(*TINY, "plugins=[sixteen.py]", "trainer=sixteen")) == fingerprint(RUN)


@_scene("(runner.Cumulant)")
def demon(code):
    write("my_demons.py", code)
    demons = "aux.horde.demons={left:{cumulant:leftward,continuation:0.9,policy:centring}}"
    run = train(*TINY, "plugins=[my_demons.py]", "aux=[horde]", demons, "evaluators=[predictions]")
    errors = [value for key, value in run.record["eval"]["metrics"].items() if "left" in key]
    assert errors and all(map(math.isfinite, errors))


@_scene("def migrate_state")
def migrating(code):
    assert _execute(code, runner=runner)["Enough"]().migrate_state({"count": 3}, 1) == {"good_episodes": 3}


@_scene("Stops the run after some good episodes")
def callback(code):
    write("enough.py", code)
    run = train(*TINY, "steps=5000", "plugins=[enough.py]", "+callbacks=enough", "callbacks.enough.good=1")
    assert 10 <= run.record["episodes"] < 20


@_scene("(runner.ReplayUpdater")
def replay_updater(code):
    write("esarsa.py", code)
    run = _resumes_exactly("agent=esarsa", "plugins=[esarsa.py]", "updater.warmup=16", *SMALL, "steps=128")
    assert run.curve("train/value_loss")


@_scene("(runner.ReplayBuffer")
def replay_buffer(code):
    write("recent.py", code)
    run = _resumes_exactly(
        "agent=dqn", "preset=none", "replay._target_=recent.py:Recent", "updater.warmup=16", *SMALL, "steps=128"
    )
    assert run.curve("train/value_loss")


@_scene("make_context(")
def unit_test(code):
    assert "policy_loss" in _execute(code)["printed"][0]


@_scene("DemoUpdater")
def registering(code):
    """The end of the tutorial's file, in place of the one that it has."""
    file = Path("demo/runner_demo.py")
    file.write_text(file.read_text().partition("@runner.hookimpl")[0] + code)
    assert train("agent=demo", *SMALL).record["updates"] > 0


@_scene("(gym.Env)")
def env(code):
    write("my_env.py", code)
    run = _resumes_exactly(*TINY, "env=my_env.py:MyEnv", "env.max_episode_steps=10")
    assert run.curve() and all(-10 <= value <= -1 for _, value in run.curve())


@_scene("def load_state_dict")
def env_with_state(code):
    """The manual's env, with a level that rises from one episode to the next and is paid at each step."""
    rising = """
        from my_env import MyEnv

        class Rising(MyEnv):
            level = 0

            def reset(self, **options):
                self.level += 1
                return super().reset(**options)

            def step(self, action):
                observation, _, *rest = super().step(action)
                return observation, self.level, *rest

    """
    write("rising.py", textwrap.dedent(rising) + textwrap.indent(code, "    "))
    _resumes_exactly(*TINY, "env=rising.py:Rising", "env.max_episode_steps=10")


@_scene("onnxruntime.InferenceSession(")
def onnx(code):
    assert run_command(["export", RUN, "--onnx", "policy.onnx"]) == 0
    names = _execute(code)
    assert list(names["actions"]) == [runner.load_policy(RUN).act(names["observation"])]


@_scene('"memory": memory')
def onnx_with_memory(code):
    run = train(*TINY, "encoder=lstm")
    assert run_command(["export", str(run.dir), "--onnx", "policy.onnx"]) == 0
    session = importlib.import_module("onnxruntime").InferenceSession("policy.onnx")
    observation, _ = gym.make("CartPole-v1").reset(seed=0)
    names = _execute(code, np=np, session=session, observation=observation)
    assert list(names["action"]) == [runner.load_policy(run.dir).act(observation)] and names["memory"].any()


@_scene("mlflow.pyfunc.load_model(")
def mlflow_model(code):
    assert run_command(["export", RUN, "--register", "balancer"]) == 0
    try:
        names = _execute(code)
    finally:
        importlib.import_module("mlflow").set_tracking_uri(None)
    assert list(names["action"]) == [runner.load_policy(RUN).act(np.zeros(4, np.float32))]


@_scene("Recorder(")
def recording(code):
    shutil.rmtree("games")
    ranked_games("games", ["env=pendulum"], 2)
    names = _execute(code)
    # Pendulum ends after 200 steps, and there is a picture before the first.
    assert (len(names["frames"]), list(names["demos"].ranking()[0])) == (201, [2])


@_scene("# room.py")
def tutorials_env(code):
    write("room.py", code)
    assert run_command(["check", "env=room.py:Room"]) == 0


@_scene('InferenceSession("thermostat.onnx")')
def tutorials_end(code):
    """After the tutorial's own commands at their full budget, the thermostat heats a cold room and no warm one."""
    for command in "".join(blocks(CHECKOUT / "docs/tutorial.md", "")).splitlines():
        if "runs/thermostat" in command:
            assert run_command(words_of(command)) == 0
    assert runner.RunFolder("runs/thermostat").record["eval"]["mean"] > -70
    assert _execute(code)["printed"] == ["[1 0]"]


@_scene("# rule.py")
def _a_rule(code):
    write("rule.py", code)
    assert train("agent=rule.py:act", "evaluator.episodes=1").record["steps"] == 0
    assert [_execute(code)["act"]([it]) for it in (-1, 1)] == [1, 0]


@_scene("# net.py")
def _a_module_of_ones_own(code):
    write("net.py", code)
    _resumes_exactly(*TINY, "encoder=net.py:Net", "agent.network=net.py:Net", "updater.critic=net.py:Net")
