"""The manual's pages, the commands and files in them, and what a reader would put in place of its placeholders."""

import re
import shlex
import tomllib
from pathlib import Path

import unity_player
from demo_writer import row, write_demo
from support import write

from runner.cli.entry_points import commands

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")), *sorted(CHECKOUT.glob("examples/*/README.md"))]
#: A finished run of PPO on CartPole, which the reader is taken to have.
RUN = "runs/default/ppo-cartpole-0/seed-0"

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
#: In order. No address is left that leads off this machine.
_STAND_INS = {
    r"\[(ROOT|--json)\]": r"\1",
    r"KEY=VALUE\.\.\.|ARGUMENTS\.\.\.": "seed=1",
    r"\b(OTHER_)?RUN\b(\.\.\.)?|runs/\S*HASH/seed-0": RUN,
    r"agent=mappo env=NAME": "agent=mappo env=simple_spread",
    r"env=(NAME|TASK|\.\.\.)": "env=cartpole",
    r"launcher NAME": "launcher local",
    r"\bAGENT\b": "ppo",
    r"\b(SEED|N|GAME)\b": "1",
    r"\bWHO\b": "random",
    r"\bDIR\b": "games",
    r"\bROOT\b|/shared/runs|runs/(my_study|demo)": "runs",
    r"--onnx FILE": "--onnx policy.onnx",
    r"http://HOST:5000": "sqlite:///other.db",
    r"HEAD:6379": "127.0.0.1:6379",
    r"\b(NAME|OTHER)\b": "other",
}
_READERS_OWN = {
    "my_batch.py": """
        import gymnasium as gym

        def MyVectorEnv(num_envs):
            return gym.make_vec("CartPole-v1", num_envs)
    """,
    "remote.py": """
        import gymnasium as gym

        def Remote(token):
            return gym.make("CartPole-v1")
    """,
    "my_wrappers.py": """
        import gymnasium as gym

        def Shaped(env, weight):
            return gym.wrappers.TransformReward(env, lambda reward: reward * weight)
    """,
    "my_experiment.yaml": "{agent: a2c, env: acrobot}",
    "ppo.yml": "CartPole-v1: {n_timesteps: 256, n_steps: 64}",
    "cartpole.yaml": "{agent: ppo, env: cartpole}",
    "imported/config.yaml": "{agent: ppo, env: cartpole}",
    "best.yaml": "{agent: a2c, env: acrobot}",
}


def blocks(page, *languages):
    return [text for language, text in _FENCE.findall(page.read_text()) if language in languages]


def prose(page):
    return _FENCE.sub("", page.read_text())


def spans(page):
    """What stands between backticks, outside the blocks."""
    return [" ".join(it.split()) for it in re.findall(r"`([^`]+)`", prose(page))]


def written_commands():
    """Each once, as it is written. A command's bare name in a sentence is only a mention."""
    found, mentions = [], {f"runner {name}" for name in (*commands(), "-m")}
    for page in PAGES:
        for block in blocks(page, "", "sh", "bash"):
            lines = re.split(r"\n|&&", re.sub(r"\s*\\\n\s*", " ", block))
            found += [re.sub(r"\s+#.*", "", it.strip().removeprefix(".venv/bin/")) for it in lines]
        # A docstring speaks of commands, and gives none to type.
        found += [it for it in spans(page) if it not in mentions and page.name != "api.md"]
    return list(dict.fromkeys(it for it in found if it.startswith("runner ")))


def words_of(command):
    for placeholder, value in _STAND_INS.items():
        command = re.sub(placeholder, value, command)
    return shlex.split(command)[1:]


def write_files():
    """Those that a block names in its first line, and those that the pages take the reader to have."""
    for name, text in _READERS_OWN.items():
        write(name, text)
    unity_player.build("Builds", "MyGame.x86_64")
    write_demo("Expert.demo", {"vector_action_size_deprecated": [2]}, [row(0, action={"discrete_actions": [1]})] * 3)
    for block in (it for page in PAGES for it in blocks(page, "python", "yaml")):
        if named := re.match(r"# (\w+\.(?:py|yaml))\n", block):
            write(named[1], block)


def apply_edits(page, file):
    for hunk in (it for block in blocks(page, "diff") for it in block.split("@@\n")):
        lines, text = hunk.splitlines(keepends=True), file.read_text()
        old, new = ("".join(it[1:] for it in lines if it[0] != sign) for sign in "+-")
        assert text.count(old) == 1, f"{page.name} edits lines that {file.name} does not have:\n{old}"
        file.write_text(text.replace(old, new))


def install(package, site):
    """What `pip install` would leave in `site`, but for the package's own files, which stay where they are."""
    project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
    folder = site / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    write(folder / "METADATA", f"Name: {project['name']}\nVersion: {project['version']}\n")
    points = (f"{name} = {target}\n" for name, target in project["entry-points"]["runner"].items())
    write(folder / "entry_points.txt", "".join(["[runner]\n", *points]))
