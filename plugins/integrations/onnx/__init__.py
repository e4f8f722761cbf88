"""Policies as ONNX files."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("callback", "export", f"{__name__}.callback:Export")
