"""Packages ship presets, pairings, tasks and experiments."""

from pathlib import Path

import pytest

from runner import InputError
from runner.config.compose import compose

PLUGIN = """
from pathlib import Path
import runner

@runner.hookimpl
def runner_register(registry):
    registry.add_configs(Path(__file__).parent / "configs")
"""


def ship(files):
    for name, text in {"mine.py": PLUGIN, **{f"configs/{name}": text for name, text in files.items()}}.items():
        Path("package", name).parent.mkdir(parents=True, exist_ok=True)
        Path("package", name).write_text(text)
    return "plugins=[package/mine.py]"


def test_a_packages_preset_applies_to_its_task_and_yields_to_the_users_budget():
    plugin = ship({"env/brief.yaml": "name: cartpole", "preset/ppo_brief.yaml": "updater: {lr: 0.25}\nsteps: 77"})
    config = compose([plugin, "env=brief"])
    assert (config.preset, config.steps, config.part("updater").values["lr"]) == ("ppo_brief", 77, 0.25)
    assert compose([plugin, "env=brief", "episodes=3"]).steps is None


@pytest.mark.parametrize(
    ("line", "word"),
    [("pair('tqc', agent='squashed', updater='sac')", "agent=tqc"), ("add('env', 'bit_flip', 'a:B')", "env=bit_flip")],
)
def test_a_built_in_config_cannot_silently_replace_a_plugins_part(line, word):
    Path("mine.py").write_text(f"import runner\n@runner.hookimpl\ndef runner_register(registry): registry.{line}")
    assert compose(["plugins=[mine.py]"]).preset == "ppo_cartpole"
    with pytest.raises(InputError, match=rf"mine.py registers the {word.replace('=', ' ')}, .* Rename it"):
        compose(["plugins=[mine.py]", word])


def test_a_package_cannot_silently_replace_a_built_in_config():
    with pytest.raises(InputError, match=r"Both .*configs/env/cartpole.yaml and .* are the config env/cartpole"):
        compose([ship({"env/cartpole.yaml": "name: pendulum"})])
