"""A torch module as ONNX of the opset that ML-Agents' own trainer writes, which every version of the engine reads."""

import io
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from runner.toolkit import plain_torch
from runner_plugins.integrations.onnx.writing import quiet

OPSET = 9


def traced(module: nn.Module, inputs: Mapping[str, Sequence[int]], outputs: Sequence[str]) -> Any:
    """`inputs` are their shapes after the batch, by name."""
    import onnx

    sizes = [*itertools.chain(*inputs.values(), *(it.shape for it in module.state_dict().values()))]
    # So that a size shows whether it depends on the batch.
    rows = next(it for it in itertools.count(11, 2) if all(math.gcd(it, size or 1) == 1 for size in (*sizes, 105)))
    example, file = tuple(torch.ones(rows, *shape) for shape in inputs.values()), io.BytesIO()
    with plain_torch(), torch.no_grad(), quiet(), _FixedSizes(rows):
        # Only torch's older exporter writes an opset this early.
        torch.onnx.export(
            module,
            example,
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in (*inputs, *outputs)},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_model_from_string(file.getvalue())


class _FixedSizes(TorchFunctionMode):
    """Makes every size but the batch's a constant, as this opset needs for slices, and replaces what it lacks."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows = rows

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The exporter turns this on, and would print its whole graph with an error.
        torch._C._jit_set_onnx_log_enabled(False)
        result = function(*args, **kwargs or {})
        if not torch.jit.is_tracing():
            return result
        if isinstance(result, torch.Size):
            return tuple(int(it) if int(it) % self.rows else it for it in result)
        if function in (Tensor.unflatten, torch.unflatten):
            return args[0].reshape([int(it) if int(it) % self.rows else -1 for it in result.shape])
        if function in (Tensor.chunk, torch.chunk):
            axis = args[2] if len(args) > 2 else (kwargs or {}).get("dim", 0)
            return args[0].split([int(it.shape[axis]) for it in result], axis)
        return result
