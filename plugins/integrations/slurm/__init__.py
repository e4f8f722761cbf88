"""Slurm, through submitit."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("launcher", "slurm", f"{__name__}.launcher:SlurmLauncher")
