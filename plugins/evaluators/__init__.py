"""Evaluators: they score agents and change nothing."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("evaluator", "episodes", f"{__name__}.episodes:Episodes")
