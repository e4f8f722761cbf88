"""Where the time goes, as a tree."""

from time import perf_counter
from typing import Any


class Timer:
    """Adds up the time spent inside its `with` blocks."""

    __slots__ = ("_start", "calls", "seconds")

    def __init__(self) -> None:
        self.seconds, self.calls, self._start = 0.0, 0, 0.0

    def __enter__(self) -> None:
        self._start = perf_counter()

    def __exit__(self, *error: object) -> None:
        self.seconds += perf_counter() - self._start
        self.calls += 1

    def add(self, seconds: float) -> None:
        """One call that was timed elsewhere, for half the cost of a block."""
        self.seconds += seconds
        self.calls += 1


class Timers(dict[str, Timer]):
    """Timers by path, such as `train/collect/env`. Each is made when first named."""

    def __missing__(self, path: str) -> Timer:
        self[path] = Timer()
        return self[path]

    def totals(self) -> dict[str, list[float]]:
        return {path: [timer.seconds, timer.calls] for path, timer in self.items()}

    def add(self, totals: dict[str, list[float]]) -> None:
        for path, (seconds, calls) in totals.items():
            self[path].seconds += seconds
            self[path].calls += int(calls)

    def tree(self, total: float) -> dict[str, Any]:
        root: dict[str, Any] = {"seconds": round(total, 4)}
        for path, timer in sorted(self.items()):
            node = root
            for name in path.split("/"):
                node = node.setdefault("children", {}).setdefault(name, {})
            node.update(seconds=round(timer.seconds, 4), calls=timer.calls)
        return _with_sums(root)


def _with_sums(node: dict[str, Any]) -> dict[str, Any]:
    children = {name: _with_sums(child) for name, child in node.pop("children", {}).items()}
    seconds = round(sum(child["seconds"] for child in children.values()), 4)
    return {"seconds": seconds, **node, **({"children": children} if children else {})}
