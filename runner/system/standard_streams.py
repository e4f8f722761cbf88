"""Standard streams that are closed, or whose reader goes away, must not end a run or spoil its files."""

import errno
import io
import os
import sys
from typing import Any


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self.fileno())
        return len(data)


def forgive_closed_streams() -> None:
    """From now on, what is printed to a stream that nobody reads is dropped."""
    # Otherwise the next file to be opened would take a free number, and receive what a library prints.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for number, name in ((1, "stdout"), (2, "stderr")):
        old = getattr(sys, name)
        if old is getattr(sys, f"__{name}__"):
            buffer = io.BufferedWriter(_Forgiving(number, "w", closefd=False))
            by_line = old is None or old.line_buffering or old.write_through
            encoding = getattr(old, "encoding", None)
            setattr(sys, name, io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=by_line))
