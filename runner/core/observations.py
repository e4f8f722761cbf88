"""Any observation of fixed size as one array.

Images keep their dtype and become `[channel, height, width]`. Everything else is joined into one float32 vector, with
discrete values one-hot. Where both exist, or several images, the array is structured: `vector`, `image0`, `image1`...
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from runner.core.errors import InputError, suggest

Path = tuple[Any, ...]
_SMALLEST_IMAGE = 4
_WIDEST_VECTOR = 1_000_000


def leaves(space: gym.Space[Any], what: str, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The plain spaces inside `space`, each with its path. The order does not depend on the order of dict keys."""
    spaces = gym.spaces
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from leaves(space[key], what, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space.spaces):
            yield from leaves(inner, what, (*path, index))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    else:
        where = what + "".join(f"[{key!r}]" for key in path)
        raise InputError(
            f"The {where} is a {type(space).__name__} space, which has no fixed size.\n"
            "Use Box, Discrete, MultiDiscrete or MultiBinary, in any Dict or Tuple, or convert it with env.wrappers."
        )


def at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


@dataclass(frozen=True)
class Image:
    """One image of the observation. `shape` is that of one frame; `scale` brings its values to at most 1."""

    path: Path
    shape: tuple[int, ...]
    channels_last: bool
    dtype: np.dtype[Any]
    scale: float
    #: The shape and the highest value that the space declares.
    declared: tuple[int, ...]
    high: float

    @classmethod
    def of(cls, path: Path, space: Any) -> "Image | None":
        shape = space.shape
        if not isinstance(space, gym.spaces.Box) or len(shape) < (2 if space.dtype == np.uint8 else 3):
            return None
        # The channel axis is the one that differs from a square pair, or else the shorter end.
        height, width, depth = (1, *shape)[-3:]
        last = len(shape) > 2 and (height == width != depth or (width != depth and depth < height))
        size = shape[-3:-1] if last else shape[-2:]
        if min(size) < _SMALLEST_IMAGE:
            return None
        is_bytes = space.dtype == np.uint8
        scale = 1 / max(int(space.high.max()), 1) if is_bytes else 1.0
        channels = math.prod(shape) // math.prod(size)
        dtype = np.dtype(np.uint8 if is_bytes else np.float32)
        return cls(path, (channels, *size), last, dtype, scale, shape, float(space.high.max()))

    def encode(self, value: Any) -> np.ndarray:
        pixels = np.asarray(value)
        if pixels.shape != self.declared:
            pixels = shaped(pixels, self.declared)
        if pixels.dtype != self.dtype:
            self.check_values(pixels)
        if self.channels_last:
            pixels = np.moveaxis(pixels, -1, -3)
        return np.array(pixels, self.dtype, order="C").reshape(self.shape)

    def decode(self, pixels: np.ndarray) -> np.ndarray:
        if not self.channels_last:
            return pixels.reshape(self.declared)
        *outer, height, width, depth = self.declared
        return np.moveaxis(pixels.reshape(*outer, depth, height, width), -3, -1)

    def check_values(self, pixels: np.ndarray) -> None:
        """Another dtype does no harm if the numbers are on the space's scale, and a cast keeps them."""
        if self.dtype != np.uint8:
            wrong = pixels.dtype.kind in "iu" and self.high <= 1 < pixels.max()
        else:
            divided = pixels.dtype.kind == "f" and self.high == 255 and pixels.max() == 1
            with np.errstate(invalid="ignore"):
                wrong = divided or (pixels.astype(np.uint8) != pixels).any()
        if wrong:
            raise ValueError(
                f"the image holds {pixels.dtype} values from {pixels.min():.3g} to {pixels.max():.3g}, where the space "
                f"says {self.dtype} up to {self.high:g}: give it as the space says, or declare the space as it is"
            )


class ObservationCodec:
    """Turns an env's observations into arrays, and stacks `frames` of them along the first axis of each field."""

    def __init__(self, space: gym.Space[Any], frames: int = 1) -> None:
        self.space = space
        self.frames = frames
        self.images: dict[str, Image] = {}
        #: The leaves that make up the vector, in order.
        self.numbers: list[tuple[Path, Any]] = []
        for path, leaf in leaves(space, "observation"):
            if image := Image.of(path, leaf):
                self.images[f"image{len(self.images)}"] = image
            else:
                self.numbers.append((path, leaf))
        self._width = sum(gym.spaces.flatdim(leaf) for _, leaf in self.numbers)
        if self._width > _WIDEST_VECTOR:
            raise InputError(
                f"The observation space {space} is {self._width:,} numbers with its discrete values one-hot, and the "
                f"limit is {_WIDEST_VECTOR:,}. Give a count as a Box."
            )
        #: The shape of each field, with its frames stacked.
        self.fields: dict[str, tuple[int, ...]] = {"vector": (self._width * frames,)} if self._width else {}
        self.fields |= {name: (image.shape[0] * frames, *image.shape[1:]) for name, image in self.images.items()}
        if not self.fields:
            raise InputError(f"The observation space {space} is empty. An agent needs at least one number to see.")
        dtypes = [(name, self.images[name].dtype if name in self.images else np.float32) for name in self.fields]
        self.structured = len(self.fields) > 1
        self.dtype = np.dtype([(*pair, self.fields[pair[0]]) for pair in dtypes] if self.structured else dtypes[0][1])
        self.shape = () if self.structured else next(iter(self.fields.values()))
        self._vector_shape = (self._width,)
        self.is_plain_vector = isinstance(space, gym.spaces.Box) and not self.images

    def encode(self, observation: Any, previous: np.ndarray | None = None) -> np.ndarray:
        """A new array for `observation`. `previous` is the one before it in the same episode, if any."""
        if self.is_plain_vector:
            vector = np.array(observation, np.float32)
            vector = vector if vector.shape == self._vector_shape else shaped(vector, self.space.shape).reshape(-1)
            return vector if self.frames == 1 else self._stack(vector, previous)
        frames = {name: image.encode(at(observation, image.path)) for name, image in self.images.items()}
        if self._width:
            parts = [_flatten(leaf, at(observation, path)) for path, leaf in self.numbers]
            frames["vector"] = np.concatenate(parts, dtype=np.float32).reshape(self._width)
        if not self.structured:
            return self._stack(frames.popitem()[1], previous)
        record = np.empty((), self.dtype)
        for name, frame in frames.items():
            record[name] = self._stack(frame, None if previous is None else previous[name])
        return record

    def decode(self, observation: np.ndarray) -> Any:
        """The inverse of `encode`, for the latest frame. Real values have only the digits that float32 kept."""
        fields = self.split(observation)
        values = {it.path: it.decode(fields[name][-it.shape[0] :]) for name, it in self.images.items()}
        end = self._width * (self.frames - 1)
        for path, leaf in self.numbers:
            values[path] = _unflatten(leaf, fields["vector"][end : (end := end + gym.spaces.flatdim(leaf))])
        return _assemble(self.space, (), values)

    def split(self, observations: np.ndarray) -> dict[str, np.ndarray]:
        """Encoded observations by field."""
        return {name: observations[name] if self.structured else observations for name in self.fields}

    def read(self, observations: np.ndarray, key: Any) -> np.ndarray:
        """What a batch `[row, ...]` of encoded observations shows under a key, as the env gave it, in the latest frame.

        A tuple of keys leads into nested spaces. Real values have only the digits that float32 kept.
        """
        field, leaf, frames = self._locate(key)
        values = self.split(observations)[field][:, frames[-1]]
        if isinstance(leaf, Image):
            return np.array([leaf.decode(it) for it in values], leaf.dtype).reshape(len(values), *leaf.declared)
        if isinstance(leaf, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            values = values.nonzero()[1].reshape(-1, len(offsets := _one_hot_offsets(leaf))) - offsets
        return values.astype(leaf.dtype).reshape(len(values), *leaf.shape)

    def write(self, observations: np.ndarray, key: Any, values: np.ndarray) -> None:
        """Put `values`, such as `read` gives, under a key of a batch of encoded observations, in every frame."""
        field, leaf, frames = self._locate(key)
        target = self.split(observations)[field]
        if isinstance(leaf, Image):
            values = np.array([leaf.encode(it) for it in values]).reshape(len(values), *leaf.shape)
        else:
            values = np.reshape(values, (len(target), math.prod(leaf.shape)))
        if isinstance(leaf, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            places, values = values + _one_hot_offsets(leaf), np.zeros_like(target[:, frames[0]])
            np.put_along_axis(values, places, 1, 1)
        for frame in frames:
            target[:, frame] = values

    def finite(self, observations: np.ndarray) -> bool:
        if not self.structured:
            return self.dtype == np.uint8 or 0 not in np.isfinite(observations).tobytes()
        return all(field.dtype == np.uint8 or np.isfinite(field).all() for field in self.split(observations).values())

    def _locate(self, key: Any) -> tuple[str, Any, list[slice]]:
        """The field that holds a key, its space or Image, and where each of its frames lies."""
        path, start = key if isinstance(key, tuple) else (key,), 0
        for own, leaf in self.numbers:
            end = start + gym.spaces.flatdim(leaf)
            if own == path:
                starts = range(0, self._width * self.frames, self._width)
                return "vector", leaf, [slice(it + start, it + end) for it in starts]
            start = end
        for name, image in self.images.items():
            if image.path == path:
                depth = image.shape[0]
                return name, image, [slice(it * depth, (it + 1) * depth) for it in range(self.frames)]
        known = [repr(own[0] if len(own) == 1 else own) for own, _ in leaves(self.space, "observation")]
        raise InputError(
            f"The observation has no array under {key!r}.{suggest(repr(key), known)}\nChoose from: {', '.join(known)}"
        )

    def _stack(self, frame: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
        if self.frames == 1:
            return frame
        return np.concatenate([frame] * self.frames if previous is None else [previous[len(frame) :], frame])


def shaped(values: np.ndarray, shape: Any) -> np.ndarray:
    """Axes of length 1 may come and go, and either side may be flat. Any other reshape would scramble the values."""
    if values.shape == shape:
        return values
    given, declared = values.squeeze().shape, tuple(size for size in shape if size != 1)
    if values.size != math.prod(shape) or (given != declared and min(len(given), len(declared)) > 1):
        raise ValueError(f"it has the shape {values.shape}, where the space says {shape}")
    return values.reshape(shape)


def _assemble(space: Any, path: Path, values: dict[Path, Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _assemble(inner, (*path, key), values) for key, inner in space.spaces.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_assemble(inner, (*path, index), values) for index, inner in enumerate(space.spaces))
    value = np.array(values[path], space.dtype, order="C")
    return value[()] if isinstance(space, gym.spaces.Discrete) else value


def _one_hot_offsets(space: Any) -> np.ndarray:
    """What to add to each of a discrete space's values for its place among the one-hot columns."""
    sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec).astype(np.int64)
    return sizes.cumsum() - sizes - np.ravel(space.start).astype(np.int64)


def _unflatten(space: Any, values: np.ndarray) -> np.ndarray:
    if isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
        # Through its decimal digits 0.1 comes back as 0.1. A cast would give 0.10000000149, beyond a threshold at 0.1.
        return (values.astype(str) if space.dtype == np.float64 else values).reshape(space.shape)
    return (np.flatnonzero(values) - _one_hot_offsets(space)).reshape(space.shape)


def _flatten(space: Any, value: Any) -> np.ndarray:
    if isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
        return shaped(np.asarray(value, np.float32), space.shape).reshape(-1)
    sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec).astype(np.int64)
    index = np.ravel(value).astype(np.int64) - np.ravel(space.start).astype(np.int64)
    if (index < 0).any() or (index >= sizes).any():
        raise ValueError(f"{value} is outside {space}")
    one_hot = np.zeros(sizes.sum(), np.float32)
    one_hot[sizes.cumsum() - sizes + index] = 1
    return one_hot
