"""The exchanges between ranks, with a thread for each rank on real Gloo connections."""

import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch

from runner.core.errors import RunError
from runner.system import group as group_module
from runner.system.group import Group, RankLostError
from runner.system.messages import decode, encode
from runner.toolkit import all_gather, all_mean, ranks


def on_ranks(size, work, timeout=120.0, joining=120.0):
    store = torch.distributed.HashStore()

    def rank(number):
        group = Group(store, number, size, "127.0.0.1", timeout, joining)
        try:
            return work(group)
        except RunError as error:
            return error
        finally:
            group.close()

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(rank, range(size)))


def test_messages_of_any_length_arrive_whole_and_only_where_they_are_sent(monkeypatch):
    monkeypatch.setattr(group_module, "_IN_A_ROUND", 300_000)
    lengths = [0, 40_000, 7]

    def work(group):
        gathered = [group.gather("a", np.arange(lengths[group.rank] * times)) for times in (0, 1, 0)]
        return gathered, group.send("b", {0: "x" * 200_000 * group.rank})

    for rank, (gathered, sent) in enumerate(on_ranks(3, work)):
        for times, arrays in zip((0, 1, 0), gathered, strict=True):
            assert [it.tolist() for it in arrays] == [list(range(length * times)) for length in lengths]
        assert sent == ([None] * 3 if rank else ["", "x" * 200_000, "x" * 400_000])


@pytest.mark.parametrize("size", [5, 100_000])
def test_a_mean_is_weighted_and_the_same_to_the_bit_on_every_rank(size):
    values = torch.randn(3, size, generator=torch.Generator().manual_seed(0))

    def work(group):
        group.average("gradient", flat := values[group.rank].clone(), weight=group.rank + 1)
        return flat

    first, *others = on_ranks(3, work)
    torch.testing.assert_close(first, (values[0] + 2 * values[1] + 3 * values[2]) / 6)
    assert all(torch.equal(first, it) for it in others)


def test_the_toolkit_gathers_by_rank_and_averages_by_rows_and_alone_gives_back_what_it_got(monkeypatch):
    assert (all_gather("a"), all_mean(3.0)) == (["a"], 3)
    # These ranks are threads, so each needs a record of its own.
    monkeypatch.setattr(ranks, "Sharing", threading.local())

    def work(group):
        with ranks.sharing(group, rows=1 + 2 * group.rank):
            return all_gather("ab"[group.rank]), all_mean(4.0 * group.rank)

    assert on_ranks(2, work) == [(["a", "b"], 3)] * 2


def test_ranks_that_are_out_of_step_all_fail_and_say_where_each_was():
    for error in on_ranks(2, lambda group: group.average("gradient", torch.zeros(10 + 10**6 * group.rank), 1)):
        assert "rank 0 has come to 'gradient: 10 numbers', and rank 1 to 'gradient: 1,000,010 numbers'" in str(error)


def test_a_rank_that_fails_ends_the_wait_of_the_others_with_its_cause():
    def work(group):
        return group.close("the env broke\n" + "a frame\n" * 1000 + "here") if group.rank == 2 else group.gather("a", 1)

    for error in on_ranks(3, work)[:2]:
        assert isinstance(error, RankLostError)
        assert "Rank 2 failed: the env broke" in str(error)
        assert "a frame\nhere" in str(error)


@pytest.mark.slow
def test_a_rank_with_a_heartbeat_is_waited_for_beyond_every_limit():
    def work(group):
        threading.Event().wait(12 * group.rank)
        return group.gather("a", group.rank)

    assert on_ranks(2, work, timeout=5, joining=5) == [[0, 1], [0, 1]]


def test_a_message_keeps_its_arrays_and_runs_no_code():
    fields = np.zeros(2, [("image", np.uint8, (2, 2)), ("vector", np.float32, (3,))])
    sent = [np.arange(6.0).reshape(2, 3).T, fields, np.zeros((0, 3), bool), np.array(3), np.float32(2), 1 << 100]
    for before, after in zip(sent, decode(encode(sent)), strict=True):
        assert type(after) is type(before)
        np.testing.assert_array_equal(after, before, strict=True)
    with pytest.raises(pickle.UnpicklingError, match="getcwd"):
        decode(pickle.dumps(os.getcwd))


def test_nccl_is_left_by_the_only_method_that_every_supported_torch_has():
    def work(group):
        nccl = group._gpus = mock.Mock(spec=["abort"])
        group.close()
        return nccl.abort.call_count

    assert on_ranks(2, work) == [1, 1]
