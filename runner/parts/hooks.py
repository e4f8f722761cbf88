"""Declaring hooks, and registering an object that implements some."""

import inspect
from typing import Any

import pluggy

from runner.core.errors import InputError, suggest

hookimpl = pluggy.HookimplMarker("runner")

hookspec = pluggy.HookspecMarker("runner")


class HookManager(pluggy.PluginManager):
    """A plugin manager that refuses hooks which would never be called."""

    def __init__(self) -> None:
        super().__init__("runner")
        #: Each declared hook, with the names of its arguments.
        self.declared: dict[str, set[str]] = {}

    def declare(self, specs: Any, owner: str = "Runner") -> None:
        """Add the hooks that a class or module declares."""
        names = {name: it for name in dir(specs) if (it := self.parse_hookspec_opts(specs, name)) is not None}
        if not names:
            raise InputError(f"{owner} adds the hooks of {specs!r}, which has none. Put @runner.hookspec above each.")
        for name in self.declared.keys() & names:
            raise InputError(f"{owner} declares the hook {name}, which exists already. Rename it.")
        for name in (name for name, options in names.items() if options["firstresult"]):
            raise InputError(f"{owner} declares {name} with firstresult, but parts get no results. Leave it out.")
        self.add_hookspecs(specs)
        for name in names:
            self.declared[name] = {*inspect.signature(getattr(specs, name)).parameters} - {"self"}

    def plug_in(self, plugin: object, name: str, owner: str) -> None:
        """Register `plugin`, unless one of its hooks is misspelt, is unmarked or takes an unknown argument."""
        for attribute in (it for it in dir(plugin) if not it.startswith("__")):
            options = self.parse_hookimpl_opts(plugin, attribute)
            if options is None:
                if attribute in self.declared:
                    raise InputError(f"{attribute} in {owner} would never be called. Put @runner.hookimpl above it.")
                continue
            hook = options.get("specname") or attribute
            if hook not in self.declared and not options.get("optionalhook"):
                raise InputError(f"{owner} has a hook {hook}, which does not exist.{self.hint(hook)}")
            if hook == "on_train_end" and inspect.isgeneratorfunction(getattr(plugin, attribute)):
                raise InputError(f"{attribute} in {owner} cannot be a wrapper. Use @runner.hookimpl(trylast=True).")
        try:
            self.register(plugin, name)
        except pluggy.PluginValidationError as error:
            raise InputError(f"{owner} has a hook with an argument that it is never given.\n{error}") from None

    def hint(self, unknown: str) -> str:
        return suggest(unknown, self.declared) or f" The hooks are {', '.join(self.declared)}."
