"""Weights & Biases, fed from run folders. Only `run_sync` imports it, and a training process never does."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("callback", "wandb", f"{__name__}.callback:WeightsAndBiases", yields=True)
