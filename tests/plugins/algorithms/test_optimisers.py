"""`updater.optimiser` and `updater.scheduler`."""

import copy
import math
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from support import TINY, fingerprint, in_pieces, refusal, train, write

import runner
from runner.toolkit import squared_error
from runner_plugins.tuning import rates

ADAMW = ("updater.optimiser=torch.optim.AdamW", "updater.optimiser.weight_decay=0.1")
HALVING = "updater.scheduler={_target_:torch.optim.lr_scheduler.ExponentialLR,gamma:0.5}"
REPLAY = ("env=pendulum", "preset=none", "steps=48", "updater.warmup=16", "updater.batch_size=8", "agent.hidden=[8]")
REPLAY += ("evaluator.episodes=1",)


def optimiser_of(*words):
    return runner.compose(words).plain()["updater"]["optimiser"]


@pytest.mark.slow
def test_a_class_and_its_arguments_mean_the_same_however_they_are_written():
    write("bare.yaml", "updater: {optimiser: torch.optim.AdamW}")
    write("whole.yaml", "updater: {optimiser: {_target_: torch.optim.AdamW, _partial_: true, weight_decay: 0.1}}")
    spellings = [ADAMW, ADAMW[::-1], ("bare.yaml", ADAMW[1]), ("whole.yaml",), ("whole.yaml", ADAMW[0])]
    spellings += [("+kind=torch.optim.AdamW", "updater.optimiser=${kind}", ADAMW[1])]
    for words in spellings:
        assert optimiser_of(*words) == {"name": "torch.optim:AdamW", "weight_decay": 0.1}, words
    other = optimiser_of("whole.yaml", "updater.optimiser=torch.optim.SGD", "updater.optimiser.momentum=0.9")
    assert other == {"name": "torch.optim:SGD", "momentum": 0.9}
    assert optimiser_of("whole.yaml", "updater.optimiser=null") is None
    assert optimiser_of("whole.yaml", "~updater.optimiser.weight_decay") == {"name": "torch.optim:AdamW"}


def test_steps_are_those_of_plain_torch_with_the_gradient_clipped():
    context = runner.make_context(gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(2))
    agent = context.make("agent", "stochastic")
    named = {"name": "torch.optim.SGD", "momentum": 0.9, "weight_decay": 0.1}
    updater = context.make("updater", "ppo", agent, optimiser=named, max_grad_norm=0.01)
    twin = copy.deepcopy(updater.critic.layers)
    reference = torch.optim.SGD(twin.parameters(), 0.5, momentum=0.9, weight_decay=0.1)
    inputs, target = torch.linspace(-1, 1, 12).reshape(4, 3), torch.arange(4.0)
    for _ in range(3):
        updater.optimiser.minimise(squared_error(updater.critic(inputs), target), 0.5)
        reference.zero_grad()
        (twin[2](twin[1](twin[0](inputs).tanh()).tanh())[:, 0] - target).square().mean().backward()
        assert torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.01) > 0.01
        reference.step()
    torch.testing.assert_close(updater.critic.layers.state_dict(), twin.state_dict())


def test_weight_decay_spares_the_temperature():
    context = runner.make_context(gym.spaces.Box(-1, 1, (3,)), gym.spaces.Box(-1, 1, (1,)))
    agent = context.make("agent", "squashed", hidden=[4])
    sac = context.make(
        "updater", "sac", agent, temperature=math.e, optimiser={"name": "torch.optim.SGD", "weight_decay": 1}
    )
    before = agent.head.layers[0].weight.detach().clone()
    sac.policy_optimiser.minimise((0 * (sac.log_temperature + agent.head.layers[0].weight)).sum(), 0.5)
    assert sac.log_temperature.item() == pytest.approx(1)
    torch.testing.assert_close(agent.head.layers[0].weight.detach(), before / 2)


def test_a_scheduler_steps_after_each_update_and_multiplies_the_schedule():
    run = train(*TINY, HALVING, "updater.lr=steps:0.08:0.008:0.6", "log_every=1")
    logged = [row["train/lr"] for row, _ in run.metrics() if "train/lr" in row]
    assert logged == pytest.approx([0.08, 0.04, 0.002, 0.001])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "stop_after"),
    [
        ((*TINY, "updater.scheduler={name:torch.optim.lr_scheduler.MultiStepLR,milestones:[1,3]}"), 32),
        ((*REPLAY, "agent=td3", "updater.scheduler={name:torch.optim.lr_scheduler.ReduceLROnPlateau,patience:1}"), 20),
    ],
)
def test_an_optimiser_and_a_scheduler_resume_exactly(words, stop_after):
    whole = fingerprint(train(*words, *ADAMW, "run_dir=whole"))
    assert fingerprint(in_pieces(*words, *ADAMW, "run_dir=pieces", stop_after=stop_after)) == whole
    assert fingerprint(train(*words, ADAMW[0], "run_dir=other"))[0] != whole[0]


@pytest.mark.matrix
@pytest.mark.parametrize("agent", ["a2c", "trpo", "reinforce", "dqn", "ddpg", "sac"])
def test_every_updater_steps_an_optimiser_from_the_users_file(agent):
    write(
        "mine.py",
        """
        import torch

        class Marking(torch.optim.SGD):
            def step(self, closure=None):
                open("stepped", "w").close()
        """,
    )
    words = REPLAY if agent in ("ddpg", "sac") else ("preset=none", "steps=48", "env.copies=1", "evaluator.episodes=1")
    own = {"dqn": ["updater.warmup=16"], "ddpg": [], "sac": []}.get(agent, ["updater.horizon=16"])
    run = train(f"agent={agent}", *words, *own, "updater.optimiser=mine.py:Marking")
    assert list(run.record["identity"]["code"]) == ["mine.py"]
    assert Path("stepped").exists()


@pytest.mark.matrix(3)
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("updater.optimiser=AdamW", "as in torch.optim.AdamW"),
        ("updater.optimiser=torch.optim.Adamw", "Did you mean torch.optim:AdamW?"),
        ("updater.optimiser.eps=1e-5", "Add updater.optimiser=CLASS"),
        (f"{ADAMW[0]} updater.optimiser.weightdecay=1", "Did you mean updater.optimiser.weight_decay?"),
        (f"{ADAMW[0]} updater.optimiser.lr=0.1", "updater.lr=0.1"),
        (f"{ADAMW[0]} updater.optimiser.eps=-1", "Invalid epsilon"),
        ("updater.optimiser=torch.nn.Linear", "no subclass of torch.optim.optimizer.Optimizer"),
        ("updater.optimiser=torch.optim.LBFGS", "closure"),
        ("updater.scheduler=torch.optim.lr_scheduler.StepLR", "updater.scheduler.step_size=VALUE"),
        ("updater.lr=steps:1:-1:0.5:1:0.7", "at least 0"),
    ],
)
def test_a_wrong_optimiser_is_refused_before_training(capsys, words, cause):
    assert cause in refusal(capsys, *TINY, "callbacks=[]", *words.split())


def test_an_updater_that_makes_its_own_optimiser_refuses_the_setting(capsys):
    write("mine.py", "import runner\nclass Idle(runner.Updater): pass")
    assert "does not call make_optimiser" in refusal(capsys, "callbacks=[]", "updater._target_=mine.py:Idle", ADAMW[0])


def test_a_searched_rate_keeps_every_shape():
    schedules = {text: rates.schedule_in(text) for text in ("cosine:2:1", "steps:1:2:0.5:1:0.75")}
    shaped = rates.shaped(dict.fromkeys(schedules, 4), schedules)
    assert list(shaped.values()) == ["cosine:4:2", "steps:2:4:0.5:2:0.75"]
