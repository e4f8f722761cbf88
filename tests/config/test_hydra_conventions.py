"""What a Hydra user types works as Hydra's docs say, or is refused by name."""

import json
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf
from support import TINY, fingerprint, refusal, train, write

import runner
from runner.cli.main import run_command
from runner.config.space import Space

MINE = """
    from dataclasses import dataclass
    from pathlib import Path
    import gymnasium as gym
    import hydra
    import torch
    import runner
    from runner_plugins.algorithms.ppo import PPO

    Path("imported").touch()

    class Pays(gym.Env):
        observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2)

        def __init__(self, pay=0, note=None):
            self.pay = pay
            if note:
                Path(note).write_text(hydra.utils.get_original_cwd())

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.observation_space.low, {}

        def step(self, action):
            return self.observation_space.low, float(self.pay), True, False, {}

    class Taxed(gym.Wrapper):
        def __init__(self, env, tax):
            super().__init__(env)
            env.unwrapped.pay -= tax

    class Thin(runner.Encoder):
        @dataclass
        class Settings:
            width: int = 1

        def __init__(self, settings, context):
            super().__init__(settings, context)
            self.size, self.layer = settings.width, torch.nn.Linear(2, settings.width)

        def forward(self, inputs):
            return self.layer(inputs)

    class Patient(PPO):
        pass

    class Notify:
        def __init__(self, file, text="done"):
            self.file, self.text = file, text

        @runner.hookimpl
        def on_train_end(self):
            Path(self.file).write_text(self.text)
"""
PAYS = (*TINY, "steps=32", "env=mine.py:Pays")


@pytest.fixture(autouse=True)
def mine():
    write("mine.py", MINE)
    yield
    sys.modules.pop("mine", None)


def composed(*words):
    return runner.compose(words).plain()


def folders(*words):
    space = Space(words)
    return [it.run_dir for it in space.configs(space.grid())]


def test_the_users_primary_config_and_groups_lie_over_the_preset_and_under_experiments_and_words():
    write(
        "conf/config.yaml",
        """
        defaults:
          - agent: dqn
          - net: small
          - net@spare: big
          - experiment: null
          - _self_
        seed: 1
        steps: 500
        agent:
          hidden: ["${net.width}", "${spare.width}"]
        """,
    )
    write("conf/net/small.yaml", "width: 3")
    write("conf/net/big.yaml", "width: 90")
    write("conf/experiment/wide.yaml", "defaults: [{override /net: big}]\nseed: 2")
    write("conf/debug/brief.yaml", "# @package _global_\nsteps: 7\nseed: 3")

    def facts(*words):
        plain = composed(*words)
        return plain["preset"], plain["agent"]["hidden"], plain["seed"], plain["steps"]

    assert facts() == ("dqn_cartpole", [3, 90], 1, 500)
    assert facts("agent=ppo", "net=big", "spare.width=4") == ("ppo_cartpole", [90, 4], 1, 500)
    assert facts("experiment=wide") == ("dqn_cartpole", [90, 90], 2, 500)
    assert facts("+debug=brief", "seed=4") == ("dqn_cartpole", [3, 90], 4, 7)


def test_a_group_of_the_primary_config_overrides_an_earlier_choice_and_takes_no_stray_key(capsys):
    write("conf/config.yaml", "defaults: [{agent: dqn}, {suite: null}]")
    write("conf/suite/quick.yaml", "# @package _global_\ndefaults: [{override /agent: a2c}]\nnet: {width: 3}")
    assert (composed()["agent"]["name"], composed("suite=quick")["agent"]["name"]) == ("dqn", "a2c")
    assert "Did you mean net.width?" in refusal(capsys, "suite=quick", "net.widht=4")


@pytest.mark.parametrize("listed", ["[_self_, {env: short}]", "[{env: short}, _self_]", "[{env: short}]"])
@pytest.mark.parametrize("words", [[], ["env=longer"]])
def test_self_decides_between_the_primary_config_and_its_parts_as_it_does_in_hydra(listed, words):
    write("conf/config.yaml", f"defaults: {listed}\nenv: {{max_episode_steps: 5, copies: 3, kwargs: {{a: 1}}}}")
    write("conf/env/short.yaml", "{name: gym, id: CartPole-v1, max_episode_steps: 20, kwargs: {}}")
    write("conf/env/longer.yaml", "{defaults: [short], kwargs: {a: 2}}")
    with hydra.initialize_config_dir(os.path.abspath("conf"), version_base="1.3"), warnings.catch_warnings():
        # Hydra remarks on a list without `_self_`.
        warnings.simplefilter("ignore")
        theirs = OmegaConf.to_container(hydra.compose("config", words).env)
    del theirs["name"]
    assert theirs.items() <= composed(*words)["env"].items()


def test_a_defaults_list_can_name_a_config_after_the_selected_parts():
    write("conf/config.yaml", "defaults:\n- agent: dqn\n- optional tuned: ${agent}_${env}\n- _self_")
    write("conf/tuned/dqn_acrobot.yaml", "# @package _global_\nseed: 9")
    lines = ("env=acrobot", "env=acrobot agent=ppo", "preset=none tuned=dqn_acrobot")
    assert [composed(*it.split())["seed"] for it in lines] == [9, 0, 9]


def test_config_path_and_config_name_choose_the_primary_config(capsys):
    write("conf/config.yaml", "seed: 1")
    write("other/config.yaml", "defaults: [{experiment: null}]\nseed: 2\nsteps: 9")
    write("other/long.yaml", "defaults: [config, {experiment: third}]\nsteps: 99")
    write("other/experiment/third.yaml", "seed: 3")
    assert (composed()["seed"], composed("--config-name=")["seed"]) == (1, 0)
    assert composed("--config-path", "other")["seed"] == 2
    assert run_command(["-cp", "other", "-cn", "long", "--cfg", "job"]) == 0
    assert {"seed": 3, "steps": 99}.items() <= yaml.safe_load(capsys.readouterr().out).items()
    assert "Did you mean long?" in refusal(capsys, "-cp", "other", "-cn", "lng")


def test_a_stored_run_is_repeated_and_scored_without_the_primary_config():
    run = train(*PAYS, "env.kwargs.pay=2")
    write("conf/config.yaml", "env: {kwargs: {colour: red}}")
    assert composed(str(run.dir / "config.yaml"))["env"]["kwargs"] == {"pay": 2}
    assert run_command(["eval", str(run.dir)]) == 0


@pytest.mark.slow
def test_plus_adds_a_key_two_force_one_and_a_tilde_removes_one():
    assert composed("+size=64", "agent.hidden=[${size},${size}]")["agent"]["hidden"] == [64, 64]
    assert composed("++seed=5", "+note=hello")["seed"] == 5
    # The preset has 0.98, and PPO's own default is 0.99.
    assert composed("~updater.gamma")["updater"]["gamma"] == composed("~updater.gamma=0.98")["updater"]["gamma"] == 0.99
    write("file.yaml", "env: {kwargs: {a: 1, b: 2}}")
    assert composed("file.yaml", "~env.kwargs.a")["env"]["kwargs"] == {"b": 2}
    assert "mlflow" not in composed("~callbacks.mlflow")["callbacks"]
    assert composed("~preset")["preset"] == "none"
    space = Space(["+size=4,8", "agent.hidden=[${size}]"])
    assert [it.part("agent").values["hidden"] for it in space.configs(space.grid())] == [[4], [8]]


def test_hydras_resolvers_and_the_users_own_resolve():
    OmegaConf.register_new_resolver("twice", lambda number: 2 * int(number), replace=True)
    before = datetime.now().year
    plain = composed("env=acrobot", "study=${hydra:runtime.choices.env}-${hydra:job.name}", "steps=${twice:${now:%Y}}")
    assert (plain["study"], plain["steps"] // 2 - before in (0, 1)) == ("acrobot-runner", True)
    kwargs = composed("hydra.run.dir=out", "env.kwargs.log=${hydra:runtime.output_dir}/log")["env"]["kwargs"]
    assert kwargs == {"log": os.path.abspath("out/log")}


def test_now_is_one_time_for_a_whole_command_and_its_recorded_words_repeat_it():
    assert (
        len(
            {
                Path(it).parent
                for it in folders("seed=0,1", "hydra.sweep.dir=${now:%S.%f}", "hydra.sweep.subdir=${seed}")
            }
        )
        == 1
    )
    config = runner.compose(["hydra.run.dir=${now:%S.%f}"])
    assert runner.compose(config.arguments).run_dir == config.run_dir
    assert composed("--now=2030-01-31T12:00", "hydra.run.dir=out/${now:%Y-%m-%d}")["run_dir"] == "out/2030-01-31"


@pytest.mark.slow
def test_hydras_folder_keys_place_runs_and_leave_their_identity():
    usual, placed = train(*PAYS), train(*PAYS, "hydra.run.dir=a b/é")
    assert (placed.dir, placed.record["identity"]) == (Path("a b/é").absolute(), usual.record["identity"])
    assert folders("seed=4,5", "hydra.sweep.dir=s", "hydra.sweep.subdir=${hydra:job.num}") == ["s/0", "s/1"]
    assert folders("seed=4", "steps=1,2", "hydra.sweep.subdir=${hydra.job.override_dirname}") == [
        f"runs/default/seed=4,steps={steps}" for steps in (1, 2)
    ]
    assert folders(*PAYS, "seed=0,1", "hydra.sweep.dir=s") == [f"s/{usual.dir.parent.name}/seed-{it}" for it in (0, 1)]
    write("conf/config.yaml", "hydra: {run: {dir: theirs}}")
    assert (composed()["run_dir"], composed("run_dir=mine")["run_dir"]) == ("theirs", "mine")


def test_with_chdir_the_users_code_runs_in_the_run_folder_also_when_it_resumes():
    here, words = os.getcwd(), (*PAYS, "steps=96", "env.kwargs.note=note.txt", "hydra.job.chdir=true")
    run = train(*words, "stop_after=32")
    assert ((run.dir / "note.txt").read_text(), os.getcwd()) == (here, here)
    (run.dir / "note.txt").unlink()
    assert run_command(["resume", str(run.dir)]) == 0
    weights = fingerprint(run)
    assert (run.state, (run.dir / "note.txt").exists(), Path("note.txt").exists()) == ("finished", True, False)
    assert train(*words).dir == run.dir
    again = train(*words, "fresh=true")
    assert (fingerprint(again), (again.dir / "note.txt").exists()) == (weights, True)


def test_a_target_makes_an_env_a_wrapper_an_encoder_an_updater_and_a_callback(capsys):
    write(
        "file.yaml",
        """
        env:
          _target_: mine.Pays
          pay: 5
          wrappers: [{_target_: mine.Taxed, _partial_: true, tax: 2}]
        encoder: {_target_: mine.Thin, width: 3}
        updater: {_target_: mine.Patient}
        """,
    )
    notify = ("callbacks.tell._target_=mine.Notify", "callbacks.tell.file=told")
    run = train("file.yaml", *TINY, "steps=64", "env.pay=9", *notify, "stop_after=32")
    assert run_command(["resume", str(run.dir)]) == 0
    assert (run.record["eval"]["mean"], Path("told").read_text()) == (7, "done")
    assert (run.config["updater"]["part"], run.config["encoder"]["width"]) == ("mine:Patient", 3)
    assert train(run.dir / "config.yaml", "callbacks=[checkpoint,tell]").dir == run.dir
    capsys.readouterr()
    assert run_command(["eval", str(run.policy_file), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"] == 7
    assert composed("file.yaml", "env=cartpole")["env"]["kwargs"] == {}


def test_a_target_may_stand_in_a_groups_file_in_a_list_or_in_a_behaviour():
    write("conf/updater/patient.yaml", "_target_: mine.py:Patient\nepochs: 2")
    plain = composed("updater=patient", "callbacks=[progress,{_target_:mine.Notify,file:x}]")
    assert (plain["updater"]["part"], plain["updater"]["epochs"]) == ("mine.py:Patient", 2)
    assert plain["callbacks"]["Notify"] == {"part": "mine:Notify", "file": "x", "text": "done"}
    config = runner.compose(["env=opposites", "behaviours.matcher.updater._target_=mine.Patient"])
    assert (config.of("matcher").part("updater").cls.__name__, config.part("updater").part) == ("Patient", "ppo")


def test_a_run_whose_env_is_a_target_in_a_groups_file_resumes_and_is_scored_as_it_was_trained():
    write("conf/env/paying.yaml", "_target_: mine.Pays\npay: 5")
    run = train("env=paying", *TINY, "steps=64", "stop_after=32")
    write("conf/env/paying.yaml", "_target_: mine.Pays\npay: 6")
    assert run_command(["resume", str(run.dir)]) == 0
    assert run.record["eval"]["mean"] == runner.evaluate(run).mean == 5


def test_a_stored_run_does_not_depend_on_the_option_files_that_made_it():
    write("conf/env/paying.yaml", "{name: gym, id: 'mine.py:Pays'}")
    write("conf/encoder/thin.yaml", "{_target_: mine.Thin, width: 3}")
    run = train("env=paying", "encoder=thin", *TINY, "steps=32")
    write("conf/env/paying.yaml", "{name: gym, id: 'mine.py:Pays', kwargs: {pay: 6}}")
    write("conf/encoder/thin.yaml", "_target_: torch.nn.Identity")
    assert (runner.evaluate(run).mean, runner.evaluate(run, "env=paying").mean) == (0, 6)
    Path("conf").rename("elsewhere")
    assert runner.evaluate(run).mean == 0
    again = composed(str(run.dir / "config.yaml"))
    assert (again["env"], again["encoder"]) == (run.config["env"], run.config["encoder"])


@pytest.mark.matrix(2)
@pytest.mark.parametrize(
    ("file", "first", "later", "words"),
    [
        ("env/gym", "id: 'mine.py:Pays'", "{id: 'mine.py:Pays', kwargs: {pay: 6}}", ["env=gym"]),
        ("preset/own", "steps: 9", "env: {kwargs: {sutton_barto_reward: true}}", ["preset=own"]),
        ("evaluators/own", "name: episodes", "{name: episodes, env: {max_episode_steps: 3}}", ["+evaluators=own"]),
        ("encoder/own", "name: mlp", "_target_: mine.Thin", ["env=tictactoe", "behaviours.player.encoder=own"]),
    ],
)
def test_no_kind_of_option_file_changes_a_stored_config(file, first, later, words):
    write(f"conf/{file}.yaml", first)
    write("stored.yaml", yaml.safe_dump(stored := composed(*words)))
    write(f"conf/{file}.yaml", later)
    assert composed("stored.yaml") == stored != composed(*words)
    Path("conf").rename("elsewhere")
    assert composed("stored.yaml") == stored


def test_the_evaluators_env_takes_a_targets_arguments_where_env_does():
    plain = composed("env._target_=mine.Pays", "env.pay=1", "evaluator.env.pay=2", "evaluator.env.max_episode_steps=3")
    assert plain["evaluator"]["env"] == {"kwargs": {"pay": 2}, "max_episode_steps": 3}


def test_an_optimiser_may_refer_to_a_group_of_the_users_own():
    write("conf/optim/sgd.yaml", "_target_: torch.optim.SGD\n_partial_: true\nmomentum: 0.9")
    write("conf/config.yaml", "defaults: [{optim: sgd}]\nupdater:\n  optimiser: ${optim}")
    assert composed()["updater"]["optimiser"] == {"name": "torch.optim:SGD", "momentum": 0.9}
    for word in ("optim.momentum=0.5", "updater.optimiser.momentum=0.5"):
        assert composed(word)["updater"]["optimiser"] == {"name": "torch.optim:SGD", "momentum": 0.5}


def test_the_command_alone_trains_the_primary_config():
    write("conf/config.yaml", "steps: 1\nagent: random\ncallbacks: []\nrun_dir: out")
    assert run_command([]) == 0
    assert json.loads(Path("out/run.json").read_text())["status"] == "finished"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("encoder=torch.nn.Linear encoder.bias._target_=torch.nn.Tanh", "encoder.bias is an argument, which takes no"),
        ("encoder=torch.nn.Linear encoder.colour=1", "Its settings are: .*bias"),
        ("env=pendulum evaluator.env.g=5", "evaluator.env.kwargs.g"),
        ("env.log={cost:max}", "a mapping in which each value is one of sum"),
    ],
)
def test_a_misplaced_argument_is_refused_with_advice_that_works(words, advice):
    with pytest.raises(runner.InputError, match=advice):
        runner.compose(words.split())


def test_opening_a_policy_imports_no_target_that_the_user_did_not_name(capsys):
    run = train(*PAYS, "encoder._target_=mine.Thin")
    Path("imported").unlink()
    del sys.modules["mine"]
    with pytest.raises(runner.InputError, match=r"plugins=\['mine:Thin'\]"):
        runner.load_policy(run.policy_file)
    assert not Path("imported").exists()
    for named in ("mine:Thin", "mine.py"):
        assert runner.load_policy(run.policy_file, plugins=[named]).act([0, 0]) in (0, 1)


@pytest.mark.matrix(4)
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("hydra.job.env_set.A=1", "hydra.job.env_set.A is not supported"),
        ("hydra.run.dri=x", "Did you mean hydra.run.dir?"),
        ("hydra.verbose=true", "hydra.verbose is not supported"),
        ("hydra/job_logging=stdout", "hydra/job_logging is not supported"),
        ("hydra.sweep.dir=x", "Add -m"),
        ("-m seed=0,1 hydra.run.dir=x", "give hydra.sweep.dir"),
        ("hydra.run.dir=x run_dir=y", "Remove one"),
        ("env.kwargs.log=${hydra:runtime.output_dir}", "hydra.run.dir"),
        ("env.kwargs.log=${hydra:run.dir}/log", "${hydra:run.dir} is not known"),
        ("-m seed=0,1 hydra.launcher._target_=mine.Launcher", "hydra/launcher=NAME"),
        ("-m seed=0,1 hydra.sweeper=null", "hydra/sweeper=NAME"),
        ("--now=noon", "--now takes a time"),
        ("--package updater", "Add --cfg job"),
        ("--cfg hydra --resolve", "--resolve is not supported"),
        ("hydra.searchpath=[nowhere]", "nowhere is not a folder"),
        ("+gamma=0.9", "Did you mean updater.gamma?"),
        ("size=3", "refers to it as ${size}"),
        ("~updater.gama", "Did you mean ~updater.gamma?"),
        ("~updater.gamma=0.5", "it is 0.98"),
        ("updater.epochs._target_=torch.optim.SGD", "updater.epochs takes no _target_"),
        ("updater._target_=torch.nn.Linear", "must subclass runner.Updater"),
        ("agent._target_=Agent", "package.module.Name"),
        ("env._target_=gymnasium.make env.id=CartPole-v1 env.x._target_=a.B", "env.x is an argument"),
        ("hydra.job.chdir=true env.kwargs.colour=red callbacks=[]", "env.kwargs does not fit"),
    ],
)
def test_what_runner_cannot_act_on_is_refused_by_name(capsys, words, cause):
    assert cause in refusal(capsys, *words.split())


@pytest.mark.parametrize("call", [runner.train, runner.start])
def test_a_launcher_is_refused_where_it_would_not_be_used(call):
    with pytest.raises(runner.InputError, match=r"Use runner\.sweep"):
        call(*TINY, "launcher=slurm")


def test_hydras_search_path_brings_presets_and_tasks(monkeypatch):
    write("shelf/env/brief.yaml", "name: cartpole\nmax_episode_steps: 20")
    write("shelf/preset/ppo_brief.yaml", "steps: 77")
    assert composed("hydra.searchpath=[file://shelf]", "env=brief")["steps"] == 77

    class Shelf(SearchPathPlugin):
        def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
            search_path.append("shelf", "pkg://shelf")

    monkeypatch.syspath_prepend(".")
    discover = Plugins.discover
    monkeypatch.setattr(Plugins, "discover", lambda self, kind: [*discover(self, kind), Shelf])
    assert composed("env=brief")["steps"] == 77


@pytest.mark.slow
def test_a_hydra_app_that_calls_runner_keeps_its_config_and_its_state():
    write("conf/config.yaml", "rate: 0.25\nseed: theirs")
    write(
        "app.py",
        """
        import hydra, runner

        @hydra.main("conf", "config", version_base="1.2")
        def main(config):
            ours = runner.compose([f"updater.lr={config.rate}", "run_dir=${hydra:runtime.output_dir}"])
            again = hydra.compose("config", return_hydra_config=True)
            print(ours.seed, ours.run_dir, again.seed, again.hydra.job.name, again.hydra.runtime.version_base)

        main()
        """,
    )
    shown = subprocess.run([sys.executable, "app.py", "hydra.run.dir=out"], capture_output=True, text=True)
    assert shown.stdout.split() == ["0", os.path.abspath("out"), "theirs", "app", "1.2"], shown.stderr


def test_threads_compose_side_by_side_and_leave_hydra_uninitialised():
    def job(number):
        return composed(f"seed={number}", "study=${hydra:overrides.task.0}")["study"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(job, range(4))) == [f"seed={number}" for number in range(4)]
    assert not hydra.core.global_hydra.GlobalHydra.instance().is_initialized()


@pytest.mark.slow
def test_a_stock_sweeper_runs_our_jobs_and_gets_their_returns():
    write(
        "hydra_plugins/climb.py",
        """
        import json
        from pathlib import Path
        from hydra.core.config_store import ConfigStore
        from hydra.core.plugins import Plugins
        from hydra.plugins.sweeper import Sweeper

        node = {"_target_": "hydra_plugins.climb.Climb", "direction": "minimize", "defaults": [{"pace": "slow"}]}
        ConfigStore.instance().store(group="hydra/sweeper/pace", name="slow", node={"steps": 1})
        ConfigStore.instance().store(group="hydra/sweeper", name="climb", node=node)

        class Climb(Sweeper):
            def __init__(self, direction, pace):
                self.direction = direction

            def setup(self, **given):
                self.launcher = Plugins.instance().instantiate_launcher(**given)
                self.dir = given["config"].hydra.sweep.dir

            def sweep(self, arguments):
                batches = [[["env.kwargs.pay=1"], ["env.kwargs.pay=3"]], [["env.kwargs.pay=3"]]]
                scores = [it.return_value for batch in batches for it in self.launcher.launch(batch, 0)]
                Path(self.dir, "told.json").write_text(json.dumps([self.direction, arguments, scores]))
        """,
    )
    words = ["-m", "hydra/sweeper=climb", *PAYS, "callbacks=[]", "env.kwargs.pay=interval(0,9)", "hydra.sweep.dir=s"]
    done = subprocess.run([sys.executable, "-m", "runner", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("s/told.json").read_text()) == ["maximize", ["env.kwargs.pay=interval(0,9)"], [1, 3, 3]]
    assert len(runner.RunFolder.under("s")) == 2
