"""Reads what a Gymnasium vector env returns as columns of Steps: observations, masks and values of `info`."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.core.arrays import Array, absent, by_row, cast, library, to_host
from runner.core.observations import Path, at
from runner.core.spaces import MASK, Spaces
from runner.envs.vector.codecs import BatchEncoder, Fields, Leaves
from runner.envs.vector.converter import ArrayConverter


@dataclass(slots=True)
class Reading:
    """One observation of each copy, with its `mask` and its `info/KEY` among the `extras`."""

    fields: Fields
    extras: dict[str, Array]


class VectorReader:
    def __init__(
        self, spaces: Spaces, copies: int, masks: bool, keys: Sequence[str], converter: ArrayConverter
    ) -> None:
        self.spaces, self.copies, self.keys, self.converter = spaces, copies, keys, converter
        self.masks = masks and bool(spaces.action.choices)
        self.encoder = BatchEncoder(spaces.observation)

    def read(self, raw: Any, info: Mapping[str, Any], previous: Reading | None, first: Array | None = None) -> Reading:
        """The observations that follow `previous`, except where an episode is at its `first`."""

        def leaves(path: Path) -> Array:
            return self.converter.read(at(raw, path))

        frames = self.encoder.frames(leaves, self.copies)
        return Reading(
            self.encoder.stacked(frames, previous.fields if previous else None, first), self._extras(leaves, info)
        )

    def read_last(self, info: Mapping[str, Any], ended: Array, previous: Reading, others: Reading) -> Reading:
        """`others`, but with the last observations of the episodes that a same-step reset has replaced."""
        final = info["final_obs"]
        if isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object):
            leaves = functools.partial(self._of_objects, final, to_host(ended))
        else:
            leaves = functools.partial(self._of_batch, final, ended)
        fields = self.encoder.stacked(self.encoder.frames(leaves, self.copies), previous.fields)
        return chosen(ended, Reading(fields, self._extras(leaves, info.get("final_info", {}))), others)

    def value(self, info: Mapping[str, Any], key: str, missing: Any, dtype: str = "float32") -> Array | None:
        """Gymnasium says in `_KEY` which copies gave it."""
        if key not in info:
            return None
        values, given = info[key], info.get(f"_{key}")
        if getattr(values, "dtype", None) == np.dtype(object):
            given = np.array([it is not None for it in values])
            values = [np.hstack(it) if isinstance(it, tuple | list) else it for it in _spread(values, given)]
        values = self.converter.read(values)
        xp = library(values)
        values = cast(values, dtype=getattr(xp, dtype), copy=True)
        return values if given is None else xp.where(by_row(self.converter.read(given), values), values, missing)

    def _extras(self, leaves: Leaves, info: Mapping[str, Any]) -> dict[str, Array]:
        extras = {f"info/{key}": self.value(info, key, math.nan) for key in self.keys if key in info}
        if self.masks and (self.spaces.mask_in_observation or MASK in info):
            source = {MASK: self._mask_in(leaves)} if self.spaces.mask_in_observation else info
            mask: Array = self.value(source, MASK, True, "bool")
            extras["mask"], self.spaces.masked = mask.reshape(self.copies, sum(self.spaces.action.choices)), True
        return extras

    def _mask_in(self, leaves: Leaves) -> Array:
        parts = [leaves(path) for path, _ in self.spaces.observation.numbers if path[0] == MASK]
        return library(parts[0]).concatenate([part.reshape(self.copies, -1) for part in parts], 1)

    def _of_objects(self, final: Any, ended: np.ndarray, path: Path) -> Array:
        items = _spread(final, ended)
        for key in path:
            items = list(map(operator.itemgetter(key), items))
        return self.converter.read(library(items[0]).stack(items) if hasattr(items[0], "is_cpu") else np.array(items))

    def _of_batch(self, final: Any, ended: Array, path: Path) -> Array:
        values = self.converter.read(at(final, path))
        # The other rows may hold anything, which the checks on the host would refuse.
        return values[np.where(ended, np.arange(self.copies), ended.argmax())] if library(values) is np else values


def _spread(items: Any, given: np.ndarray) -> list[Any]:
    """Those that are not `given` are filled in with one that is."""
    return list(map(items.__getitem__, np.where(given, np.arange(len(given)), given.argmax()).tolist()))


def chosen(where: Array, these: Reading, others: Reading) -> Reading:
    """Each copy's reading from `these` where it is true, and from `others` where not."""
    xp = library(where)

    def merged(one: dict[str, Array], other: dict[str, Array]) -> dict[str, Array]:
        return {
            key: xp.where(by_row(where, like), one.get(key, absent(like)), other.get(key, absent(like)))
            for key, like in (one | other).items()
        }

    return Reading(merged(these.fields, others.fields), merged(these.extras, others.extras))
