"""Runner and its plugins as a user installs them: in a new virtual environment, outside the checkout."""

import shutil
import statistics
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
import torch
from support import ENVS, fingerprint, wait_until

import runner

CHECKOUT = Path(__file__).parents[2]
PACKAGES = {"runner": "runner", "plugins": "runner_plugins", "conf": "runner_conf"}
BUILT = shutil.ignore_patterns("__pycache__", "*.so", "*.egg-info", "build")
OFFLINE = ("--quiet", "--no-index", "--no-build-isolation", "--disable-pip-version-check")


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=1800, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_environment(folder, source):
    """Runner is installed into it. It borrows the other libraries, so that nothing is downloaded."""
    venv.create(folder, symlinks=True)
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (libraries / "borrowed.pth").write_text(str(Path(torch.__file__).parents[1]))
    run(folder / "bin/python", "-m", "pip", "install", *OFFLINE, "--no-deps", "--ignore-installed", source)
    assert (libraries / "runner_conf/config.yaml").exists()
    return folder / "bin"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(CHECKOUT / name, folder / name, ignore=BUILT)
    for name in ("pyproject.toml", "setup.py", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--no-deps", "--wheel-dir", folder, source)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def tools(wheel, tmp_path_factory):
    return new_environment(tmp_path_factory.mktemp("venv"), wheel)


def test_the_wheel_holds_every_file_of_every_subfolder(source, wheel):
    wanted = {
        f"{package}/{path.relative_to(source / name)}"
        for name, package in PACKAGES.items()
        for path in (source / name).rglob("*")
        if path.is_file() and path.suffix != ".c"
    }
    assert "runner_conf/preset/ppo_cartpole.yaml" in wanted
    assert wanted - set(zipfile.ZipFile(wheel).namelist()) == set()


def test_pip_takes_the_wheel_for_a_later_python(wheel, tmp_path):
    run(sys.executable, "-m", "pip", "download", *OFFLINE, "--no-deps", "--python-version=3.12", "-d", tmp_path, wheel)
    assert (tmp_path / wheel.name).exists()


def test_a_new_plugin_installs_beside_the_wheel_and_trains(tools):
    run(tools / "runner", "new-plugin", "first-try")
    run(tools / "python", "-m", "pip", "install", *OFFLINE, "--no-deps", "./first-try")
    run(tools / "runner", "agent=first-try", "env=cartpole", "steps=512", "callbacks=[]", "run_dir=run")
    record = runner.RunFolder("run").record
    assert (record["status"], record["versions"]["runner-first-try"]) == ("finished", "0.1.0")


@pytest.mark.slow
def test_runner_solves_cartpole_from_a_wheel_and_from_a_git_url_alike(tools, source, tmp_path):
    words = ("agent=ppo", "env=cartpole", "callbacks=[]", "evaluator.episodes=100")
    for seed in range(5):
        run(tools / "runner", *words, f"seed={seed}")
    runs = runner.RunFolder.under("runs")
    print(scores := [it.record["eval"]["mean"] for it in runs])
    assert len(scores) == 5 and statistics.median(scores) >= 495

    repository = shutil.copytree(source, tmp_path / "repository", ignore=BUILT)
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Everything"]):
        run(*git, *step)
    run(new_environment(tmp_path / "venv", f"git+{repository.as_uri()}") / "runner", *words, "run_dir=from-git")
    assert fingerprint("from-git") == fingerprint(runs[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["demo", "pqn"])
def test_an_installed_plugin_learns_and_resumes_exactly_after_a_kill(tools, name):
    if name == "demo":
        run(tools / "runner", "new-plugin", name)
    else:
        shutil.copytree(CHECKOUT / "examples/runner-pqn", name, ignore=BUILT)
    run(tools / "python", "-m", "pip", "install", *OFFLINE, f"./{name}")
    words = [tools / "runner", f"agent={name}", "env=cartpole", "callbacks=[]", "callbacks.checkpoint.every=20000"]
    run(*words, "run_dir=whole")
    kill_and_finish(words, "broken")
    whole = runner.RunFolder("whole")
    print(name, whole.record["eval"]["mean"], whole.record["seconds"])
    assert fingerprint("broken") == fingerprint(whole)
    assert statistics.mean(value for _, value in whole.curve()[:20]) < 50 and whole.record["eval"]["mean"] >= 400


@pytest.mark.slow
def test_an_untidy_env_in_the_working_folder_is_the_same_with_workers_and_after_a_kill(tools):
    shutil.copy(ENVS, "my_env.py")
    words = [tools / "runner", "agent=ppo", "env=gym", "env.id=my_env.py:Untidy", "env.max_episode_steps=100"]
    words += ["steps=16000", "updater.epochs=2", "callbacks=[]", "callbacks.checkpoint.every=2000"]
    run(*words, "run_dir=whole")
    kill_and_finish([*words, "env.workers=2"], "broken")
    assert fingerprint("broken") == fingerprint("whole")


def kill_and_finish(words, folder):
    with subprocess.Popen([*words, f"run_dir={folder}"]) as process:
        wait_until(lambda: any(Path(folder).glob("checkpoints/state-*")) or process.poll() is not None, 900)
        process.kill()
    run(*words, f"run_dir={folder}")
    assert [(it["exact"], it["step"] > 0) for it in runner.RunFolder(folder).record["resumes"]] == [(True, True)]
