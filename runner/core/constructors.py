"""A setting that names a class and its arguments, such as `updater.optimiser`."""

import re
from collections.abc import Mapping
from typing import Any, Self

from runner.core.errors import InputError

_PATH = re.compile(r"(.+):([\w.]+)|([\w.]+?)\.([A-Z][\w.]*|\w+)")


def code_path(text: object) -> str | None:
    """`package.module.Name` or `file.py:Name`, in the form `WHERE:Name`. None for anything else."""
    found = isinstance(text, str) and not text.endswith(".py") and _PATH.fullmatch(text)
    return ":".join(filter(None, found.groups())) if found else None


class Constructor:
    """Written as the class's path, or as a mapping of its arguments with the path in `name`. It imports nothing."""

    def __init__(self, target: str, arguments: Mapping[str, Any]) -> None:
        self.target, self.arguments = target, dict(arguments)

    @classmethod
    def parse(cls, value: object, key: str) -> Self:
        node = value.plain() if isinstance(value, Constructor) else value
        arguments = dict(node) if isinstance(node, Mapping) else {"name": node}
        example = "as in torch.optim.AdamW or file.py:Name"
        if (name := arguments.pop("name", None)) is None:
            raise InputError(f"{key} has arguments, but no class. Add {key}=CLASS, {example}")
        if (target := code_path(name)) is None:
            raise InputError(f"{key} must be the whole path of a class, {example}, not {name!r}.")
        return cls(target, arguments)

    def plain(self) -> dict[str, Any]:
        return {"name": self.target, **self.arguments}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constructor) and self.plain() == other.plain()

    def __repr__(self) -> str:
        return f"Constructor({self.target!r}, {self.arguments})"


def constructor_in(settings: object, name: str) -> Constructor | None:
    """A plugin's settings may lack the field, or have one of their own under its name."""
    value = getattr(settings, name, None)
    return value if isinstance(value, Constructor) else None
