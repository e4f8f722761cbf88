"""How a rank takes its GPU, with stand-ins for CUDA and for the other rank."""

import contextlib
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import runner
from runner.runs.ranks import Ranks


@contextlib.contextmanager
def started(monkeypatch, device, **others_gpu):
    """Gives the folder of the store at which the ranks have met."""
    own, group, met = {"uuid": "0", "name": "A100"}, mock.Mock(size=2), []
    other = own | {"uuid": "1"} | others_gpu

    def gather(topic, value):
        if topic == "devices":
            return [
                value,
                ({key: other["name"] if it == "A100" else it for key, it in value[0].items()}, other["uuid"]),
            ]

    group.gather = gather
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(**own))
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(Ranks, "_start_others", lambda self, private, *_: met.append(private) or group)
    with Ranks(runner.compose("trainer=distributed")).started(runner.RunFolder("run"), device):
        yield Path(*met)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_store_lasts_as_long_as_nccl_reads_it(monkeypatch, device):
    with started(monkeypatch, device) as folder:
        assert folder.exists() == (device == "cuda")
    assert not folder.exists()


@pytest.mark.parametrize(
    ("gpu", "message"),
    [({"uuid": "0"}, "needs a GPU of its own"), ({"name": "H100"}, "rank 0 has A100, and rank 1 has H100")],
)
def test_ranks_that_share_a_gpu_or_have_different_models_are_refused(monkeypatch, gpu, message):
    with pytest.raises(runner.InputError, match=message), started(monkeypatch, "cuda", **gpu):
        pass
