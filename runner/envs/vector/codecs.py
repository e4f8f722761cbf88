"""What the codecs do for one observation or action, for all of a simulator's copies at once, on any device."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from runner.core.actions import ActionCodec
from runner.core.arrays import Array, beside, by_row, cast, library, to_host
from runner.core.observations import Image, ObservationCodec, Path, shaped

#: A batch of observations by field: `vector`, `image0` and so on.
Fields = dict[str, Array]
#: Gives the batch of values at a path of the space.
Leaves = Callable[[Path], Array]


class BatchEncoder:
    def __init__(self, codec: ObservationCodec) -> None:
        self.codec = codec
        self._one_hots: dict[Path, tuple[Array, Array]] = {}
        self._checked: set[Path] = set()

    def frames(self, leaves: Leaves, rows: int) -> Fields:
        """New arrays with one frame of each field."""
        codec = self.codec
        frames = {name: self._image(it, _rows(leaves(it.path), rows, it.declared)) for name, it in codec.images.items()}
        if parts := [self._numbers(path, leaf, _rows(leaves(path), rows, leaf.shape)) for path, leaf in codec.numbers]:
            frames["vector"] = parts[0] if len(parts) == 1 else library(parts[0]).concatenate(parts, 1)
        return frames

    def stacked(self, frames: Fields, previous: Fields | None, first: Array | None = None) -> Fields:
        """`frames` after the `previous` observations. Where an episode begins, its first frame is repeated."""
        depth, stacks = self.codec.frames, {}
        if depth == 1:
            return frames
        for name, frame in frames.items():
            xp = library(frame)
            if previous is None or first is not None:
                stacks[name] = xp.concatenate([frame] * depth, 1)
            if previous is not None:
                moved = xp.concatenate([previous[name][:, frame.shape[1] :], frame], 1)
                stacks[name] = moved if first is None else xp.where(by_row(first, frame), stacks[name], moved)
        return stacks

    def joined(self, fields: Fields) -> Array:
        if not self.codec.structured:
            return next(iter(fields.values()))
        records = np.empty(len(fields["image0"]), self.codec.dtype)
        for name, field in fields.items():
            records[name] = field
        return records

    def _image(self, image: Image, pixels: Array) -> Array:
        xp = library(pixels)
        dtype = getattr(xp, image.dtype.name)
        # On a GPU only the first batch is looked at, as a look waits for the device.
        if pixels.dtype != dtype and (xp is np or image.path not in self._checked):
            image.check_values(to_host(pixels))
            self._checked.add(image.path)
        pixels = xp.moveaxis(pixels, -1, -3) if image.channels_last else pixels
        result = xp.empty(pixels.shape, dtype=dtype, device=pixels.device)
        result[...] = pixels
        return result.reshape(len(pixels), *image.shape)

    def _numbers(self, path: Path, space: Any, values: Array) -> Array:
        xp, values = library(values), values.reshape(len(values), -1)
        if isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
            return cast(values, dtype=xp.float32, copy=True)
        if path not in self._one_hots:
            sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec)
            options = np.concatenate([np.arange(size) for size in sizes]) + np.ravel(space.start).repeat(sizes)
            self._one_hots[path] = beside(np.arange(len(sizes)).repeat(sizes), values), beside(options, values)
        columns, options = self._one_hots[path]
        one_hot = cast(values[:, columns] == options, dtype=xp.float32)
        inside = one_hot.sum(1) == values.shape[1]
        if xp is not np:
            # The check for NaN finds it.
            return xp.where(inside[:, None], one_hot, math.nan)
        if not inside.all():
            raise ValueError(f"{values[inside.argmin()].squeeze()} is outside {space}")
        return one_hot


def _rows(values: Array, rows: int, shape: tuple[int, ...]) -> Array:
    if values.shape == (rows, *shape):
        return values
    if values.shape[:1] != (rows,):
        raise ValueError(f"it has the shape {tuple(values.shape)}, where {rows} copies make {(rows, *shape)}")
    shaped(np.empty(values.shape[1:], bool), shape)
    return values.reshape(rows, *shape)


class BatchDecoder:
    def __init__(self, codec: ActionCodec, write: Callable[[Array], Any]) -> None:
        """`write` makes the simulator's kind of array."""
        self.codec, self.write = codec, write
        self._constants: list[Array] = []

    def decode(self, actions: Array) -> Any:
        """The env's own form of the actions, in new arrays."""
        codec, xp = self.codec, library(actions)
        self._constants = self._constants or [
            beside(it, actions) for it in (codec.starts, codec.radius, codec.centre, codec.low, codec.high)
        ]
        starts, radius, centre, low, high = self._constants
        if codec.kind == "discrete" and xp is np and not 0 <= actions.min() <= actions.max() < codec.choices[0]:
            wrong = actions.min() if actions.min() < 0 else actions.max()
            raise codec.no_option(wrong)
        values, count = actions.reshape(len(actions), -1), len(codec.choices)
        wholes = cast(values[:, :count], dtype=xp.int64) + starts if count else None
        reals = (values[:, count:] * radius + centre).clip(low, high) if codec.continuous else None
        return self._build(codec.space, (), wholes, reals)

    def _build(self, space: Any, path: Path, wholes: Array, reals: Array) -> Any:
        columns, count = self.codec.columns.get(path), len(self.codec.choices)
        if columns is None and isinstance(space, gym.spaces.Dict):
            return {key: self._build(inner, (*path, key), wholes, reals) for key, inner in space.spaces.items()}
        if columns is None:
            return tuple(self._build(inner, (*path, index), wholes, reals) for index, inner in enumerate(space.spaces))
        real = space.dtype.kind == "f"
        values = reals[:, columns.start - count : columns.stop - count] if real else wholes[:, columns]
        xp = library(values)
        return self.write(cast(values, dtype=getattr(xp, space.dtype.name)).reshape(len(values), *space.shape))
