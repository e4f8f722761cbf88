"""`runner report`, on copies of real runs whose scores are set by the test."""

# ruff: noqa: F811

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from copied_runs import make, report, table, template  # noqa: F401
from support import TINY, refusal, train, write

from runner.cli.main import run_command
from runner_plugins.apps.report.curves import band, read_series


def test_a_clear_winner_is_named_and_equals_are_not_told_apart(make, report):
    for env, top in (("cartpole", 500), ("acrobot", 50)):
        make(top * np.linspace(0.8, 1, 10), "ppo", env)
        make(top * np.linspace(0.1, 0.5, 10), "a2c", env)
        make(top * np.linspace(0.09, 0.5, 10), "dqn", env)
    assert "warning" not in report("runs", figures=True)
    assert [it["verdict"] for it in table("improvement")] == ["ppo is better"] * 2 + ["no detectable difference"]
    assert [float(it["IQM normalised score"]) for it in table("summary")] == pytest.approx([0.9, 0.3, 0.295])
    page = Path("runs/report/report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 5
    assert len([file for file in Path("runs/report").glob("*.pdf") if file.read_bytes().startswith(b"%PDF")]) == 5


def test_the_best_run_of_a_task_is_the_best_groups_and_not_a_lucky_one(make, capsys, monkeypatch):
    make([10, 11, 99, 12, 13], "a2c")
    make([50.0, 70.0, 60.0, 55.0, 65.0], "ppo")
    make([-5.0, -4.0, -3.0, -1.0, -2.0], "a2c", "acrobot")
    make([-9, -8, -7, -6, -9], "ppo", "acrobot")
    monkeypatch.setattr("runner_plugins.apps.report.command.save_figures", lambda *_: [])
    assert run_command(["report"]) == 0
    assert [list(it.values()) for it in table("best")] == [
        ["acrobot", "a2c", "-1.0", "runs/default/run-13/seed-3"],
        ["cartpole", "ppo", "70.0", "runs/default/run-6/seed-1"],
    ]
    printed = capsys.readouterr()
    assert "runs/default/run-6/seed-1" in printed.out and "Each group has only 5 seeds" in printed.err


def test_groups_are_named_by_what_differs_and_tuning_for_a_task_is_no_difference(make, report):
    for env, epochs in (("cartpole", 20), ("acrobot", 4)):
        for lr in (0.1, 0.2):
            make([1, 2], "ppo", env, {"updater.lr": lr, "updater.epochs": epochs, "preset": f"ppo_{env}"})
        make([1, 2], "dqn", env, {"updater.lr": 0.5})
    assert "Unequal tuning on cartpole" in report()
    assert {it["group"]: (it["tasks"], it["presets"]) for it in table("summary")} == {
        "ppo updater.lr=0.1": ("2", "ppo_acrobot, ppo_cartpole"),
        "ppo updater.lr=0.2": ("2", "ppo_acrobot, ppo_cartpole"),
        "dqn": ("2", "none"),
    }


def test_a_preset_or_a_part_stands_for_the_settings_that_come_with_it(make, report):
    make([1], settings={"preset": "ppo_cartpole", "updater.epochs": 20, "updater.gamma": 0.98})
    make([2])
    make([3], "a2c", settings={"updater.name": "trpo", "updater.max_kl": 0.1})
    make([4], "a2c")
    make([5], "a2c", settings={"env.max_episode_steps": 9})
    report()
    assert [(it["task"], it["group"]) for it in table("runs")] == [
        ("cartpole", "a2c updater=ppo"),
        ("cartpole", "a2c updater=trpo"),
        ("cartpole", "ppo preset=none"),
        ("cartpole", "ppo preset=tuned"),
        ("cartpole env.max_episode_steps=9", "a2c updater=ppo"),
    ]


def test_it_warns_of_all_that_makes_a_comparison_unfair(make, report):
    make([1, 2, 3])
    make([1, 2], "a2c", settings={"steps": 900}, record={"versions": {"torch": "0.1"}})
    make([9], "dqn", record={"status": "failed"})
    make([9], "sac", record={"status": "running"})
    make([1], env="acrobot")
    make([1])
    (make([1], "td3").dir / "run.json").write_text("{")
    said, page = report(), Path("runs/report/report.html").read_text()
    for warning in (
        "failed, and so left out: dqn on cartpole (seed 0)",
        "dead, and so left out: sac on cartpole",
        "Missing seeds, which other groups have: a2c on cartpole (seed 2)",
        "run twice, and count once: ppo on cartpole (seed 0)",
        "Unequal budgets on cartpole: 900 steps for a2c; 100 steps for ppo",
        "Mixed code. The runs differ in torch (0.1,",
        "An interval for one task takes 5",
        "Not every group has finished runs on acrobot",
        "A run is left out",
    ):
        assert warning in said
        assert warning in page
    assert [(it["group"], it["runs"]) for it in table("summary")] == [("ppo", "3"), ("a2c", "2")]


def test_seeds_with_one_parent_or_the_same_weights_are_not_passed_off_as_independent(make, report):
    make([1, 2], "ppo", settings={"init_from": "clone"})
    make([1, 2], "a2c", record={"weights_sha256": "same"})
    make([1], "dqn", settings={"init_from": "clone"}, record={"weights_sha256": "same"})
    assert "differ only in their evaluation: a2c on cartpole (seed 0, 1)." in report()
    assert {it["group"] for it in table("scores")} == {"ppo (one parent)", "a2c", "dqn"}


def test_an_envs_own_settings_make_tasks_and_how_it_is_stepped_makes_groups(make, report):
    for size in (5, 20):
        for copies in (1, 2):
            make([1], env="maze", settings={"env.size": size, "env.copies": copies})
    report()
    assert {(it["task"], it["group"]) for it in table("runs")} == {
        (f"maze env.size={size}", f"ppo env.copies={copies}") for size in (5, 20) for copies in (1, 2)
    }


HIDE = {"name": "runner_plugins.envs.hidden:Hide", "indices": [1, 3]}


@pytest.mark.parametrize(
    ("settings", "tasks"),
    [
        ({"env.name": "cartpole_no_velocity", "env.wrappers": [HIDE]}, 2),
        ({"env.wrappers": [HIDE]}, 2),
        ({"env.wrappers": [{"name": "TimeLimit", "max_episode_steps": 9}]}, 2),
        ({"env.id": "CartPole-v0"}, 2),
        ({"env.kwargs": {"sutton_barto_reward": True}}, 2),
        ({"env.wrappers": ["NormalizeObservation"]}, 1),
        ({"env.frame_stack": 4}, 1),
    ],
    ids=str,
)
def test_runs_share_a_task_only_if_their_returns_mean_the_same(make, report, settings, tasks):
    make([1, 2])
    make([3, 4], settings=settings)
    assert "twice" not in report()
    rows = table("scores")
    assert sorted(float(it["mean"]) for it in rows) == [1.5, 3.5]
    assert (len({it["task"] for it in rows}), len({it["group"] for it in rows})) == (tasks, 3 - tasks)


PAID = """
import gymnasium as gym, numpy as np, pathlib, wage

class Paid(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), wage.HOURS * float(pathlib.Path("rate.txt").read_text()), True, False, {}
"""


def test_other_data_makes_another_task_and_a_plugin_does_not(report):
    for name, text in {"paid.py": PAID, "wage.py": "HOURS = 2", "rate.txt": "1", "nothing.py": ""}.items():
        write(name, text)
    words = (*TINY, "steps=32", "env=gym", "env.id=paid.py:Paid")
    train(*words)
    train(*words, "seed=1", "plugins=[nothing.py]")
    write("rate.txt", "100")
    train(*words)
    report()
    rows = table("scores")
    assert [(it["group"], it["seeds"], it["mean"]) for it in sorted(rows, key=lambda it: float(it["mean"]))] == [
        ("ppo", "2", "2.0"),
        ("ppo", "1", "200.0"),
    ]


def test_one_config_on_other_inputs_is_not_taken_for_a_repeat(make, report):
    make([1])
    make([2]).dir.parent.rename("runs/default/run-0.2")
    report()
    assert {it["group"]: it["mean"] for it in table("scores")} == {"ppo inputs=1": "1.0", "ppo inputs=2": "2.0"}


def test_a_wrapper_that_the_user_vouches_for_makes_a_group(make, report):
    make([1, 2])
    make([3, 4], settings={"env.wrappers": ["mine.py:Sharpen"]})
    report("--same-task", "env.wrappers")
    assert [(it["task"], it["group"]) for it in table("scores")] == [
        ("cartpole", "ppo env.wrappers=[mine.py:Sharpen]"),
        ("cartpole", "ppo env.wrappers=[]"),
    ]


def test_three_seeds_get_no_interval(make, report):
    make([1, 2, 6])
    report()
    (row,) = table("scores")
    assert (row["IQM return low"], row["IQM return high"], float(row["mean"])) == ("", "", 3)


def test_five_runs_that_all_learn_do_not_rule_out_that_three_in_ten_fail(make, report):
    """Five such runs all learn 17% of the time, and the middle half of their scores has a mean of 452."""
    make([498, 499, 500, 500, 500], start=20)
    report()
    # Nor that 45% do, which they miss one time in twenty: two fifths of that middle half are failures.
    assert float(table("scores")[0]["IQM return low"]) == pytest.approx(0.4 * 20 + 0.6 * 499, abs=2)


def test_a_baseline_cannot_fail_to_learn_so_its_interval_is_that_of_its_own_scores(make, report):
    make([-207, -143, -187, -223, -129], start=-1200)
    make([-158, -141, -146, -140, -122], "random", settings={"agent.part": "random"}, record={"updates": 0})
    report()
    (row,) = (it for it in table("scores") if "random" in it["group"])
    # Student's interval for their mean is -158 to -125.
    assert -165 < float(row["IQM return low"]) < -155 and -130 < float(row["IQM return high"]) < -118


def test_groups_of_one_seed_take_nothing_from_a_lead(make, report):
    make([11, 12, 13, 14, 15], "ppo")
    make([6, 7, 8, 9, 10], "a2c")
    for agent in ("dqn", "sac", "td3"):
        make([0], agent)
    report()
    assert table("improvement")[0]["verdict"] == "ppo is better"


def test_a_lead_that_would_count_alone_does_not_among_many_pairs(make, report):
    """Five wins out of five have a two-sided p of 0.008, which is above 0.05 shared among 15 pairs."""
    make([11, 12, 13, 14, 15])
    make([1, 2, 3, 4, 5], "a2c")
    report()
    assert [it["verdict"] for it in table("improvement")] == ["ppo is better"]
    for agent in ("dqn", "sac", "td3", "trpo"):
        make([1, 2, 3, 4, 5], agent)
    report()
    assert [it["verdict"] for it in table("improvement")] == ["no detectable difference"] * 15


def test_beyond_six_groups_only_the_best_is_compared_with_the_others(make, report):
    for number in range(6):
        make([number], settings={"updater.lr": number / 100})
    report()
    assert len(table("improvement")) == 6 * 5 / 2
    make([99], settings={"label": "Best"})
    report()
    assert [next(iter(it.values())) for it in table("improvement")] == ["Best"] * 6


def test_only_the_tasks_that_every_group_has_are_pooled(make, report):
    make([100], "ppo")
    make([50], "a2c")
    make([1], "a2c", "acrobot")
    report()
    assert {it["group"]: float(it["IQM normalised score"]) for it in table("summary")} == {"ppo": 1, "a2c": 0.5}


def test_a_group_does_not_win_by_losing_its_failed_runs(make, report):
    make([0] * 10, record={"status": "failed"})
    for folder in Path("runs/default").glob("*/seed-[0-4]"):
        shutil.rmtree(folder)
    make([11, 12, 13, 14, 15])
    make(range(1, 11), "a2c")
    report()
    assert [it["verdict"] for it in table("improvement")] == ["no detectable difference"]
    assert [it["failed runs"] for it in table("scores")] == ["5", "0"]


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}


def test_a_report_replaces_and_deletes_its_own_files_and_no_others(make, report):
    make([1, 2])
    make([3, 4], "a2c")
    mine = {name: write(f"paper/{name}", name).read_bytes() for name in ("iqm.tex", "normalisation.csv", "summary.pdf")}
    report("--out", "paper")
    mine["improvement.md"] = write("paper/improvement.md", "edited").read_bytes()
    shutil.rmtree("runs/default/run-2")
    shutil.rmtree("runs/default/run-3")
    report("--out", "paper")
    found = contents("paper")
    assert mine.items() <= found.items() and "improvement.csv" not in found and b"a2c" not in found["summary.tex"]


@pytest.mark.matrix
@pytest.mark.parametrize("reported_before", [False, True])
def test_a_report_that_would_overwrite_the_users_file_writes_nothing(make, report, capsys, reported_before):
    make([1, 2])
    report(*(["--out", "paper"] if reported_before else []))
    make([3, 4], "a2c")
    write("paper/summary.tex", "A week of work")
    before = contents("paper")
    assert "paper holds summary.tex" in refusal(capsys, "report", "--out", "paper")
    assert contents("paper") == before


def test_a_report_from_before_there_were_checksums_is_kept(make, report):
    make([1, 2])
    report()
    Path("runs/report/.runner-report.json").unlink()
    before = contents("runs/report")
    make([3, 4], "a2c")
    report()
    assert contents("runs/report/earlier-1") == before and len(table("scores")) == 2


def test_a_range_fixes_a_tasks_scale_and_the_default_is_stated(make, report):
    make([-100.0, -100.0], env="acrobot", start=-500)
    make([300, 300], start=20)
    report("--range", "cartpole=100:500")
    assert [list(it.values())[:3] for it in table("normalisation")] == [
        ["acrobot", "-500.0", "-100.0"],
        ["cartpole", "100.0", "500.0"],
    ]
    assert float(table("summary")[0]["IQM normalised score"]) == pytest.approx((1 + 0.5) / 2)


@pytest.mark.slow
def test_names_stay_text(make, report):
    make([1, 2], "=1+1", "<b>x</b>")
    make([1, 2], r"_a|b & $\oops$ 100%", "<b>x</b>")
    report(figures=True)
    out = Path("runs/report")
    assert "<b>" not in (out / "report.html").read_text()
    assert table("scores")[0]["group"] == "'=1+1"
    assert r"\_a\textbar{}b \& \$\textbackslash{}oops\$ 100\%" in (out / "scores.tex").read_text()
    assert r"| \<b\>x\</b\> | \_a\|b" in (out / "scores.md").read_text()


def test_a_curve_is_the_middle_of_its_seeds_and_leaves_other_stages_out(make):
    folders = [make([score], start=score) for score in (0, 10, 20, 1000)]
    with folders[1].metrics_file.open("a") as file:
        file.write(json.dumps({"step": 50, "stage": "clone", "episode/return": 1e6}) + "\n")
    curve = band([read_series(folder, "episode/return") for folder in folders], "steps")
    assert (curve.x[-1], curve.centre.tolist()) == (100, pytest.approx([15] * 50))


def test_bad_input_is_refused_with_the_fix(make, capsys):
    make([1], record={"status": "stopped"})
    assert run_command(["report"]) == 2
    assert "1 stopped" in capsys.readouterr().err
    make([1])
    for words, fix in [
        (["nowhere"], "no runs under nowhere. Name a root, a study or a run by its folder"),
        (["default"], "Did you mean runs/default?"),
        (["--range", "cartpole=5:1"], "LOW below HIGH"),
        (["--range", "cartpol=1:5"], "Did you mean cartpole?"),
        (["--same-task", "env.wrapper"], "Did you mean env.wrappers?"),
        (["--metric", "episode/retrun"], "Did you mean episode/return?"),
        (["--out", "runs/default/run-0/seed-0/run.json"], "--out DIR"),
    ]:
        assert run_command(["report", *words]) == 2
        assert fix in capsys.readouterr().err
    assert not Path("runs/report").exists()
