"""The `environment_parameters` of an ML-Agents trainer file, as a coach."""

from typing import Any

import runner
from runner import InputError, provisional

from . import trainer_keys as keys


def as_curriculum(name: str, given: Any) -> Any:
    """A number or a sampler is a curriculum of one lesson. It is checked here, so that errors name its own keys."""
    if isinstance(given, dict) and not given.keys() & {"sampler_type", "sampler_parameters"}:
        return given
    where = f"environment_parameters.{name}"
    if isinstance(given, dict):
        _sampler(provisional.build_settings(keys.Sampler, given, where, "a sampler"), where)
    elif not isinstance(given, int | float):
        raise InputError(f"{where} must be a number, a sampler or a curriculum, not {given!r}.")
    return {"curriculum": [{"value": given if isinstance(given, dict) else float(given)}]}


def coach_of(file: keys.TrainerFile) -> dict[str, Any]:
    """Parameters whose lessons end by the same criteria advance together, as one track."""
    tracks: dict[str, list[dict[str, Any]]] = {}
    rules: list[Any] = []
    for name, parameter in file.environment_parameters.items():
        where = f"environment_parameters.{name}.curriculum"
        if not (lessons := parameter.curriculum):
            raise InputError(f"{where} is empty. Give it a lesson.")
        own = [_rule(it, file, f"{where}.{index}.completion_criteria") for index, it in enumerate(lessons[:-1])] + [{}]
        if own not in rules:
            rules.append(own)
            tracks[name] = [{"name": it.name, "parameters": {}} | rule for it, rule in zip(lessons, own, strict=True)]
        for index, (lesson, given) in enumerate(zip(list(tracks.values())[rules.index(own)], lessons, strict=True)):
            lesson["parameters"][name] = _sampler(given.value, f"{where}.{index}.value")
    if rules == [[{}]]:
        return {"curriculum": {"lessons": next(iter(tracks.values()))}}
    return {"curricula": {"tracks": tracks}} if tracks else {}


def _rule(lesson: keys.Lesson, file: keys.TrainerFile, where: str) -> dict[str, Any]:
    """`require_reset` asks for what a Unity game always gets here when a lesson begins."""
    if not (given := lesson.completion_criteria):
        raise InputError(f"{where} is missing, which only the last lesson can do without.")
    if not (given.behavior in file.behaviors or (given.behavior and file.default_settings)):
        raise InputError(
            f"{where}.behavior must be one of the behaviors.{runner.suggest(given.behavior, file.behaviors)}"
        )
    rule = {"behaviour": given.behavior, "min_episodes": given.min_lesson_length}
    if given.measure == "reward":
        return rule | {"until_return": given.threshold, "smoothing": 0.25 * given.signal_smoothing}
    if not 0 <= given.threshold <= 1:
        raise InputError(f"{where}.threshold must be from 0 to 1 for the measure progress, not {given.threshold}.")
    return rule | {"until_progress": given.threshold}


def _sampler(given: float | keys.Sampler, where: str) -> Any:
    """Its `seed` is left aside, as all draws follow from the run's."""
    if not isinstance(given, keys.Sampler):
        return given
    kind, where = given.sampler_type, f"{where}.sampler_parameters"
    own: Any = provisional.build_settings(keys.SAMPLERS[kind], given.sampler_parameters, where, f"a {kind} sampler")
    if kind == "constant":
        return own.value
    if kind == "gaussian":
        return {"gaussian": [own.mean, own.st_dev]}
    ranges = [[own.min_value, own.max_value]] if kind == "uniform" else own.intervals
    if not ranges or any(len(it) != 2 or it[0] > it[1] for it in ranges):
        raise InputError(f"{where} must give each range's lowest value and then its highest, not {ranges}.")
    return {"uniform": ranges[0]} if kind == "uniform" else {"ranges": ranges}
