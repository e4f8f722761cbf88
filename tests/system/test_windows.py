import subprocess
import sys

import pytest

#: What Runner can see of Windows. The standard library is imported first, as it would look for Windows' own modules.
WINDOWS = "import runpy, sys, lazy_loader; sys.platform = 'win32'; sys.modules.update(fcntl=None, resource=None)"


@pytest.mark.parametrize(
    "program",
    [
        "from runner.cli.main import main; main()",
        "runpy.run_module('runner', run_name='__main__')",
        "import runner; runner.train('agent=ppo')",
        "from runner.toolkit import MLP",
    ],
)
def test_windows_gets_one_line_that_points_to_wsl(program):
    done = subprocess.run([sys.executable, "-c", f"{WINDOWS}; {program}"], capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "") and line.startswith("error: ") and "WSL" in line
