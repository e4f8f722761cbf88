"""Learning from demonstrations: cloning, GAIL and T-REX."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("updater", "bc", f"{__name__}.bc:BC")
    registry.add("trainer", "offline", f"{__name__}.offline:Offline")
    registry.add("reward", "gail", f"{__name__}.gail:GAIL")
    registry.add("reward", "trex", f"{__name__}.trex:TRex")
    registry.add("aux", "cloning", f"{__name__}.cloning:Cloning", yields=True)
