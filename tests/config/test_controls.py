"""What the docs offer as a control differs from its experiment in one thing."""

import pytest

import runner


@pytest.mark.slow
def test_mappo_differs_from_ppo_only_in_the_critic():
    for words in (["env=simple_spread"], ["env=opposites"], ["experiment=mappo_spread"]):
        assert differences(words, "agent=ppo", "agent=mappo") == {"agent.name", "updater.central_critic"}


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("experiment", "control", "part"),
    [
        ("unreal_pixels", "aux=[]", "aux"),
        ("doorkey_curriculum", "coach=[]", "coach"),
        ("rnd_minigrid", "reward=[env]", "reward"),
    ],
)
def test_a_control_that_the_docs_offer_differs_in_one_part(experiment, control, part):
    found = differences([f"experiment={experiment}"], "seed=0", control)
    assert {key.partition(".")[0] for key in found} == {part} and not any(".env." in key for key in found)


def differences(words, one, other):
    space = runner.provisional.Space(words)
    first, second = (runner.provisional.flatten(space.config(it).plain()) for it in (one, other))
    return {key for key in first | second if first.get(key) != second.get(key)}
