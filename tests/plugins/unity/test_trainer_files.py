"""ML-Agents' trainer files. The expected defaults are those of its settings."""

import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
import unity_player
import yaml
from demo_writer import row, write_demo
from probing import series
from support import command, fingerprint, in_pieces, start, train, wait_until, write

import runner
from runner import InputError

TINY = {
    "hyperparameters": {"batch_size": 16, "buffer_size": 64},
    "network_settings": {"hidden_units": 8, "num_layers": 1},
    "max_steps": 256,
}


def saved(**sections):
    return str(write("trainer.yaml", yaml.safe_dump(sections, sort_keys=False)))


def composed(*words, **sections):
    return runner.compose([saved(**sections), *words])


def lesson(value, behavior=None, **criteria):
    rule = {"completion_criteria": {"behavior": behavior, **criteria}} if behavior else {}
    return {"name": f"at{value}", "value": value} | rule


def test_what_a_file_leaves_out_takes_the_defaults_of_ml_agents():
    config = composed(behaviors={"My Behavior": {}, "b.2": {"trainer_type": "sac"}})
    ppo, sac = (config.of(it).part("updater").plain() for it in ("My Behavior", "b.2"))
    wanted = {"batch_size": 1024, "rollout_size": 10_240, "lr": "linear:0.0003:0", "entropy": "linear:0.005:1e-05"}
    wanted |= {"clip": "linear:0.2:0.1", "gae_lambda": 0.95, "epochs": 3, "bootstrap_every": 64, "gamma": 0.99}
    assert ppo.items() >= wanted.items()
    assert sac.items() >= {"batch_size": 128, "buffer_size": 50_000, "lr": 3e-4, "tau": 0.005, "temperature": 1}.items()
    agent = config.of("b.2").part("agent").settings
    assert (agent.hidden, agent.normalise, config.of("b.2").steps) == ([128, 128], False, 500_000)
    assert not config.of("My Behavior").parts("reward")[0].settings.scale


def test_default_settings_lie_under_each_behaviour_and_serve_those_that_are_not_named():
    default = {"hyperparameters": {"num_epoch": 5, "learning_rate_schedule": "constant"}, "max_steps": 1e6}
    own = {"trainer_type": "ppo", "hyperparameters": {"beta": 0.01}, "reward_signals": {"rnd": {"gamma": 0.9}}}
    config = composed(default_settings=default, behaviors={"A": own})
    updater = config.of("A").part("updater").plain()
    assert (updater["epochs"], updater["entropy"], updater["clip"], config.of("other").steps) == (5, 0.01, 0.2, 10**6)
    assert [it.name for it in config.of("A").parts("reward")] == ["env", "rnd", "discounts"]
    assert config.part("env").settings.behaviours is None


def test_the_command_line_beats_the_file_in_every_behaviour():
    words = ("steps=7", "updater.lr=0.5", "env.time_scale=3", "+reward=rnd", "behaviours.B.steps=9", "encoder=mlp")
    config = composed(*words, behaviors={"A": TINY, "B": {"trainer_type": "sac"}}, engine_settings={"time_scale": 5})
    assert [config.of(it).steps for it in "AB"] == [7, 9] and config.part("env").settings.time_scale == 3
    for own in map(config.of, "AB"):
        assert own.part("updater").plain()["lr"] == 0.5 and own.part("encoder").name == "mlp"
        assert [it.name for it in own.parts("reward")] == ["env", "rnd"]
    assert [config.of(it).part("updater").settings.batch_size for it in "AB"] == [16, 128]


@pytest.mark.parametrize("key", ["encoder", "encoder._target_"])
def test_one_behaviour_takes_a_network_of_the_users(key):
    write("net.py", "import torch\nclass Net(torch.nn.Identity):\n    def __init__(self): super().__init__()")
    config = composed(f"behaviours.B.{key}=net.py:Net", behaviors={"A": TINY, "B": TINY})
    assert [config.of(it).part("encoder").name for it in "AB"] == ["ml_agents", "Net"]


@pytest.mark.parametrize(("word", "updaters"), [("agent=sac", "sac sac"), ("behaviours.B.agent=dqn", "ppo dqn")])
def test_another_agent_takes_those_of_the_files_settings_that_it_has(word, updaters):
    config = composed(word, behaviors={"A": TINY, "B": TINY | {"reward_signals": {"extrinsic": {"gamma": 0.5}}}})
    found = [config.of(it).part("updater") for it in "AB"]
    assert [(it.name, it.settings.gamma) for it in found] == list(zip(updaters.split(), (0.99, 0.5), strict=True))


def test_the_sections_for_the_game_and_the_run_are_honoured(tmp_path):
    game = str(unity_player.build(tmp_path))
    config = composed(
        behaviors={"A": {"threaded": True, "summary_freq": 500, "self_play": {"save_steps": 100, "window": 3}}},
        env_settings={"env_path": game, "env_args": ["-x", 1], "num_envs": 2, "seed": 4, "restarts_rate_limit_n": 1},
        engine_settings={"no_graphics": True, "width": 9},
        checkpoint_settings={"run_id": "first", "force": True},
        torch_settings={"device": "cpu"},
        debug=False,
    )
    env, play = config.part("env").settings, config.parts("coach")[0].plain()
    assert (env.path, env.args, env.copies, env.graphics, env.width) == (game, ["-x", "1"], 2, False, 9)
    assert (config.seed, config.root, config.study, config.fresh, config.device) == (4, "results", "first", True, "cpu")
    assert (play["window"], play["change_team_every"], config.log_every.amount) == (3, 500, 500)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("hyperparameters: {learning_rat: 1}", "hyperparameters.learning_rat"),
        ("hyperparameters: {tau: 0.1}", "hyperparameters.tau"),
        ("hyperparameters: {lambd: 2}", "hyperparameters.lambd"),
        ("trainer_type: dqn", "trainer_type"),
        ("max_steps: 500.000", "max_steps"),
        ("init_path: old/checkpoint.pt", "init_path"),
        ("network_settings: {deterministic: true}", "network_settings.deterministic"),
        ("network_settings: {memory: {memory_size: 7}}", "network_settings.memory.memory_size"),
        ("reward_signals: {gail: {demo_path: a.demo, use_vail: true}}", "reward_signals.gail.use_vail"),
        (
            "reward_signals: {rnd: {network_settings: {vis_encode_type: resnet}}}",
            "reward_signals.rnd.network_settings.vis_encode_type",
        ),
        ("behavioral_cloning: {strength: 1}", "behavioral_cloning.demo_path"),
        ("self_play: {}", "self_play"),
    ],
)
def test_a_key_that_cannot_be_honoured_is_refused_by_its_name_and_line(text, key):
    write("trainer.yaml", f"behaviors:\n  A: {{}}\n  B:\n    {text}\n")
    with pytest.raises(InputError, match=re.escape(f"trainer.yaml:4: behaviors.B.{key} ")):
        runner.compose(["trainer.yaml"])


@pytest.mark.slow
def test_inference_is_refused_and_resume_is_ignored():
    with pytest.raises(InputError, match="runner eval RUN"):
        composed(behaviors={"A": {}}, checkpoint_settings={"inference": True})
    plain = composed(behaviors={"A": {}}).plain()
    assert composed(behaviors={"A": {}}, checkpoint_settings={"resume": True}).plain() == plain


def test_behaviours_share_their_self_play_and_swap_at_the_geometric_mean_of_their_steps():
    def teams(**other):
        play = {"save_steps": 7, "team_change": 9, "play_against_latest_model_ratio": 0.25, "swap_steps": 1000}
        return composed(behaviors={"A": {"self_play": play}, "B": {"self_play": play | other}})

    wanted = {"save_every": 7, "change_team_every": 9, "latest": 0.25, "swap_every": 2000}
    assert teams(swap_steps=4000).parts("coach")[0].plain().items() >= wanted.items()
    with pytest.raises(InputError, match=r"B\.self_play\.window cannot be honoured"):
        teams(window=3)


def test_samplers_draw_as_ml_agents_declares_them():
    kinds = {"uniform": {"min_value": 2, "max_value": 3}, "gaussian": {"mean": 7, "st_dev": 0}}
    kinds |= {"multirangeuniform": {"intervals": [[4, 5]]}, "constant": {"value": 8, "seed": 3}}
    parameters = {kind: {"sampler_type": kind, "sampler_parameters": it} for kind, it in kinds.items()}
    (only,) = composed(behaviors={"A": {}}, environment_parameters=parameters | {"mass": 9}).lessons
    drawn = {key: int(it) for key, it in only.draw(np.random.default_rng(0)).items()}
    assert drawn == {"uniform": 2, "gaussian": 7, "multirangeuniform": 4, "constant": 8, "mass": 9}


@pytest.mark.slow
def test_each_parameters_curriculum_advances_by_its_own_behaviour(tmp_path):
    """Count's return is 3. Pick has two fifths of the steps, so it spends its budget by the run's step 640."""
    game = unity_player.build(tmp_path, behaviours=["Count", "Pick"], areas=16)
    parameters = {
        "level": [lesson(1, "Count", threshold=2.5, min_lesson_length=5), lesson(2, "Count", threshold=3.5), lesson(3)],
        "size": [lesson(10, "Pick", measure="progress", threshold=0.9), lesson(20)],
    }
    behaviors = {"Count": TINY | {"max_steps": 1024}, "Pick": TINY}
    file = saved(
        behaviors=behaviors, environment_parameters={key: {"curriculum": it} for key, it in parameters.items()}
    )
    run = train(file, "env=unity", f"env.path={game}", "evaluator.episodes=1")
    level, size = run.record["notes"]["lessons"]
    assert (level["name"], size["name"]) == ("at2", "at20") and level["step"] < 512 < size["step"] < 900
    assert series(run, "curriculum/level/lesson")[-1] == 1


def scripted(actions):
    """A .demo file with CartPole's spaces."""
    seen = np.random.default_rng(0).normal(0, 0.1, (100, 4))
    rows = [row(*it, action={"discrete_actions": [actions(it)]}) for it in seen]
    write_demo("a.demo", {"action_spec": {"num_discrete_actions": 1, "discrete_branch_sizes": [2]}}, rows)
    return seen


@pytest.mark.matrix
@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_cloning_teaches_the_policy_what_no_reward_does(trainer):
    seen = scripted(lambda it: int(it[0] > 0))
    own = TINY | {"trainer_type": trainer, "reward_signals": {"extrinsic": {"strength": 0}}}
    own["behavioral_cloning"] = {"demo_path": "a.demo", "strength": 50, "num_epoch": 5}
    words = (saved(behaviors={"A": own}), "env=cartpole", "preset=none", "evaluator.episodes=1")
    policies = (runner.load_policy(train(*words, *more).policy_file) for more in ([], ["aux=[]"]))
    cloned, control = ((it.act_batch(-seen) == (seen[:, 0] < 0)).mean() for it in policies)
    assert cloned > 0.9 > control


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trainer", "memory"), [("ppo", True), ("ppo", False), ("sac", True), ("sac", False), ("poca", True)]
)
def test_a_file_with_every_signal_and_cloning_resumes_exactly(trainer, memory):
    scripted(lambda it: 1)
    signals = {"extrinsic": {}, "curiosity": {"encoding_size": 8}, "rnd": {"encoding_size": 8, "gamma": 0.9}}
    own = TINY | {"trainer_type": trainer, "behavioral_cloning": {"demo_path": "a.demo", "steps": 200}}
    own["reward_signals"] = signals | {"gail": {"demo_path": "a.demo", "encoding_size": 8}}
    own["hyperparameters"] = own["hyperparameters"] | ({"steps_per_update": 8} if trainer == "sac" else {})
    recurrent = {"memory": {"sequence_length": 4, "memory_size": 8} if memory else None}
    own["network_settings"] = own["network_settings"] | recurrent
    words = (saved(behaviors={"A": own}), "env=cartpole", "preset=none", "env.copies=2", "evaluator.episodes=1")
    whole = train(*words, "run_dir=b")
    assert fingerprint(in_pieces(*words, "run_dir=a", stop_after=130)) == fingerprint(whole)
    assert all(series(whole, f"{it}/loss") for it in ("aux/cloning", "reward/gail", "reward/rnd", "reward/discounts"))


@pytest.mark.slow
def test_the_manuals_file_trains_two_behaviours_through_kills_and_exports_both(tmp_path):
    game = unity_player.build(tmp_path, areas=32)
    page = (Path(__file__).parents[3] / "docs/unity.md").read_text()
    write("trainer.yaml", re.search(r"# trainer.yaml\n(.*?)```", page, re.DOTALL)[1])
    words = ("trainer.yaml", "env=unity", f"env.path={game}", "run_dir=run", "callbacks=[]")
    process, run = start(*words, "callbacks.checkpoint.every=2000"), runner.RunFolder("run")
    wait_until(lambda: list(run.checkpoints.glob("state-*")))
    os.kill(unity_player.events(game, "start")[-1]["pid"], signal.SIGKILL)
    wait_until(lambda: len(unity_player.events(game, "start")) > 1)
    before = set(run.checkpoints.glob("state-*"))
    wait_until(lambda: set(run.checkpoints.glob("state-*")) - before)
    process.kill()
    process.communicate()
    scores = {name: it["eval"]["mean"] for name, it in runner.train(*words).record["behaviours"].items()}
    assert run.record["resumes"] and scores["Reach"] > 4.5 and scores["Pick"] > 3.8
    for name in scores:
        assert command("export", "run", "--onnx", f"{name}.onnx", "--unity", "--behaviour", name).returncode == 0
