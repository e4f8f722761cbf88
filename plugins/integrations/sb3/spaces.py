"""A saved model's spaces against an env's, and where each of its inputs is in Runner's form of an observation."""

import math
import re
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import InputError

from .archive import Model, class_name
from .arguments import numbers

_ENTRY = re.compile(r"'([^']*)'[:,] (?=Box\(|Discrete\(|MultiDiscrete\(|MultiBinary\()")
_FIX = "Give the env that it was trained on, with the same env.kwargs, env.wrappers and env.frame_stack."


@dataclass(frozen=True)
class Input:
    """A whole observation, or one key of a Dict, as the model's network takes it."""

    #: Empty for a whole observation.
    key: str
    space: Any
    #: The field of Runner's observation that holds it.
    field: str
    #: Shaped as the model sees it: the place of each number in the flattened field.
    places: np.ndarray
    #: The model's input is Runner's times this.
    scale: float


def inputs_of(model: Model, spaces: runner.Spaces, divides_images: bool) -> list[Input]:
    """In the order in which the model joins them."""
    codec, saved = spaces.observation, _saved_shapes(model.data["observation_space"])
    own = dict(codec.space.spaces) if isinstance(codec.space, gym.spaces.Dict) else {"": codec.space}
    nested = any(isinstance(it, gym.spaces.Dict | gym.spaces.Tuple) for it in own.values())
    found = [] if nested or own.keys() != saved.keys() else [_input(it, own[it], codec, divides_images) for it in saved]
    if not found or any(it.places.shape != saved[it.key] for it in found):
        shapes = saved.get("", saved)
        stacked = f", in stacks of {codec.frames}" if codec.frames > 1 else ""
        raise InputError(
            f"{model.path} takes inputs of the shape {shapes}, and this env shows {codec.space}{stacked}.\n{_FIX}"
        )
    return found


def check_actions(model: Model, spaces: runner.Spaces) -> None:
    saved, space = model.data["action_space"], spaces.action.space
    kind = _kind(saved)
    names = {"Box": ("low", "high"), "MultiDiscrete": ("nvec",)}.get(kind, ("n",))
    # NumPy prints eight digits.
    if type(space).__name__ != kind or not all(
        (then := numbers(str(saved[name]))).shape == (now := np.ravel(getattr(space, name))).shape
        and np.allclose(then, now, rtol=1e-6, atol=1e-8)
        for name in names
    ):
        shown = ", ".join(f"{name}={saved[name]}" for name in names)
        raise InputError(f"{model.path} acts in {kind}({shown}), and this env in {space}.\n{_FIX}")
    if spaces.action.starts.any() or (kind == "Box" and spaces.action.choices):
        raise InputError(
            f"The actions {space} cannot be carried over: Stable-Baselines3 counts every choice from 0, "
            "and takes every Box for real numbers."
        )


def _kind(saved: dict[str, Any]) -> str:
    return class_name(saved[":type:"]).rpartition(".")[2]


def _saved_shapes(saved: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """By key. Discrete values count as their one-hot vectors."""
    kind = _kind(saved)
    if kind != "Dict":
        sizes = saved.get("nvec" if kind == "MultiDiscrete" else "n") if "Discrete" in kind else None
        return {"": tuple(saved["_shape"]) if sizes is None else (int(numbers(str(sizes)).sum()),)}
    _, *pieces = _ENTRY.split(saved["spaces"])
    return dict(zip(pieces[::2], map(_printed_shape, pieces[1::2]), strict=True))


def _printed_shape(text: str) -> tuple[int, ...]:
    found = re.findall(r"\(([0-9, ]*)\), \w+\)" if text.startswith("Box") else r"^\w+\([([]?([0-9,\s]+)", text)
    sizes = tuple(map(int, re.findall("[0-9]+", found[0])))
    return (sum(sizes),) if "Discrete(" in text[:14] else sizes


def _input(key: str, space: Any, codec: Any, divides_images: bool) -> Input:
    """Each number's place in Runner's encoding, arranged as `VecFrameStack` and `VecTransposeImage` would."""
    path, size = (key,) if key else (), gym.spaces.flatdim(space)
    shape = space.shape if isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary) else (size,)
    field, image = next(((name, it) for name, it in codec.images.items() if it.path == path), ("vector", None))
    if image is None:
        before = codec.numbers[: [it for it, _ in codec.numbers].index(path)]
        places = sum(gym.spaces.flatdim(it) for _, it in before) + np.arange(size).reshape(shape)
    elif image.channels_last:
        places = np.moveaxis(np.arange(size).reshape(*shape[:-3], shape[-1], *shape[-3:-1]), -3, -1)
    else:
        places = np.arange(size).reshape(shape)
    if image is not None and len(shape) == 2 and codec.frames > 1:
        # Runner's Atari frames lack the channel axis that AtariWrapper gives them.
        places = places[..., None]
    is_image = places.ndim == 3 and space.dtype == np.uint8 and (space.low == 0).all() and (space.high == 255).all()
    frame = math.prod(codec.fields[field]) // codec.frames
    if codec.frames > 1:
        axis = 0 if is_image and _channels_first(places) else -1
        places = np.concatenate([places + index * frame for index in range(codec.frames)], axis)
    if is_image and not _channels_first(places):
        places = places.transpose(2, 0, 1)
    scale = (1 / 255 if is_image and divides_images else 1) / (1 if image is None else image.scale)
    return Input(key, space, field, places, scale)


def _channels_first(image: np.ndarray) -> bool:
    """Stable-Baselines3 takes the shortest axis for the channels."""
    return image.shape[0] == min(image.shape)
