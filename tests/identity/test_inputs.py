"""A stored result is given only for the question that it answers: the same data, code, libraries and task."""

import importlib
import json
import os
import sqlite3
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import TINY, command, refusal, train, write

import runner
from runner import provisional
from runner.runs.restart import restart
from runner_plugins.tuning.search import Search, TuneSettings

SMALL = ("agent=random", "steps=128", "env.copies=1", "evaluator.episodes=1")
WORDS = (*SMALL, "env=wages.py:Job")
#: Two advances, so that it can be stopped half-way.
LONGER = (*WORDS, "steps=256")
JOB = """
import glob, json, os, sqlite3, sys
from pathlib import Path
import gymnasium as gym
import numpy as np
{top}

class Job(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, name="wage"):
        self.name = name
        {made}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {{}}

    def step(self, action):
        return 0, float({wage}), True, False, {{}}
"""
#: The name is put together at run time, so that only watching the env can find the file.
TEXT = "Path(self.name + '.txt').read_text()"


def job(wage=TEXT, top="", made="", file="wages.py"):
    return write(file, JOB.format(wage=wage, top=top, made=made))


def paid(run):
    return run.record["eval"]["mean"]


def as_text(wage):
    write("wage.txt", str(wage))


def as_table(wage):
    Path("wage.db").unlink(missing_ok=True)
    with sqlite3.connect("wage.db") as table:
        table.executescript(f"create table pay as select {wage}")
    table.close()


def as_hdf5(wage):
    with pytest.importorskip("h5py").File("wage.h5", "w") as file:
        file["pay"] = wage


def as_parts(wage):
    """The first part stays as it is, and a second comes or goes."""
    write("parts/a.txt", "2")
    write("parts/b.txt", str(wage - 2)) if wage > 2 else Path("parts/b.txt").unlink(missing_ok=True)


def as_helper(wage):
    write("far/away/tariff.py", f"WAGE = {wage}")


SOURCES = {
    "read in step": (as_text, {}),
    "read when made": (as_text, {"made": f"self.wage = {TEXT}", "wage": "self.wage"}),
    "read at import": (as_text, {"top": "WAGE = open('wa' + 'ge.txt').read()", "wage": "WAGE"}),
    "cached": (
        as_text,
        {"top": "import functools; load = functools.cache(np.loadtxt)", "wage": "load('wa' + 'ge.txt')"},
    ),
    "numpy": (lambda it: np.save("wage.npy", [it]), {"wage": "np.load(self.name + '.npy', mmap_mode='r')[0]"}),
    "torch": (lambda it: torch.save(it, "wage.pt"), {"top": "import torch", "wage": "torch.load(self.name + '.pt')"}),
    "sqlite": (as_table, {"wage": "sqlite3.connect(self.name + '.db').execute('select * from pay').fetchone()[0]"}),
    "hdf5": (as_hdf5, {"top": "import h5py", "wage": "h5py.File('wage.h5')['pay'][()]"}),
    "glob": (as_parts, {"wage": "sum(float(open(it).read()) for it in glob.glob('parts/*.txt'))"}),
    "iterdir": (as_parts, {"wage": "sum(float(it.read_text()) for it in Path('parts').iterdir())"}),
    "helper": (
        as_helper,
        {"top": "sys.path.insert(0, os.path.abspath('far/away')); import tariff", "wage": "tariff.WAGE"},
    ),
    "late helper": (
        as_helper,
        {"made": "sys.path.append(os.path.abspath('far/away'))", "wage": "__import__('tar' + 'iff').WAGE"},
    ),
}


def cases(every, *quick):
    return [pytest.param(it, marks=() if it in quick else pytest.mark.slow) for it in every]


@pytest.mark.matrix
@pytest.mark.parametrize("source", cases(SOURCES, "read in step", "cached", "hdf5", "glob", "helper"))
def test_other_contents_make_a_new_run_and_the_old_contents_find_the_old_one(source):
    store, code = SOURCES[source]
    job(**code)
    store(2)
    first = train(*WORDS)
    assert train(*WORDS).record == first.record
    store(7)
    second = train(*WORDS)
    assert (paid(first), paid(second), train(*WORDS).dir) == (2, 7, second.dir)
    store(2)
    assert train(*WORDS).dir == first.dir


@pytest.mark.matrix
@pytest.mark.parametrize(
    "wage", ["os.environ.get('WAGE', 1)", "next((os.environ[it] for it in ['WAGE'] if it in os.environ), 1)"]
)
def test_a_variable_that_the_env_reads_is_an_input(monkeypatch, wage):
    job(wage)
    first = train(*WORDS)
    monkeypatch.setenv("WAGE", "31415")
    second = train(*WORDS)
    assert (paid(first), paid(second)) == (1, 31415)
    assert "31415" not in (second.dir / "inputs.json").read_text()


@pytest.mark.slow
def test_a_file_that_only_a_worker_reads_is_an_input():
    job(f"{TEXT} if os.getpid() != {os.getpid()} else 0")
    returns = []
    for wage in (2, 7):
        as_text(wage)
        returns += [{value for _, value in train(*WORDS, "env.workers=1").curve()}]
    assert returns == [{2}, {7}]


def test_a_file_that_the_agents_part_reads_is_an_input():
    bonus = """
        import runner
        from runner_plugins.algorithms.agents.random import Random

        class Informed(Random):
            def __init__(self, settings, context):
                super().__init__(settings, context)
                self.hint = open("hint" + ".txt").read()

        @runner.hookimpl
        def runner_register(registry):
            registry.add("agent", "informed", Informed)
    """
    words = (*SMALL, "env=walk", f"plugins=[{write('informed.py', bonus)}]", "agent=informed")
    runs = [write("hint.txt", hint) and train(*words).dir for hint in "aba"]
    assert runs[0] == runs[2] != runs[1]


@pytest.mark.slow
def test_a_policy_that_the_env_loads_is_an_input():
    job("1", top="import runner", made="runner.load_policy('riv' + 'al')")
    runs = []
    for seed in (0, 1):
        train(*TINY, "run_dir=rival", "fresh=true", f"seed={seed}")
        runs += [train(*WORDS).dir, train(*WORDS).dir]
    assert runs[0] == runs[1] != runs[2] == runs[3]


def test_an_edited_evaluator_scores_a_finished_run_again():
    judge = """
        import runner

        class Judge(runner.Evaluator):
            def evaluate(self, behaviours):
                return runner.Evaluation([SCORE])

        @runner.hookimpl
        def runner_register(registry):
            registry.add("evaluator", "judge", Judge)
    """
    words, records = ("agent=random", "steps=128", "env=walk", "plugins=[judge.py]", "evaluator=judge"), []
    for score in ("2.0", "7.0"):
        write("judge.py", judge.replace("SCORE", score))
        records.append(train(*words).record)
    assert ([it["eval"]["mean"] for it in records], records[0]["id"]) == ([2, 7], records[1]["id"])


LOGS = {
    "appended": "open('visits.txt', 'a').write('x')",
    "rewritten": "old = Path('visits.txt'); old.write_text((old.read_text() if old.exists() else '') + 'x')",
    "numbered": "os.makedirs('logs', exist_ok=True); Path(f'logs/{len(os.listdir(\"logs\"))}.txt').write_text('x')",
}


@pytest.mark.slow
@pytest.mark.parametrize("log", cases(LOGS, "appended"))
def test_a_comment_a_touch_and_the_envs_own_log_change_nothing(log):
    top = "sys.path.append(os.path.abspath('far/away')); import tariff"
    file = job(top=top, made=LOGS[log])
    as_text(2), as_helper(1)
    begun = train(*LONGER, "stop_after=128")
    other_seed = train(*LONGER, "seed=1")
    for path in (file, Path("far/away/tariff.py")):
        path.write_text(f"# A remark.\n{path.read_text()}")
    os.utime("wage.txt", (1e9, 2e9))
    ended = train(*LONGER).record
    assert (ended["id"], [it["exact"] for it in ended["resumes"]]) == (begun.record["id"], [True])
    assert (train(*LONGER).record, train(*LONGER, "seed=1").dir.parent) == (ended, begun.dir.parent)
    assert len(runner.RunFolder.under("runs")) == 2 and other_seed.dir.parent == begun.dir.parent


def test_data_that_the_env_makes_on_first_use_is_an_input():
    job(made="Path('wage.txt').exists() or Path('wage.txt').write_text('2')")
    first = train(*WORDS)
    assert train(*WORDS).dir == first.dir
    as_text(7)
    assert (paid(first), paid(train(*WORDS))) == (2, 7)


@pytest.mark.slow
def test_seeds_share_a_folder_only_if_they_share_their_data():
    job()
    as_text(2)
    old = train(*WORDS)
    as_text(7)
    new = [train(*WORDS, f"seed={seed}") for seed in (1, 0)]
    assert old.dir.parent != new[0].dir.parent == new[1].dir.parent
    names = provisional.task_variants([old, *new])
    assert names[0] != names[1] == names[2]


@pytest.mark.slow
def test_a_stopped_run_goes_on_with_other_data_only_when_told_to_and_is_then_nobodys_result(capsys):
    job()
    as_text(2)
    begun = train(*LONGER, "stop_after=128")
    as_text(7)
    assert "wage.txt" in refusal(capsys, "resume", begun.dir)
    assert "wage.txt" in refusal(capsys, *LONGER, f"run_dir={begun.dir}")
    (resume,) = restart(begun, accept_code=True).record["resumes"]
    assert (resume["exact"], resume["changed_inputs"]) == (False, ["file:wage.txt"])
    assert {value for _, value in train(*LONGER).curve()} == {7}


@pytest.mark.slow
def test_data_that_changes_under_a_run_is_never_taken_for_its_input():
    class Rewrite:
        @runner.hookimpl
        def on_train_begin(self, run):
            os.system("echo 7 > wage.txt")

    job(made=TEXT)
    as_text(2)
    mixed = train(*WORDS, callbacks=[Rewrite()])
    for wage in (7, 2):
        as_text(wage)
        assert train(*WORDS).dir != mixed.dir


def test_an_edit_during_a_run_does_not_reach_its_score():
    class Edit:
        @runner.hookimpl
        def on_train_begin(self, run):
            job("7")

    job("2")
    first = train(*WORDS, callbacks=[Edit()])
    assert (paid(first), paid(train(*WORDS))) == (2, 7)
    job("2")
    assert train(*WORDS).dir == first.dir


def install(name, version, code, requires=""):
    write(f"site-packages/{name}.py", code)
    write(f"site-packages/{name}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n{requires}")
    sys.modules.pop(name, None)
    # As an installer leaves it.
    write(f"site-packages/installed-{name}-{version}", "")
    importlib.invalidate_caches()


@pytest.mark.matrix
@pytest.mark.parametrize("upgraded", ["payroll", "engine"])
def test_another_version_of_a_library_or_of_what_it_requires_makes_a_new_run(monkeypatch, upgraded):
    monkeypatch.syspath_prepend(os.path.abspath("site-packages"))
    install("engine", "1.0", "")
    install("payroll", "1.0", "", "Requires-Dist: engine\n")
    job("1", top="import payroll")
    first = train(*WORDS)
    assert train(*WORDS).dir == first.dir
    install(upgraded, "2.0", "")
    assert train(*WORDS).dir != first.dir


def test_another_version_of_a_built_in_simulator_makes_a_new_run(monkeypatch):
    pytest.importorskip("Box2D")
    words = (*SMALL, "env=lunarlander")
    first = train(*words)
    write("site-packages/Box2D.dist-info/METADATA", "Name: Box2D\nVersion: 99\n")
    monkeypatch.syspath_prepend(os.path.abspath("site-packages"))
    assert train(*words).dir != first.dir


def test_an_id_that_is_registered_anew_is_another_task(monkeypatch):
    scores = []
    for limit in (3, 5):
        spec = gym.envs.registration.EnvSpec(
            "Brief-v0", gym.spec("MountainCar-v0").entry_point, max_episode_steps=limit
        )
        monkeypatch.setitem(gym.registry, "Brief-v0", spec)
        scores.append(paid(train(*SMALL, "env=gym", "env.id=Brief-v0")))
    assert scores == [-3, -5]


def in_notebook(monkeypatch, wage, top=""):
    """Run a cell that defines the class and registers it, and train."""
    notebook = type(sys)("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    exec(compile(JOB.format(wage=wage, top=top, made=""), "<cell>", "exec"), vars(notebook))
    monkeypatch.setitem(gym.registry, "Cell-v0", gym.envs.registration.EnvSpec("Cell-v0", notebook.Job))
    return train(*SMALL, "env=gym", "env.id=Cell-v0")


def test_a_notebooks_class_counts_by_its_code_and_the_values_that_it_uses(monkeypatch):
    cells = [
        ("2", ""),
        ("2", "# A remark."),
        ("7", ""),
        ("pay()", "pay = lambda: W; W = 3"),
        ("pay()", "pay = lambda: W; W = 4"),
    ]
    runs = [in_notebook(monkeypatch, *cell) for cell in cells]
    assert (list(map(paid, runs)), runs[0].dir) == ([2, 2, 7, 3, 4], runs[1].dir)


@pytest.mark.slow
def test_a_notebook_that_runs_an_edited_module_without_reloading_it_leaves_no_result_for_the_new_code(monkeypatch):
    monkeypatch.syspath_prepend(os.path.abspath("far/away"))
    cell, scores = ("tariff.WAGE", "import tariff"), []
    for wage in (2, 70):
        as_helper(wage)
        scores.append(paid(in_notebook(monkeypatch, *cell)))
    importlib.reload(sys.modules["tariff"])
    assert [*scores, paid(in_notebook(monkeypatch, *cell))] == [2, 2, 70]


def test_what_cannot_be_fingerprinted_is_never_reused(monkeypatch):
    cell = ("LOCK.locked()", f"import {threading.__name__}; LOCK = threading.Lock()")
    assert in_notebook(monkeypatch, *cell).dir != in_notebook(monkeypatch, *cell).dir


@pytest.mark.slow
def test_a_moved_project_finds_its_runs(tmp_path, monkeypatch):
    job("Path(__file__).with_name(self.name + '.txt').read_text()", file="here/wages.py")
    write("here/wage.txt", "2")
    monkeypatch.chdir("here")
    first = train(*WORDS).record["id"]
    monkeypatch.chdir(Path.cwd().rename(tmp_path / "there"))
    assert train(*WORDS).record["id"] == first
    as_text(7)
    assert paid(train(*WORDS)) == 7


@pytest.mark.slow
def test_a_sweep_trains_again_on_other_data_and_not_otherwise():
    job()
    words, found = (*WORDS, "callbacks=[]", "seed=0,1", "launcher.rehearse=false"), []
    for wage in (2, 7, 2):
        as_text(wage)
        found.append([(paid(it), it.record["id"], it.dir.parent) for it in runner.sweep(*words)])
    assert [[run[0] for run in runs] for runs in found] == [[2, 2], [7, 7], [2, 2]]
    assert found[0] == found[2] and found[1][0][2] == found[1][1][2]


@pytest.mark.slow
def test_a_sweep_does_not_take_a_finished_run_dir_for_its_own():
    job()
    as_text(2)
    train(*WORDS, "run_dir=out/0")
    as_text(7)
    with pytest.raises(runner.InputError, match=r"wage\.txt"):
        runner.sweep(*WORDS, "callbacks=[]", "run_dir=out/${seed}", "seed=0,1")


@pytest.mark.slow
def test_a_search_on_other_data_is_another_search():
    def search(*words):
        space = provisional.Space(["env=wages.py:Job", *TINY, "callbacks=[]", "updater.lr=interval(0.1,1)", *words])
        return Search(space, provisional.build_settings(TuneSettings), "")

    job()
    as_text(2)
    first = search()
    for study in (first.study, "named"):
        train("env=wages.py:Job", *TINY, f"study={study}")
    assert (search().dir, search("study=named").study) == (first.dir, "named")
    as_text(7)
    assert search().dir != first.dir
    with pytest.raises(runner.InputError, match=r"wage\.txt has changed"):
        search("study=named")


@pytest.mark.slow
def test_the_command_line_notices_other_data_and_another_helper():
    job(f"float({TEXT}) + tariff.WAGE", top="sys.path.insert(0, 'far/away'); import tariff")
    for wage, extra in ((2, 10), (7, 10), (7, 200)):
        as_text(wage), as_helper(extra)
        assert "Already finished" not in command(*WORDS, "callbacks=[]").stderr
        assert f"with a return of {wage + extra}:" in command(*WORDS, "callbacks=[]").stderr


@pytest.mark.matrix
@pytest.mark.parametrize("kind", cases(["package", "namespace"], "package"))
@pytest.mark.parametrize("line", ["from tasks.terms import WAGE", "from .terms import WAGE"])
@pytest.mark.parametrize(
    ("folder", "env"),
    [
        (".", "firm/tasks/job.py:Job"),
        pytest.param("firm/tasks", "job.py:Job", marks=pytest.mark.slow),
        pytest.param("firm", "tasks.job:Job", marks=pytest.mark.slow),
        (".", "firm.tasks.job:Job"),
    ],
)
def test_an_env_imports_its_own_package(monkeypatch, kind, line, folder, env):
    # A package without a file outlasts the test that imported it.
    for name in [it for it in sys.modules if it.partition(".")[0] in ("firm", "tasks")]:
        del sys.modules[name]
    job("WAGE", top=line, file="firm/tasks/job.py")
    terms = Path("firm/tasks/terms.py").absolute()
    if kind == "package":
        write("firm/tasks/__init__.py", "")
    monkeypatch.chdir(folder)
    for wage in (3, 5):
        write(terms, f"WAGE = {wage}")
        assert paid(train(*SMALL, "env=gym", f"env.id={env}")) == wage


def test_two_projects_in_one_process_each_get_their_own_modules():
    for firm, wage in (("north", 3), ("south", 5)):
        job("WAGE + near.WAGE", top="from crew.terms import WAGE; import near", file=f"{firm}/crew/job.py")
        for name in ("__init__", "terms", "near"):
            write(f"{firm}/crew/{name}.py", f"WAGE = {wage}")
    runs = [
        train(*SMALL, f"env={firm}/crew/job.py:Job", f"seed={n}") for n, firm in enumerate(["north", "south", "north"])
    ]
    assert list(map(paid, runs)) == [6, 10, 6]


def test_a_run_with_a_package_is_scored_from_its_own_copy(capsys):
    from runner.cli.main import run_command

    job("WAGE", top="from .terms import WAGE", file="firm/shop/job.py")
    write("firm/shop/terms.py", "WAGE = 3"), write("firm/shop/__init__.py", "")
    run = train(*SMALL, "env=firm/shop/job.py:Job")
    Path("firm").rename("gone")
    assert run_command(["eval", str(run.dir), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"] == 3


@pytest.mark.slow
def test_a_file_that_a_pool_of_threads_reads_is_an_input():
    made = "self.wage = next(ThreadPoolExecutor(1).map(np.loadtxt, [self.name + '.txt']))"
    job("self.wage", "from concurrent.futures import ThreadPoolExecutor", made)
    as_text(1)
    first = train(*WORDS)
    as_text(100)
    assert (paid(first), paid(train(*WORDS))) == (1, 100)


def test_a_file_in_which_another_program_answers_is_no_input():
    job(f"self.ask() or {TEXT}", "import itertools", "self.turn = itertools.count()")
    with open("wages.py", "a") as file:
        file.write("\n    def ask(self):\n        os.system(f'echo {next(self.turn)} > {self.name}.txt')\n")
    assert train(*WORDS).record["id"] == train(*WORDS).record["id"]


@pytest.mark.parametrize("wage", ["os.environ[f'JOB_{self.name.upper()}']", "os.path.expandvars('$JOB_WAGE')"])
def test_a_variable_whose_name_is_put_together_is_an_input(monkeypatch, wage):
    job(wage)
    wages = []
    for value in ("1", "100"):
        monkeypatch.setenv("JOB_WAGE", value)
        wages.append(paid(train(*WORDS)))
    assert wages == [1, 100]


def test_an_error_does_not_show_a_variable_that_the_env_has_read(monkeypatch):
    monkeypatch.setenv("BROKER_KEY", "zq81aaa111bbb")
    job("'refused: ' + os.environ['BROKER_KEY']")
    with pytest.raises(ValueError, match="refused"):
        train(*WORDS, "run_dir=a")
    assert "refused: ${oc.env:BROKER_KEY}" in runner.RunFolder("a").record["error"]


def test_a_log_that_only_other_code_in_the_file_writes_is_no_input():
    job("1", "def log():\n    open('ledger.csv', 'a')")
    write("ledger.csv", "1")
    first = train(*WORDS)
    write("ledger.csv", "1,2")
    assert train(*WORDS).dir == first.dir
