"""The state of live objects as a tree of arrays and JSON values, and back."""

from runner.storage.state.capturing import Stateful, capture
from runner.storage.state.restoring import restore

__all__ = ["Stateful", "capture", "restore"]
