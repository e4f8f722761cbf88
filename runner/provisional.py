"""What the built-in plugins need beyond the public API. Anyone may use these names, but any version may change them.

`provisional.pyi` lists them. Each is imported when first used.
"""

import lazy_loader

import runner

_load, __dir__, __all__ = lazy_loader.attach_stub("runner", __file__)


def __getattr__(name: str) -> object:
    found = globals()[name] = _load(name)
    # The loader leaves it on `runner` too, where it would pass for a public name.
    vars(runner).pop(name, None)
    return found
