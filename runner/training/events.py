"""The hooks: one that registers parts, and the events that callbacks hear."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import pluggy

from runner.core.errors import InputError, suggest

if TYPE_CHECKING:
    from runner.parts.config import Config
    from runner.parts.registry import Registry
    from runner.storage.folder import RunFolder
    from runner.training.view import RunView

hookimpl = pluggy.HookimplMarker("runner")
hookspec = pluggy.HookspecMarker("runner")


@dataclass(frozen=True)
class Episode:
    """One player's finished episode. `total_reward` is the env's own; `step` is the run's count when it ended.

    Those with the same `copy` and `number` were played together. `lesson` is the index of the one that it began in.
    """

    behaviour: str
    total_reward: float
    length: int
    terminated: bool
    step: int
    copy: int = 0
    player: str = ""
    number: int = 0
    team: str = ""
    lesson: int = 0


@dataclass(frozen=True)
class Update:
    """One call of an updater's `update`. `metrics` is empty before it."""

    behaviour: str
    number: int
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    """An evaluator's verdict. `returns` has one entry for each episode, of which `capped` were cut short."""

    returns: tuple[float, ...] = ()
    lengths: tuple[int, ...] = ()
    capped: int = 0
    metrics: Mapping[str, float] = field(default_factory=dict)
    #: Each named behaviour's own verdict, and the name of the lesson that was played.
    behaviours: Mapping[str, Evaluation] = field(default_factory=dict)
    lesson: str | None = None

    @property
    def mean(self) -> float | None:
        return float(sum(self.returns) / len(self.returns)) if self.returns else None

    def plain(self) -> dict[str, Any]:
        """As JSON holds it, though the evaluator gave NumPy's numbers."""
        more = {"lesson": self.lesson, "behaviours": {name: it.plain() for name, it in self.behaviours.items()}}
        return {
            "mean": self.mean,
            "returns": list(map(float, self.returns)),
            "lengths": list(map(int, self.lengths)),
            "capped": int(self.capped),
            "metrics": {key: float(value) for key, value in self.metrics.items()},
            **{key: it for key, it in more.items() if it},
        }


@dataclass(frozen=True)
class Outcome:
    """How a launch ended."""

    status: Literal["finished", "stopped", "failed"]
    error: str | None = None


class Registration:
    @hookspec
    def runner_register(self, registry: Registry) -> None:
        """Add parts to the registry, and do nothing else. Called once for each plugin."""


class Events:
    """A callback implements any of these, and takes only the arguments that it wants. All arrive on one thread."""

    @hookspec
    def on_train_begin(self, run: RunView) -> None:
        """Once a launch, after any checkpoint is loaded and before the first step."""

    @hookspec
    def on_episode_end(self, run: RunView, episode: Episode) -> None:
        """For each training episode, when the steps that ended it are handed over."""

    @hookspec
    def before_update(self, run: RunView, update: Update) -> None:
        """Before each update."""

    @hookspec
    def after_update(self, run: RunView, update: Update) -> None:
        """After each update, with its metrics."""

    @hookspec
    def on_boundary(self, run: RunView, evaluation: Evaluation | None) -> None:
        """Between advances, with nothing in flight. `evaluation` is set if one was made at this boundary."""

    @hookspec
    def on_pause(self, run: RunView) -> None:
        """At a boundary, when the run has saved and is about to wait. `on_resume` or `on_train_end` follows."""

    @hookspec
    def on_resume(self, run: RunView) -> None:
        """When a paused run goes on."""

    @hookspec
    def on_train_end(self, run: RunView, outcome: Outcome) -> None:
        """Once a launch, however it ends, after the run folder is written."""

    @hookspec
    def on_sweep_job(self, folder: RunFolder, config: Config) -> None:
        """On a sweep's launching side, for each job: before it starts, or though it has finished. It may repeat.

        The launching side has one instance of its own for the whole sweep, which hears only the two sweep events.
        """

    @hookspec
    def on_sweep_end(self) -> None:
        """On a sweep's launching side, once its jobs have ended or were stopped."""


def plug_in(manager: pluggy.PluginManager, plugin: object, name: str, owner: str) -> None:
    """Register `plugin`, refusing hooks that would never be called: misspelt, unmarked or with unknown arguments."""
    known = [hook for hook, caller in vars(manager.hook).items() if caller.has_spec()]
    for attribute in dir(plugin):
        marked = manager.parse_hookimpl_opts(plugin, attribute) is not None
        if marked and attribute not in known:
            hint = suggest(attribute, known) or f" The hooks are {', '.join(known)}."
            raise InputError(f"{owner} has a hook {attribute}, which does not exist.{hint}")
        if attribute in known and not marked:
            raise InputError(f"{attribute} in {owner} would never be called. Put @runner.hookimpl above it.")
        if attribute == "on_train_end" and marked and inspect.isgeneratorfunction(getattr(plugin, attribute)):
            raise InputError(f"{attribute} in {owner} cannot be a wrapper. Use @runner.hookimpl(trylast=True).")
    try:
        manager.register(plugin, name)
    except pluggy.PluginValidationError as error:
        raise InputError(f"{owner} has a hook with an argument that it is never given.\n{error}") from None


def announce_end(bus: Any, run: RunView, outcome: Outcome) -> None:
    """Every callback hears of the end, even after one of them has raised."""
    given = {"run": run, "outcome": outcome}
    with contextlib.ExitStack() as calls:
        for hook in bus.on_train_end.get_hookimpls():
            calls.callback(hook.function, *(given[name] for name in hook.argnames))


def event_bus(callbacks: Mapping[str, object]) -> Any:
    """A bus for one run. Callbacks hear each event in the order given."""
    manager = pluggy.PluginManager("runner")
    manager.add_hookspecs(Events)
    for name, callback in reversed(list(callbacks.items())):
        owner = f"the callback {getattr(callback, '__name__', name)}"
        if isinstance(callback, type):
            raise InputError(f"{owner} is a class. Give an instance of it: {callback.__name__}()")
        if manager.is_registered(callback):
            raise InputError(f"{owner} is given twice. Give it once.")
        if isinstance(callback, str):
            raise InputError(
                f"callbacks takes objects. Select one by name among the arguments: '+callbacks={callback}'"
            )
        plug_in(manager, callback, name, owner)
        if not manager.get_hookcallers(callback):
            raise InputError(
                f"{owner} has no hook, so it would never be called.\n"
                "A callback is an object with methods such as on_episode_end, each under @runner.hookimpl."
            )
    return manager.hook
