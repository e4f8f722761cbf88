"""Another tool's word, flag or spelling gets our key in the error."""

import re

import manual
import pytest
import surface
from support import refusal

import runner
from runner.core.other_words import ADVICE, WORDS

TYPED = {
    "num_envs=4": "Did you mean env.copies?",
    "+num_envs=4": "Did you mean env.copies?",
    "env.n_envs=4": "Did you mean env.copies?",
    "updater.num_envs=4": "Did you mean env.copies?",
    "total_timesteps=9": "Did you mean steps?",
    "n_steps=8": "Did you mean updater.horizon?",
    "agent=dqn n_steps=3": "Did you mean updater.n_step?",
    "updater.num_steps=8": "Did you mean updater.horizon?",
    "updater.ent_coef=0.1": "Did you mean updater.entropy?",
    "agent=sac updater.ent_coef=0.1": "Did you mean updater.temperature?",
    "agent.learning_rate=0.1": "Did you mean updater.lr?",
    "agent.lr=0.1": "Did you mean updater.lr?",
    "+reward=rnd reward.rnd.learning_rate=0.1": "Did you mean reward.rnd.lr?",
    "behaviours.red.updater.learning_rate=0.1": "Did you mean behaviours.red.updater.lr?",
    "time_horizon=64": "Did you mean updater.bootstrap_every?",
    "env.max_steps=5": "Did you mean env.max_episode_steps?",
    "env.discount=0.5": "env.kwargs.discount",
    "updater.learning_starts=5": "updater=dqn",
    "anneal_lr=true": "updater.lr=linear:",
    "normalize=true": "Did you mean agent.normalise?",
    "updater.optimizer=torch.optim.SGD": "Did you mean updater.optimiser?",
    "behaviors.red.agent=dqn": "Did you mean behaviours?",
    "agent=dqn updater.prioritized=true": "Did you mean updater.prioritised?",
    "agent=dqn replay=prioritized": "Did you mean replay=prioritised?",
    "trainer.ranks=2": "It is a setting of: trainer=distributed",
    "agent=tqc updater.n_critics=5": "Did you mean updater.critic_count?",
    "agent=sac updater.alpha=0.2": "Did you mean updater.temperature?",
    "agent=iql updater.temperature=3": "Did you mean updater.beta?",
    "agent=sac replay.alpha=0.2": "It is a setting of: replay=prioritised",
    "agent=sac replay.buffer_size=9": "Did you mean updater.buffer_size or updater.rollout_size?",
    "agent=sac trainer.demos=games": "Did you mean replay.demos?",
    "agent=bc demos=games": "Did you mean trainer.demos or replay.demos?",
    "agent=sac demos=games": "Did you mean replay.demos?",
    "reward=[gail] demos=games": "Did you mean replay.demos or reward.gail.demos?",
    "agent=td3bc alpha=2": "Did you mean updater.alpha?",
    "beta=0.005": "Did you mean updater.entropy?",
    "updater.beta=0.005": "Did you mean updater.entropy?",
    "buffer_size=2048": "Did you mean updater.rollout_size?",
    "agent=sac buffer_size=2048": "Did you mean updater.buffer_size?",
    "epsilon=0.2": "Did you mean updater.clip?",
    "agent=dqn epsilon=0.2": "Did you mean exploration.epsilon?",
    "agent=dqn start_e=1": "exploration.epsilon=linear:",
    "agent=sac policy_frequency=2": "key is updater.policy_delay, which the selected parts do not have",
    "agent=sac env=pendulum exploration=sde log_std_init=-2": "Did you mean exploration.log_std?",
    "use_sde=true": "exploration=sde",
    "agent=her": "replay=her",
    "agent=dqn replay=mine.py:Mine": "replay._target_=mine.py:Mine",
    "--env=Builds/Game": "env=unity env.path=Builds/Game",
    "--run-id first": "study=first",
    "--resume": "The same command resumes",
    "--force": "fresh=true",
    "--num-envs 4": "env.copies=4",
    "--env-id CartPole-v1": "env=CartPole-v1",
    "--gamma 0.9": "updater.gamma=0.9",
    "selftest cuda": "Did you mean device=cuda?",
}


@pytest.mark.matrix(5)
@pytest.mark.parametrize("typed", TYPED)
def test_the_error_names_our_key(typed, capsys):
    assert TYPED[typed] in refusal(capsys, *typed.split())


@pytest.mark.parametrize("typed", ["agent=tqc updater.drop=25", "agent=iql"])
def test_a_built_in_file_is_not_blamed_for_what_it_does_not_say(typed, capsys):
    assert ".yaml" not in refusal(capsys, "env=pendulum", *typed.split())


def test_such_a_word_is_free_for_a_key_of_ones_own():
    assert runner.compose(["+num_envs=3", "env.copies=${num_envs}"]).part("env").settings.copies == 3


def test_every_key_that_is_suggested_exists_and_no_word_hides_one():
    keys = surface.held()["keys"]
    registry, known = surface.built_in().registry, set(keys["run"])
    for key, kind in registry.keys.items():
        for name in registry.names(kind):
            prefix = f"{key}.{name}" if key in registry.several else key
            known |= {key, *(f"{prefix}.{it}" for it in keys[f"{kind} {name}"])}
    assert set(WORDS) <= known
    assert not known & {*" ".join(WORDS.values()).split(), *ADVICE}


def test_the_glossary_shows_the_table():
    rows = re.findall(r"^\| `(\S+)` \| (.*) \|$", (manual.CHECKOUT / "docs/glossary.md").read_text(), re.MULTILINE)
    assert {key: re.sub("[`,]", "", words) for key, words in rows} == WORDS
