"""How the ranks of a distributed run find each other."""

import datetime
import functools
import itertools
import os
import socket
import subprocess
from dataclasses import dataclass
from typing import Any, Self

from torch import distributed

from runner.core.errors import InputError, RunError
from runner.system.group import Group

#: The seconds that ranks wait for each other to start.
JOINING = 300.0
_WAIT = datetime.timedelta(seconds=JOINING)
#: Numbers the launches of this process, which meet at the same store.
_launches = itertools.count()


@dataclass(frozen=True)
class Task:
    """A process that torchrun or srun has started as one of several."""

    starter: str
    rank: int
    ranks: int
    #: Its number on its own machine.
    local_rank: int

    @classmethod
    def of_this_process(cls) -> Self | None:
        # A batch script has SLURM_NTASKS too. Only a task of srun has the size of its step.
        for starter, names in (
            ("torchrun", ("RANK", "WORLD_SIZE", "LOCAL_RANK")),
            ("srun", ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")),
        ):
            rank, ranks, local_rank = (os.environ.get(name, "") for name in names)
            if rank.isdecimal() and ranks.isdecimal() and int(ranks) > 1:
                return cls(starter, int(rank), int(ranks), int(local_rank if local_rank.isdecimal() else rank))
        return None

    def join(self, timeout: float) -> Group:
        host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT", "")
        if self.starter == "srun":
            # Steps that share a node must not share a port.
            step = int(os.environ["SLURM_JOB_ID"]) * 101 + int(os.environ["SLURM_STEP_ID"])
            host, port = host or _first_node(), port or str(20_000 + step % 10_000)
        if not (host and port.isdecimal()):
            raise InputError("RANK and WORLD_SIZE are set. Set MASTER_ADDR and MASTER_PORT too, or use torchrun.")
        serves = not self.rank and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        name = f"runner/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_launches)}"
        try:
            store = distributed.PrefixStore(name, _lasting_store(host, int(port), serves))
            return Group(store, self.rank, self.ranks, _facing(host), timeout, JOINING)
        except (RuntimeError, OSError) as error:
            raise RunError(
                f"The {self.ranks} ranks did not meet at {host}:{port}: {str(error).splitlines()[0]}\n"
                "Check that all have started, and MASTER_ADDR and MASTER_PORT. GLOO_SOCKET_IFNAME names the network."
            ) from None


@dataclass(frozen=True)
class Meeting:
    """Where a launch meets the ranks that it starts: at a file, for those on loopback, or else at its own port."""

    ranks: int
    timeout: float
    file: str = ""
    host: str = ""
    port: int = 0

    def join(self, rank: int, store: Any = None) -> Group:
        if self.file:
            return Group(distributed.FileStore(self.file, -1), rank, self.ranks, "127.0.0.1", self.timeout, JOINING)
        store = store or distributed.TCPStore(self.host, self.port, timeout=_WAIT)
        return Group(store, rank, self.ranks, _facing(self.host), self.timeout, JOINING)


def store_at(host: str) -> Any:
    """On a free port of this address alone. Left to itself, a store listens on every network."""
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    return distributed.TCPStore(host, port, None, True, _WAIT, False, master_listen_fd=listener.detach())


@functools.cache
def _lasting_store(host: str, port: int, serves: bool) -> Any:
    """Kept, or a rank that is early for a script's next run could reach the last one's as it closes."""
    return distributed.TCPStore(host, port, None, serves, _WAIT, False)


def _facing(host: str) -> str | None:
    """This machine's address on the way to `host`. Gloo would take that of its own name, which is often loopback."""
    if os.environ.get("GLOO_SOCKET_IFNAME"):
        return None
    family, kind, _, _, address = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
    # Connecting a datagram socket sends nothing.
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return probe.getsockname()[0]


def _first_node() -> str:
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(f"scontrol cannot name this step's first node ({error}). Set MASTER_ADDR to it.") from None
