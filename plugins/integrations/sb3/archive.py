"""The zip file of a Stable-Baselines3 model, read without running anything in it.

Its `data` is JSON. A value that JSON cannot hold is there as a pickle, beside the text of its attributes. That text is
read, and for a few values the pickle's opcodes are listed. No pickle is loaded.
"""

import base64
import hashlib
import io
import json
import pickle
import pickletools
import re
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from runner import InputError

PICKLED = ":serialized:"
#: By the module of a policy class. A2C and DDPG have those of PPO and TD3.
_ALGORITHMS = {f"stable_baselines3.{name}.policies": name for name in ("dqn", "sac", "td3")}
_ALGORITHMS["stable_baselines3.common.policies"] = "ppo"


@dataclass(frozen=True)
class Model:
    path: Path
    sha256: str
    data: dict[str, Any]
    #: The policy's state dict, and SAC's temperature.
    tensors: dict[str, Tensor]

    @property
    def algorithm(self) -> str:
        data, module = self.data, self.data["policy_class"].get("__module__")
        if module not in _ALGORITHMS or "cg_max_steps" in data:
            name = "TRPO" if "cg_max_steps" in data else f"a policy class from {module}"
            raise InputError(
                f"{self.path} holds {name}. Only Stable-Baselines3's own policies for PPO, A2C, DQN, SAC, TD3 and DDPG "
                "can be imported."
            )
        name = _ALGORITHMS[module]
        if name == "ppo" and "clip_range" not in data:
            return "a2c"
        is_ddpg = name == "td3" and (data["policy_delay"], data["target_noise_clip"]) == (1, 0)
        return "ddpg" if is_ddpg and data["policy_kwargs"].get("n_critics") == 1 else name


def read_model(path: Path) -> Model:
    try:
        content = path.read_bytes()
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            data = json.loads(archive.read("data"))
            tensors = _tensors(archive, "policy.pth", path)
            if "ent_coef_optimizer.pth" in archive.namelist():
                tensors |= _tensors(archive, "pytorch_variables.pth", path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (zipfile.BadZipFile, KeyError, ValueError, RuntimeError, EOFError) as error:
        raise InputError(f"{path} is damaged, or is not a model that Stable-Baselines3 saved ({error}).") from None
    return Model(path, hashlib.sha256(content).hexdigest(), data, tensors)


def _tensors(archive: zipfile.ZipFile, name: str, path: Path) -> dict[str, Tensor]:
    try:
        with warnings.catch_warnings(action="ignore"):
            # With weights_only, torch reads the file by its own interpreter, which can build nothing but plain data.
            found = torch.load(io.BytesIO(archive.read(name)), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        found = None
    if not (isinstance(found, dict) and all(isinstance(it, Tensor) for it in found.values())):
        raise InputError(f"{name} in {path} holds a pickle of something other than tensors, which is never loaded.")
    return {key: it.detach() for key, it in found.items()}


def class_name(text: Any) -> str:
    """`torch.nn.modules.activation.ReLU` for `<class 'torch.nn.modules.activation.ReLU'>`."""
    return re.sub(r"^<class '(.*)'>$", r"\1", str(text))


def literals(value: Any) -> list[Any]:
    """The numbers, text and bytes that are written in a value's pickle, in order, if it has a readable one."""
    try:
        opcodes = list(pickletools.genops(base64.b64decode(value[PICKLED])))
    except (KeyError, TypeError, ValueError):
        return []
    skipped = re.compile("PROTO|FRAME|.*(GET|PUT)")
    return [it for code, it, _ in opcodes if it is not None and not skipped.fullmatch(code.name)]
