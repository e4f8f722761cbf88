"""Videos of a policy: the callback that records evaluations, and the encoder that `runner play` uses too."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("callback", "video", f"{__name__}.callback:Video", yields=True)
