import gymnasium as gym
import numpy as np
import pytest

import runner
from runner.config.compose import compose
from runner.core.streams import Streams
from runner.toolkit import Batch

SPACE = gym.spaces.Dict(
    view=gym.spaces.Box(0, 255, (4, 6, 3), np.uint8),
    arm=gym.spaces.Dict(angle=gym.spaces.Box(-9, 9, (2,))),
    mode=gym.spaces.Discrete(3),
)


@pytest.fixture(scope="module")
def cumulants():
    """Asks cumulants about one step, the second of its episode, with two frames stacked."""
    config, spaces = compose(["agent=horde", "callbacks=[]"]), runner.Spaces(SPACE, gym.spaces.Discrete(2), frames=2)
    context, seen = runner.Context(config, Streams(0), spaces=spaces), [None]
    for time, shade in enumerate((255, 102, 102)):
        view = np.full((4, 6, 3), shade, np.uint8)
        view[:2, :3] = 51 if time == 2 else shade
        seen.append(spaces.observation.encode({"view": view, "arm": {"angle": [time, -time]}, "mode": time}, seen[-1]))
    batch = Batch({"observation": seen[2][None], "next_observation": seen[3][None], "reward": np.zeros(1)})

    def ask(name, *settings):
        parts = [context.build(config.part("agent").select("cumulant", "x", {"name": name, **it})) for it in settings]
        return type(parts[0]).together(parts, batch)[0].tolist()

    return ask


def test_features_come_from_the_newest_frame_by_key_or_by_index(cumulants):
    by_key = [
        {"key": "arm.angle", "index": 1},
        {"key": "mode", "index": 2},
        {"key": "view"},
        {"key": "view", "index": 3},
    ]
    assert cumulants("feature", *by_key) == [-2, 1, 51, 102]
    assert cumulants("feature", *({"index": index} for index in range(6))) == [2, -2, 0, 0, 1, 51]


def test_pixel_change_is_the_mean_over_its_region(cumulants):
    regions = [None, [0, 0, 2, 3], [2, 0, 4, 6], [1, 2, 2, 4]]
    assert cumulants("pixel_change", *({"region": it} for it in regions)) == pytest.approx([0.05, 0.2, 0, 0.1])
