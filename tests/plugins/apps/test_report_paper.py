"""From runs to a paper: names, rules, any metric, the figures' data, and LaTeX."""

# ruff: noqa: F811

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from copied_runs import make, report, table, template  # noqa: F401
from matplotlib import font_manager
from PIL import Image
from support import refusal, write

import runner
from runner_plugins.apps.report import figures
from runner_plugins.apps.report.curves import Series, band
from runner_plugins.apps.report.fonts import fonts_for
from runner_plugins.apps.report.reading import Reader
from runner_plugins.apps.report.rules import Rules, read_rules

RULES = """
runs: ../runs
out: ../runs/report
metric: eval/return
width: column
groups:
  Default: ppo preset=none
  Tuned: {agent: ppo, colour: '#123456'}
  Scripted: rule.py:act
tasks:
  CartPole: cartpole
  Acrobot: {match: acrobot, range: [-500, -100]}
"""
SCRIPTED = {"settings": {"agent.part": "rule.py:act"}, "record": {"steps": 0, "updates": 0}}


def ablation(make, seeds=1):
    """The default differs from the tuned runs in other settings on each task."""
    noise = np.arange(seeds) - seeds // 2
    make(400.0 + noise, settings={"preset": "ppo_cartpole", "updater.lr": 0.1})
    make(200.0 + noise)
    make(500.0 + noise, "act", **SCRIPTED)
    make(-100.0 + noise, env="acrobot", settings={"preset": "ppo_acrobot", "updater.epochs": 3}, start=-500)
    make(-300.0 + noise, env="acrobot", start=-500)
    make(-400.0 + noise, "act", "acrobot", **SCRIPTED)


def curves_figure(rules=None):
    comparison, _ = Reader().compare(runner.RunFolder.under("runs"), rules or Rules())
    return figures._curves(comparison, "steps")


def test_rules_name_and_order_the_groups_and_the_best_of_each_task_is_marked(make, report):
    ablation(make)
    write("paper/rules.yaml", RULES)
    report("paper/rules.yaml")
    # CartPole runs from 0, where training starts, to 500.
    assert Path("runs/report/results.md").read_text().splitlines() == [
        "| Method | CartPole | Acrobot | All |",
        "| --- | ---: | ---: | ---: |",
        "| Default | 200 | −300 | 0.45 |",
        "| Tuned | 400 | **−100** | **0.90** |",
        "| Scripted | **500** | −400 | 0.62 |",
    ]
    rows = [it for it in table("curves-steps") if it["task"] == "CartPole" and it["group"] != "Default"]
    assert [(it["group"], it["steps"], float(it["eval/return"])) for it in rows] == [
        *(("Tuned", f"{step}.0", 4 * step) for step in (0, 40, 80, 100)),
        ("Scripted", "", 500),
    ]
    assert ["CartPole", "updater.lr", "0.0003", "0.1"] in [list(it.values()) for it in table("settings")]


def test_a_label_pools_runs_over_tasks_but_never_unlike_runs_on_one(make, report):
    make([1], settings={"label": "Ours", "updater.lr": 0.1})
    make([2], "dqn", "acrobot", settings={"label": "Ours"})
    make([3], settings={"label": "Theirs", "updater.lr": 0.2})
    make([4], settings={"label": "Theirs", "updater.lr": 0.3})
    assert "The runs named Theirs differ on one task" in report()
    assert [it["group"] for it in table("runs")] == ["Ours", "Ours", "Theirs updater.lr=0.2", "Theirs updater.lr=0.3"]
    write("rules.yaml", "groups: [Theirs, Ours]\nleave_out: [updater.lr=3e-1, acrobot]")
    assert "Left out by the rules" in report("rules.yaml")
    assert [(it["Method"], it["cartpole"]) for it in table("results")] == [("Theirs", "3.0"), ("Ours", "1.0")]


def test_a_rule_names_an_env_as_the_command_line_does(make, report):
    make([1], env="gym", settings={"env.id": "my_env.py:MyEnv"})
    make([2], env="gym", settings={"env.id": "Acrobot-v1"})
    write("rules.yaml", "tasks:\n  Mine: {env: my_env.py:MyEnv}\n  Swing: env=Acro*")
    report("rules.yaml")
    assert table("results")[0].items() >= {"Mine": "1.0", "Swing": "2.0"}.items()


def test_a_baseline_lacks_no_seeds(make, report):
    make([1, 2])
    make([3], "act", **SCRIPTED)
    assert "Missing seeds" not in report()


def test_a_mistake_in_the_rules_is_named_with_its_line(make, capsys):
    make([1])
    make([1], env="acrobot")
    for text, cause in {
        "group:\n  A: ppo": "rules.yaml:1: group is not a key of a report's rules. Did you mean groups?",
        "groups:\n  A: ppo\n  B: dqn": "rules.yaml:3: no run matches dqn. There are:",
        "groups:\n  A: {agent: ppo, colur: red}": "Did you mean colour?",
        "groups:\n  A:\n    agent: ppo\n    colour: #112233": "a code in quotes",
        "groups:\n  A: {agent: ppo, colour: #112233}\n  B: dqn": "rules.yaml:2: # begins a comment",
        "groups:\n  1e-3: ppo": "Put it in quotes",
        "groups:\n  - A: ppo": "with no dash",
        "groups:\n  A: agent=ppo\n  B: seed=0": "the runs of B all belong to A",
        "tasks:\n  Both: agent=ppo": "Both would name 2 tasks",
        "tasks:\n  A: {env: acrobot, range: [5, 1]}": "LOW below HIGH",
        "width: 3": "width must be column, page",
        "smooth: 0.9": "smooth",
        "font: DejaVu Serf": "Did you mean DejaVu Serif?",
        "leave_out: ppo": "leave out every finished run",
    }.items():
        write("rules.yaml", text)
        assert cause in refusal(capsys, "report", "rules.yaml"), text
    assert not Path("runs/report").exists()


def test_any_metric_decides_the_tables_and_a_cost_is_better_when_lower(make, report):
    make([10, 20, 30, 40, 50])
    make([60, 70, 80, 90, 100], "a2c")
    report("--metric", "train/loss", "--lower-is-better")
    assert [(it["group"], float(it["IQM train/loss"])) for it in table("scores")] == [
        ("ppo", pytest.approx(3)),
        ("a2c", pytest.approx(8)),
    ]
    assert (table("improvement")[0]["verdict"], table("best")[0]["train/loss"]) == ("ppo is better", "1.0")
    assert "| ppo | **3.00**" in Path("runs/report/results.md").read_text()
    assert [it["share"] for it in table("profiles") if it["train/loss"] == "2.0"] == ["0.4", "0.0"]
    report("--metric", "train/loss", "--score", "eval/return")
    assert table("improvement")[0]["verdict"] == "a2c is better" and "train/loss" in table("curves-steps")[0]


def test_a_training_metric_scores_by_its_last_tenth_and_the_file_takes_what_the_flags_do(make, report):
    # The cost rises by 1 or 2 a step, to 89 or 178 at step 100.
    for run in (make([89]), make([178], settings={"env.max_episode_steps": 9})):
        run.metrics_file.write_text(run.metrics_file.read_text().replace("episode/return", "train/cost"))
    write(
        "rules.yaml", "metric: eval/return\nscore: train/cost\nlower_is_better: true\nsame_task: env.max_episode_steps"
    )
    report("rules.yaml")
    assert sorted(float(it["mean"]) for it in table("scores")) == pytest.approx([84, 168])
    assert [float(it["train/cost"]) for it in table("best")] == pytest.approx([84])


def test_the_rules_give_a_figure_its_width_and_its_label(make):
    make([1])
    figure = curves_figure(read_rules(write("rules.yaml", "width: 10.16cm\nylabel: Points"), {}))
    assert (figure.get_figwidth(), figure.axes[0].get_ylabel()) == (pytest.approx(4), "Points")


def test_a_band_is_the_range_of_a_few_seeds_and_says_so(make, report):
    make([10, 20, 30, 40, 50])
    report("--metric", "eval/return")
    assert list(table("curves-steps")[-1].values())[4:] == ["10.0", "50.0", "5", "range of seeds"]
    write("rules.yaml", "band: interval\nmetric: eval/return")
    report("rules.yaml")
    assert (
        table("curves-steps")[-1]["band"] == "95% interval" and float(table("curves-steps")[-1]["eval/return low"]) < 10
    )


def evaluations(steps, values, unfinished=False):
    return Series(*[np.array(steps, float)] * 2, np.array(values, float), np.ones(len(steps)), True, unfinished)


def test_smoothing_is_centred_and_keeps_the_ends():
    curve = band([evaluations([0, 1, 2, 3, 4], [0, 9, 0, 3, 30])], "steps", smooth=3)
    assert curve.centre.tolist() == pytest.approx([0, 3, 4, 11, 30])


def test_a_run_that_is_still_training_counts_only_as_far_as_it_has_come():
    curve = band([evaluations([0, 1, 2], [0, 10, 20]), evaluations([0, 1], [0, 4], unfinished=True)], "steps")
    assert curve.centre.tolist() == pytest.approx([0, 7, 20])


def test_no_group_is_dropped_from_a_figure_without_a_word_and_a_baseline_never_is(make, report):
    for number in range(18):
        make([10 + number], settings={"updater.lr": number / 100})
    make([1], "act", **SCRIPTED)
    make([2], "a2c", settings={"label": "_mine $x$"})
    assert "too many groups: ppo updater.lr=0.02; ppo updater.lr=0.01; ppo updater.lr=0.0." in report()
    assert len({it["group"] for it in table("curves-seeds")}) == 20
    figure = curves_figure()
    names = [it.get_text() for it in figure.legends[0].texts]
    assert names[-3:] == ["_mine $x$", "rule.py:act (baseline)", "3 more, not drawn"]
    looks = {(it.get_color(), str(it._unscaled_dash_pattern)) for it in figure.axes[0].lines}
    assert len(looks) == len(figure.axes[0].lines) == 17


def test_a_letter_that_the_usual_font_lacks_comes_from_another_or_is_named():
    # Matplotlib brings fonts that have the first, and few machines have one with the second.
    found = fonts_for("a\N{MATHEMATICAL BOLD FRAKTUR CAPITAL A}\N{CUNEIFORM SIGN A}")
    letters = {it for name in found.families for it in font_manager.get_font(font_manager.findfont(name)).get_charmap()}
    assert ord("\N{MATHEMATICAL BOLD FRAKTUR CAPITAL A}") in letters
    assert (ord("\N{CUNEIFORM SIGN A}") in letters) != (found.lacking == "\N{CUNEIFORM SIGN A}")


PAPER = r"""
\documentclass[twocolumn]{article}
\usepackage[margin=0.75in,columnsep=0.5in]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}
\begin{figure}[h]\centering\includegraphics{runs/report/curves-steps.pdf}\caption{Curves.}\end{figure}
\begin{table}[h]\centering\input{runs/report/results.tex}\caption{Results.}\end{table}
\onecolumn\hfuzz=\maxdimen
OTHERS
\end{document}
"""


@pytest.mark.slow
def test_the_figure_and_the_table_go_into_a_two_column_paper_unedited(make, report):
    assert shutil.which("pdflatex") and shutil.which("pdftotext"), (
        "On Debian: apt-get install texlive-latex-recommended poppler-utils"
    )
    ablation(make, seeds=5)
    name = r"[a]*b --c & 5% #1 $x$ {y} <z> \d λ é"
    write("paper/rules.yaml", RULES.replace("Default:", f"'{name}':"))
    assert "XeLaTeX" not in report("paper/rules.yaml", figures=True)
    others = [rf"\input{{{it}}}\par" for it in Path("runs/report").glob("*.tex")]
    write("paper.tex", PAPER.replace("OTHERS", "\n".join(others)))
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, text=True, input="")
    assert done.returncode == 0 and not re.search("Overfull|Missing character", done.stdout), done.stdout
    text = subprocess.check_output(["pdftotext", "-l", "1", "paper.pdf", "-"], text=True)
    assert text.count(name[:-2]) == 2 and text.count("Scripted") == 2, text
    assert "Type 3" not in subprocess.check_output(["pdffonts", "runs/report/curves-steps.pdf"], text=True)
    assert (0x12, 0x34, 0x56) in {
        it for _, it in Image.open("runs/report/curves-steps.png").convert("RGB").getcolors(1 << 20)
    }
