"""The statistics of `VecNormalize`. They are not in a model's file, and its own is a pickle, so they come as `.npz`."""

import hashlib
import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import InputError
from runner.toolkit import Moments

from .archive import Model, literals
from .settings import ON_POLICY, Settings
from .spaces import Input

HOW_TO_SAVE = (
    "Save its statistics where you trained it, and add --normaliser stats.npz\n"
    '  numpy.savez("stats.npz", **vars(env.obs_rms), clip_obs=env.clip_obs, ret_var=env.ret_rms.var)'
)
#: Where Runner's normaliser cuts, and what it adds to a variance. They are the defaults of `VecNormalize` too.
_CLIP, _EPSILON = 10, 1e-8
_SCALARS = ("ret_var", "ret_count", "clip_obs", "clip_reward", "epsilon")


class Statistics:
    """`mean`, `var` and `count`, or `KEY.mean` and so on for a Dict. `ret_var` says that rewards were normalised."""

    def __init__(self, path: Path, steps: int) -> None:
        self.path, self.steps = path, steps
        if path.suffix != ".npz":
            raise InputError(
                f"{path} is not read: the file of VecNormalize is a pickle, which can run code.\n{HOW_TO_SAVE}"
            )
        try:
            content = path.read_bytes()
            with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as file:
                self.arrays = {name: np.asarray(it, np.float64) for name, it in file.items()}
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} cannot be read as arrays of numbers: {error}") from None
        self.sha256 = hashlib.sha256(content).hexdigest()
        for name, it in self.arrays.items():
            if name not in _SCALARS and name.rpartition(".")[2] not in ("mean", "var", "count"):
                raise InputError(f"{path} holds {name}. It may hold mean, var, count, {', '.join(_SCALARS)}.")
            if name.startswith("clip_") and (it != _CLIP).any():
                raise InputError(f"{name}={it} in {path} cannot be carried over: Runner always cuts at {_CLIP}.")
            if not np.isfinite(it).all() or (not name.endswith("mean") and (it < 0).any()):
                raise InputError(f"{name} in {path} holds NaN, infinity or a negative number.")
        if not any(self.settings().values()):
            raise InputError(f"{path} holds neither mean nor ret_var.")

    def settings(self) -> Settings:
        observations = not self.arrays.keys() <= set(_SCALARS)
        return {"agent.normalise": observations, "reward.env.scale": "ret_var" in self.arrays}

    def of_returns(self) -> Moments:
        return Moments(float(self.arrays.get("ret_count", self.steps)), 0.0, float(self.arrays["ret_var"]))

    def of_observations(self, inputs: Sequence[Input], spaces: runner.Spaces) -> Moments:
        codec, left = spaces.observation, {name: it for name, it in self.arrays.items() if name not in _SCALARS}
        size, count = codec.fields.get("vector", (0,))[0], float(self.steps)
        mean, variance = np.zeros(size), np.ones(size)
        for it in inputs:
            prefix = f"{it.key}." if it.key else ""
            if not {f"{prefix}mean", f"{prefix}var"} <= left.keys():
                self._check_left_raw(it)
                continue
            if it.field != "vector" or it.scale != 1:
                raise InputError(
                    f"{self.path} normalises the image {it.key or it.space}, which cannot be carried over."
                )
            count = float(left.pop(f"{prefix}count", count))
            for name, target in ((f"{prefix}mean", mean), (f"{prefix}var", variance)):
                # VecFrameStack may be inside VecNormalize or around it.
                values = left.pop(name)
                values = np.tile(values, codec.frames) if values.shape == it.space.shape else values
                if values.size != it.places.size:
                    raise InputError(f"{name} in {self.path} has the shape {values.shape}, and the env has {it.space}.")
                target[it.places.ravel()] = values.ravel()
            variance[it.places.ravel()] += self.arrays.get("epsilon", _EPSILON) - _EPSILON
        if left:
            wanted = ", ".join(f"{it.key}.mean and {it.key}.var" if it.key else "mean and var" for it in inputs)
            raise InputError(f"{self.path} holds {', '.join(left)}, and this env takes {wanted}.")
        return Moments(max(count, 1), mean, variance)

    def _check_left_raw(self, it: Input) -> None:
        is_box = it.key and it.field == "vector" and isinstance(it.space, gym.spaces.Box)
        if is_box and (it.space.low.min() < -_CLIP or it.space.high.max() > _CLIP):
            raise InputError(
                f"{self.path} has no {it.key}.mean and {it.key}.var. Runner normalises all keys or none, "
                f"and would cut this one at ±{_CLIP}."
            )


def shows_vecnormalize(model: Model, space: gym.Space[Any]) -> bool:
    """An on-policy model says so. Of an off-policy one there are only signs, such as an observation out of bounds."""
    data = model.data
    if model.algorithm in ON_POLICY:
        return data.get("_last_original_obs") is not None
    # Where the Zoo puts it.
    if (model.path.with_suffix("") / "vecnormalize.pkl").is_file():
        return True
    if not isinstance(space, gym.spaces.Box):
        return False

    def inside(name: str) -> list[bool]:
        size = space.low.size * data["n_envs"]
        raw = [it for it in literals(data.get(name)) if isinstance(it, bytes | bytearray) and len(it) == 4 * size]
        rows = [np.frombuffer(it, np.float32).reshape(-1, *space.shape) for it in raw if space.dtype == np.float32]
        return [bool(((space.low <= it) & (it <= space.high)).all()) for it in rows]

    return (inside("_last_original_obs"), inside("_last_obs")) == ([True], [False])
