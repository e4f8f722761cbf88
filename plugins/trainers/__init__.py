"""Trainers: when and where steps are collected."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("trainer", "steps", f"{__name__}.steps:StepsTrainer")
    registry.add("trainer", "episodes", f"{__name__}.episodes:EpisodesTrainer")
    registry.add("trainer", "pool", f"{__name__}.pool:PoolTrainer")
    registry.add("trainer", "threaded", f"{__name__}.threaded:ThreadedTrainer")
    registry.add("trainer", "distributed", f"{__name__}.distributed:DistributedTrainer", yields=True)
