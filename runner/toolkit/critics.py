"""Critics that read an agent's features."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.errors import RunError
from runner.core.steps import Steps
from runner.toolkit.arrays import array, detached, tensor
from runner.toolkit.batches import Batch
from runner.toolkit.gradients import twinned
from runner.toolkit.kernels import Activation
from runner.toolkit.losses import squared_error
from runner.toolkit.mlp import MLP, lazily
from runner.toolkit.modules import LightModule, is_unhooked
from runner.toolkit.moments import Moments, Normaliser
from runner.toolkit.replay import Sample
from runner.toolkit.scalars import Rows

#: Makes a module from that many inputs to a critic's outputs.
Network = Callable[[int], nn.Module]


class ValueCritic(MLP):
    """V(s), from the features of `agent`. It has the agent's hidden layers and activation unless given others.

    `network` replaces its layers. With an `encoder` of its own, `encoder(batch, following)` replaces the features.
    """

    def __init__(
        self,
        agent: Any,
        hidden: Sequence[int] | None = None,
        more_inputs: int = 0,
        *,
        network: Network | None = None,
        encoder: Any = None,
        layer_norm: bool = False,
        gain: float | None = 1.0,
    ) -> None:
        activation: Activation = getattr(agent.settings, "activation", "tanh")
        hidden = getattr(agent.settings, "hidden", (64, 64)) if hidden is None else hidden
        inputs = (agent.encoder if encoder is None else encoder).size + more_inputs
        if network is None:
            super().__init__(inputs, hidden, 1, activation, gain, layer_norm)
        else:
            super().__init__(inputs, (), None)
            self.layers.append(network(inputs))
        self.own_encoder = encoder
        self._features = agent.features

    def of(self, batch: Batch, following: bool = False) -> Tensor:
        """The value of a batch's observations, or of those that follow them."""
        features: Any = self._features(batch, following) if self.own_encoder is None else None
        return self.given(features, batch, following)

    def given(self, features: Tensor, batch: Batch, following: bool = False) -> Tensor:
        """The same, where the agent's features are at hand."""
        return self(features if self.own_encoder is None else self.own_encoder(batch, following))

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        """The mean squared error of its values against the column `target`."""
        own = type(self).given is _GIVEN and "given" not in self.__dict__ and is_unhooked(self)
        values = lazily(self, self.given, features, batch) if own else self.given(features, batch)
        return squared_error(values, batch.target)


_GIVEN = ValueCritic.given


class CentralCritic(ValueCritic):
    """V(s) from the env's global state, with a player's features to say whose value it is (Yu et al. 2022).

    Its updater asks for the env extra `state`.
    """

    def __init__(self, agent: Any, hidden: Sequence[int] | None = None, **options: Any) -> None:
        super().__init__(agent, hidden, agent.spaces.state_size, **options)
        self.normaliser = None if agent.normaliser is None else Normaliser(agent.spaces.state_size)

    def observe(self, steps: Steps) -> None:
        """The state is standardised if the agent's observations are."""
        if self.normaliser is not None:
            seen = Moments()
            seen.add(steps.extras["info/state"][steps.valid])
            self.normaliser.refresh(seen)

    def given(self, features: Tensor, batch: Batch, following: bool = False) -> Tensor:
        features = features if self.own_encoder is None else self.own_encoder(batch, following)
        state = tensor(batch["next_info/state" if following else "info/state"], features.device)
        return self(_joined(features, state if self.normaliser is None else self.normaliser(state)))


class ActionCritics(LightModule):
    """`count` networks Q(s, a), each with `outputs` numbers. Their other options are those of a ValueCritic.

    A continuous action is among a network's inputs. For a discrete one, a network has those outputs for each option.
    Unless there is a `network`, each is made by `layers`, which takes the arguments of `MLP`.
    """

    def __init__(
        self,
        agent: Any,
        count: int,
        hidden: Sequence[int] | None = None,
        *,
        network: Network | None = None,
        encoder: Any = None,
        layer_norm: bool = False,
        outputs: int = 1,
        layers: Callable[..., nn.Module] = MLP,
    ) -> None:
        super().__init__()
        action = agent.spaces.action
        #: The options of a discrete action, or 0. With several choices or mixed actions, those of each choice.
        self.options = action.choices[0] if action.kind == "discrete" else 0
        self.branches = () if self.options else action.choices
        inputs = (agent.encoder if encoder is None else encoder).size + action.continuous
        if network is None:
            hidden, activation = agent.settings.hidden if hidden is None else hidden, agent.settings.activation
            size = outputs * (sum(action.choices) or 1)
            network = functools.partial(
                layers, hidden=hidden, outputs=size, activation=activation, layer_norm=layer_norm
            )
        self.nets = nn.ModuleList(network(inputs) for _ in range(count))
        self.own_encoder = encoder

    def forward(
        self,
        features: Tensor,
        action: Any,
        count: int | None = None,
        batch: Batch | None = None,
        following: bool = False,
    ) -> list[Tensor]:
        """The values `[batch, outputs]` by each network, or by the first `count`. `features` are those of `batch`.

        With discrete actions, `action=None` gives those of every option, one option after another. With several
        choices or mixed actions, so does `(None, continuous part)`, and a value is the mean of its options' values.
        """
        if self.own_encoder is not None:
            if batch is None:
                raise RunError("updater.critic_observes needs an updater that calls its critics with batch=batch.")
            features = self.own_encoder(batch, following)
        return self._values(features, action, count)

    def jointly(self, features: Tensor, following: Tensor, next_action: Any, sample: Sample) -> tuple[Any, Any]:
        """Each network's values of a sample's actions, and those of `next_action` at its end, which are detached.

        Both come from one pass, so that a batch norm has the statistics of both. `following` are the end's features.
        """
        if self.own_encoder is not None:
            features, following = self.own_encoder(sample.batch, False), self.own_encoder(sample.end, True)
        action = torch.cat([tensor(it, features.device) for it in (sample.batch.action, next_action)])
        both, rows = self._values(_joined(features, following, 0), action), len(features)
        return [_first_rows(it, rows) for it in both], [it.detach()[rows:] for it in both]

    def _values(self, features: Tensor, action: Any, count: int | None = None) -> list[Tensor]:
        if self.branches:
            return _by_branch(list(itertools.islice(self.nets, count)), features, action, self.branches)
        if self.options:
            every = [net(features) for net in itertools.islice(self.nets, count)]
            return every if action is None else [_picked(it, action, self.options) for it in every]
        inputs = _joined(features, tensor(action, features.device))
        return [Rows.of(net(inputs)) for net in itertools.islice(self.nets, count)]

    def lowest(self, features: Tensor, action: Any, batch: Batch | None = None, following: bool = False) -> Any:
        """The lowest of the values, `[batch]`, detached."""
        # A subclass's `forward` need not take these.
        rows = {} if self.own_encoder is None else {"batch": batch, "following": following}
        values = [detached(it) for it in self(features, action, **rows)]
        return functools.reduce(torch.minimum if isinstance(values[0], Tensor) else np.minimum, values)[:, 0]


def _by_branch(nets: Sequence[nn.Module], features: Tensor, action: Any, branches: Sequence[int]) -> list[Tensor]:
    choices, reals = action if isinstance(action, tuple) else (action[:, : len(branches)], action[:, len(branches) :])
    every = [net(torch.cat([features, tensor(reals, features.device).float()], 1)) for net in nets]
    if choices is None:
        return every
    rows = torch.arange(len(features), device=features.device)[:, None]
    taken = tensor(choices, features.device).long() + tensor(np.cumsum([0, *branches[:-1]]), features.device)
    return [it.unflatten(1, (sum(branches), -1))[rows, taken].mean(1) for it in every]


def _picked(values: Tensor, action: Any, options: int) -> Tensor:
    def plain(every: Tensor) -> tuple[Tensor]:
        rows = torch.arange(len(every), device=every.device)
        return (every.unflatten(1, (options, -1))[rows, tensor(action, every.device)],)

    def closed(every: np.ndarray) -> list[tuple[np.ndarray, Any]]:
        taken, by_option = (np.arange(len(every)), array(action)), every.reshape(len(every), options, -1)

        def pull_back(gradient: np.ndarray) -> tuple[np.ndarray]:
            spread = np.zeros_like(by_option)
            spread[taken] = gradient
            return (spread.reshape(every.shape),)

        return [(by_option[taken], pull_back)]

    return twinned(plain, closed, values)[0]


def _joined(one: Tensor, other: Tensor, axis: int = 1) -> Tensor:
    def closed(*pair: np.ndarray) -> list[tuple[np.ndarray, Any]]:
        size, before = pair[0].shape[axis], (slice(None),) * axis
        return [(np.concatenate(pair, axis), lambda gradient: (gradient[*before, :size], gradient[*before, size:]))]

    return twinned(lambda *pair: (torch.cat(pair, axis),), closed, one, other)[0]


def _first_rows(values: Tensor, rows: int) -> Tensor:
    def closed(every: np.ndarray) -> list[tuple[np.ndarray, Any]]:
        return [(every[:rows], lambda gradient: (np.concatenate([gradient, np.zeros_like(every[rows:])]),))]

    return Rows.of(twinned(lambda every: (every[:rows],), closed, values)[0])
