"""ML-Agents' side channels. Each message is its channel's UUID, its length and its payload, all little-endian."""

import math
import struct
from collections.abc import Iterator, Mapping
from typing import Any, Literal
from uuid import UUID

_ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
_PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
_STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
_HEAD = struct.Struct("<16si")

Reduction = Literal["mean", "last", "sum"]
#: By the number of a `StatAggregationMethod`. Any other, such as a histogram's, is a mean.
_REDUCTIONS: dict[int, Reduction] = {1: "last", 2: "sum"}


def engine_settings(settings: Any) -> bytes:
    """Each payload begins with the number of what it sets."""
    payloads = (
        struct.pack("<iii", 0, settings.width, settings.height),
        struct.pack("<ii", 1, settings.quality_level),
        struct.pack("<if", 2, settings.time_scale),
        struct.pack("<ii", 3, settings.target_frame_rate),
        struct.pack("<ii", 4, settings.capture_frame_rate),
    )
    return b"".join(_HEAD.pack(_ENGINE, len(it)) + it for it in payloads)


def environment_parameters(values: Mapping[str, float]) -> bytes:
    """A name, the type 0 for a plain number, and that number."""
    payloads = (struct.pack(f"<i{len(key)}sif", len(key), key.encode("ascii"), 0, it) for key, it in values.items())
    return b"".join(_HEAD.pack(_PARAMETERS, len(it)) + it for it in payloads)


def statistics(data: bytes) -> Iterator[tuple[str, float, Reduction]]:
    """What the game's `StatsRecorder` has sent. Other channels are passed over. Raises `struct.error` if it is cut."""
    end = 0
    while end < len(data):
        channel, length = _HEAD.unpack_from(data, end)
        start, end = end + _HEAD.size, end + _HEAD.size + abs(length)
        if channel == _STATISTICS:
            (size,) = struct.unpack_from("<i", data, start)
            name, value, method = struct.unpack_from(f"<{size}sfi", data[start + 4 : end])
            if math.isfinite(value):
                yield name.decode(errors="replace"), value, _REDUCTIONS.get(method, "mean")
