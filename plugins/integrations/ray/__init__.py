"""Everything that runs on Ray: sweeps, the pool's workers, and Ray Tune's searches. Only this package imports it."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("launcher", "ray", f"{__name__}.launcher:RayLauncher")
