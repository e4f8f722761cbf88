"""The one place that knows earlier formats. Every reader of a stored file passes what it read through `migrate`.

A migration changes the tree in memory and writes nothing. Each file carries its own version, and gets the current one
when it is next written whole, so a run that is killed in between is a mix of versions that opens as well as any.
"""

import importlib
import os
from typing import Any

from runner.core.errors import InputError

#: The version that this code writes. `to_N.py` holds the steps from N - 1 to N.
FORMAT = 2


def migrate(kind: str, tree: Any, version: int, source: str | os.PathLike[str]) -> Any:
    """`tree`, which a `kind` of file held at `version`, in the current format. It may be changed in place."""
    if version > FORMAT:
        raise InputError(f"{source} has format {version}, from a newer Runner. Upgrade to open it.")
    if version < 1:
        raise InputError(f"{source} is damaged: there is no format {version}.")
    for following in range(version + 1, FORMAT + 1):
        if step := importlib.import_module(f"{__name__}.to_{following}").STEPS.get(kind):
            tree = step(tree)
    return tree
