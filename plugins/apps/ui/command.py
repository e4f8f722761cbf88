"""Serve a page on this machine to watch, steer, start and teach runs."""

import contextlib
import socket
from collections.abc import Sequence
from pathlib import Path

import runner
from runner import InputError

from .root import Root

_USUAL_PORT = 8470


def main(words: Sequence[str]) -> None:
    parser = runner.Parser("ui", __doc__)
    parser.add_argument("root", nargs="?", default="runs", metavar="ROOT", help="the folder of runs (default: runs)")
    parser.add_argument("--port", type=int, help=f"0 takes any free one (default: {_USUAL_PORT}, or else a free one)")
    options = parser.read(words)
    root = Path(options.root.removeprefix("root=")).expanduser()
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file. Name the folder that holds the runs.")
    if not root.exists() and options.root != "runs":
        hint = runner.suggest(str(root), [str(root.with_name(other.name)) for other in root.parent.glob("*/")])
        runner.tell(f"There is no folder {root} yet. It is made with its first run.{hint}", "note")
    with contextlib.closing(_listen(options.port)) as listener:
        runner.require("nicegui", "ui")
        from .server import serve

        serve(Root(root), listener)


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(0)
        cause = getattr(error, "strerror", None) or "ports run from 0 to 65535"
        raise InputError(f"--port {port} cannot be used: {cause.partition(' (')[0]}. Choose another.") from None
