"""Packages ship presets, pairings, tasks and experiments."""

from pathlib import Path

import pytest
import yaml
from support import write

from runner import InputError
from runner.config.compose import compose
from runner.parts.registry import load_registry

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


def test_a_plugin_keeps_a_name_that_runner_has_since_given_to_a_part_or_a_config():
    write(
        "mine.py",
        """
        import runner
        from runner_plugins.algorithms.sac import SAC

        class Mine(SAC): ...
        class Board:
            @runner.hookimpl
            def on_train_end(self): ...

        @runner.hookimpl
        def runner_register(registry):
            registry.add("updater", "tqc", Mine)
            registry.add("callback", "tensorboard", Board)
            registry.pair("tqc", agent="squashed", updater={"name": "tqc", "gamma": 0.5})
        """,
    )
    words = ["agent=tqc", "env=pendulum", "+callbacks=tensorboard"]
    for config, expected in (
        (compose(["plugins=[mine.py]", *words]), ("none", "Mine", 0.5, "Board")),
        (compose([*words, "updater.gamma=0.9"]), ("tqc_pendulum", "TQC", 0.9, "TensorBoard")),
    ):
        updater, tracker = config.part("updater"), config.parts("callbacks")[-1]
        assert (config.preset, updater.cls.__name__, updater.values["gamma"], tracker.cls.__name__) == expected


def test_every_part_that_the_first_release_lacked_yields_its_name():
    registry = load_registry()
    released = yaml.safe_load((Path(__file__).parents[1] / "promises/released/0.1.0/names.yaml").read_text())["keys"]
    kinds = {it.partition(" ")[0] for it in released}
    newer = {it for it in registry.entries if it[0] in kinds and " ".join(it) not in released}
    assert newer == registry._yielding


def test_a_package_cannot_silently_replace_a_built_in_config():
    with pytest.raises(InputError, match=r"Both .*configs/env/cartpole.yaml and .* are the config env/cartpole"):
        compose([ship({"env/cartpole.yaml": "name: pendulum"})])
