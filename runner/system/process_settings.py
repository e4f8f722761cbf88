"""Settings of the whole process that training is faster under."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator

import threadpoolctl
import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
#: What torch hands to MKL's vector mathematics.
_IN_MKL = "acos asin atan cos erf erfc erfinv exp log log10 log2 sin sqrt tan tanh trunc"


@contextlib.contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    _make_first_calls()
    torch.set_num_threads(threads)
    try:
        with threadpoolctl.threadpool_limits(threads, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)


def _make_first_calls() -> None:
    """MKL 2024 chooses its code for each of these at the first call, and a thread that calls meanwhile can get a less
    accurate one (pytorch/pytorch#188792). A run with several threads would then differ from its repeats."""
    for dtype in (torch.float32, torch.float64):
        for name in _IN_MKL.split():
            getattr(torch, name)(torch.ones(1, dtype=dtype))


def reuse_freed_memory() -> None:
    """glibc hands a batch's arrays back to the system after each gradient step, and page faults then take a sixth.

    So it is told to keep up to 256 MB of freed memory, and to take arrays of up to 32 MB from that.
    """
    if sys.platform == "linux" and (tune := getattr(ctypes.CDLL(None), "mallopt", None)):
        tune(_M_MMAP_THRESHOLD, 32 << 20)
        tune(_M_TRIM_THRESHOLD, 256 << 20)
