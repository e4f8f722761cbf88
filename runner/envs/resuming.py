"""Bringing copies back to a saved moment, and judging whether that is known to have worked."""

from collections.abc import Mapping, Sequence
from typing import Any

from runner.envs.copy import Copy
from runner.envs.state.carrier import Carrier
from runner.envs.state.holdings import Found
from runner.envs.state.slots import fingerprint

STRAYED = "its episodes did not repeat when they were played again with the same seeds and actions"
UNSEEDED = "its step makes a generator without a seed"
_NOT_SAVED = "The checkpoint does not hold whatever outlives an episode in the env."


def advice(doubt: str) -> str:
    if doubt == _NOT_SAVED:
        return doubt
    return f"In the env, {doubt}.\nSeed all its chance, and give it state_dict and load_state_dict for the rest."


class Resumption:
    """One copy's way back. `arrived` says whether its episode can go on, and `doubt` why that may not be exact."""

    def __init__(self, copy: Copy, saved: Mapping[str, Any]) -> None:
        self.copy, self.saved, self.carried = copy, saved, saved["carried"]
        self.arrived, self.doubt = False, ""
        #: Whether the replay has left the env in another state than the saved one, which must be put there.
        self.wants_state = False

    def replay(self, shared: Carrier | None, shared_state: Mapping[str, Any] | None) -> None:
        """`shared_state` is given if the copies have changed what they share."""
        game, carrier = self.copy.game, self.copy.carrier
        if carrier is None or self.carried is None:
            same = self.copy.replay(self.saved, [])[0]
            self.arrived = self.saved["moves"] is not None and (
                same or (game.holds_own_state() and not game.needs_replay())
            )
            if self.copy.remembers and not game.holds_own_state():
                self.doubt = _NOT_SAVED
            return
        carrier.doubt, self.wants_state = "", True
        if not game.needs_replay():
            self.arrived = self.copy.replay(self.saved, [])[0] or game.holds_own_state()
            return
        same, outcome, older = self._from_start(carrier, shared, shared_state)
        difference = carrier.difference(self.carried) if same else STRAYED
        if game.holds_own_state():
            self.arrived = same or not carrier.opaque(self.copy.trusted)
            self.doubt = carrier.unchecked(self.carried, older)
        elif difference and shared_state and outcome and carrier.is_closed():
            # What the others did to the shared state meanwhile is not replayed. But all of it is in sight.
            unchecked = carrier.unchecked(self.carried, carrier.opaque())
            repeats = self._from_start(carrier, shared, shared_state)[1] == outcome
            self.arrived = same or (repeats and not unchecked)
            self.doubt = unchecked or ("" if repeats else STRAYED)
        else:
            self.arrived, self.wants_state = same, not same
            self.doubt = carrier.unchecked(self.carried, older) or difference
        self.arrived &= self.saved["moves"] is not None

    def put_state_back(self) -> None:
        if (carrier := self.copy.carrier) and self.carried:
            if self.wants_state:
                carrier.restore(self.carried["now"])
            if self.wants_state and not self.copy.game.holds_own_state():
                self.doubt = self.doubt or carrier.difference(self.carried)
            self.doubt = carrier.doubt or self.doubt
            carrier.go_on_from(self.carried)

    def _from_start(
        self, carrier: Carrier, shared: Carrier | None, shared_state: Mapping[str, Any] | None
    ) -> tuple[bool, Any, list[Found]]:
        """Also returns the opaque objects that must be seen to be as they were.

        Those are the ones that are older than the running episode, and any that can tell their state: the replay has
        made a newer one, but perhaps from an older, as `prices = prices * 2` does.
        """
        if shared and shared_state:
            shared.restore(shared_state["now"])
        carrier.restore(self.carried["start"])
        before: list[Found] = []
        try:
            same, outcome = self.copy.replay(
                self.saved, carrier.episodes(self.carried), lambda: before.extend(carrier.opaque(self.copy.trusted))
            )
            # Saving has asked for it too, and an env may make its generator only then.
            self.copy.game_snapshot()
        except Exception:
            # An env that has strayed may refuse an action. One that is broken will say so again.
            return False, None, []
        older = {id(it.thing) for it in before}
        older |= {id(it.thing) for it in carrier.opaque(self.copy.trusted) if fingerprint(it.thing)}
        return same, outcome, [it for it in carrier.opaque() if id(it.thing) in older]


def resume(copies: Sequence[Copy], shared: Carrier | None, saved: Mapping[int, Mapping[str, Any]]) -> list[Resumption]:
    """`saved` is by index. The first copy of each process has what that process shared."""
    ways = [Resumption(copy, saved[copy.index]) for copy in copies]
    stored, doubt = saved[copies[0].index]["shared"], ""
    if shared is None or stored is None or stored["copies"] != [copy.index for copy in copies]:
        if any(it["shared"] and _has_changed(it["shared"]) for it in saved.values()):
            doubt = "its copies share a class attribute or a global, and env.workers has changed"
        stored = None
    for way in ways:
        way.replay(shared, stored if stored and _has_changed(stored) else None)
    if shared and stored:
        doubt = _restore_shared(shared, stored, ways)
    for way in ways:
        way.put_state_back()
        way.doubt = way.doubt or doubt
    return ways


def _has_changed(stored: Mapping[str, Any]) -> bool:
    return stored["now"] is None or stored["now"]["changed"]


def _restore_shared(shared: Carrier, stored: Mapping[str, Any], ways: Sequence[Resumption]) -> str:
    shared.doubt, entangled = "", False
    if (differs := shared.difference(stored)) or any(way.wants_state for way in ways):
        later = shared.later_objects()
        entangled = any(later & way.copy.carrier.later_objects() for way in ways if later and way.copy.carrier)
    if differs:
        shared.restore(stored["now"])
    shared.holdings.keep_storing(stored["now"])
    if all(way.copy.game.holds_own_state() for way in ways):
        return shared.doubt
    doubt = shared.doubt or shared.unchecked(stored, shared.opaque()) or shared.difference(stored)
    return doubt or ("its copies share an object that was made after them" if entangled else "")
