"""Self-play, and scoring against a fixed opponent."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("coach", "self_play", f"{__name__}.coach:SelfPlay")
    registry.add("evaluator", "versus", f"{__name__}.versus:Versus")
