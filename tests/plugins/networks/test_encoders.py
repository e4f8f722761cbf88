import gymnasium as gym
import numpy as np
import pytest
import torch
from probing import probe, series, small
from support import fingerprint, in_pieces, train

import runner
from runner import provisional
from runner.core.streams import Streams
from runner_plugins.networks.memory import run_lstm

SCORED = ("evaluator.episodes=40", "updater.lr=3e-3", "env.copies=4")


def encoder_for(space, *arguments):
    config = runner.compose(["callbacks=[]", *arguments])
    spaces = runner.Spaces(space, gym.spaces.Discrete(2))
    return runner.Behaviour(runner.Context(config, Streams(0), spaces=spaces), learns=False).agent.encoder


def image(*shape):
    return gym.spaces.Box(0, 255, shape, np.uint8)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.slow
def test_auto_chooses_from_the_observation_space():
    assert count(encoder_for(gym.spaces.Box(0, 1, (4,)))) == count(encoder_for(image(20, 7, 7))) == 0
    assert encoder_for(image(20, 20, 3)).size == 128
    # The published network has 1,684,128 weights below its output layer.
    assert count(encoder_for(image(4, 84, 84))) == count(encoder_for(image(84, 84, 4), "encoder=nature")) == 1_684_128
    assert encoder_for(gym.spaces.Dict(a=image(20, 20, 3), b=gym.spaces.Discrete(5))).size == 128 + 5


def test_auto_flattens_up_to_64_cells_and_takes_the_nature_network_from_36_by_36():
    def kernels(height, width):
        encoder = (
            runner.make_context(image(height, width, 1), gym.spaces.Discrete(2)).make("agent", "stochastic").encoder
        )
        return [it.shape[-1] for it in encoder.parameters() if it.ndim == 4]

    found = [kernels(*sides) for sides in ((8, 8), (5, 13), (35, 36), (36, 36))]
    assert found == [[], [3, 3, 3], [3, 3, 3], [8, 4, 3]]


@pytest.mark.parametrize(
    ("space", "encoder", "words"),
    [
        (gym.spaces.Box(0, 1, (4,)), "conv", "needs an image"),
        (gym.spaces.Box(0, 1, (4,)), "conv_lstm", "needs an image"),
        (image(35, 35, 3), "nature", "at least 36×36. Use encoder=conv"),
        (gym.spaces.Tuple([image(9, 9, 3)] * 2), "conv_lstm", "one image, not 2"),
    ],
)
def test_an_encoder_that_does_not_fit_is_refused_by_name(space, encoder, words):
    with pytest.raises(runner.InputError, match=words):
        encoder_for(space, f"encoder={encoder}")


@pytest.mark.slow
def test_images_give_the_same_learning_with_channels_first_last_or_absent():
    settings = (*small("ppo"), *SCORED, "steps=640")
    runs = [train(*settings, *probe("Recall", layout=layout, steps=1)) for layout in ("first", "last", "absent")]
    assert len({run.record["weights_sha256"] for run in runs}) == 1
    assert runs[0].record["eval"]["mean"] == 1


@pytest.mark.slow
def test_stacked_images_show_what_one_frame_does_not():
    settings = (*small("ppo"), *SCORED, *probe("Recall", layout="last", steps=2), "steps=1280")
    assert train(*settings, "env.frame_stack=2").record["eval"]["mean"] == 1
    assert train(*settings, "evaluator.episodes=400").record["eval"]["mean"] < 0.6


@pytest.mark.slow
def test_a_structured_observation_is_learned_from_all_its_fields():
    run = train(*small("ppo"), *SCORED, *probe("Mixed"), "encoder=combined", "agent.activation=relu", "steps=2500")
    assert run.record["eval"]["mean"] == 1


def test_the_lstm_equals_torchs_and_takes_the_given_memory_at_each_restart():
    torch.manual_seed(0)
    cell, inputs, memory = torch.nn.LSTMCell(3, 4), torch.randn(5, 2, 3), torch.randn(5, 2, 8)
    restart = torch.tensor([[1, 1], [0, 0], [1, 0], [0, 0], [0, 1]], dtype=torch.bool)
    expected = torch.zeros(5, 2, 8)
    for time, sequence in np.ndindex(5, 2):
        before = memory[time, sequence] if restart[time, sequence] else expected[time - 1, sequence]
        expected[time, sequence] = torch.cat(cell(inputs[time, sequence], before.chunk(2)))
    drive = inputs.flatten(0, 1) @ cell.weight_ih.T + cell.bias_ih + cell.bias_hh
    features, after = run_lstm(drive, lambda hidden: hidden @ cell.weight_hh.T, memory, restart)
    torch.testing.assert_close((features, after), (expected[..., :4].flatten(0, 1), expected[-1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "memory", "task"),
    [
        ("ppo", ("encoder=lstm", "encoder.size=16"), {"masked": True}),
        ("a2c", ("encoder=lstm", "encoder.size=16"), {"masked": True}),
        ("ppo", ("encoder=conv_lstm", "encoder.size=4", "encoder.channels=[4]"), {"layout": "last"}),
    ],
    ids=["ppo", "a2c", "conv_lstm"],
)
def test_memory_solves_with_masks_or_images_what_cannot_be_solved_without_it(agent, memory, task):
    settings = (*small(agent), *SCORED, *probe("Recall", **task), "steps=2500")
    run = train(*settings, *memory)
    assert run.record["eval"]["mean"] == 1
    assert train(*settings, "encoder=identity").record["eval"]["mean"] < 0.7

    policy, env = runner.load_policy(run.dir), provisional.import_object(settings[-3].partition("=")[2])(**task)
    for seed in range(4):
        policy.reset()
        observation, info = env.reset(seed=seed)
        for _ in range(3):
            observation, reward, _, _, info = env.step(policy.act(observation, info.get("action_mask")))
        assert reward == 1


@pytest.mark.parametrize("encoder", ["lstm", "conv_lstm"])
def test_an_update_recalls_what_the_agent_recalled_while_it_acted(encoder):
    # With a rate of 0, any divergence from the recorded policy is a difference in the memory or the masks.
    task = probe("Recall", layout="last", masked=True, steps=7)
    run = train(
        *small("ppo"),
        *task,
        f"encoder={encoder}",
        "updater.lr=0",
        "updater.sequence=5",
        "updater.clip=1e-6",
        "updates=2",
    )
    assert max(series(run, "train/clipped")) == 0


def test_memory_resumes_in_mid_episode():
    settings = (*small("a2c"), "env=cartpole", "encoder=lstm", "steps=300")
    assert fingerprint(in_pieces(*settings, "run_dir=a", stop_after=110)) == fingerprint(train(*settings, "run_dir=b"))


def test_an_updater_that_cannot_train_memory_names_those_that_can():
    with pytest.raises(runner.InputError, match=r"updater=a2c, .*updater=dqn, .*updater=ppo"):
        train("agent=trpo", "encoder=lstm")
