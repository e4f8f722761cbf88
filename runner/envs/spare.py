"""A second env beside training's, as evaluation needs. Some simulators allow a process only one instance."""

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from runner.core.errors import RunError
from runner.core.streams import Streams
from runner.envs.env import Env
from runner.envs.factory import EnvFactory
from runner.envs.randomness import LARGEST_SEED, EnvGlobals
from runner.parts.base import Context
from runner.system.user_code import source_file

#: Training's envs beside which no other could be made, not even in another process.
_ONLY_ONES: weakref.WeakSet[Env] = weakref.WeakSet()


@dataclass(frozen=True)
class _SequentialStreams(Streams):
    """Gives one copy the episodes that `width` copies would play, so that a score does not depend on which it is."""

    width: int = 1

    def child(self, *names: str | int) -> Streams:
        return _SequentialStreams(self.root, self.path + names, self.width)

    def seed(self, *names: str | int) -> int:
        match names:
            case (0, int(episode), *rest):
                return super().seed(episode % self.width, episode // self.width, *rest)
        return super().seed(*names)


def spare_env(context: Context, copies: int, apart: bool = False) -> Env:
    """An env with the episodes of this many copies. It may have only one, which plays them in turn.

    With `apart` it is in a worker if it can be. As a last resort it is training's own batched simulator, on loan.
    """
    selection, context = context.config.part("env"), replace(context, resumable=False)
    lender = _training_env(context)
    if lender and lender.only_one and not selection.place:
        return lender.lend(context.streams)  # type: ignore[return-value]
    if not (selection.declared("user_code") or source_file(selection.cls.__module__)):
        return context.build(selection, copies=copies, workers=0)
    alone = replace(context, streams=_SequentialStreams(context.streams.root, context.streams.path, copies))
    here, elsewhere = (alone, 1, 0), (alone, 1, 1)
    # A worker cannot make a class from a notebook, and some simulators cannot be started twice in a process.
    ways = [elsewhere, here] if apart or Env.open_here else [here, elsewhere]
    batched, trained = not selection.cls.steps_subsets, selection.settings.copies
    # A batched simulator may run only at the size that it was written for.
    together = [(context, count, 0) for count in dict.fromkeys([copies, trained][: 1 + batched])]
    # A second may break the first without any error. That is ruled out if copies share a process in training.
    if batched:
        ways = together + ways if not lender or lender.tolerates_another() else [elsewhere, *together]
    elif not apart and (trained > max(selection.settings.workers, 1) or (lender and lender.tolerates_another())):
        ways = together + ways
    # Training's simulator is not the one that an evaluator's own `env` asks for.
    lender = None if selection.place else lender
    if lender in _ONLY_ONES:
        return lender.lend(context.streams)  # type: ignore[return-value, union-attr]
    errors = []
    for own, count, workers in ways:
        try:
            return own.build(selection, copies=count, workers=workers)
        except Exception as error:
            errors.append(error)
    with contextlib.suppress(RunError):
        if lender and (borrower := lender.lend(context.streams)):
            _ONLY_ONES.add(lender)
            return borrower
    raise errors[0]


def running_tasks(context: Context, exits: contextlib.ExitStack) -> Iterator[Any]:
    """Instances of the task in this process, for a part that calls a function of it and never steps it.

    Training's own comes first, if it is here. Only a caller that asks for another has a new game made.
    """
    if context.folder and (training := _training_env(context)):
        yield training.task()
    env, seed = context.config.part("env"), context.streams.seed("task") % LARGEST_SEED
    with EnvGlobals(0, with_torch=True).making(seed):
        game = EnvFactory(lambda: env.cls.make_game(env.new_settings()), context.agent_normalises).game()
        exits.callback(game.close)
        game.reset(seed)
    yield game


def _training_env(context: Context) -> Env | None:
    return next((it for it in Env.open_here if it.context.folder == context.folder and it.context.resumable), None)
