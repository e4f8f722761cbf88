"""Every agent in every trainer."""

import pytest
from probing import CONTINUOUS, INVALID, VALID, assert_resumes_after_kill_9, small
from support import fingerprint, in_pieces, train

import runner

ALWAYS = {("trpo", "steps"), ("reinforce", "episodes"), ("sac", "threaded"), ("dqn", "episodes")}


def settings_for(agent, trainer=None):
    task = ("env=pendulum", "env.max_episode_steps=25") if agent in CONTINUOUS else ("env=cartpole",)
    return *small(agent, trainer), *task, "updater.lr=linear:1e-3:0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "trainer"), [pytest.param(*pair, marks=() if pair in ALWAYS else pytest.mark.slow) for pair in VALID]
)
def test_a_pair_in_pieces_equals_an_unbroken_run(agent, trainer):
    settings = (*settings_for(agent, trainer), "steps=400")
    assert fingerprint(in_pieces(*settings, "run_dir=a", stop_after=150)) == fingerprint(train(*settings, "run_dir=b"))


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "trainer"), VALID)
def test_every_valid_pair_resumes_bit_for_bit_after_kill_9(agent, trainer):
    assert_resumes_after_kill_9(*settings_for(agent, trainer), steps=500)


@pytest.mark.parametrize(("agent", "trainer"), INVALID)
def test_every_invalid_pair_is_refused_with_the_reason_and_the_trainers_that_work(agent, trainer):
    with pytest.raises(runner.InputError, match=f"(?s){INVALID[agent, trainer]}.*trainer=episodes, trainer=pool"):
        train(f"agent={agent}", f"trainer={trainer}")
