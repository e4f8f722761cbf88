"""Some keys of a Dict observation. The whole observation is stored once, and each network takes its columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from runner.core.arrays import library
from runner.core.errors import InputError, suggest
from runner.core.observations import ObservationCodec, Path
from runner.core.spaces import MASK, Spaces


def columns_of(codec: ObservationCodec, paths: Iterable[Path]) -> list[slice]:
    """Where these plain spaces lie in the encoded vector, frame after frame."""
    wanted, found, start = set(paths), list[slice](), 0
    for path, leaf in codec.numbers * codec.frames:
        end = start + gym.spaces.flatdim(leaf)
        if path in wanted:
            found.append(slice(found.pop().start if found and found[-1].stop == start else start, end))
        start = end
    return found


def take_columns(vectors: Any, columns: Sequence[slice]) -> Any:
    return library(vectors).concatenate([vectors[:, it] for it in columns], 1)


class View:
    """`spaces` are those of an env that shows only `keys`. `setting` is what named them, for errors."""

    def __init__(self, whole: Spaces, keys: Sequence[str], setting: str, uses_masks: bool = False) -> None:
        codec, space = whole.observation, whole.observation.space
        if not isinstance(space, gym.spaces.Dict):
            raise InputError(f"{setting} picks keys of a Dict observation, and this env shows {space}. Leave it out.")
        known = {str(key): key for key in space.spaces}
        if (unknown := next((it for it in keys if it not in known), None)) is not None or not keys:
            cause = f"has the unknown key {unknown}.{suggest(str(unknown), known)}" if keys else "is empty."
            raise InputError(f"{setting} {cause}\nChoose from: {', '.join(known)}")
        seen = {key: space[key] for name, key in known.items() if name in keys}
        self.spaces = Spaces(
            gym.spaces.Dict(seen), whole.action.space, codec.frames, whole.state_size, whole.normalised
        )
        #: What acting needs of an observation. A mask limits the actions whether or not the network sees it.
        self.needed = gym.spaces.Dict(seen | ({MASK: space[MASK]} if uses_masks and whole.mask_in_observation else {}))
        self._unneeded = {key: _placeholder(it) for key, it in space.spaces.items() if key not in self.needed.spaces}
        own, by_path = self.spaces.observation, {image.path: name for name, image in codec.images.items()}
        self._images = {name: by_path[image.path] for name, image in own.images.items()}
        self._columns = columns_of(codec, (path for path, _ in own.numbers))

    def select(self, field: Callable[[str], Any]) -> Any:
        """An encoder's inputs, given a function from the name of one of the whole observation's fields to its batch."""
        fields = {"vector": take_columns(field("vector"), self._columns)} if self._columns else {}
        fields |= {name: field(whole) for name, whole in self._images.items()}
        return fields if len(fields) > 1 else fields.popitem()[1]

    def complete(self, observation: Mapping[Any, Any]) -> dict[Any, Any]:
        """One of the env's observations, with constants under the keys that acting does not need."""
        return self._unneeded | {key: observation[key] for key in self.needed.spaces}


def _placeholder(space: Any) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _placeholder(it) for key, it in space.spaces.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map(_placeholder, space.spaces))
    return np.zeros(space.shape, space.dtype) + getattr(space, "start", 0)
