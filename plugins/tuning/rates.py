"""A searched rate keeps the shape of its schedule. The number that is searched is the schedule's peak."""

from collections.abc import Mapping
from typing import Any

from runner import Schedule


def schedule_in(value: Any) -> Schedule | None:
    """The schedule that a config's value spells, unless it is a constant."""
    try:
        schedule = Schedule.parse(value)
    except ValueError:
        return None
    return None if schedule.is_constant else schedule


def peak(schedule: Schedule) -> float:
    return max(schedule.levels, key=abs)


def with_peak(schedule: Schedule, height: float) -> float | str:
    top = peak(schedule)
    return schedule.with_levels(lambda it: height if it == top else it * (height / top)).plain()


def shaped(values: Mapping[str, Any], schedules: Mapping[str, Schedule]) -> dict[str, Any]:
    return {key: with_peak(schedules[key], float(it)) if key in schedules else it for key, it in values.items()}
