"""Runner's public API, which `__init__.pyi` lists.

Each name is imported when first used, so that reading a run loads neither torch nor Hydra.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
