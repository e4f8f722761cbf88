"""The manual is true: its commands compose and run, its files compose, its keys exist and its links lead somewhere."""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import manual
import pytest
import python_examples
import reader
import surface
import yaml
from manual import CHECKOUT, PAGES

import runner
from runner.cli.main import run_command

COMMANDS = manual.written_commands()
#: These run in the quick suite too.
QUICK = [
    "runner agent=sac env=pendulum updater.lr=3e-4",
    "runner agent=demo env=cartpole updater.floor=-0.5",
    "runner agent=esarsa env=cartpole plugins=[esarsa.py] updater.warmup=100",
    "runner agent=ppo env=my_env.py:MyEnv env.max_episode_steps=50 env.kwargs.stride=0.25",
    "runner agent=ppo env=cartpole plugins=[enough.py] +callbacks=enough callbacks.enough.good=100",
    "runner eval cartpole evaluator.episodes=100",
    "runner rank DIR --by return",
    "runner status",
]
#: An attribute, files, and keys of an imagined plugin, module and rule.
NOT_KEYS = {"trainer.yaml", "env.agents", "reward.safetensors", "env.size", "encoder.obs_dim", "agent.goal"}


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory):
    """What the pages take the reader to have: their files and packages, a run and some games."""
    folder = tmp_path_factory.mktemp("reader")
    with contextlib.chdir(folder):
        manual.write_files()
        assert run_command(["new-plugin", "demo"]) == 0
        manual.apply_edits(CHECKOUT / "docs/your-algorithm.md", Path("demo/runner_demo.py"))
        shutil.copytree(CHECKOUT / "examples", ".", dirs_exist_ok=True)
        reader.make_run_and_games()
    return folder


@pytest.fixture
def as_reader(readers_folder, monkeypatch):
    with reader.as_reader(readers_folder, monkeypatch):
        yield


def test_the_commands_are_found():
    assert len(COMMANDS) > 80 and set(QUICK) <= set(COMMANDS)


def test_a_shell_can_read_every_command():
    read = subprocess.run(["bash", "-n"], input="\n".join(COMMANDS), capture_output=True, text=True, check=False)
    assert (read.returncode, read.stderr) == (0, "")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_is_accepted(command, as_reader):
    reader.check(manual.words_of(command))


@pytest.mark.parametrize(
    "command", ["runner updater.lrr=1", "runner -m agent=ppo,pop", "runner eval RUN --xml", "runner repor runs"]
)
def test_a_wrong_command_would_be_noticed(command):
    with pytest.raises(runner.InputError):
        reader.check(manual.words_of(command))


def test_every_yaml_block_composes(as_reader):
    blocks = [it for page in PAGES for it in manual.blocks(page, "yaml")]
    assert len(blocks) > 6
    for block in blocks:
        reader.check(reader.command_for(block))


def test_every_key_and_part_that_is_named_exists():
    now, unknown = surface.present(), set()
    registry = surface.built_in().registry
    keys = {f"{key}.{it}" for key in registry.keys for it in ("name", "_target_")} | NOT_KEYS
    for key, kind in registry.keys.items():
        for part, names in now["keys"].items():
            prefix = f"{key}.{part.split()[-1]}" if key in registry.several else key
            keys |= {prefix, *(f"{prefix}.{it}" for it in names)} if part.startswith(f"{kind} ") else set()
    own = {"env": "short room", "updater": "gentle", "experiment": "long", "agent": "demo", "callbacks": "enough"}
    own |= {"preset": "tuned"}
    for page in (it for it in PAGES if it.name not in ("api.md", "reference.md")):
        for word in (word for span in manual.spans(page) for word in span.split()):
            key, _, value = word.strip("'+~").partition("=")
            key = re.sub(r"^evaluator(s\.\w+)?\.env\.", "env.", key)
            if re.fullmatch(rf"({'|'.join(registry.keys)})(\.[a-z_]+)+", key) and not key.startswith("env.kwargs."):
                unknown |= set() if key in keys else {(page.name, word)}
            elif key in now["options"] and re.fullmatch(r"\[?[a-z0-9_,]+\]?", value):
                names = set(value.strip("[]").split(",")) - {*now["options"][key], *own.get(key, "").split()}
                unknown |= {(page.name, word)} if names else set()
    assert unknown == set()


def test_each_promise_names_a_test_that_exists():
    page = (CHECKOUT / "docs/promises.md").read_text()
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", page)
    assert len(named) == page.count("\n- **") > 0
    assert [name for file, name in named if f"\ndef {name}(" not in (CHECKOUT / "tests" / file).read_text()] == []


def test_the_readmes_speeds_are_those_of_the_speed_page():
    def rows(page):
        return {
            cells[1]: cells[2:-1] for it in page.read_text().splitlines() if len(cells := re.split(r" ?\| ?", it)) > 2
        }

    readme, speed = rows(CHECKOUT / "README.md"), rows(CHECKOUT / "docs/speed.md")
    for name, peer in (("Stable-Baselines3", "SB3"), ("SBX, its JAX port", "SBX")):
        ratios = [speed[f"`{it}`"][speed["Workload"].index(peer)] for it in ("ppo", "ppo_batched", "dqn", "sac")]
        assert list(map(float, readme[name])) == pytest.approx([float(it[:-1]) for it in ratios], abs=0.051)


def test_every_link_leads_somewhere_and_the_navigation_to_every_page():
    def anchors(file):
        titles = re.findall(r"^#+ (.*)", manual.prose(file), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in titles}

    navigation = yaml.safe_load((CHECKOUT / "mkdocs.yml").read_text())["nav"]
    broken, linked = [], {CHECKOUT / "docs" / it for it in re.findall(r"[\w-]+\.md", str(navigation))}
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", manual.prose(page)):
            path, _, anchor = link.partition("#")
            file = (page.parent / path).resolve() if path else page
            broken += [(page.name, link)] if not file.exists() or (anchor and anchor not in anchors(file)) else []
    assert (broken, set(CHECKOUT.glob("docs/*.md")) - linked) == ([], set())


@pytest.mark.parametrize(
    "command", [it if it in QUICK else pytest.param(it, marks=pytest.mark.slow) for it in COMMANDS]
)
def test_a_command_runs(command, as_reader, offline_ray, monkeypatch, capsys):
    reader.run(manual.words_of(command), offline_ray, monkeypatch, capsys)


@pytest.mark.slow
@pytest.mark.parametrize(
    "code", [pytest.param(it, id=page.stem) for page in PAGES for it in manual.blocks(page, "python")]
)
def test_a_python_example_runs(code, as_reader, monkeypatch):
    python_examples.run(code, monkeypatch)
