"""What off-policy updaters learn from: uniform, prioritised and hindsight replay."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("replay", "uniform", f"{__name__}.uniform:Uniform")
    registry.add("replay", "prioritised", f"{__name__}.prioritised:Prioritised")
    registry.add("replay", "her", f"{__name__}.hindsight:Hindsight")
