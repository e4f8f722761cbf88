"""`encoder=net.py:Net`, where Net is an ordinary torch module. Its constructor's arguments become its settings."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from runner.core.constructors import Constructor
from runner.core.observations import Image, Path
from runner.core.settings import setting, to_plain
from runner.core.views import columns_of, take_columns
from runner.parts.agent import Encoder, Inputs
from runner.parts.base import Context
from runner.parts.constructing import parameters_by_name
from runner.parts.networks import SHAPES, UserNetwork, asked_shapes, make_module, shapes_of, vector_space


class ModuleEncoder(Encoder):
    """The module is given the observation in the form that the shapes which it asks for imply."""

    target: ClassVar[str]
    #: The class or function, in a tuple so that it is not bound as a method.
    source: ClassVar[tuple[Any]]

    @classmethod
    def user_code(cls, settings: Any) -> Sequence[str]:
        return () if cls.target.startswith("torch.") else (cls.target,)

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__(settings, context)
        (function,), codec = self.source, context.spaces.observation
        standard = _settable(function)
        named = Constructor(self.target, {key: it for key, it in vars(settings).items() if it != standard[key]})
        asked, composite = asked_shapes(function, named), isinstance(codec.space, gym.spaces.Dict | gym.spaces.Tuple)
        images = {name: _image_space(it, codec.fields[name]) for name, it in codec.images.items()}
        self.flat = "in_features" in asked and not asked & {"observation_space", "observation_shape", "in_channels"}
        #: For a module that takes a dict: by its key, the field that holds each input, and the columns of a vector.
        self.keys: dict[str, tuple[str, list[slice]]] = {}
        if not self.flat and (codec.structured or (composite and "observation_space" in asked)):
            self.keys = {_key(path): ("vector", columns_of(codec, [path])) for path, _ in codec.numbers}
            self.keys |= {_key(image.path): (name, []) for name, image in codec.images.items()}
            boxes = {_key(pair[0]): vector_space(codec, [pair]) for pair in codec.numbers}
            space: Any = gym.spaces.Dict(boxes | {_key(codec.images[name].path): it for name, it in images.items()})
        else:
            fields = [vector_space(codec, codec.numbers)] if codec.numbers else []
            fields += images.values()
            space = gym.spaces.flatten_space(gym.spaces.Tuple(fields)) if self.flat else fields[0]
        shapes = shapes_of(space, context.spaces)
        self.network = UserNetwork(make_module(function, "encoder", named, shapes))
        self.network.try_out(shapes["observation_shape"], None, f"encoder={self.target}")
        self.size = self.network.size

    def forward(self, inputs: Inputs) -> Tensor:
        fields = inputs if isinstance(inputs, dict) else {"vector": inputs, "image0": inputs}
        if self.keys:
            pairs = self.keys.items()
            inputs = {key: take_columns(fields[name], at) if at else fields[name] for key, (name, at) in pairs}
        elif self.flat:
            inputs = torch.cat([it.flatten(1) for it in fields.values()], 1) if fields is inputs else inputs.flatten(1)
        return self.network(inputs)


@functools.cache
def as_encoder(source: Any, target: str) -> Any:
    """An encoder's class for a torch module's class, or a function that makes one. Anything else is passed on."""
    is_class = isinstance(source, type)
    if not callable(source) or (is_class and (issubclass(source, Encoder) or not issubclass(source, nn.Module))):
        return source
    fields = [(name, Any, setting(default)) for name, default in _settable(source).items()]
    members = {"Settings": dataclasses.make_dataclass("Settings", fields), "target": target, "source": (source,)}
    return type(target.rpartition(":")[2], (ModuleEncoder,), members | {"__doc__": inspect.getdoc(source)})


def _settable(function: Any) -> dict[str, Any]:
    """Its own arguments, with their defaults. None stands for a default that it lacks or that a config cannot hold."""

    def is_plain(value: Any) -> bool:
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else None
        return type(value) in (str, int, float, bool, type(None)) if items is None else all(map(is_plain, items))

    own = {
        name: it.default for name, it in parameters_by_name(function).items() if name not in (*SHAPES, "name", "part")
    }
    return {name: to_plain(default) if is_plain(default) else None for name, default in own.items()}


def _image_space(image: Image, shape: tuple[int, ...]) -> gym.spaces.Box:
    low, high = (0, 1) if image.dtype == np.uint8 else (-np.inf, np.inf)
    return gym.spaces.Box(low, high, shape)


def _key(path: Path) -> str:
    return ".".join(map(str, path))
