"""Writes Unity's .demo files."""

from pathlib import Path

from google.protobuf.internal.encoder import _VarintBytes
from unity_player import vector

from runner_plugins.unity import messages


def row(*seen, action, picture=None, **info):
    observations = [vector(*seen), *filter(None, [picture])]
    return messages.AgentInfoActionPair(agent_info={"observations": observations, **info}, action_info=action)


def write_demo(path, brain, rows, after=b"", as_recorder=False):
    """As it closes a file, the engine's DemonstrationWriter appends the metadata, without a length."""
    meta = messages.DemonstrationMeta(api_version=1, demonstration_name="Scripted", number_steps=len(rows))
    head, *rest = (
        _VarintBytes(it.ByteSize()) + it.SerializeToString() for it in (meta, messages.BrainParameters(**brain), *rows)
    )
    Path(path).write_bytes(head.ljust(33, b"\0") + b"".join(rest) + after + meta.SerializeToString() * as_recorder)
    return Path(path)
