"""Tab, in this process and in real shells on a terminal."""

import os
import pty
import re
import select
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest
from support import refusal, write

from runner.cli.completion import index
from runner.cli.completion.words import complete
from runner.cli.main import run_command
from runner.parts import registry

PLUGIN = """
    from dataclasses import dataclass
    import runner

    print("noise")

    class Mine(runner.Updater):
        @dataclass
        class Settings:
            zeal: float = 1

    @runner.hookimpl
    def runner_register(registry):
        registry.add("updater", "mine", Mine)
        registry.add("updater", "broken", "absent_module:Broken")
        registry.add_kind("gadget", list_key="gadgets")
        registry.add("gadget", "lever", Mine)
        registry.pair("mine", agent="stochastic", updater="mine")

    def command(words):
        open("ran", "w").close()
"""


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def cache(shared_cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(shared_cache))


@pytest.mark.matrix(9)
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("repo", "report"),
        ("upd", "updater. updater= updates="),
        ("seed=0 repo", ""),
        ("agent=t", "agent=td3 agent=td3bc agent=tqc agent=trpo"),
        ("-m agent=ppo,dq", "agent=ppo,dqn"),
        ("env=mountaincar", "env=mountaincar env=mountaincar_continuous"),
        ("experiment=horde", "experiment=horde_walk"),
        ("callbacks=[checkpoint,pro", "callbacks=[checkpoint,progress"),
        ("'~callbacks=ml", "~callbacks=mlflow"),
        ("+coa", "+coach="),
        ("updater.ep", "updater.epochs="),
        ("agent=sac updater.ep", ""),
        ("-m agent=sac,td3 updater.tem", "updater.temperature="),
        ("agent=dqn exploration.", "exploration.epsilon="),
        ("env=pong env.sti", "env.sticky="),
        ("callbacks.", "callbacks.checkpoint. callbacks.mlflow. callbacks.progress."),
        ("reward=[env,rnd] reward.rnd.we", "reward.rnd.weight="),
        ("agent=dqn agent.dueling=", "agent.dueling=false agent.dueling=true"),
        ("agent=nonesuch updater.l", ""),
        ("--mu", "--multirun"),
        ("--cfg j", "job"),
        ("export run --on", "--onnx"),
        ("rank games --by r", "return"),
        ("list upd", "updater"),
        ("list updater re", "reinforce"),
        ("tune tune.method=a", "tune.method=asha"),
        ("record dem", "demos="),
        ("eval e", ""),
        ("eval run evaluator.epi", "evaluator.episodes="),
        ("completion z", "zsh"),
    ],
)
def test_what_is_offered(typed, offered):
    assert complete(f"runner {typed}") == offered.split()


def test_the_users_own_configs_count_and_no_code_of_theirs_runs():
    write("conf/env/short.yaml", "{name: cartpole, max_episode_steps: 20}")
    write("trap.py", "open('ran', 'w').close()")
    write("mine.yaml", "{agent: sac, plugins: [trap.py], env: 'trap.py:Env', behaviours: {red: {agent: td3}}}")
    assert complete("runner env=sh") == ["env=short"]
    assert complete("runner min") == ["mine.yaml"]
    assert complete("runner mine.yaml updater.tem") == ["updater.temperature="]
    assert not Path("ran").exists()


def test_a_package_is_noticed_when_it_comes_and_when_it_is_edited(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(registry, "_entry_points", registry._entry_points.__wrapped__)
    assert complete("runner agent=mi") == []
    write("site/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    write("site/mine-1.dist-info/entry_points.txt", "[runner]\nmine = mine\n[runner.commands]\nwipe = mine:command\n")
    file = write("site/mine.py", PLUGIN)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert run_command(["completion", "--line=runner agent=mine updater."]) == 0
    assert capsys.readouterr().out == "updater.zeal=\n"
    assert complete("runner +gad") == ["+gadgets="]
    assert complete("runner gadgets=") == ["gadgets=lever"]
    assert complete("runner gadgets=[lever] gadgets.lever.") == ["gadgets.lever.zeal="]
    assert complete("runner wi") == ["wipe"] and not Path("ran").exists()
    write(file, PLUGIN.replace("zeal", "ardour"))
    del sys.modules["mine"]
    assert complete("runner agent=mine updater.") == ["updater.ardour="]


def test_a_cache_that_is_damaged_or_cannot_be_written_does_no_harm(monkeypatch, tmp_path, shared_cache):
    whole = index.load_index()
    next(shared_cache.glob("runner/*.json")).write_text('{"points": [')
    assert index.load_index()["parts"] == whole["parts"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(write(tmp_path / "a_file", "")))
    assert complete("runner repo") == ["report"]


def test_only_the_first_tab_imports_torch():
    index.load_index()
    words = [sys.executable, "-X", "importtime", "-m", "runner", "completion", "--line=runner agent=sac updater.ta"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["updater.target_entropy=", "updater.target_every=", "updater.tau="]
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "hydra" in imported and not imported & {"torch", "numpy", "gymnasium"}


def test_the_shell_must_be_named(capsys):
    assert "bash or zsh" in refusal(capsys, "completion")
    assert "'zsh'" in refusal(capsys, "completion", "csh").replace(" zsh", " 'zsh'")


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["bash --norc -i", "zsh -f -i"])
def test_tab_in_a_real_shell(shell, tmp_path):
    name = shell.split()[0]
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    index.load_index()
    write("my_env.py", "")
    # Ctrl-A goes to the start of the line, so that the words are written out in place of being run.
    keys = f'eval "$(runner completion {name})"\n'
    keys += "runner agen\t=dq\tupdater.dou\tf\tenv=my_e\t\x01echo >words \n"
    listed = "callbacks=[prog\t]" if name == "bash" else "'callbacks=[prog\t]'"
    keys += f"runner {listed} '~callbacks=ml\t\x01echo >>words \nexit\n"
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "HOME": str(tmp_path), "TERM": "xterm", "EDITOR": "", "VISUAL": ""}
    terminal, other = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), other)
    with subprocess.Popen(["setsid", "--ctty", "--wait", *shell.split()], env=environment, **streams) as process:
        os.write(terminal, keys.encode())
        shown, deadline = b"", time.monotonic() + 120
        while process.poll() is None and time.monotonic() < deadline:
            shown += os.read(terminal, 4096) if select.select([terminal], [], [], 0.1)[0] else b""
        process.kill()
    os.close(terminal), os.close(other)
    assert Path("words").read_text().splitlines() == [
        "runner agent=dqn updater.double=false env=my_env.py",
        "runner callbacks=[progress] ~callbacks=mlflow",
    ], shown.decode(errors="replace")
