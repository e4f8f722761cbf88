"""How a run with named behaviours spends its budget: each learner has its own, counted in its own steps."""

from collections.abc import Collection, Mapping

from runner.core.errors import InputError, suggest, tell
from runner.core.game import DEFAULT
from runner.core.intervals import Budget, Counters
from runner.parts.config import Config
from runner.parts.run_settings import DEFAULT_STEPS
from runner.training.behaviour import Behaviour


def joint_progress(behaviours: Collection[Behaviour], budget: Budget, counters: Counters, last_acted: int) -> float:
    """That of the learner which is furthest behind. Without a learner, the run's own.

    A behaviour may leave for good with budget to spare. So the run also ends when no learner with budget has acted,
    since the step `last_acted`, for as long as it had run before and for a whole budget of steps.
    """
    if counters.steps - last_acted >= max(last_acted, budget.steps or DEFAULT_STEPS):
        return 1.0
    return min((it.spent for it in behaviours if it.updater is not None), default=budget.spent(counters))


def refuse_absent(config: Config, possible: set[str], seen: Collection[str]) -> None:
    """Settings that can reach nobody, where the env knows all its behaviours."""
    for name in sorted(config.behaviours.keys() - {*possible, *seen}) if possible else ():
        if possible == {DEFAULT}:
            raise InputError(f"This env has one player. Give the settings of behaviours.{name} without that prefix.")
        raise InputError(
            f"behaviours.{name} has settings, but this env's behaviours are {', '.join(sorted(possible))}."
            f"{suggest(name, possible, 'behaviours.')}\n"
            "For a player that possible_agents does not list yet, name its behaviour in env.behaviours."
        )


def warn_of_absent(config: Config, behaviours: Mapping[str, Behaviour], out_of_budget: bool) -> None:
    """At the end of a launch: settings that reached nobody, and learners that left before their budget was spent."""
    for name in sorted(config.behaviours.keys() - behaviours.keys()):
        tell(
            f"behaviours.{name} has settings, but no such behaviour has appeared.{suggest(name, behaviours)}\n"
            f"Those seen are: {', '.join(behaviours)}",
            "warning",
        )
    for name, behaviour in behaviours.items() if out_of_budget else ():
        if behaviour.updater is not None and behaviour.spent < 1:
            tell(f"The behaviour {name} stopped appearing with {behaviour.spent:.0%} of its budget spent.", "warning")
