"""A torch module that is cheap to call."""

from typing import Any

from torch import nn
from torch.nn.modules import module as _torch

#: What `register_module_forward_hook` and its like add to.
GLOBAL_HOOKS = (
    *(_torch._global_forward_hooks, _torch._global_forward_pre_hooks),
    *(_torch._global_backward_hooks, _torch._global_backward_pre_hooks),
)


def is_unhooked(module: nn.Module) -> bool:
    """Whether calling it would do no more than run its class's `forward`."""
    # Reading a module's attribute is slow, because its class has a `__getattr__`.
    own = module.__dict__
    if own["_forward_hooks"] or own["_forward_pre_hooks"] or own["_backward_hooks"] or own["_backward_pre_hooks"]:
        return False
    return not ("forward" in own or own.get("_compiled_call_impl") or any(GLOBAL_HOOKS))


class LightModule(nn.Module):
    """For a small network, torch's way to `forward` and to a submodule takes as long as the arithmetic does."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return (self.forward if is_unhooked(self) else super().__call__)(*arguments, **keywords)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("_modules", ()):
            self.__dict__.pop(name, None)
        super().__setattr__(name, value)
        if isinstance(value, nn.Module):
            self.__dict__[name] = value

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self.__dict__.pop(name, None)

    def add_module(self, name: str, module: nn.Module | None) -> None:
        if name in self._modules:
            self.__dict__.pop(name, None)
        super().add_module(name, module)
