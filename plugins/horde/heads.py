"""The demons' outputs: a value for a demon that predicts, and one for each action for a control demon."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

import runner
from runner.toolkit import MLP, Batch, squared_error

from .declarations import Demon, demons_of


class Heads(nn.Module):
    """Two networks, however many demons there are: one for those that train the encoder, and one for the rest.

    `make` gives a network with that many outputs, in place of the built-in layers.
    """

    def __init__(self, inputs: int, context: runner.Context, make: Callable[[int], nn.Module] | None = None) -> None:
        super().__init__()
        self.demons: Sequence[Demon] = demons_of(context.selection)
        self.index = {demon.name: index for index, demon in enumerate(self.demons)}
        self.actions = (*context.spaces.action.choices, 1)[0]
        self.is_control = np.array([demon.is_control for demon in self.demons])
        self.controls = np.flatnonzero(self.is_control)
        sizes = np.where(self.is_control, self.actions, 1)
        #: The first output of each demon, and then the number of outputs.
        self.starts = np.append(0, sizes.cumsum())
        #: The demon of each output.
        self.owners = np.arange(len(sizes)).repeat(sizes)
        split = int(self.starts[sum(demon.trains_encoder for demon in self.demons)])
        spans = {"shaping": slice(0, split), "watching": slice(split, len(self.owners))}
        #: The outputs of each network.
        self.spans = {group: span for group, span in spans.items() if span.stop > span.start}
        self.weights = {group: self._weights(span) for group, span in self.spans.items()}
        self.nets = nn.ModuleDict()
        for group, span in self.spans.items():
            hidden, outputs = context.selection.settings.hidden, span.stop - span.start
            self.nets[group] = make(outputs) if make else MLP(inputs, hidden, outputs, "relu", gain=0.01)

    def forward(self, features: Tensor) -> Tensor:
        outputs = [net(features) for net in self.nets.values()]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, 1)

    def outputs_of(self, name: str) -> slice:
        return slice(*self.starts[self.index[name] :][:2].tolist())

    def predictions(self, outputs: np.ndarray, action: np.ndarray) -> np.ndarray:
        """`[row, demon]`: the state's value, or for a control demon that of the action taken."""
        if not len(self.controls):
            return outputs
        found = outputs.take(self.starts[:-1], 1)
        found[:, self.controls] = np.take_along_axis(outputs, self.starts[self.controls] + action[:, None], 1)
        return found

    def values(self, outputs: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """Each demon's value of each state under its own policy."""
        if not len(self.controls):
            return outputs
        found = outputs.take(self.starts[:-1], 1)
        found[:, self.controls] = self.options(outputs, mask).max(1)
        return found

    def options(self, outputs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """`[row, action, control demon]`: the value of each action that is allowed, and −∞ for the rest."""
        options = outputs.take(self.starts[self.controls] + np.arange(self.actions)[:, None], 1)
        return options if mask is None else np.where(mask[..., None], options, np.float32(-np.inf))

    def spread(self, targets: np.ndarray) -> np.ndarray:
        """From a column for each demon to one for each output, as `loss` takes them."""
        return targets.take(self.owners, 1) if len(self.controls) else targets

    def loss(self, group: str, features: Tensor, batch: Batch, targets: np.ndarray) -> Tensor:
        """A group's share of the mean, over rows and over all demons, of the weighted squared error."""
        outputs = self.nets[group](features if group == "shaping" else features.detach())
        weights = self.weights[group]
        weight = weights.take(batch.action if len(weights) > 1 else np.zeros(len(batch), np.int64), 0)
        return squared_error(outputs, targets[:, self.spans[group]], weight=weight)

    def _weights(self, span: slice) -> np.ndarray:
        """`[action, output]`, with one row if no action matters. A control demon learns only of the action taken."""
        owners = self.owners[span]
        weights = np.array([demon.declared.weight for demon in self.demons])[owners] * len(owners) / len(self.demons)
        actions = np.arange(self.actions if self.is_control[owners].any() else 1)[:, None]
        trained = np.arange(span.start, span.stop) == self.starts[owners] + actions * self.is_control[owners]
        return (weights * trained).astype(np.float32)
