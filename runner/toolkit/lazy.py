"""Tensors whose autograd graph is built only if an operation needs it.

Making a node takes longer than a small layer's arithmetic, and most losses go straight to `Adam`, which needs none.
"""

from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

with torch.inference_mode():
    #: What torch's C++ side sees of every Lazy. An inference tensor is the cheapest to alias.
    PLACEHOLDER = torch.zeros((), device="cpu")


class Lazy(Tensor):
    """Every torch operation on it is made on the ordinary tensor that `build` gives."""

    #: That tensor, once something has asked for it. It may then have been hooked or changed in place.
    built: Tensor | None = None

    def __new__(cls, *arguments: Any) -> Self:
        return Tensor._make_subclass(cls, PLACEHOLDER)

    def build(self) -> Tensor:
        raise NotImplementedError

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return function(*map(_all_built, arguments), **_all_built(keywords) if keywords else {})

    #: For the few functions that skip `__torch_function__`, such as `torch.tensor`.
    __torch_dispatch__ = __torch_function__  # type: ignore[assignment]


def built(values: Any) -> Any:
    """The ordinary tensor behind a Lazy. Anything else is passed on."""
    if not isinstance(values, Lazy):
        return values
    if values.built is None:
        with torch.inference_mode(False), torch.enable_grad():
            values.built = values.build()
    # Forward-mode is off only in a Function's `forward`, whose node was by then joined to the placeholder.
    if not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()) and values.built.requires_grad:
        raise TypeError("A torch.autograd.Function would lose the gradient of this tensor. Give it tensor.clone().")
    return values.built


def _all_built(values: Any) -> Any:
    return tree_map_only(Lazy, built, values) if isinstance(values, list | tuple | dict) else built(values)
