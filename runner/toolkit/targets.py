"""Target networks."""

import copy
from typing import Any

import torch
from torch import nn


class Target:
    """`net` is a copy of `source` that follows it when told. An agent's copy shares its normaliser."""

    def __init__(self, source: nn.Module) -> None:
        shared = [getattr(source, name, None) for name in ("normaliser", "spaces", "settings", "exploration")]
        # A critic reads its agent's features as they are now.
        shared.append(getattr(getattr(source, "_features", None), "__self__", None))
        self.net: Any = copy.deepcopy(source, {id(it): it for it in shared}).requires_grad_(False)
        self._own: list[torch.Tensor] = list(self.net.parameters())
        self._source: list[torch.Tensor] = list(source.parameters())
        self._buffers = [
            pair for pair in zip(self.net.buffers(), source.buffers(), strict=True) if pair[0] is not pair[1]
        ]

    def follow(self, tau: float) -> None:
        """Move the share `tau` of the way to the source (Lillicrap et al. 2016). 1 copies it."""
        with torch.no_grad():
            if self._own:
                torch._foreach_lerp_(self._own, self._source, tau)
            for own, source in self._buffers:
                own.copy_(source)

    def state_dict(self) -> dict[str, Any]:
        return self.net.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.net.load_state_dict(state)
