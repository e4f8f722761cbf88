"""Rates that change over a run."""

import math
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Schedule:
    """A constant, or `linear:START:END[:SHARE]`, which arrives at END when SHARE of the budget is spent."""

    start: float
    end: float
    share: float = 1.0

    @classmethod
    def parse(cls, value: object) -> Self:
        shape, *fields = str(value).strip().lower().split(":")
        try:
            if fields and (shape != "linear" or len(fields) not in (2, 3)):
                raise ValueError
            numbers = [float(field) for field in fields or [shape, shape]]
            schedule = cls(*numbers)
            if not all(map(math.isfinite, numbers)) or not 0 < schedule.share <= 1:
                raise ValueError
        except ValueError:
            raise ValueError("a number, or a schedule such as linear:1e-3:0 or linear:1:0.04:0.16") from None
        return cls(schedule.start, schedule.end) if schedule.start == schedule.end else schedule

    def plain(self) -> float | str:
        if self.start == self.end:
            return self.start
        numbers = (self.start, self.end) if self.share == 1 else (self.start, self.end, self.share)
        return "linear:" + ":".join(repr(number).removesuffix(".0") for number in numbers)

    def __call__(self, progress: float) -> float:
        """The rate when `progress`, from 0 to 1, of the budget is spent."""
        if progress >= self.share:
            return self.end
        return self.start + (self.end - self.start) * progress / self.share
