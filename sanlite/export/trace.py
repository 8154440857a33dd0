"""A PyTorch module as an ONNX graph that stores its weights as the bundle does."""

import io
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from sanlite.export.graphs.edit import OPSET, Graph


def trace(
    module: nn.Module,
    examples: Mapping[str, Tensor],
    outputs: Sequence[str],
    axes: Mapping[str, Mapping[int, str]] | None = None,
) -> Graph:
    """Trace `module` on `examples`, its named inputs in order.

    The first axis of every input and output is dynamic; `axes` names further ones by tensor.
    BatchNorm is not folded into the weights, so they keep the bundle's fp16 values and are stored as fp16.
    """
    dynamic = {name: {0: "batch", **(axes or {}).get(name, {})} for name in (*examples, *outputs)}
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The TorchScript exporter is deprecated, but its successor writes no opset below 18.
        warnings.simplefilter("ignore", DeprecationWarning)
        # About PyTorch's own InstanceNorm and reflect padding, which export correctly.
        warnings.filterwarnings("ignore", ".*instance_norm|Constant folding")
        warnings.filterwarnings("ignore", category=torch.jit.TracerWarning, module="torch")
        torch.onnx.export(
            module.eval(),
            tuple(examples.values()),
            file,  # type: ignore[arg-type]
            input_names=list(examples),
            output_names=list(outputs),
            dynamic_axes=dynamic,
            opset_version=OPSET,
            do_constant_folding=False,
            dynamo=False,
        )
    return _compact(Graph.read(file.getvalue()))


def _compact(traced: Graph) -> Graph:
    graph = traced.blank()
    for name, value in traced.constants.items():
        if value.ndim > 1 and value.dtype == np.float32 and _fits_half(value):
            graph.cast(graph.constant(value, np.float16, f"{name}.fp16"), np.float32, name)
            del graph.constants[name]
    for node in traced.nodes:
        if node.op_type == "Constant":
            graph.constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
        else:
            node.ClearField("name")
            graph.nodes.append(node)
    return graph


def _fits_half(value: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(value.astype(np.float16), value)
