"""A second env beside training's, as evaluation needs. Some simulators allow a process only one instance."""

from dataclasses import dataclass, replace

from runner.parts.base import Context
from runner.parts.env import Env
from runner.streams import Streams
from runner.user_code import source_file


@dataclass(frozen=True)
class _InTurn(Streams):
    """Gives one copy the episodes that `width` copies would play, so that a score does not depend on which it is."""

    width: int = 1

    def child(self, *names: str | int) -> Streams:
        return _InTurn(self.root, self.path + names, self.width)

    def seed(self, *names: str | int) -> int:
        match names:
            case (0, int(episode), *rest):
                return super().seed(episode % self.width, episode // self.width, *rest)
        return super().seed(*names)


def spare_env(context: Context, copies: int, apart: bool = False) -> Env:
    """An env with the episodes of this many copies. It may have only one, which plays them in turn.

    With `apart` it is in a worker if it can be.
    """
    selection, context = context.config.part("env"), replace(context, resumable=False)
    if not (selection.declared("user_code") or source_file(selection.cls.__module__)):
        env: Env = context.build(selection, copies=copies, workers=0)
        return env
    alone = replace(context, streams=_InTurn(context.streams.root, context.streams.path, copies))
    here, elsewhere = (alone, 1, 0), (alone, 1, 1)
    # A worker cannot make a class from a notebook, and some simulators cannot be started twice in a process.
    ways = [elsewhere, here] if apart or Env.open_here else [here, elsewhere]
    # Two copies share a process only if they do in training: a second may break the first without any error.
    if not apart and selection.settings.copies > max(selection.settings.workers, 1):
        ways.insert(0, (context, copies, 0))
    errors = []
    for own, count, workers in ways:
        try:
            env = own.build(selection, copies=count, workers=workers)
            return env
        except Exception as error:
            errors.append(error)
    raise errors[0]
