"""SAC with several choices, and with choices beside continuous actions."""

import gymnasium as gym
import numpy as np
import pytest
import torch
import unity_player
from support import command, train

import runner
from runner.toolkit import Batch

MIXED = gym.spaces.Tuple([gym.spaces.MultiDiscrete([2, 3]), gym.spaces.Box(-1, 1, (1,))])


def test_an_actions_value_is_the_mean_over_its_choices_and_a_forbidden_option_adds_nothing():
    context = runner.make_context(gym.spaces.Box(-1, 1, (2,)), MIXED)
    agent = context.make("agent", "squashed", hidden=[])
    sac = context.make("updater", "sac", agent)
    with torch.no_grad():
        for network, bias in [(agent.head, [0.0] * 7), *((it, [1.0, 3, 10, 20, 90]) for it in sac.critics.nets)]:
            weights, biases = network.parameters()
            weights.zero_(), biases.copy_(torch.tensor(bias))
    features, batch = torch.zeros(1, 2), Batch({"mask": np.array([[True, True, True, True, False]])})
    assert sac.critics.lowest(features, np.array([[1, 0, 0.5]], np.float32)).tolist() == [(3 + 10) / 2]
    assert sac.expectations(sac.critics, features, batch)[0].item() == pytest.approx((2 + 15) / 2)
    assert float(sac.target_entropy(batch)) == pytest.approx(0.2 * np.log(4) - 1)


@pytest.mark.slow
@pytest.mark.parametrize(("behaviour", "good"), [("Pick", 3.8), ("Look", 1.8)])
def test_it_learns_a_games_branched_and_mixed_actions_and_is_exported(tmp_path, behaviour, good):
    game = unity_player.build(tmp_path, behaviours=[behaviour], areas=16)
    rates = ("updater.update_every=4", "updater.batch_size=64", "updater.lr=3e-3", "updater.temperature=0.1")
    run = train("agent=sac", "env=unity", f"env.path={game}", *rates, "updater.gamma=0.5", "steps=2400", "run_dir=run")
    assert run.record["eval"]["mean"] > good
    exported = command("export", "run", "--onnx", "model.onnx", "--unity")
    assert exported.returncode == 0, exported.stderr
