"""MA-POCA."""

import numpy as np
import pytest
import torch
from probing import series
from support import fingerprint, in_pieces, train, write

from runner import Steps
from runner.provisional import GROUP_MOMENT, GROUP_SHARE
from runner.toolkit import Rollout
from runner_plugins.algorithms.poca import GroupCritic, Timeline

SMALL = ("agent=poca", "preset=none", "agent.hidden=[8]", "updater.critic_hidden=[8]", "updater.horizon=8")
SMALL += ("updater.epochs=1", "env.copies=2", "evaluator.episodes=1")


def timeline(*slots):
    """Each slot is a list of rows: its moment, the next one, its reward, and how it ends."""
    start, end, reward, ending = map(np.array, zip(*(row for slot in slots for row in slot), strict=True))
    rows = dict.fromkeys(("observation", "action", "next_observation", "first"), np.zeros(len(start), np.float32))
    rows |= {"terminated": ending == "terminated", "truncated": ending == "truncated"}
    rows |= dict.fromkeys(("reward", f"next_info/{GROUP_SHARE}"), reward.astype(np.float32))
    for key, moment in (("info", start), ("next_info", end)):
        rows[f"{key}/{GROUP_MOMENT}"] = np.stack([np.full(len(start), 7.0), moment], 1)
    return Timeline(Rollout(Steps.from_rows(rows, list(map(len, slots)))))


def returns(line, cut=None):
    value = 0.5 * (line.present >= 0).any(1).astype(np.float32)
    return line.returns(line.share, value, 0.9, 0.8, cut)[line.moment]


@pytest.mark.parametrize(
    ("ending", "advantages"), [("terminated", (1.8932, 1.31, 0.5)), ("truncated", (2.12648, 1.634, 0.95))]
)
def test_a_member_that_leaves_gets_the_return_of_the_group_that_goes_on(ending, advantages):
    """The group earns 1 at each of three steps, and every value is 0.5: GAE's worked example, plus the value."""
    line = timeline([(0, 1, 0.5, "terminated")], [(0, 1, 0.5, ""), (1, 2, 1, ""), (2, 3, 1, ending)])
    assert returns(line) == pytest.approx(np.array([advantages[0], *advantages]) + 0.5)
    assert line.present[:3].tolist() == [[0, 1], [2, -1], [3, -1]]


def test_a_member_that_waits_is_present_until_its_next_turn_and_at_the_end_of_a_rollout():
    line = timeline([(0, 2, 0, "")], [(0, 1, 0, ""), (1, 2, 0, ""), (2, 3, 0, "terminated")])
    assert line.present.tolist() == [[0, 1], [0, 2], [3, 4], [4, -1]]
    assert line.tails.tolist() == [0]


def test_a_return_is_bootstrapped_where_it_is_cut():
    line = timeline([(0, 1, 1, ""), (1, 2, 1, ""), (2, 3, 1, "terminated")])
    assert returns(line, cut=2) == pytest.approx([1 + 0.9 * (0.2 * 0.5 + 0.8 * 1.45), 1.45, 1])


def test_the_critic_ignores_the_order_of_members_and_those_that_are_absent():
    torch.manual_seed(0)
    critic, members = GroupCritic(3, 2, [8]), torch.randn(1, 3, 8)
    two = critic(members[:, :2], torch.tensor([[True, True]])).item()
    assert critic(members.flip(1), torch.tensor([[False, True, True]])).item() == pytest.approx(two, abs=1e-6)
    assert critic(members, torch.tensor([[True, True, True]])).item() != pytest.approx(two, abs=1e-4)
    assert critic(members, torch.tensor([[False, False, False]])).item() == 0


def test_the_baseline_knows_the_others_actions_and_not_the_members_own():
    """Two members toss for 1 each. The value is left with the variance of two tosses, and the baseline of one."""
    write(
        "tosses.py",
        """
        import gymnasium as gym
        from pettingzoo import ParallelEnv

        class Tosses(ParallelEnv):
            possible_agents = ["a_0", "a_1"]
            observation_space = action_space = lambda self, agent: gym.spaces.Discrete(2)

            def reset(self, seed=None, options=None):
                self.agents = list(self.possible_agents)
                return dict.fromkeys(self.agents, 0), {}

            def step(self, actions):
                self.agents, every = [], lambda it: dict.fromkeys(actions, it)
                total = sum(actions.values())
                return every(0), every(total), every(True), {}, every({"runner/group_reward": total})
        """,
    )
    game = ("env=pettingzoo", "env.id=tosses.py:Tosses", "env.teams={a_*:all}", "reward.env.scale=false")
    # The entropy holds the policy at even odds.
    rates = ("updater.entropy=100", "updater.max_grad_norm=null", "updater.lr=linear:1e-2:0", "updater.epochs=20")
    run = train(*SMALL, *game, *rates, "updater.horizon=128", "updater.batch_size=512", "steps=3072", "log_every=512")
    last = {key: series(run, f"a/train/{key}")[-1] for key in ("value", "value_loss", "baseline_loss", "group_size")}
    assert last == pytest.approx({"value": 1, "value_loss": 0.5, "baseline_loss": 0.25, "group_size": 2}, abs=0.08)


@pytest.mark.matrix
@pytest.mark.parametrize(
    "more",
    [
        "env=escape encoder=lstm encoder.size=4 updater.sequence=4",
        "env=escape trainer=pool trainer.workers=1",
        "env=escape trainer=threaded updater.value_clip=0.2",
        "env=escape trainer=episodes",
        "env=tictactoe +coach=self_play coach.self_play.save_every=50",
        "env=simple_spread env.teams={agent_*:all} env.kwargs.continuous_actions=true",
        "env=vector env.id=CartPole-v1",
    ],
)
def test_a_run_in_pieces_equals_an_unbroken_run(more):
    settings = (*SMALL, *more.split(), "steps=300")
    assert fingerprint(in_pieces(*settings, "run_dir=a", stop_after=160)) == fingerprint(train(*settings, "run_dir=b"))


@pytest.mark.slow
def test_a_member_learns_to_leave_for_its_group_which_it_does_not_under_ppo():
    poca = train("agent=poca", "env=escape", "evaluator.episodes=50")
    ppo = train("agent=ppo", "env=escape", "preset=poca_escape", "evaluator.episodes=50")
    assert poca.record["eval"]["mean"] > 0.6 and ppo.record["eval"]["mean"] < 0.3
