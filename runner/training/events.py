"""The events that callbacks hear."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from runner.core.errors import InputError, suggest
from runner.core.records import Episode, Evaluation, Outcome, Update
from runner.core.streams import OwnGlobals
from runner.parts.hooks import HookManager, hookspec

if TYPE_CHECKING:
    from runner.parts.config import Config
    from runner.parts.registry import Registry
    from runner.storage.folder import RunFolder
    from runner.training.view import RunView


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
    def on_already_finished(self, folder: RunFolder, config: Config) -> None:
        """In place of all of the above, when the command finds that its run has finished. Not in a sweep."""

    @hookspec
    def on_sweep_job(self, folder: RunFolder, config: Config) -> None:
        """On a sweep's launching side, for each job: before it starts, or though it has finished. It may repeat.

        The launching side has one instance of its own for the whole sweep, which hears only the two sweep events.
        """

    @hookspec
    def on_sweep_end(self) -> None:
        """On a sweep's launching side, once its jobs have ended or were stopped."""


def announce_end(bus: Any, run: RunView, outcome: Outcome) -> None:
    """Every callback hears of the end, even after one of them has raised."""
    given = {"run": run, "outcome": outcome}
    with contextlib.ExitStack() as calls:
        for hook in bus.on_train_end.get_hookimpls():
            calls.callback(hook.function, *(given[name] for name in hook.argnames))


def callback_manager(callbacks: Mapping[str, object], registry: Registry) -> HookManager:
    """The plugin manager of one run. Callbacks hear each event in the order given."""
    manager = HookManager()
    manager.declare(Events)
    for specs, package in registry.hooks.items():
        manager.declare(specs, package)
    for name, callback in reversed(list(callbacks.items())):
        owner = f"the callback {getattr(callback, '__name__', name)}"
        if isinstance(callback, type):
            raise InputError(f"{owner} is a class. Give an instance of it: {callback.__name__}()")
        if manager.is_registered(callback):
            raise InputError(f"{owner} is given twice. Give it once.")
        manager.plug_in(callback, name, owner)
        if not manager.get_hookcallers(callback):
            raise InputError(
                f"{owner} has no hook, so it would never be called.\n"
                "A callback is an object with methods such as on_episode_end, each under @runner.hookimpl."
            )
    return manager


def emitter(manager: HookManager, run: RunView | None) -> Callable[..., None]:
    """A context's `emit`. Callbacks are no part of a run's identity, so nothing of theirs may reach the part."""
    own = {name: arguments - {"run"} for name, arguments in manager.declared.items() if name not in vars(Events)}
    callbacks_globals = OwnGlobals(0, with_torch=True) if own else contextlib.nullcontext()

    def emit(name: str, /, **arguments: Any) -> None:
        if name not in own:
            hint = suggest(name, own) or " Declare it with registry.add_hooks."
            raise InputError(f"A part emits {name}, which is no hook of a plugin.{hint}")
        if arguments.keys() != own[name]:
            raise InputError(f"{name} is declared with the arguments {sorted(own[name])}, not {sorted(arguments)}.")
        if (hook := getattr(manager.hook, name)).get_hookimpls():
            with callbacks_globals:
                hook(run=run, **arguments)

    return emit
