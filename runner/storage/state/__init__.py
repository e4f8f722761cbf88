"""The state of live objects as a tree of arrays and JSON values, and back."""

from runner.storage.state.capturing import capture
from runner.storage.state.restoring import restore

__all__ = ["capture", "restore"]
