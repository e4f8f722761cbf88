"""Reward shaping for Runner. The parts are named as text, so that other runs never import them."""

from pathlib import Path

import runner


class Hooks:
    @runner.hookspec
    def on_shaping(self, run, mean_bonus):
        """For each batch of new steps, with the mean of what shaping adds to their rewards."""


class ShapingLog:
    """Logs what shaping adds to the reward."""

    @runner.hookimpl
    def on_shaping(self, run, mean_bonus):
        run.log({"shaping/mean_bonus": mean_bonus})


@runner.hookimpl
def runner_register(registry):
    registry.add_kind("potential", "runner_shaping.potentials:Potential", key="potential")
    registry.add("potential", "feature", "runner_shaping.potentials:Feature")
    registry.add("potential", "energy", "runner_shaping.potentials:Energy")
    registry.add("reward", "shaping", "runner_shaping.reward:Shaping")
    registry.add_hooks(Hooks)
    registry.add("callback", "shaping_log", ShapingLog)
    registry.add_configs(Path(__file__).with_name("conf"))
