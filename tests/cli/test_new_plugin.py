from pathlib import Path

import pytest
from support import fingerprint, in_pieces, refusal, train, write

from runner.cli.main import run_command

EXAMPLE = Path(__file__).parents[2] / "examples/runner-pqn"


def test_the_new_plugin_learns_and_resumes_exactly():
    assert run_command(["new-plugin", "my-algo"]) == 0
    settings = ("plugins=[my-algo/runner_my_algo.py]", "agent=my-algo", "env=cartpole", "steps=15000")
    whole = train(*settings)
    assert fingerprint(in_pieces(*settings, "run_dir=pieces", stop_after=8000)) == fingerprint(whole)
    assert (
        whole.record["recent_return"] > 60 > 30 > train(*settings, "steps=2500", "updater.lr=0").record["recent_return"]
    )


@pytest.mark.slow
def test_the_example_package_resumes_exactly(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    write("pqn.py", "from runner_pqn import runner_register")
    settings = ("plugins=[pqn.py]", "agent=pqn", "env=cartpole", "steps=1024")
    assert fingerprint(in_pieces(*settings, "run_dir=pieces", stop_after=512)) == fingerprint(train(*settings))


@pytest.mark.parametrize(
    ("name", "fix"),
    [("../x", "lower-case"), ("Demo", "lower-case"), ("conf", "none of"), ("ppo", "my_ppo"), ("taken", "exists")],
)
def test_a_name_that_cannot_work_is_refused_and_nothing_is_written(capsys, name, fix):
    write("taken/notes.txt", "mine")
    assert fix in refusal(capsys, "new-plugin", name)
