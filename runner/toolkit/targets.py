"""Target networks."""

import copy
from typing import Any

import torch
from torch import nn

_SHARED = ("normaliser", "image_normalisers", "spaces", "settings", "exploration")


class Target:
    """`net` is a copy of `source` in eval mode, that follows it when told. An agent's shares its normalisers."""

    def __init__(self, source: nn.Module) -> None:
        shared = [getattr(source, name, None) for name in _SHARED]
        # A critic reads its agent's features as they are now.
        shared.append(getattr(getattr(source, "_features", None), "__self__", None))
        self.net: Any = copy.deepcopy(source, {id(it): it for it in shared}).requires_grad_(False).eval()
        # A constant may be infinite, and no share of the way can be taken from there.
        pairs = [it for it in zip(self.net.parameters(), source.parameters(), strict=True) if not _is_infinite(it[1])]
        self._own: list[torch.Tensor] = [own for own, _ in pairs]
        self._source: list[torch.Tensor] = [it for _, it in pairs]
        # By name, since a module may replace a buffer as well as change it.
        self._buffers: list[tuple[Any, Any, str]] = [
            (own._buffers, other._buffers, name)
            for own, other in zip(self.net.modules(), source.modules(), strict=True)
            for name, _ in own.named_buffers(recurse=False)
            if own is not other
        ]

    def follow(self, tau: float) -> None:
        """Move the share `tau` of the way to the source (Lillicrap et al. 2016). 1 copies it."""
        with torch.no_grad():
            if self._own:
                torch._foreach_lerp_(self._own, self._source, tau)
            for own, source, name in self._buffers:
                own[name].copy_(source[name])

    def state_dict(self) -> dict[str, Any]:
        return self.net.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.net.load_state_dict(state)


def _is_infinite(parameter: torch.Tensor) -> bool:
    return not parameter.requires_grad and bool(parameter.isinf().any())
