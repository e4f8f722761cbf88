"""Intrinsic rewards."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("reward", "curiosity", f"{__name__}.rewards:Curiosity")
    registry.add("reward", "rnd", f"{__name__}.rewards:RND")
    registry.add("reward", "discounts", f"{__name__}.discounts:Discounts", yields=True)
