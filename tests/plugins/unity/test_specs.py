"""A game's observations become arrays, with images channels first."""

import io

import numpy as np
import pytest
from PIL import Image

import runner
from runner_plugins.unity.messages import AgentInfo, BrainParameters
from runner_plugins.unity.specs import Spec

PLANES = np.random.default_rng(0).integers(0, 256, (6, 5, 7), np.uint8)
BRAIN = BrainParameters(action_spec={"num_continuous_actions": 1})


def pngs(count):
    files = [io.BytesIO() for _ in range(count)]
    for index, file in enumerate(files):
        Image.fromarray(np.moveaxis(PLANES[3 * index : 3 * index + 3], 0, -1)).save(file, "PNG")
    return {"compression_type": 1, "compressed_data": b"".join(it.getvalue() for it in files)}


def floats(values):
    return {"shape": values.shape, "float_data": {"data": values.astype("<f4").tobytes()}}


GREYS = PLANES.reshape(2, 3, 5, 7).mean(1).round()
IMAGES = {
    "colour": (pngs(1) | {"shape": [3, 5, 7]}, PLANES[:3]),
    "channels last": (pngs(1) | {"shape": [5, 7, 3]}, PLANES[:3]),
    "grey": (pngs(1) | {"shape": [1, 5, 7]}, GREYS[:1]),
    "padded": (pngs(2) | {"shape": [4, 5, 7]}, PLANES[:4]),
    "stacked grey": (pngs(2) | {"shape": [2, 5, 7], "compressed_channel_mapping": [0, 0, 0, 1, 1, 1]}, GREYS),
    "mapped": (pngs(2) | {"shape": [2, 5, 7], "compressed_channel_mapping": [1, -1, -1, 0, -1, -1]}, PLANES[[3, 0]]),
    "floats": (floats(PLANES) | {"dimension_properties": [1, 2, 2]}, PLANES),
    "floats last": (floats(np.moveaxis(PLANES, 0, -1)) | {"dimension_properties": [2, 2, 1]}, PLANES),
    "early floats": (floats(np.moveaxis(PLANES[:3], 0, -1)), PLANES[:3]),
}


@pytest.mark.parametrize("case", IMAGES)
def test_an_image_is_read_channels_first(case):
    agent = AgentInfo(observations=[IMAGES[case][0]])
    (read,) = Spec.of(BRAIN, agent).observations([agent, agent])
    np.testing.assert_array_equal(read, [IMAGES[case][1]] * 2)


def test_a_batch_is_encoded_as_a_deployed_policy_encodes_one_observation():
    sensors = [np.full(2, index) for index in range(11)] + [np.arange(6).reshape(3, 2), np.arange(80).reshape(4, 4, 5)]
    given = [floats(it) | {"dimension_properties": [1, 2, 2] * (it.ndim == 3)} for it in sensors]
    agent = AgentInfo(observations=[*given, IMAGES["colour"][0]])
    spec = Spec.of(BRAIN, agent)
    spaces = runner.Spaces(spec.observation_space, spec.action_space, frames=2)
    observation = {f"obs_{index}": it for index, it in enumerate([*(it.astype("f") for it in sensors), PLANES[:3]])}
    assert spec.encoded([agent], spaces).tobytes() == spaces.observation.encode(observation).tobytes()


def test_an_agent_with_another_size_of_observation_is_refused():
    agents = [AgentInfo(observations=[floats(np.zeros(size))]) for size in (2, 1, 3)]
    with pytest.raises(ValueError, match=r"numbers for a sensor of the shape \[2\]"):
        Spec.of(BRAIN, agents[0]).observations(agents)
