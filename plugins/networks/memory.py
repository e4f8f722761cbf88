"""Encoders that remember the episode so far. The memory is the hidden state followed by the cell state."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

import runner
from runner import InputError, setting

from .convolutions import FeatureMaps, small_layers
from .fields import Auto, require_image


def run_lstm(drive: Tensor, feedback: Callable[[Tensor], Tensor], memory: Tensor, restart: Tensor) -> tuple[Any, Any]:
    """The LSTM's recurrence (Hochreiter and Schmidhuber 1997), over vectors or feature maps.

    `drive` `[time * sequence, 4 * width, ...]` is the inputs' share of the gates, in torch's order, and `feedback`
    gives the hidden state's share. Returns the hidden states in the same order, and the memory after the last.
    """
    memory = memory.unflatten(2, (2, -1, *drive.shape[2:]))
    where = restart.reshape(*restart.shape, *[1] * (drive.ndim - 1))
    # Most steps continue every sequence. A single step asks nothing of the device, and can be traced.
    restarts = restart.any(1).tolist() if restart.shape[0] > 1 else [True]
    hidden, cell = memory[0].unbind(1)
    outputs = []
    for time, gates in enumerate(drive.unflatten(0, restart.shape).unbind()):
        if time and restarts[time]:
            hidden = torch.where(where[time], memory[time, :, 0], hidden)
            cell = torch.where(where[time], memory[time, :, 1], cell)
        write, keep, news, show = (gates + feedback(hidden)).chunk(4, 1)
        cell = torch.addcmul(keep.sigmoid() * cell, write.sigmoid(), news.tanh())
        hidden = show.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.cat(outputs), torch.cat([hidden, cell], 1).flatten(1)


def _initialise(drive: Any, feedback: Any) -> None:
    nn.init.orthogonal_(drive.weight)
    nn.init.orthogonal_(feedback.weight)
    nn.init.zeros_(drive.bias)


class LSTM(runner.Encoder):
    """An LSTM over the features that `auto` gives."""

    @dataclass
    class Settings:
        size: int = setting(64, "The LSTM's width.", low=1, high=8192)

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        self.size, self.memory_size = settings.size, 2 * settings.size
        self.below = Auto(None, context)
        self.drive = nn.Linear(self.below.size, 4 * self.size)
        self.feedback = nn.Linear(self.size, 4 * self.size, bias=False)
        _initialise(self.drive, self.feedback)

    def unroll(self, inputs: Any, memory: Tensor, restart: Tensor) -> tuple[Tensor, Tensor]:
        return run_lstm(self.drive(self.below(inputs)), self.feedback, memory, restart)


class ConvLSTM(runner.Encoder):
    """An LSTM whose memory is a feature map of the image (Shi et al. 2015). Other numbers are spread over the map."""

    @dataclass
    class Settings:
        channels: list[int] = setting([16, 16], "The channels of the 3×3 layers below the LSTM.", low=1, high=4096)
        size: int = setting(16, "The channels of the LSTM.", low=1, high=4096)
        features: int = setting(128, "The width of the dense layer after it.", low=1, high=65_536)

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        require_image(context)
        observation = context.spaces.observation
        if len(observation.images) > 1:
            raise InputError(f"encoder=conv_lstm takes one image, not {len(observation.images)}. Use encoder=lstm.")
        shape = observation.fields["image0"]
        self.below = FeatureMaps(shape, small_layers(shape, settings.channels))
        channels, *sides = self.below.shape
        self.drive = nn.Conv2d(channels, 4 * settings.size, 3, padding=1)
        self.feedback = nn.Conv2d(settings.size, 4 * settings.size, 3, padding=1, bias=False)
        _initialise(self.drive, self.feedback)
        if observation.structured:
            self.vector_drive = nn.Linear(observation.fields["vector"][0], 4 * settings.size, bias=False)
        self.size, self.memory_size = settings.features, 2 * settings.size * math.prod(sides)
        self.dense = nn.Linear(self.memory_size // 2, self.size)

    def unroll(self, inputs: Any, memory: Tensor, restart: Tensor) -> tuple[Tensor, Tensor]:
        structured = isinstance(inputs, dict)
        drive = self.drive(self.below(inputs["image0"] if structured else inputs))
        if structured:
            drive = drive + self.vector_drive(inputs["vector"])[:, :, None, None]
        hidden, after = run_lstm(drive, self.feedback, memory, restart)
        return self.dense(hidden.flatten(1)).relu(), after
