"""Marking hooks, and registering an object that has some."""

from __future__ import annotations

import inspect

import pluggy

from runner.core.errors import InputError, suggest

hookimpl = pluggy.HookimplMarker("runner")

hookspec = pluggy.HookspecMarker("runner")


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
