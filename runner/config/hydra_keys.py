"""The keys under `hydra`: which of them Runner acts on, and what `${hydra:...}` and `${now:...}` give."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from runner.core.credentials import map_text
from runner.core.errors import InputError, suggest

FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")
#: Those that only a sweep reads, by how they begin.
SWEEP_KEYS = ("hydra.sweep", "hydra/sweeper", "hydra.launcher", "hydra/launcher")

_SUPPORTED = (
    *FOLDER_KEYS,
    *(f"hydra.{it}" for it in ("job.chdir", "job.name", "job.num", "job.config", "mode", "searchpath")),
    *("hydra.launcher", "hydra.sweeper", "hydra/launcher", "hydra/sweeper", "hydra/output"),
)
#: Values that say what Runner does anyway: it sets up no logging, and writes no .hydra folder.
_AS_IT_IS: dict[str, tuple[Any, ...]] = {"hydra.output_subdir": (None,), "hydra.verbose": (False,)}
_AS_IT_IS |= {f"hydra/{it}": ("default", "disabled", "none") for it in ("job_logging", "hydra_logging")}
_AS_IT_IS |= {f"hydra/{it}": ("default",) for it in ("help", "hydra_help", "env")}
_RESOLVER = re.compile(r"(?<!\\)\$\{\s*(now|hydra)\s*:\s*([\w./]*)")


def refuse_unsupported(given: Mapping[str, Any]) -> None:
    """`given` holds values by dotted key, and the choices of Hydra's groups."""
    for key, value in given.items():
        supported = any(re.match(rf"{re.escape(it)}($|[./])", key) for it in _SUPPORTED) and "max_batch_size" not in key
        if not supported and value not in _AS_IT_IS.get(key, ()):
            near = suggest(key[6:], [it[6:] for it in _SUPPORTED if not key.startswith(it)], "hydra.")
            raise InputError(f"{key} is not supported.{near}\nRunner acts on: {', '.join(_SUPPORTED)}")


def plugin_of(hydra: Mapping[str, Any], kind: str) -> dict[str, Any] | None:
    """The config of the launcher or sweeper, unless that is Hydra's basic one, whose work Runner does itself."""
    node = hydra[kind] if isinstance(hydra.get(kind), dict) else {}
    package = str(node.get("_target_")).partition(".")[0]
    if package not in ("hydra", "hydra_plugins"):
        raise InputError(f"hydra.{kind} is no plugin in hydra_plugins. Select one with hydra/{kind}=NAME")
    return node if package == "hydra_plugins" else None


def describe_job(hydra: dict[str, Any], words: Sequence[str], config_name: str | None) -> None:
    """Fill in what Hydra notes when it runs a job. It cannot know the words, which reach it as a config."""
    job, style = hydra["job"], hydra["job"]["config"]["override_dirname"]
    own = [word for word in words if word.lstrip("+~").startswith(("hydra.", "hydra/"))]
    task = [word for word in words if word not in own and word[:1] != "-" and ("=" in word or word[:1] == "~")]
    shown = sorted(word for word in task if word.lstrip("+~").partition("=")[0] not in style["exclude_keys"])
    job["override_dirname"] = style["item_sep"].join(shown).replace("=", style["kv_sep"])
    job |= {"id": str(job["num"]), "config_name": config_name}
    hydra["overrides"] = {"hydra": own, "task": task}
    del hydra["runtime"]["output_dir"]


def with_own_resolvers(tree: Any, now: str) -> Any:
    """Hydra's two resolvers read global state. Here all jobs of a command get one time, and each its own `hydra`."""
    try:
        datetime.fromisoformat(now)
    except ValueError:
        raise InputError(f"--now takes a time such as 2030-01-31T12:00:00, not {now!r}.") from None

    def replace(found: re.Match[str]) -> str:
        if found[1] == "now":
            OmegaConf.register_new_resolver("runner.time", _time, replace=True)
            return f"${{runner.time:'{now}',{found[2]}"
        # Inside the user's own Hydra app, what that app knows is meant.
        if HydraConfig.initialized() and OmegaConf.select(HydraConfig.get(), found[2]) is not None:  # type: ignore[arg-type]
            return found[0]
        return f"${{hydra.{found[2]}"

    return map_text(tree, lambda text: _RESOLVER.sub(replace, text))


def _time(now: str, pattern: str) -> str:
    return datetime.fromisoformat(now).strftime(pattern)
