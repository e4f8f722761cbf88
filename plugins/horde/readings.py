"""Numbers that a step shows: a feature of the observation that it ends in, or a value of its `info`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import setting
from runner.toolkit import Batch


@dataclass
class FeatureSettings:
    key: str | None = setting(None, "An entry of a Dict or Tuple observation, such as direction or arm.angle.")
    index: int = setting(0, "Which number of that entry, or of the whole observation if there is no key.", low=0)


@dataclass
class InfoSettings:
    key: str = setting("", "The key in the env's info.")
    index: int = setting(0, "Which of its numbers, if it has several.", low=0)
    missing: float | None = setting(None, "The value on steps whose info lacks the key. If null, that is an error.")


def locate_feature(part: Any) -> tuple[str, int]:
    """The field of an encoded observation that holds a part's feature, and its place there in the newest frame."""
    codec, key, index = part.context.spaces.observation, part.settings.key, part.settings.index
    leaves = [("vector", path, gym.spaces.flatdim(leaf)) for path, leaf in codec.numbers]
    leaves += [(field, image.path, math.prod(image.shape)) for field, image in codec.images.items()]
    names = [".".join(map(str, path)) for _, path, _ in leaves]
    if key is not None and key not in names:
        known = f"Its entries are: {', '.join(names)}" if any(names) else "It has no entries, so give only an index."
        raise part.refusal(
            f"names the feature {key}, which the observation lacks.{runner.suggest(key, names)}\n{known}"
        )
    starts = {field: math.prod(shape) // codec.frames * (codec.frames - 1) for field, shape in codec.fields.items()}
    passed = 0
    for name, (field, _, size) in zip(names, leaves, strict=True):
        if key in (None, name):
            if index < passed + size:
                return field, starts[field] + index - passed
            passed += size
        starts[field] += size
    raise part.refusal(f"names feature {index}, and {key or 'the observation'} has only features 0 to {passed - 1}.")


def read_features(parts: Sequence[Any], batch: Batch) -> np.ndarray:
    """`[row, part]`, for parts whose `feature` came from `locate_feature`."""
    fields, places = (np.array(it) for it in zip(*(part.feature for part in parts), strict=True))
    values = np.empty((len(batch), len(parts)), np.float32)
    for name, field in parts[0].context.spaces.observation.split(batch.next_observation).items():
        values[:, fields == name] = field.reshape(len(batch), -1)[:, places[fields == name]]
    return values


def read_info(part: Any, batch: Batch) -> np.ndarray:
    key, index, missing = part.settings.key, part.settings.index, part.settings.missing
    column, values = f"next_info/{key}", np.full(len(batch), np.nan, np.float32)
    if column in batch.columns:
        table = batch[column].reshape(len(batch), -1)
        if index >= table.shape[1]:
            raise part.refusal(f"names number {index} of info[{key!r}], which has only 0 to {table.shape[1] - 1}.")
        values = table[:, index]
    absent = np.isnan(values)
    if missing is None and absent.any():
        raise part.refusal(
            f"names the key {key!r}, which the env's info lacks.\n"
            "Correct the key, or if only some steps have it, give the value for the others, such as missing: 0"
        )
    return values if missing is None else np.where(absent, np.float32(missing), values)
