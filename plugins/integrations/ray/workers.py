"""Workers as Ray actors, behind the three methods of `provisional.Worker`."""

import contextlib
import os
import pickle
from collections import deque
from typing import Any

import runner
from runner import provisional

from .cluster import connected


class RayWorkers:
    """Starts workers, each with one CPU. It connects when the first is wanted."""

    def __init__(self, config: runner.Config, address: str | None, key: str, count: int) -> None:
        self.code = provisional.PackedCode.of(config)
        self.connection = connected(address, key, count)
        self.exits = contextlib.ExitStack()
        self.ray: Any = None

    def start(self, factory: str, *arguments: Any) -> "RayWorker":
        self.ray = self.ray or self.exits.enter_context(self.connection)
        worker = RayWorker(self.ray, self.ray.remote(num_cpus=1)(WorkerActor).remote(self.code))
        worker.send(factory, *arguments)
        return worker

    def close(self) -> None:
        self.exits.close()


class RayWorker:
    def __init__(self, ray: Any, actor: Any) -> None:
        self.ray, self.actor = ray, actor
        self.answers: deque[Any] = deque()

    def send(self, method: str, *arguments: Any) -> None:
        # As bytes, because reading a config loads the user's plugin files, which must be unpacked first.
        self.answers.append(self.actor.call.remote(pickle.dumps((method, arguments))))

    def receive(self, timeout: float | None = None) -> Any:
        try:
            reply = pickle.loads(self.ray.get(self.answers.popleft(), timeout=timeout))
        except self.ray.exceptions.GetTimeoutError:
            raise provisional.WorkerLostError(
                f"A worker on Ray gave no answer for {timeout:g} s, or found no CPU."
            ) from None
        except self.ray.exceptions.RayError as error:
            raise provisional.WorkerLostError(f"A worker on Ray, or its node, died ({type(error).__name__}).") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self, grace: float = 2.0) -> None:
        with contextlib.suppress(self.ray.exceptions.RayError):
            self.ray.get(self.actor.close.remote(), timeout=grace)
        self.ray.kill(self.actor)


class WorkerActor(provisional.WorkerServer):
    def __init__(self, code: provisional.PackedCode) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        code.unpack()

    def call(self, request: bytes) -> bytes:
        return pickle.dumps(self.answer(request))
