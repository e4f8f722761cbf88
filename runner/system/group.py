"""The ranks of a distributed run, as torch.distributed connects them."""

import contextlib
import ctypes
import datetime
import os
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from runner.core.errors import RunError
from runner.system.messages import decode, encode

#: What a message is about, its length, and the length of its sender's longest.
_HEADER = struct.Struct("48sqq")
#: Over all ranks, the bytes that go with the headers, and those of each further round.
_WITH_HEADERS, _IN_A_ROUND = 1 << 17, 1 << 27
_BEAT_SECONDS, _SLICE_SECONDS, _FAREWELL_SECONDS = 0.5, 0.25, 3.0
_SLICE, _NEVER = datetime.timedelta(seconds=_SLICE_SECONDS), datetime.timedelta(days=3650)
#: A heartbeat is zeros, or its rank's last words.
_BEAT_BYTES, _DONE = 4096, "done"
_RESUME = "The last checkpoint stands, and the same command resumes the run."


class RankLostError(RunError):
    """Another rank failed, died or stopped answering."""


@dataclass
class Traffic:
    """The exchanges about one topic. `bytes` are this rank's own share. `seconds` include waiting for the others."""

    calls: int = 0
    bytes: int = 0
    seconds: float = 0.0


class Group:
    """Every rank makes the same calls in the same order. A rank may wait for ever, as long as all have a heartbeat.

    `address` is this machine's, or None for Gloo's own choice. A rank that is silent for `timeout` seconds is lost.
    """

    def __init__(self, store: Any, rank: int, size: int, address: str | None, timeout: float, joining: float) -> None:
        self.rank, self.size, self.timeout, self._store = rank, size, timeout, store
        self.traffic: dict[str, Traffic] = {}
        #: Says why a rank has died, where that can be known.
        self.explain: Callable[[], str] = lambda: ""
        with _patient_threads():
            self._data = self._connect("data", address, joining)
        self._beats = self._connect("beats", address, joining)
        self._gpus: Any = None
        #: Gloo aborts a process that is sent more than it expects. So each exchange begins with a frame whose size all
        #: ranks know from the exchanges before, whatever each now wants.
        self._room, self._most_room = 0, _WITH_HEADERS // size
        self._lost = self._last_words = ""
        self._leaving = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="heartbeat of ranks", daemon=True)
        self._heart.start()

    @property
    def closed(self) -> bool:
        return self._leaving.is_set()

    def use_gpus(self) -> None:
        """From now on, tensors on this rank's GPU are averaged by NCCL."""
        options = distributed.ProcessGroupNCCL.Options()
        options._timeout = datetime.timedelta(seconds=self.timeout)
        store = distributed.PrefixStore("gpus", self._store)
        self._gpus = distributed.ProcessGroupNCCL(store, self.rank, self.size, options)
        # NCCL connects at its first use, and the store may not last until then.
        self._gpus.allreduce([torch.zeros(1, device="cuda")]).wait()
        torch.cuda.synchronize()

    def gather(self, topic: str, value: Any) -> list[Any]:
        """Every rank's plain data, by rank."""
        return self._exchange(topic, [encode(value)] * self.size)

    def send(self, topic: str, values: dict[int, Any]) -> list[Any]:
        """Send values to the ranks with these numbers. Returns what each rank sent to this one, or None."""
        return self._exchange(topic, [encode(values.get(rank)) for rank in range(self.size)])

    def average(self, topic: str, flat: Tensor, weight: float) -> None:
        """Make `flat` its weighted mean over the ranks, the same to the bit on each."""
        topic = f"{topic}: {flat.numel():,} numbers"
        if flat.is_cpu and flat.nbytes + 256 <= self._most_room:
            weights, arrays = zip(*self.gather(topic, (weight, own := flat.numpy())), strict=True)
            own[:] = sum(it * (share / sum(weights)) for share, it in zip(weights, arrays, strict=True))
            return
        flat.mul_(weight / sum(self.gather(topic, weight)))
        start = time.perf_counter()
        if flat.is_cpu:
            self._wait(lambda: self._data.allreduce([flat]))
        else:
            self._gpus.allreduce([flat]).wait()
        self._count(topic, 0, flat.nbytes, start)

    def check(self) -> None:
        """Raise if a rank is known to be lost."""
        if self._lost:
            raise RankLostError("\n".join(filter(None, [self._lost, self.explain(), _RESUME])))

    def close(self, failure: str = "") -> None:
        """Leave. With a `failure`, the others end with that as their error."""
        if self.closed:
            return
        if len(failure) > _BEAT_BYTES // 2:
            failure = f"{failure[: _BEAT_BYTES // 8]}\n...\n{failure[-3 * _BEAT_BYTES // 8 :]}"
        self._last_words = f"Rank {self.rank} failed: {failure}" if failure else _DONE
        self._leaving.set()
        self._heart.join()
        if self._gpus is not None:
            # Torch 2.6 has no `shutdown`. Unless a rank has failed, all have read their last result by now.
            self._gpus.abort()
        self._data = self._beats = self._gpus = self._store = None

    def _connect(self, name: str, address: str | None, seconds: float) -> Any:
        gloo: Any = distributed.ProcessGroupGloo
        store, limit = distributed.PrefixStore(name, self._store), datetime.timedelta(seconds=seconds)
        if address is None:
            backend = gloo(store, self.rank, self.size, limit)
        else:
            options = gloo._Options()
            options._devices, options._threads, options._timeout = [gloo.create_device(hostname=address)], 1, limit
            backend = gloo(store, self.rank, self.size, options)
        backend._set_default_timeout(_NEVER)
        return backend

    def _exchange(self, topic: str, messages: Sequence[bytes]) -> list[Any]:
        start, room, own_longest = time.perf_counter(), self._room, max(map(len, messages))
        sent, frames = np.zeros((2, self.size, _HEADER.size + room), np.uint8)
        for frame, message in zip(sent, messages, strict=True):
            whole = _HEADER.pack(topic.encode(), len(message), own_longest) + message[:room]
            frame[: len(whole)] = np.frombuffer(whole, np.uint8)
        self._wait(lambda: self._data.alltoall_base(torch.from_numpy(frames), torch.from_numpy(sent), [], []))
        topics, lengths, longest = zip(*(_HEADER.unpack_from(frame) for frame in frames), strict=True)
        if len(set(topics)) > 1:
            raise _out_of_step([it.rstrip(b"\0").decode() for it in topics])
        pieces = [[frame[_HEADER.size :][:length]] for frame, length in zip(frames, lengths, strict=True)]
        most = _IN_A_ROUND // self.size
        for offset in range(room, max(longest), most):
            sizes = [min(max(length - offset, 0), most) for length in lengths]
            arrived = self._round([message[offset : offset + most] for message in messages], sizes)
            for earlier, piece in zip(pieces, arrived, strict=True):
                earlier.append(piece)
        if room < max(longest) <= self._most_room:
            self._room = max(longest)
        self._count(topic, 1, own_longest, start)
        return [decode(b"".join(pieces.pop(0))) for _ in range(self.size)]

    def _round(self, messages: Sequence[bytes], sizes: list[int]) -> list[np.ndarray]:
        sent, arrived = np.frombuffer(bytearray().join(messages), np.uint8), np.empty(sum(sizes), np.uint8)
        tensors = (torch.from_numpy(it) if len(it) else torch.empty(0, dtype=torch.uint8) for it in (arrived, sent))
        self._wait(lambda: self._data.alltoall_base(*tensors, sizes, [len(it) for it in messages]))
        return np.split(arrived, np.cumsum(sizes[:-1]))

    def _wait(self, begin: Callable[[], Any]) -> None:
        self.check()
        work = begin()
        try:
            while not _has_ended(work):
                self.check()
        except RuntimeError as error:
            # The rank that left may have said why.
            self._heart.join(_FAREWELL_SECONDS)
            self._lost = self._lost or _broken(error)
            self.check()
        finally:
            _abandon(self._data, work)

    def _beat(self) -> None:
        while not self._lost:
            self._leaving.wait(_BEAT_SECONDS)
            own = bytearray(self._last_words.encode()[:_BEAT_BYTES].ljust(_BEAT_BYTES, b"\0") * self.size)
            heard = torch.zeros(self.size, _BEAT_BYTES, dtype=torch.uint8)
            work = self._beats.alltoall_base(heard, torch.frombuffer(own, dtype=torch.uint8).view_as(heard), [], [])
            # Counted in slices, so that a scheduler may suspend all the ranks together.
            silence = 0.0
            try:
                while not _has_ended(work):
                    silence += _SLICE_SECONDS
                    if silence >= (min(_FAREWELL_SECONDS, self.timeout) if self._leaving.is_set() else self.timeout):
                        self._lost = f"A rank gave no sign of life for {silence:g} s, which is trainer.timeout."
                        _abandon(self._beats, work)
                        return
            except RuntimeError as error:
                self._lost = _broken(error)
                return
            words = [text for it in heard.numpy() if (text := it.tobytes().rstrip(b"\0").decode(errors="replace"))]
            if words:
                self._lost = next((it for it in words if it != _DONE), "")
                return

    def _count(self, topic: str, calls: int, size: int, start: float) -> None:
        traffic = self.traffic.setdefault(topic.partition(":")[0], Traffic())
        traffic.calls += calls
        traffic.bytes += size
        traffic.seconds += time.perf_counter() - start


@contextlib.contextmanager
def _patient_threads() -> Iterator[None]:
    """Threads that are started meanwhile do not push another off its core when they wake.

    Gloo's receiving thread spins on a lock that its sending thread holds, and so would keep it from letting go.
    """
    with contextlib.ExitStack() as exits:
        with contextlib.suppress(AttributeError, OSError):
            before = os.sched_getscheduler(0), os.sched_getparam(0)
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            exits.callback(os.sched_setscheduler, 0, *before)
        yield


def _has_ended(work: Any) -> bool:
    """Waits for a short while, so that signals are heard. Raises a RuntimeError if the work has failed."""
    try:
        return work.wait(_SLICE)
    except RuntimeError:
        return work.is_completed() and work.wait()


def _abandon(backend: Any, work: Any) -> None:
    """Gloo cannot cancel work, and waits for it when it is freed. Over a cut link that would never end."""
    if not work.is_completed():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(backend))


def _broken(error: RuntimeError) -> str:
    return f"A rank has died, or its link is broken ({str(error).partition('] ')[2].partition('. ')[0] or error})."


def _out_of_step(topics: list[str]) -> RunError:
    other = next(rank for rank, topic in enumerate(topics) if topic != topics[0])
    return RunError(
        f"The ranks are out of step: rank 0 has come to '{topics[0]}', and rank {other} to '{topics[other]}'.\n"
        "Some part decides from its own rank's rows how many steps to take. Have it cut batches with "
        "Rollout.minibatches, and decide from runner.toolkit.all_mean or all_gather."
    )
