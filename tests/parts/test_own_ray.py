"""The Ray that Runner starts on this machine."""

_LOOK = """
import psutil
from runner_plugins.ray.cluster import connected

with connected(None, "launcher.address", 1) as ray:
    assert ray.get(ray.remote(lambda: 7).remote()) == 7
    commands = " ".join(word for it in psutil.Process().children() for word in it.cmdline()[:3])
assert "gcs_server" in commands and "dashboard.py" not in commands, commands
"""


def test_it_works_without_the_process_that_asks_which_cloud_it_is_on(offline_ray):
    offline_ray("-c", _LOOK)
