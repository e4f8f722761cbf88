"""The gRPC server that one game calls. A call brings observations, and stays open until its actions are the reply."""

import math
import os
import queue
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from runner import InputError

from .messages import METHOD, OK, QUIT, SERVICE, Message

#: The protocol has no authentication, so no other host may reach it.
_HOST = "127.0.0.1"
_OPTIONS = (("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", -1))
_QUIT = Message(header={"status": QUIT}).SerializeToString()
_POLL_SECONDS = 0.05


class LostError(Exception):
    """The game has gone. The text completes "The game ..."."""


class Connection:
    def __init__(self, port: int) -> None:
        """With the port 0, any free one is taken."""
        self._calls: queue.SimpleQueue[tuple[Any, queue.SimpleQueue[bytes]]] = queue.SimpleQueue()
        self._open_call: queue.SimpleQueue[bytes] | None = None
        method = grpc.unary_unary_rpc_method_handler(self._exchange, Message.FromString)
        handler = grpc.method_handlers_generic_handler(SERVICE, {METHOD: method})
        try:
            # gRPC's own failure does not say why, and prints much.
            socket.create_server((_HOST, port)).close()
        except OSError as error:
            raise InputError(
                f"Runner cannot listen for the game on port {port}: {os.strerror(error.errno or 0)}.\n"
                "Stop the trainer that has it, or give another as env.port."
            ) from None
        self._threads = ThreadPoolExecutor(2, "unity")
        self._server = grpc.server(self._threads, [handler], options=_OPTIONS)
        self.port: int = self._server.add_insecure_port(f"{_HOST}:{port}")
        self._server.start()

    def receive(self, timeout: float, ending: Callable[[], str | None]) -> Any:
        """The next call's `Output`. `ending` says how the game's process has ended, if it has."""
        # Counting polls, and not the clock, leaves out any time for which the machine slept or Runner was suspended.
        for _ in range(math.ceil(timeout / _POLL_SECONDS)):
            try:
                message, self._open_call = self._calls.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if how := ending():
                    raise LostError(how) from None
                continue
            if message.header.status != OK:
                self.refuse()
                raise LostError("has quit")
            return message.output
        raise TimeoutError

    def send(self, message: Any) -> None:
        message.header.status = OK
        self._reply(message.SerializeToString())

    def refuse(self) -> None:
        """Tell the game to quit."""
        self._reply(_QUIT)

    def close(self) -> None:
        """A game that calls later finds no server, and quits too."""
        self.refuse()
        self._server.stop(0.5).wait()
        self._threads.shutdown()

    def _reply(self, data: bytes) -> None:
        if self._open_call:
            self._open_call.put(data)
        self._open_call = None

    def _exchange(self, message: Any, context: Any) -> bytes:
        reply: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        # This frees the thread if the game dies, or the server stops.
        if not context.add_callback(lambda: reply.put(_QUIT)):
            return _QUIT
        self._calls.put((message, reply))
        return reply.get()
