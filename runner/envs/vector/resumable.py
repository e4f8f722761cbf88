"""A Gymnasium vector env with its seeds, its own global generators, and exact resume.

It resumes by its `state_dict`; else by its carried state, if that is complete; else by replaying the whole run.
"""

import contextlib
import copy
import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper

from runner.core.arrays import to_host
from runner.core.errors import RunError
from runner.core.streams import Streams
from runner.envs.randomness import EnvGlobals
from runner.envs.resuming import DIVERGED, UNSEEDED, advice
from runner.envs.state.saver import StateSaver, state_savers
from runner.envs.vector.action_log import ActionLog

#: How large the log of actions may grow, and how large if the env's state looks as if it can be carried instead.
_MOST_BYTES, _MOST_SPARE_BYTES = 1 << 30, 1 << 22
_NOT_KEPT = "more steps have passed than can be replayed (env.replay_limit)"


class ResumableBatch:
    """`replay_limit` counts the steps of all copies. `note` is the run's, and is told of a load that may be inexact."""

    def __init__(
        self, env: Any, streams: Streams, note: Callable[..., None], own_code: bool, replay_limit: int | None = None
    ) -> None:
        self.env, self.streams, self.note, self.uses_globals = env, streams, note, own_code
        self._most_steps = float("inf") if replay_limit is None else replay_limit // env.num_envs
        self._globals = EnvGlobals(0, with_torch=True) if own_code else None
        self._generators = self._globals or contextlib.nullcontext()
        #: The outermost layer that saves itself, if any. The wrappers outside it are carried.
        self._self_saving = env
        while self._self_saving is not None and not hasattr(self._self_saving, "load_state_dict"):
            self._self_saving = self._self_saving.env if isinstance(self._self_saving, VectorWrapper) else None
        self._saves = hasattr(self._self_saving, "state_dict")
        self._early_seeds, self._most_bytes = False, _MOST_BYTES
        self._log = None if self._saves else ActionLog()
        #: Each reset so far: the number of steps before it, and its number or its mask.
        self._resets: list[tuple[int, int | str]] = []
        self._observation: Any = None
        self._earned: Any = 0.0
        self._savers: list[StateSaver] = []
        with contextlib.suppress(Exception):
            shared, own = state_savers([{"env": env}], any_size=True)
            self._savers = [shared, *own]

    def reset(self, number: int) -> Any:
        """Seed all the copies. The seed depends only on `number`."""
        first = self._observation is None
        if self._log is not None:
            self._resets.append((self._log.steps, number))
        seed = self.streams.seed("batch", number)
        with self._globals.resetting(seed, self._early_seeds) if self._globals else self._generators:
            # Copies count up from this seed, and some libraries take only 31 bits.
            result = self.env.reset(seed=seed >> 33)
        self._observation = result[0]
        if first and self._savers and not any(it.holds_a_simulator() for it in self._savers):
            self._most_bytes = _MOST_SPARE_BYTES if self._savers[-1].is_closed() else _MOST_BYTES
        return result

    def reset_some(self, mask: Any) -> Any:
        if self._log is not None:
            self._resets.append((self._log.steps, np.packbits(to_host(mask)).tobytes().hex()))
            self._log.nbytes += 200
        with self._generators:
            result = self.env.reset(options={"reset_mask": mask})
        self._observation = result[0]
        return result

    def step(self, actions: Any) -> Any:
        if (log := self._log) is not None:
            log.add(actions)
            if log.nbytes > self._most_bytes or log.steps > self._most_steps:
                self._log, self._resets = None, []
        with self._generators:
            result = self.env.step(actions)
        self._observation = result[0]
        if self._log is not None:
            self._earned = self._earned + result[1] if not isinstance(result[1], list) else self._earned
        return result

    def save(self) -> dict[str, Any]:
        carried = [it.save() for it in self._savers]
        whole = bool(carried) and all(it.carries_all(state) for it, state in zip(self._savers, carried, strict=True))
        replay = None
        if self._log is not None and not whole:
            resets = [list(it) for it in self._resets]
            replay = {"actions": self._log.save(), "resets": resets, "outcome": self._outcome(), "encoded": None}
        return {
            "own": self._self_saving.state_dict() if self._saves else None,
            "globals": self._globals and self._globals.state_dict(),
            "early_seeds": self._early_seeds,
            "carried": carried,
            "whole": whole,
            "replay": replay,
        }

    def load(
        self, saved: Mapping[str, Any], decode: Any = None, write: Callable[[np.ndarray], Any] = np.asarray
    ) -> bool:
        """Call it after the first `reset`. Returns whether the episodes go on; if not, the caller resets.

        `decode` turns the bytes of encoded actions, where a run has kept those, into each step's actions. `write`
        makes the env's own kind of array.
        """
        self._early_seeds = saved["early_seeds"]
        saves = self._saves and saved["own"] is not None
        if saved["replay"] is not None and not saves:
            arrived, problem = self._replay(saved, decode, write)
        else:
            self._log, self._resets = None, []
            arrived = saves or (bool(saved["carried"]) and not any(it.holds_a_simulator() for it in self._savers))
            problem = self._restore(saved, self._savers) if arrived else ""
            problem = "" if saves else problem or ("" if saved["whole"] else _NOT_KEPT)
            if saves:
                with self._generators:
                    self._self_saving.load_state_dict(saved["own"])
            if self._globals:
                self._globals.load_state_dict(saved["globals"])
        if problem := UNSEEDED if self._globals and self._globals.unseeded else problem:
            self.note("inexact_copies", copies=list(range(self.env.num_envs)), cause=advice(problem))
        return arrived

    @contextlib.contextmanager
    def lent(self, streams: Streams) -> Iterator[None]:
        """Let others play in it, with seeds from their `streams`, and then put it back as it was."""
        saved, own = copy.deepcopy(self.save()), (self.streams, self.note)
        if not (self._saves or saved["whole"]):
            raise RunError("the simulator cannot report its state, and so cannot be lent to an evaluation")

        def refuse(topic: str, cause: str, **_: Any) -> None:
            raise RunError(f"An evaluation in the only simulator has changed it. {cause}")

        self.streams, self.note = streams, refuse
        try:
            yield
            self.load(saved)
        finally:
            self.streams, self.note = own

    def keeps_to_itself(self) -> bool:
        return bool(self._savers) and self._savers[1].keeps_to_itself(self._savers[0])

    def close(self) -> None:
        self.env.close()

    def _restore(self, saved: Mapping[str, Any], wanted: list[StateSaver]) -> str:
        pairs = [(it, state) for it, state in zip(self._savers, saved["carried"], strict=False) if it in wanted]
        for saver, state in pairs:
            saver.restore(state["now"])
            if saver.graph.is_shared:
                saver.graph.keep_storing(state["now"])
        return next(filter(None, (saver.problem or saver.difference(state) for saver, state in pairs)), "")

    def _replay(self, saved: Mapping[str, Any], decode: Any, write: Callable[[np.ndarray], Any]) -> tuple[bool, str]:
        replay = saved["replay"]
        resets = [tuple(it) for it in replay["resets"]]
        only_reset = self._log is not None and not self._log.steps and resets[:1] == self._resets
        if only_reset and not (self._early_seeds and self.uses_globals):
            resets.pop(0)
        else:
            self._log, self._resets, self._earned = ActionLog(), [], 0.0
        encoded, pending = replay["encoded"], iter(resets)
        # Format 1 did not keep the resets of single copies. They follow from the ends of the episodes.
        derives = encoded is not None and AutoresetMode(self.env.metadata["autoreset_mode"]) is AutoresetMode.DISABLED
        reset, steps = next(pending, None), ActionLog(replay["actions"]) if encoded is None else decode(encoded)
        try:
            for step, actions in enumerate(itertools.chain(steps, [None])):
                while reset and reset[0] == step:
                    self.reset(reset[1]) if isinstance(reset[1], int) else self.reset_some(write(self._mask(reset[1])))
                    reset = next(pending, None)
                if actions is not None:
                    _, _, terminated, truncated, _ = self.step(actions)
                    if derives and (ended := np.logical_or(terminated, truncated)).any():
                        self.reset_some(ended)
        except Exception:
            # An env that has diverged may refuse an action. One that is broken will say so again.
            return False, DIVERGED
        if encoded is not None:
            return True, "an earlier Runner saved too little to check its replay by" if self.uses_globals else ""
        if self._outcome() != replay["outcome"]:
            return False, DIVERGED
        if not (self.uses_globals and self._savers and saved["carried"]):
            return True, ""
        # Evaluation may have changed what all instances share.
        shared, own = self._savers
        problem = self._restore(saved, [shared]) if shared.difference(saved["carried"][0]) else ""
        return True, problem or own.difference(saved["carried"][1])

    def _mask(self, packed: str) -> np.ndarray:
        return np.unpackbits(np.frombuffer(bytes.fromhex(packed), np.uint8), count=self.env.num_envs).astype(bool)

    def _outcome(self) -> int:
        return _digest((self._observation, self._earned))


def _digest(tree: Any) -> int:
    if isinstance(tree, dict | tuple | list):
        return zlib.crc32(repr([_digest(it) for it in (tree.values() if isinstance(tree, dict) else tree)]).encode())
    values = to_host(tree)
    return 0 if values.dtype.hasobject else zlib.crc32(values.tobytes())
