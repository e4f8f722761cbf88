"""What a user's own torch modules need before they train, what they may not do, and what else they keep."""

import contextlib
import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from runner.core.errors import InputError
from runner.core.streams import OwnGlobals
from runner.parts.agent import Agent

#: Torch's own bookkeeping, and what the run sets.
_NOT_LOOSE = {*vars(nn.Module()), "_flat_weight_refs", "progress"}


def shape_lazy_modules(agent: Agent) -> None:
    """A layer such as `LazyLinear` gets its weights in its first pass, and an optimiser needs them before."""
    if any(map(nn.parameter.is_lazy, (*agent.parameters(), *agent.buffers()))):
        with torch.no_grad():
            agent.greedy(agent.features(agent.sample_batch()), None)


def refuse_change_in_acting(agent: Agent) -> None:
    """Evaluation would change such an agent, and its workers' copies would each go their own way."""
    before, batch = _contents(agent), agent.sample_batch()
    # Whatever else is wrong with it shows at its first step, with the real observation.
    with OwnGlobals(0, with_torch=True), torch.no_grad(), contextlib.suppress(Exception):
        agent.greedy(agent.features(batch), None)
    if changed := [key for key, value in _contents(agent).items() if before.get(key) != value]:
        raise InputError(
            f"The agent's {changed[0]} changes when it only acts, so an evaluation would change what it learns.\n"
            "Change it under `if self.training:`, which is true in updates. For observations, use agent.normalise=true."
        )


def non_finite(agent: Agent) -> set[str]:
    """The keys of its tensors that hold NaN or infinity."""
    return {key for key, it in agent.state_dict().items() if not it.is_meta and not it.isfinite().all()}


def _contents(agent: Agent) -> dict[str, bytes]:
    return {key: it.numpy(force=True).tobytes() for key, it in agent.state_dict().items() if not it.is_meta}


class LooseState:
    """What modules keep outside their `state_dict`: plain attributes, and buffers that are not persistent.

    Only what has changed since they were made is saved, so that a constant follows the code and takes no room.
    """

    def __init__(self, roots: Iterable[nn.Module]) -> None:
        self._modules = {f"{index}.{name}": it for index, root in enumerate(roots) for name, it in root.named_modules()}
        self._as_made = {key: digest for key, _, digest in self._plain()}

    def state_dict(self) -> dict[str, Any]:
        return {key: value for key, value, digest in self._plain() if self._as_made.get(key) != digest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key, value in state.items():
            place, _, name = key.rpartition(":")
            if place in self._modules:
                setattr(self._modules[place], name, value)

    def _plain(self) -> Iterator[tuple[str, Any, Any]]:
        for place, module in self._modules.items():
            buffers = {name: module._buffers[name] for name in module._non_persistent_buffers_set}
            for name, value in (vars(module) | buffers).items():
                if name not in _NOT_LOOSE:
                    with contextlib.suppress(TypeError):
                        yield f"{place}:{name}", value, _digest(value)


def _digest(value: Any) -> Any:
    """Equal for equal values. Raises a TypeError for what is not plain data."""
    if isinstance(value, torch.Tensor) and not isinstance(value, nn.Parameter):
        if value.layout is not torch.strided or value.is_quantized or value.is_meta:
            raise TypeError
        value = value.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return value.shape, hashlib.blake2b(value.tobytes()).digest()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, dict | list | tuple | deque):
        return [_digest(item) for item in (value.items() if isinstance(value, dict) else value)]
    if not isinstance(value, int | float | str | None):
        raise TypeError
    return repr(value)
