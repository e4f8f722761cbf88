"""What counts as one game of a copy. A Unity scene never ends: its areas' episodes overlap."""

from collections import Counter
from collections.abc import Collection

import runner

from .roster import Brain, Player

#: The exchanges for which an evaluation waits for a behaviour that training has met.
_PATIENCE = 5000


class Rounds:
    """In training, a game is the agents that begin together. It stays open until each team has one in it."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._teams, self._present, self._closed = set[str](), set[str](), False

    def restart(self) -> None:
        """The running episodes were given up."""
        self.number, self._present, self._closed = self.number + 1, set(), False

    def join(self, brain: Brain) -> bool:
        """An agent begins an episode in the game `number`. Returns whether that episode is reported."""
        if self._closed:
            self.restart()
        self._teams.add(brain.team)
        self._present.add(brain.team)
        return True

    def leave(self, player: Player) -> None:
        self._closed |= player.game == self.number

    def end_step(self) -> None:
        self._closed |= bool(self._present) and self._present == self._teams


class ScoredRounds(Rounds):
    """In an evaluation, a game is each agent's first episode after a reset, so short episodes are not favoured.

    Ids may change, so an episode is taken for a first one if more of its brain's are running than ever before.
    """

    _waited: int

    def __init__(self, number: int, expected: set[str]) -> None:
        """`expected` are the behaviours that a game waits for. All copies share it."""
        super().__init__(number)
        self._expected = expected
        self._begin()

    def restart(self) -> None:
        self.number += 1
        self._begin()

    def join(self, brain: Brain) -> bool:
        self._running[brain] += 1
        if counts := self._running[brain] > self._most[brain]:
            self._most[brain] += 1
            self._open += 1
        return counts

    def leave(self, player: Player) -> None:
        self._running[player.brain] -= 1
        self._open -= player.counts

    def end_step(self) -> None:
        if self._open or not self._most:
            return
        self._waited += 1
        missing = self._expected - {it.behaviour for it in self._most}
        if missing and self._waited > _PATIENCE:
            _warn_of_missing(missing)
            self._expected -= missing
        elif not missing:
            self.number += 1

    def _begin(self) -> None:
        self._running, self._most = Counter[Brain](), Counter[Brain]()
        self._open = self._waited = 0


def _warn_of_missing(names: Collection[str]) -> None:
    runner.tell(
        f"No agent of {', '.join(sorted(names))} came in {_PATIENCE:,} steps. The evaluation goes on without.",
        "warning",
    )
