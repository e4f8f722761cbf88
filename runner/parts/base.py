"""What all parts share: how they are declared, and what they are given."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from runner.core.stateful import Stateful
from runner.core.streams import Streams, seed_globals
from runner.system.memory import refusing_if_too_large

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from runner.core.spaces import Spaces
    from runner.parts.config import Config, Selection


def _ignore(topic: str, /, **facts: Any) -> None:
    pass


@dataclass(frozen=True)
class Context:
    """A part's view of its run. `streams` are its own; `spaces` and `behaviour` are those that it serves."""

    config: Config
    streams: Streams
    device: str = "cpu"
    behaviour: str = ""
    spaces: Spaces = None  # type: ignore[assignment]
    #: The run folder. It exists once training has begun.
    folder: Path | None = None
    #: `note(topic, **facts)` adds an entry to the list `notes.TOPIC` in `run.json`.
    note: Callable[..., None] = _ignore
    #: What selected the part.
    selection: Selection = None  # type: ignore[assignment]
    #: Whether envs leave their wrappers' normalising to the agent. Not for a policy that was trained without that.
    agent_normalises: bool = True
    #: False for envs that no checkpoint holds, which saves looking for their state.
    resumable: bool = True
    #: A run that began with Runner 0.1 keeps its envs' seeds: 32 bits for `reset`, and PCG64 behind `np.random`.
    early_seeds: bool = False
    #: `emit(hook, **arguments)` calls the run's callbacks, for a hook that a plugin has declared with `add_hooks`.
    emit: Callable[..., None] = _ignore
    #: In a distributed run, this process's number and how many there are. `streams` are the same on all.
    rank: int = 0
    ranks: int = 1

    @property
    def own_streams(self) -> Streams:
        """Streams that no other rank has."""
        return self.streams.child("rank", self.rank) if self.rank else self.streams

    def child(self, *names: str, **changes: Any) -> Context:
        return dataclasses.replace(self, streams=self.streams.child(*names), **changes)

    def build(self, selection: Selection, *arguments: Any, **keywords: Any) -> Any:
        """Make a part as `cls(settings, *arguments, context)`, with its own streams and its modules on the device."""
        context = self.child(selection.kind, selection.part, selection=selection)
        cls, settings = selection.cls, selection.new_settings()
        for name in getattr(cls, "split_over_ranks", ()) if self.ranks > 1 else ():
            if isinstance(size := getattr(settings, name, None), int):
                setattr(settings, name, -(-size // self.ranks))
        seed_globals(context.streams.seed("build"))
        with context._default_device(selection.kind), refusing_if_too_large(f"{selection.key}={selection.name}"):
            part = cls(settings, *arguments, context, **keywords)
        # What the owner draws next, such as its own weights, must not depend on which parts it has built.
        seed_globals(self.streams.seed("built"))
        return part

    def adopt(self, cls: type, settings: Any) -> None:
        """Called as a part is made. Outside a run, this checks and converts settings that were written by hand."""

    def tensor(self, array: np.ndarray) -> Tensor:
        """`array` on the run's device. It may share the array's memory."""
        from runner.toolkit import tensor

        return tensor(array, self.device)

    def _default_device(self, kind: str) -> Any:
        """An env's tensors stay where its author put them. A trainer resets its envs as it is made."""
        if self.device == "cpu" or kind == "trainer":
            return contextlib.nullcontext()
        import torch

        return torch.device("cpu" if kind == "env" else self.device)


class Declared:
    """What a part's class can say about itself before it is made. All of it is optional."""

    #: Whether it also works on tensors where its methods take and give arrays. If every part of a behaviour does, the
    #: observations of a simulator on a GPU stay there.
    takes_tensors: ClassVar[bool] = False
    #: The keys, of those that plugins have added, whose parts it builds. A key that no part uses is refused.
    uses: ClassVar[tuple[str, ...]] = ()
    #: Its settings that are totals in a distributed run. It finds its rank's share there, rounded up.
    split_over_ranks: ClassVar[tuple[str, ...]] = ()
    #: By setting, what `runner tune` searches when it is given no space, as in `interval(0,1)`. None leaves one out.
    search_space: ClassVar[Mapping[str, str | None]] = {}

    @classmethod
    def check(cls, settings: Any, config: Config) -> None:
        """Raise an InputError if the part cannot work in this config."""

    @classmethod
    def inner_parts(cls, selection: Selection) -> Sequence[Selection]:
        """Parts that its settings name, from `selection.select`. They are checked, and identify the run, as any do."""
        return ()

    @classmethod
    def env_extras(cls, settings: Any) -> Sequence[str]:
        """Keys of the env's `info` that the part wants in its Steps."""
        return ()

    @classmethod
    def user_code(cls, settings: Any) -> Sequence[str]:
        """Code that its settings name, as `file.py:name` or `module:name`. It becomes part of the run's identity."""
        return ()

    @classmethod
    def worker_count(cls, settings: Any, config: Config) -> int:
        """How many workers it keeps busy on the run's host. A sweep reserves a CPU for each."""
        return 0

    @classmethod
    def input_files(cls, settings: Any) -> Sequence[Path | bytes]:
        """Files whose contents decide the weights. They become part of the run's identity.

        Where only some of a file counts, as when it may have comments, give the bytes that do count in its place.
        """
        return ()

    @classmethod
    def files_of_runs(cls, settings: Any, root: str) -> Sequence[Path | bytes]:
        """The same for settings that name other runs, which `RunFolder.find(name, root)` looks up."""
        return ()

    @classmethod
    def files_for(cls, settings: Any, config: Config) -> Sequence[Path | bytes]:
        """The same where other parts of the config decide what counts."""
        return ()

    @classmethod
    def depends_on(cls, settings: Any) -> Sequence[object]:
        """What else decides its results: libraries by name, and any other objects, which are fingerprinted."""
        return ()


class Part(Declared, Stateful):
    """A part with state. Every attribute set on it is saved in checkpoints, and `rng` is its own random stream."""

    transient: ClassVar[tuple[str, ...]] = ("settings", "context")

    def __init__(self, settings: Any, context: Context) -> None:
        context.adopt(type(self), settings)
        self.settings = settings
        self.context = context
        self.rng = context.streams.generator("rng")

    def parameters(self) -> Iterator[Tensor]:
        """The trainable parameters of the modules among its attributes."""
        for value in Stateful.state_dict(self).values():
            # An optimiser's `parameters` is a list of other modules' weights.
            if callable(getattr(value, "parameters", None)):
                yield from value.parameters()

    def close(self) -> None:
        """Release processes and files. Called once, however the run ends."""
