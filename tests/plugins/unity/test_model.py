"""An export for Unity has the ports of ML-Agents' own files, and gives the policy's actions."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support import TINY, refusal, train
from unity_player import build

import runner
from runner.cli.main import run_command

FLOAT, INT64 = 1, 7
PPO = ("updater.horizon=8", "updater.epochs=1", "updater.lr=0.03", "agent.normalise=true")
REPLAY = ("updater.warmup=16", "updater.batch_size=8")
#: A behaviour of the stand-in, and how it is trained.
CASES = {
    "mixed-image-memory": ("Look", *PPO, "encoder=lstm", "encoder.size=4"),
    "branches-frames": ("Pick", *PPO, "env.frame_stack=2", "agent.layer_norm=true"),
    "one-sensor-of-two": ("Pick", *PPO, "agent.observes=[obs_1]"),
    "convolutions": ("Look", *PPO, "encoder=conv_lstm", "encoder.channels=[2]", "encoder.size=2"),
    "memory-of-11": ("Reach", *PPO, "encoder=lstm", "encoder.size=11"),
    "continuous": ("Reach", *PPO),
    "sac": ("Reach", "agent=sac", *REPLAY),
    "td3": ("Reach", "agent=td3", *REPLAY),
    "discrete-sac": ("Count", "agent=sac", *REPLAY),
    "dqn": ("Count", "agent=dqn", "agent.dueling=true", *REPLAY),
}
#: Each behaviour's sensors, continuous actions and branches.
SPECS = {
    "Look": ([(4, 5, 6), (1,)], 1, [4]),
    "Pick": ([(3,), (2,)], 0, [3, 2]),
    "Reach": ([(2,)], 2, []),
    "Count": ([(5,)], 0, [5]),
}


def ports(values):
    types = [(it.name, it.type.tensor_type) for it in values]
    return [(name, it.elem_type, [dim.dim_param or dim.dim_value for dim in it.shape.dim]) for name, it in types]


def exported(run):
    assert run_command(["export", str(run.dir), "--onnx", "brain.onnx", "--unity"]) == 0
    session = onnxruntime.InferenceSession("brain.onnx")
    names = [it.name for it in session.get_outputs()]
    return onnx.load("brain.onnx"), lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


@pytest.mark.matrix
@pytest.mark.parametrize("case", CASES)
def test_the_file_has_unitys_ports_and_gives_the_policys_actions(case):
    behaviour, *words = CASES[case]
    game, (sensors, reals, branches) = build("game", behaviours=[behaviour]), SPECS[behaviour]
    run = train("env=unity", f"env.path={game}", "steps=64", "agent.hidden=[8]", "evaluator.episodes=1", *words)
    (model, outputs_for), policy = exported(run), runner.load_policy(run.policy_file)
    memory = {"mixed-image-memory": 8, "branches-frames": 6, "convolutions": 120, "memory-of-11": 22}.get(case, 0)

    # As in the files of ML-Agents' examples.
    inputs = [(f"obs_{index}", FLOAT, ["batch", *it]) for index, it in enumerate(sensors)]
    outputs = [("version_number", FLOAT, [1]), ("memory_size", FLOAT, [1])]
    constants = {"version_number": [3], "memory_size": [memory]}
    if reals:
        outputs += [("continuous_actions", FLOAT, ["batch", reals]), ("continuous_action_output_shape", FLOAT, [1])]
        outputs += [("deterministic_continuous_actions", FLOAT, ["batch", reals])]
        constants["continuous_action_output_shape"] = [reals]
    if count := len(branches):
        inputs += [("action_masks", FLOAT, ["batch", sum(branches)])]
        outputs += [("discrete_actions", INT64, ["batch", count]), ("discrete_action_output_shape", FLOAT, [1, count])]
        outputs += [("deterministic_discrete_actions", INT64, ["batch", count])]
        constants["discrete_action_output_shape"] = [branches]
    if memory:
        inputs += [("recurrent_in", FLOAT, ["batch", 1, memory])]
        outputs += [("recurrent_out", FLOAT, ["batch", 1, memory])]
    assert (ports(model.graph.input), ports(model.graph.output)) == (inputs, outputs)
    assert [it.version for it in model.opset_import] == [9]

    rng, rows = np.random.default_rng(1), 5
    policies = [runner.Policy(policy.agent) for _ in range(rows)]
    given = {"recurrent_in": np.zeros((rows, 1, memory), np.float32)} if memory else {}
    for _ in range(6):
        seen = [
            rng.integers(0, 256, (rows, *it), np.uint8) if len(it) == 3 else rng.normal(size=(rows, *it))
            for it in sensors
        ]
        given |= {f"obs_{index}": np.float32(it / 255 if it.ndim == 4 else it) for index, it in enumerate(seen)}
        masks = np.arange(sum(branches)) != rng.integers(0, sum(branches) or 1, (rows, 1))
        given |= {"action_masks": np.float32(masks)} if branches else {}
        got = outputs_for(given)
        assert {name: got[name].tolist() for name in constants} == constants
        for row, policy in enumerate(policies):
            observation = {f"obs_{index}": it[row] for index, it in enumerate(seen)} if seen[1:] else seen[0][row]
            action = policy.act(observation, masks[row] if branches else None)
            action = action if isinstance(action, dict) else {"continuous" if reals else "discrete": action}
            for kind, expected in action.items():
                np.testing.assert_allclose(got[f"deterministic_{kind}_actions"][row], np.ravel(expected), atol=1e-5)
            assert not branches or masks[row][got["discrete_actions"][row] + np.cumsum([0, *branches[:-1]])].all()
        assert not reals or abs(got["continuous_actions"]).max() <= 1
        given |= {"recurrent_in": got["recurrent_out"]} if memory else {}


@pytest.mark.slow
def test_the_other_outputs_are_draws_from_the_policy():
    run = train(*TINY, "updater.lr=0.05")
    observation = np.float32([[0.1, 0.5, 0.1, 0.5]])
    agent = runner.load_policy(run.policy_file).agent
    with torch.no_grad():
        chance = agent.distribution(agent.encoder(agent.prepare(observation))).log_probs().exp()[0, 1].item()
    got = exported(run)[1]({"obs_0": observation.repeat(20_000, 0), "action_masks": np.ones((20_000, 2), "f")})
    assert got["discrete_actions"].mean() == pytest.approx(chance, abs=0.02)

    run = train(*TINY, "env=pendulum", "agent.log_std=-2", "updater.lr=0")
    got = exported(run)[1]({"obs_0": np.zeros((20_000, 3), "f")})
    # Pendulum's actions run from −2 to 2.
    assert got["continuous_actions"].std() == pytest.approx(2 * np.exp(-2), rel=0.05)


@pytest.mark.slow
def test_a_policy_that_no_sensor_can_feed_is_refused(capsys):
    run = train(*TINY, "env=FrozenLake-v1")
    assert "Discrete(16)" in refusal(capsys, "export", run.dir, "--unity")
