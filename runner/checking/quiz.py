"""A task made of tiny ones, each with a known answer. An episode starts in any state and lasts one or two steps.

Every answer is a comparison of twins that differ only in their rewards, so a bonus for entropy cancels out.
"""

from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np

GAMMA = 0.5
# Keeps the best continuous action inside its bounds, where a squashed policy still has a gradient.
_ACTION_COST = 0.25


@dataclass(frozen=True)
class Branch:
    reward: float
    state: str
    end: Literal["", "terminated", "truncated"] = ""


#: States in which the action does not matter.
FIXED = {
    name + twin: Branch(sign * reward, following + twin, end)  # type: ignore[arg-type]
    for name, reward, following, end in (
        ("once", 1, "once", "terminated"),
        ("later", 0, "once", ""),
        ("forever", 1, "forever", "truncated"),
    )
    for twin, sign in (("+", 1), ("-", -1))
}
#: The value of each one's + twin.
VALUES = {"once": 1.0, "later": GAMMA, "forever": 1 / (1 - GAMMA)}

#: States with a choice: the better branch, then the worse. In the + twin the better is action 1, or one above 0.
CHOICES = {
    "cue": (Branch(0.25, "once+", "terminated"), Branch(-0.25, "once+", "terminated")),
    # Worth 0.5 against 0. Without the future, 0 against 0.5.
    "wait": (Branch(0, "once+"), Branch(0.5, "once-")),
    # Worth 1 against 0.5. Without a discount, 0.5 against 1.
    "hurry": (Branch(1.5, "once-"), Branch(0, "once+")),
    # Worth 1 against −0.5. If a time limit were the end, 0 against 0.5.
    "go on": (Branch(0, "forever+", "truncated"), Branch(0.5, "forever-", "truncated")),
    # Worth 0.5 against 0. If the end were a time limit, −0.5 against 1.
    "end": (Branch(0.5, "forever-", "terminated"), Branch(0, "forever+", "terminated")),
}
STATES = [*FIXED, *(name + twin for name in CHOICES for twin in "+-")]


class Quiz(gym.Env[np.ndarray, Any]):
    """The observation is the state, one-hot. A continuous action is the chance of each branch."""

    def __init__(self, continuous: bool = False) -> None:
        self.continuous = continuous
        self.observation_space = gym.spaces.Box(0, 1, (len(STATES),))
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = STATES[self.np_random.integers(len(STATES))]
        return observe(self.state), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self.state in FIXED:
            branch = FIXED[self.state]
            reward = branch.reward
        else:
            better, worse = CHOICES[self.state[:-1]]
            lean = leaning(self.state, action)
            chance = (1 + lean) / 2
            branch = better if self.np_random.random() < chance else worse
            reward = chance * better.reward + (1 - chance) * worse.reward - self.continuous * _ACTION_COST * lean**2
        self.state = branch.state
        return observe(self.state), reward, branch.end == "terminated", branch.end == "truncated", {}


def observe(state: str) -> np.ndarray:
    observation = np.zeros(len(STATES), np.float32)
    observation[STATES.index(state)] = 1
    return observation


def leaning(state: str, action: Any) -> float:
    """From 1 for the better branch to −1 for the worse."""
    side = float(action[0]) if np.ndim(action) else 2.0 * action - 1
    return side if state.endswith("+") else -side
