"""Callbacks: they hear events and keep their own output."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("callback", "checkpoint", f"{__name__}.checkpoint:Checkpoint")
    registry.add("callback", "progress", f"{__name__}.progress:Progress")
