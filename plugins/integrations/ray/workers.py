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
    """Starts workers, each with `cpus` CPUs and, if asked, a GPU. It connects when the first is wanted."""

    def __init__(
        self, config: runner.Config, address: str | None, key: str, count: int, gpu: bool = False, cpus: int = 1
    ) -> None:
        self.code, self.gpu, self.cpus = provisional.PackedCode.of(config), gpu, cpus
        self.connection = connected(address, key, count * cpus)
        self.exits = contextlib.ExitStack()
        self.ray: Any = None

    def start(self, factory: str, *arguments: Any) -> "RayWorker":
        if self.ray is None:
            self.ray = self.exits.enter_context(self.connection)
            if self.gpu:
                self._reserve_own_gpu()
        actor = self.ray.remote(num_cpus=self.cpus, num_gpus=int(self.gpu))(WorkerActor).remote(self.code, self.gpu)
        worker = RayWorker(self.ray, actor)
        worker.send(factory, *arguments)
        return worker

    def address(self) -> str:
        return self.ray.util.get_node_ip_address()

    def _reserve_own_gpu(self) -> None:
        """Ray does not know that this process uses its machine's first GPU, and would give that to a worker."""
        here = {f"node:{self.address()}": 0.001}
        holder = self.ray.remote(num_cpus=0, num_gpus=1, resources=here)(WorkerActor).remote(self.code, False)
        self.exits.callback(self.ray.kill, holder)
        self.ray.wait([holder.close.remote()], timeout=60)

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
    def __init__(self, code: provisional.PackedCode, gpu: bool) -> None:
        if not gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        code.unpack()

    def call(self, request: bytes) -> bytes:
        return pickle.dumps(self.answer(request))
