"""Any torch module as an encoder, an actor or a critic: made with the shapes that it asks for, and tried once."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from runner.core.constructors import Constructor
from runner.core.errors import InputError
from runner.core.observations import ObservationCodec
from runner.core.spaces import Spaces
from runner.parts.constructing import construct, parameters_by_name, refuse_other_base
from runner.toolkit import eval_mode

#: The arguments that a module is given if its constructor has them. Only an encoder chooses its own `out_features`.
SHAPES = ("in_features", "in_channels", "observation_shape", "observation_space", "action_size", "action_space")
_TRIAL_ROWS = 3


class UserNetwork(nn.Module):
    """Gives `module`'s output as `[batch, size]`. With `split`, its input is cut in two at that column."""

    def __init__(self, module: nn.Module, split: int | None = None) -> None:
        super().__init__()
        self.module, self.split, self.size = module, split, 0

    def forward(self, inputs: Any) -> Tensor:
        rows = next(iter(inputs.values())) if isinstance(inputs, dict) else inputs
        # As for an agent's features: BatchNorm cannot train on one row, and targets are computed without dropout.
        if self.training and (len(rows) == 1 or not torch.is_grad_enabled()):
            with eval_mode():
                return self._call(inputs).reshape(-1, self.size)
        return self._call(inputs).reshape(-1, self.size)

    def _call(self, inputs: Any) -> Tensor:
        # Inputs may share the memory of stored steps, and the module may work in place.
        if isinstance(inputs, dict):
            return self.module({key: it.clone() for key, it in inputs.items()})
        if self.split is None:
            return self.module(inputs.clone())
        return self.module(inputs[:, : self.split].clone(), inputs[:, self.split :].clone())

    def try_out(self, shape: Any, outputs: int | None, what: str) -> None:
        """One pass on inputs of `shape`. It finds `size`, and gives lazy layers their weights."""
        shapes = shape if isinstance(shape, dict) else {"": shape}
        made = {key: torch.ones(_TRIAL_ROWS, *it) for key, it in shapes.items()}
        given = str({key: _shown(it) for key, it in shapes.items()}) if shapes is shape else _shown(shape)
        given = given if self.split is None else f"{_shown([self.split])} and {_shown([shape[0] - self.split])}"
        modes = [(it, it.training) for it in self.modules()]
        try:
            with torch.no_grad():
                found = self.eval()._call(made if shapes is shape else made[""])
        except Exception as error:
            raise InputError(
                f"{what} fails on inputs of the shape {given}. {type(error).__name__}: {error}\n"
                "Its constructor is given the right sizes if it has arguments such as in_features or observation_shape."
            ) from error
        for module, training in modes:
            module.training = training
        is_batch = isinstance(found, Tensor) and found.dtype is torch.float32 and found.shape[:1] == (_TRIAL_ROWS,)
        self.size = math.prod(found.shape[1:]) if is_batch else 0
        if not self.size or outputs not in (None, self.size):
            gave = f"a {found.dtype} tensor {list(found.shape)}" if isinstance(found, Tensor) else type(found).__name__
            fix = " Give its constructor the argument out_features, and end on a layer of that size." * bool(outputs)
            raise InputError(
                f"{what} must give one float32 tensor [batch, {outputs or 'features'}], "
                f"and for a batch of {_TRIAL_ROWS} it gave {gave}.{fix}"
            )


def asked_shapes(function: Callable[..., Any], named: Constructor) -> set[str]:
    """Those that it has arguments for, and those whose names the user gave as the values of other arguments."""
    values = [it for it in named.arguments.values() if isinstance(it, str)]
    return {*parameters_by_name(function), *values} & set(SHAPES)


def make_module(function: Any, key: str, named: Constructor, shapes: Mapping[str, Any]) -> nn.Module:
    refuse_other_base(function, nn.Module, key, named.target)
    if "in_channels" in asked_shapes(function, named) - shapes.keys() - named.arguments.keys():
        raise InputError(f"{key}={named.target} takes in_channels, and is given no image. Use in_features.")
    own = {name: shapes[name] for name in parameters_by_name(function) if name in shapes}
    if taken := next((name for name in named.arguments if name in own), None):
        raise InputError(f"{key}.{taken} follows from the env, and is {own[taken]} here. Leave it out.")
    given = {name: shapes.get(it, it) if isinstance(it, str) else it for name, it in named.arguments.items()}
    advice = f"\nTo pass it a shape, give as its value one of: {', '.join(shapes)}"
    # cuDNN's fastest gradients sum in an order that varies, which would make a resume differ from an unbroken run.
    torch.backends.cudnn.deterministic = True
    return construct(function, nn.Module, key, Constructor(named.target, own | given), advice=advice)


def make_head(
    function: Any,
    key: str,
    named: Constructor,
    spaces: Spaces,
    encoder: Any,
    inputs: int,
    outputs: int,
    actions: int = 0,
) -> UserNetwork:
    """An actor or a critic on `inputs` columns, of which the last `actions` are an action."""
    refuse_other_base(function, nn.Module, key, named.target)
    features = inputs - actions
    space: gym.Space[Any] = gym.spaces.Box(-np.inf, np.inf, (features,))
    if spaces.observation.fields == {"vector": (features,)} and not list(encoder.parameters()):
        space = vector_space(spaces.observation, spaces.observation.numbers)
    shapes = shapes_of(space, spaces) | {"out_features": outputs}
    # Whether it takes the action apart is known from a class, but from a function only once that has been called.
    apart = bool(actions) and isinstance(function, type) and _takes_two(function.forward, 1)  # type: ignore[attr-defined]
    module = make_module(function, key, named, shapes | {"in_features": features if apart else inputs})
    network = UserNetwork(module, features if actions and _takes_two(module.forward) else None)
    network.try_out((inputs,), outputs, f"{key}={named.target}")
    return network


def shapes_of(inputs: Any, spaces: Spaces) -> dict[str, Any]:
    """`inputs` is the space of what the module's `forward` is given: a Box, or a Dict of them."""
    boxes: Any = inputs.spaces if isinstance(inputs, gym.spaces.Dict) else None
    images = [it.shape[0] for it in (boxes or {"": inputs}).values() if len(it.shape) == 3]
    return {
        "in_features": gym.spaces.flatdim(inputs),
        **({"in_channels": images[0]} if images else {}),
        "observation_shape": {key: it.shape for key, it in boxes.items()} if boxes else inputs.shape,
        "observation_space": inputs,
        "action_size": sum(spaces.action.choices) + spaces.action.continuous,
        "action_space": spaces.action.space,
    }


def vector_space(codec: ObservationCodec, numbers: Sequence[tuple[Any, Any]]) -> gym.spaces.Box:
    """The bounds of these of the codec's plain spaces, as they lie in its vector."""
    flat: list[Any] = [gym.spaces.flatten_space(leaf) for _, leaf in numbers] * codec.frames
    with np.errstate(over="ignore"):
        low, high = (np.concatenate([getattr(it, end) for it in flat]).astype(np.float32) for end in ("low", "high"))
    return gym.spaces.Box(low, high)


def _takes_two(forward: Callable[..., Any], skipped: int = 0) -> bool:
    return sum(it.default is it.empty for it in parameters_by_name(forward).values()) == 2 + skipped


def _shown(shape: Sequence[int]) -> str:
    return f"[batch, {', '.join(map(str, shape))}]"
