"""Unity games, through the protocol of the ML-Agents package."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("env", "unity", f"{__name__}.env:Unity", yields=True)
