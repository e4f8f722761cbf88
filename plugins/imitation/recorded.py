"""Recorded games as the steps that an updater learns from."""

import numpy as np

import runner
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.games import joined


class Recorded:
    """Reads the games that `trainer.demos` and `replay.demos` name."""

    def __init__(self, path: str, best: int | None = None) -> None:
        self.demos = Demos(path)
        self.numbers = self.demos.best(best)

    def digest(self, with_rewards: bool) -> bytes:
        return self.demos.digest(self.numbers, with_rewards)

    def steps(self, spaces: runner.Spaces, masked: bool, with_rewards: bool) -> runner.Steps:
        """One slot holds the games end to end, so that short ones need no padding."""
        games, codec = self.demos.rows(self.numbers, spaces, masked), spaces.action
        for number, game in zip(self.numbers, games, strict=True):
            if with_rewards and not np.isfinite(game["reward"]).all():
                raise runner.InputError(f"Game {number} in {self.demos.dir} has a reward that is NaN or infinite.")
        rows = joined(games)
        if codec.continuous and codec.bounded:
            # Some logs hold an action as it was before the env cut it to its bounds.
            rows["action"][:, len(codec.choices) :] = rows["action"][:, len(codec.choices) :].clip(-1, 1)
        return runner.Steps.from_rows(rows, [len(rows["reward"])])
