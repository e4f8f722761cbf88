"""The demons' outputs: a value for a demon that predicts, and one for each action for a control demon."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

import runner
from runner.toolkit import MLP, Batch, Loss, squared_error, tensor

from .declarations import Demon, demons_of


class Heads(nn.Module):
    """Two networks, however many demons there are: one for those that train the encoder, and one for the rest."""

    def __init__(self, inputs: int, context: runner.Context) -> None:
        super().__init__()
        self.demons: Sequence[Demon] = demons_of(context.selection)
        self.index = {demon.name: index for index, demon in enumerate(self.demons)}
        self.actions = (*context.spaces.action.choices, 1)[0]
        self.is_control = np.array([demon.is_control for demon in self.demons])
        self.weights = np.array([demon.declared.weight for demon in self.demons], np.float32)
        #: The first output of each demon, and then the number of outputs.
        self.starts = np.append(0, np.where(self.is_control, self.actions, 1).cumsum())
        count = sum(demon.trains_encoder for demon in self.demons)
        spans = {"shaping": slice(0, count), "watching": slice(count, len(self.demons))}
        self.spans = {group: span for group, span in spans.items() if span.stop > span.start}
        self.nets = nn.ModuleDict()
        for group, span in self.spans.items():
            outputs = int(self.starts[span.stop] - self.starts[span.start])
            self.nets[group] = MLP(inputs, context.selection.settings.hidden, outputs, "relu", gain=0.01)

    def forward(self, features: Tensor) -> Tensor:
        outputs = [net(features) for net in self.nets.values()]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, 1)

    def outputs_of(self, name: str) -> slice:
        return slice(*self.starts[self.index[name] :][:2].tolist())

    def taken(self, action: np.ndarray, span: slice) -> np.ndarray:
        """The output, counted from the span's first, that each row trains in each of its demons."""
        return self.starts[span] - self.starts[span.start] + action[:, None] * self.is_control[span]

    def values(self, outputs: np.ndarray, mask: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """Each demon's value of each state under its own policy, and the action that each control demon prefers."""
        if not self.is_control.any():
            return outputs, None
        values = outputs[:, self.starts[:-1]]
        options = outputs[:, self.starts[:-1][self.is_control, None] + np.arange(self.actions)]
        best = (options if mask is None else np.where(mask[:, None], options, -np.inf)).argmax(2)
        values[:, self.is_control] = np.take_along_axis(options, best[..., None], 2)[..., 0]
        return values, best

    def loss(self, group: str, features: Tensor, batch: Batch, targets: np.ndarray) -> Loss:
        """A group's share of the mean, over rows and over all demons, of the weighted squared error."""
        span = self.spans[group]
        outputs = self.nets[group](features if group == "shaping" else features.detach())
        if self.is_control[span].any():
            outputs = outputs.gather(1, tensor(self.taken(batch.action, span), outputs.device))
        weight = None if (self.weights[span] == 1).all() else np.tile(self.weights[span], (len(batch), 1))
        return squared_error(outputs, targets[:, span], weight=weight) * (outputs.shape[1] / len(self.demons))
