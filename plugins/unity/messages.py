"""The messages of ML-Agents' protocol and of its `.demo` files, with the fields that Runner uses.

They are declared here, and not generated, so that any version of protobuf reads them. The engine packs its lists of
floats and of booleans. Those that come with each agent are declared as `bytes`, which NumPy reads without a loop.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE, METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
PROTOCOL = "1.5.0"
#: The statuses of a header: go on, and quit.
OK, QUIT = 200, 400
#: The commands of an `RLInput`.
STEP, RESET = 0, 1

#: By message, each field's number and type. A type in a list is repeated. A map is a list of its entries.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Message": {"header": (1, "Header"), "output": (2, "Output"), "input": (3, "Input")},
    "Header": {"status": (1, "int32")},
    # From the game.
    "Output": {"step": (1, "RLOutput"), "initialization": (2, "InitializationOutput")},
    "InitializationOutput": {
        "communication_version": (2, "string"),
        "brain_parameters": (5, ["BrainParameters"]),
        "package_version": (7, "string"),
        "capabilities": (8, "Capabilities"),
    },
    "BrainParameters": {
        "vector_action_size_deprecated": (3, ["int32"]),
        "vector_action_space_type_deprecated": (6, "int32"),
        "brain_name": (7, "string"),
        "action_spec": (9, "ActionSpec"),
    },
    "ActionSpec": {
        "num_continuous_actions": (1, "int32"),
        "num_discrete_actions": (2, "int32"),
        "discrete_branch_sizes": (3, ["int32"]),
    },
    "RLOutput": {"brains": (2, ["BrainInfos"]), "side_channel": (3, "bytes")},
    "BrainInfos": {"name": (1, "string"), "infos": (2, "AgentInfos")},
    "AgentInfos": {"agents": (1, ["AgentInfo"])},
    "AgentInfo": {
        "reward": (7, "float"),
        "done": (8, "bool"),
        "max_step_reached": (9, "bool"),
        "id": (10, "int32"),
        "action_mask": (11, "bytes"),
        "observations": (13, ["Observation"]),
        "group_id": (14, "int32"),
        "group_reward": (15, "float"),
    },
    "Observation": {
        "shape": (1, ["int32"]),
        "compression_type": (2, "int32"),
        "compressed_data": (3, "bytes"),
        "float_data": (4, "FloatData"),
        "compressed_channel_mapping": (5, ["int32"]),
        "dimension_properties": (6, ["int32"]),
        "name": (8, "string"),
    },
    "FloatData": {"data": (1, "bytes")},
    # To the game.
    "Input": {"step": (1, "RLInput"), "initialization": (2, "InitializationInput")},
    "InitializationInput": {
        "seed": (1, "int32"),
        "communication_version": (2, "string"),
        "package_version": (3, "string"),
        "capabilities": (4, "Capabilities"),
        "num_areas": (5, "int32"),
    },
    "Capabilities": {
        "base": (1, "bool"),
        "concatenated_pngs": (2, "bool"),
        "channel_mapping": (3, "bool"),
        "hybrid_actions": (4, "bool"),
        "variable_length_observations": (6, "bool"),
        "groups": (7, "bool"),
    },
    "RLInput": {"brains": (1, ["BrainActions"]), "command": (4, "int32"), "side_channel": (5, "bytes")},
    "BrainActions": {"name": (1, "string"), "actions": (2, "AgentActions")},
    "AgentActions": {"agents": (1, ["AgentAction"])},
    "AgentAction": {
        "vector_actions_deprecated": (1, ["float"]),
        "continuous_actions": (6, ["float"]),
        "discrete_actions": (7, ["int32"]),
    },
    # In a demonstration.
    "DemonstrationMeta": {
        "api_version": (1, "int32"),
        "demonstration_name": (2, "string"),
        "number_steps": (3, "int32"),
        "number_episodes": (4, "int32"),
        "mean_reward": (5, "float"),
    },
    "AgentInfoActionPair": {"agent_info": (1, "AgentInfo"), "action_info": (2, "AgentAction")},
}

#: Runner has all that it declares. It leaves out the one for analytics, which the Editor would send to Unity.
CAPABILITIES = tuple(_MESSAGES["Capabilities"])


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="unity.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, declared) in fields.items():
            kind, label = (
                (declared[0], "LABEL_REPEATED") if isinstance(declared, list) else (declared, "LABEL_OPTIONAL")
            )
            typed = (
                {"type": "TYPE_MESSAGE", "type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            )
            message.field.add(name=key, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


_CLASSES = _classes()
Message, AgentInfo, BrainParameters = _CLASSES["Message"], _CLASSES["AgentInfo"], _CLASSES["BrainParameters"]
DemonstrationMeta, AgentInfoActionPair = _CLASSES["DemonstrationMeta"], _CLASSES["AgentInfoActionPair"]
