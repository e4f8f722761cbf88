"""The Ray that Runner starts on this machine."""

import os
import sys
from unittest import mock

import runner
from runner_plugins.integrations.ray.cluster import connected

_LOOK = """
import psutil
from runner_plugins.integrations.ray.cluster import connected

with connected(None, "launcher.address", 1) as ray:
    assert ray.get(ray.remote(lambda: 7).remote()) == 7
    commands = " ".join(word for it in psutil.Process().children() for word in it.cmdline()[:3])
assert "gcs_server" in commands and "dashboard.py" not in commands, commands
"""


def test_it_works_without_the_process_that_asks_which_cloud_it_is_on(offline_ray):
    offline_ray("-c", _LOOK)


_ON_A_TPU_HOST = """
from unittest import mock
from ray._private.accelerators import tpu
from ray._private.resource_and_label_spec import ResourceAndLabelSpec
from runner_plugins.integrations.ray.cluster import connected

tpu.TPUAcceleratorManager.get_current_node_num_accelerators = staticmethod(lambda: 4)
# The one function through which Ray asks, so no request is made.
tpu._get_tpu_metadata = ask = mock.Mock(return_value=None)
ResourceAndLabelSpec().resolve(is_head=True, node_ip_address="127.0.0.1")
assert ask.called, "left to itself, Ray asks"
ask.reset_mock()
with connected(None, "launcher.address", 1) as ray:
    assert ray.get(ray.remote(lambda: 7).remote()) == 7
assert not ask.called, ask.call_args_list
"""


def test_it_asks_no_metadata_address_on_a_machine_with_tpus(offline_ray):
    offline_ray("-c", _ON_A_TPU_HOST)


def test_it_is_started_on_loopback_with_usage_statistics_off(monkeypatch):
    names, seen = ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"), []
    ray = mock.MagicMock(is_initialized=lambda: False, init=lambda *_, **__: seen.extend(map(os.getenv, names)))
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(runner, "require", lambda *_: ray)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    for name in names:
        monkeypatch.setenv(name, "1")
    with connected(None, "launcher.address", 1):
        assert seen == ["0", "0"]
