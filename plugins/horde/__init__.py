"""Horde (Sutton et al. 2011): many general value functions, called demons, learned from one stream of steps."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add_kind("cumulant", "runner:Cumulant")
    registry.add_kind("continuation", "runner:Continuation")
    registry.add_kind("policy", "runner:TargetPolicy")
    registry.add("agent", "horde", f"{__name__}.agent:Horde")
    registry.add("updater", "horde", f"{__name__}.updater:Horde")
    registry.add("evaluator", "predictions", f"{__name__}.evaluator:Predictions")
    registry.add("aux", "horde", f"{__name__}.auxiliary:Horde")
    registry.add("cumulant", "reward", f"{__name__}.cumulants:Reward")
    registry.add("cumulant", "constant", f"{__name__}.cumulants:Constant")
    registry.add("cumulant", "feature", f"{__name__}.cumulants:Feature")
    registry.add("cumulant", "info", f"{__name__}.cumulants:Info")
    registry.add("cumulant", "pixel_change", f"{__name__}.cumulants:PixelChange")
    registry.add("cumulant", "prediction_error", f"{__name__}.cumulants:PredictionError")
    registry.add("continuation", "constant", f"{__name__}.continuations:Constant")
    registry.add("continuation", "until_feature", f"{__name__}.continuations:UntilFeature")
    registry.add("continuation", "until_info", f"{__name__}.continuations:UntilInfo")
    registry.add("policy", "behaviour", f"{__name__}.policies:Behaviour")
    registry.add("policy", "fixed", f"{__name__}.policies:Fixed")
    registry.add("policy", "gaussian", f"{__name__}.policies:Gaussian")
    registry.add("policy", "greedy", f"{__name__}.policies:Greedy")
