"""Hydra's `--cfg` and `--info`."""

import contextlib
import io
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra

from runner.config.catalogue import PRIMARY
from runner.config.compose import Composition
from runner.core.credentials import conceal, is_secret_setting, redact
from runner.core.documents import as_yaml
from runner.core.errors import InputError, suggest

_YAML_LINE = re.compile(r"^([ -]*([\w-]+): )(?!\$\{)(.+)$", re.MULTILINE)


def _without_secret(line: re.Match[str]) -> str:
    return f"{line[1]}???" if is_secret_setting(line[2], line[3]) else line[0]


@contextlib.contextmanager
def _logging_restored() -> Iterator[None]:
    """Hydra shows its information through the root logger, and leaves that at DEBUG."""
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    try:
        yield
    finally:
        root.setLevel(level)
        root.handlers[:] = handlers


@_logging_restored()
def show(words: Sequence[str], folders: Sequence[Path], cfg: str | None, package: str | None, info: str | None) -> None:
    composition = Composition(words, folders)
    hydra = Hydra("runner", composition.loader)
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        if info:
            hydra.show_info(info, PRIMARY, composition.overrides)
        if cfg in ("hydra", "all"):
            hydra.show_cfg(PRIMARY, composition.overrides, "hydra", None)
    print(redact(_YAML_LINE.sub(_without_secret, shown.getvalue())), end="")
    if cfg in ("job", "all"):
        node: Any = composition.config().plain()
        for key in package.split(".") if package else ():
            if not isinstance(node, dict) or key not in node:
                raise InputError(f"The config has no {package}.{suggest(key, node if isinstance(node, dict) else ())}")
            node = node[key]
        print(as_yaml(conceal(node)), end="")
