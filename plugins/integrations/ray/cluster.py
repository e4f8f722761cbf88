"""Starting a Ray on this machine, or joining a cluster."""

import contextlib
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import runner
from runner import InputError

ADDRESS = "A cluster's HOST:PORT, or auto. By default RAY_ADDRESS, or else a Ray is started on this machine."

_QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}
#: The second makes Ray bind to loopback, without looking for this machine's public address.
_OWN_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def chosen_address(address: str | None) -> str | None:
    """The cluster to join, or None to start one."""
    address = address or os.environ.get("RAY_ADDRESS") or None
    return None if address == "local" else address


@contextlib.contextmanager
def connected(address: str | None, key: str, cpus: int) -> Iterator[Any]:
    """Yield Ray, connected. `key` is the address's setting. A connection of the caller's own is used and kept."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield sys.modules["ray"]
        return
    address = chosen_address(address)
    with _environment({} if address else _OWN_RAY), _own_signal_handlers():
        ray = runner.require("ray", "ray")
        # Ray reads the switch as it is imported, which may have been before now, or for another connection.
        constants = ray._private.ray_constants
        constants.ENABLE_RAY_CLUSTER = constants.env_bool(
            constants.ENABLE_RAY_CLUSTERS_ENV_VAR, sys.platform == "linux"
        )
        if address is None:
            _start(ray, cpus)
        else:
            _join(ray, address, key)
    try:
        yield ray
    finally:
        ray.shutdown()


def _start(ray: Any, cpus: int) -> None:
    # With the dashboard off, Ray's API server holds only the usage statistics, which ask the cloud metadata addresses
    # even when they are off. No setting leaves it out, so this answers for it: no address, and no process.
    services = ray._private.services
    start_api_server, services.start_api_server = services.start_api_server, lambda *_, **__: ("", None)
    try:
        # Left to count a machine's TPUs, which Runner does not use, Ray asks Google's metadata address about them.
        ray.init("local", num_cpus=cpus, resources={"TPU": 0}, include_dashboard=False, **_QUIET)
    except Exception as error:
        # Ray raises a bare Exception when its node takes over 30 s to start, and that limit has no setting.
        raise runner.RunError(
            f"Ray did not start on this machine: {error}\nIf the machine was busy, run the same command again."
        ) from None
    finally:
        services.start_api_server = start_api_server


def _join(ray: Any, address: str, key: str) -> None:
    try:
        if address != "auto":
            # Ray itself would keep trying for many minutes.
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError("it is not HOST:PORT")
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
        ray.init(address, **_QUIET)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(
            f"The Ray cluster at {address} cannot be joined: {error}\nCorrect {key}, or leave it out to start Ray here."
        ) from None


@contextlib.contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _own_signal_handlers() -> Iterator[None]:
    """Ray takes SIGTERM over as it starts, and would exit without saving."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread() and before is not None:
            signal.signal(signal.SIGTERM, before)
