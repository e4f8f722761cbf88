"""Runner's public API, which `__init__.pyi` lists.

Each name is imported when first used, so that reading a run loads neither torch nor Hydra.
"""

import sys

import lazy_loader

if sys.platform == "win32":
    # An exit, since any other exception would reach the user of the command as a traceback.
    sys.exit("error: Runner does not run on Windows itself. Run it in WSL, which `wsl --install` sets up.")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
