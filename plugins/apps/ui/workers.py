"""Worker processes for what needs torch, an env or the user's code, so that none of it can slow or end the server."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import runner
from runner import provisional

_TIMEOUT = 300


class AsyncWorker:
    """One object in a worker, which starts when first called and again after a crash. Calls keep their order."""

    def __init__(self, factory: str) -> None:
        self._factory = f"{__package__}.{factory}"
        # A worker ends with the thread that started it, so that one thread has to stay.
        self._thread = ThreadPoolExecutor(1)
        self._worker: provisional.Worker | None = None

    def call(self, method: str, *arguments: Any) -> "asyncio.Future[Any]":
        return asyncio.wrap_future(self._thread.submit(self._call, method, arguments))

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        if worker := self._worker:
            worker.process.kill()

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        worker, ready = self._worker or provisional.Worker(self._factory), self._worker is not None
        self._worker = worker
        try:
            if not ready:
                worker.receive(_TIMEOUT)
                ready = True
            worker.send(method, *arguments)
            return worker.receive(_TIMEOUT)
        except (runner.InputError, runner.RunError) as error:
            if not ready or isinstance(error, provisional.WorkerLostError):
                self._worker = None
                with contextlib.suppress(OSError):
                    worker.close(grace=0)
            raise


#: Quick calls: forms, starting runs, and games at the keyboard.
queries = AsyncWorker("queries:Queries")
#: Slow ones, which must not hold up a key press.
films = AsyncWorker("films:Films")
comparisons = AsyncWorker("comparing:Comparing")

#: The latest `provisional.describe()` of a run without settings, so that a form can be drawn before the worker answers.
usual: dict[str, Any] = {}


async def describe_usual() -> dict[str, Any]:
    usual.update(await queries.call("describe", []))
    return dict(usual)
