"""Training episodes in `metrics.jsonl`. A row each would make a batched simulator's file too long to read."""

from dataclasses import dataclass, field

import numpy as np

from runner.storage.metrics import COUNT, count_key

#: So many episodes get a row each. Later rows are means over 100, then 1,000 and so on: at most 1% of those so far.
SINGLE_ROWS = 10_000
RETURN, LENGTH = "episode/return", "episode/length"

Rows = tuple[np.ndarray, dict[str, np.ndarray]]


@dataclass
class EpisodeLog:
    """One behaviour's episodes as rows: their steps, and a column for each metric. A value that is missing is NaN."""

    #: Of the episodes that wait for their row: their number, the last one's step, and the sum of each metric.
    waiting: int = 0
    step: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    #: How many values each sum is of.
    given: dict[str, int] = field(default_factory=dict)

    def add(self, earlier: int, steps: np.ndarray, columns: dict[str, np.ndarray]) -> list[Rows]:
        """The rows that these episodes complete. `earlier` is how many came before them."""
        single = max(0, SINGLE_ROWS - earlier)
        if single >= len(steps):
            return [(steps, columns)]
        rows = [(steps[:single], {key: column[:single] for key, column in columns.items()})] if single else []
        numbers = np.arange(earlier + single, earlier + len(steps))
        sizes = 10 ** (np.log10(numbers + 0.5).astype(np.int64) - 2)
        closes = (numbers + 1) % sizes == 0
        # The last group is the one that stays open. It may be empty.
        group, groups = closes.cumsum() - closes, np.count_nonzero(closes) + 1
        counts = np.bincount(group, minlength=groups)
        counts[0] += self.waiting
        means: dict[str, np.ndarray] = {}
        for key in columns | self.sums:
            column = columns[key][single:] if key in columns else np.full(len(group), np.nan)
            known = np.isfinite(column)
            sums, given = np.bincount(group, np.where(known, column, 0), groups), np.bincount(group, known, groups)
            sums[0] += self.sums.get(key, 0.0)
            given[0] += self.given.get(key, 0)
            self.sums[key], self.given[key] = float(sums[-1]), int(given[-1])
            means |= _means(key, sums[:-1], given[:-1], counts[:-1])
        self.waiting, self.step = int(counts[-1]), int(steps[-1])
        return [*rows, (steps[single:][closes], means | {COUNT: counts[:-1]})] if groups > 1 else rows

    def flush(self) -> list[Rows]:
        """The row of those that are still waiting, when the run ends."""
        count, means = np.array([self.waiting]), dict[str, np.ndarray]()
        for key, total in self.sums.items():
            means |= _means(key, np.array([total]), np.array([self.given[key]]), count)
        self.waiting, self.sums, self.given = 0, {}, {}
        return [(np.array([self.step]), means | {COUNT: count})] if count[0] else []


def _means(key: str, sums: np.ndarray, given: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    """A mean over only some of a row's episodes comes with their number."""
    means, partly = np.where(given > 0, sums / given.clip(min=1), np.nan), (given > 0) & (given < counts)
    return {key: means} | ({count_key(key): np.where(partly, given, np.nan)} if partly.any() else {})
