"""Output in a Jupyter cell, where standard error is shown as a fault and the cursor cannot be moved."""

import sys
from typing import Any


def in_notebook() -> bool:
    """Whether messages go to a cell. A kernel's child processes, and streams that are redirected, do not."""
    return type(sys.stderr).__module__ == "ipykernel.iostream"


class CellDisplay:
    """One output of the running cell, whose text is replaced."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, text: str) -> None:
        from IPython.display import display

        if self._handle is None:
            self._handle = display({"text/plain": text}, raw=True, display_id=True)
        else:
            self._handle.update({"text/plain": text}, raw=True)
