"""The random walk of Sutton (1988), whose predictions can be worked out by hand."""

from typing import Any

import gymnasium as gym


class Walk(gym.Env[int, int]):
    """States in a row, with an exit at each end. Action 0 goes left and 1 right. Leaving on the right pays 1."""

    def __init__(self, states: int = 5) -> None:
        self.states = states
        self.observation_space = gym.spaces.Discrete(states)  # type: ignore[assignment]
        self.action_space = gym.spaces.Discrete(2)  # type: ignore[assignment]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.states // 2
        return self.position, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        reached = self.position + (1 if action else -1)
        self.position = min(max(reached, 0), self.states - 1)
        return self.position, float(reached == self.states), reached != self.position, False, {}

    def grid_states(self) -> dict[tuple[int, int], int]:
        return {(0, state): state for state in range(self.states)}
