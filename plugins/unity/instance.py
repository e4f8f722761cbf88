"""One instance of a game: a process that Runner starts, or the Editor, which its user starts."""

from pathlib import Path
from typing import Any

import runner
from runner import InputError, provisional

from . import builds, channels
from .connection import Connection, LostError
from .messages import CAPABILITIES, PROTOCOL, RESET, Message

EDITOR_PORT = 5004
#: The release of ML-Agents' trainer whose protocol and model files Runner follows. The game checks it.
_TRAINER_VERSION = "1.1.0"
_QUIT_SECONDS = 5


class Instance:
    def __init__(self, settings: Any, port: int, log: Path | None) -> None:
        """`log` is where the game's own log is kept, once that folder exists."""
        self.settings, self._port, self._log = settings, port, log
        self.program = builds.executable(settings.path) if settings.path else None
        wanted = settings.graphics
        self.headless = self.program is not None and not (
            builds.has_display(self.program) if wanted is None else wanted
        )
        self._connection: Connection | None = None
        self._process: builds.Process | None = None
        #: The call with which a game has introduced itself, until that is answered.
        self._hello: Any = None
        self.connected = False
        #: Whether it speaks a protocol before 1.3, with actions in one list of floats.
        self.early = False
        self._parameters: dict[str, float] = {}

    def launch(self) -> None:
        """Start the game, in place of any that is running, without waiting for it."""
        self.connected = False
        if self.program is None:
            self._connection = self._connection or Connection(self._port)
            return
        self.close(grace=0)
        self._connection = Connection(self._port)
        arguments = [*["-nographics", "-batchmode"] * self.headless, "--mlagents-port", str(self._connection.port)]
        self._process = builds.Process(self.program, [*arguments, *map(str, self.settings.args)])

    def reset(self, seed: int, parameters: dict[str, float]) -> None:
        """Begin every episode anew. Only a game that has just started takes the seed."""
        message = Message(input={"step": {"command": RESET}})
        if not self.connected:
            self._shake_hands(seed)
            message.input.step.side_channel = channels.engine_settings(self.settings)
        self.send(message, parameters)

    def send(self, message: Any, parameters: dict[str, float] | None) -> None:
        assert self._connection
        if parameters:
            changed = {key: it for key, it in parameters.items() if self._parameters.get(key) != it}
            message.input.step.side_channel += channels.environment_parameters(changed)
            self._parameters |= changed
        self._connection.send(message)

    def receive(self) -> Any:
        output = self._call("has been silent for")
        if _is_hello(output):
            self._hello = output
            raise LostError("has started again")
        return output

    def log_tail(self) -> str:
        tail = self._process.log_tail() if self._process else ""
        return tail and f"\nIts log ends with:{tail}"

    def close(self, grace: float = _QUIT_SECONDS) -> None:
        connection, process, self._connection, self._process, self._hello = self._connection, self._process, *[None] * 3
        try:
            if connection:
                connection.close()
        finally:
            if process:
                process.stop(grace if self.connected else 0, self._log)

    def _call(self, silence: str) -> Any:
        assert self._connection
        try:
            return self._connection.receive(self.settings.timeout, self._process.ending if self._process else _never)
        except TimeoutError:
            raise LostError(f"{silence} env.timeout={self.settings.timeout:g} seconds") from None

    def _shake_hands(self, seed: int) -> None:
        """The game's first call has its version. Its second is empty, and asks for the first command."""
        assert self._connection
        if self.program is None and self._hello is None:
            runner.tell(f"Listening on port {self._connection.port}. Press Play in the Unity Editor.")
        hello, self._hello = self._hello or self._call("has not connected in"), None
        while not _is_hello(hello):
            # An Editor that was given up for lost, and is still playing.
            self._connection.refuse()
            hello = self._call("has not connected in")
        version = hello.initialization.communication_version
        if not version.startswith("1."):
            name = provisional.shown_path(self.program) if self.program else "The Editor"
            raise InputError(
                f"{name} speaks version {version} of ML-Agents' protocol, and Runner speaks {PROTOCOL}.\n"
                "Use the package com.unity.ml-agents in a version from 1.0 to 4."
            )
        self.early, self._parameters = version.split(".")[1] in ("0", "1", "2"), {}
        ours = {
            "communication_version": PROTOCOL,
            "package_version": _TRAINER_VERSION,
            "num_areas": self.settings.areas,
        }
        capabilities = dict.fromkeys(CAPABILITIES, True)
        self._connection.send(Message(input={"initialization": {"seed": seed, "capabilities": capabilities, **ours}}))
        self.receive()
        self.connected = True


def _is_hello(output: Any) -> bool:
    return bool(output.initialization.communication_version) and not output.HasField("step")


def _never() -> None:
    """The Editor's process is not Runner's to watch."""
