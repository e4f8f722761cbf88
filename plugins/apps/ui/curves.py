"""A run's metrics as curves of a few hundred points, read a piece at a time and kept up with the file."""

import json
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from runner import provisional

MOST_POINTS = 240
_PIECE = 1 << 20
#: A file with more than this left to read is first shown from a sample: so many spots, of so many bytes.
_LONG, _SPOTS, _SPOT = 2 << 20, 240, 2048

#: By stage and metric: the steps and the values.
Points = dict[tuple[str, str], tuple[list[float], list[float]]]


class Means:
    """The mean of each metric over slices of steps. A metric's slices double in width whenever it has too many."""

    def __init__(self) -> None:
        self.widths: dict[tuple[str, str], int] = {}
        self.slices: dict[tuple[str, str], dict[int, list[float]]] = {}

    def add(self, rows: Iterable[Any]) -> None:
        for row in rows:
            if not isinstance(row, dict) or type(step := row.get("step")) is not int:
                continue
            for key, value in row.items():
                if key not in provisional.ROW_KEYS and isinstance(value, int | float):
                    self._add((str(row.get("stage", "train")), key), step, value, provisional.weight_of(row, key))

    def points(self) -> Points:
        found = {}
        for name, slices in self.slices.items():
            sums = [it for _, it in sorted(slices.items())]
            found[name] = ([round(steps / n) for steps, _, n in sums], [total / n for _, total, n in sums])
        return found  # type: ignore[return-value]

    def _add(self, name: tuple[str, str], step: int, value: float, weight: float) -> None:
        if name not in self.slices:
            self.slices[name], self.widths[name] = {}, 1
        sums = self.slices[name].setdefault(step // self.widths[name], [0, 0.0, 0])
        sums[:] = sums[0] + weight * step, sums[1] + weight * value, sums[2] + weight
        while len(self.slices[name]) > MOST_POINTS:
            wider: dict[int, list[float]] = {}
            for index, sums in self.slices[name].items():
                wider[index // 2] = [a + b for a, b in zip(sums, wider.get(index // 2, (0, 0, 0)), strict=True)]
            self.slices[name], self.widths[name] = wider, self.widths[name] * 2


class Curves:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._lock = threading.Lock()
        self._start_over()

    @property
    def sampled(self) -> bool:
        """Whether the points come from a sample, because the file is not yet read to its end."""
        return self._sample is not None

    def read(self) -> Points:
        """Take one short step through the file, and return the best picture so far."""
        with self._lock:
            try:
                with self.file.open("rb") as file:
                    self._step(file, file.seek(0, 2))
            except OSError:
                self._start_over()
            return (self._sample or self._means).points()

    def _start_over(self) -> None:
        self._means, self._offset, self._last = Means(), 0, b""
        self._sample: Means | None = None

    def _step(self, file: Any, size: int) -> None:
        # A resume cuts the file back. Rows hold timestamps, so what it writes there afterwards differs.
        file.seek(self._offset - len(self._last))
        if file.read(len(self._last)) != self._last:
            self._start_over()
        if self._sample is None and size - self._offset > _LONG:
            self._sample = Means()
            for spot in range(_SPOTS):
                file.seek(spot * (size - _SPOT) // (_SPOTS - 1))
                self._sample.add(_rows(file.read(_SPOT).partition(b"\n")[2].rpartition(b"\n")[0]))
            return
        file.seek(self._offset)
        piece = file.read(_PIECE if self.sampled else _LONG) + file.readline()
        piece = piece[: piece.rfind(b"\n") + 1]
        self._means.add(_rows(piece))
        self._offset, self._last = self._offset + len(piece), piece[-64:] or self._last
        if file.tell() >= size:
            self._sample = None


def _rows(lines: bytes) -> list[Any]:
    """Parsed as one list, which is several times faster, unless a line is torn."""
    try:
        return json.loads(b"[" + lines.strip().replace(b"\n", b",") + b"]")
    except (ValueError, RecursionError):
        return [row for line in lines.splitlines() for row in _rows(line)] if b"\n" in lines.strip() else []
