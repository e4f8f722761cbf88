"""UNREAL's auxiliary tasks (Jaderberg et al. 2016)."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("aux", "pixel_control", f"{__name__}.tasks:PixelControl")
    registry.add("aux", "reward_prediction", f"{__name__}.tasks:RewardPrediction")
    registry.add("aux", "value_replay", f"{__name__}.tasks:ValueReplay")
