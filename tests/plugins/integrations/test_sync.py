"""What MLflow is made to hold. `runner sync` and the uploader send through the same code."""

import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, command, refusal, toy, train, wait_until, write
from trackers import broken_server, client, curve_in, empty_store, free_port, rewrite, runs_in, store, synced  # noqa: F401

import runner
from runner import provisional
from runner.cli.main import run_command
from runner_plugins.integrations.mlflow import configure_mlflow
from runner_plugins.integrations.mlflow.address import Address

# ruff: noqa: F811

QUICK = ("updater.horizon=16", "updater.epochs=1", "env.copies=4", "evaluator.episodes=2", "steps=1500")
CARTPOLE = ("env=cartpole", *QUICK)


class Crash:
    """Fails between two checkpoints, so that MLflow gets ahead of the last one."""

    def __init__(self, step):
        self.step = step

    @runner.hookimpl
    def on_boundary(self, run):
        if run.step >= self.step:
            raise ZeroDivisionError("planned")


def crash(*settings, at):
    with pytest.raises(ZeroDivisionError):
        train(*settings, "callbacks.checkpoint.every=500", callbacks=[Crash(at)])


def assert_same_points(store, run, folder):
    keys = {key for row, _ in folder.metrics() for key in row} - set(provisional.ROW_KEYS)
    assert {key: curve_in(store, run, key) for key in run.data.metrics} == {it: sorted(folder.curve(it)) for it in keys}


def test_a_run_arrives_whole_and_sending_it_again_changes_nothing(store):
    folder = train(*CARTPOLE, "updater.gamma=0.9")
    (folder.dir / "figures" / "values").mkdir(parents=True)
    (folder.dir / "figures" / "values" / "heat.png").write_bytes(b"picture")
    run = synced(store)
    assert (run.info.status, run.data.params["updater.gamma"]) == ("FINISHED", "0.9")
    assert run.data.tags["runner.weights_sha256"] == folder.record["weights_sha256"]
    assert run.data.tags["runner.group"] == folder.dir.parent.name
    for name in ("config.yaml", "policy.safetensors", "figures/values/heat.png"):
        assert Path(store.download_artifacts(run.info.run_id, name)).read_bytes() == (folder.dir / name).read_bytes()
    assert synced(store, "runs/default").to_dictionary() == run.to_dictionary()
    assert_same_points(store, run, folder)
    assert len(runner.RunFolder.under("runs")) == 1


def test_seeds_share_a_group_also_in_folders_of_the_users_choosing(store):
    for name, words in {"a": ["seed=0"], "b": ["seed=1"], "c": ["updater.gamma=0.9"]}.items():
        train(*CARTPOLE, "steps=64", f"run_dir=runs/{name}", *words)
    assert run_command(["sync", "runs"]) == 0
    groups = {run.info.run_name: run.data.tags["runner.group"] for run in runs_in(store)}
    assert groups["a"] == groups["b"] != groups["c"]


def test_exact_resumes_keep_one_run_with_each_point_once(store):
    crash(*CARTPOLE, "evaluator.every=200", at=950)
    failed = synced(store)
    assert failed.info.status == "FAILED"
    assert "planned" in failed.data.tags["runner.error"]
    # This launch stops short of what MLflow already holds.
    train(*CARTPOLE, "evaluator.every=200", "stop_after=100")
    assert synced(store).info.status == "KILLED"
    folder = train(*CARTPOLE, "evaluator.every=200", "threads=2")
    run = synced(store)
    assert (run.info.run_id, run.info.status) == (failed.info.run_id, "FINISHED")
    assert (run.data.params["threads"], run.data.tags["changed.threads"]) == ("1", "2")
    assert "runner.error" not in run.data.tags
    assert_same_points(store, run, folder)


@pytest.mark.slow
def test_an_inexact_resume_replaces_the_run_and_keeps_its_note_and_tags(store):
    Path("stray.py").write_text(
        "import os, gymnasium as gym, numpy as np\n"
        "class Stray(gym.Env):\n"
        "    observation_space, action_space = gym.spaces.Box(0, 256, (8,)), gym.spaces.Discrete(2)\n"
        "    def see(self): return np.frombuffer(os.urandom(8), np.uint8).astype('f4')\n"
        "    def reset(self, *, seed=None, options=None): return self.see(), {}\n"
        "    def step(self, action): return self.see(), float(self.see()[0]), False, False, {}\n"
    )
    settings = ("env=gym", "env.id=stray.py:Stray", "env.max_episode_steps=7", *QUICK)
    crash(*settings, at=950)
    first = synced(store)
    added = {"mlflow.note.content": "It crashed once", "team": "arms"}
    for key, value in added.items():
        store.set_tag(first.info.run_id, key, value)
    folder = train(*settings)
    assert not folder.record["resumes"][0]["exact"]
    run = synced(store)
    assert added.items() <= run.data.tags.items()
    assert run.info.run_id != first.info.run_id and run.data.tags["runner.id"] == first.data.tags["runner.id"]
    assert_same_points(store, run, folder)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("again", "lost", "kept"),
    [
        ([{"step": 1, "loss": 1, "update_seconds": 9}, {"step": 2, "loss": 2}, {"step": 3, "loss": 3}], False, True),
        ([{"step": 1, "loss": 1, "update_seconds": 5}, {"step": 2, "loss": 7}, {"step": 3, "loss": 3}], False, False),
        ([{"step": 1, "loss": 1, "update_seconds": 5}, {"step": 3, "loss": 3}], False, False),
        ([{"step": 3, "loss": 3}], True, True),
    ],
    ids=["another timing", "another value", "another step", "lost rows"],
)
def test_a_run_is_replaced_if_it_diverges_from_the_points_of_a_launch_that_was_cut_back(store, again, lost, kept):
    """As when a worker was replaced after the last checkpoint: the resume is exact, and the points are not its own."""
    folder = train(*CARTPOLE, "steps=64")
    rewrite(folder, [{"step": 1, "loss": 1, "update_seconds": 5}, {"step": 2, "loss": 2}], status="failed")
    first = synced(store)
    rewrite(folder, again, status="finished", lost_metrics=lost)
    run = synced(store)
    assert (run.info.run_id == first.info.run_id) == kept
    assert curve_in(store, run, "loss") == ([(1, 1), (2, 2), (3, 3)] if kept else folder.curve("loss"))


def die_in_a_batch(monkeypatch, after):
    """The store takes `after` batches of points, and then one more without its tags, as a dying server can."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    log_batch, batches = SqlAlchemyStore.log_batch, itertools.count()

    def dying(self, run_id, metrics, params, tags):
        if metrics and next(batches) == after:
            log_batch(self, run_id, metrics[:5], params, [])
            raise ConnectionError("the server died")
        log_batch(self, run_id, metrics, params, tags)

    with monkeypatch.context() as patch:
        patch.setattr(SqlAlchemyStore, "log_batch", dying)
        assert run_command(["sync"]) == 1


@pytest.mark.slow
def test_points_that_arrived_without_their_cursor_are_not_doubled_by_a_resume(store, monkeypatch):
    train(*CARTPOLE, "stop_after=500")
    synced(store)
    crash(*CARTPOLE, at=950)
    die_in_a_batch(monkeypatch, after=0)
    folder = train(*CARTPOLE)
    assert_same_points(store, synced(store), folder)


@pytest.mark.slow
def test_a_row_wider_than_a_batch_arrives_whole_through_an_outage(store, monkeypatch):
    rewrite(train(*CARTPOLE, "steps=64"), [{"step": 1} | {f"demon/{number}": 1 for number in range(1100)}])
    die_in_a_batch(monkeypatch, after=1)
    assert len(synced(store).data.metrics) == 1100


def test_a_run_that_a_repeated_request_made_twice_becomes_one(store):
    folder = train(*CARTPOLE, "steps=64")
    run = synced(store)
    store.create_run(run.info.experiment_id, tags={"runner.id": folder.record["id"]})
    assert synced(store).info.run_id == run.info.run_id


def test_a_database_without_its_driver_or_with_too_long_a_root_says_so(capsys):
    train(*CARTPOLE, "steps=64")
    assert run_command(["sync", "--uri", f"postgresql+pg8000://127.0.0.1:{free_port()}/mlflow"]) == 1
    assert "Install the module pg8000" in capsys.readouterr().err
    assert "shorter root" in refusal(capsys, "callbacks.mlflow.uri=postgresql://127.0.0.1/mlflow", f"root={'r' * 160}")


def test_equal_rows_of_one_step_stay_apart_with_other_steps_between_them(store):
    class Interleaving:
        @runner.hookimpl
        def on_episode_end(self, run):
            run.log({"heard": True})

    folder = train(*toy("Constant"), "env.kwargs.length=1", *QUICK, "steps=64", callbacks=[Interleaving()])
    assert len(curve_in(store, synced(store), "heard")) == folder.record["episodes"] == 64


def test_equal_episodes_that_end_together_stay_apart(store):
    folder = train(*toy("Constant"), "env.kwargs.length=1", *QUICK)
    assert len(curve_in(store, synced(store))) == folder.record["episodes"] == 1536


def test_a_run_that_is_scored_again_shows_its_new_score(store):
    before = train(*CARTPOLE).record["eval"]["mean"]
    synced(store)
    after = train(*CARTPOLE, "evaluator.episodes=7").record["eval"]["mean"]
    assert synced(store).data.metrics["final/return"] == after != before


def test_stages_keep_their_curves_apart_and_odd_keys_arrive(store):
    folder = train(*CARTPOLE)
    rows = [{"stage": "clone", "loss": 1}, {"stage": "train", "loss": 2, "../a=b": 3, "won": 1}]
    folder.metrics_file.write_text("".join(json.dumps({"step": 5, "timestamp": 1, **row}) + "\n" for row in rows))
    assert synced(store).data.metrics == {"clone/loss": 1, "loss": 2, "_/a_b": 3, "won": 1}


@given(st.text(min_size=1, max_size=300) | st.text("./a", min_size=1, max_size=300))
def test_every_key_becomes_one_that_mlflow_takes(key):
    configure_mlflow()
    from mlflow.utils.validation import _validate_metric

    from runner_plugins.integrations.mlflow.points import valid_key

    _validate_metric(valid_key(key), 1.0, 0, 0)


def test_a_damaged_run_does_not_hold_up_the_others(store, capsys):
    (train(*CARTPOLE, "seed=0").dir / "run.json").write_text("{")
    train(*CARTPOLE, "seed=1")
    assert run_command(["sync"]) == 1
    assert "1 of 2 runs could not be sent" in capsys.readouterr().err
    assert [run.data.params["seed"] for run in runs_in(store)] == ["1"]


@pytest.mark.slow
def test_a_moved_root_with_an_awkward_name_gets_its_own_store():
    train(*CARTPOLE)
    Path("runs").rename(root := "my runs, é=1?%20#")
    assert run_command(["sync", root]) == 0
    assert [path.name for path in Path().iterdir()] == [root]
    (run,) = runs_in(client(Address.choose(None, root).uri))
    assert Path(root, "mlflow-artifacts", run.info.run_id, "artifacts", "config.yaml").exists()


def test_a_broken_server_is_named_without_its_password(capsys):
    train(*CARTPOLE)
    assert run_command(["sync", "--uri", f"http://me:hunter2@127.0.0.1:{free_port()}"]) == 1
    with broken_server("failing") as host:
        assert run_command(["sync", "--uri", f"http://me:hunter2@{host}"]) == 1
    said = capsys.readouterr().err
    assert "cannot be reached" in said
    assert "500" in said
    assert "hunter2" not in said


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("variables", "header"),
    [
        ({"TOKEN": "mu-made-up-7"}, "Bearer mu-made-up-7"),
        # The example of RFC 7617.
        ({"USERNAME": "Aladdin", "PASSWORD": "open sesame"}, "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="),
    ],
    ids=["token", "password"],
)
@pytest.mark.parametrize("sender", ["sync", "uploader"])
def test_mlflows_variables_give_the_server_credentials_that_no_file_holds(sender, variables, header, monkeypatch):
    for name in ("TOKEN", "USERNAME", "PASSWORD"):
        monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", variables.get(name, ""))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    heard = []

    class Waiting:
        @runner.hookimpl
        def on_boundary(self):
            wait_until(lambda: heard)

    with broken_server("failing", lambda headers: heard.append(headers["Authorization"])) as host:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{host}")
        if sender == "sync":
            train(*TINY)
            assert run_command(["sync"]) == 1
        else:
            train(*TINY, "callbacks=[mlflow]", callbacks=[Waiting()])
    assert set(heard) == {header}
    secret = [*variables.values()][-1].encode()
    assert not [it for it in Path().rglob("*") if it.is_file() and secret in it.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize("words", ["sync", "export run --mlflow"])
def test_mlflows_telemetry_is_off_before_mlflow_is_imported(words, monkeypatch):
    train(*TINY, "run_dir=runs/run")
    # This stands in for MLflow, so nothing could be sent whatever the variable says.
    write("stand_in/mlflow.py", "import os\nos.write(1, os.environ['MLFLOW_DISABLE_TELEMETRY'].encode())\nos._exit(7)")
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    monkeypatch.setenv("PYTHONPATH", str(Path("stand_in").absolute()), prepend=":")
    done = command(*words.split())
    assert (done.returncode, done.stdout) == (7, "true"), done.stderr


def test_the_setting_beats_the_environment_which_beats_the_root(monkeypatch):
    assert Address.choose(None, "out").file == Path("out/mlflow.db").resolve()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:secret@127.0.0.1:1")
    assert Address.choose(None, "out").uri == Address.choose("http://127.0.0.1:1", "out").uri
    assert Address.choose(None, "out").uri == "http://me:secret@127.0.0.1:1"
    assert Address.choose("sqlite:///mine.db", "out").file == Path("mine.db").resolve()


@pytest.mark.matrix(2)
@pytest.mark.parametrize("uri", ["localhost:5000", "file:///tmp/mlruns", "./mlruns", "http://", "me:secret@host"])
def test_an_address_that_cannot_work_is_refused_before_any_folder_is_made(uri, capsys):
    assert run_command([f"callbacks.mlflow.uri={uri}"]) == 2
    said = capsys.readouterr().err
    assert "http://HOST:PORT" in said
    assert "secret" not in said
    assert not list(Path().iterdir())
