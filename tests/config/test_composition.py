import codecs
from pathlib import Path

import pytest
import yaml
from support import TINY, fingerprint, train, write

from runner.cli.main import run_command
from runner.config.compose import compose
from runner.storage.policies import stored_config

NOTIFY = """
    from dataclasses import dataclass
    from pathlib import Path
    import runner

    class Notify:
        @dataclass
        class Settings:
            file: str = runner.setting("note.txt", "Where to write.")

        def __init__(self, settings):
            self.settings = settings

        @runner.hookimpl
        def on_train_end(self, outcome):
            Path(self.settings.file).write_text(outcome.status)

    @runner.hookimpl
    def runner_register(registry):
        registry.add("callback", "notify", Notify)
        registry.pair("wide", agent={"name": "stochastic", "hidden": [9]}, updater={"name": "ppo", "epochs": 3})
"""


def composed(*words):
    return compose(words).plain()


def test_each_layer_beats_the_one_before():
    write("mine.py", NOTIFY)
    write("conf/preset/wide_cartpole.yaml", "updater: {epochs: 4}")
    write("file.yaml", "updater: {epochs: 5}")
    base = ("plugins=[mine.py]", "agent=wide")
    layers = [
        ("preset=none",),
        (*base, "preset=none"),
        base,
        (*base, "file.yaml"),
        ("updater.epochs=6", *base, "file.yaml"),
    ]
    assert [composed(*words)["updater"]["epochs"] for words in layers] == [10, 3, 4, 5, 6]


def test_a_preset_applies_by_itself_and_only_to_the_updater_that_it_was_tuned_with():
    write(
        "other.py",
        """
        import runner

        @runner.hookimpl
        def runner_register(registry):
            registry.add("updater", "other", "runner_plugins.algorithms.ppo:PPO")
        """,
    )
    tuned, other = composed("agent=ppo", "env=cartpole"), composed("plugins=[other.py]", "updater=other")
    assert (tuned["preset"], tuned["updater"]["gamma"]) == ("ppo_cartpole", 0.98)
    assert (other["preset"], other["updater"]["gamma"]) == ("none", 0.99)


def test_a_preset_that_is_named_for_an_exploration_applies_only_with_it():
    task = ("agent=sac", "env=mountaincar_continuous")
    assert composed(*task)["preset"] == "none"
    assert composed(*task, "exploration=sde")["exploration"]["every"] == 32


def test_a_users_preset_that_is_named_for_an_exploration_waits_to_be_selected():
    write("conf/preset/td3_pendulum_gaussian.yaml", "steps: 77")
    assert composed("agent=td3", "env=pendulum")["preset"] == "td3_pendulum"


@pytest.mark.parametrize(("words", "task"), [((), "CartPole-v0"), (("env.id=Acrobot-v1",), "Acrobot-v1")])
def test_an_id_in_a_users_preset_is_a_setting_like_any_other(words, task):
    write("conf/preset/ppo_cartpole.yaml", "{steps: 77, env: {id: CartPole-v0}}")
    config = composed(*words)
    assert (config["steps"], config["env"]["id"]) == (77, task)


def test_a_budget_in_another_unit_replaces_the_presets():
    config = composed("episodes=50")
    assert (config["steps"], config["episodes"]) == (None, 50)


@pytest.mark.matrix
@pytest.mark.parametrize(
    "text",
    [
        "agent: ppo\nenv: {name: gym, id: Acrobot-v1}\nupdater: {lr: 3e-3}\nsteps: 200_000\n",
        "env: gym\nenv.id: Acrobot-v1\nupdater.lr: 0.003\nsteps: 2e5\n",
        "# @package _global_\ndefaults:\n  - override /env: gym\n  - _self_\n"
        "env:\n  id: Acrobot-v1\nupdater:\n  lr: 3.0e-3\nsteps: 200000\n",
    ],
    ids=["shorthand", "dotted", "hydra"],
)
def test_an_experiment_file_means_what_the_command_line_does(text):
    typed = composed("env=gym", "env.id=Acrobot-v1", "updater.lr=3e-3", "steps=200_000")
    write("conf/experiment/mine.yaml", text)
    assert composed(str(write("file.yaml", text))) == typed
    assert composed("experiment=mine") == composed("+experiment=mine") == typed


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")])
def test_a_file_may_have_a_byte_order_mark_crlf_and_any_name(mark, encoding):
    Path("conf/agent").mkdir(parents=True)
    pairing = "# @package _global_\r\nagent: stochastic\r\nupdater: {name: ppo, epochs: 7}\r\n"
    Path("conf/agent/mine.yml").write_bytes(mark + pairing.encode(encoding))
    Path("lr=é, 2.yml").write_bytes(mark + "agent: mine\r\nsteps: 1e6\r\n".encode(encoding))
    config = composed("lr=é, 2.yml")
    assert (config["steps"], config["updater"]["epochs"]) == (1_000_000, 7)


def test_names_and_numbers_are_read_as_people_type_them():
    typed = composed("agent=PPO", "env=CartPole-v1", "steps=1e6", "updater.horizon=1_000", "+seed=3")
    assert typed == composed("agent=ppo", "env=cartpole", "steps=1000000", "updater.horizon=1000", "seed=3")


def test_a_users_conf_folder_adds_and_extends_options():
    write("conf/env/short.yaml", "name: cartpole\nmax_episode_steps: 20")
    write("conf/updater/gentle.yaml", "defaults: [ppo]\nlr: 1e-5")
    write("base.yaml", "seed: 4\nsteps: 10")
    write("file.yaml", "defaults: [base]\nsteps: 20")
    config = composed("file.yaml", "env=short", "updater=gentle")
    assert (config["env"]["id"], config["env"]["max_episode_steps"]) == ("CartPole-v1", 20)
    assert (config["updater"]["lr"], config["seed"], config["steps"]) == (1e-5, 4, 20)


def test_settings_given_with_a_name_go_when_another_part_is_selected():
    write("file.yaml", "env: {name: gym, id: Acrobot-v1, max_episode_steps: 7}")
    env = composed("file.yaml", "env=cartpole")["env"]
    assert (env["id"], env["max_episode_steps"]) == ("CartPole-v1", None)


def test_env_arguments_need_no_plus_and_interpolations_see_defaults():
    config = composed("env.kwargs.a=1", "+env.kwargs.b.c=[1,2]", "updater.gae_lambda=${updater.gamma}", "preset=none")
    assert config["env"]["kwargs"] == {"a": 1, "b": {"c": [1, 2]}}
    assert config["updater"]["gae_lambda"] == 0.99


def test_lists_of_parts_are_set_added_to_and_taken_from_and_checkpoint_stays():
    write("mine.py", NOTIFY)
    assert composed("callbacks=[]")["callbacks"]["name"] == ["checkpoint"]
    assert "progress" not in composed("~callbacks=progress")["callbacks"]["name"]
    train(*TINY, "plugins=[mine.py]", "+callbacks=notify", "callbacks.notify.file=a b, é=1.txt")
    assert Path("a b, é=1.txt").read_text() == "finished"


def test_a_runs_config_file_repeats_it():
    write("my plugins/mine.py", NOTIFY)
    write("conf/env/short.yaml", "name: cartpole\nmax_episode_steps: 20")
    settings = (*TINY[2:], "updates=3", "seed=5", "updater.lr=linear:1e-3:0", "env=short", "agent=wide")
    first = train(*settings, "plugins=[my plugins/mine.py]", "root=a b, é=1")
    again = train(first.dir / "config.yaml", "run_dir=other")
    assert fingerprint(again) == fingerprint(first)
    assert again.record["identity"] == first.record["identity"]
    assert train(first.dir / "config.yaml").dir == first.dir


def test_text_that_looks_like_a_number_survives_the_config_file():
    first = train(*TINY, "study=1e3", "root=1_0")
    assert stored_config(compose([str(first.dir / "config.yaml")])) == first.config
    assert first.dir.parts[-4:-2] == ("1_0", "1e3")


def test_hydras_flags_show_and_make_nothing(capsys):
    def shown(*words):
        assert run_command(words) == 0
        return capsys.readouterr().out

    assert yaml.safe_load(shown("seed=3", "--cfg", "job"))["seed"] == 3
    assert yaml.safe_load(shown("--cfg", "job", "--package", "updater"))["horizon"] == 32
    assert "hydra:" in shown("--cfg", "hydra")
    assert "preset/ppo_cartpole" in shown("--info", "defaults")
    assert "Config search path" in shown("--info")
    assert "stop_at_return" in shown("--help")
    assert not list(Path().iterdir())


def test_list_shows_parts_with_their_packages_and_settings_with_their_meanings(capsys):
    write("mine.py", NOTIFY)
    assert run_command(["list", "plugins=[mine.py]"]) == 0
    rows = {line.split()[0]: line.split()[1] for line in capsys.readouterr().out.splitlines() if len(line.split()) > 1}
    assert (rows["updater=ppo"], rows["agent=wide"], rows["callbacks=[notify]"]) == ("rl-runner", "mine.py", "mine.py")
    assert run_command(["list", "callback", "notify", "plugins=[mine.py]"]) == 0
    assert "callbacks.notify.file note.txt Where to write." in " ".join(capsys.readouterr().out.split())
