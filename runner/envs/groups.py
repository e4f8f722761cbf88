"""Players that share a reward. Rows are stored by slot, so their turns are marked with what brings them together."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from runner.core.game import GROUP, GROUP_MOMENT, GROUP_REWARD, GROUP_SHARE, Turn

# Their numbers are stored as float64.
_EXACT = 1 << 52


class Groups:
    """A group is of one behaviour in one copy. It ends when its last member leaves, and its id may then begin another.

    Its *moments* are the steps at which a member acts, counted from 0.
    """

    def __init__(self, copies: int, first: int = 0) -> None:
        """Groups are numbered from `first`, so that rows from several envs can be put together."""
        self.count = first % _EXACT
        #: For each copy: its episode; by id, each group's number, next moment and reward so far; and by player, its
        #: group's id and how much of that reward it has reported.
        self.copies: list[dict[str, Any]] = [{"episode": None} for _ in range(copies)]

    def mark(self, turns: Iterable[Turn]) -> None:
        """Give the turns of one step the extras `GROUP_MOMENT` and `GROUP_SHARE`."""
        for (copy, episode), together in itertools.groupby(turns, lambda turn: (turn.copy, turn.episode)):
            if self.copies[copy]["episode"] != episode:
                self.copies[copy] = {"episode": episode, "groups": {}, "members": {}}
            self._mark(list(together), self.copies[copy]["groups"], self.copies[copy]["members"])

    def _mark(self, turns: list[Turn], groups: dict[str, Any], members: dict[str, Any]) -> None:
        reports: dict[str, list[Turn]] = {}
        for turn in turns:
            _extras(turn)[GROUP_SHARE] = np.array(turn.reward, np.float32)
            if not turn.first and turn.player in members:
                reports.setdefault(members[turn.player]["group"], []).append(turn)
        for name, reporting in reports.items():
            _share_out(groups[name], reporting, members)
            for turn in reporting:
                _extras(turn)[GROUP_MOMENT] = _moment(groups[name])
                if turn.terminated or turn.truncated or _group_of(turn) != name:
                    del members[turn.player]
        # Those who leave go first, as one step may hold a group's end and the start of the next with its id.
        for name in groups.keys() - {it["group"] for it in members.values()}:
            del groups[name]
        acting = [turn for turn in turns if not (turn.terminated or turn.truncated)]
        for turn in (it for it in acting if it.player not in members):
            if (name := _group_of(turn)) not in groups:
                groups[name], self.count = {"number": self.count, "moment": 0, "reward": 0.0}, self.count + 1
            members[turn.player] = {"group": name, "reported": groups[name]["reward"]}
            _extras(turn)[GROUP_MOMENT] = _moment(groups[name])
        for name in {members[turn.player]["group"] for turn in acting}:
            groups[name]["moment"] += 1

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "copies": self.copies}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count, self.copies = state["count"], state["copies"]


def _share_out(group: dict[str, Any], turns: list[Turn], members: dict[str, Any]) -> None:
    """Every member reports the group's reward since its own last turn. What is new in that is split among these."""
    reported = [float(_extras(turn).get(GROUP_REWARD, 0)) for turn in turns]
    news = (members[turn.player]["reported"] + it - group["reward"] for turn, it in zip(turns, reported, strict=True))
    # One that has left in this step may not have heard of its reward.
    new = max(news, key=abs)
    group["reward"] += new
    for turn, it in zip(turns, reported, strict=True):
        members[turn.player]["reported"] = group["reward"]
        _extras(turn)[GROUP_SHARE] += new / len(turns) - it


def _group_of(turn: Turn) -> str:
    if (given := _extras(turn).get(GROUP)) is None:
        return f"team {turn.team} of {turn.behaviour}"
    return f"player {turn.player}" if math.isnan(given) else f"group {given} of {turn.behaviour}"


def _moment(group: dict[str, Any]) -> np.ndarray:
    return np.array([group["number"], group["moment"]], np.float64)


def _extras(turn: Turn) -> dict[str, np.ndarray]:
    if turn.extras is None:
        turn.extras = {}
    return turn.extras
