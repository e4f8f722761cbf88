"""Learning from demonstrations: cloning, GAIL and T-REX."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("updater", "bc", f"{__name__}.bc:BC")
    registry.add("trainer", "offline", f"{__name__}.offline:Offline")
    registry.add("env", "none", f"{__name__}.no_env:NoEnv", yields=True)
    registry.add_kind("demos_reader")
    registry.add("demos_reader", "recorded", f"{__name__}.recorded:Recorded")
    registry.add("reward", "gail", f"{__name__}.gail:GAIL")
    registry.add("reward", "trex", f"{__name__}.trex:TRex")
    registry.add("aux", "cloning", f"{__name__}.cloning:Cloning", yields=True)
