"""One tiny, real use of each library that Runner declares. `.ci/lowest` runs these at the lowest allowed versions."""

import urllib.request
from pathlib import Path

import numpy as np
import pytest
import unity_player
from support import TINY, fingerprint, in_pieces, start, train
from teaching import ranked_games
from tracker_files import offline_wandb, points_in, tensorboard_points, wandb_run  # noqa: F401
from trackers import client, curve_in, runs_in

import runner
from runner import toolkit
from runner.cli.main import run_command

# At the pinned versions, the other tests cover all of this.
pytestmark = pytest.mark.slow

SHORT = (*TINY, "steps=64", "evaluator.episodes=1", "evaluator.max_steps=10")
REPLAY = ("preset=none", "steps=64", "updater.warmup=8", "agent.hidden=[8]", *SHORT[-2:])
CASES = {
    "ppo": SHORT,
    "lstm": (*SHORT, "encoder=lstm"),
    "dqn": ("agent=dqn", *REPLAY),
    "sac": ("agent=sac", "env=pendulum", *REPLAY),
    "workers": (*SHORT, "env.workers=1"),
    "vector": (*SHORT, "env=vector", "env.id=CartPole-v1"),
    "same_step": (*SHORT, "env=vector", "env.id=CartPole-v1", "env.mode=sync", "env.autoreset=same_step"),
    "async": (*SHORT, "env=vector", "env.id=CartPole-v1", "env.mode=async", "env.autoreset=disabled"),
    "envpool": (*SHORT, "env=envpool", "env.id=CartPole-v1"),
    "atari": (*SHORT, "env=pong"),
    "box2d": (*SHORT, "env=lunarlander"),
    "mujoco": (*SHORT, "env=hopper"),
    "dm_control": (*SHORT, "env=dm_control"),
    "vizdoom": (*SHORT, "env=vizdoom", "env.screen_size=8"),
    "minigrid": (*SHORT, "env=minigrid_doorkey"),
    "pettingzoo": (*SHORT, "env=tictactoe", "updater.horizon=4"),
    "mpe2": (*SHORT, "env=simple_spread", "updater.horizon=4"),
}


def succeeds(*words):
    assert run_command(list(map(str, words))) == 0


def states():
    return [run.state for run in runner.RunFolder.under("runs")]


def test_a_unity_game_is_trained_and_exported():
    game = unity_player.build(".", behaviours=["Look"])
    run = train(*SHORT, "env=unity", f"env.path={game}", "encoder=lstm")
    succeeds("export", run.dir, "--unity")


def test_the_kernels_were_built():
    assert list(Path(toolkit.__file__).parent.glob("_portable*.so"))


@pytest.mark.parametrize("case", CASES)
def test_a_run_in_pieces_is_the_unbroken_run(case):
    pieces = in_pieces(*CASES[case], "run_dir=pieces", stop_after=32)
    assert all(it["exact"] for it in pieces.record["resumes"])
    assert fingerprint(pieces) == fingerprint(train(*CASES[case], "run_dir=whole"))


@pytest.mark.parametrize("encoder", ["mlp", "lstm"])
def test_an_exported_policy_acts_as_the_saved_one(encoder):
    import onnxruntime

    run = train(*SHORT, "env=pendulum", f"encoder={encoder}")
    succeeds("export", run.dir, "--onnx", "policy.onnx")
    session, policy = onnxruntime.InferenceSession("policy.onnx"), runner.load_policy(run.dir)
    memory = {it.name: np.zeros((1, it.shape[1]), np.float32) for it in session.get_inputs() if it.name == "memory"}
    for observation in np.random.default_rng(0).uniform(-1, 1, (5, 3)).astype(np.float32):
        action, *carried = session.run(None, {"observation": observation[None], **memory})
        memory = dict(zip(memory, carried, strict=True))
        np.testing.assert_allclose(action[0], policy.act(observation), atol=1e-5)


def test_mlflow_gets_the_curve_and_serves_the_policy(monkeypatch):
    run = runner.train(*TINY)
    succeeds("sync")
    store = client()
    (mirrored,) = runs_in(store)
    assert curve_in(store, mirrored) == sorted(run.curve()) != []

    import mlflow

    succeeds("export", run.dir, "--register", "balancer")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.tracking_uri)
    observations = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    served = mlflow.pyfunc.load_model("models:/balancer/1").predict({"observation": observations})["action"]
    assert list(served) == list(map(runner.load_policy(run.dir).act, observations))


@pytest.mark.usefixtures("offline_wandb")
def test_tensorboard_and_wandb_get_every_point():
    run = train(*TINY)
    succeeds("sync", "--to", "tensorboard", "--to", "wandb")
    assert tensorboard_points(run) == points_in(run, np.float32)
    assert wandb_run(run).points == points_in(run)


def test_a_report_has_its_figures_and_tables():
    for seed in range(5):
        for gamma in (0.9, 0.99):
            train(*SHORT, f"seed={seed}", f"updater.gamma={gamma}")
    succeeds("report", "runs", "--out", "paper")
    assert {".html", ".png", ".tex", ".csv"} <= {it.suffix for it in Path("paper").rglob("*")}


@pytest.mark.parametrize("launcher", ["hydra/launcher=joblib hydra.launcher.n_jobs=1", "launcher=slurm"])
def test_a_launcher_runs_its_job(launcher):
    local = ["launcher.executor=local"] if "slurm" in launcher else []
    runner.sweep(*SHORT, "callbacks=[]", *launcher.split(), *local, "launcher.rehearse=false")
    assert states() == ["finished"]


@pytest.mark.parametrize("method", ["optuna", "pbt"])
def test_a_search_names_a_winner(method, offline_ray):
    search = f"tune.method={method} tune.trials=2 tune.seeds=1 tune.rungs=2 tune.confirm=1 launcher.rehearse=false"
    words = ["tune", *SHORT, "steps=256", "callbacks=[]", "updater.lr=tag(log,interval(1e-4,1e-2))", *search.split()]
    offline_ray("-m", "runner", *words) if method == "pbt" else succeeds(*words)
    (best,) = Path("runs").rglob("best.yaml")
    assert runner.compose([str(best)]).part("updater").name == "ppo"


def test_recorded_games_are_learned_from():
    ranked_games("games", ["env=cartpole"], 3)
    assert train("agent=bc", "trainer.demos=games", "steps=5", *SHORT[-2:]).state == "finished"


def test_a_video_has_a_frame_for_each_step():
    import imageio_ffmpeg

    succeeds("play", train(*SHORT, "env=pendulum").dir, "--video", "film.mp4", "--episodes", 1, "--max-steps", 5)
    assert imageio_ffmpeg.count_frames_and_secs("film.mp4")[0] == 1 + 5


def test_the_page_is_served():
    train(*SHORT, "run_dir=runs/sample")
    with start("ui", "--port", "0", stdout=-1) as server:
        try:
            browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor)
            with browser.open(server.stdout.readline().strip(), timeout=120) as page:
                assert b"nicegui" in page.read()
        finally:
            server.terminate()
