import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fingerprint, in_pieces, toy, train

import runner
from runner import InputError
from runner_plugins.horde.declarations import demons_of
from runner_plugins.horde.returns import corrected_errors

RIGHT_EXIT, STEPS = np.arange(1, 6) / 6, [5, 8, 9, 8, 5]
RIGHT_EXIT_BIASED, STEPS_BIASED = [0.6676, 0.8901, 0.9643, 0.9890, 0.9973], [6.011, 6.681, 5.571, 3.868, 1.967]
BIASED = {"name": "fixed", "probabilities": [0.25, 0.75]}
BRIEF = ("evaluator.episodes=1", "evaluator.max_steps=10")
UNDRAWN = ("evaluators.predictions.figures=false", "evaluators.predictions.episodes=2")

WALKS = """
import numpy as np
from runner_plugins.envs.walk import Walk

class Told(Walk):
    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"right": action, **({"left_at": self.position} if rest[2] else {})}

class Walled(Walk):
    '''The mask closes the left exit.'''
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": np.ones(2)}

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"action_mask": np.array([self.position > 0, True])}
"""
PLUGIN = """
import numpy as np
import runner

class Leftward(runner.Cumulant):
    def __call__(self, batch):
        return batch.action == 0

class Tiring(runner.Continuation):
    def __call__(self, batch):
        return np.where(batch.action == 0, 0.5, 1.0)

class Outward(runner.TargetPolicy):
    def probabilities(self, observation):
        right = observation @ [0.2, 0.3, 0.5, 0.7, 0.8]
        return np.stack([1 - right, right], 1)

@runner.hookimpl
def runner_register(registry):
    registry.add("cumulant", "leftward", Leftward)
    registry.add("continuation", "tiring", Tiring)
    registry.add("policy", "outward", Outward)
"""


@pytest.fixture(autouse=True)
def user_files(scratch_folder):
    Path("walks.py").write_text(WALKS)
    Path("mine.py").write_text(PLUGIN)


def declare(demons, owner="agent"):
    """An experiment file for a table of demons, alone or beside an agent."""
    horde = {"hidden": [], "demons": demons}
    values = {"agent": {"name": "horde", **horde}} if owner == "agent" else {"aux": {"name": ["horde"], "horde": horde}}
    Path("demons.yaml").write_text(json.dumps(values | {"evaluators": ["predictions"]}))
    return "demons.yaml", *BRIEF


def alone(demons, *arguments, env="runner_plugins.envs.walk:Walk"):
    quick = ("env.copies=32", "updater.lr=linear:0.05:0", "updater.batch_size=128", "steps=40000")
    return train(*declare(demons), "env=gym", f"env.id={env}", *quick, *UNDRAWN, *arguments)


def predictions(run):
    return json.loads((run.dir / "predictions.json").read_text())


def solve(cumulant, continuation=lambda action, reached: 1, right=(0.5,) * 5):
    """The walk's Bellman equations, solved exactly. `reached` is −1 or 5 at an exit."""
    matrix, gains = np.eye(5), np.zeros(5)
    for state in range(5):
        for action, chance in enumerate((1 - right[state], right[state])):
            reached = state + 2 * action - 1
            gains[state] += chance * cumulant(action, reached)
            if 0 <= reached < 5:
                matrix[state, reached] -= chance * continuation(action, reached)
    return np.linalg.solve(matrix, gains)


@given(st.integers(1, 9), st.lists(st.integers(0, 11), min_size=1, max_size=4), st.integers(0, 99))
def test_returns_are_the_sums_that_define_them(length, n_steps, seed):
    error, decay = np.random.default_rng(seed).random((2, length, len(n_steps)), np.float32)
    found = corrected_errors(error, decay, np.array(n_steps))
    for time, demon in np.ndindex(*error.shape):
        end = min(length, time + (n_steps[demon] or length))
        total = sum(error[later, demon] * decay[time:later, demon].prod() for later in range(time, end))
        assert found[time, demon] == pytest.approx(total, rel=1e-5)


@pytest.mark.slow
def test_the_walk_experiment_answers_all_four_questions():
    run = train("+experiment=horde_walk")
    found, scores = predictions(run), run.record["eval"]["metrics"]
    assert found["right_exit"] == pytest.approx(RIGHT_EXIT, abs=0.02)
    assert found["steps"] == pytest.approx(STEPS, abs=0.3)
    assert found["right_exit_biased"] == pytest.approx(RIGHT_EXIT_BIASED, abs=0.02)
    assert found["steps_biased"] == pytest.approx(STEPS_BIASED, abs=0.3)
    # Under the behaviour, half of all episodes leave on the right. So these were played under the demon's policy.
    assert scores["predictions/right_exit_biased/actual"] > 0.9
    assert scores["predictions/right_exit_biased/bias"] == pytest.approx(0, abs=0.05)
    # A return of 0 or 1 misses its mean p by √(p (1 − p)), and the walk visits its states 1, 2, 3, 2 and 1 times.
    spread = np.average(RIGHT_EXIT * (1 - RIGHT_EXIT), weights=[1, 2, 3, 2, 1]) ** 0.5
    assert scores["predictions/right_exit/rmse"] == pytest.approx(spread, abs=0.03)
    drawn = {file.name for file in (run.dir / "figures").iterdir()}
    assert drawn == {"returns.png", *(f"value-{name}.png" for name in found if name not in ("format", "states"))}


@pytest.mark.slow
def test_without_the_correction_the_biased_questions_get_the_behaviours_answers():
    run = train("+experiment=horde_walk", "agent.correction=false", "steps=60000", "updater.batch_size=64", *UNDRAWN)
    assert predictions(run)["right_exit_biased"] == pytest.approx(RIGHT_EXIT, abs=0.05)
    assert predictions(run)["steps_biased"] == pytest.approx(STEPS, abs=0.5)


def test_every_kind_of_question_gets_its_exact_answer():
    until_middle = {"name": "until_feature", "index": 2}
    demons = {
        "exit": {"continuation": 1, "n_step": 3},
        "exit_biased": {"continuation": 1, "n_step": 2, "policy": BIASED},
        "visits": {"cumulant": {"name": "feature"}, "continuation": 0.5, "each": {"cumulant.index": "1..2"}},
        "rights": {"cumulant": {"name": "info", "key": "right"}, "continuation": 0.5, "scale": -2, "weight": 3},
        "where": {"cumulant": {"name": "info", "key": "left_at", "missing": 0}, "continuation": 1, "scale": 0.25},
        "to_middle": {"cumulant": 0.5, "continuation": until_middle, "trains_encoder": False},
        "to_right": {"cumulant": 0.5, "continuation": {"name": "until_info", "key": "right", "gamma": 0.9}},
        "variance": {"cumulant": {"name": "prediction_error", "of": "exit", "form": "squared"}, "continuation": 1},
        "best": {"continuation": 0.8, "policy": "greedy"},
        "always_left": {"cumulant": 0.2, "continuation": 1, "policy": {"name": "fixed", "action": 0}},
        "mine": {"cumulant": "leftward", "continuation": "tiring", "policy": "outward"},
    }
    expected = {
        "exit": RIGHT_EXIT,
        "exit_biased": RIGHT_EXIT_BIASED,
        "visits_0": solve(lambda action, reached: reached == 1, lambda *_: 0.5),
        "visits_1": solve(lambda action, reached: reached == 2, lambda *_: 0.5),
        "rights": solve(lambda action, reached: -2 * action, lambda *_: 0.5),
        "where": RIGHT_EXIT,
        "to_middle": solve(lambda *_: 0.5, lambda action, reached: reached != 2),
        "to_right": solve(lambda *_: 0.5, lambda action, reached: 0.9 * (1 - action)),
        # Squared TD errors sum to the variance of the return.
        "variance": RIGHT_EXIT * (1 - RIGHT_EXIT),
        "best": 0.8 ** np.arange(4, -1, -1),
        "always_left": 0.2 * np.arange(1, 6),
        "mine": solve(lambda action, _: 1 - action, lambda action, _: 0.5 + action / 2, [0.2, 0.3, 0.5, 0.7, 0.8]),
    }
    run = alone(demons, "plugins=[mine.py]", "evaluators.predictions.most=20", "steps=60000", env="walks.py:Told")
    found = predictions(run)
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, abs=0.05), name
    # Their own policies are deterministic, so their Monte Carlo returns are exact.
    assert run.record["eval"]["metrics"]["predictions/best/rmse"] < 0.03
    assert run.record["eval"]["metrics"]["predictions/always_left/actual"] == pytest.approx(0.4)


@pytest.mark.slow
def test_masks_bind_target_policies_and_control_demons():
    demons = {
        "biased": {"cumulant": 0.1, "continuation": 1, "policy": BIASED},
        "quickest": {"cumulant": -0.2, "continuation": 1, "policy": "greedy"},
    }
    found = predictions(alone(demons, "steps=20000", env="walks.py:Walled"))
    assert found["biased"] == pytest.approx(solve(lambda *_: 0.1, right=[1, *[0.75] * 4]), abs=0.05)
    # The grid's states come without masks, so in the first of them the closed exit counts too.
    assert found["quickest"][1:] == pytest.approx([-0.8, -0.6, -0.4, -0.2], abs=0.03)


def test_a_control_demon_can_be_the_behaviour_and_is_saved_as_the_policy():
    demons = {
        "left": {"cumulant": "feature", "continuation": 0.5, "policy": "greedy"},
        "right": {"continuation": 0.7, "policy": "greedy"},
    }
    for name, paid in (("right", 1), ("left", 0)):
        run = alone(demons, f"agent.follow={name}", "steps=8000", "exploration.epsilon=0.3")
        assert np.mean([value for _, value in run.curve()[-200:]]) == pytest.approx(paid, abs=0.1)
        assert runner.load_policy(run.policy_file).act(4) == paid


def test_a_time_limit_does_not_end_a_demons_sum():
    arguments = (
        "env.max_episode_steps=5",
        "steps=4000",
        "env.copies=1",
        "updater.horizon=8",
        "updater.lr=linear:0.2:0",
    )
    run = alone({"value": {"continuation": 0.9}}, *arguments, env=toy("Constant")[1].removeprefix("env.id="))
    assert predictions(run)["value"] == pytest.approx([10, 10], abs=0.1)
    share = np.mean(0.9 ** np.arange(1, 6))
    assert run.record["eval"]["metrics"]["predictions/value/bootstrapped"] == pytest.approx(share, abs=1e-5)


def test_continuous_actions_are_corrected_by_their_density():
    plugin = PLUGIN.replace("batch.action == 0\n", "batch.action[:, 0]\n")
    Path("mine.py").write_text(plugin)
    demon = {"cumulant": "leftward", "continuation": 0}
    demons = {"even": demon, "pushed": demon | {"policy": {"name": "gaussian", "mean": 1, "std": 0.5}}}
    env = toy("Constant")[1].removeprefix("env.id=")
    run = alone(demons, "plugins=[mine.py]", "env.kwargs={continuous:true,length:50}", "steps=10000", env=env)
    # The mean of a half-normal distribution lies σ √(2 / π) from its mode.
    half_normal = 1 - 0.5 * (2 / np.pi) ** 0.5
    assert (predictions(run)["even"][0], predictions(run)["pushed"][0]) == pytest.approx((0, half_normal), abs=0.04)
    assert run.record["eval"]["metrics"]["predictions/pushed/actual"] == pytest.approx(half_normal, abs=0.1)


BESIDE = {
    "ppo": ("updater.horizon=32", "updater.epochs=1", "updater.lr=1e-5"),
    "a2c": ("updater.lr=1e-5",),
    "trpo": ("updater.horizon=32", "updater.epochs=1", "updater.max_kl=1e-4", "updater.cg_steps=2"),
    "reinforce": ("updater.lr=1e-5", "steps=60000"),
    "dqn": ("updater.warmup=100", "updater.update_every=32", "env.copies=8", "exploration.epsilon=0.8"),
}
SLOW = pytest.mark.slow


@pytest.mark.matrix
@pytest.mark.parametrize(
    "agent", ["ppo", "dqn", *(pytest.param(it, marks=SLOW) for it in ("a2c", "trpo", "reinforce"))]
)
def test_demons_beside_an_agent_learn_about_a_policy_that_it_does_not_follow(agent):
    file = declare({"exit": {"continuation": 1, "policy": BIASED}}, owner="aux")
    arguments = ("env=walk", "steps=16000", "aux.horde.lr=linear:0.05:0", "agent.normalise=false", *UNDRAWN)
    run = train(*file, f"agent={agent}", *arguments, *BESIDE[agent])
    assert predictions(run)["exit"] == pytest.approx(RIGHT_EXIT_BIASED, abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_only_demons_that_train_the_encoder_change_the_agent(agent):
    settings = (f"agent={agent}", "env=walk", "encoder=mlp", "steps=512", *BESIDE[agent], "updater.lr=1e-3", *BRIEF)
    plain = fingerprint(train(*settings))[0]
    beside = (*settings, "aux=[horde]", "aux.horde.demons.steps={cumulant:100}")
    assert fingerprint(train(*beside))[0] == plain
    shaping = (*beside, "aux.horde.demons.steps.trains_encoder=true")
    assert fingerprint(train(*shaping))[0] != plain
    # The norm of a gradient with more zeros in it is summed in another order, and rounds differently.
    uncut = "updater.max_grad_norm=null"
    weightless = train(*shaping, uncut, "aux.horde.demons.steps.weight=0")
    assert fingerprint(weightless)[0] == fingerprint(train(*settings, uncut))[0]


MIXED = {
    "value": {"trains_encoder": True},
    "best": {"policy": "greedy", "trains_encoder": True, "n_step": 3},
    "angle": {"cumulant": {"name": "feature", "index": 2}, "policy": BIASED, "trains_encoder": False},
}


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("owner", "settings"),
    [
        ("agent", ("agent.follow=best", "encoder=lstm", "updater.horizon=16")),
        ("aux", ("agent=ppo", "encoder=lstm", "updater.horizon=16", "updater.epochs=1")),
        ("aux", ("agent=dqn", "encoder=mlp", *BESIDE["dqn"], "aux.horde.buffer_size=200")),
    ],
    ids=["alone", "ppo", "dqn"],
)
def test_a_horde_resumes_bit_for_bit_however_often_it_is_evaluated(owner, settings):
    arguments = (*declare(MIXED, owner), "env=cartpole", "preset=none", "steps=768", *UNDRAWN, *settings)
    pieces = in_pieces(*arguments, "run_dir=pieces", "evaluators.predictions.every=300", stop_after=380)
    whole = train(*arguments, "run_dir=whole")
    assert (fingerprint(pieces), predictions(pieces)) == (fingerprint(whole), predictions(whole))


def test_a_family_counts_through_its_keys_in_alphabetical_order_the_last_one_fastest():
    family = {"cumulant": "feature", "each": {"cumulant.index": "0..1", "continuation": [0.5, 0]}}
    demons = demons_of(runner.compose(declare({"next": family})).part("agent"))
    found = {it.name: (it.continuation.settings.gamma, it.cumulant.settings.index) for it in demons}
    assert found == {"next_0": (0.5, 0), "next_1": (0.5, 1), "next_2": (0, 0), "next_3": (0, 1)}


def test_the_order_of_demons_is_no_part_of_a_run_and_the_code_of_their_parts_is():
    def run(*names):
        return alone({name: {"cumulant": "leftward"} for name in names}, "plugins=[mine.py]", "steps=1")

    first = run("a", "b")
    assert run("b", "a").dir == first.dir
    Path("mine.py").write_text(PLUGIN.replace("action == 0\n", "action == 1\n"))
    assert run("a", "b").dir != first.dir


@pytest.mark.matrix(3)
@pytest.mark.parametrize(
    ("demon", "more", "message"),
    [
        ({"cumulant": {"name": "feature", "index": 5}}, (), "names feature 5, and the observation has only features 0"),
        ({"cumulant": {"name": "feature", "key": "speed"}}, (), "names the feature speed"),
        ({"continuation": {"name": "until_feature", "index": 9}}, (), "names feature 9"),
        ({"cumulant": {"name": "info", "key": "lives"}}, (), "'lives', which the env's info lacks"),
        ({"cumulant": "pixel_change"}, (), "needs an image"),
        ({"cumulant": "rewrd"}, (), "Did you mean reward?"),
        ({"cumulant": {"name": "feature", "indx": 1}}, (), "Did you mean agent.demons.asked.cumulant.index?"),
        ({"cumulant": {"name": "prediction_error", "of": "asked"}}, (), "reads errors itself"),
        ({"continuation": 1.5}, (), "from 0 to 1"),
        ({"policy": BIASED}, ("agent.probabilities=[1,0]",), "takes action 1, which the behaviour never would"),
        ({"policy": "greedy"}, ("agent.probabilities=[0,1]",), "takes action 0, which the behaviour never would"),
        ({"policy": "outward"}, ("agent.probabilities=[1,0]", "plugins=[mine.py]"), "takes action 1, which"),
        ({"policy": {"name": "fixed", "action": 2}}, (), "only actions 0 to 1"),
        ({"policy": {"name": "fixed", "probabilities": [0.5, 0.6]}}, (), "with a sum of 1"),
        ({"each": {"cumulant.value": "0..999999999"}}, (), "limit of 100,000"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused_by_the_demons_name(demon, more, message):
    with pytest.raises(InputError) as refusal:
        alone({"asked": demon}, "steps=1", *more)
    assert message in str(refusal.value) and "demons.asked" in str(refusal.value)


@pytest.mark.parametrize(
    ("demon", "more", "message"),
    [
        ({"trains_encoder": True}, ("agent=trpo",), "the demon asked would train it"),
        ({"policy": BIASED}, ("agent=dqn", "exploration.epsilon=0"), "the demon asked takes actions"),
        ({"policy": "fixed"}, ("agent=sac", "env=pendulum"), "asked.policy picks among discrete"),
        ({"policy": "gaussian"}, ("agent=td3", "env=pendulum", "updater.warmup=0"), "asked.policy is learned off"),
    ],
)
def test_an_agent_that_cannot_serve_a_demon_says_so(demon, more, message):
    with pytest.raises(InputError, match=message):
        train(*declare({"asked": demon}, owner="aux"), "preset=none", "steps=20", *more)
