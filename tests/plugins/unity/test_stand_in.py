"""The stand-in, and with it Runner's declarations of the messages, is a game that ML-Agents' own client can play."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import unity_player
from unity_player import build, events


@pytest.mark.slow
def test_the_real_client_plays_the_stand_in_at_its_best():
    # The client listens on every interface.
    alone = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-")
    if subprocess.run(["sh", "-c", '"$@"', "-", *alone, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "client"], check=True)
    install = [sys.executable, "-m", "pip", "--python", "client/bin/python", "install", "--quiet", "--no-compile"]
    subprocess.run([*install, "protobuf==3.20.3", "grpcio", "numpy<2", "pillow", "setuptools"], check=True)
    subprocess.run([*install, "--no-deps", "--ignore-requires-python", "mlagents-envs==1.1.0"], check=True)
    game = build(".", behaviours=["Reach", "Pick", "Look", "Count", "Duel", "Door"], areas=2, late={"Pick": 5})
    script = Path(unity_player.__file__).with_name("unity_client.py")
    done = subprocess.run(
        [*alone, "client/bin/python", "-I", script, game], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])

    assert "Pick?team=0" not in seen["at_first"] and seen["Pick?team=0 forbids"] == [1, 0]
    # Each is a return, whether a time limit ended it, and whether it was in a group.
    assert seen["endings"] == {
        "Reach?team=0": [[5, True, False]],
        "Pick?team=0": [[4, False, False]],
        "Look?team=0": [[2, False, False]],
        "Count?team=0": [[3, False, False], [3, True, False]],
        "Duel?team=0": [[1, False, False]],
        "Duel?team=1": [[-1, False, False]],
        "Door?team=0": [[0, False, True], [1, False, True]],
    }
    np.testing.assert_allclose(np.sum(seen["Look?team=0"][0], 0) * 255, np.arange(200, 230).reshape(5, 6), atol=1e-3)
    assert seen["Count?team=0"][0][-1] == 7
    methods = {"Reach/error": "AVERAGE", "Count/mean": "AVERAGE", "Count/last": "MOST_RECENT", "Count/sum": "SUM"}
    assert seen["statistics"] == methods
    assert [(it["engine"], it["values"]) for it in events(game, "engine")] == [(0, [32, 16]), (2, [5])]
    assert [(it["seed"], it["areas"]) for it in events(game, "seed")] == [(3, 2)]
