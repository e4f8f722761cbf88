"""Launchers: where the jobs of a sweep run. Ray's and Slurm's are among the integrations."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("launcher", "local", f"{__name__}.local:LocalLauncher")
