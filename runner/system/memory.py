"""How much memory this process may have, and refusing a buffer that needs more."""

import contextlib
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

from runner.core.errors import InputError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limit() -> tuple[int, str]:
    """The bytes, and what sets them. A container or a Slurm job sees all of its machine's memory, and may use less."""
    limits = [(psutil.virtual_memory().total, "this machine's memory")]
    limits += [(limit, "the memory limit of this container or job") for limit in _group_limits()]
    limits += [(resource.getrlimit(resource.RLIMIT_AS)[0], "this process's memory limit (ulimit -v)")]
    return min(limit for limit in limits if limit[0] > 0)


def check_room(what: str, rows: int, row_bytes: int, fix: str) -> None:
    """Refuse `rows` that could never be held. `{rows}` in `fix` becomes as many as would take half of the memory."""
    limit, source = memory_limit()
    if rows * row_bytes > limit:
        raise InputError(
            f"{what} takes {_size(rows * row_bytes)}, and {source} is {_size(limit)}. "
            + fix.format(rows=f"{limit // (2 * row_bytes):_}")
        )


@contextlib.contextmanager
def refusing_if_too_large(what: str) -> Iterator[None]:
    """For a size that is known only once it is asked for, such as a network's."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "can't allocate memory" not in str(error):
            raise
        limit, source = memory_limit()
        raise InputError(f"{what} does not fit: {source} is {_size(limit)}. Lower its sizes.") from None


def _size(count: int) -> str:
    return f"{count // 2**30:,} GB" if count >= 100 * 2**30 else f"{count / 2**30:.3g} GB"


def _group_limits() -> Iterator[int]:
    """Those of this process's control group and of the groups above it, in either version of the interface."""
    with contextlib.suppress(OSError, ValueError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            own = Path(name.lstrip("/"))
            for group in (own, *own.parents):
                file = _GROUPS / controllers / group / ("memory.limit_in_bytes" if controllers else "memory.max")
                with contextlib.suppress(OSError, ValueError):
                    yield int(file.read_text())
