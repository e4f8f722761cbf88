import re
from pathlib import Path

import numpy as np
import pytest
from support import awkward, refusal, toy, write

from runner.cli.checking import learning, probe_env
from runner.cli.main import run_command
from runner.parts.shipped import built_in_folder

slow = pytest.mark.slow
ROLLOUT = "        rollout = Rollout(self.steps)\n"
RATE = "lr = settings.lr(self.progress)"
AGENT = """
import torch
from runner_plugins.algorithms.agents.stochastic import Stochastic

class Agent(Stochastic):
    actions = ("discrete",)
"""
SHIFTED = """
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.shift = torch.randn(self.encoder.size)

    def distribution(self, features, mask=None):
        return super().distribution(features + self.shift, mask)
"""
TIME_LIMIT_ENDS = {ROLLOUT: "        self.steps.terminated |= self.steps.truncated\n" + ROLLOUT}
NO_VALUES = {"def estimate_values": "def unused"}
#: Each bug: the edits that plant it in a new plugin, the check that it must fail, and a word of the explanation.
BUGS = {
    "a time limit is terminal": (TIME_LIMIT_ENDS, "time limits", "treated as terminal"),
    "the same, with no values shown": (TIME_LIMIT_ENDS | NO_VALUES, "time limits", "treated as terminal"),
    "a flipped advantage": ({"standardise(rollout.advantage)": "-standardise(rollout.advantage)"}, "learning", "sign"),
    "state left out": (
        {"    def update(": '    transient = ("critic_optimiser",)\n\n    def update('},
        "exact resume",
        "not restored: updater.critic_optimiser\n",
    ),
    "no end is terminal": (
        {
            ROLLOUT: "        self.steps.truncated |= self.steps.terminated\n        self.steps.terminated[:] = 0\n"
            + ROLLOUT
        },
        "constant reward",
        "no future",
    ),
    "gamma is ignored": ({"settings.gamma,": "0.95,"}, "discounting", "updater.gamma"),
    "an unseeded generator": (
        {RATE: RATE + " * __import__('random').SystemRandom().uniform(0.9, 1)"},
        "same seed",
        "self.rng",
    ),
    "a tensor that is not saved": (
        {'    actions = ("discrete",)\n': '    actions = ("discrete",)\n' + SHIFTED},
        "saved policy",
        "register_buffer",
    ),
    "a crash": ({RATE: "lr = settings.rate"}, "learning", "AttributeError"),
}


def check(capsys, *words):
    """The exit status, the names of the checks with each verdict, and the report."""
    capsys.readouterr()
    status, report = run_command(["check", *words]), capsys.readouterr().out
    verdicts = {"FAILED": [], "warning": [], "ok": [], "skipped": []}
    for verdict, name in re.findall(r"^  (FAILED|warning|ok|skipped) +([a-z ]+):", report, re.MULTILINE):
        verdicts[verdict].append(name)
    print(report)
    return status, verdicts, report


def plant(edits):
    """A new plugin, for discrete actions only so that it is examined once, with these edits."""
    assert run_command(["new-plugin", "demo"]) == 0
    text = Path("demo/runner_demo.py").read_text().replace("@runner.hookimpl", AGENT + "\n@runner.hookimpl")
    text = text.replace('agent="stochastic"', 'agent="buttons"') + '    registry.add("agent", "buttons", Agent)\n'
    for old, new in edits.items():
        assert text.count(old) == 1
        text = text.replace(old, new)
    write("planted.py", text)
    return "plugins=[planted.py]", "agent=demo"


def test_the_probe_envs_answers_are_those_of_value_iteration():
    env, values = probe_env.ProbeEnv(), dict.fromkeys(probe_env.STATES, 0.0)

    def worth(state, action):
        env.shares = {state: 1.0}
        following, reward, terminated, _, _ = env.step(action)
        return reward + 0.5 * values[probe_env.STATES[following.argmax()]] * (not terminated)

    for _ in range(40):
        values = {state: max(worth(state, 0), worth(state, 1)) for state in values}
    assert (
        [values[f"{name}+"] for name in probe_env.VALUES]
        == pytest.approx([1, 0.5, 2])
        == list(probe_env.VALUES.values())
    )
    for name in probe_env.CHOICES:
        assert [np.argmax([worth(name + variant, action) for action in (0, 1)]) for variant in "+-"] == [1, 0]


def test_a_sound_plugin_passes_every_check_and_nothing_is_left(capsys):
    status, verdicts, _ = check(capsys, *plant({}))
    assert (status, len(verdicts["ok"])) == (0, 7)
    assert {path.name for path in Path().iterdir()} - {"__pycache__"} == {"demo", "planted.py"}


@pytest.mark.slow
@pytest.mark.parametrize("bug", [pytest.param(bug, marks=() if bug == "state left out" else slow) for bug in BUGS])
def test_a_planted_bug_fails_for_the_right_reason(capsys, bug):
    edits, name, explanation = BUGS[bug]
    status, verdicts, report = check(capsys, *plant(edits))
    assert (status, verdicts["FAILED"][0]) == (1, name)
    assert explanation in report or explanation in " ".join(report.split())
    # These also spoil what other checks measure: where a last reward is worth 2, so is the step before it worth 1.
    assert len(verdicts["FAILED"]) == 1 or bug in ("gamma is ignored", "no end is terminal", "a crash")


@slow
@pytest.mark.parametrize("agent", sorted(file.stem for file in (built_in_folder() / "agent").glob("*.yaml")))
def test_every_built_in_agent_passes(capsys, agent):
    needs = {"bc": ("env=cartpole", "trainer.demos=demos"), "mappo": ("env=simple_spread",)}
    if agent == "bc":
        assert run_command(["record", "env=cartpole", "demos=demos", "episodes=3", "by=random"]) == 0
    status, verdicts, _ = check(capsys, f"agent={agent}", *needs.get(agent, ()))
    # A horde only predicts: it has no reward to earn.
    assert (status, set(verdicts["skipped"])) == (0, {"learning"} if agent in ("horde", *needs) else set())


@slow
def test_an_agent_is_probed_through_hindsight_replay(capsys):
    status, verdicts, _ = check(capsys, "agent=dqn", "replay=her")
    assert (status, verdicts["skipped"]) == (0, []) and "time limits" in verdicts["ok"]


@slow
def test_the_example_package_passes(capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/runner-pqn")
    write("pqn.py", "from runner_pqn import runner_register")
    assert check(capsys, "plugins=[pqn.py]", "agent=pqn")[0] == 0


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("env", "failed", "warned"),
    [
        (("env=cartpole",), [], []),
        (toy("Untidy"), [], []),
        (toy("Clock"), [], ["reused arrays", "seeding"]),
        (toy("Constant"), [], ["episodes", "seeding"]),
        (awkward("Masked", place="info"), [], []),
        (awkward("Faulty", fault="observation"), ["spaces"], []),
        (awkward("Faulty", fault="shape"), ["spaces"], []),
        (awkward("Unseeded", length=5), ["seeding"], []),
        (awkward("Sharing"), ["separate copies"], ["seeding"]),
        (awkward("Tiring"), [], ["seeding"]),
        (awkward("TiringUnseen"), ["exact resume"], ["seeding"]),
        (awkward("TiringAndSaved"), [], ["seeding"]),
    ],
    ids=lambda value: " ".join(word.rpartition(":")[2] for word in value if word != "env=gym"),
)
def test_an_env_gets_the_findings_that_it_deserves(capsys, env, failed, warned):
    status, verdicts, _ = check(capsys, *env)
    assert (status, verdicts["FAILED"], verdicts["warning"]) == (len(failed), failed, warned)


def test_a_mistake_in_the_command_is_bad_input_and_no_finding(capsys):
    assert "runner check agent=NAME" in refusal(capsys, "check")
    assert "Did you mean agent=ppo?" in refusal(capsys, "check", "agent=pop")
    assert "add an env=" in refusal(capsys, "check", "agent=mappo")
    assert "There is no file" in refusal(capsys, "check", "env=missing.py:Env")


@pytest.mark.parametrize(("value", "verdict"), [(0.79, "FAILED"), (0.81, "ok"), (1.19, "ok"), (1.21, "FAILED")])
def test_a_value_passes_within_20_percent_of_the_known_one(value, verdict):
    assert learning._judge("constant reward", {"end+": 1, "end-": 1, "once": value}).verdict == verdict
