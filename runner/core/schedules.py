"""Rates that change over a run."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

_WANTED = {
    "linear": "a number, or a schedule such as linear:1e-3:0, linear:1:0.04:0.16 or cosine:1e-3:0",
    "cosine": "a schedule such as cosine:1e-3:0, or cosine:1e-3:0:0.5 to arrive at half of the budget",
    "exponential": "a schedule between two numbers above 0, such as exponential:1e-3:1e-5",
    "steps": "a first rate and then each later one with the share of the budget at which it begins, "
    "such as steps:1e-3:1e-4:0.5:1e-5:0.8",
}


@dataclass(frozen=True)
class Schedule:
    """A constant, or `SHAPE:START:END[:SHARE]`, which arrives at END when SHARE of the budget is spent.

    The shapes are `linear`, `cosine`, `exponential` and `steps`. The last jumps, and takes any number of `:END:SHARE`.
    """

    start: float
    end: float
    share: float = 1.0
    shape: str = "linear"
    #: For `steps`, the rates between the first and the last, each with the share at which it begins.
    between: tuple[tuple[float, float], ...] = ()

    @classmethod
    def parse(cls, value: object) -> Self:
        shape, *fields = str(value).strip().lower().split(":")
        shape, fields = (shape, fields) if fields else ("linear", [shape, shape])
        try:
            start, *rest = numbers = [float(field) for field in fields]
            rest += [1.0] if len(rest) == 1 and shape != "steps" else []
            *between, (end, share) = pairs = list(zip(rest[::2], rest[1::2], strict=True))
            rising = all(one < other for one, other in itertools.pairwise([0, *(it for _, it in pairs)]))
            fits = {"steps": share < 1, "exponential": not between and min(start, end) > 0}.get(shape, not between)
            if not (shape in _WANTED and all(map(math.isfinite, numbers)) and rising and share <= 1 and fits):
                raise ValueError
        except ValueError:
            raise ValueError(_WANTED.get(shape, _WANTED["linear"])) from None
        schedule = cls(start, end, share, shape, tuple(between))
        return cls(start, end) if schedule.is_constant else schedule

    @property
    def levels(self) -> tuple[float, ...]:
        """The rates that it names. It never goes beyond them."""
        return (self.start, *(rate for rate, _ in self.between), self.end)

    @property
    def is_constant(self) -> bool:
        return len(set(self.levels)) == 1

    def with_levels(self, change: Callable[[float], float]) -> Self:
        between = tuple((change(rate), share) for rate, share in self.between)
        return dataclasses.replace(self, start=change(self.start), end=change(self.end), between=between)

    def plain(self) -> float | str:
        if self.is_constant:
            return self.start
        numbers = (self.start, *itertools.chain(*self.between), self.end, *([] if self.share == 1 else [self.share]))
        return ":".join([self.shape, *(repr(number).removesuffix(".0") for number in numbers)])

    def __call__(self, progress: float) -> float:
        """The rate when `progress`, from 0 to 1, of the budget is spent."""
        if progress >= self.share:
            return self.end
        if self.shape == "linear":
            return self.start + (self.end - self.start) * progress / self.share
        if self.shape == "cosine":
            return self.start + (self.end - self.start) * (1 - math.cos(math.pi * progress / self.share)) / 2
        if self.shape == "exponential":
            return float(self.start * (self.end / self.start) ** (progress / self.share))
        return next((rate for rate, share in reversed(self.between) if progress >= share), self.start)
