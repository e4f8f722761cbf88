"""Made-up secrets never reach a file, MLflow or a message, and nothing is sent that the user did not ask for."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import TINY, fingerprint, refusal, train, write
from trackers import client, free_port, runs_in

import runner
from runner import provisional
from runner.cli.main import run_command

TOKEN, ROTATED, WEAK, IN_ADDRESS = "mu-5f/k'e7+Qz", "mu-rotated-81", "sesame", "made-up-pw1"
GATED = """
    import os
    import gymnasium as gym

    def make(token, address="", fail=False, password=""):
        assert token == os.environ["SIM_TOKEN"], "the env did not get the secret"

        def reward(value):
            if fail:
                raise ConnectionError(f"{token!r} was refused by {address}")
            return value

        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), reward)
"""
ENV = (*TINY, "env=gated.py:make", "env.kwargs.token=${oc.env:SIM_TOKEN}")
#: Notes each use of the network by this interpreter and by those that it starts, and forbids it.
WATCH = """
    import sys

    def watch(event, arguments):
        if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.sendto") or (
            event == "socket.connect" and isinstance(arguments[1], tuple)
        ):
            with open("network.log", "a") as log:
                print(event, arguments, file=log)
            raise PermissionError("no network in this test")

    sys.addaudithook(watch)
"""


class Keeper(runner.Stateful):
    """A callback that keeps its token in many shapes, and counts updates."""

    def __init__(self, token):
        self.token, self.signature, self.updates = token, token.encode(), 0
        self.headers, self.sent = {"Authorization": f"Bearer {token}"}, {}

    @runner.hookimpl
    def after_update(self):
        self.updates += 1
        self.sent.setdefault(f"/log/{os.environ['SIM_TOKEN']}", []).append(f"as {os.environ['SIM_TOKEN']}")


@pytest.fixture(autouse=True)
def gated(monkeypatch):
    write("gated.py", GATED)
    monkeypatch.setenv("SIM_TOKEN", TOKEN)


def assert_nowhere(capsys, *secrets):
    places = {str(file): file.read_bytes() for file in Path("runs").rglob("*") if file.is_file()}
    places["the output"] = "".join(capsys.readouterr()).encode()
    assert [(name, it) for name, content in places.items() for it in secrets if it.encode() in content] == []


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at http://me:pw@host:5/x and https://token@host", "at http://host:5/x and https://host"),
        ("postgresql+psycopg2://me:p@ss/w#d@host/db", "postgresql+psycopg2://host/db"),
        ("postgresql://host/db?password=pw&sslmode=require", "postgresql://host/db?password=***&sslmode=require"),
        (f"{TOKEN} {TOKEN!r} mu-5f%2Fk%27e7%2BQz", '${oc.env:SIM_TOKEN} "${oc.env:SIM_TOKEN}" ${oc.env:SIM_TOKEN}'),
        ("http://me:${oc.env:SIM_TOKEN}@host", None),
        ("http://host:5000/a@b abfss://box@account me@host", None),
        ("postgres 10000000 cartpole", None),
    ],
)
def test_credentials_are_taken_out_of_text_and_nothing_else_is(monkeypatch, text, shown):
    for name, value in {"POSTGRES_PASSWORD": "postgres", "MAX_TOKENS": "10000000", "ENV_KEY": "cartpole"}.items():
        monkeypatch.setenv(name, value)
    assert provisional.redact(text) == provisional.redact(provisional.redact(text)) == (shown or text)


@pytest.mark.parametrize(
    "ending",
    [
        "TOKEN",
        "PASSWORD",
        "PASSWD",
        "PASS",
        "PWD",
        "PASSPHRASE",
        "SECRET",
        "CREDENTIALS",
        "AUTH",
        "API_KEY",
        "ACCESS_KEY",
    ],
)
def test_a_variable_is_known_for_a_secret_by_the_end_of_its_name(monkeypatch, ending):
    monkeypatch.setenv(f"LAB_{ending}", "mu-ending-1")
    monkeypatch.setenv(f"LAB_{ending}_KIND", "mu-ending-2")
    assert provisional.redact("mu-ending-1 mu-ending-2") == f"${{oc.env:LAB_{ending}}} mu-ending-2"


@pytest.mark.parametrize("shortest", ["mu-8-sig", "madeupletter", "314159265358"])
def test_an_expanded_secret_is_replaced_once_it_is_too_long_to_be_there_by_chance(monkeypatch, shortest):
    for value, shown in ((shortest, "${oc.env:LONG_TOKEN}"), (shortest[:-1],) * 2):
        monkeypatch.setenv("LONG_TOKEN", value)
        assert provisional.redact(value) == shown


def test_secrets_reach_the_env_and_no_folder_tracker_or_report(monkeypatch, capsys):
    for words in (["init", "-q"], ["remote", "add", "origin", f"https://me:{IN_ADDRESS}@git.invalid/x"]):
        subprocess.run(["git", *words], check=True)
    monkeypatch.setenv("SIM_ADDRESS", f"https://me:{IN_ADDRESS}@sim.invalid")
    words = (*ENV, "env.kwargs.address=${oc.env:SIM_ADDRESS}")
    run = train(*words)
    # As a shell would expand it.
    train(*words, f"env.kwargs.token={TOKEN}", "seed=1")
    assert run_command([*words, "callbacks=[]", "env.kwargs.fail=true"]) == 1
    monkeypatch.setattr("runner_plugins.apps.report.command.save_figures", lambda *_: [])
    for command in (["sync"], ["report"], ["status", "--json"], ["eval", str(run.dir)], [*words, "--cfg", "job"]):
        assert run_command(command) == 0
    assert run_command([f"callbacks.mlflow.uri=http://me:{IN_ADDRESS}@tracker.invalid", "--info", "config"]) == 0
    assert [it.data.params["env.kwargs.token"] for it in runs_in(client())] == ["${oc.env:SIM_TOKEN}"] * 3
    assert len({it.dir.parent for it in runner.RunFolder.under("runs") if it.state == "finished"}) == 1
    assert_nowhere(capsys, "mu-5f", IN_ADDRESS)


def test_a_run_resumes_from_its_folder_with_a_new_secret_and_names_one_that_is_missing(monkeypatch, capsys):
    monkeypatch.setenv("SIM_TOKEN", WEAK)
    whole, begun = train(*ENV, "study=whole"), train(*ENV, "stop_after=32")
    assert WEAK not in refusal(capsys, "updater.lr=${oc.env:SIM_TOKEN}")
    monkeypatch.delenv("SIM_TOKEN")
    assert "SIM_TOKEN, which is not set" in refusal(capsys, "resume", begun.dir)
    monkeypatch.setenv("SIM_TOKEN", ROTATED)
    assert run_command(["resume", str(begun.dir)]) == 0
    assert (train(*ENV).dir, fingerprint(begun)) == (begun.dir, fingerprint(whole))
    assert_nowhere(capsys, WEAK, ROTATED)


def test_a_run_is_not_resumed_with_an_address_that_has_lost_its_password(capsys):
    words = (*ENV, f"env.kwargs.address=https://me:{IN_ADDRESS}@sim.invalid")
    run = train(*words, "stop_after=32")
    assert "env.kwargs.address had credentials" in refusal(capsys, "resume", run.dir)
    assert train(*words).record["status"] == "finished"


def test_recorded_games_hold_no_secret_and_take_more_games(capsys):
    address = f"env.kwargs.address=https://me:{IN_ADDRESS}@sim.invalid"
    words = ["record", "env=gated.py:make", f'env.kwargs.token="{TOKEN}"', address, "demos=runs/games", "by=random"]
    assert run_command([*words, "episodes=1"]) == run_command([*words, "episodes=2"]) == 0
    assert_nowhere(capsys, "mu-5f", IN_ADDRESS)


def test_an_error_from_python_holds_no_secret():
    with pytest.raises(runner.InputError, match="unexpected keyword") as caught:
        train("env.kwargs.colour=${oc.env:SIM_TOKEN}")
    assert "mu-5f" not in repr(caught.value)


def test_other_variables_are_resolved_and_decide_the_run(monkeypatch):
    monkeypatch.setenv("TASK_ID", "7")
    config = runner.compose(["seed=${oc.env:TASK_ID}", "env.kwargs.token=${oc.env:UNSET_TOKEN,none}"])
    assert (config.seed, config.plain()["env"]["kwargs"]) == (7, {"token": "none"})


LICENSED = """
    import gymnasium as gym

    class Licensed(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

        def __init__(self, **given):
            self.given, self.login = given, "me:" + "".join(given.values())

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return 0, float(len(self.login) - 3), True, False, {}

    class Saving(Licensed):
        def state_dict(self):
            return {"given": self.given, "login": self.login}

        def load_state_dict(self, state):
            vars(self).update(state)
"""


@pytest.mark.matrix
@pytest.mark.parametrize("env", ["Licensed", "Saving"])
def test_text_from_any_variable_is_stored_as_a_reference_and_another_value_is_another_run(monkeypatch, capsys, env):
    write("licensed.py", LICENSED)
    words = (*TINY, f"env=licensed.py:{env}", "env.kwargs.key=${oc.env:SEAT}")
    monkeypatch.setenv("SEAT", "mu-seat-0042")
    begun = train(*words, "stop_after=32")
    monkeypatch.setenv("SEAT", "mu-seat-00043")
    assert "SEAT has another value" in refusal(capsys, "resume", begun.dir)
    other = train(*words)
    monkeypatch.setenv("SEAT", "mu-seat-0042")
    assert run_command(["resume", str(begun.dir)]) == 0
    assert {value for _, value in begun.curve()} == {12}
    assert [it.record["eval"]["mean"] for it in (begun, other)] == [12, 13]
    assert (train(*words).dir, begun.record["resumes"][0]["exact"]) == (begun.dir, True)
    assert begun.config["env"]["kwargs"]["key"].startswith("${oc.env:SEAT}")
    assert_nowhere(capsys, "mu-seat")


@pytest.mark.matrix
@pytest.mark.parametrize(
    "typed",
    [
        "env.kwargs.password=mu-typed-1",
        "env.kwargs={api_key:mu-typed-1}",
        "login.yaml",
        "env.kwargs.at=ftp://me:mu-typed-1@h",
    ],
)
def test_a_typed_password_reaches_the_env_and_no_file(capsys, typed):
    write("licensed.py", LICENSED)
    write("login.yaml", "env: {kwargs: {password: mu-typed-1}}")
    words = (*TINY, "env=licensed.py:Saving", typed)
    begun = train(*words, "stop_after=32")
    assert train(*words).dir == begun.dir
    assert {value for _, value in begun.curve()} == {21 if "ftp" in typed else 10}
    assert_nowhere(capsys, "mu-typed")


def test_a_run_with_a_typed_password_resumes_from_the_variable_that_its_config_names(monkeypatch, capsys):
    write("licensed.py", LICENSED)
    run = train(*TINY, "env=licensed.py:Saving", "env.kwargs.password=mu-typed-1", "stop_after=32")
    assert "RUNNER_SECRET_ENV_KWARGS_PASSWORD" in refusal(capsys, "resume", run.dir)
    assert run_command(["eval", str(run.dir), "env.kwargs.password=mu-typed-1"]) == 0
    assert provisional.open_saved(str(run.dir), with_env=False).steps == 32
    monkeypatch.setenv("RUNNER_SECRET_ENV_KWARGS_PASSWORD", "mu-typed-22")
    assert run_command(["resume", str(run.dir)]) == 0
    assert run.curve()[-1][1] == run.record["eval"]["mean"] == 11
    assert_nowhere(capsys, "mu-typed")


@pytest.mark.parametrize("variable", ["CHAT_TOKEN", "CHAT", None])
def test_a_callbacks_token_is_in_no_checkpoint_and_the_resumed_callback_has_the_new_one(monkeypatch, capsys, variable):
    for token, more in (("mu-chat-old", ["stop_after=32"]), ("mu-chat-new", [])):
        if variable:
            monkeypatch.setenv(variable, token)
        keeper = Keeper(token)
        if variable is None:
            # Nothing shows that this is a secret.
            del keeper.signature
        train(*TINY, *more, callbacks=[keeper])
    assert (keeper.token, keeper.headers) == ("mu-chat-new", {"Authorization": "Bearer mu-chat-new"})
    assert getattr(keeper, "signature", b"mu-chat-new") == b"mu-chat-new"
    assert (keeper.updates, keeper.sent) == (4, {f"/log/{TOKEN}": [f"as {TOKEN}"] * 4})
    assert_nowhere(capsys, "mu-chat", "mu-5f")


def test_sync_gets_the_password_of_a_stored_address_from_the_environment(monkeypatch):
    from runner_plugins.integrations.mlflow.address import Address

    monkeypatch.setenv("DB_PASSWORD", IN_ADDRESS)
    monkeypatch.setattr("runner.training.run.make_callback", lambda selection: Keeper(""))
    host = f"127.0.0.1:{free_port()}"
    run = train(*TINY, "+callbacks=mlflow", f"callbacks.mlflow.uri='http://me:${{oc.env:DB_PASSWORD}}@{host}'")
    assert IN_ADDRESS not in (run.dir / "config.yaml").read_text()
    assert Address.of_run(run).uri == f"http://me:{IN_ADDRESS}@{host}"


def assert_offline(capsys, *commands):
    """MLflow keeps quiet by itself under pytest and in CI, so the commands are not told of either."""
    hidden = ("MLFLOW", "PYTEST", "CI", "GITHUB", "DO_NOT_TRACK")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    variables["PYTHONPATH"] = str(write("watch/sitecustomize.py", WATCH).parent.absolute())
    subprocess.run([sys.executable, "-c", "import socket; socket.gethostbyname('127.0.0.1')"], env=variables)
    assert "gethostbyname" in Path("network.log").read_text(), "the watch is blind"
    write("network.log", "")
    for words in commands:
        done = subprocess.run([sys.executable, "-m", "runner", *words], env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        print(done.stdout, done.stderr)
    assert Path("network.log").read_text() == ""
    assert_nowhere(capsys, "mu-5f")


def test_a_tracked_run_uses_no_network(capsys):
    assert_offline(capsys, ENV)


@pytest.mark.slow
def test_a_sweep_a_search_a_report_and_an_export_use_no_network_and_store_no_secret(monkeypatch, capsys):
    search = ("updater.lr=interval(0.001,0.01)", "tune.trials=1", "tune.seeds=1", "tune.confirm=1", "tune.rungs=1")
    monkeypatch.setenv("SIM_PLACE", "mu-5f-place")
    words = (*ENV, "env.kwargs.address=${oc.env:SIM_PLACE}", "env.kwargs.password=mu-5f-typed")
    sweep = ("-m", *words, "seed=0,1", "study=swept", "callbacks=[]")
    assert_offline(
        capsys, sweep, ("tune", *words, *search, "callbacks=[]"), ("export", "seed-1"), ("sync",), ("report",)
    )
