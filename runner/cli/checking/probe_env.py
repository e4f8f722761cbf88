"""A probe env: tiny tasks with known answers. An episode starts in any state and lasts a few steps at most.

Every answer compares two variants that differ only in their rewards, so a bonus for entropy cancels out.
"""

from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np

GAMMA = 0.5
# Keeps the best continuous action inside its bounds, where a squashed policy still has a gradient.
_ACTION_COST = 0.25
# The time limit varies, so that a critic with memory is also trained where it bootstraps.
_TIME_LIMITS = (1, 1, 1, 1, 2, 2, 3, 4)
# The achieved goal is the last reward times this, which is too faint for a network to lean on.
_GOAL_SCALE = 2**-10


@dataclass(frozen=True)
class Branch:
    reward: float
    state: str
    end: Literal["", "terminated", "truncated"] = ""


#: States in which the action does not matter.
FIXED = {
    name + variant: Branch(sign * reward, following + variant, end)  # type: ignore[arg-type]
    for name, reward, following, end in (
        ("once", 1, "once", "terminated"),
        ("later", 0, "once", ""),
        ("forever", 1, "forever", "truncated"),
    )
    for variant, sign in (("+", 1), ("-", -1))
}
#: The value of each one's + variant.
VALUES = {"once": 1.0, "later": GAMMA, "forever": 1 / (1 - GAMMA)}

#: States with a choice: the better branch, then the worse. In the + variant the better is action 1, or one above 0.
CHOICES = {
    "cue": (Branch(0.25, "once+", "terminated"), Branch(-0.25, "once-", "terminated")),
    # Worth 0.5 against 0. Without the future, 0 against 0.5.
    "wait": (Branch(0, "once+"), Branch(0.5, "once-")),
    # Worth 1 against 0.5. Without a discount, 0.5 against 1.
    "hurry": (Branch(1.5, "once-"), Branch(0, "once+")),
    # Worth 1 against −0.5. If a time limit were the end, 0 against 0.5.
    "go on": (Branch(0, "forever+", "truncated"), Branch(0.5, "forever-", "truncated")),
    # Worth 0.5 against 0. If the end were a time limit, −0.5 against 1.
    "end": (Branch(0.5, "forever-", "terminated"), Branch(0, "forever+", "terminated")),
}
STATES = [*FIXED, *(name + variant for name in CHOICES for variant in "+-")]


class ProbeEnv(gym.Env[Any, Any]):
    """The observation is the state, one-hot: as a vector, or with `pixels` as a 4×4 image.

    With `goals` it has Gymnasium-Robotics' goal interface. No reward depends on the goal, so each answer still holds.

    A continuous action takes a share of each branch, and the state is then a blend of variants. Drawing one branch
    would hide the action's effect in noise from an agent that explores only nearby.
    """

    def __init__(self, continuous: bool = False, pixels: bool = False, goals: bool = False) -> None:
        self.continuous, self.pixels, self.goals, self.steps_left = continuous, pixels, goals, 1
        self.observation_space = gym.spaces.Box(0, 255, (4, 4), np.uint8) if pixels else gym.spaces.Box(0, 1, (16,))
        if goals:
            goal = gym.spaces.Box(-1, 1, (1,))
            self.observation_space = gym.spaces.Dict(
                state=self.observation_space, achieved_goal=goal, desired_goal=goal
            )
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        # Runner seeds each episode afresh, and making a generator would cost more than the episode.
        rest, start = divmod(seed or 0, len(STATES))
        self.shares, self.steps_left = {STATES[start]: 1.0}, _TIME_LIMITS[rest % len(_TIME_LIMITS)]
        return self.show(self.shares), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state, cost = next(iter(self.shares)), 0.0
        if state in FIXED:
            branches = [(FIXED[variant], share) for variant, share in self.shares.items()]
        else:
            (better, worse), bias = CHOICES[state[:-1]], preference(state, action)
            branches = [(better, (1 + bias) / 2), (worse, (1 - bias) / 2)]
            cost = _ACTION_COST * bias**2 if self.continuous else 0.0
        self.shares = {branch.state: share for branch, share in branches}
        reward, end = sum(branch.reward * share for branch, share in branches) - cost, branches[0][0].end
        self.steps_left -= 1
        truncated = end == "truncated" and (state not in FIXED or self.steps_left <= 0)
        return self.show(self.shares, reward), reward, end == "terminated", truncated, {}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return achieved_goal[..., 0] / _GOAL_SCALE

    def show(self, shares: dict[str, float], reward: float = 0) -> Any:
        vector = np.array([shares.get(state, 0) for state in STATES], np.float32)
        shown = (vector * 255).astype(np.uint8).reshape(4, 4) if self.pixels else vector
        if not self.goals:
            return shown
        achieved = np.array([reward * _GOAL_SCALE], np.float32)
        return {"state": shown, "achieved_goal": achieved, "desired_goal": np.zeros_like(achieved)}

    def words(self) -> list[str]:
        """The arguments that select this form of the probe env."""
        return [
            "env=gym",
            f"env.id={__name__}:ProbeEnv",
            f"env.kwargs={{continuous:{self.continuous},pixels:{self.pixels},goals:{self.goals}}}",
        ]


def preference(state: str, action: Any) -> float:
    """From 1 for the better branch to −1 for the worse."""
    side = float(action[0]) if np.ndim(action) else 2.0 * action - 1
    return side if state.endswith("+") else -side
