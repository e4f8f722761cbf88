"""Encoders: from observations to features."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("encoder", "auto", f"{__name__}.fields:Auto")
    registry.add("encoder", "identity", f"{__name__}.vectors:Identity")
    registry.add("encoder", "mlp", f"{__name__}.vectors:Perceptron")
    registry.add("encoder", "conv", f"{__name__}.fields:Conv")
    registry.add("encoder", "nature", f"{__name__}.fields:Nature")
    registry.add("encoder", "impala", f"{__name__}.fields:Impala", yields=True)
    registry.add("encoder", "combined", f"{__name__}.fields:Combined")
    registry.add("encoder", "lstm", f"{__name__}.memory:LSTM")
    registry.add("encoder", "conv_lstm", f"{__name__}.memory:ConvLSTM")
