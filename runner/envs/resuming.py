"""Bringing copies back to a saved moment, and checking whether that is known to have worked."""

from collections.abc import Mapping, Sequence
from typing import Any

from runner.envs.copy import Copy
from runner.envs.state.object_graph import GraphNode
from runner.envs.state.saver import StateSaver
from runner.envs.state.slots import fingerprint

DIVERGED = "its episodes did not repeat when they were played again with the same seeds and actions"
UNSEEDED = "its step makes a generator without a seed"
_NOT_SAVED = "The checkpoint does not hold whatever outlives an episode in the env."


def advice(problem: str) -> str:
    if problem == _NOT_SAVED:
        return problem
    return f"In the env, {problem}.\nSeed all its randomness, and give it state_dict and load_state_dict for the rest."


class Resumption:
    """Restores one copy. `arrived` says whether its episode can go on, and `problem` why that may not be exact."""

    def __init__(self, copy: Copy, saved: Mapping[str, Any]) -> None:
        self.copy, self.saved, self.carried = copy, saved, saved["carried"]
        self.arrived, self.problem = False, ""
        #: Whether the replay has left the env in another state than the saved one, which must be put there.
        self.wants_state = False

    def replay(self, shared: StateSaver | None, shared_state: Mapping[str, Any] | None) -> None:
        """`shared_state` is given if the copies have changed what they share."""
        game, saver = self.copy.game, self.copy.saver
        if saver is None or self.carried is None:
            same = self.copy.replay(self.saved, [])[0]
            self.arrived = self.saved["moves"] is not None and (
                same or (game.holds_own_state() and not game.needs_replay())
            )
            if self.copy.remembers and not game.holds_own_state():
                self.problem = _NOT_SAVED
            return
        saver.problem, self.wants_state = "", True
        if not game.needs_replay():
            self.arrived = self.copy.replay(self.saved, [])[0] or game.holds_own_state()
            return
        same, outcome, older = self._from_start(saver, shared, shared_state)
        difference = saver.difference(self.carried) if same else DIVERGED
        if game.holds_own_state():
            self.arrived = same or not saver.opaque(self.copy.trusted)
            self.problem = saver.unchecked(self.carried, older)
        elif difference and shared_state and outcome and saver.is_closed():
            # What the others did to the shared state meanwhile is not replayed. But all of that state can be read.
            unchecked = saver.unchecked(self.carried, saver.opaque())
            repeats = self._from_start(saver, shared, shared_state)[1] == outcome
            self.arrived = same or (repeats and not unchecked)
            self.problem = unchecked or ("" if repeats else DIVERGED)
        else:
            self.arrived, self.wants_state = same, not same
            self.problem = saver.unchecked(self.carried, older) or difference
        self.arrived &= self.saved["moves"] is not None

    def put_state_back(self) -> None:
        if (saver := self.copy.saver) and self.carried:
            if self.wants_state:
                saver.restore(self.carried["now"])
            if self.wants_state and not self.copy.game.holds_own_state():
                self.problem = self.problem or saver.difference(self.carried)
            self.problem = saver.problem or self.problem
            saver.go_on_from(self.carried)

    def _from_start(
        self, saver: StateSaver, shared: StateSaver | None, shared_state: Mapping[str, Any] | None
    ) -> tuple[bool, Any, list[GraphNode]]:
        """Also returns the opaque objects that must be seen to be as they were.

        Those are the ones that are older than the running episode, and any that can tell their state: the replay has
        made a newer one, but perhaps from an older, as `prices = prices * 2` does.
        """
        if shared and shared_state:
            shared.restore(shared_state["now"])
        saver.restore(self.carried["start"])
        before: list[GraphNode] = []
        try:
            same, outcome = self.copy.replay(
                self.saved, saver.episodes(self.carried), lambda: before.extend(saver.opaque(self.copy.trusted))
            )
            # Saving has asked for it too, and an env may make its generator only then.
            self.copy.game_snapshot()
        except Exception:
            # An env that has diverged may refuse an action. One that is broken will say so again.
            return False, None, []
        older = {id(it.thing) for it in before}
        older |= {id(it.thing) for it in saver.opaque(self.copy.trusted) if fingerprint(it.thing)}
        return same, outcome, [it for it in saver.opaque() if id(it.thing) in older]


def resume(
    copies: Sequence[Copy], shared: StateSaver | None, saved: Mapping[int, Mapping[str, Any]]
) -> list[Resumption]:
    """`saved` is by index. The first copy of each process has what that process shared."""
    resumptions = [Resumption(copy, saved[copy.index]) for copy in copies]
    stored, problem = saved[copies[0].index]["shared"], ""
    if shared is None or stored is None or stored["copies"] != [copy.index for copy in copies]:
        if any(it["shared"] and _has_changed(it["shared"]) for it in saved.values()):
            problem = "its copies share a class attribute or a global, and env.workers has changed"
        stored = None
    for resumption in resumptions:
        resumption.replay(shared, stored if stored and _has_changed(stored) else None)
    if shared and stored:
        problem = _restore_shared(shared, stored, resumptions)
    for resumption in resumptions:
        resumption.put_state_back()
        resumption.problem = resumption.problem or problem
    return resumptions


def _has_changed(stored: Mapping[str, Any]) -> bool:
    return stored["now"] is None or stored["now"]["changed"]


def _restore_shared(shared: StateSaver, stored: Mapping[str, Any], resumptions: Sequence[Resumption]) -> str:
    shared.problem, entangled = "", False
    if (differs := shared.difference(stored)) or any(resumption.wants_state for resumption in resumptions):
        later = shared.later_objects()
        entangled = any(later & it.copy.saver.later_objects() for it in resumptions if later and it.copy.saver)
    if differs:
        shared.restore(stored["now"])
    shared.graph.keep_storing(stored["now"])
    if all(resumption.copy.game.holds_own_state() for resumption in resumptions):
        return shared.problem
    problem = shared.problem or shared.unchecked(stored, shared.opaque()) or shared.difference(stored)
    return problem or ("its copies share an object that was made after them" if entangled else "")
