"""Who won a game, and Elo's rating (Elo 1978)."""

import math
import statistics
from collections.abc import Sequence


def score(own: Sequence[float], others: Sequence[float]) -> float:
    """1 for a win, 0.5 for a draw and 0 for a loss, by the mean returns of a team's players and of the rest."""
    mine, theirs = statistics.fmean(own), statistics.fmean(others)
    return 0.5 if math.isclose(mine, theirs, abs_tol=1e-9) else float(mine > theirs)


def expected_score(rating: float, opponent: float) -> float:
    """1 / (1 + 10^((opponent − rating) / 400)), in a form that cannot overflow."""
    return 0.5 + 0.5 * math.tanh(math.log(10) * (rating - opponent) / 800)


def rate(rating: float, opponent: float, result: float, k: float) -> tuple[float, float]:
    """Both ratings after a game in which the first player scored `result`."""
    change = k * (result - expected_score(rating, opponent))
    return rating + change, opponent - change
