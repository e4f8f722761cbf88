"""No added exploration."""

from typing import Any

import numpy as np

import runner


class Own(runner.Exploration):
    """Nothing is added: the agent samples from its own policy."""

    takes_tensors = True

    def __call__(self, outputs: np.ndarray, mask: Any, noise: Any, progress: float, rng: Any) -> runner.Choice:
        return outputs, {}
