"""Unity games, through the protocol of the ML-Agents package."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("env", "unity", f"{__name__}.env:Unity", yields=True)
    registry.add("encoder", "ml_agents", f"{__name__}.encoder:Body", yields=True)
    registry.add_reader(f"{__name__}.trainer_file:read", keys=("behaviors", "default_settings"))
