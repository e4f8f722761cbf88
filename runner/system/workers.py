"""An object in a child process that never outlives this one. Large arrays come back through shared memory."""

import contextlib
import ctypes
import faulthandler
import io
import math
import mmap
import os
import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from runner.core.errors import InputError, RunError
from runner.system.failures import cause_of, traceback_of
from runner.system.standard_streams import forgive_closed_streams
from runner.system.user_code import import_object

# The file is sparse: only the pages that a reply touches take memory.
_SHARED_BYTES = 1 << 28
_SMALLEST_SHARED = 4096
#: A request of this size fits into any system's socket buffer.
_NEVER_BLOCKS = 4096
#: While requests come this soon after replies, a worker stays awake for the next. A sleeping core is slow to wake.
_AWAKE_SECONDS = 0.002
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_PR_SET_PDEATHSIG = 1
_BOOT = "import sys; sys.path[:] = sys.argv[5:]; import runner.system.workers as w; w.serve(*map(int, sys.argv[1:5]))"


class WorkerLostError(RunError):
    """A worker died or stopped answering."""

    def may_recur(self, attempts: int) -> bool:
        """Whether to take it that the same calls would lose the next worker too. Most kills come from outside."""
        return attempts > (2 if "SIGKILL" in str(self) else 1)


class Worker:
    """Calls `factory` ("module:function") in a new process, and then the methods of what it returned.

    Every `send`, and the construction itself, is answered by one `receive`.
    """

    def __init__(self, factory: str, *arguments: Any) -> None:
        self._socket, theirs = socket.socketpair()
        for end in (self._socket, theirs):
            end.setblocking(True)
        self._pipe, self._timeout = Connection(os.dup(self._socket.fileno())), 0.0
        self._sender = ThreadPoolExecutor(1, "send")
        self._sending: Future[None] | None = None
        # Where the worker's stack is written if it crashes, or is asked for it.
        self._stack = _memory_file()
        with theirs, _memory_file() as shared:
            shared.truncate(_SHARED_BYTES)
            self._shared = mmap.mmap(shared.fileno(), _SHARED_BYTES)
            descriptors = (theirs.fileno(), shared.fileno(), self._stack.fileno())
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *map(str, (*descriptors, os.getpid())), *sys.path],
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                env=os.environ | _ONE_THREAD,
                start_new_session=True,
            )
        self.send(factory, *arguments)

    def send(self, method: str, *arguments: Any) -> None:
        self.post(request_for(method, *arguments))

    def post(self, request: bytes) -> None:
        """Never waits: a worker that hangs reads nothing, and it is `receive` that gives up on it."""
        if len(request) > _NEVER_BLOCKS or not (self._sending is None or self._sending.done()):
            self._sending = self._sender.submit(self._write, request)
        else:
            self._write(request)

    def receive(self, timeout: float | None = None) -> Any:
        try:
            self._limit_reads(0.0 if timeout is None else max(timeout, 1e-3))
            message, spans = pickle.loads(self._pipe.recv_bytes())
        except BlockingIOError:
            self.process.send_signal(signal.SIGUSR1)
            raise WorkerLostError(f"A worker gave no answer for {timeout:g} s.{self._last_stack(patience=2)}") from None
        except (EOFError, OSError):
            raise WorkerLostError(f"A worker {self._cause_of_death()}.{self._last_stack()}") from None
        with memoryview(self._shared) as shared:
            reply = pickle.loads(message, buffers=[bytearray(shared[start:end]) for start, end in spans])
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self, grace: float = 2.0) -> None:
        """Let the worker's object close itself for up to `grace` seconds, then end it and all that it started."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._sender.shutdown()
        self._pipe.close()
        self._socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._shared.close()
        self._stack.close()

    def _write(self, request: bytes) -> None:
        # A dead worker is reported by the `receive` that follows.
        with contextlib.suppress(OSError):
            self._pipe.send_bytes(request)

    def _limit_reads(self, timeout: float) -> None:
        """The socket's own limit also ends the wait for a reply that stops halfway. 0 is none."""
        if timeout != self._timeout:
            self._timeout, limit = timeout, divmod(round(min(timeout, 1e9) * 1e6), 1_000_000)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", *limit))

    def _last_stack(self, patience: float = 0) -> str:
        deadline = time.monotonic() + patience
        while b"<module>" not in (text := os.pread(self._stack.fileno(), 1 << 14, 0)) and time.monotonic() < deadline:
            time.sleep(0.02)
        return f"\n{text.decode(errors='replace').partition('Extension modules')[0].strip()}".rstrip()

    def _cause_of_death(self) -> str:
        try:
            status = self.process.wait(2)
        except subprocess.TimeoutExpired:
            return "closed its connection"
        return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


class WorkerServer:
    """The object in a worker. The first request makes it, and later ones call its methods."""

    served: Any = None

    def answer(self, request: bytes) -> Any:
        """What the call returns, or the exception for the other side to raise."""
        try:
            name, arguments = pickle.loads(request)
            if self.served is not None:
                return getattr(self.served, name)(*arguments)
            self.served = import_object(name)(*arguments)
        except (InputError, RunError) as error:
            return error
        except SystemExit as error:
            return RunError(cause_of(error))
        except Exception as error:
            return RunError(f"A worker raised {cause_of(error)}\n{traceback_of(error)}")

    def close(self) -> None:
        if hasattr(self.served, "close"):
            self.served.close()


def request_for(method: str, *arguments: Any) -> bytes:
    return pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL)


def _memory_file() -> Any:
    return open(os.memfd_create("runner"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def die_with(parent: int) -> None:
    """End this process when `parent` ends, even by `kill -9`."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def serve(pipe_descriptor: int, shared_descriptor: int, stack_descriptor: int, parent: int) -> None:
    """The worker's side."""
    die_with(parent)
    forgive_closed_streams()
    # Otherwise, woken by a request, it can push the parent off its core before the other workers have theirs.
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    faulthandler.enable(stack_descriptor, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack_descriptor, all_threads=False)
    # A scheduler signals every process of a job. The parent still needs this one to save.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    pipe, shared = Connection(pipe_descriptor), mmap.mmap(shared_descriptor, _SHARED_BYTES)
    server, watch, waited = WorkerServer(), select.poll(), math.inf
    watch.register(pipe_descriptor, select.POLLIN)
    with contextlib.suppress(EOFError, OSError):
        while True:
            start = time.monotonic()
            while waited < _AWAKE_SECONDS and not watch.poll(0) and time.monotonic() - start < _AWAKE_SECONDS:
                os.sched_yield()
            request = pipe.recv_bytes()
            waited = time.monotonic() - start
            pipe.send_bytes(_pack(server.answer(request), shared))
    server.close()


def _pack(reply: Any, shared: mmap.mmap) -> bytes:
    spans: list[tuple[int, int]] = []

    def keep_in_message(buffer: pickle.PickleBuffer) -> bool:
        data, start = buffer.raw(), spans[-1][1] if spans else 0
        if not _SMALLEST_SHARED <= len(data) <= _SHARED_BYTES - start:
            return True
        shared[start : start + len(data)] = data
        spans.append((start, start + len(data)))
        return False

    _Pickler(message := io.BytesIO(), 5, buffer_callback=keep_in_message).dump(reply)
    return pickle.dumps((message.getvalue(), spans))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """NumPy's own way takes several times as long, which shows with an observation for each step."""
        if type(value) is np.ndarray and value.nbytes < _SMALLEST_SHARED and value.dtype.kind in "biuf":
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented
