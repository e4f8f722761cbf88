"""Curricula and the sampling of env parameters."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("coach", "curriculum", f"{__name__}.coach:Curriculum")
    registry.add("coach", "curricula", f"{__name__}.tracks:Curricula", yields=True)
