"""Writing a policy as ONNX. No file is written until ONNX Runtime has given the policy's own actions from it."""

import contextlib
import copy
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

import runner
from runner import provisional
from runner.toolkit import plain_torch

from .graph import MASK, MEMORY, NEXT_MEMORY, Graph, at

#: Of the names and the layout of the inputs and outputs.
FORMAT = 1
_OPSET = 18
_CHECKED_ROWS = 16
_HUGE = 1e4


def require_onnx() -> None:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        runner.require(module, "onnx")


def write_all(
    agents: Mapping[str, runner.Agent],
    path: Path,
    facts: Mapping[str, Any],
    make_model: Callable[[runner.Agent, Path], Any] | None = None,
) -> list[Path]:
    """One file for each behaviour. With several, each has its behaviour's name before the suffix.

    `make_model` gives a checked model in a layout other than Runner's own.
    """
    if not any(agent.learns for agent in agents.values()):
        raise runner.InputError(
            "There is no policy to export: the agent learns nothing. Export a run of one that does."
        )
    files = []
    for name, agent in agents.items():
        if not agent.learns:
            runner.tell(f"The behaviour {name} has no learned policy, so it gets no file.", "note")
            continue
        tail = "" if len(agents) == 1 else "-" + re.sub(r"[^\w-]", "_", name)
        files.append(path.with_name(path.stem + tail + path.suffix))
    for file in files:
        _refuse_others(file)
    require_onnx()
    for file, (name, agent) in zip(files, [it for it in agents.items() if it[1].learns], strict=True):
        _write((make_model or _model)(agent, file), agent, file, {**facts, "behaviour": name})
    return files


def _refuse_others(path: Path) -> None:
    """Only an earlier export is replaced, or an empty file, such as one that `mktemp` made."""
    if path.is_file() and path.stat().st_size and not _is_export(path):
        raise runner.InputError(f"{path} exists, and Runner did not export it. Move it, or name another: --onnx FILE")


def _is_export(path: Path) -> bool:
    from google.protobuf.message import DecodeError

    try:
        model = runner.require("onnx", "onnx").load_model_from_string(path.read_bytes())
    except DecodeError:
        return False
    return any(entry.key == "runner.format" for entry in model.metadata_props)


def _model(agent: runner.Agent, path: Path) -> Any:
    graph = Graph(agent).eval()
    try:
        model = _checked(graph, any_batch=True)
    except runner.RunError:
        model = _checked(graph, any_batch=False)
        runner.tell(f"{path} takes one observation at a time: the agent's code depends on the batch's size.", "warning")
    return model


def _write(model: Any, agent: runner.Agent, path: Path, facts: Mapping[str, Any]) -> None:
    spaces = {"observation_space": runner.Policy(agent).observation_space, "action_space": agent.spaces.action.space}
    for key, value in {"format": FORMAT, **facts, **spaces}.items():
        model.metadata_props.add(key=f"runner.{key}", value=str(value)[:2000])
    with provisional.replacing(path) as partial:
        partial.write_bytes(model.SerializeToString())


def _checked(graph: Graph, any_batch: bool) -> Any:
    try:
        model = _traced(graph, any_batch)
        agreement = _agreement(graph, model, _CHECKED_ROWS if any_batch else 1)
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise runner.RunError(
            f"The agent cannot be exported: {cause}\n"
            "Its encoder and its `greedy` must be plain torch, with no NumPy and no branch on a tensor's value."
        ) from error
    # Rounding may decide between two equally good choices, so a rare difference is no fault.
    if agreement < 0.9:
        raise runner.RunError(
            f"The exported agent gives the policy's action for only {agreement:.0%} of observations.\n"
            "Its actions must come from its encoder and its `greedy`, with nothing random and no state of their own."
        )
    return model


def _traced(graph: Graph, any_batch: bool) -> Any:
    # Torch takes a size of 1 to be fixed.
    example = tuple(map(torch.from_numpy, _samples(graph, 2 if any_batch else 1, 0)[1].values()))
    # Without a maximum, torch 2.6 finds that the graph does not hold for the largest 64-bit size.
    batch = torch.export.Dim("batch", max=2**31 - 1)
    with plain_torch(), torch.no_grad(), quiet():
        traced = torch.export.export(
            graph, example, dynamic_shapes=(tuple({0: batch} for _ in example),) if any_batch else None, strict=False
        )
        program = torch.onnx.export(
            traced,
            input_names=graph.inputs,
            output_names=graph.outputs,
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # They hold stack traces, with the paths of this machine.
    for node in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.value_info):
        node.ClearField("metadata_props")
    for port in (*model.graph.input, *model.graph.output) if any_batch else ():
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def open_session(model: Any) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _agreement(graph: Graph, model: Any, rows: int) -> float:
    """The share of actions that are the policy's own, over the first steps of some made-up episodes."""
    session = open_session(model)
    policies = [runner.Policy(graph.agent) for _ in range(rows)]
    same: list[bool] = []
    carried: dict[str, np.ndarray] = {}
    for step in range(3 * _CHECKED_ROWS // rows):
        observations, inputs = _samples(graph, rows, step)
        outputs = dict(zip(graph.outputs, session.run(graph.outputs, inputs | carried), strict=True))
        carried = {MEMORY: outputs[NEXT_MEMORY]} if graph.memory_size else {}
        for row, policy in enumerate(policies):
            action = policy.act(observations[row], inputs[MASK][row] if graph.takes_mask else None)
            pairs = [(outputs[name][row], at(action, path)) for name, path in graph.chosen.items()]
            same.append(all(np.allclose(*pair, rtol=1e-3, atol=1e-4) for pair in pairs))
    return float(np.mean(same))


def _samples(graph: Graph, rows: int, seed: int) -> tuple[list[Any], dict[str, np.ndarray]]:
    """Observations from the space, and the graph's inputs for them."""
    space = copy.deepcopy(graph.spaces.observation.space)
    space.seed(seed)
    observations = [_each_leaf(_bounded, space.sample()) for _ in range(rows)]
    for observation in observations if graph.spaces.mask_in_observation else ():
        # A sampled mask may allow nothing.
        observation[MASK] = _each_leaf(np.ones_like, observation[MASK])
    inputs = {
        name: np.array([at(it, path) for it in observations], at(space, path).dtype)
        for name, path in graph.observed.items()
    }
    if graph.takes_mask:
        inputs[MASK] = np.ones((rows, sum(graph.spaces.action.choices)), bool)
    if graph.memory_size:
        inputs[MEMORY] = np.zeros((rows, graph.memory_size), np.float32)
    return observations, inputs


def _each_leaf(change: Callable[[Any], Any], sample: Any) -> Any:
    if isinstance(sample, dict):
        return {key: _each_leaf(change, value) for key, value in sample.items()}
    return tuple(_each_leaf(change, value) for value in sample) if isinstance(sample, tuple) else change(sample)


def _bounded(values: Any) -> Any:
    """Many envs write the largest float for no bound, and a sample of that size overflows any network."""
    return np.where(abs(values) > _HUGE, np.sign(values), values) if values.dtype.kind == "f" else values


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """The exporter has much to say about itself, and nothing that a user can act on."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stderr(None),
            contextlib.redirect_stdout(None),
        ):
            yield
    finally:
        logging.disable(before)
