import os
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from offline_ray import offline_ray  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
os.environ.pop("MLFLOW_TRACKING_URI", None)
# No test may reach W&B, whatever a contributor has set.
for name in [it for it in os.environ if it.startswith("WANDB_")]:
    del os.environ[name]
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that is skipped, unless it needs a GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if (matrix := item.get_closest_marker("matrix")) and not item.get_closest_marker("slow"):
            seen[item.function] += 1
            if seen[item.function] > (*matrix.args, 1)[0]:
                item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and "no GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def numpys_own_generator():
    """A part that is built outside a launch leaves a PCG64 behind `np.random`, which Hypothesis cannot save."""
    np.random.set_bit_generator(np.random.MT19937(0))


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Every test runs in an empty folder, and the files that it imports from there are forgotten after it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
