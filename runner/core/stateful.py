"""The base of every object whose attributes are checkpointed."""

from typing import Any, ClassVar

from runner.core.errors import RunError


class Stateful:
    """Saves and restores every attribute: modules, optimisers, arrays, generators, numbers and containers of them.

    List in `transient` the attributes that are not state, such as open files or objects that another part owns.
    """

    transient: ClassVar[tuple[str, ...]] = ()
    #: Raise it when the attributes change their names or meanings, and convert the earlier ones in `migrate_state`.
    state_version: ClassVar[int] = 1

    def state_dict(self) -> dict[str, Any]:
        transient = {name for base in type(self).__mro__ for name in vars(base).get("transient", ())}
        return {name: value for name, value in vars(self).items() if name not in transient}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def migrate_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Turn the `state` that was saved at `version` into that of `version + 1`.

        Numbers, arrays, tensors and containers are as they were saved. An object or a dataclass is a dict of its
        state, which may be changed in place or moved to another key.
        """
        raise RunError(f"{type(self).__name__} has state_version {self.state_version}, and no migrate_state.")
